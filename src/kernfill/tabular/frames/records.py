"""Adapter for a record or a list of records, as parsed from JSON."""

import datetime as dt
import re
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence, Set, Sized
from difflib import SequenceMatcher
from typing import Any

import numpy as np
from scipy.sparse import issparse

from kernfill.backend.arrays import Floats, Mask
from kernfill.tabular.cells import Cells, ColumnUpdate, cells_from_array
from kernfill.tabular.frames.base import Frame
from kernfill.tabular.frames.unsupported import find_conversion

_MIN_SIMILARITY = 0.8  # difflib's ratio for one wrong letter in five


def is_records(table: Any) -> bool:
    """Test whether `table` is a record, or a list or tuple that starts with one."""
    is_nonempty_list = isinstance(table, list | tuple) and len(table) > 0
    record = table[0] if is_nonempty_list else table
    return isinstance(record, Mapping) and not issparse(table) and not find_conversion(table)


def _is_column(value: Any) -> bool:
    return isinstance(value, Sized) and not isinstance(value, str | bytes)


class RecordFrame(Frame):
    """Adapter for mappings from column names to cells. An absent key is a missing value."""

    # In these columns an empty string, as web forms send it, is a missing value.
    numeric_names: Set[Hashable] = frozenset()

    def __init__(self, table: Any, names: Sequence[Hashable] | None = None) -> None:
        self.is_single_record = isinstance(table, Mapping)
        self.records: Sequence[Mapping[Any, Any]] = [table] if self.is_single_record else table
        for row, record in enumerate(self.records):
            if not isinstance(record, Mapping):
                raise TypeError(
                    f"Row {row} is a {type(record).__name__}. Every row must be a record."
                )
        if self.is_single_record and table and all(map(_is_column, table.values())):
            raise TypeError(
                "The dict contains whole columns. Convert it to a data frame first, as with "
                "pandas.DataFrame(table)."
            )
        keys = (key for record in self.records for key in record)
        self.names = list(names or dict.fromkeys(keys))
        self.row_count = len(self.records)

    @classmethod
    def from_model_columns(
        cls,
        table: Any,
        names: list[Hashable],
        required_names: list[Hashable],
        numeric_names: set[Hashable],
    ) -> "RecordFrame":
        """Wrap records with a model's column `names`. Reject keys that look like misspelt names."""
        frame = cls(table, names)
        frame.numeric_names = numeric_names
        fitted_names = set(names)
        rows_by_keys = {tuple(record): row for row, record in enumerate(frame.records)}
        # Maps each (unknown key, absent name) pair to a row that has it.
        rows_by_pair: dict[tuple[Hashable, Hashable], int] = {}
        for keys, row in rows_by_keys.items():
            present_keys = set(keys)
            rows_by_pair |= {
                (key, name): row
                for key in keys
                if key not in fitted_names
                for name in required_names
                if name not in present_keys
            }
        for (key, name), row in rows_by_pair.items():
            if is_similar_name(key, name):
                raise ValueError(
                    f"Record {row} has the unknown key {key!r} and lacks {name!r}. Rename it, or "
                    f"give {name!r} as None if it is missing."
                )
        if any(rows_by_keys) and not any(fitted_names.intersection(keys) for keys in rows_by_keys):
            raise ValueError(
                f"No key of the records is a fitted column, such as {names[0]!r}. Use the column "
                "names as keys."
            )
        return frame

    def read_cells(self, column_index: int) -> Cells:
        name = self.names[column_index]
        cells = (record.get(name) for record in self.records)
        if name in self.numeric_names:
            cells = (None if isinstance(c, str) and not c.strip() else c for c in cells)
        return cells_from_array(np.fromiter(cells, object))

    def is_text(self, column_index: int) -> bool:
        return self.read_cells(column_index).storage == "text"

    def apply_updates(
        self,
        column_indices: Sequence[int],
        updates: Mapping[int, ColumnUpdate],
        indicators: Mapping[str, Mask],
    ) -> Any:
        empty_record = dict.fromkeys(self.names[column_index] for column_index in column_indices)
        records = [empty_record | dict(record) for record in self.records]
        for column_index, update in updates.items():
            name, values = self.names[column_index], update.to_objects()
            if not any(isinstance(record[name], dt.date | dt.time) for record in records):
                values = [v.isoformat() if isinstance(v, dt.date | dt.time) else v for v in values]
            for row, value in zip(update.rows.tolist(), values, strict=True):
                records[row][name] = value
        for name, indicator in indicators.items():
            for record, value in zip(records, indicator.tolist(), strict=True):
                record[name] = value
        return self._restore_container(records)

    def create_like(self, columns: Mapping[Any, Floats]) -> Any:
        rows = zip(*(values.tolist() for values in columns.values()), strict=True)
        return self._restore_container([dict(zip(columns, row, strict=True)) for row in rows])

    def mask_cells(self, hidden_mask: Mask) -> Any:
        records = self.select_subset(slice(None), range(len(self.names)))
        for row, column_index in np.argwhere(hidden_mask).tolist():
            records[row][self.names[column_index]] = None
        return self._restore_container(records)

    def select_subset(self, rows: Any, columns: Sequence[int]) -> Any:
        names = [self.names[j] for j in columns]
        row_indices = np.arange(self.row_count)[rows].tolist()
        return [{name: self.records[row].get(name) for name in names} for row in row_indices]

    def _restore_container(self, records: list[dict[Any, Any]]) -> Any:
        pairs = zip(records, self.records, strict=True)
        restored = [_restore_mapping(record, original) for record, original in pairs]
        return restored[0] if self.is_single_record else restored


def _restore_mapping(record: dict[Any, Any], original: Mapping[Any, Any]) -> dict[Any, Any]:
    """Restore the type and key order of an `OrderedDict`, whose equality depends on the order."""
    if not isinstance(original, OrderedDict):
        return record
    return OrderedDict({key: None for key in original if key in record} | record)


def is_similar_name(key: Hashable, name: Hashable) -> bool:
    """Test whether `key` and `name` differ only by case, punctuation, letter order or a typo."""
    a, b = (re.sub(r"[\W_]", "", str(text).casefold()) for text in (key, name))
    return sorted(a) == sorted(b) or SequenceMatcher(None, a, b).ratio() >= _MIN_SIMILARITY
