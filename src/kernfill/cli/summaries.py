"""The summaries that `impute` and `train` print."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernfill.cli.options import RepeatedValues
from kernfill.cli.terminal import format_count, print_message
from kernfill.diagnostics.absent_rows import find_absent_rows
from kernfill.diagnostics.suspected_sentinels import (
    SentinelCount,
    find_suspected_sentinels,
    format_sentinel_hint,
    format_sentinels,
    get_known_sentinels,
)
from kernfill.io.absent_rows import can_add_rows, read_panel_index
from kernfill.io.option_suggestions import format_missing_options
from kernfill.io.reading.table_file import TableFile
from kernfill.tabular.frames import open_frame
from kernfill.tabular.name_heuristics import ColumnName
from kernfill.tabular.results import ResultTable
from kernfill.tabular.schema import Schema

if TYPE_CHECKING:
    import polars as pl

    from kernfill.evaluation.cross_validation import EvaluationPredictions
    from kernfill.impute.estimator import Imputer
    from kernfill.io.file_imputer import FileImputer
    from kernfill.svm.base import SupportVectorMachine

_MAX_CAUTIONS = 40
_MAX_CLASS_WEIGHTS = 10
_MAX_SENTINEL_SEARCH_ROWS = 200_000
_DRAW_COLUMNS = {".sav": "Imputation_", ".zsav": "Imputation_", ".dta": "mi_m"}  # by file suffix


def report_imputation(
    imputer: "Imputer",
    table: TableFile,
    imputed_counts: Mapping[str, int],
    target: str | None,
    training_rows: "pl.DataFrame | None",
    added_row_count: int | None,
) -> None:
    """Print how `table` was read, what was imputed, and what was not.

    `training_rows` is None with `--model`, and `added_row_count` is None without `--add-rows`.
    """
    schema = imputer.schema_
    keys = {role: getattr(imputer, f"{role}_", None) for role in ("group", "time")}
    print_message(*table.build_summary(schema.private_names))
    _report_imputed_columns(imputer.report_, imputed_counts, table.row_count)
    if training_rows is not None:
        report_sentinels(schema, training_rows, table)
    _report_keys(imputer, keys, is_saved_model=training_rows is None)
    if added_row_count is None:
        _report_absent_rows(table, keys["group"], keys["time"])
    else:
        added_rows = format_count(added_row_count, "row")
        print_message(f"Added {added_rows} for the time steps that regular series skipped.")
    if rules := getattr(imputer, "rules_", []):
        print_message(f"Enforced {format_count(len(rules), 'rule')}:")
        print_message(*(f"  {rule}" for rule in rules))
    report_unused_columns(schema, excluded_names=[target, *keys.values(), *schema.limit_names])
    _report_unimputed_values(schema, table)


def _report_imputed_columns(
    report: ResultTable, imputed_counts: Mapping[str, int], row_count: int
) -> None:
    print_message(
        f"Imputed {format_count(sum(imputed_counts.values()), 'cell')} in "
        f"{format_count(len(imputed_counts), 'column')} of {format_count(row_count, 'row')}."
    )
    report_rows = [row for row in report if imputed_counts.get(row["column"])]
    if report_rows:
        headings = ["column", "kind", "imputed", "error", "mean or mode", "unit"]
        get_fields = itemgetter("column", "kind", "imputed", "error", "baseline_error", "unit")
        rows = [get_fields(row | {"imputed": imputed_counts[row["column"]]}) for row in report_rows]
        print_message(f"\n{ResultTable.from_rows(headings, rows)}\n")
    caution_rows = [row for row in report_rows if row["caution"]]
    for row in caution_rows[:_MAX_CAUTIONS]:
        print_message(f"Caution, {row['column']}: {row['caution']}.")
    omitted_count = len(caution_rows) - _MAX_CAUTIONS
    if omitted_count > 0:
        print_message(f"{format_count(omitted_count, 'more column')} with cautions: see --html.")


def _report_keys(imputer: "Imputer", keys: Mapping[str, Any], is_saved_model: bool) -> None:
    """Print the group and time columns. `keys` maps each role to a column name or None."""
    roles = [role for role, name in keys.items() if name is not None]
    if not roles:
        return
    description = " and ".join(f"{keys[role]} as the {role}" for role in roles)
    message = f"Modelled the dependence between rows, with {description}."
    disabling_options = [f"--{role} none" for role in roles if getattr(imputer, role) == "auto"]
    if disabling_options and not is_saved_model:
        message += f" To disable this, add {' or '.join(disabling_options)}."
    print_message(message)


def _report_absent_rows(table: TableFile, group: str | None, time: str | None) -> None:
    """Print how many time steps have no row, and are therefore not imputed."""
    if time is None or not can_add_rows(table):
        return
    ignored_names = [name for name in table.column_names if name not in (group, time)]
    panel_index = read_panel_index(table, {"ignore": ignored_names}, group, time)
    absent_count = len(find_absent_rows(panel_index).times)
    if absent_count:
        print_message(
            f"The time steps of {time} skip {format_count(absent_count, 'row')}. "
            "--add-rows adds and imputes them."
        )


def _report_unimputed_values(schema: Schema, table: TableFile) -> None:
    """Print the incomplete columns of type "code", and those with not-applicable values."""
    incomplete_names = table.list_incomplete_columns()
    code_names = [
        c.name for c in schema.columns if c.column_type == "code" and c.name in incomplete_names
    ]
    if code_names:
        print_message(
            f"Not imputed, as codes that may identify people or records: {', '.join(code_names)}. "
            "--categorical would impute them."
        )
    inapplicable_names = [
        name for name in incomplete_names if len(table.source.find_inapplicable_rows(name))
    ]
    if inapplicable_names:
        print_message(
            "Values that are labelled as not applicable stay missing in "
            f"{', '.join(inapplicable_names)}. To impute them, name their code in --missing."
        )


def report_draws(
    file_imputer: "FileImputer", output: Path | None, draw_count: int, deltas: RepeatedValues
) -> None:
    """Print how the draws are stacked in the output, and how to read them in Stata or R."""
    suffix = output.suffix.lower() if output else ""
    draw_column = _DRAW_COLUMNS.get(suffix, ".imp")
    print_message(
        f"Wrote {format_count(draw_count, 'draw')} after the original table, which is "
        f"{draw_column} 0. Draws use any target, as a valid analysis requires, so do not score a "
        "model on them."
    )
    if deltas:
        print_message(f"The draws are shifted by {' and '.join(deltas)}.")
    if suffix == ".dta":
        from kernfill.io.writing.statistical import format_mi_import_command

        imputed_names = list(file_imputer.imputed_counts)
        command = format_mi_import_command(file_imputer.table.column_names, imputed_names)
        print_message(f"In Stata: {command}")
    if not file_imputer.missing_token:
        print_message(
            "NA is a category, so missing text is written as an empty cell. "
            'In R, read it with na.strings = "".'
        )


def report_target_leakage(target: str | None) -> None:
    """Confirm that `target` was excluded from the imputer or, without one, suggest `--target`."""
    if target is None:
        print_message(
            "To train a model on the result, name its target with --target, or it leaks into the "
            "imputed values."
        )
    else:
        print_message(
            f"The target, {target}, was neither used nor imputed, so it cannot leak into the "
            "imputed values."
        )


def report_training(
    svm: "SupportVectorMachine", target: str, row_count: int, scoring: str | None
) -> None:
    """Print the task, and any class weights that were tuned for `scoring`."""
    if hasattr(svm, "classes_"):
        description = f"{len(svm.classes_)} classes of {target}"
    else:
        description = f"the numeric target {target}"
    rows = format_count(row_count, "row")
    print_message(f"Trained on {rows} to predict {description} (--task changes that).")
    class_weights = getattr(svm, "class_weight", None)
    if isinstance(class_weights, dict):
        entries = islice(class_weights.items(), _MAX_CLASS_WEIGHTS)
        weights_text = ", ".join(f"{label} {weight:.2g}" for label, weight in entries)
        print_message(
            f"For {scoring}, the class weights are {weights_text}. "
            "Probabilities describe the weighted rows."
        )


def report_scores(scores: ResultTable, held_out: "EvaluationPredictions") -> None:
    """Print the `scores` of the `held_out` predictions to standard output."""
    rows = format_count(len(held_out.y_true), "held-out row")
    baseline = "mode" if len(held_out.classes) else "mean"
    print_message(f"Scores on {rows}, beside a baseline that predicts the {baseline}:\n")
    print(scores, end="\n\n", flush=True)


def report_importances(schema: Schema, importances: Sequence[float]) -> None:
    """Print the used columns to standard output, by descending importance."""
    ranked_indices = sorted(schema.used_indices, key=lambda j: -importances[j])
    rows = [(schema.names[j], importances[j]) for j in ranked_indices]
    print_message("Each column's fraction of the variation in the model's scores:\n")
    print(ResultTable.from_rows(["column", "importance"], rows), end="\n\n", flush=True)


def report_leaking_columns(names: Sequence[str], target: str) -> None:
    for name in names:
        print_message(
            f"Warning: {name} alone predicts {target} almost perfectly, which suggests leakage. "
            "If it is not known at prediction time, --ignore it."
        )


def report_unused_columns(schema: Schema, excluded_names: Collection[Hashable]) -> None:
    """Print the columns that a model does not use, except those in `excluded_names`."""
    columns = [c for c in schema.columns if not c.is_used and c.name not in excluded_names]
    if columns:
        descriptions = ", ".join(f"{c.name} ({c.column_type})" for c in columns)
        print_message(f"Not used: {descriptions}.")
    text_names = [c.name for c in columns if c.column_type in ("identifier", "free text")]
    if not all(ColumnName.from_name(name).is_identifier for name in text_names):
        print_message("To use such a column, declare its type with --numeric or --categorical.")


def report_sentinels(schema: Schema, frame: "pl.DataFrame", table: TableFile) -> None:
    """Print detected and suspected sentinels, with `--missing` options scoped to their columns."""

    def format_options(sentinels: Sequence[SentinelCount]) -> str:
        return format_missing_options(
            (s.column, table.format_option_value(s.column, s.value)) for s in sentinels
        )

    values = schema.match_and_read(open_frame(frame[:_MAX_SENTINEL_SEARCH_ROWS]), "the model")
    detected = get_known_sentinels(schema.columns)
    suspected = find_suspected_sentinels(schema.columns, values)
    if detected:
        print_message(
            f"Not used, as sentinels for missing values: {format_sentinels(detected)}. Add "
            f"{format_options(detected)} to read them as missing, or name their columns in "
            "--numeric if they are values."
        )
    if suspected:
        # A sentinel detected in one column is probable in another; a zero is often a real value.
        detected_values = {sentinel.value for sentinel in detected}
        probable = [s for s in suspected if s.value in detected_values] or suspected[:1]
        print_message(
            f"{format_sentinel_hint(suspected)} If so, declare it by column, as "
            f"{format_options(probable)} does."
        )
