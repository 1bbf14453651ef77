"""Revision of inferred column types and sentinels, using evidence from the other columns."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from kernfill.backend.arrays import Floats, Mask
from kernfill.tabular.column_types import MAX_EXACT_INTEGER, ColumnType, get_numeric_type
from kernfill.tabular.columns import Column, convert_to_numeric
from kernfill.tabular.frames import Frame
from kernfill.tabular.measurements import MeasurementEvidence
from kernfill.tabular.sentinels import Sentinels, find_predicted_rows, find_shared_sentinels

_MAX_ROWS = 5000  # limits both the reference rows and the query rows of a regression
_MIN_BLANK_FRACTION = 0.1  # Fewer blanks are the missing values of a constant column.
_MIN_CHECKBOXES = 3
_MIN_BLANK_FRACTION_RANGE = 2.5  # in units of 1 / sqrt(rows); sampling noise gives less
_MAX_UNIT_LENGTH = 4  # A label up to this length that ends the name is a unit, as in weight_kg.
_MAX_LOOKUP_VALUE = 900  # A larger or negative sentinel is not an entry of a lookup table.
_MIN_LOOKUP_KEYS, _MAX_LOOKUP_KEYS = 3, 20


def revise_columns(
    frame: Frame,
    columns: list[Column],
    values: Floats,
    inferred_indices: Sequence[int],
    sentinels: Sentinels | None,
) -> None:
    """Refit the misclassified columns among `inferred_indices`, updating `columns` and `values`.

    `sentinels` is the argument that `Column.fit` was given.
    """

    def refit_column(
        index: int, column_type: ColumnType, column_sentinels: Sentinels | None = ()
    ) -> None:
        name, cells = columns[index].name, frame.read_cells(index)
        columns[index] = Column.fit(
            name, column_type, cells, is_inferred=True, sentinels=column_sentinels
        )
        values[:, index] = columns[index].read_cells(cells)[0]

    for j in _find_checkboxes(columns, values, inferred_indices):
        refit_column(j, "flag")
    for j, column_type in _find_measurements(frame, columns, values, inferred_indices).items():
        refit_column(j, column_type, sentinels)
    known_sentinels = {value for column in columns for value, _ in column.sentinels}
    if not known_sentinels:
        return
    for j in inferred_indices:
        column = columns[j]
        if column.detects_sentinels and {column.low, column.high} & known_sentinels:
            shared = find_shared_sentinels(values[~np.isnan(values[:, j]), j], known_sentinels)
            refit_column(j, column.column_type, (*column.sentinels, *shared))
    for j, remaining in _drop_predicted_sentinels(frame, columns, values).items():
        refit_column(j, columns[j].column_type, remaining)


def _find_checkboxes(
    columns: Sequence[Column], values: Floats, inferred_indices: Sequence[int]
) -> list[int]:
    """Return the indices of the constant columns that answer a "select all that apply" question.

    Such columns are adjacent, each with its own label and fraction of blanks, or their label
    repeats the end of the column name. The checked rows may be the majority.
    """

    def is_candidate(index: int) -> bool:
        column = columns[index]
        is_constant = column.column_type == "category" and len(column.levels) == 1
        return column.column_type == "flag" or (
            is_constant and np.isnan(values[:, index]).mean() >= _MIN_BLANK_FRACTION
        )

    checkbox_indices = []
    for run in (list(run) for is_run, run in groupby(inferred_indices, is_candidate) if is_run):
        blank_fractions = [columns[j].find_missing(values[:, j]).mean() for j in run]
        min_range = _MIN_BLANK_FRACTION_RANGE / np.sqrt(len(values))
        is_checkbox_group = len(run) >= _MIN_CHECKBOXES and np.ptp(blank_fractions) > min_range
        for j in run:
            name, label = str(columns[j].name), str(columns[j].levels[0])
            is_suffix = len(label) > _MAX_UNIT_LENGTH and name.endswith(label)
            is_label_in_name = label == name or is_suffix
            if columns[j].column_type != "flag" and (is_checkbox_group or is_label_in_name):
                checkbox_indices.append(j)
    return checkbox_indices


def _find_measurements(
    frame: Frame, columns: Sequence[Column], values: Floats, inferred_indices: Sequence[int]
) -> dict[int, ColumnType]:
    """Map the index of each column that is named like a key, but is a measurement, to its type."""
    evidence = MeasurementEvidence(columns, values)
    numeric_types = {}
    for j in inferred_indices:
        column = columns[j]
        if column.column_type in ("identifier", "code") and column.storage in ("integer", "float"):
            cells = frame.read_cells(j)
            is_exact = np.nanmax(np.abs(cells.values)) < MAX_EXACT_INTEGER
            if is_exact and evidence.is_measurement(j, cells.values, strict=True):
                numeric_types[j] = get_numeric_type(cells)
    return numeric_types


def _drop_predicted_sentinels(
    frame: Frame, columns: Sequence[Column], values: Floats
) -> dict[int, Sentinels]:
    """Drop the sentinels that other columns predict. Map changed columns to the remaining ones."""
    sentinels_by_index = {}
    for j, column in enumerate(columns):
        if not column.sentinels:
            continue
        numbers = convert_to_numeric(column.name, frame.read_cells(j)).values
        remaining = tuple(
            (value, count)
            for value, count in column.sentinels
            if not is_value_predicted(columns, values, j, value, numbers == value)
        )
        if remaining != column.sentinels:
            sentinels_by_index[j] = remaining
    return sentinels_by_index


def is_value_predicted(
    columns: Sequence[Column], values: Floats, index: int, value: float, row_mask: Mask
) -> bool:
    """Test whether other columns predict `value` for column `index` in most testable rows.

    `row_mask` selects the rows that contain `value`.
    """
    regressor_indices = [
        j for j, c in enumerate(columns) if c.is_used and not c.levels and j != index
    ]
    reference = _subsample_rows(values, ~row_mask & ~np.isnan(values[:, index]))
    queries = _subsample_rows(values, row_mask)
    is_testable, is_predicted = find_predicted_rows(
        value, reference[:, index], reference[:, regressor_indices], queries[:, regressor_indices]
    )
    if is_predicted.sum() > is_testable.sum() / 2:
        return True
    key_indices = (j for j, column in enumerate(columns) if column.levels and j != index)
    return 0 < value < _MAX_LOOKUP_VALUE and any(
        _is_lookup_entry(reference[:, [j, index]], queries[:, j]) for j in key_indices
    )


def _subsample_rows(values: Floats, row_mask: Mask) -> Floats:
    """Return up to `_MAX_ROWS` evenly spaced rows of `values`, of those in `row_mask`."""
    rows = np.flatnonzero(row_mask)
    return values[rows[:: math.ceil(len(rows) / _MAX_ROWS) or 1]]


def _is_lookup_entry(pairs: Floats, query_keys: Floats) -> bool:
    """Test whether each level determines one value, as plans do prices, and `query_keys` are new.

    Each row of `pairs` is a level index and a value.
    """
    pairs = np.unique(pairs[~np.isnan(pairs[:, 0])], axis=0)
    key_count = len(np.unique(pairs[:, 0]))
    is_lookup = _MIN_LOOKUP_KEYS <= key_count == len(pairs) <= _MAX_LOOKUP_KEYS
    return is_lookup and not (np.isnan(query_keys).all() or np.isin(query_keys, pairs[:, 0]).any())
