"""Pattern-matched masking: mask a column's training rows to resemble the rows that lack it.

A column's *co-missing columns* tend to be missing when it is. A model trained with them observed
would depend on them, and its held-out error would be too optimistic.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import bdtrc

from kernfill.backend.arrays import Floats, Indices, Mask, Shape

# The odds ratio of missingness above which a column is co-missing. Below it, held-out rows already
# have realistic missingness patterns. None of these constants is tuned.
_MIN_ODDS_RATIO = 2.5
# The probability that independent missingness gives a column any co-missing column.
_FALSE_POSITIVE_RATE = 0.01
# A column that is missing in all of this many or more rows that lack the target skips the test.
_MIN_CO_MISSING_COUNT = 10
# Of the rows that lack the target and a co-missing column, the fraction that the plan must match.
_MIN_COVERAGE = 0.8
_ORDER_NOISE_SCALE = 0.5  # Gumbel noise on the log relevance, to vary the masking order
_MAX_PATTERNS = 512


@dataclass(frozen=True)
class MaskingPlan:
    """The cells to mask when fitting a column, and the rows to which that model applies."""

    patterns: Annotated[Mask, Shape("patterns columns")]  # assigned cyclically to training rows
    # Per column: the negative log-likelihood (NLL) that it is observed when the target is missing.
    observed_nll: Annotated[Floats, Shape("columns")]
    max_nll: float

    def build_mask(self, row_count: int) -> Mask:
        """Return True for cells to mask in the first `row_count` rows that observe the target."""
        return self.patterns[np.arange(row_count) % len(self.patterns)]

    def match_rows(self, missing: Mask) -> Mask:
        """Return True for rows that lack at least about as much as the masked training rows."""
        return np.asarray(~missing @ self.observed_nll <= self.max_nll)


def build_masking_plans(missing: Mask, rng: np.random.Generator) -> dict[int, MaskingPlan]:
    """Build a plan for each column that has co-missing columns. Rows must be in random order."""
    incomplete_columns = np.flatnonzero(missing.any(axis=0))
    indicators = missing[:, incomplete_columns].astype(np.float32)
    joint_counts = (indicators.T @ indicators).astype(float)
    other_counts = joint_counts.diagonal()
    target_counts = other_counts[:, None]
    neither_counts = len(missing) - target_counts - other_counts + joint_counts
    discordant_products = (target_counts - joint_counts) * (other_counts - joint_counts)
    p_values = bdtrc(joint_counts - 1, target_counts.astype(int), other_counts / len(missing))
    is_co_missing = joint_counts * neither_counts > _MIN_ODDS_RATIO * discordant_products
    is_co_missing &= p_values < _FALSE_POSITIVE_RATE / missing.shape[1]
    is_co_missing |= (joint_counts == target_counts) & (target_counts >= _MIN_CO_MISSING_COUNT)
    np.fill_diagonal(is_co_missing, False)
    return {
        column: _build_masking_plan(missing, column, incomplete_columns[mask], rng)
        for column, mask in zip(incomplete_columns.tolist(), is_co_missing, strict=True)
        if mask.any()
    }


def _build_masking_plan(
    missing: Mask, column: int, co_missing_columns: Indices, rng: np.random.Generator
) -> MaskingPlan:
    target_missing, co_missing = missing[:, column], missing[:, co_missing_columns]
    real_patterns = co_missing[target_missing & co_missing.any(axis=1)]
    observed_nll = np.zeros(missing.shape[1])
    observed_counts = (~real_patterns).sum(axis=0)
    observed_nll[co_missing_columns] = np.log((len(real_patterns) + 1) / (observed_counts + 0.5))
    pattern_nll = ~real_patterns @ observed_nll[co_missing_columns]
    max_nll = float(np.quantile(pattern_nll, _MIN_COVERAGE, method="higher")) + 1e-6
    real_patterns = real_patterns[pattern_nll <= max_nll]
    # Training rows already have missing values, so mask only the excess that equalises the rates.
    target_rates = real_patterns.mean(axis=0)
    baseline_rates = co_missing[~target_missing].mean(axis=0)
    excess_rates = (target_rates - baseline_rates) / (1 - baseline_rates + 1e-9)
    real_patterns = real_patterns[:_MAX_PATTERNS]
    patterns = np.zeros((len(real_patterns), missing.shape[1]), bool)
    is_selected = rng.random((len(real_patterns), 1)) * target_rates < excess_rates
    patterns[:, co_missing_columns] = real_patterns & is_selected
    return MaskingPlan(patterns, observed_nll, max_nll)


def generate_ood_patterns(relevance: Floats, row_count: int) -> Mask:
    """Generate patterns that mask from one to all columns, mostly in order of `relevance`.

    They simulate missingness patterns that do not occur in the training rows.
    """
    rng = np.random.default_rng(0)
    noise = rng.gumbel(size=(row_count, len(relevance)))
    sort_keys = np.log(relevance + 1e-9) + _ORDER_NOISE_SCALE * noise
    masked_counts = np.rint(len(relevance) ** rng.random((row_count, 1)))
    return np.asarray(np.argsort(np.argsort(-sort_keys, axis=1), axis=1) < masked_counts)
