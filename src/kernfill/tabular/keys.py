"""Group and time keys: the columns or index levels that give each row's entity and time."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np

from kernfill.backend.arrays import ALLOW_INF, Floats
from kernfill.tabular.cells import DATETIME_STORAGE_TYPES, Cells, Level, normalise_level
from kernfill.tabular.column_types import MAX_EXACT_INTEGER, MAX_LEVELS, ColumnType
from kernfill.tabular.columns import Column, convert_to_numeric
from kernfill.tabular.frames import Frame
from kernfill.tabular.hashing import generate_salt, hash_labels
from kernfill.tabular.key_search import (
    KeyCandidate,
    iter_key_candidates,
    rank_group_candidates,
    rank_time_candidates,
)
from kernfill.tabular.measurements import MeasurementEvidence
from kernfill.tabular.name_heuristics import ColumnName
from kernfill.tabular.schema import ColumnSelector, Schema, resolve_column_indices
from kernfill.tabular.time_parsing import convert_to_times

if TYPE_CHECKING:
    from kernfill.io.column_format import ColumnFormat

KeyRole = Literal["group", "time"]
_EXACT_HEX_DIGITS = 13  # hexadecimal digits of a hash that a float holds exactly


@dataclass(frozen=True)
class KeyColumn:
    """A column, or an index level if `column_index` is None, that gives the rows' group or time.

    It `is_declared` if the user named it. Time values are seconds since 1970 if `is_date`, and
    ranks in `levels` if there are any.
    """

    name: Any
    column_index: int | None
    role: KeyRole
    is_declared: bool = False
    is_date: bool = False
    salt: str = ""
    levels: Annotated[tuple[Level, ...], ALLOW_INF] = ()

    def read_values(
        self,
        frame: Frame,
        source_indices: Sequence[int | None],
        formats: Mapping[Any, "ColumnFormat"] | None = None,
    ) -> Floats:
        """Return each row's time, or the hash of its group, with NaN where it is missing.

        The salt is random, so a reproducible result must not depend on the order of the hashes.
        """
        source_index = None if self.column_index is None else source_indices[self.column_index]
        if source_index is not None:
            cells = frame.read_key_cells(source_index)
        elif self.column_index is None and self.name in frame.index_names:
            cells = frame.read_index_cells(frame.index_names.index(self.name))
        else:
            location = "index level" if self.column_index is None else "column"
            reason = f"the table has no such {location}. Add it, as at fit."
            return self._handle_unreadable(frame, reason)
        if formats and self.name in formats:
            cells = formats[self.name].parse_cells(cells)
        if cells.missing_mask.all():
            return np.full(frame.row_count, np.nan)
        if self.role == "group":
            return self._read_groups(frame, cells)
        return self._read_times(frame, cells)

    def _read_groups(self, frame: Frame, cells: Cells) -> Floats:
        if cells.storage == "other":
            return self._handle_unreadable(frame, "its type is unsupported. Convert it to text.")
        if cells.storage == "integer" and np.nanmax(np.abs(cells.values)) >= MAX_EXACT_INTEGER:
            reason = "its integers are too large to be exact in float64. Convert it to text."
            return self._handle_unreadable(frame, reason)
        cells = cells.to_labelled()
        # A slice of a categorical column still has all of its labels.
        counts = np.bincount(cells.values[~cells.missing_mask].astype(np.intp))
        observed_codes = np.flatnonzero(counts)
        labels = (normalise_level(cells.labels[k]) for k in observed_codes.tolist())
        digests = hash_labels(labels, self.salt)
        hashes = np.empty(len(cells.labels))
        hashes[observed_codes] = [int(digest[:_EXACT_HEX_DIGITS], 16) for digest in digests]
        return cells.map_labels(hashes)

    def _read_times(self, frame: Frame, cells: Cells) -> Floats:
        if self.levels:
            ranks = {level: rank for rank, level in enumerate(self.levels)}
            cells = cells.to_labelled()
            return cells.map_labels([ranks.get(normalise_level(v), np.nan) for v in cells.labels])
        if (times := convert_to_times(cells)) is None:
            remedy = "Convert it to dates or numbers, or list its levels in ordinal."
            return self._handle_unreadable(frame, f"its values cannot be parsed as times. {remedy}")
        if (times.storage in DATETIME_STORAGE_TYPES) != self.is_date:
            expected = "dates" if self.is_date else "numbers"
            reason = f"it does not contain {expected}. Convert it to {expected}, as at fit."
            return self._handle_unreadable(frame, reason)
        return convert_to_numeric(self.name, times).values

    def _handle_unreadable(self, frame: Frame, reason: str) -> Floats:
        """Raise ValueError with `reason` if the key `is_declared`; otherwise return all NaN."""
        if self.is_declared:
            raise ValueError(f"{self.role} names {self.name!r}, but {reason}")
        return np.full(frame.row_count, np.nan)


def find_candidate_keys(
    frame: Frame,
    schema: Schema,
    values: Floats,
    group: Any,
    time: Any,
    numeric: ColumnSelector = None,
) -> tuple[list[KeyColumn], list[KeyColumn]]:
    """Return the candidate group keys and time keys of `frame`, each with the most likely first.

    `schema` was fitted on `frame`. `group` and `time` are each None, "auto" or a name. Columns in
    `numeric` are never detected as groups. An integer column may be a candidate for both roles,
    but can be used for only one.
    """
    declared = {
        role: _resolve_declared_key(frame, schema, role, option)
        for role, option in (("group", group), ("time", time))
        if option is not None and not _is_auto(option)
    }
    declared_ids = [(candidate.name, candidate.column_index) for candidate in declared.values()]
    if len(set(declared_ids)) < len(declared_ids):
        raise ValueError(
            f"group and time both name {declared_ids[0][0]!r}. Give each its own column."
        )
    groups, times = ([declared[role]] if role in declared else [] for role in ("group", "time"))
    if _is_auto(group) or _is_auto(time):
        candidates = [
            candidate
            for candidate in iter_key_candidates(frame, schema, values)
            if (candidate.name, candidate.column_index) not in declared_ids
        ]
        if _is_auto(time):
            times = rank_time_candidates(candidates)
        if _is_auto(group):
            numeric_indices = resolve_column_indices(numeric, frame.names, "numeric")
            evidence = MeasurementEvidence(schema.columns, values)
            candidates = [c for c in candidates if c.column_index not in numeric_indices]
            groups = rank_group_candidates(candidates, times, evidence)
    group_keys = [
        KeyColumn(c.name, c.column_index, "group", "group" in declared, salt=generate_salt())
        for c in groups
    ]
    return group_keys, [_create_time_key(candidate, "time" in declared) for candidate in times]


def identifies_entities(column: Column) -> bool:
    """Test whether a group's labels identify sites, households or people, rather than categories.

    Imputing such a label would assign the row to another entity or, if numeric, to a new group.
    """
    name = ColumnName.from_name(column.name)
    is_category = name.is_category or name.words[-1:] in (("group",), ("grp",))
    return name.is_group and not (is_category and column.levels)


def hash_group_column(
    frame: Frame, schema: Schema, values: Floats, key: KeyColumn
) -> tuple[Schema, Floats]:
    """Return the schema and values with the group as a "code" column, which stores only hashes."""
    index = key.column_index
    if index is None or not schema.columns[index].is_imputable:
        return schema, values
    column = schema.columns[index]
    cells = frame.read_cells(index).to_labelled()
    column_type: ColumnType = "code" if len(cells.labels) <= MAX_LEVELS else "identifier"
    column = replace(Column.fit(column.name, column_type, cells), storage=column.storage)
    values = values.copy(order="F")
    values[:, index] = column.read_cells(cells)[0]
    columns = (*schema.columns[:index], column, *schema.columns[index + 1 :])
    return replace(schema, columns=columns), values


def _is_auto(option: Any) -> bool:
    return isinstance(option, str) and option == "auto"


def _resolve_declared_key(frame: Frame, schema: Schema, role: str, name: Any) -> KeyCandidate:
    if not isinstance(name, Hashable) or isinstance(name, bool):
        raise ValueError(
            f'{role} must be one column or index level, "auto" or None, not {name!r}. '
            "To use several columns, join them into one."
        )
    if name in frame.index_names and name not in frame.names:
        return KeyCandidate(name, None, frame.read_index_cells(frame.index_names.index(name)))
    [column_index] = resolve_column_indices([name], frame.names, role)
    column = schema.columns[column_index]
    ordered_levels = column.levels if column.column_type == "ordered" else ()
    cells = frame.read_key_cells(column_index)
    return KeyCandidate(column.name, column_index, cells, ordered_levels)


def _create_time_key(candidate: KeyCandidate, is_declared: bool) -> KeyColumn:
    key = KeyColumn(candidate.name, candidate.column_index, "time", is_declared)
    times = convert_to_times(candidate.cells)
    if times is not None:
        return replace(key, is_date=times.storage in DATETIME_STORAGE_TYPES)
    ordered_labels = candidate.cells.labels if candidate.cells.storage == "ordered" else ()
    levels = candidate.ordered_levels or tuple(map(normalise_level, ordered_labels))
    return replace(key, levels=levels)
