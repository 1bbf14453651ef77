"""The first pass over a file: count its rows and cells, and derive its column formats."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from kernfill.backend import progress
from kernfill.backend.threads import consume_with_prefetch, parallel_map
from kernfill.io.column_format import ColumnFormat
from kernfill.io.reading.cell_counts import CellCounts
from kernfill.io.reading.delimited import BATCH_BYTES
from kernfill.io.reading.source import RawBatch, TableSource
from kernfill.io.reading.type_inference import ParseHints, infer_column_formats


@dataclass
class TableScan:
    """The counts over all batches of `source`. A model's `stored_formats` need no cell counts.

    `batches` holds every batch if `keep_batches` is set, and otherwise the last two.
    """

    source: TableSource
    column_names: Sequence[str]
    hints: ParseHints
    stored_formats: Mapping[str, ColumnFormat]
    keep_batches: bool
    batches: list[RawBatch] = field(default_factory=list)
    first_batch: RawBatch = field(init=False)
    batch_count: int = 0
    row_count: int = 0
    counts_by_column: dict[str, CellCounts] = field(default_factory=dict)  # text columns only
    nonempty_unnamed_columns: set[str] = field(default_factory=set)

    def add_batches(self, batches: Iterator[RawBatch]) -> None:
        """Count all `batches`. Raise ValueError if there is no row."""
        total = 1 + self.source.size // BATCH_BYTES
        consume_with_prefetch(progress.track_progress(batches, total, "Reading"), self._add_batch)
        if not self.row_count:
            raise ValueError(
                f"{self.source.file_label} has a header but no rows. Give at least one."
            )

    def _add_batch(self, batch: RawBatch) -> None:
        cells, counts = batch.cells, self.counts_by_column
        if not self.row_count:
            self.first_batch = batch
            if not self.source.has_typed_strings:
                for name in self.column_names:
                    if cells[name].dtype == pl.String and name not in self.stored_formats:
                        counts[name] = CellCounts(self.hints.get_missing_tokens(name))
        parallel_map(lambda name: counts[name].add_cells(cells[name]), list(counts))
        self.nonempty_unnamed_columns.update(
            name for name in self.source.unnamed_columns if cells[name].null_count() < len(cells)
        )
        self.row_count += len(cells)
        self.batch_count += 1
        self.batches.append(batch)
        if not self.keep_batches:
            del self.batches[:-2]

    def get_last_rows(self) -> RawBatch:
        """Return the last two batches as one, since the last may be a single line."""
        cells, row_indices, _ = zip(*self.batches[-2:], strict=True)
        return RawBatch(pl.concat(cells, rechunk=False), np.concatenate(row_indices))

    def list_retained_columns(self) -> list[str]:
        """Return the column names, without the columns that have neither a name nor a cell."""
        empty_columns = self.source.unnamed_columns - self.nonempty_unnamed_columns
        return [name for name in self.column_names if name not in empty_columns]

    def resolve_formats(
        self, find_line_number: Callable[[str, str], int]
    ) -> dict[str, ColumnFormat]:
        """Merge inferred and stored formats. No text convention applies to natively typed cells.

        `find_line_number(name, cell)` locates a cell for an error message.
        """
        source, hints, stored_formats = self.source, self.hints, self.stored_formats
        names = self.list_retained_columns()
        tokens = {name: hints.get_missing_tokens(name) for name in names}
        formats = {n: ColumnFormat(n, "number", tokens[n]) for n in names if tokens[n]}
        formats.update(stored_formats)
        for has_decimal_point, mark in ((False, hints.decimal), (True, ".")):
            counts_by_column = {
                name: counts
                for name, counts in self.counts_by_column.items()
                if (name in source.decimal_point_columns) == has_decimal_point
            }
            formats |= infer_column_formats(
                counts_by_column, replace(hints, decimal=mark), source.separator, find_line_number
            )
        for name in source.decimal_point_columns & set(stored_formats):
            formats[name] = replace(stored_formats[name], decimal=".", thousands="")
        if source.has_typed_strings:
            for name in names:
                if name in formats and self.first_batch.cells[name].dtype == pl.String:
                    formats[name] = stored_formats.get(name, replace(formats[name], type="text"))
                    if formats[name].type == "text":
                        formats[name] = replace(formats[name], default_missing_tokens=())
        return formats
