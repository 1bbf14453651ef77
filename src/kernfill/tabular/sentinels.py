"""Detection of sentinels: numbers such as -9999 that unambiguously encode missing values."""

import itertools
import re
from collections.abc import Collection

import numpy as np

from kernfill.backend.arrays import Floats, Mask

MISSING_WORDS = {
    "", "?", "-", ".", "na", "n/a", "nan", "null", "missing", "unknown", "unk", "refused", "#n/a",
}  # fmt: skip
_SENTINEL_PATTERN = re.compile(r"-?(9+[789]|8888+|7777+)(\.9+)?|-(6999|7999|999\.25|3276[78])")
_MAX_SENTINELS_PER_TAIL = 3  # as in 97, 98 and 99
_MIN_DISTANCE_RATIO = 4.0  # a sentinel's distance from the regular values, divided by their range
MIN_REGULAR_CELLS = 10
_MIN_SINGLETON_MAGNITUDE = 900  # Up to this magnitude, a column needs at least two sentinel cells.
_MAX_REFERENCE_ROWS = 5000
_MAX_REGRESSORS = 8
_MIN_R_SQUARED = 0.5
_PREDICTION_TOLERANCE = 0.25  # of the distance between a sentinel and the other values

Sentinels = tuple[tuple[float, int], ...]  # (value, cell count) pairs


def find_sentinels(observed: Floats) -> Sentinels:
    """Return the common sentinels in either tail of `observed` that are far from other values."""
    if not (is_common_sentinel(observed.min()) or is_common_sentinel(observed.max())):
        return ()
    distinct, counts = np.unique(observed, return_counts=True)
    count_pairs = itertools.product(
        range(_count_leading_sentinels(distinct) + 1),
        range(_count_leading_sentinels(distinct[::-1]) + 1),
    )
    for low_count, high_count in sorted(count_pairs, key=sum, reverse=True):
        is_sentinel = np.ones(len(distinct), bool)
        is_sentinel[low_count : max(low_count, len(distinct) - high_count)] = False
        regular_values = distinct[~is_sentinel]
        if len(regular_values) < 2 or counts[~is_sentinel].sum() < MIN_REGULAR_CELLS:
            continue
        sentinel_values, sentinel_counts = distinct[is_sentinel].tolist(), counts[is_sentinel]
        is_repeated = sentinel_counts.sum() > 1
        if all(
            is_isolated(value, regular_values)
            and (is_repeated or abs(value) > _MIN_SINGLETON_MAGNITUDE)
            for value in sentinel_values
        ):
            return tuple(zip(sentinel_values, sentinel_counts.tolist(), strict=True))
    return ()


def find_shared_sentinels(observed: Floats, known_sentinels: Collection[float]) -> Sentinels:
    """Return the `known_sentinels` of other columns that lie one range beyond the other values."""
    distinct, counts = np.unique(observed, return_counts=True)
    return tuple(
        (float(distinct[index]), int(counts[index]))
        for index, regular_values in ((0, distinct[1:]), (-1, distinct[:-1]))
        if distinct[index] in known_sentinels
        and len(regular_values) > 1
        and np.abs(regular_values - distinct[index]).min() >= np.ptp(regular_values)
    )


def is_common_sentinel(value: float) -> bool:
    """Test whether `value` has the digits of a common sentinel, such as 99, -9999 or -999.25."""
    return bool(_SENTINEL_PATTERN.fullmatch(f"{value:.7g}" if value % 1 else f"{value:.0f}"))


def _count_leading_sentinels(extremes_first: Floats) -> int:
    candidates = extremes_first[:_MAX_SENTINELS_PER_TAIL]
    return len(list(itertools.takewhile(is_common_sentinel, candidates)))


def is_isolated(sentinel: float, regular_values: Floats) -> bool:
    """Test whether `sentinel` lies far from `regular_values`, which are distinct and sorted."""
    if sentinel < 0 <= regular_values[0]:
        return True
    is_price_like = np.mean([f"{value:.7g}".endswith("9") for value in regular_values[-20:]]) > 0.5
    distance = max(regular_values[0] - sentinel, sentinel - regular_values[-1])
    regular_range = regular_values[-1] - regular_values[0]
    min_distance = max(_MIN_DISTANCE_RATIO * regular_range, abs(sentinel) / 2)
    return distance >= min_distance and not is_price_like


def find_predicted_rows(
    value: float, targets: Floats, regressors: Floats, query_regressors: Floats
) -> tuple[Mask, Mask]:
    """Return two masks of the query rows: a regression can test `value`, and it predicts `value`.

    `targets` (rows,) and `regressors` (rows, columns) are reference rows with NaN at all suspected
    sentinels. The most correlated regressors are tried singly and jointly, in linear and log-log
    models. Predicting only the presence of a sentinel does not count.
    """
    rows = np.flatnonzero(~np.isnan(targets))[:_MAX_REFERENCE_ROWS]
    results = np.zeros((2, len(query_regressors)), bool)
    arrays = np.array(value), targets[rows], regressors[rows], query_regressors
    if len(rows) >= MIN_REGULAR_CELLS:
        with np.errstate(all="ignore"):
            results |= _find_linear_matches(*arrays)
            if value > 0 and (targets[rows] > 0).all():
                log_arrays = (np.log(np.where(array > 0, array, np.nan)) for array in arrays)
                results |= _find_linear_matches(*log_arrays)
    return results[0], results[1]


def _find_linear_matches(value: Floats, y: Floats, X: Floats, queries: Floats) -> Mask:
    observed_mask = ~np.isnan(X)
    counts = observed_mask.sum(axis=0)
    means = np.nansum(X, axis=0) / counts
    X, queries = np.nan_to_num(X - means), queries - means
    norms = np.linalg.norm(X, axis=0)
    correlations = (y - y.mean()) @ X / norms / np.sqrt(np.square(y - y.mean()) @ observed_mask)
    usable_indices = np.flatnonzero(np.isfinite(correlations) & (counts >= MIN_REGULAR_CELLS))
    order = np.argsort(-np.abs(correlations[usable_indices]), kind="stable")
    ranked_indices = usable_indices[order[:_MAX_REGRESSORS]]
    tolerance = _PREDICTION_TOLERANCE * np.abs(value - y).min()
    is_testable, is_predicted = results = np.zeros((2, len(queries)), bool)
    for subset in [*ranked_indices[:, None], ranked_indices] if len(ranked_indices) else []:
        is_complete = observed_mask[:, subset].all(axis=1)
        if is_complete.sum() < MIN_REGULAR_CELLS * len(subset):
            continue
        scaled = X[is_complete][:, subset] / norms[subset]
        design = np.column_stack([scaled, np.ones(len(scaled))])
        coefficients = np.linalg.lstsq(design, y[is_complete], rcond=1e-6)[0]
        r_squared = np.var(design @ coefficients) / np.var(y[is_complete])
        if r_squared >= _MIN_R_SQUARED:
            # Noise in the regressors attenuates the slope by up to R², so allow either slope.
            mean = y[is_complete].mean()
            shift = queries[:, subset] / norms[subset] @ coefficients[:-1] + coefficients[-1] - mean
            low, high = np.sort([mean + shift, mean + shift / r_squared], axis=0)
            is_testable |= ~np.isnan(shift)
            is_predicted |= (low - tolerance <= value) & (value <= high + tolerance)
    return results
