"""A location-scale distribution that can be truncated to any interval, even far out in a tail."""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np
from scipy.special import expit, log_expit, log_ndtr, logit

from kernfill.backend.arrays import Floats, Indices, Shape

_KNOT_COUNT = 41
_MAX_LOG_ODDS = 1e6  # The tails are linear in the log odds up to this value.
_MIN_SLOPE = 1e-6  # between knots, so that constant errors still have a density
# The midpoint rule on a grid that is dense at both ends, where a quantile function is steep.
_EDGES = (1 - np.cos(np.linspace(0, np.pi, 33))) / 2
_NODES, _WEIGHTS = _EDGES[1:] / 2 + _EDGES[:-1] / 2, np.diff(_EDGES)


class QuantileTable(NamedTuple):
    """Quantiles of a standardised error, which are linear in the log odds between these knots."""

    errors: Annotated[Floats, Shape("knots")]
    log_odds: Annotated[Floats, Shape("knots")]

    @classmethod
    def from_errors(cls, errors: Floats) -> "QuantileTable":
        """Use empirical quantiles with exponential tails, so that every interval has mass."""
        max_log_odds = np.log(max(len(errors) / 2, 2))
        log_odds = np.linspace(-max_log_odds, max_log_odds, _KNOT_COUNT)
        ranks = expit(log_odds) * (len(errors) - 1)
        knots = np.interp(ranks, np.arange(len(errors)), np.sort(errors)) + _MIN_SLOPE * log_odds
        tail_length = _MAX_LOG_ODDS * (knots[-1] - knots[0]) / (2 * max_log_odds)
        tail_log_odds = max_log_odds + _MAX_LOG_ODDS
        return cls(
            np.concatenate([[knots[0] - tail_length], knots, [knots[-1] + tail_length]]),
            np.concatenate([[-tail_log_odds], log_odds, [tail_log_odds]]),
        )


_Z_SCORES = np.sinh(np.linspace(-10, 10, 1001))
STANDARD_NORMAL = QuantileTable(_Z_SCORES, log_ndtr(_Z_SCORES) - log_ndtr(-_Z_SCORES))


@dataclass(frozen=True)
class LocationScale:
    """Each cell's `centre + scale * error`, or its exponential, between `lower` and `upper`."""

    centres: Floats
    scales: Floats
    table: QuantileTable
    is_logarithmic: bool = False
    lower: Floats | float = -np.inf
    upper: Floats | float = np.inf

    def take(self, cells: Indices) -> "LocationScale":
        """Select `cells`. `lower` and `upper` must be scalars."""
        return replace(self, centres=self.centres[cells], scales=self.scales[cells])

    def truncate(self, lower: Floats | float, upper: Floats | float) -> "LocationScale":
        return replace(self, lower=lower, upper=upper)

    def compute_cdf(self, values: Floats | float) -> Floats:
        """Compute the untruncated cumulative distribution function at `values`."""
        return np.asarray(expit(self._compute_log_odds(values)))

    def compute_quantiles(self, probabilities: Floats | float) -> Floats:
        """Compute truncated quantiles. `probabilities` is broadcast against the cells."""
        p = np.clip(np.asarray(probabilities, float), 1e-9, 1 - 1e-9)
        lower_log_odds = self._compute_log_odds(self.lower)
        upper_log_odds = self._compute_log_odds(self.upper)
        log_cdf, log_survival = (
            np.logaddexp(
                np.log1p(-p) + log_expit(sign * lower_log_odds),
                np.log(p) + log_expit(sign * upper_log_odds),
            )
            for sign in (1, -1)
        )
        errors = np.interp(log_cdf - log_survival, self.table.log_odds, self.table.errors)
        values = self.centres + self.scales * errors
        values = np.exp(np.minimum(values, 700)) if self.is_logarithmic else values
        return np.asarray(np.clip(values, self.lower, self.upper))

    def compute_means(self) -> Floats:
        return np.asarray(_WEIGHTS @ self.compute_quantiles(_NODES[:, None]))

    def compute_rms_errors(self) -> Floats:
        """Compute the untruncated root mean squared errors, to first order."""
        errors = np.interp(logit(_NODES), self.table.log_odds, self.table.errors)
        slopes = np.exp(np.minimum(self.centres, 700)) if self.is_logarithmic else 1
        return np.asarray(slopes * self.scales * np.sqrt(_WEIGHTS @ errors**2))

    def _compute_log_odds(self, values: Floats | float) -> Floats:
        with np.errstate(over="ignore", divide="ignore"):
            values = np.log(np.maximum(values, 0)) if self.is_logarithmic else values
            errors = (values - self.centres) / np.maximum(self.scales, np.finfo(float).tiny)
        return np.asarray(np.interp(errors, self.table.errors, self.table.log_odds))
