"""The abstract adapter interface to an input table."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from kernfill.backend.arrays import Floats, Mask
from kernfill.tabular.cells import Cells, ColumnUpdate


class Frame(ABC):
    """Adapter for a table of any supported library. The table itself is never modified."""

    names: list[Hashable]
    row_count: int
    has_names = True

    @abstractmethod
    def read_cells(self, column_index: int) -> Cells:
        """Read one column."""

    def read_key_cells(self, column_index: int) -> Cells:
        """Read one column as a group or time key. Unlike `read_cells`, convert periods to times."""
        return self.read_cells(column_index)

    @property
    def index_names(self) -> list[Hashable]:
        """The names of the row index levels, if the library has a row index."""
        return []

    def read_index_cells(self, level: int) -> Cells:
        """Read the index level `index_names[level]` as a group or time key."""
        raise IndexError(level)

    def is_text(self, column_index: int) -> bool:
        """Test whether the column contains only text."""
        return False

    @abstractmethod
    def apply_updates(
        self,
        column_indices: Sequence[int],
        updates: Mapping[int, ColumnUpdate],
        indicators: Mapping[str, Mask],
    ) -> Any:
        """Return a new table of the same type with the columns at `column_indices`, updated.

        `updates` is keyed by column index. `indicators` are appended as boolean columns.
        """

    @abstractmethod
    def create_like(self, columns: Mapping[Any, Floats]) -> Any:
        """Return a table of the same type and with the same rows, which contains `columns`."""

    @abstractmethod
    def mask_cells(self, hidden_mask: Mask) -> Any:
        """Return a new table of the same type, with missing values where `hidden_mask` is true."""

    @abstractmethod
    def select_subset(self, rows: Any, columns: Sequence[int]) -> Any:
        """Return a new table of the same type, with the `rows` and `columns` at these indices."""
