"""Impute a table file batch by batch with a fitted imputer, and write the result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from kernfill.backend.arrays import Indices
from kernfill.impute.constraints.inapplicable import get_marker_name
from kernfill.io.reading.source import RawBatch
from kernfill.io.reading.table_file import TableFile
from kernfill.io.writing.base import ColumnUpdate, TableWriter, insert_empty_rows
from kernfill.io.writing.factory import open_writer
from kernfill.io.writing.lossless_conversion import get_unnamed_column
from kernfill.tabular.limit_columns import format_limit_name

if TYPE_CHECKING:
    from kernfill.impute.estimator import Imputer

_CONTEXT_ROWS = 5000  # context rows on each side of a streamed batch
_MAX_PLOT_CELLS = 5_000_000
_INDICATOR_PREFIX = "missingindicator_"


@dataclass
class FileImputer:
    """Applies `imputer` to `table`. `imputed_counts` holds the imputed cell count per column.

    With `keep_plot_rows`, evenly spaced rows of the input and of each imputed copy are stored.
    """

    imputer: "Imputer"
    table: TableFile
    imputed_counts: Counter[str] = field(default_factory=Counter)
    missing_token: str = "NA"  # text for a missing value in the output of `write_draws`
    keep_plot_rows: bool = False
    _plot_batches: list[list[pl.DataFrame]] = field(default_factory=list)

    def _store_plot_rows(
        self, parsed: pl.DataFrame, imputed_frames: Sequence[pl.DataFrame]
    ) -> None:
        if self.keep_plot_rows:
            step = 1 + self.table.row_count * len(self.table.column_names) // _MAX_PLOT_CELLS
            frames = [self._select_model_columns(parsed), *imputed_frames]
            self._plot_batches.append([frame[np.arange(0, len(frame), step)] for frame in frames])

    def get_plot_frames(self) -> list[pl.DataFrame]:
        """Return the stored rows: one frame for the input, then one for each imputed copy."""
        return [
            pl.concat(frames, how="vertical_relaxed")
            for frames in zip(*self._plot_batches, strict=True)
        ]

    def _select_model_columns(self, parsed: pl.DataFrame) -> pl.DataFrame:
        """Select the imputer's columns in its order. An absent, unused column becomes all null."""
        null_column = pl.repeat(None, len(parsed), dtype=pl.String, eager=True)
        names: Sequence[Any] = self.imputer.schema_.names
        return pl.DataFrame({name: parsed.get_column(name, default=null_column) for name in names})

    def _build_input(self, parsed: pl.DataFrame) -> pl.DataFrame:
        """Return the imputer's columns plus the not-applicable markers, implied or stored."""
        marker_names = map(get_marker_name, self.table.column_names)
        stored_markers = [parsed[name] for name in marker_names if name in parsed]
        markers = self.table.get_markers() or [c for c in stored_markers if c.dtype == pl.Boolean]
        return self._select_model_columns(parsed).hstack(markers)

    def _list_imputed_columns(self) -> list[Any]:
        columns = self.imputer.schema_.columns
        return [columns[index].name for index in self.imputer.state_.constraints.ranges]

    def _compute_updates(
        self, parsed: pl.DataFrame, imputed: pl.DataFrame
    ) -> dict[str, ColumnUpdate]:
        """Return the rounded imputed values per column, and add them to `imputed_counts`."""
        updates = {}
        for name in self._list_imputed_columns():
            original = get_unnamed_column(parsed, name)
            imputed_column = get_unnamed_column(imputed, name)
            imputed_mask = (original.is_null() & imputed_column.is_not_null()).to_numpy()
            if len(row_indices := np.flatnonzero(imputed_mask)):
                values = self.table.round_values(name, imputed_column.gather(row_indices))
                values = self._enforce_detection_limits(name, values, parsed, row_indices)
                updates[name] = ColumnUpdate(row_indices, values)
                self.imputed_counts[name] += len(row_indices)
        return updates

    def _enforce_detection_limits(
        self, name: str, imputed_values: pl.Series, parsed: pl.DataFrame, row_indices: Indices
    ) -> pl.Series:
        """Keep the rounded imputation of "<0.5" off its limit, and a positive amount off zero."""
        column_format = self.table.column_formats.get(name)
        if not (column_format and column_format.censoring_signs):
            return imputed_values
        if (decimals := column_format.decimal_places[1]) >= 15:
            return imputed_values
        numbers = imputed_values.to_numpy()
        resolution = 10.0**-decimals
        for sign in column_format.censoring_signs:
            limit_column = get_unnamed_column(parsed, format_limit_name(name, sign))
            limits = limit_column.to_numpy()[row_indices]
            if sign == "<":
                numbers = np.fmin(numbers, limits - resolution)
                zero_mask = (numbers == 0) & (limits > 1.5 * resolution)
                numbers = np.where(zero_mask, resolution, numbers)
            else:
                numbers = np.fmax(numbers, limits + resolution)
        rounded = self.table.round_values(name, pl.Series(imputed_values.name, numbers))
        return rounded.cast(imputed_values.dtype)

    def _drop_limit_columns(self, parsed: pl.DataFrame) -> pl.DataFrame:
        """Drop the appended columns that hold the detection limits of censored cells."""
        return parsed[:, : len(self.table.column_names)]

    def _iter_imputed_batches(self) -> Iterator[tuple[RawBatch, pl.DataFrame, pl.DataFrame]]:
        """Yield (raw, parsed, imputed) per batch. With key columns, nearby rows give context."""
        batches = self.table.iter_batches_with_limits("Imputing")
        if all(getattr(self.imputer, key, None) is None for key in ("group_", "time_")):
            for batch, parsed in batches:
                yield batch, parsed, self.imputer.transform(self._build_input(parsed))
        elif not self.table.is_streamed:
            frame = self.table.read_frame(include_limits=True)
            imputed = self.imputer.transform(self._build_input(frame))
            start = 0
            for batch, parsed in batches:
                yield batch, parsed, imputed.slice(start, len(parsed))
                start += len(parsed)
        else:
            leading_context: list[pl.DataFrame] = []
            for (batch, parsed), next_batch in pairwise(chain(batches, [None])):  # type: ignore[misc]
                trailing_context = [next_batch[1].head(_CONTEXT_ROWS)] if next_batch else []
                frame = pl.concat([*leading_context, parsed, *trailing_context])
                imputed = self.imputer.transform(self._build_input(frame))
                start = sum(map(len, leading_context))
                yield batch, parsed, imputed.slice(start, len(parsed))
                leading_context = [parsed.tail(_CONTEXT_ROWS)]

    def _list_indicator_columns(self) -> list[str]:
        """Return the imputed columns that have missing values. Raise if an indicator exists."""
        imputed_names = set(self._list_imputed_columns())
        names = [name for name in self.table.list_incomplete_columns() if name in imputed_names]
        for name in names:
            if (indicator_name := _INDICATOR_PREFIX + name) in self.table.column_names:
                raise ValueError(f"The table already has {indicator_name}. Drop --add-indicator.")
        return names

    def write_point_estimates(self, output: Path | None, add_indicator: bool) -> None:
        """Write the table with each missing value replaced by its point estimate."""
        report = self.imputer.report_
        with open_writer(output, self.table, is_rewrite=True, report=report) as writer:
            indicator_columns = self._list_indicator_columns() if add_indicator else []
            for batch, parsed, imputed in self._iter_imputed_batches():
                self._store_plot_rows(parsed, [imputed])
                updates = self._compute_updates(parsed, imputed)
                indicators = {}
                for name in indicator_columns:
                    imputed_mask = np.zeros(len(parsed), bool)
                    if name in updates:
                        imputed_mask[updates[name].rows] = True
                    indicators[_INDICATOR_PREFIX + name] = imputed_mask
                writer.rewrite_batch(batch, self._drop_limit_columns(parsed), updates, indicators)

    def write_draws(
        self, output: Path | None, draw_count: int, seed: int, delta: Any = None
    ) -> None:
        """Write the long format of R's mice: the input as .imp = 0, then `draw_count` draws."""
        if name_conflicts := {".imp", ".id"} & set(self.table.column_names):
            raise ValueError(f"The table already has a column {name_conflicts.pop()}. Rename it.")
        parsed = self.table.read_frame(include_limits=True)
        model_input = self._build_input(parsed)
        draws = self.imputer.sample(model_input, draw_count, delta=delta, random_state=seed)
        self._store_plot_rows(parsed, draws)
        # R reads even a quoted NA as missing, so write empty cells if a category is named NA.
        text_dtypes = pl.String, pl.Categorical, pl.Enum
        text_columns = (cells.alias("") for cells in parsed if cells.dtype in text_dtypes)
        has_na_level = any((cells.cast(pl.String) == "NA").any() for cells in text_columns)
        self.missing_token = "" if has_na_level else "NA"
        report = self.imputer.report_
        with open_writer(
            output, self.table, is_rewrite=False, report=report, null_text=self.missing_token
        ) as writer:
            for draw_index, draw in enumerate([None, *draws]):
                self._write_draw(writer, draw_index, draw)

    def _write_draw(self, writer: TableWriter, draw_index: int, draw: pl.DataFrame | None) -> None:
        """Write one copy of the table with the values of `draw`, or the input if it is None."""
        self.imputed_counts = Counter()
        start = written_count = 0
        for batch, parsed in self.table.iter_batches_with_limits("Writing"):
            updates = {}
            if draw is not None:
                updates = self._compute_updates(parsed, draw.slice(start, len(parsed)))
            row_indices = writer.compute_row_indices(batch)
            ids = written_count + 1 + np.arange(len(row_indices))
            columns = writer.convert_batch(batch, self._drop_limit_columns(parsed), updates)
            key_columns = {".imp": np.full(len(ids), draw_index), ".id": ids}
            writer.write(key_columns | insert_empty_rows(columns, row_indices))
            start += len(parsed)
            written_count += len(ids)
