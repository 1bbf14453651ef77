"""Parsing of option values that name columns, cell values or line numbers."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernfill.backend.arrays import Mask
from kernfill.cli.options import RepeatedValues
from kernfill.io.option_suggestions import format_option
from kernfill.io.reading.table_file import TableFile
from kernfill.tabular.schema import resolve_column_indices

_DECIMAL_POINT_PATTERN = re.compile(r"-?\d*\.\d+")
_LINE_RANGE_PATTERN = re.compile(r"(-?\d{1,10})(?:-(-?\d{1,10}))?")
_DELTA_USAGE = "Write it like score=-5, score=-5:arm=drug or, for a level, smoker=yes,0.7."


def parse_column_names(
    arguments: Sequence[str] | None, names: Sequence[str], option: str
) -> list[str]:
    """Resolve the column names in a repeatable option, each single or comma-separated."""
    requested_names = [
        name
        for argument in arguments or []
        for name in ([argument] if argument in names else argument.split(","))
    ]
    return [names[index] for index in resolve_column_indices(requested_names, names, option)]


def parse_column_name(argument: str | None, names: Sequence[str], option: str) -> str | None:
    return None if argument is None else names[resolve_column_indices(argument, names, option)[0]]


def _partition_at_column(
    argument: str, names: Sequence[str], delimiter: str
) -> tuple[str, str, str]:
    """Split like `str.partition`, but allow `delimiter` inside a column name."""
    prefixes = [name for name in names if argument.startswith(name + delimiter)]
    if not prefixes:
        return argument.partition(delimiter)
    name = max(prefixes, key=len)
    return name, delimiter, argument[len(name) + 1 :]


def parse_column_lists(
    arguments: RepeatedValues, names: Sequence[str], option: str
) -> dict[str, list[str]]:
    """Parse COLUMN=A,B,... arguments into a list of strings for each column."""
    lists = {}
    for argument in arguments or []:
        name, equals, cells = _partition_at_column(argument, names, "=")
        if not equals:
            raise ValueError(f"{option} needs a column, '=' and values, but got {argument!r}.")
        lists[names[resolve_column_indices(name, names, option)[0]]] = cells.split(",")
    return lists


def parse_column_values(
    arguments: RepeatedValues, table: TableFile, option: str
) -> dict[str, list[Any]]:
    """Parse COLUMN=A,B,... arguments in each column's format. An empty value becomes None."""
    lists = parse_column_lists(arguments, table.column_names, option)
    return {
        name: table.parse_option_values(name, _rejoin_levels(tokens, table, name), option)
        for name, tokens in lists.items()
    }


def _rejoin_levels(tokens: list[str], table: TableFile, name: str) -> list[str]:
    """Undo the split of any level of column `name` that holds a comma, such as "Yes, daily"."""
    levels = table.find_levels_with_commas(name) if len(tokens) > 1 else set()
    cells, start = [], 0
    while start < len(tokens):
        stops = range(len(tokens), start + 1, -1)
        stop = next((k for k in stops if ",".join(tokens[start:k]) in levels), start + 1)
        cells.append(",".join(tokens[start:stop]))
        start = stop
    return cells


def parse_bounds(arguments: RepeatedValues, table: TableFile) -> dict[str, list[Any]]:
    """Parse COLUMN=LOW,HIGH arguments. A bound is a value or else another column's name."""
    lists = parse_column_lists(arguments, table.column_names, "--bounds")
    return {
        name: [_parse_bound(cell, table, name) for cell in cells] for name, cells in lists.items()
    }


def _parse_bound(cell: str, table: TableFile, name: str) -> Any:
    column_format = table.column_formats.get(name)
    if column_format and column_format.decimal == "," and _DECIMAL_POINT_PATTERN.fullmatch(cell):
        # A comma separates the bounds, so a point is the decimal mark unless it groups digits.
        is_grouped = column_format.thousands == "." and len(cell.partition(".")[2]) == 3
        cell = cell if is_grouped else cell.replace(".", ",")
    try:
        return table.parse_option_values(name, [cell], "--bounds")[0]
    except ValueError:
        if cell in table.column_names:
            return cell
        raise


def parse_scoped_values(
    arguments: RepeatedValues, names: Sequence[str], option: str
) -> dict[str | None, list[str]]:
    """Parse [COLUMN=]TEXT arguments. The key None holds the texts that apply to every column."""
    cells: dict[str | None, list[str]] = {}
    for argument in arguments or []:
        name, equals, cell = _partition_at_column(argument, names, "=")
        column = parse_column_name(name, names, option) if equals else None
        cells.setdefault(column, []).append((cell if equals else argument).strip())
    return cells


def parse_line_numbers(arguments: RepeatedValues) -> tuple[int, ...]:
    lines: list[int] = []
    for token in (token for argument in arguments or [] for token in argument.split(",")):
        if not (match := _LINE_RANGE_PATTERN.fullmatch(token.strip())):
            raise ValueError(f"--skip-rows got {token!r}. Give line numbers such as 2, 1-3 or -1.")
        low, high = sorted(map(int, match.groups(match[1])))
        if high - low > 100_000:
            raise ValueError(
                f"--skip-rows {token} spans over 100,000 lines. Remove them from the file instead."
            )
        lines += range(low, high + 1)
    return tuple(lines)


def parse_conditions(
    arguments: RepeatedValues, table: TableFile
) -> dict[str, dict[str, list[Any]]]:
    """Parse COLUMN:OTHER=A,B,... arguments into `only_if`."""
    only_if: dict[str, dict[str, list[Any]]] = {}
    for argument in arguments or []:
        name, colon, condition = _partition_at_column(argument, table.column_names, ":")
        if not (colon and "=" in condition):
            raise ValueError(f"--only-if got {argument!r}. Write it like cigarettes:smoker=yes.")
        filter_values = parse_column_values([condition], table, "--only-if")
        for column in parse_column_names([name], table.column_names, "--only-if"):
            only_if[column] = only_if.get(column, {}) | filter_values
    return only_if


def parse_periods(
    arguments: RepeatedValues, names: Sequence[str]
) -> dict[str, float | None] | None:
    """Parse COLUMN=PERIOD arguments into `cyclic`. The period "none" means not periodic."""
    cyclic: dict[str, float | None] = {}
    for name, tokens in parse_column_lists(arguments, names, "--cyclic").items():
        period = ",".join(tokens)
        try:
            cyclic[name] = None if period.casefold() == "none" else float(period)
        except ValueError:
            example = format_option("--cyclic", f"{name}=360")
            raise ValueError(
                f"--cyclic got {period!r}. Give a numeric period, as {example} does."
            ) from None
    return cyclic or None


def parse_delta(arguments: RepeatedValues, table: TableFile) -> dict[str, Any]:
    """Parse COLUMN=[LEVEL,]SHIFT[:OTHER=A,B,...] arguments into `delta`. Repeated shifts add up."""
    shifts_by_column: dict[str, dict[Any, Any]] = {}
    for argument in arguments or []:
        names, _, specification = _partition_at_column(argument, table.column_names, "=")
        shift_text, condition = specification, ""
        if "=" in specification:
            shift_text, _, condition = specification.partition(":")
        level_text, comma, number_text = shift_text.rpartition(",")
        try:
            shift = float(number_text)
        except ValueError:
            raise ValueError(f"--delta got {argument!r}. {_DELTA_USAGE}") from None
        row_shifts = shift * _evaluate_condition(condition, table)
        for name in parse_column_names([names], table.column_names, "--delta"):
            level = None
            if comma:
                level = parse_column_values([f"{name}={level_text}"], table, "--delta")[name][0]
            shifts = shifts_by_column.setdefault(name, {})
            shifts[level] = shifts.get(level, 0) + row_shifts
            if None in shifts and len(shifts) > 1:
                raise ValueError(f"--delta gives {name} with and without a level. {_DELTA_USAGE}")
    return {name: shifts.get(None, shifts) for name, shifts in shifts_by_column.items()}


def _evaluate_condition(condition: str, table: TableFile) -> Mask | bool:
    """Return a mask of the rows that satisfy `condition`, or True if it is empty."""
    if not condition:
        return True
    ((name, values),) = parse_column_values([condition], table, "--delta").items()
    cells = table.read_frame()[name].to_list()
    if unmatched_values := [value for value in values if value not in cells]:
        raise ValueError(
            f"--delta names the value {unmatched_values[0]!r} of {name}, which no row has. "
            "Name a value that occurs."
        )
    return np.array([cell in values for cell in cells])
