"""The RBF exp(−t²/2), convolved once or twice with the smoothing kernel of a density estimate.

`bump` names that smoothing kernel. Distances t and its standard deviation h are in units of the
RBF's σ. Results are logarithms, and keep their relative accuracy far into the tails.
"""

from collections.abc import Callable
from math import comb
from typing import Literal

import numpy as np
from scipy.special import factorial2, ndtri

from kernfill.backend.arrays import Floats

Bump = Literal["gaussian", "epanechnikov"]
BUMPS = ("gaussian", "epanechnikov")
_QUADRATURE_NODES, _QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(48)
_HALF_WIDTH = np.sqrt(5)  # of the Epanechnikov kernel with standard deviation 1


def compute_log_smoothed_rbf(t: Floats, h: float, bump: Bump, convolution_count: int) -> Floats:
    """Return log E exp(−(t + b)²/2), where b sums `convolution_count` (1 or 2) `bump` draws."""
    if bump == "gaussian" or h < 1e-9:
        variance = 1 + convolution_count * h * h
        return np.asarray(-t * t / (2 * variance) - np.log(variance) / 2)
    r, t = _HALF_WIDTH * h, np.abs(t)
    if convolution_count == 1:
        return _compute_log_integral(t - r, r, lambda v: 0.75 * v * (2 - v))
    halves = (
        _compute_log_integral(side * t - 2 * r, r, lambda v: 3 / 160 * v**3 * ((v - 10) * v + 20))
        for side in (1, -1)
    )
    return np.asarray(np.logaddexp(*halves))


def compute_rbf_extent(h: float, bump: Bump, convolution_count: int) -> tuple[float, float]:
    """Return the distance at which the smoothed RBF's Gaussian decay starts, and its width."""
    if bump == "gaussian":
        return 0.0, float(np.sqrt(1 + convolution_count * h * h))
    return convolution_count * _HALF_WIDTH * h, 1.0


def _compute_log_integral(e: Floats, r: float, polynomial: Callable[[Floats], Floats]) -> Floats:
    """Return log ∫₀² p(v) exp(−(e + r·v)²/2) dv, by quadrature over the non-negligible range.

    The closed forms in erf lose all precision for small bandwidths and distant points.
    """
    e = e[..., None]
    peak = np.clip(-e / r, 0, 2)
    z0 = e + r * peak
    radius = 100 / (np.sqrt(z0 * z0 + 100) + np.abs(z0)) / r
    left_width, right_width = np.minimum(radius, peak), np.minimum(radius, 2 - peak)
    offsets = (right_width + left_width) / 2 * (_QUADRATURE_NODES + 1) - left_width
    # Relative to the peak, which avoids cancellation at any distance.
    integrand = polynomial(peak + offsets) * np.exp(-r * offsets * (z0 + r * offsets / 2))
    integral = integrand @ _QUADRATURE_WEIGHTS * (right_width + left_width)[..., 0] / 2
    integral = np.maximum(integral, 1e-300)
    return np.asarray(np.log(integral) - z0[..., 0] ** 2 / 2)


def compute_raw_moments(
    x: Floats, probabilities: Floats, h: float, bump: Bump, order: int
) -> Floats:
    """Return moments 0 to `order` of the density estimate on `x`, weighted by `probabilities`."""
    empirical_moments = [probabilities @ x**k for k in range(order + 1)]

    def compute_bump_moment(k: int) -> float:
        if bump == "gaussian":
            return float(h**k * (factorial2(k - 1) if k else 1))
        return float(h**k * 3 * 5 ** (k / 2) / ((k + 1) * (k + 3)))

    def compute_moment(k: int) -> float:
        even_orders = range(0, k + 1, 2)  # The smoothing kernel's odd moments are 0.
        terms = (
            comb(k, j) * compute_bump_moment(j) * empirical_moments[k - j] for j in even_orders
        )
        return float(sum(terms))

    return np.array([compute_moment(k) for k in range(order + 1)])


def compute_bump_quantiles(probabilities: Floats, bump: Bump) -> Floats:
    """Return the quantiles of the smoothing kernel `bump` with standard deviation 1."""
    if bump == "gaussian":
        return np.asarray(ndtri(probabilities))
    return np.asarray(2 * _HALF_WIDTH * np.sin(np.arcsin(2 * probabilities - 1) / 3))
