"""The `kernfill impute` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from kernfill.cli import options
from kernfill.cli.options import RepeatedValues, make_option
from kernfill.cli.terminal import use_command_context


def impute(
    *,
    source: options.InputArgument,
    output: options.OutputOption = None,
    target: Annotated[
        str | None, make_option("COLUMN", "The target of a later model: neither used nor imputed.")
    ] = None,
    draws: Annotated[
        int | None,
        make_option("M", "Write M random imputations, stacked for R's mice::as.mids.", min=1),
    ] = None,
    delta: Annotated[
        RepeatedValues,
        make_option("COLUMN=SHIFT", "Shift draws, as in score=-5:arm=drug or smoker=yes,0.7."),
    ] = None,
    html: options.HtmlOption = None,
    save_model: Annotated[Path | None, make_option("FILE", "Save the fitted imputer.")] = None,
    model: Annotated[
        Path | None, make_option("FILE", "Impute with a saved imputer, without fitting.")
    ] = None,
    columns: options.ColumnOptions,
    keys: options.KeyOptions,
    constraints: options.ConstraintOptions,
    add_indicator: Annotated[
        bool, Option("--add-indicator", help="Append indicator columns that mark imputed cells.")
    ] = False,
    add_rows: Annotated[
        bool, Option("--add-rows", help="Add and impute a row for each skipped time step.")
    ] = False,
    overwrite: options.OverwriteOption = False,
    reading: options.InputOptions,
    hardware: options.HardwareOptions,
    random_state: options.SeedOption = 0,
) -> None:
    """Impute the missing values of a table."""
    if model:
        _check_no_fit_options(save_model, columns, keys, constraints)
    _check_draw_options(draws, delta, add_indicator)
    with use_command_context(hardware.n_jobs):
        from kernfill.cli import impute_steps, summaries
        from kernfill.cli.inputs import check_outputs, open_table
        from kernfill.cli.option_parsing import parse_column_name, parse_conditions, parse_delta
        from kernfill.cli.parameters import build_constraint_parameters, build_estimator_parameters
        from kernfill.impute.estimator import copy_with_named_keys
        from kernfill.io.file_imputer import FileImputer
        from kernfill.io.writing.factory import check_output_path

        check_outputs([model], [output, save_model, html])
        check_outputs([source], [save_model, html, output if draws else None])
        imputer = impute_steps.load_imputer(model, bool(draws), hardware) if model else None
        table = open_table(source, reading, columns, imputer, keys.time)
        check_output_path(output, table, overwrite)
        added_row_count = training_rows = None
        if add_rows:
            table, keys, added_row_count = impute_steps.add_absent_rows(
                table, reading, columns, keys, imputer
            )
        target = parse_column_name(target, table.column_names, "--target")
        conditions = parse_conditions(constraints.only_if, table)
        shifts = parse_delta(delta, table)

        if imputer is None:
            parameters = build_estimator_parameters(table, columns, hardware, random_state)
            parameters |= build_constraint_parameters(table, constraints)
            imputer, training_rows = impute_steps.fit_imputer(
                table, parameters, conditions, keys, excluded_target=None if draws else target
            )
        else:
            imputer = impute_steps.configure_saved_imputer(imputer, conditions, target, bool(draws))

        file_imputer = FileImputer(
            imputer if model else copy_with_named_keys(imputer), table, keep_plot_rows=bool(html)
        )
        if draws:
            file_imputer.write_draws(output, draws, random_state, shifts)
        else:
            file_imputer.write_point_estimates(output, add_indicator)

    counts = file_imputer.imputed_counts
    summaries.report_imputation(imputer, table, counts, target, training_rows, added_row_count)
    if draws:
        summaries.report_draws(file_imputer, output, draws, delta)
    elif target is not None or (counts and not model):
        summaries.report_target_leakage(target)
    if save_model:
        impute_steps.save_imputer(imputer, table, save_model)
    if html:
        impute_steps.write_html_report(
            html, imputer, file_imputer, draws or 0, random_state, delta, bool(model)
        )


def _check_no_fit_options(
    save_model: Path | None,
    columns: options.ColumnOptions,
    keys: options.KeyOptions,
    constraints: options.ConstraintOptions,
) -> None:
    """Raise if an option that applies only to fitting is set. `--only-if` also applies later."""
    groups = columns, keys, replace(constraints, only_if=None)
    defaults = options.ColumnOptions(), options.KeyOptions(), options.ConstraintOptions()
    if save_model or groups != defaults:
        raise ValueError("--model is already fitted. Remove --save-model and the column options.")


def _check_draw_options(draws: int | None, delta: RepeatedValues, add_indicator: bool) -> None:
    if draws and add_indicator:
        raise ValueError(
            "--add-indicator cannot be combined with --draws: draw 0 already marks the missing "
            "values. Remove --add-indicator."
        )
    if delta and not draws:
        raise ValueError("--delta shifts random draws, so it requires --draws. Add --draws 20.")
