"""The group and time index of the rows of a table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.impute.longitudinal.key_selection import find_keys
from kernfill.tabular.cells import ColumnUpdate
from kernfill.tabular.column_types import PRIVATE_TYPES, infer_column_type
from kernfill.tabular.frames import Frame
from kernfill.tabular.keys import KeyColumn
from kernfill.tabular.schema import ColumnSelector, Schema

KEYS_DOC = """
    group, time : column, index level, "auto" or None, default "auto"
        The group and time keys of the rows. "auto" detects keys that the rows depend on.
    """


@dataclass(frozen=True)
class PanelIndex:
    """The group ID and the time of each row.

    Without a group key, all rows form one group. Without a time key, the time is the row index.
    Groups are numbered in order of first appearance, and rows with a missing group have ID -1.
    """

    group_ids: Indices
    times: Floats
    group_name: Any = None
    time_name: Any = None
    key_columns: tuple[int, ...] = ()  # column indices of the keys that are not index levels
    group_labels: tuple[Any, ...] = ()  # empty if the labels are private
    is_datetime: bool = False  # whether `times` are seconds since the Unix epoch

    @classmethod
    def from_row_count(cls, row_count: int) -> "PanelIndex":
        return cls(np.zeros(row_count, np.intp), np.arange(row_count, dtype=float))

    @cached_property
    def sort_order(self) -> Indices:
        """The row indices, sorted by group and then by time."""
        return np.lexsort([self.times, self.group_ids])

    @cached_property
    def is_group_start(self) -> Mask:
        """True at each position in `sort_order` where a group starts."""
        return np.diff(self.group_ids[self.sort_order], prepend=-2) != 0

    @cached_property
    def rows_by_group(self) -> list[Indices]:
        """The row indices of each group, sorted by time."""
        return np.split(self.sort_order, np.flatnonzero(self.is_group_start)[1:])

    def compute_run_lengths(self, missing_mask: Mask) -> Indices:
        """Return the lengths of a column's missing runs. A run never crosses a group boundary."""
        missing_mask = missing_mask[self.sort_order]
        is_run_start = missing_mask & (self.is_group_start | ~np.roll(missing_mask, 1))
        return np.bincount(np.cumsum(is_run_start)[missing_mask] - 1)

    def select_rows(self, rows: Indices) -> "PanelIndex":
        return replace(self, group_ids=self.group_ids[rows], times=self.times[rows])

    def get_group_label(self, row: int) -> str:
        """Return the display label of the group of `row`, or its number if labels are private."""
        group_id = self.group_ids[row]
        if group_id < 0:
            return "(no group)"
        return str(self.group_labels[group_id]) if self.group_labels else f"group {group_id + 1}"

    def describe_keys(self) -> str:
        """Return a sentence that names the keys, or "" if there are none."""
        keys = {"grouped": self.group_name, "ordered": self.time_name}
        clauses = [f"are {verb} by {name!r}" for verb, name in keys.items() if name is not None]
        return f"Rows {' and '.join(clauses)}." if clauses else ""


def build_panel_index(
    frame: Frame,
    schema: Schema,
    values: Floats,
    group: Any,
    time: Any,
    numeric: ColumnSelector = None,
) -> PanelIndex:
    """Index the rows by `group` and `time`. "auto" detects a key that the rows depend on."""
    panel_index = PanelIndex.from_row_count(frame.row_count)
    column_indices = range(len(frame.names))
    if group is None and time is None:
        return panel_index
    group_key, time_key = find_keys(frame, schema, values, group, time, numeric)
    if group_key:
        hashes = group_key.read_values(frame, column_indices)
        keyed_rows = np.flatnonzero(~np.isnan(hashes))
        _, first_indices, inverse = np.unique(
            hashes[keyed_rows], return_index=True, return_inverse=True
        )
        group_ids = np.full(frame.row_count, -1)
        group_ids[keyed_rows] = np.argsort(np.argsort(first_indices))[inverse]
        labels = _read_public_labels(frame, schema, group_key, keyed_rows[np.sort(first_indices)])
        panel_index = replace(
            panel_index, group_ids=group_ids, group_name=group_key.name, group_labels=labels
        )
    if time_key:
        times = time_key.read_values(frame, column_indices)
        panel_index = replace(
            panel_index, times=times, time_name=time_key.name, is_datetime=time_key.is_date
        )
    key_columns = (
        key.column_index for key in (group_key, time_key) if key and key.column_index is not None
    )
    return replace(panel_index, key_columns=tuple(key_columns))


def _read_public_labels(
    frame: Frame, schema: Schema, key: KeyColumn, rows: Indices
) -> tuple[Any, ...]:
    """Return the labels of `key` in `rows`, or () if they are identifiers or personal names."""
    if key.column_index is None:
        cells = frame.read_index_cells(frame.index_names.index(key.name))
        is_private = cells.storage == "mixed" or infer_column_type(key.name, cells) in PRIVATE_TYPES
    else:
        cells = frame.read_key_cells(key.column_index)
        is_private = schema.columns[key.column_index].column_type in PRIVATE_TYPES
    if is_private or not len(rows):
        return ()
    return tuple(ColumnUpdate(rows, replace(cells, values=cells.values[rows])).to_array())
