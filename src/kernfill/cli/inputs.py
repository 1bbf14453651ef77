"""Checking a command's paths, and opening and reading its input table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING

from kernfill.cli.option_parsing import (
    parse_column_lists,
    parse_column_names,
    parse_line_numbers,
    parse_scoped_values,
)
from kernfill.cli.options import ColumnOptions, InputOptions
from kernfill.io.reading.source import ReadOptions
from kernfill.io.reading.table_file import TableFile
from kernfill.io.reading.type_inference import ParseHints
from kernfill.tabular.atomic_files import check_writable
from kernfill.tabular.cells import LABEL_STORAGE_TYPES
from kernfill.tabular.columns import Column
from kernfill.tabular.formatting import format_items
from kernfill.tabular.limit_columns import format_limit_name

if TYPE_CHECKING:
    import polars as pl

    from kernfill.tabular.estimator import TableEstimator

_SEPARATORS = {"tab": "\t", "space": " ", r"\t": "\t", r"\x01": "\x01", r"\x1f": "\x1f"}


def check_outputs(inputs: Sequence[Path | None], outputs: Sequence[Path | None]) -> None:
    """Raise if an output path is repeated, is not writable, or is one of `inputs`."""
    output_paths = [path for path in outputs if path]
    resolved_paths = [path.resolve() for path in output_paths]
    for output, resolved_path in zip(output_paths, resolved_paths, strict=True):
        if resolved_paths.count(resolved_path) > 1:
            raise ValueError(f"{output} is named for two outputs. Give each its own path.")
    for output in output_paths:
        check_writable(output)
        for source in inputs:
            if source and source.exists() and output.is_file() and output.samefile(source):
                raise ValueError(f"{output} is an input file. Choose another output path.")


def open_table(
    source: Path,
    reading: InputOptions,
    columns: ColumnOptions | None = None,
    model: "TableEstimator | None" = None,
    time: str | None = None,
    file_copy: IO[bytes] | None = None,
    target: str | None = None,
) -> TableFile:
    """Open the input file. The columns that `model` uses are parsed as they were in its fit.

    Ignored columns stay text, except the `time` column.
    """
    read_options = ReadOptions(
        sheet=reading.sheet,
        separator=_SEPARATORS.get(reading.separator or "", reading.separator),
        encoding=reading.encoding,
        header=reading.header,
        skip_rows=parse_line_numbers(reading.skip_rows),
        decimal=reading.decimal,
    )
    table = TableFile(source, read_options, file_copy)
    columns = columns or ColumnOptions()
    if model is None:
        table.infer_formats(_build_parse_hints(table, reading, columns, time), {})
        return table

    from kernfill.tabular.estimator import list_required_columns  # imports scikit-learn

    required_columns = list_required_columns(model)
    table.source.add_expected_columns([column.name for column in required_columns])
    hints = _build_parse_hints(table, reading, columns, time)
    _check_required_columns(table, required_columns)
    saved_formats = {
        name: hints.apply_to_format(column_format)
        for name, column_format in getattr(model, "spellings_", {}).items()
    }
    non_text_names = {column.name for column in required_columns if not _is_text(column)}
    hints = replace(
        hints,
        text_columns=[n for n in table.column_names if n not in non_text_names and n != target],
        numeric_columns=list(non_text_names),
        labelled_columns=[column.name for column in required_columns if column.levels],
    )
    table.infer_formats(hints, saved_formats)
    return table


def _build_parse_hints(
    table: TableFile, reading: InputOptions, columns: ColumnOptions, time: str | None
) -> ParseHints:
    names = table.column_names
    ignored_names = parse_column_names(columns.ignore, names, "--ignore")
    ignored_names += table.source.passthrough_columns
    return ParseHints(
        missing=parse_scoped_values(reading.missing, names, "--missing"),
        not_missing=parse_scoped_values(reading.not_missing, names, "--not-missing"),
        categorical_columns=[
            *parse_column_names(columns.categorical, names, "--categorical"),
            *parse_column_lists(columns.ordinal, names, "--ordinal"),
        ],
        text_columns=[name for name in ignored_names if name != time],
        decimal=reading.decimal,
        date_order=reading.date_order,  # type: ignore[arg-type]
        numeric_columns=parse_column_names(columns.numeric, names, "--numeric"),
    )


def _check_required_columns(table: TableFile, required_columns: Sequence[Column]) -> None:
    absent_names = [c.name for c in required_columns if c.name not in table.column_names]
    if absent_names:
        raise ValueError(
            f"The model needs {format_items(absent_names)}, which {table.source.file_label} "
            "lacks. Add each absent column; an empty column is accepted."
        )


def _is_text(column: Column) -> bool:
    """Check whether a model's column holds labels, which are strings if the model uses it."""
    if column.storage not in LABEL_STORAGE_TYPES:
        return False
    return not column.is_used or (bool(column.levels) and isinstance(column.levels[0], str))


def read_labelled_rows(
    table: TableFile, target: str | None, drop_unlabelled: bool
) -> "pl.DataFrame":
    """Read the table as a frame, with a boolean `target` as the file's original labels.

    With a `target`, the frame includes the limits of the other columns' censored cells.
    """
    frame = table.read_frame(include_limits=target is not None)
    if target is None:
        return frame
    column_format = table.column_formats.get(target)
    if column_format:
        frame = frame.drop(format_limit_name(target, s) for s in column_format.censoring_signs)
        if column_format.type == "boolean":
            frame = frame.with_columns(column_format.format_values(frame[target]).alias(target))
    return frame.drop_nulls(target) if drop_unlabelled else frame
