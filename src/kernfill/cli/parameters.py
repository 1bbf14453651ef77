"""Conversion of option groups to estimator parameters."""

from dataclasses import asdict
from typing import Any

from kernfill.cli.option_parsing import (
    parse_bounds,
    parse_column_name,
    parse_column_names,
    parse_column_values,
    parse_periods,
)
from kernfill.cli.options import ColumnOptions, ConstraintOptions, HardwareOptions, KeyOptions
from kernfill.io.reading.table_file import TableFile


def build_column_parameters(table: TableFile, columns: ColumnOptions) -> dict[str, Any]:
    """Build the estimator parameters `categorical`, `ordinal`, `numeric` and `ignore`."""
    names = table.column_names
    ignored_names = parse_column_names(columns.ignore, names, "--ignore")
    ignored_names += sorted(table.source.passthrough_columns)
    return {
        "categorical": parse_column_names(columns.categorical, names, "--categorical"),
        "ordinal": parse_column_values(columns.ordinal, table, "--ordinal"),
        "numeric": parse_column_names(columns.numeric, names, "--numeric"),
        "ignore": list(dict.fromkeys(ignored_names)),
    }


def build_key_parameters(table: TableFile, keys: KeyOptions) -> dict[str, Any]:
    """Build the parameters `group` and `time`. A column name overrides "auto" and "none"."""
    parameters: dict[str, Any] = {}
    for role, argument in asdict(keys).items():
        keyword = "auto" if argument is None else argument.casefold()
        if argument not in table.column_names and keyword in ("auto", "none"):
            parameters[role] = "auto" if keyword == "auto" else None
        else:
            name = parse_column_name(argument, table.column_names, f"--{role}")
            parameters[role] = table.column_names.index("auto") if name == "auto" else name
    return parameters


def build_estimator_parameters(
    table: TableFile, columns: ColumnOptions, hardware: HardwareOptions, seed: int
) -> dict[str, Any]:
    """Build the parameters that every estimator takes."""
    return build_column_parameters(table, columns) | asdict(hardware) | {"random_state": seed}


def build_constraint_parameters(table: TableFile, constraints: ConstraintOptions) -> dict[str, Any]:
    """Build an imputer's constraint parameters except `only_if`, which a saved model takes too."""
    return {
        "leave": parse_column_names(constraints.leave, table.column_names, "--leave"),
        "bounds": parse_bounds(constraints.bounds, table),
        "rules": constraints.rule,
        "find_rules": constraints.find_rules,
        "cyclic": parse_periods(constraints.cyclic, table.column_names),
    }
