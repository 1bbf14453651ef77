"""Detection of columns that leak the target."""

from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from kernfill.evaluation.targets import encode_target
from kernfill.tabular.frames import open_frame
from kernfill.tabular.schema import Schema

_MIN_ROWS = 20
_MAX_ROWS = 6000  # bounds the run time
# A column leaks if its loss, relative to that of a constant predictor, is below these.
_MAX_RELATIVE_ERROR_RATE = 0.1
_MAX_RELATIVE_MSE = 0.04


def find_leaking_columns(schema: Schema, X: Any, y: Any, is_classification: bool) -> list[Any]:
    """Find the used columns from which alone a small tree predicts the target almost perfectly."""
    targets = encode_target(y, is_classification)
    rows = np.random.default_rng(0).permutation(len(targets))[:_MAX_ROWS]
    values = schema.match_and_read(open_frame(X), "the model")[rows]
    targets = targets[rows]
    if len(targets) < _MIN_ROWS:
        return []
    if is_classification:
        max_loss = _MAX_RELATIVE_ERROR_RATE * np.mean(targets != np.bincount(targets).argmax())
    else:
        max_loss = _MAX_RELATIVE_MSE * targets.var()
    tree_class = DecisionTreeClassifier if is_classification else DecisionTreeRegressor
    tree = tree_class(max_leaf_nodes=64, random_state=0)
    halves = np.array_split(np.arange(len(targets)), 2)
    leaking_names = []
    for j in schema.used_indices:
        ranks = np.unique(values[:, j], return_inverse=True)[1][:, None]  # NaN ranks last.
        fold_errors = [
            tree.fit(ranks[train], targets[train]).predict(ranks[test]) - targets[test]
            for train, test in (halves, halves[::-1])
        ]
        errors = np.concatenate(fold_errors)
        if np.mean(errors != 0 if is_classification else errors**2) < max_loss:
            leaking_names.append(schema.columns[j].name)
    return leaking_names
