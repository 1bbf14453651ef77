"""The `kernfill profile` and `kernfill compare` commands, which print a report on a table."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import kernfill
from kernfill.cli import options
from kernfill.cli.options import RepeatedValues, make_option
from kernfill.cli.terminal import print_message, use_command_context

if TYPE_CHECKING:
    from kernfill.diagnostics.html_report import HtmlReport


def profile(
    *,
    source: options.InputArgument,
    html: options.HtmlOption = None,
    keys: options.KeyOptions,
    columns: options.ColumnOptions,
    reading: options.InputOptions,
) -> None:
    """Summarise the missing values, and test whether they look random."""
    with use_command_context(None):
        from kernfill.cli.inputs import check_outputs, open_table
        from kernfill.cli.parameters import build_column_parameters, build_key_parameters

        check_outputs([source], [html])
        table = open_table(source, reading, columns)
        parameters = build_column_parameters(table, columns) | build_key_parameters(table, keys)
        result = kernfill.profile(table.read_frame(), **parameters)
    print_message(*table.build_summary(result._private_columns))
    _print_result(result, html)


def compare(
    *,
    source: options.InputArgument,
    target: Annotated[
        str | None, make_option("COLUMN", "Compare models of this column, not imputers.")
    ] = None,
    html: options.HtmlOption = None,
    method: Annotated[
        RepeatedValues, make_option("NAME", "Compare only the methods named.")
    ] = None,
    column: Annotated[
        RepeatedValues, make_option("COLUMN", "Mask cells only in the columns named.")
    ] = None,
    rate: Annotated[
        list[float] | None,
        make_option(
            "FRACTION", "The fraction of cells to mask. Default: 0.2, or none with a target."
        ),
    ] = None,
    mechanism: Annotated[
        str,
        make_option(
            "NAME",
            "mcar, mar, mnar, latent, blocks, runs or own. Default: own, which imitates the "
            "table's missingness.",
        ),
    ] = "auto",
    repeats: Annotated[
        int | None, make_option("N", "Default: 5, or 2 with a target.", min=1)
    ] = None,
    cv: Annotated[int, make_option("N", "Cross-validation folds. Default: 5.", min=2)] = 5,
    draws: Annotated[
        int | None, make_option("M", "Rank imputers by the energy score of M draws.")
    ] = None,
    task: options.TaskOption = None,
    scoring: options.ScoringOption = None,
    keys: options.KeyOptions,
    groups: options.GroupOption = None,
    drop_unlabelled: options.DropUnlabelledOption = False,
    test: Annotated[
        str, make_option("NAME", "corrected or paper. Default: corrected.")
    ] = "corrected",
    max_rows: Annotated[
        int, make_option("N", "Sample longer tables. Default: 3000; 0 for all.", min=0)
    ] = 3000,
    columns: options.ColumnOptions,
    reading: options.InputOptions,
    hardware: options.HardwareOptions,
    random_state: options.SeedOption = 0,
) -> None:
    """Compare imputation methods, or models of a target, on this table."""
    with use_command_context(hardware.n_jobs):
        from kernfill.cli.inputs import check_outputs, open_table, read_labelled_rows
        from kernfill.cli.option_parsing import parse_column_name, parse_column_names
        from kernfill.cli.parameters import build_estimator_parameters, build_key_parameters

        check_outputs([source], [html])
        table = open_table(source, reading, columns)
        parameters = build_estimator_parameters(table, columns, hardware, random_state)
        parameters |= {"methods": method or None, "rates": rate or None, "mechanism": mechanism}
        parameters |= {"repeats": repeats, "cv": cv, "groups": groups, "max_rows": max_rows}
        parameters |= {"draws": draws, "task": task, "test": test, "scoring": scoring}
        parameters |= build_key_parameters(table, keys)
        masked_columns = parse_column_names(column, table.column_names, "--column") or None
        target_name = parse_column_name(target, table.column_names, "--target")
        frame = read_labelled_rows(table, target_name, drop_unlabelled)
        result = kernfill.compare(frame, target, columns=masked_columns, **parameters)
    print_message(*table.build_summary([*result._private_columns, groups, parameters["group"]]))
    _print_result(result, html)


def _print_result(result: "HtmlReport", html_path: Path | None) -> None:
    if html_path:
        result.to_html(html_path)
    text = str(result)
    print(text, flush=True)
    if html_path:
        print_message(f"\nWrote {html_path}.")
    elif " more rows" in text:
        print_message("\n--html FILE shows longer tables, with plots.")
