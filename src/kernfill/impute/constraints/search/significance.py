"""Significance tests for candidate rules, corrected for multiple testing and dependent rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask

MIN_EVIDENCE = math.log(1e6)  # -log of the family-wise error rate over all candidate rules
MAX_VIOLATION_RATE = 0.04
_MAX_RELATIVE_VIOLATION_RATE = 0.1  # relative to the rate in unrelated columns


class SearchSample(NamedTuple):
    """Rows in random order. `values[row_order]` sorts them by group and time."""

    values: Floats
    row_order: Indices
    names: Sequence[str]


def is_significant(
    row_count: int,
    violation_count: int,
    null_rate: float,
    log_candidate_count: float,
    effective_fraction: float = 1.0,
) -> bool:
    """Test whether `violation_count` is significantly low, if rows meet the rule at `null_rate`.

    `log_candidate_count` is the logarithm of the number of candidate rules, and
    `effective_fraction` is the effective sample size divided by `row_count`.
    """
    null_rate = max(null_rate, 1 / (row_count + 1))
    rate = violation_count / max(row_count, 1)
    if rate >= min(MAX_VIOLATION_RATE + 1e-9, _MAX_RELATIVE_VIOLATION_RATE * (1 - null_rate)):
        return False
    # Chernoff's bound on a binomial tail.
    divergence = (1 - rate) * math.log((1 - rate) / null_rate)
    if violation_count:
        divergence += rate * math.log(rate / (1 - null_rate))
    return row_count * effective_fraction * divergence > log_candidate_count + MIN_EVIDENCE


def compute_autocorrelation(series: Floats | Mask) -> float:
    """Compute the lag-1 autocorrelation by von Neumann's ratio, clipped at 0. A constant has 0."""
    if len(series) < 2 or not (variance := series.var()):
        return 0.0
    return max(1 - float(np.square(np.diff(series.astype(float))).mean() / variance) / 2, 0.0)


def compute_effective_fraction(autocorrelation: float) -> float:
    """Compute the effective sample size of an AR(1) series, as a fraction of its length."""
    return (1 - autocorrelation) / (1 + autocorrelation)


def compute_run_effective_fraction(labels: Floats) -> float:
    """Compute the effective fraction of rows if a run of equal `labels` counts once, skipping NaN.

    If every label has a single run, the table is sorted by the labels, which is not dependence.
    """
    labels = labels[~np.isnan(labels)]
    counts = np.unique(labels, return_counts=True)[1]
    if (change_count := np.count_nonzero(np.diff(labels))) < max(len(counts), 1):
        return 1.0
    return min(float(change_count / (len(labels) - np.square(counts).sum() / len(labels))), 1.0)


def add_edge(reachable: Mask, start: int, end: int) -> None:
    """Update the reflexive transitive closure `reachable` with an edge from `start` to `end`."""
    reachable[np.flatnonzero(reachable[:, start])] |= reachable[end]
