"""The `kernfill predict` command."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from kernfill.cli import options
from kernfill.cli.options import make_option
from kernfill.cli.terminal import format_count, print_message, use_command_context

if TYPE_CHECKING:
    import polars as pl

    from kernfill.io.reading.table_file import TableFile
    from kernfill.svm.base import SupportVectorMachine


def predict(
    *,
    model: Annotated[Path, Argument(metavar="MODEL", help="A file from `kernfill train`.")],
    source: options.InputArgument,
    output: options.OutputOption = None,
    level: Annotated[
        float | None,
        make_option(
            "FRACTION", "Add low and high, a prediction interval with this coverage, such as 0.9."
        ),
    ] = None,
    target: Annotated[
        str | None, make_option("COLUMN", "Also score the predictions against this column.")
    ] = None,
    reading: options.InputOptions,
    hardware: options.HardwareOptions,
) -> None:
    """Write each row's identifiers, prediction and probabilities."""
    with use_command_context(hardware.n_jobs):
        from kernfill.cli.inputs import check_outputs, open_table
        from kernfill.cli.models import load_model
        from kernfill.io.writing.base import insert_empty_rows
        from kernfill.io.writing.factory import check_output_path, open_writer
        from kernfill.svm.base import SupportVectorMachine

        check_outputs([source, model], [output])
        svm = load_model(model, SupportVectorMachine, "an SVM fitted on a table", hardware)
        if level is not None and hasattr(svm, "classes_"):
            raise ValueError(f"--level is for regression, but {model} is a classifier. Remove it.")
        table = open_table(source, reading, model=svm, target=target)
        check_output_path(output, table)
        scores = None if target is None else _format_scores(svm, table, target)
        identifier_names = _list_identifier_columns(svm, table)
        with open_writer(output, table, is_rewrite=False) as writer:
            for batch, frame in table.iter_batches_with_limits("Predicting"):
                row_indices = writer.compute_row_indices(batch)
                identifiers = {name: batch.cells[name] for name in identifier_names}
                identifiers = writer.preserve_exact_values(batch, identifiers)
                rows = frame[row_indices] if row_indices.has_nulls() else frame
                predictions = _predict_columns(svm, rows, level)
                writer.write(insert_empty_rows(identifiers, row_indices) | predictions)
    row_count = table.row_count + len(table.source.empty_row_indices)
    summary = table.build_summary([*svm.schema_.private_names, *identifier_names])
    print_message(*summary, f"Predicted {format_count(row_count, 'row')}.")
    if scores:
        print_message(scores)


def _list_identifier_columns(svm: "SupportVectorMachine", table: "TableFile") -> list[str]:
    """List the columns of `table` that are copied to the output to identify its rows."""
    column_types = {column.name: column.column_type for column in svm.schema_.columns}
    column_types |= dict.fromkeys(getattr(svm, "identifiers_", ()), "identifier")
    return [
        name
        for name in table.column_names
        if column_types.get(name) in ("identifier", "code")
        or name in table.source.passthrough_columns
        or (name not in column_types and table.is_identifier(name))
    ]


def _format_scores(svm: "SupportVectorMachine", table: "TableFile", target: str) -> str:
    from kernfill.cli.inputs import read_labelled_rows
    from kernfill.cli.option_parsing import parse_column_name
    from kernfill.evaluation.cross_validation import build_score_table, predict_test_set
    from kernfill.tabular.data_warnings import DataWarning

    target = str(parse_column_name(target, table.column_names, "--target"))
    rows = read_labelled_rows(table, target, drop_unlabelled=True)
    if not len(rows):
        raise ValueError(f"The target {target!r} has only missing values. Remove --target.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # The prediction pass emits the same warnings.
        scores = build_score_table(predict_test_set(svm, rows, rows[target]))
    scored_rows = format_count(len(rows), "row")
    return f"Scores on {scored_rows}, beside the best constant prediction:\n\n{scores}"


def _predict_columns(
    svm: "SupportVectorMachine", rows: "pl.DataFrame", level: float | None
) -> dict[str, Any]:
    if not hasattr(svm, "classes_"):
        columns = {"prediction": svm.predict(rows)}
        if level is not None:
            columns["low"], columns["high"] = svm.predict_interval(rows, level)
        return columns
    labels = svm.classes_.tolist()
    probabilities = svm.predict_proba(rows)
    columns = {"prediction": [labels[k] for k in probabilities.argmax(axis=1).tolist()]}
    for label, class_probabilities in zip(labels, probabilities.T, strict=True):
        columns[f"probability_{label}"] = class_probabilities.round(6)
    return columns
