"""Confidence intervals and significance tests for errors measured on repeated splits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special


class PairedTest(NamedTuple):
    """A paired t-test. `difference` is the mean of the first method's errors minus the second's."""

    difference: float
    t: float
    p_value: float  # two-sided
    p_greater: float  # small if the first method is worse


def _compute_standard_error(samples: Sequence[float], test_train_ratio: float) -> float:
    """Return the standard error of the mean, with Nadeau and Bengio's (2003) correction.

    `test_train_ratio`, test rows over training rows, accounts for overlapping splits.
    """
    if len(samples) < 2:
        return np.nan
    return float(np.std(samples, ddof=1) * np.sqrt(1 / len(samples) + test_train_ratio))


def compute_paired_t_test(
    first_errors: Sequence[float], second_errors: Sequence[float], test_train_ratio: float = 0.0
) -> PairedTest:
    """Test the mean difference of two methods' errors on the same splits."""
    differences = np.subtract(first_errors, second_errors)
    mean = float(differences.mean())
    std_error = _compute_standard_error(differences.tolist(), test_train_ratio)
    limiting_t = np.copysign(np.inf, mean) if mean else 0.0
    t = mean / std_error if std_error else limiting_t
    p_greater, p_less = (float(special.stdtr(len(differences) - 1, sign * t)) for sign in (-1, 1))
    return PairedTest(mean, float(t), 2 * min(p_greater, p_less), p_greater)


def compute_t_interval(
    errors: Sequence[float], test_train_ratio: float = 0.0
) -> tuple[float, float]:
    """Return a 95% confidence interval for the mean error."""
    std_error = _compute_standard_error(errors, test_train_ratio)
    half_width = special.stdtrit(len(errors) - 1, 0.975) * std_error
    mean = np.mean(errors)
    return float(np.maximum(mean - half_width, 0)), float(mean + half_width)


def compute_wald_interval(error_rate: float, prediction_count: int) -> tuple[float, float]:
    """Return a 95% confidence interval for `error_rate`, assuming independent predictions."""
    std_error = np.sqrt(error_rate * (1 - error_rate) / prediction_count)
    half_width = float(special.ndtri(0.975) * std_error)
    return error_rate - half_width, error_rate + half_width
