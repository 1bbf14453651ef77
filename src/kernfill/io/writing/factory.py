"""Validate an output path, and open the writer for the format that its suffix specifies."""

import contextlib
import gzip
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernfill.io.reading.delimited import DelimitedSource
from kernfill.io.reading.json_lines import JsonLinesSource
from kernfill.io.reading.table_file import TableFile
from kernfill.io.writing.base import TableWriter
from kernfill.io.writing.delimited import DelimitedSplicingWriter, DelimitedWriter
from kernfill.io.writing.json_lines import create_json_lines_writer
from kernfill.tabular.atomic_files import open_atomic
from kernfill.tabular.results import ResultTable

_FORMATS_BY_SUFFIX = {
    ".csv": ",",
    ".tsv": "\t",
    ".tab": "\t",
    ".xlsx": "xlsx",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    ".sav": "sav",
    ".zsav": "zsav",
    ".dta": "dta",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}
_TEXT_FORMATS = (None, ",", "\t", "jsonl")
_GENERIC_TEXT_SUFFIXES = ("", ".txt", ".dat", ".data")  # These keep the input's separator.
_UNWRITABLE_SUFFIXES = {".xls", ".xlsm", ".xlsb", ".ods", ".sas7bdat", ".xpt", ".por", ".json"}
_UNWRITABLE_SUFFIXES |= {".zip", ".bz2", ".xz", ".zst"}


def _get_suffix(path: Path | None) -> str:
    return Path((path.name.lower() if path else "").removesuffix(".gz")).suffix


def infer_format(path: Path | None) -> str | None:
    """Return the separator or format name for the suffix of `path`, or None if it has none."""
    return _FORMATS_BY_SUFFIX.get(_get_suffix(path))


def check_output_path(path: Path | None, table: TableFile, overwrite: bool = False) -> None:
    """Raise if `path` has an unsupported format, or is an input that must not be overwritten."""
    if path is None:
        return
    output_format, suffix = infer_format(path), _get_suffix(path)
    overwrites_input = path.is_file() and table.path.is_file() and path.samefile(table.path)
    if overwrites_input and (lost_content := table.source.describe_overwrite_loss(output_format)):
        raise ValueError(
            f"Overwriting {path} would lose {lost_content}. Specify a new file with -o."
        )
    if overwrites_input and not overwrite:
        raise ValueError(f"{path} is an input file. Choose another path, or add --overwrite.")
    is_text_input = isinstance(table.source, DelimitedSource | JsonLinesSource)
    matches_input_suffix = is_text_input and suffix == _get_suffix(table.path)
    is_text = suffix in _GENERIC_TEXT_SUFFIXES or (
        matches_input_suffix and suffix not in _UNWRITABLE_SUFFIXES
    )
    is_unsupported_gzip = path.suffix.lower() == ".gz" and output_format not in _TEXT_FORMATS
    if is_unsupported_gzip or not (output_format or is_text):
        raise ValueError(
            f"{path.name} has an unsupported output format. Use one of "
            f"{', '.join(_FORMATS_BY_SUFFIX)}, .txt or .csv.gz."
        )


@contextlib.contextmanager
def open_writer(
    output: Path | None,
    table: TableFile,
    is_rewrite: bool,
    report: ResultTable | None = None,
    null_text: str = "",
) -> Iterator[TableWriter]:
    """Yield a writer to `output`, or to standard output if that is None.

    `is_rewrite` means that the caller passes the batches of `table` to `rewrite_batch`.
    `null_text` represents a missing value in newly written delimited text.
    """
    output_format = infer_format(output)
    with contextlib.ExitStack() as exit_stack:
        stream: Any = exit_stack.enter_context(open_atomic(output)) if output else sys.stdout.buffer
        if output and output.suffix.lower() == ".gz":
            stream = exit_stack.enter_context(gzip.GzipFile("", "wb", 4, stream, mtime=0))
        # A .csv may have any separator except tabs. The input's own suffix keeps its separator.
        input_format = "\t" if table.source.separator == "\t" else ","
        keeps_separator = output_format in (None, input_format, infer_format(table.path))
        is_json_input = isinstance(table.source, JsonLinesSource)
        writer: TableWriter
        if output_format == "xlsx":
            from kernfill.io.writing.workbooks import WorkbookWriter

            writer = WorkbookWriter(stream, table, exit_stack)
        elif output_format in ("parquet", "arrow"):
            from kernfill.io.writing.columnar import ColumnarWriter

            writer = ColumnarWriter(stream, table, output_format == "parquet", exit_stack)
        elif output_format in ("sav", "zsav", "dta"):
            from kernfill.io.writing.statistical import StatisticalWriter

            writer = StatisticalWriter(stream, table, output_format)
        elif output_format == "jsonl" or (output_format is None and is_json_input):
            writer = create_json_lines_writer(stream, table, is_rewrite)
        elif is_rewrite and keeps_separator and isinstance(table.source, DelimitedSource):
            writer = DelimitedSplicingWriter(stream, table)
        else:
            writer = DelimitedWriter(stream, table, output_format or ",", null_text)
        yield writer
        writer.finish_output(report)
        stream.flush()
        table.close()  # The output may replace the input, which Windows forbids while it is open.
