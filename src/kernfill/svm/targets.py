"""Validation of targets, sample weights and groups."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d

from kernfill.backend.arrays import Floats, Indices
from kernfill.tabular.cells import LABEL_STORAGE_TYPES, Cells, cells_from_array
from kernfill.tabular.columns import convert_to_numeric
from kernfill.tabular.sentinels import find_sentinels

_MIN_SENTINEL = 900  # Targets such as -99 or 999 may well be real.


def _read_target(y: Any) -> tuple[Any, Cells]:
    if y is None:
        raise ValueError("An SVM requires y to be passed, but the target y is None.")
    is_sequence = isinstance(y, list | tuple)
    array = np.asarray(y, object) if is_sequence else np.asarray(y)
    cells = cells_from_array(array.ravel())
    if np.ma.is_masked(y):
        cells = replace(cells, values=np.where(y.mask.ravel(), np.nan, cells.values))
    if array.ndim != 1:
        column_or_1d(np.zeros(array.shape), warn=True)
    if not len(cells.values):
        raise ValueError("The target y has no rows. At least one is required.")
    is_invalid = ~np.isfinite(cells.values)
    if is_invalid.any():
        raise ValueError(
            f"The target y is missing or infinite (NaN, None or inf) in {is_invalid.sum()} of its "
            f"rows, first at row {np.argmax(is_invalid)}. Drop those rows; a target must not be "
            "imputed."
        )
    if is_sequence and cells.storage != "mixed":
        array = np.asarray(y)
    return array.ravel(), cells


def read_labels(y: Any) -> tuple[Any, Indices]:
    """Return the sorted class labels, and each row's class index."""
    array, cells = _read_target(y)
    if cells.storage == "other" and all(isinstance(label, Hashable) for label in array):
        cells = cells_from_array(np.array([str(label) for label in array]))
    if cells.storage == "other" or (cells.storage == "float" and (cells.values % 1).any()):
        raise ValueError("Unknown label type: continuous or nested. Give class labels, or use SVR.")
    if array.dtype.kind in "iu":
        sort_keys = array
    elif cells.storage in LABEL_STORAGE_TYPES:
        label_ranks = np.argsort(np.argsort([str(label) for label in cells.labels]))
        sort_keys = cells.map_labels(label_ranks.astype(float))
    else:
        sort_keys = cells.values
    _, first_indices, class_indices = np.unique(sort_keys, return_index=True, return_inverse=True)
    return array[first_indices], class_indices


def read_numeric_target(y: Any) -> Floats:
    cells = _read_target(y)[1]
    if cells.storage not in ("float", "integer", "decimal", "boolean"):
        raise ValueError(f"The target y holds {cells.storage} values. Give numbers, or use SVC.")
    values = convert_to_numeric("y", cells).values
    for sentinel, sentinel_count in find_sentinels(values):
        if sentinel <= -_MIN_SENTINEL or sentinel >= 10 * _MIN_SENTINEL:
            raise ValueError(
                f"The target y holds {sentinel:.10g} in {sentinel_count} of its rows, far from its "
                "other values, which looks like a sentinel for a missing value. Drop those rows "
                "or, if it is a real value, change the target's units."
            )
    return values


def read_sample_weights(sample_weight: Any, row_count: int) -> Floats:
    if sample_weight is None:
        return np.ones(row_count)
    raw_weights = np.full(row_count, sample_weight) if np.isscalar(sample_weight) else sample_weight
    weights: Floats = check_array(
        raw_weights, ensure_2d=False, dtype=float, input_name="sample_weight"
    )
    if weights.shape != (row_count,) or (weights < 0).any():
        raise ValueError(f"sample_weight must hold {row_count} nonnegative numbers, one per row.")
    if not weights.any():
        raise ValueError("All of the sample weights are zero. Give some rows a positive weight.")
    return weights


def read_groups(groups: Any, row_count: int) -> Indices | None:
    """Return each row's group index. A row whose group is missing forms its own group."""
    if groups is None:
        return None
    values = cells_from_array(np.asarray(groups).ravel()).values
    if len(values) != row_count:
        raise ValueError(
            f"groups has {len(values)} entries for {row_count} rows. Give one per row."
        )
    return np.unique(values, return_inverse=True, equal_nan=False)[1]
