"""A Gaussian process over groups and time, as a Kalman filter and smoother with four states.

Its kernel is the sum of a constant for each group, an exponential and a Matérn 3/2 kernel in time
within the group, and noise. Rows must be sorted by group and time. `time_steps` holds the time
since the previous row, or `NEW_GROUP`. Inference is exact, and linear in the row count (Durbin and
Koopman, 2012).
"""

from typing import Any, NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.backend.jit import compiled, inlined

NEW_GROUP = -1.0
# `log_parameters` holds the logarithms of the variances of the noise, the group constant, the
# exponential kernel and the Matérn kernel, and then of those two kernels' length scales.

_MAX_DECAY_EXPONENT = 50.0  # After this many length scales, a state has fully decayed.
_PARAMETER_BOUNDS = np.array([[-17.0, -17, -17, -17, -1, -0.5], [3, 3, 5, 7, 12, 10]])
# Pattern search directions: each parameter alone, all variances together, and each kernel's
# variance with its length scale, along which the likelihood is nearly flat.
_SEARCH_DIRECTIONS = np.vstack(
    [np.eye(6), [1, 1, 1, 1, 0, 0], [0, 0, 1, 0, 1, 0], [0, 0, 0, 1.5, 0, 0.5]]
)
_SEARCH_DIRECTIONS[5, 5] = 0.4
_STATIC_DIRECTIONS = [0, 1, 6]  # the directions that apply without a time column
_INITIAL_STEP_SIZE, _MIN_STEP_SIZE = 1.0, 0.2
_MIN_TEMPORAL_GAIN = 3.0  # log-likelihood gain required to model time. Not tuned.
_MIN_STEP_GAIN = 0.3  # log-likelihood gain required to accept a search step
# Columns of `KalmanFilter.table`: the transition, P h, the prior variance and the precision.
_COVARIANCE, _PRIOR, _PRECISION, _TABLE_WIDTH = 6, 10, 11, 12


class KalmanFilter(NamedTuple):
    """The covariances of one filter pass, shared by all series with the same missing rows."""

    log_parameters: Floats
    table: Floats

    @classmethod
    def from_parameters(
        cls, log_parameters: Floats, time_steps: Floats, noise: Floats
    ) -> "KalmanFilter":
        """Run the filter. `noise` is each row's additional variance, or NaN if it is unobserved."""
        table = np.empty((len(time_steps), _TABLE_WIDTH))
        _filter_covariances(log_parameters, time_steps, noise, table)
        return cls(log_parameters, table)

    def whiten(self, Y: Floats) -> Floats:
        """Return the standardised innovations of the columns of `Y`, with 0 in unobserved rows."""
        return self._compute_innovations(Y) * np.sqrt(self.table[:, _PRECISION, None])

    def smooth(self, Y: Floats) -> tuple[Floats, Floats]:
        """Return the smoothed means, and the variance including noise, for unobserved rows."""
        means = self._compute_innovations(Y)
        variance = np.zeros(len(Y))
        _smooth_backwards(self.table, means, variance, np.zeros((4, Y.shape[1])))
        return means, np.maximum(variance, 0) + np.exp(self.log_parameters[0])

    def sample_errors(self, draw_count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return `draw_count` joint draws of the errors of `smooth`, and their variance."""
        prior, precision = self.table[:, _PRIOR], self.table[:, _PRECISION]
        # An observed row's variance is the prior variance plus its own noise variance.
        noise = np.where(precision > 0, 1 / np.maximum(precision, 1e-300) - prior, 0)
        standard_deviations = np.sqrt(np.maximum(noise, np.exp(self.log_parameters[0])))
        paths = rng.standard_normal((len(self.table), draw_count)) * standard_deviations[:, None]
        for path in paths.T:
            normal = rng.standard_normal((len(paths), 4))
            _add_sample_path(self.log_parameters, self.table, normal, path)
        means, variance = self.smooth(paths)
        return paths - means, variance

    def _compute_innovations(self, Y: Floats) -> Floats:
        innovations = np.array(Y, float, order="C")
        _subtract_forecasts(self.table, innovations, np.zeros((4, Y.shape[1])))
        return innovations


def fit_process(
    time_steps: Floats, noise: Floats, Y: Floats, initial: Floats | None = None
) -> tuple[Floats, float]:
    """Maximise the likelihood of observed rows by pattern search.

    Returns the log parameters and their log-likelihood.
    """
    Y = np.ascontiguousarray(Y, float)
    scratch = (
        np.empty((len(Y), _TABLE_WIDTH)),
        np.empty_like(Y),
        np.empty((4, Y.shape[1])),
        np.empty(6),
    )

    def search_from(log_parameters: Floats, directions: Floats) -> tuple[Floats, float]:
        log_parameters = np.clip(log_parameters, *_PARAMETER_BOUNDS)
        step_sizes = np.full(len(directions), _INITIAL_STEP_SIZE)
        log_likelihood = _run_pattern_search(
            log_parameters, directions, step_sizes, _PARAMETER_BOUNDS, time_steps, noise, Y, scratch
        )
        return log_parameters, log_likelihood

    mean_square = np.mean(Y**2) + 1e-12
    mean_squared_difference = _compute_mean_squared_difference(Y, time_steps) + 1e-12
    static_fit = search_from(
        np.log([mean_squared_difference / 2, mean_square / 2, 1e-12, 1e-12, 1, 1]),
        _SEARCH_DIRECTIONS[_STATIC_DIRECTIONS],
    )
    if not ((time_steps >= 0) & np.isfinite(time_steps)).any():
        return static_fit
    if initial is None or initial[2] == initial[3] == _PARAMETER_BOUNDS[0, 2]:
        initial = np.log(
            [mean_squared_difference / 4, mean_square / 2, mean_square / 4, mean_square / 4, 20, 10]
        )
    # In short series a slow decay is indistinguishable from a constant, but would lose the group
    # effect. So the temporal model must improve the likelihood by a margin.
    temporal_fit = search_from(initial, _SEARCH_DIRECTIONS)
    return temporal_fit if temporal_fit[1] > static_fit[1] + _MIN_TEMPORAL_GAIN else static_fit


def _compute_mean_squared_difference(Y: Floats, time_steps: Floats) -> float:
    differences = np.diff(Y, axis=0)[time_steps[1:] != NEW_GROUP]
    return float(np.mean(np.square(differences if len(differences) else Y)))


@inlined
def _compute_transition(log_parameters: Floats, time_step: float) -> Any:
    if time_step == NEW_GROUP:
        return 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    x = min(time_step * np.exp(-log_parameters[5]), _MAX_DECAY_EXPONENT)
    matern_decay = np.exp(-x)
    exponential_decay = np.exp(-min(time_step * np.exp(-log_parameters[4]), _MAX_DECAY_EXPONENT))
    return (
        1.0,
        exponential_decay,
        matern_decay * (1 + x),
        matern_decay * x,
        -matern_decay * x,
        matern_decay * (1 - x),
    )


@inlined
def _read_table_row(table: Floats, row: int) -> Any:
    t = table[row]
    return (t[0], t[1], t[2], t[3], t[4], t[5]), (t[6], t[7], t[8], t[9]), t[_PRECISION]


@inlined
def _apply_transition(T: Any, x: Any) -> Any:
    return T[0] * x[0], T[1] * x[1], T[2] * x[2] + T[3] * x[3], T[4] * x[2] + T[5] * x[3]


@inlined
def _propagate_covariance(T: Any, M: Any) -> Any:
    """Return T M Tᵀ, for a symmetric M given as a tuple of rows."""
    a = _apply_transition(T, M[0])
    b = _apply_transition(T, M[1])
    c = _apply_transition(T, M[2])
    d = _apply_transition(T, M[3])
    return (
        _apply_transition(T, (a[0], b[0], c[0], d[0])),
        _apply_transition(T, (a[1], b[1], c[1], d[1])),
        _apply_transition(T, (a[2], b[2], c[2], d[2])),
        _apply_transition(T, (a[3], b[3], c[3], d[3])),
    )


@inlined
def _add_scaled(x: Any, factor: float, y: Any) -> Any:
    return x[0] + factor * y[0], x[1] + factor * y[1], x[2] + factor * y[2], x[3] + factor * y[3]


@inlined
def _add_outer_product(M: Any, factor: float, x: Any, y: Any) -> Any:
    return (
        _add_scaled(M[0], factor * x[0], y),
        _add_scaled(M[1], factor * x[1], y),
        _add_scaled(M[2], factor * x[2], y),
        _add_scaled(M[3], factor * x[3], y),
    )


@inlined
def _dot(x: Any, y: Any) -> Any:
    return x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3]


@compiled
def _filter_covariances(
    log_parameters: Floats, time_steps: Floats, noise: Floats, table: Floats
) -> None:
    """Write `table`. D is the state covariance minus the stationary one. Rows observe h · state."""
    nugget = np.exp(log_parameters[0])
    zero = (0.0, 0.0, 0.0, 0.0)
    stationary = (
        np.exp(log_parameters[1]),
        np.exp(log_parameters[2]),
        np.exp(log_parameters[3]),
        0.0,
    )
    D = (zero, zero, zero, zero)
    previous_step = NEW_GROUP
    T = _compute_transition(log_parameters, NEW_GROUP)
    for row in range(len(time_steps)):
        if time_steps[row] != previous_step:
            previous_step = time_steps[row]
            T = _compute_transition(log_parameters, time_steps[row])
        D = _propagate_covariance(T, D)
        Ph = _add_scaled(_add_scaled(_add_scaled(stationary, 1.0, D[0]), 1.0, D[1]), 1.0, D[2])
        prior = max(Ph[0] + Ph[1] + Ph[2], 0.0)
        precision = 0.0 if np.isnan(noise[row]) else 1 / (prior + nugget + noise[row])
        D = _add_outer_product(D, -precision, Ph, Ph)
        for k in range(_COVARIANCE):
            table[row, k] = T[k]
        for k in range(4):
            table[row, _COVARIANCE + k] = Ph[k]
        table[row, _PRIOR], table[row, _PRECISION] = prior, precision


@compiled
def _subtract_forecasts(table: Floats, Y: Floats, states: Floats) -> None:
    """Subtract from each row of `Y` its forecast, in place. An unobserved row counts as 0."""
    for row in range(len(Y)):
        T, Ph, precision = _read_table_row(table, row)
        for k in range(Y.shape[1]):
            state = _apply_transition(T, (states[0, k], states[1, k], states[2, k], states[3, k]))
            Y[row, k] = (Y[row, k] if precision else 0.0) - state[0] - state[1] - state[2]
            state = _add_scaled(state, Y[row, k] * precision, Ph)
            states[0, k], states[1, k], states[2, k], states[3, k] = state


@compiled
def _smooth_backwards(table: Floats, Y: Floats, variance: Floats, adjoints: Floats) -> None:
    """Convert innovations to smoothed means, last row first. N is the adjoints' covariance."""
    zero, h = (0.0, 0.0, 0.0, 0.0), (1.0, 1.0, 1.0, 0.0)
    N = zero, zero, zero, zero
    for row in range(len(Y) - 1, -1, -1):
        T, Ph, precision = _read_table_row(table, row)
        T_transposed = T[0], T[1], T[2], T[4], T[3], T[5]
        for k in range(Y.shape[1]):
            adjoint = adjoints[0, k], adjoints[1, k], adjoints[2, k], adjoints[3, k]
            Y[row, k] = _dot(Ph, adjoint) - Y[row, k]
            adjoint = _add_scaled(adjoint, -precision * Y[row, k], h)
            adjoint = _apply_transition(T_transposed, adjoint)
            adjoints[0, k], adjoints[1, k], adjoints[2, k], adjoints[3, k] = adjoint
        NPh = _dot(N[0], Ph), _dot(N[1], Ph), _dot(N[2], Ph), _dot(N[3], Ph)
        explained_variance = _dot(Ph, NPh)
        variance[row] = table[row, _PRIOR] - explained_variance
        N = _add_outer_product(_add_outer_product(N, -precision, h, NPh), -precision, NPh, h)
        N = _add_outer_product(N, precision * (1 + precision * explained_variance), h, h)
        N = _propagate_covariance(T_transposed, N)


@compiled
def _add_sample_path(log_parameters: Floats, table: Floats, normal: Floats, path: Floats) -> None:
    group_sd = np.exp(log_parameters[1] / 2)
    exponential_sd = np.exp(log_parameters[2] / 2)
    matern_sd = np.exp(log_parameters[3] / 2)
    state = 0.0, 0.0, 0.0, 0.0
    for row in range(len(path)):
        T = _read_table_row(table, row)[0]
        e = normal[row]
        # The Cholesky factor of I − T Tᵀ, which keeps each state's variance at 1.
        l11 = np.sqrt(max(1 - T[2] ** 2 - T[3] ** 2, 1e-18))
        l21 = -(T[2] * T[4] + T[3] * T[5]) / l11
        l22 = np.sqrt(max(1 - T[4] ** 2 - T[5] ** 2 - l21**2, 0.0))
        state_noise = (
            (1 - T[0]) * e[0],
            np.sqrt(1 - T[1] ** 2) * e[1],
            l11 * e[2],
            l21 * e[2] + l22 * e[3],
        )
        state = _add_scaled(_apply_transition(T, state), 1.0, state_noise)
        path[row] += group_sd * state[0] + exponential_sd * state[1] + matern_sd * state[2]


@inlined
def _compute_log_likelihood(
    log_parameters: Floats, time_steps: Floats, noise: Floats, Y: Floats, scratch: Any
) -> Any:
    table, innovations, states, _ = scratch
    _filter_covariances(log_parameters, time_steps, noise, table)
    for row in range(len(Y)):
        for k in range(Y.shape[1]):
            innovations[row, k] = Y[row, k]
    for k in range(Y.shape[1]):
        states[0, k] = states[1, k] = states[2, k] = states[3, k] = 0
    _subtract_forecasts(table, innovations, states)
    log_sum, product, square_sum = 0.0, 1.0, 0.0
    for row in range(len(Y)):
        product *= table[row, _PRECISION]
        if row % 16 == 15:  # Take one logarithm per 16 rows.
            log_sum, product = log_sum + np.log(product), 1.0
        for k in range(Y.shape[1]):
            square_sum += innovations[row, k] ** 2 * table[row, _PRECISION]
    return (log_sum + np.log(product) - square_sum / Y.shape[1]) / 2


@compiled
def _run_pattern_search(
    log_parameters: Floats,
    directions: Floats,
    step_sizes: Floats,
    bounds: Floats,
    time_steps: Floats,
    noise: Floats,
    Y: Floats,
    scratch: Any,
) -> float:
    """Maximise the likelihood in place: lengthen accepted steps, reverse and shorten the others."""
    best_log_likelihood = _compute_log_likelihood(log_parameters, time_steps, noise, Y, scratch)
    candidate = scratch[3]
    is_searching = True
    while is_searching:
        is_searching = False
        for direction in range(len(directions)):
            if abs(step_sizes[direction]) < _MIN_STEP_SIZE:
                continue
            for k in range(len(log_parameters)):
                value = log_parameters[k] + step_sizes[direction] * directions[direction, k]
                candidate[k] = min(max(value, bounds[0, k]), bounds[1, k])
            log_likelihood = _compute_log_likelihood(candidate, time_steps, noise, Y, scratch)
            is_searching = True
            if log_likelihood > best_log_likelihood + _MIN_STEP_GAIN:
                best_log_likelihood = log_likelihood
                step_sizes[direction] *= 1.5
                for k in range(len(log_parameters)):
                    log_parameters[k] = candidate[k]
            else:
                step_sizes[direction] *= -0.7
    return best_log_likelihood
