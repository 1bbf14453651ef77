"""Find lookups: columns whose value is determined by a key column in the same row."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.impute.constraints.search.significance import (
    compute_run_effective_fraction,
    is_significant,
)
from kernfill.tabular.columns import Column

_SCREENED_PAIRS, _MAX_PAIRS = 48, 3000
_MAX_CODES = 60  # Integer columns with more values are measurements, not keys.
_KEYS_PER_COLUMN = 3
_MAX_VIOLATION_RATE = 0.03


def find_lookups(
    columns: Mapping[int, Column], values: Floats, names: Sequence[str], related: Mask
) -> dict[str, list[int]]:
    """Map each lookup between columns that are not `related` to its key and target indices."""
    shuffled = np.random.default_rng(0).permutation(len(values))
    targets = np.array([j for j, column in columns.items() if column.is_imputable], int)
    log_candidate_count = 2 * math.log(len(columns) + 1)
    keys_by_target: dict[int, list[tuple[int, int]]] = {}
    for key in [j for j, c in columns.items() if c.levels or _is_code(values[:, j], c)]:
        first_rows, second_rows = _pair_rows(values[:, key], shuffled)
        stride = len(first_rows) // _SCREENED_PAIRS + 1
        differences = np.abs(values[first_rows[::stride]] - values[second_rows[::stride]])
        equal_counts = (differences[:, targets] == 0).sum(axis=0)
        unequal_counts = (differences[:, targets] > 0).sum(axis=0)
        is_candidate = (equal_counts > 0) & (unequal_counts * 6 <= equal_counts)
        for target in targets[is_candidate & ~related[key, targets]].tolist():
            keys, cells = values[:, key], values[:, target]
            if _is_determined(keys, cells, first_rows, second_rows, log_candidate_count):
                keys_by_target.setdefault(target, []).append((-len(first_rows), key))
    chosen = [
        (key, target)
        for target, candidates in keys_by_target.items()
        for _, key in sorted(candidates)[:_KEYS_PER_COLUMN]
    ]
    return {f"{names[key]} -> {names[target]}": [key, target] for key, target in sorted(chosen)}


def _is_code(cells: Floats, column: Column) -> bool:
    if column.column_type not in ("number", "integer") or (cells[:50] % 1 > 0).any():
        return False
    return len(np.unique(cells[:2000])) <= min(_MAX_CODES, len(cells) / 4)


def _pair_rows(keys: Floats, shuffled: Indices) -> tuple[Indices, Indices]:
    """Pair rows with the same key, in `shuffled` order since adjacent rows are correlated."""
    rows = shuffled[~np.isnan(keys[shuffled])]
    rows = rows[np.argsort(keys[rows], kind="stable")]
    pair_starts = np.flatnonzero(keys[rows[1:]] == keys[rows[:-1]])
    pair_starts = pair_starts[:: len(pair_starts) // _MAX_PAIRS + 1]
    return rows[pair_starts], rows[pair_starts + 1]


def _is_determined(
    keys: Floats,
    cells: Floats,
    first_rows: Indices,
    second_rows: Indices,
    log_candidate_count: float,
) -> bool:
    is_complete = ~np.isnan(cells[first_rows] + cells[second_rows])
    left = cells[first_rows[is_complete]]
    right = cells[second_rows[is_complete]]
    count = int(is_complete.sum())
    null_rate = float(np.square(np.unique(left, return_counts=True)[1] / count).sum())
    violation_count = int(np.count_nonzero(left != right))
    # A violating row is in two pairs, and a key that is only a good predictor fails in more.
    if violation_count > _MAX_VIOLATION_RATE * (1 - null_rate) * count:
        return False
    effective_fraction = compute_run_effective_fraction(np.where(np.isnan(cells), np.nan, keys))
    return is_significant(
        count, violation_count, null_rate, log_candidate_count, effective_fraction
    )
