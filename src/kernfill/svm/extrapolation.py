"""Wider prediction intervals for rows outside the training range.

Outside the range, an RBF kernel's prediction reverts to the mean and held-out errors do not apply.
Each such row is projected onto the range, and the prediction's slope is estimated by finite
differences from there towards the interior.
"""

from collections.abc import Callable

import numpy as np

from kernfill.backend.arrays import Floats

_PROBE_FRACTIONS = np.array([0.25, 0.5, 1.0])  # of the distance to the range, mirrored inwards
_CURVATURE = 2.0  # The slope may grow by this multiple of itself over one width of the range.
_MAX_DISTANCE = 1e6  # in widths of the range; keeps the interval finite


def extend_intervals(
    lower: Floats,
    upper: Floats,
    values: Floats,
    ranges: Floats,
    predict: Callable[[Floats], Floats],
) -> None:
    """Widen, in place, the intervals of the rows of `values` outside `ranges` (2, columns).

    `predict` maps a matrix of values to predictions in the units of `lower` and `upper`.
    """
    rows = np.flatnonzero(((values < ranges[0]) | (values > ranges[1])).any(axis=1))
    if not len(rows):
        return
    projected = np.clip(values[rows], *ranges)
    excess = np.nan_to_num(values[rows] - projected)
    with np.errstate(over="ignore"):
        relative_excess = np.clip(excess / (ranges[1] - ranges[0]), -_MAX_DISTANCE, _MAX_DISTANCE)
    distance = np.abs(relative_excess).max(axis=1)
    shrinkage = np.maximum(distance, 1)  # A probe crosses the range at most once.
    probes = [
        np.clip(projected - fraction * excess / shrinkage[:, None], *ranges)
        for fraction in _PROBE_FRACTIONS
    ]
    predictions = predict(np.asfortranarray(np.vstack([projected, *probes]))).reshape(-1, len(rows))
    boundary_predictions, probe_predictions = predictions[0], predictions[1:]
    slopes = np.abs(probe_predictions - boundary_predictions) / _PROBE_FRACTIONS[:, None]
    change = shrinkage * slopes.max(axis=0)
    half_widths = (upper[rows] - lower[rows]) / 2 + change * (1 + _CURVATURE * distance)
    lower[rows] = np.minimum(lower[rows], boundary_predictions - half_widths)
    upper[rows] = np.maximum(upper[rows], boundary_predictions + half_widths)
