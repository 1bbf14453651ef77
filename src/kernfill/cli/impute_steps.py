"""The steps of `kernfill impute` that need the library. The command imports them when it runs."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernfill.cli.inputs import open_table
from kernfill.cli.options import (
    ColumnOptions,
    HardwareOptions,
    InputOptions,
    KeyOptions,
    RepeatedValues,
)
from kernfill.cli.parameters import build_column_parameters, build_key_parameters
from kernfill.cli.terminal import print_message
from kernfill.diagnostics.absent_rows import find_absent_rows
from kernfill.impute.estimator import Imputer, copy_with_conditions
from kernfill.impute.kernel_imputer import KernelImputer
from kernfill.io.absent_rows import can_add_rows, insert_absent_rows, read_panel_index
from kernfill.io.file_imputer import FileImputer
from kernfill.io.reading.table_file import TableFile

if TYPE_CHECKING:
    import polars as pl

    from kernfill.impute.constraints.conditions import OnlyIf


def load_imputer(path: Path, needs_draws: bool, hardware: HardwareOptions) -> Imputer:
    from kernfill.cli.models import load_model

    model_class = KernelImputer if needs_draws else Imputer
    return load_model(path, model_class, "an imputer that supports these options", hardware)


def add_absent_rows(
    table: TableFile,
    reading: InputOptions,
    columns: ColumnOptions,
    keys: KeyOptions,
    imputer: Imputer | None,
) -> tuple[TableFile, KeyOptions, int]:
    """Add a row for each skipped time step. Returns the table, its keys and the added count."""
    if not can_add_rows(table):
        raise ValueError(
            "--add-rows requires a CSV or TSV file of up to 200 MB. Save the table as one."
        )
    if imputer is not None and hasattr(imputer, "time_"):
        key_parameters = {"group": imputer.group_, "time": imputer.time_}
    else:
        key_parameters = build_key_parameters(table, keys)
    panel_index = read_panel_index(table, build_column_parameters(table, columns), **key_parameters)
    if panel_index.time_name is None:
        raise ValueError("--add-rows needs a time column, and none was found. Name it with --time.")
    if not len(find_absent_rows(panel_index).times):
        return table, keys, 0
    source: Any = table.source  # a `DelimitedSource`, by `can_add_rows`
    if any(row > source.layout.start_row for row in source.skipped_rows):
        raise ValueError(
            "--add-rows would move the lines in --skip-rows. Remove them from the file."
        )
    with table:
        expanded_file, added_count = insert_absent_rows(table, panel_index)
    keys = replace(keys, group=panel_index.group_name or keys.group, time=panel_index.time_name)
    table = open_table(table.path, reading, columns, imputer, keys.time, expanded_file)
    return table, keys, added_count


def fit_imputer(
    table: TableFile,
    parameters: dict[str, Any],
    conditions: "OnlyIf",
    keys: KeyOptions,
    excluded_target: str | None,
) -> tuple[Imputer, "pl.DataFrame"]:
    """Fit an imputer that ignores `excluded_target`, and return it with its training rows."""
    parameters = parameters | build_key_parameters(table, keys)
    if excluded_target is not None:
        if excluded_target in (keys.group, keys.time):
            raise ValueError(
                f"The target, {excluded_target!r}, would leak as the group or time column. "
                "Name another column."
            )
        parameters["ignore"] = [*parameters["ignore"], excluded_target]
    training_rows = table.sample_rows(parameters["random_state"], parameters)
    imputer = KernelImputer(**parameters, only_if=conditions or None)
    return imputer.fit(training_rows), training_rows


def configure_saved_imputer(
    imputer: Imputer, conditions: "OnlyIf", target: str | None, needs_draws: bool
) -> Imputer:
    """Add `conditions` to a saved imputer, which must use `target` if and only if `needs_draws`."""
    uses_target = any(c.is_used and c.name == target for c in imputer.schema_.columns)
    if target is not None and uses_target != needs_draws:
        cause = "uses it, which would leak it" if uses_target else "excludes it, which biases draws"
        raise ValueError(f"The target is {target!r}, but the model {cause}. Fit another model.")
    return copy_with_conditions(imputer, conditions)


def save_imputer(imputer: Imputer, table: TableFile, path: Path) -> None:
    from kernfill.cli.models import save_model

    save_model(imputer, table, path, imputer.rows_held_)


def write_html_report(
    path: Path,
    imputer: Imputer,
    file_imputer: FileImputer,
    draw_count: int,
    seed: int,
    deltas: RepeatedValues,
    is_saved_model: bool,
) -> None:
    from kernfill.diagnostics.imputation_report import ImputationReport  # imports matplotlib

    table = file_imputer.table
    original, *imputed_tables = file_imputer.get_plot_frames()
    missing_counts = {
        name: table.missing_token_counts[name].total() for name in table.list_incomplete_columns()
    }
    report = ImputationReport(
        imputer,
        original,
        imputed_tables,
        table.row_count,
        missing_counts,
        file_imputer.imputed_counts,
        draw_count,
        seed,
        deltas or (),
        is_saved_model,
    )
    report.to_html(path)
    print_message(f"Wrote {path}, a report on the imputation. It holds no rows.")
