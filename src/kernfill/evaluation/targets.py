"""Separate the target column from the features of a table."""

from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from kernfill.backend.arrays import Indices
from kernfill.svm.targets import read_groups, read_labels, read_numeric_target
from kernfill.tabular.cells import LABEL_STORAGE_TYPES, ColumnUpdate
from kernfill.tabular.flags import is_flag
from kernfill.tabular.frames import Frame, open_frame
from kernfill.tabular.parameter_checks import check_choice
from kernfill.tabular.schema import resolve_column_indices

_MAX_INTEGER_CLASSES = 10  # An integer target with more distinct values implies regression.


class SupervisedData(NamedTuple):
    X: Any
    y: Any
    groups: Indices | None
    is_classification: bool
    options: dict[str, Any]  # column type options for an estimator of `X`


def split_target(
    table: Any, target: Any, group: Any, task: str | None, options: dict[str, Any]
) -> SupervisedData:
    """Split `table` into features, target and groups. `target` may be None.

    `group` is a column, one label per row, or None. Unless `task` is given, a target of text or of
    at most ten distinct integers implies classification.
    """
    if task is not None:
        check_choice("task", task, ["classification", "regression"])
    frame = open_frame(table)
    y, is_classification = None, False
    removed_columns = []
    if target is not None:
        removed_columns = resolve_column_indices([target], frame.names, "target")
        declared_types = {
            name
            for name in ("categorical", "ordinal", "numeric")
            if removed_columns[0] in resolve_column_indices(options.get(name), frame.names, name)
        }
        y, is_classification = _read_target(frame, removed_columns[0], task, declared_types)
    if group is not None and not np.ndim(group):
        removed_columns += resolve_column_indices([group], frame.names, "groups")
        group = frame.read_cells(removed_columns[-1]).values
    groups = read_groups(group, frame.row_count)
    feature_columns = [j for j in range(len(frame.names)) if j not in removed_columns]
    feature_names = {
        j: frame.names[j] if frame.has_names else index for index, j in enumerate(feature_columns)
    }
    options = dict(options)
    for name in ("categorical", "ordinal", "numeric", "ignore"):
        option_value = options.get(name)
        level_orders = option_value.values() if isinstance(option_value, dict) else repeat(None)
        column_indices = resolve_column_indices(option_value, frame.names, name)
        pairs = zip(column_indices, level_orders, strict=False)
        feature_levels = {feature_names[j]: levels for j, levels in pairs if j in feature_names}
        options[name] = (feature_levels if name == "ordinal" else list(feature_levels)) or None
    X = frame.select_subset(slice(None), feature_columns)
    return SupervisedData(X, y, groups, is_classification, options)


def encode_target(y: Any, is_classification: bool) -> np.ndarray:
    """Return `y` as class indices, or as floats for regression."""
    return read_labels(y)[1] if is_classification else read_numeric_target(y)


def _read_target(
    frame: Frame, column_index: int, task: str | None, declared_types: set[str]
) -> tuple[Any, bool]:
    """Return the target's values, and whether the task is classification."""
    name = frame.names[column_index]
    cells = frame.read_cells(column_index)
    if is_flag(cells, is_category=False):
        raise ValueError(
            f"The target {name!r} has only one value and blanks. Write the other "
            "class, such as N or 0, into the blanks."
        )
    if cells.missing_mask.any():
        raise ValueError(
            f"The target {name!r} is missing in {cells.missing_mask.sum()} of its "
            f"rows, first in data row {np.argmax(cells.missing_mask) + 1}. "
            "A target must not be imputed, so drop them, as --drop-unlabelled does."
        )
    distinct = np.unique(cells.values)
    has_fractions = bool((distinct % 1).any())
    has_few_integers = len(distinct) <= _MAX_INTEGER_CLASSES and not has_fractions
    if task is not None:
        is_classification = task == "classification"
    elif cells.storage in LABEL_STORAGE_TYPES:
        is_classification = True
    elif declared_types:
        is_classification = declared_types != {"numeric"}
    else:
        is_classification = has_few_integers
    y = ColumnUpdate(np.arange(frame.row_count), cells).to_array()
    return y.astype(str) if is_classification and has_fractions else y, is_classification
