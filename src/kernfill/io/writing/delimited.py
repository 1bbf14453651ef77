"""Write delimited text, either from scratch or by splicing imputed values into the source."""

import codecs
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import IO, Any, NamedTuple, cast

import numpy as np
import polars as pl

from kernfill.backend.arrays import Indices
from kernfill.backend.threads import parallel_map
from kernfill.io.reading.delimited import DelimitedSource
from kernfill.io.reading.source import RawBatch
from kernfill.io.reading.table_file import TableFile
from kernfill.io.reading.text_lines import iter_lines
from kernfill.io.splicing import build_edit_keys, splice_cells
from kernfill.io.writing.base import ColumnMapping, ColumnUpdates, TableWriter, insert_empty_rows
from kernfill.tabular.results import ResultTable


class CellEdit(NamedTuple):
    """The new text `cells` for the `rows` of one column of the source."""

    rows: Indices
    column: int
    cells: pl.Series
    is_appended: bool = False  # to the existing text, instead of replacing it


class DelimitedWriter(TableWriter):
    """A writer of new delimited UTF-8 text, in which `null_text` represents a missing value."""

    def __init__(self, stream: IO[bytes], table: TableFile, separator: str, null_text: str) -> None:
        super().__init__(stream, table)
        self.separator, self.null_text = separator, null_text
        self._needs_header = True

    def write(self, columns: ColumnMapping) -> None:
        frame = pl.DataFrame(columns)
        for name, dtype in frame.schema.items():
            if dtype.is_nested() or dtype == pl.Binary:
                raise ValueError(f"Column {name!r} cannot be written as text. Write to .parquet.")
        formatted = {
            cells.name: cells.dt.to_string("iso") if cells.dtype == pl.Duration else cells
            for cells in frame.get_columns()
        }
        text = pl.DataFrame(formatted).write_csv(
            separator=self.separator, null_value=self.null_text, include_header=self._needs_header
        )
        self.stream.write(text.encode())
        self._needs_header = False

    def rewrite_batch(
        self,
        batch: RawBatch,
        typed_frame: pl.DataFrame,
        updates: ColumnUpdates,
        indicators: Mapping[str, Any],
    ) -> None:
        columns = self.apply_updates(batch.cells, self._format_text_updates(batch, updates))
        columns = self.preserve_exact_values(batch, columns)
        self.write(insert_empty_rows(columns | dict(indicators), self.compute_row_indices(batch)))
        if totals_rows := self.get_totals_rows(indicators):
            self.write(totals_rows)


class DelimitedSplicingWriter(DelimitedWriter):
    """A writer that copies the source's bytes and replaces only the imputed cells."""

    def __init__(self, stream: IO[bytes], table: TableFile) -> None:
        self.source = cast(DelimitedSource, table.source)
        super().__init__(stream, table, self.source.separator, "")
        self._copied_until = self.source.boundaries[0]
        self._has_indicator_header = False
        self._totals_edit: CellEdit | None = None  # pads the totals rows with empty indicators
        self._pending_write: Callable[[], Any] = lambda: None
        self._write_bytes(codecs.BOM_UTF8[: self._copied_until.byte_offset])

    def _write_bytes(self, text: bytes | memoryview) -> None:
        encoding = self.source.encoding
        self.stream.write(text if encoding == "utf-8" else str(text, "utf-8").encode(encoding))

    def _quote_cells(self, cells: pl.Series) -> pl.Series:
        needs_quotes = cells.str.contains_any([self.source.separator, '"', "\n", "\r"])
        if not needs_quotes.any():
            return cells
        return ('"' + cells.str.replace_all('"', '""') + '"').zip_with(needs_quotes, cells)

    def rewrite_batch(
        self,
        batch: RawBatch,
        typed_frame: pl.DataFrame,
        updates: ColumnUpdates,
        indicators: Mapping[str, Any],
    ) -> None:
        separator, header = self.source.separator, self.source.layout.header_row
        last_column = self.source.column_names.index(self.table.column_names[-1])
        column_indices = {name: column for column, name in enumerate(self.source.column_names)}
        # Splice the previous batch in parallel with formatting this one.
        tasks: list[Callable[[], Any]] = [
            partial(self._format_cells, name, update.values) for name, update in updates.items()
        ]
        formatted = parallel_map(lambda task: task(), [self._pending_write, *tasks])[1:]
        edits = [
            CellEdit(batch.row_indices[updates[name].rows], column_indices[name], cells)
            for name, cells in zip(updates, formatted, strict=True)
        ]
        for name, missing_mask in indicators.items():
            digits = pl.Series(missing_mask).cast(pl.UInt8).cast(pl.String)
            edits.append(
                CellEdit(batch.row_indices, last_column, separator + digits, is_appended=True)
            )
            if not self._has_indicator_header and header is not None:
                header_cell = separator + self._quote_cells(pl.Series([name]))
                edits.append(
                    CellEdit(np.array([header]), last_column, header_cell, is_appended=True)
                )
        self._has_indicator_header = True
        if indicators and self.table.totals_rows:
            rows = self.table.totals_rows.row_indices
            padding = pl.Series([separator * len(indicators)] * len(rows))
            self._totals_edit = CellEdit(rows, last_column, padding, is_appended=True)
        self._pending_write = partial(self._copy_through_row, batch.row_indices[-1], edits)

    def insert_rows(self, rows: Indices, cells: Mapping[str, pl.Series]) -> None:
        """Copy the text, with a new line of only `cells` after each of the sorted `rows`."""
        source = self.source
        first_chunk = source.read_bytes(*source.boundaries[:2])
        match = re.search(rb"\r\n?|\n", first_chunk)
        line_terminator = match[0].decode() if match else ""
        columns = [
            self._quote_cells(cells[n]) if n in cells else [""] * len(rows)
            for n in source.column_names
        ]
        lines = defaultdict[int, str](str)
        for row, line in zip(rows.tolist(), zip(*columns, strict=True), strict=True):
            lines[row] += line_terminator + source.separator.join(line)
        for start, stop in pairwise(source.boundaries):
            chunk_rows = [row for row in lines if start.row_index <= row < stop.row_index]
            texts = pl.Series([lines[row] for row in chunk_rows], dtype=pl.String)
            last_column = len(source.column_names) - 1
            edit = CellEdit(np.array(chunk_rows, np.intp), last_column, texts, is_appended=True)
            self._copy_through_row(start.row_index, [edit] if chunk_rows else [])

    def _format_cells(self, name: str, values: pl.Series) -> pl.Series:
        return self._quote_cells(self._format_values(name, values))

    def finish_output(self, report: ResultTable | None) -> None:
        self._pending_write()
        self._write_bytes(self.source.read_bytes(self._copied_until, self.source.boundaries[-1]))

    def _copy_through_row(self, row: int, edits: list[CellEdit]) -> None:
        """Copy the source up to the first chunk boundary after `row`, applying `edits`."""
        stop = next(boundary for boundary in self.source.boundaries if boundary.row_index > row)
        text = self.source.read_bytes(self._copied_until, stop)
        if totals := self._totals_edit:
            in_chunk = (totals.rows >= self._copied_until.row_index) & (
                totals.rows < stop.row_index
            )
            if in_chunk.any():
                rows, cells = totals.rows[in_chunk], totals.cells.filter(in_chunk)
                edits = [*edits, totals._replace(rows=rows, cells=cells)]
        if not edits:
            self._write_bytes(text)
        elif self.source.whitespace_parser:
            self._write_bytes(self._edit_aligned_lines(text, edits))
        else:
            self._write_bytes(self._splice_bytes(text, edits))
        self._copied_until = stop

    def _splice_bytes(self, text: bytes, edits: list[CellEdit]) -> memoryview:
        keys = np.concatenate([build_edit_keys(e.rows, e.column, e.is_appended) for e in edits])
        cells = pl.concat([edit.cells.alias("") for edit in edits])
        end_offsets = np.cumsum(cells.str.len_bytes().to_numpy(), dtype=np.intp)
        joined = cells.str.join("")[0].encode()
        first_row = self._copied_until.row_index
        return splice_cells(text, first_row, self.separator, keys, joined, end_offsets)

    def _edit_aligned_lines(self, text: bytes, edits: list[CellEdit]) -> bytes:
        """Apply `edits` to whitespace-separated `text`, keeping its columns aligned."""
        assert self.source.whitespace_parser is not None
        lines = dict(enumerate(iter_lines(text.decode()), self._copied_until.row_index))
        replacements = defaultdict[int, list[tuple[int, str]]](list)
        suffixes = defaultdict[int, str](str)
        for rows, column, cells, is_appended in edits:
            for row, cell in zip(rows.tolist(), cells, strict=True):
                if is_appended:
                    suffixes[row] += cell
                else:
                    replacements[row].append((column, cell))
        for row in replacements.keys() | suffixes.keys():
            lines[row] = self.source.whitespace_parser.replace_cells(
                lines[row], replacements[row], suffixes[row]
            )
        return "".join(lines.values()).encode()
