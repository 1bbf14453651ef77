"""Recalibration of probabilities for rows with more missing values than the training rows.

Such a row is imputed near the centre of the data, where no real row need lie, so its score is both
biased and overconfident. To estimate the correction, calibration rows are scored again with cells
masked. The model has seen their labels, so the new scores are fitted to their held-out
probabilities instead. Those also vary far less than labels do, so a few hundred rows are enough.

Log probabilities have shape (rows, classes).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import log_softmax, rel_entr

from kernfill.backend.arrays import Floats, Indices, Mask, Minimum, Positive, Shape, Vector
from kernfill.svm.problems import TrainingTask

# Compared on ten public tables, where halving or doubling them mattered little.
_MAX_ROWS, _MASKS_PER_ROW = 250, 3
_KNOTS = np.array([0, 0.15, 0.4, 0.7, 1])  # of the excess; corrections are linear in between
_UNIFORM_FRACTION = 0.3  # of the total feature weight, divided equally among the columns
_GAIN_RIDGE, _SHIFT_RIDGE = 5.0, 2.0
# No measurement of these values is on record.
_MIN_ROWS = 48
_MAX_SCORES, _MAX_CELLS = 2**20, 15_000  # pairs × rows and columns × rows, to bound the time
_MAX_WEIGHTED_COLUMNS = 100  # In wider tables the columns' effects on the scores are not estimated.
_THRESHOLD_QUANTILE, _MIN_THRESHOLD = 0.05, 0.3  # both of a row's observed feature weight
_LOG_LIKELIHOOD_MARGIN = 3.0  # by which real rows must contradict a correction to reject it
_PRIOR_ROWS = 5.0  # weight, in rows, of the overall class frequencies beside the empty rows'
_INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2


class CalibrationSet(NamedTuple):
    """Training rows with their held-out log probabilities."""

    missing: Mask
    log_probabilities: Floats  # of `classes`
    classes: Indices  # the classes that occur in these rows
    labels: Indices  # indices into `classes`
    weights: Floats


@dataclass(frozen=True)
class MissingnessCalibrator:
    """A correction of log probabilities that depends on a row's *excess* missingness.

    The excess is 0 if the `feature_weights` of the row's observed columns sum to `threshold` or
    more, and 1 if no column is observed. With `gains` and `shifts` interpolated at the excess,
    log p becomes gain × (log p − excess × `empty_row_output`) + excess × `log_prior` + shift.
    """

    feature_weights: Annotated[Vector, Minimum(0)]  # of each used column; the sum is 1
    threshold: Positive
    knots: Annotated[Floats, Shape("knots")]
    gains: Annotated[Floats, Shape("knots")]  # at each knot
    shifts: Annotated[Floats, Shape("knots classes")]
    empty_row_output: Annotated[Floats, Shape("classes")]  # log probabilities of an all-NaN row
    log_prior: Annotated[Floats, Shape("classes")]

    @classmethod
    def fit(
        cls,
        score_masked_rows: Callable[[Indices, Mask], Floats],
        calibration_set: CalibrationSet,
        log_prior: Floats,
        rng: np.random.Generator,
    ) -> "MissingnessCalibrator | None":
        """Fit the correction, or return None if it harms the rows with real missing values.

        `score_masked_rows(rows, hidden_mask)` returns the model's log probabilities for these rows
        of `calibration_set`, with the cells in `hidden_mask` set to NaN.
        """
        missing, held_out_output, classes, _, _ = calibration_set
        column_count, class_count = missing.shape[1], len(log_prior)
        row_count = min(_MAX_ROWS, _MAX_CELLS // column_count, 2 * _MAX_SCORES // class_count**2)
        rows, masking_rates = _sample_rows_and_rates(calibration_set, max(row_count, _MIN_ROWS))
        hidden_mask = rng.random((len(rows), column_count)) < masking_rates[:, None]

        # One call scores the masked rows, the unmasked rows and an all-NaN row.
        unique_rows, inverse_indices = np.unique(rows, return_inverse=True)
        masks = np.vstack([hidden_mask, missing[unique_rows], np.ones_like(hidden_mask[:1])])
        output = score_masked_rows(np.concatenate([rows, unique_rows, rows[:1]]), masks)
        empty_row_output = output[-1]
        output = log_softmax(output[:-1, classes], axis=1)
        masked_output = output[: len(rows)]
        unmasked_output = output[len(rows) :][inverse_indices]

        observed_mask = ~missing[rows]
        feature_weights = _fit_feature_weights(
            hidden_mask & observed_mask,
            (masked_output - unmasked_output).var(axis=1),
            observed_mask.mean(axis=0),
        )
        observed_weight = (observed_mask & ~hidden_mask) @ feature_weights
        # A training row's score leaks its label, and less so as more of the row is masked.
        leakage = np.square(observed_weight / np.maximum(observed_mask @ feature_weights, 1e-12))
        masked_output = masked_output - leakage[:, None] * (unmasked_output - held_out_output[rows])

        unmasked_weight = ~missing @ feature_weights
        quantile = float(np.quantile(unmasked_weight, _THRESHOLD_QUANTILE))
        for threshold in (max(quantile, _MIN_THRESHOLD), float(unmasked_weight.min())):
            if threshold <= 0:
                break
            gains, shifts = np.ones(len(_KNOTS)), np.zeros((len(_KNOTS), class_count))
            gains[1:], shifts[1:-1, classes] = _fit_corrections(
                _compute_excess(observed_weight, threshold),
                masked_output,
                np.exp(held_out_output[rows]),
                empty_row_output[classes],
                log_prior[classes],
            )
            calibrator = cls(
                feature_weights, threshold, _KNOTS, gains, shifts, empty_row_output, log_prior
            )
            if calibrator._compute_loss_increase(calibration_set) < _LOG_LIKELIHOOD_MARGIN:
                return calibrator
        return None

    def compute_excess(self, missing: Mask) -> Floats:
        return _compute_excess(~missing @ self.feature_weights, self.threshold)

    def correct_log_probabilities(
        self, log_probabilities: Floats, excess: Floats, classes: Indices | slice = slice(None)
    ) -> Floats:
        basis = _compute_linear_basis(excess, self.knots)
        excess = excess[:, None]
        centred = log_probabilities - excess * self.empty_row_output[classes]
        scaled = (basis @ self.gains)[:, None] * centred * (excess < 1)
        logits = scaled + excess * self.log_prior[classes] + basis @ self.shifts[:, classes]
        return np.asarray(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))

    def _compute_loss_increase(self, calibration_set: CalibrationSet) -> float:
        """Compute the increase in log loss on real rows, whose missingness may be informative."""
        missing, uncorrected, classes, labels, weights = calibration_set
        excess = self.compute_excess(missing)
        corrected = self.correct_log_probabilities(uncorrected, excess, classes)
        increases = (uncorrected - corrected)[np.arange(len(labels)), labels]
        return float(increases @ weights / weights.mean())


def compute_log_prior(task: TrainingTask, missing: Mask) -> Floats:
    """Compute log class frequencies: of the all-NaN rows if they clearly differ, else of all."""
    class_indices = task.targets.astype(np.intp)
    weights = task.weights / np.median(task.weights)
    frequencies = np.bincount(class_indices, weights) / weights.sum()
    empty_row_counts = np.bincount(class_indices, weights * missing.all(axis=1), len(frequencies))
    total = empty_row_counts.sum()
    log_likelihood_ratio = rel_entr(empty_row_counts, total * frequencies).sum()
    if log_likelihood_ratio > _LOG_LIKELIHOOD_MARGIN + len(frequencies):
        frequencies = (empty_row_counts + _PRIOR_ROWS * frequencies) / (total + _PRIOR_ROWS)
    return np.asarray(np.log(frequencies))


def _sample_rows_and_rates(
    calibration_set: CalibrationSet, row_count: int
) -> tuple[Indices, Floats]:
    """Sample rows by weight, with masking rates that cover [0, 1) within every class."""
    order = np.argsort(calibration_set.labels, kind="stable")
    cumulative_weights = np.cumsum(calibration_set.weights[order])
    steps = np.arange(row_count)
    quantiles = (steps + 0.5) / row_count
    rows = order[np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])]
    offsets = steps * _INVERSE_GOLDEN_RATIO % 1
    masking_rates = np.add.outer(np.arange(_MASKS_PER_ROW), offsets) / _MASKS_PER_ROW
    return np.tile(rows, _MASKS_PER_ROW), masking_rates.ravel()


def _fit_feature_weights(
    hidden_mask: Mask, score_changes: Floats, observed_rates: Floats
) -> Floats:
    """Weight each column by the `score_changes` that masking it causes, times `observed_rates`."""
    column_count = hidden_mask.shape[1]
    effects = np.zeros(column_count)
    if column_count <= _MAX_WEIGHTED_COLUMNS:
        effects = nnls(hidden_mask.astype(float), score_changes, maxiter=100 * column_count)[0]
    fitted_weights = (1 - _UNIFORM_FRACTION) * effects / (effects.sum() or 1)
    feature_weights = (fitted_weights + _UNIFORM_FRACTION / column_count) * (observed_rates + 1e-3)
    return np.asarray(feature_weights / feature_weights.sum())


def _compute_excess(observed_weight: Floats, threshold: float) -> Floats:
    excess = 1 - observed_weight / threshold
    return np.where(excess > 1e-9, excess, 0)  # Treat rounding error as zero.


def _compute_linear_basis(excess: Floats, knots: Floats) -> Floats:
    """Compute each knot's weight for linear interpolation, of shape (rows, knots)."""
    knot_indices = np.arange(len(knots))
    return np.maximum(1 - np.abs(np.interp(excess, knots, knot_indices)[:, None] - knot_indices), 0)


def _fit_corrections(
    excess: Floats,
    log_probabilities: Floats,
    soft_targets: Floats,
    empty_row_output: Floats,
    log_prior: Floats,
) -> tuple[Floats, Floats]:
    """Fit the gains after the first knot and the shifts at the inner knots, by cross-entropy."""
    basis = _compute_linear_basis(excess, _KNOTS)
    gain_count = len(_KNOTS) - 1
    centred = (log_probabilities - excess[:, None] * empty_row_output) * (excess < 1)[:, None]
    centred -= centred.mean(axis=1, keepdims=True)
    fixed_term = basis[:, :1] * centred + excess[:, None] * log_prior
    inner_basis = basis[:, 1:-1]
    initial = np.append(1 - _KNOTS[1:] / 2, np.zeros((gain_count - 1) * len(log_prior)))
    ridge = np.where(np.arange(len(initial)) < gain_count, _GAIN_RIDGE, _SHIFT_RIDGE)

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        gains = basis[:, 1:] @ parameters[:gain_count]
        shifts = inner_basis @ parameters[gain_count:].reshape(gain_count - 1, -1)
        corrected = log_softmax(fixed_term + gains[:, None] * centred + shifts, axis=1)
        errors = np.exp(corrected) - soft_targets
        gradient = np.append((errors * centred).sum(axis=1) @ basis[:, 1:], inner_basis.T @ errors)
        penalty_gradient = ridge * (parameters - initial)
        penalty = penalty_gradient @ (parameters - initial) / 2
        return float(penalty - np.sum(soft_targets * corrected)), gradient + penalty_gradient

    bounds = [(0.0 if k < gain_count else None, None) for k in range(len(initial))]
    parameters = minimize(compute_loss, initial, jac=True, bounds=bounds, options={"ftol": 1e-6}).x
    return parameters[:gain_count], parameters[gain_count:].reshape(gain_count - 1, -1)
