"""Bandwidth selectors for kernel density estimation, as in R.

Each bandwidth is the standard deviation of the smoothing kernel.
"""

import numpy as np
from scipy.optimize import brentq

from kernfill.backend.arrays import Floats

_BIN_COUNT = 2**16


def _estimate_scale(x: Floats, iqr_divisor: float) -> float:
    return float(min(x.std(ddof=1), np.ptp(np.quantile(x, [0.25, 0.75])) / iqr_divisor))


def compute_nrd0_bandwidth(x: Floats) -> float:
    """Apply Silverman's rule of thumb, R's `bw.nrd0`, but return 0 for a constant `x`."""
    if np.ptp(x) == 0:
        return 0.0
    return float(0.9 * (_estimate_scale(x, 1.34) or x.std(ddof=1)) * len(x) ** -0.2)


def compute_sj_bandwidth(x: Floats) -> float:
    """Apply Sheather and Jones' solve-the-equation rule, R's `bw.SJ`.

    Falls back to `compute_nrd0_bandwidth` if the equation has no root.
    """
    n = len(x)
    scale = _estimate_scale(x, 1.349) if n > 1 else 0
    if not scale:
        return compute_nrd0_bandwidth(x)
    # Values with |z| ≥ 50 have no neighbours, so they count only as pairs with themselves.
    z = (x - np.median(x)) / scale
    counts, edges = np.histogram(z[np.abs(z) < 50], _BIN_COUNT)
    power_spectrum = np.abs(np.fft.rfft(counts, 2 * _BIN_COUNT)) ** 2
    pair_counts = np.rint(np.fft.irfft(power_spectrum)[:_BIN_COUNT]) * 2
    pair_counts[0] = pair_counts[0] / 2 + n - counts.sum()
    lags = np.flatnonzero(pair_counts) * (edges[1] - edges[0])
    pair_counts = pair_counts[pair_counts != 0]

    def estimate_roughness(order: int, h: float) -> float:
        u = np.square(lags / h)
        hermite = (u - 6) * u + 3 if order == 4 else ((u - 15) * u + 45) * u - 15
        total = pair_counts @ (hermite * np.exp(-u / 2))
        return float(abs(total) / (n * (n - 1) * h ** (order + 1) * np.sqrt(2 * np.pi)))

    ratio = estimate_roughness(4, 1.24 * n ** (-1 / 7))
    ratio /= estimate_roughness(6, 1.23 * n ** (-1 / 9))

    def compute_residual(h: float) -> float:
        pilot = 1.357 * ratio ** (1 / 7) * h ** (5 / 7)
        return float((2 * np.sqrt(np.pi) * n * estimate_roughness(4, pilot)) ** -0.2 - h)

    lower, upper = 0.1144 * n**-0.2, 1.144 * n**-0.2
    for _ in range(50):
        if compute_residual(lower) * compute_residual(upper) <= 0:
            return float(scale * brentq(compute_residual, lower, upper, xtol=1e-10))
        lower, upper = lower / 1.2, upper * 1.2
    return compute_nrd0_bandwidth(x)
