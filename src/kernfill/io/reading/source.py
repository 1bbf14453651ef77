"""The interface that every file format implements: batches of raw cells, before type inference."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from kernfill.backend.arrays import Indices

if TYPE_CHECKING:
    from kernfill.io.reading.type_inference import ParseHints

_CONTENT_PATTERN = r"[^\s-]|^\s*--?\s*$"  # neither blank nor a line of three or more dashes


@dataclass(frozen=True)
class ReadOptions:
    """User options for a file's layout. `skip_rows` counts from 1, or from -1 at the end."""

    sheet: str | None = None
    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: Sequence[int] = ()
    decimal: str | None = field(default=None, compare=False)  # for text among typed numbers

    def resolve_skip_rows(self, row_count: int) -> set[int]:
        """Return the 0-based indices of `skip_rows` in a file of `row_count` rows."""
        if 0 in self.skip_rows:
            raise ValueError("Rows to skip count from 1, or back from -1. There is no row 0.")
        return {row - 1 if row > 0 else row_count + row for row in self.skip_rows}


class RawBatch(NamedTuple):
    cells: pl.DataFrame  # text, or the file's native types
    row_indices: Indices  # 0-based index of each row in the file
    arrow_table: Any = None  # set if the file has an Arrow schema to preserve


class TableSource(ABC):
    file_label: str
    column_names: list[str]
    notes: list[str]  # summary notes on how the file is read
    size: int  # in bytes, decompressed
    separator = ","
    has_typed_strings = False  # if true, strings are not parsed as numbers, dates or missing
    unnamed_columns: frozenset[str] = frozenset()
    passthrough_columns: frozenset[str] = frozenset()  # copied to the output, but not data
    decimal_point_columns: frozenset[str] = frozenset()  # decimal mark known to be "."
    empty_row_count = 0
    empty_row_indices: frozenset[int] = frozenset()  # preserved in any output

    @abstractmethod
    def iter_batches(self) -> Iterator[RawBatch]:
        """Yield the data rows in batches, from the start of the file."""

    def apply_hints(self, hints: "ParseHints") -> None:  # noqa: B027
        """Apply the user's `hints`, for formats that decode their own labels and codes."""

    def count_missing_codes(self, name: str) -> Counter[str]:
        """Count the missing-value codes of column `name` that the batches replace with null."""
        return Counter()

    def find_inapplicable_rows(self, name: str) -> Indices:
        """Return the 0-based indices of rows where the file marks column `name` not applicable."""
        return np.empty(0, np.intp)

    def finalize_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Convert the parsed `frame` to the dtypes that `read_table` returns."""
        return frame

    def add_expected_columns(self, names: Sequence[str]) -> None:  # noqa: B027
        """Add a model's absent columns, if the format may omit a column that is all missing."""

    def describe_overwrite_loss(self, output_format: str | None) -> str:
        """Describe what overwriting the file in `output_format` would lose, or return ""."""
        return ""

    def format_exact(self, batch: RawBatch, name: str, values: pl.Series) -> pl.Series | None:
        """Format an imputed column as text if no polars dtype represents it, or return None."""
        return None

    def _drop_empty_rows(self, cells: pl.DataFrame, row_indices: Indices) -> RawBatch:
        """Drop rows of only blank cells and lines of dashes, unless the table has one column."""
        blank_indices = np.arange(len(cells) if cells.width > 1 else 0)
        for column in sorted(cells.get_columns(), key=pl.Series.null_count):
            if not len(blank_indices):
                break
            candidates = column.alias("")
            if len(blank_indices) < len(cells):
                candidates = candidates.gather(blank_indices)
            if candidates.dtype == pl.String:
                content_mask = candidates.str.contains(_CONTENT_PATTERN).fill_null(False)
            else:
                content_mask = candidates.is_not_null()
            blank_indices = blank_indices[~content_mask.to_numpy()]
        if not len(blank_indices):
            return RawBatch(cells, row_indices)
        self.empty_row_count += len(blank_indices)
        self.empty_row_indices |= set(row_indices[blank_indices].tolist())
        nonblank_indices = np.delete(np.arange(len(row_indices)), blank_indices)
        return RawBatch(cells[nonblank_indices], row_indices[nonblank_indices])
