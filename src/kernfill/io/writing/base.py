"""The base class of the writers, which write a table one batch at a time."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl

from kernfill.backend.arrays import Indices
from kernfill.io.reading.source import RawBatch
from kernfill.io.reading.table_file import TableFile
from kernfill.io.writing.lossless_conversion import find_text_columns, get_unnamed_column
from kernfill.tabular.results import ResultTable


class ColumnUpdate(NamedTuple):
    """The imputed `values` of one column, and their indices `rows` within a batch."""

    rows: Indices
    values: pl.Series


ColumnUpdates = Mapping[str, ColumnUpdate]
ColumnMapping = Mapping[str, Any]


def insert_empty_rows(columns: ColumnMapping, row_indices: pl.Series) -> dict[str, Any]:
    """Gather `columns` at `row_indices`, where a null index gives an empty row."""
    if not row_indices.has_nulls():
        return dict(columns)
    return {name: pl.Series("", cells).gather(row_indices) for name, cells in columns.items()}


def build_gather_indices(row_count: int, rows: Indices) -> Indices:
    """Index a column followed by new values, so that those replace its `rows`."""
    indices = np.arange(row_count)
    indices[rows] = row_count + np.arange(len(rows))
    return indices


class TableWriter(ABC):
    """A writer of the input's batches, through `rewrite_batch`, or of new rows, through `write`."""

    def __init__(self, stream: IO[bytes], table: TableFile) -> None:
        self.stream, self.table = stream, table
        self._written_row_count, self._next_file_row = 0, 0

    @abstractmethod
    def write(self, columns: ColumnMapping) -> None:
        """Write rows, given as a mapping from column names to series, arrays or lists."""

    def rewrite_batch(
        self,
        batch: RawBatch,
        typed_frame: pl.DataFrame,
        updates: ColumnUpdates,
        indicators: Mapping[str, Any],
    ) -> None:
        """Write `batch` with `updates` applied, and with `indicators` as additional columns."""
        columns = self.convert_batch(batch, typed_frame, updates) | dict(indicators)
        self.write(insert_empty_rows(columns, self.compute_row_indices(batch)))

    @cached_property
    def _text_columns(self) -> frozenset[str]:
        return find_text_columns(self.table)

    def convert_batch(
        self, batch: RawBatch, typed_frame: pl.DataFrame, updates: ColumnUpdates
    ) -> dict[str, Any]:
        """Apply `updates`, and convert `batch` for output in another file format.

        Columns are typed, except those where the conversion would alter an observed value.
        """
        columns = self.apply_updates(typed_frame, updates)
        for name in self._text_columns:
            observed_mask = get_unnamed_column(typed_frame, name).is_not_null()
            formatted = self._format_values(name, columns[name])
            columns[name] = get_unnamed_column(batch.cells, name).zip_with(observed_mask, formatted)
        return self.preserve_exact_values(batch, columns)

    def preserve_exact_values(self, batch: RawBatch, columns: ColumnMapping) -> dict[str, Any]:
        """Return `columns`, with text in place of those whose source type polars lacks."""
        texts = {n: self.table.source.format_exact(batch, n, cells) for n, cells in columns.items()}
        return {n: columns[n] if text is None else text for n, text in texts.items()}

    def compute_row_indices(self, batch: RawBatch) -> pl.Series:
        """Return each output row's index in `batch`, or null for an empty row of the input.

        This advances the writer's row counters: call it once for each batch, in order.
        """
        self._written_row_count += len(batch.row_indices)
        self._written_row_count %= self.table.row_count
        stop_row = batch.row_indices[-1] if self._written_row_count else np.inf
        start_row = self._next_file_row
        empty_rows = [i for i in self.table.source.empty_row_indices if start_row <= i < stop_row]
        self._next_file_row = batch.row_indices[-1] + 1 if self._written_row_count else 0
        order = pl.Series(np.argsort(np.append(batch.row_indices, empty_rows), kind="stable"))
        return order.set(order >= len(batch.row_indices), None)

    def get_totals_rows(self, indicators: Mapping[str, Any]) -> dict[str, Any]:
        """Return the input's totals rows verbatim, with empty `indicators` columns.

        The result is empty until `compute_row_indices` has processed the last batch.
        """
        if self._written_row_count or not self.table.totals_rows:
            return {}
        cells = self.table.totals_rows.cells
        columns = {name: get_unnamed_column(cells, name) for name in self.table.column_names}
        return columns | dict.fromkeys(indicators, [None] * len(cells))

    def apply_updates(self, frame: pl.DataFrame, updates: ColumnUpdates) -> dict[str, Any]:
        """Return the columns of `frame`, with the values of `updates` in their rows."""
        columns = {name: get_unnamed_column(frame, name) for name in self.table.column_names}
        for name, (rows, values) in updates.items():
            indices = build_gather_indices(len(frame), rows)
            columns[name] = pl.concat([columns[name].cast(values.dtype), values]).gather(indices)
        return columns

    def _format_text_updates(self, batch: RawBatch, updates: ColumnUpdates) -> ColumnUpdates:
        """Return `updates`, formatted as text in the string columns of `batch`."""
        formatted = dict(updates)
        for name, (rows, values) in updates.items():
            if batch.cells[name].dtype == pl.String:
                formatted[name] = ColumnUpdate(rows, self._format_values(name, values))
        return formatted

    def _format_values(self, name: str, values: pl.Series) -> pl.Series:
        column_format = self.table.column_formats.get(name)
        return column_format.format_values(values) if column_format else values.cast(pl.String)

    def finish_output(self, report: ResultTable | None) -> None:  # noqa: B027
        """Write any buffered or trailing content."""
