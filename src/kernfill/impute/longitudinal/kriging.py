"""Regression kriging of each column: a linear model, plus a Gaussian process on its residuals.

The first stage uses only the column's own series and the time features. Each later stage also
regresses on the other columns as the previous stage completed them, on their group means and
interpolated values, and on the other groups' mean deviation at the same time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, IndexVector, Indices, Mask, Matrix, Shape
from kernfill.backend.threads import parallel_map
from kernfill.impute.longitudinal.timeline import Timeline, sample_contiguous_blocks
from kernfill.solvers.kalman import KalmanFilter, fit_process

STAGE_COUNT = 3  # Measured.
_MAX_REGRESSORS = 16  # coordinates of other columns; keeps the cost linear in the columns
_MAX_SEARCH_ROWS, _MAX_REGRESSION_ROWS = 1500, 12_000  # They bound the run time.
_EVIDENCE_ITERATIONS = 3
_MIN_PENALTY = 0.01  # in rows


class PanelData(NamedTuple):
    """Encoded rows, sorted by group and time. Column c spans `starts[c] : starts[c + 1]`."""

    timeline: Timeline
    starts: Indices
    Z: Floats  # coordinates, NaN where missing
    is_informative: Mask  # True for rows that may be used to predict other rows
    time_features: Floats
    time_feature_variances: Floats
    cross_section_means: Floats | None  # the other groups' mean deviation, per coordinate
    local_features: tuple[Floats, ...] = ()  # group means and interpolations, shaped like `Z`

    def get_slice(self, column: int) -> slice:
        return slice(self.starts[column], self.starts[column + 1])


class PanelCompletion(NamedTuple):
    """A panel's coordinates with the missing values imputed."""

    Z: Floats
    variance: Floats  # of each coordinate; 0 where it was observed

    @classmethod
    def from_mean_imputation(cls, Z: Floats) -> "PanelCompletion":
        missing = np.isnan(Z)
        completed = np.asfortranarray(np.where(missing, 0, Z))
        return cls(completed, np.asfortranarray(missing, np.float32))

    def copy(self) -> "PanelCompletion":
        return PanelCompletion(self.Z.copy("F"), self.variance.copy("F"))


@dataclass(frozen=True)
class KrigingModel:
    """The regression kriging model of one column at one stage."""

    column: int
    regressor_indices: IndexVector  # the coordinates that it regresses on
    uses_cross_section: bool  # whether it also regresses on the other groups
    process_parameters: Annotated[Floats, Shape("6")]
    coefficients: Matrix  # (regressors, the column's width)

    @classmethod
    def fit_first_stage(cls, panel: PanelData, column: int) -> tuple["KrigingModel", float]:
        """Fit the first stage, and also return its log likelihood per row."""
        rows = _sample_observed_rows(panel, column, _MAX_REGRESSION_ROWS)
        no_regressors = np.zeros(0, np.intp)
        Y = panel.Z[rows, panel.get_slice(column)]
        augmented = np.hstack([panel.time_features[rows], Y], dtype=float)
        coefficients = _fit_ard_regression(augmented, Y.shape[1])
        initial = cls(column, no_regressors, False, np.zeros(0), coefficients)
        return initial._fit_process(panel, PanelCompletion(panel.Z, panel.Z), None)

    def fit_next_stage(self, panel: PanelData, completion: PanelCompletion) -> "KrigingModel":
        """Fit the next stage, starting the search from this stage's `process_parameters`."""
        kriging = self
        if not len(self.regressor_indices) and not self.uses_cross_section:
            regressor_indices = _select_regressors(panel, completion, self.column)
            uses_cross_section = panel.cross_section_means is not None
            width = self.coefficients.shape[1]
            term_count = len(regressor_indices) * (1 + len(panel.local_features))
            term_count += panel.time_features.shape[1] + (width if uses_cross_section else 0)
            zeros = np.zeros((term_count, width))
            kriging = KrigingModel(
                self.column, regressor_indices, uses_cross_section, self.process_parameters, zeros
            )
        kriging = kriging.refit_coefficients(panel, completion)
        return kriging._fit_process(panel, completion, self.process_parameters)[0]

    def refit_coefficients(self, panel: PanelData, completion: PanelCompletion) -> "KrigingModel":
        """Refit the coefficients by generalised least squares, with `process_parameters` fixed."""
        rows = _sample_observed_rows(panel, self.column, _MAX_REGRESSION_ROWS)
        Y = panel.Z[rows, panel.get_slice(self.column)]
        steps = panel.timeline.take(rows).steps
        noise = self._compute_input_noise(panel, completion, rows)
        kalman_filter = KalmanFilter.from_parameters(self.process_parameters, steps, noise)
        regressors = self._build_regressors(panel, completion, rows)
        whitened = kalman_filter.whiten(np.hstack([*regressors, Y]))
        return replace(self, coefficients=_fit_ard_regression(whitened, Y.shape[1]))

    def predict(self, panel: PanelData, completion: PanelCompletion) -> tuple[Floats, Floats]:
        """Return each row's mean and per-coordinate variance. Only missing cells' are valid."""
        trend = self._compute_trend(panel, completion)
        kalman_filter, noise = self.build_filter(panel, completion)
        means, variance = kalman_filter.smooth(panel.Z[:, panel.get_slice(self.column)] - trend)
        return trend + means, variance + noise

    def build_filter(
        self, panel: PanelData, completion: PanelCompletion
    ) -> tuple[KalmanFilter, Floats]:
        """Return the Kalman filter over all rows, and each row's variance from imputed inputs."""
        noise = self._compute_input_noise(panel, completion, slice(None))
        observed_mask = panel.is_informative & ~np.isnan(panel.Z[:, panel.starts[self.column]])
        observed_noise = np.where(observed_mask, noise, np.nan)
        steps = panel.timeline.steps
        return KalmanFilter.from_parameters(self.process_parameters, steps, observed_noise), noise

    def _fit_process(
        self, panel: PanelData, completion: PanelCompletion, initial_parameters: Floats | None
    ) -> tuple["KrigingModel", float]:
        rows = _sample_observed_rows(panel, self.column, _MAX_SEARCH_ROWS)
        trend = self._compute_trend(panel, completion, rows)
        residuals = panel.Z[rows, panel.get_slice(self.column)] - trend
        steps = panel.timeline.take(rows).steps
        noise = self._compute_input_noise(panel, completion, rows)
        parameters, log_likelihood = fit_process(steps, noise, residuals, initial_parameters)
        updated = replace(self, process_parameters=parameters)
        return updated.refit_coefficients(panel, completion), log_likelihood / len(rows)

    def _build_regressors(
        self, panel: PanelData, completion: PanelCompletion, rows: Indices | slice
    ) -> list[Floats]:
        row_features = _take_submatrix(completion.Z, rows, self.regressor_indices)
        blocks = [row_features]
        for features in panel.local_features:
            features = _take_submatrix(features, rows, self.regressor_indices)
            blocks.append(np.where(np.isnan(features), row_features, features))
        if self.uses_cross_section and panel.cross_section_means is not None:
            blocks.append(panel.cross_section_means[rows, panel.get_slice(self.column)])
        return [*blocks, panel.time_features[rows]]

    def _compute_trend(
        self, panel: PanelData, completion: PanelCompletion, rows: Indices | slice = slice(None)
    ) -> Floats:
        blocks = self._build_regressors(panel, completion, rows)
        coefficients = np.split(self.coefficients, np.cumsum([X.shape[1] for X in blocks[:-1]]))
        return np.asarray(sum(X @ beta for X, beta in zip(blocks, coefficients, strict=True)))

    def _compute_input_noise(
        self, panel: PanelData, completion: PanelCompletion, rows: Indices | slice
    ) -> Floats:
        """Return the variance added by uncertain regressors: imputed values and unknown times."""
        squared_coefficients = np.square(self.coefficients).mean(axis=1)
        time_terms = slice(-panel.time_features.shape[1], None)
        unknown_time_variance = panel.time_feature_variances @ squared_coefficients[time_terms]
        input_variances = _take_submatrix(completion.variance, rows, self.regressor_indices)
        noise = input_variances @ squared_coefficients[: len(self.regressor_indices)]
        return np.asarray(noise + unknown_time_variance * np.isnan(panel.timeline.times[rows]))


def run_stage(
    panel: PanelData, completion: PanelCompletion, stage: Sequence[KrigingModel]
) -> PanelCompletion:
    """Impute each column that has a model in `stage`, given the other columns in `completion`."""
    updated = completion.copy()

    def impute_column(kriging: KrigingModel) -> None:
        coordinate_slice = panel.get_slice(kriging.column)
        missing_rows = np.flatnonzero(np.isnan(panel.Z[:, coordinate_slice.start]))
        if len(missing_rows):
            mean, variance = kriging.predict(panel, completion)
            updated.Z[missing_rows, coordinate_slice] = mean[missing_rows]
            updated.variance[missing_rows, coordinate_slice] = variance[missing_rows, None]

    parallel_map(impute_column, stage, "Kriging series")
    return updated


def _take_submatrix(A: Floats, rows: Indices | slice, columns: Indices) -> Floats:
    return A[rows, columns] if isinstance(rows, slice) else A.T[np.ix_(columns, rows)].T


def _sample_observed_rows(panel: PanelData, column: int, max_count: int) -> Indices:
    observed_rows = np.flatnonzero(~np.isnan(panel.Z[:, panel.starts[column]]))
    return sample_contiguous_blocks(observed_rows, max_count)


def _select_regressors(panel: PanelData, completion: PanelCompletion, column: int) -> Indices:
    """Select up to `_MAX_REGRESSORS` other coordinates, by their correlation with `column`."""
    coordinate_slice = panel.get_slice(column)
    candidates = np.delete(np.arange(panel.starts[-1]), coordinate_slice)
    if len(candidates) <= _MAX_REGRESSORS:
        return candidates
    Z = completion.Z[_sample_observed_rows(panel, column, _MAX_SEARCH_ROWS)]
    scores = np.zeros(Z.shape[1])
    for A in (Z - Z.mean(axis=0), np.diff(Z, axis=0)):  # centred values and first differences
        A = A / (np.linalg.norm(A, axis=0) + 1e-9)
        scores += np.square(A[:, coordinate_slice].T @ A).sum(axis=0)
    return np.sort(candidates[np.argsort(-scores[candidates], kind="stable")[:_MAX_REGRESSORS]])


def _fit_ard_regression(whitened: Floats, output_count: int) -> Floats:
    """Fit a ridge regression of the last `output_count` columns on the others.

    Each penalty maximises the evidence (automatic relevance determination; MacKay, 1992), so
    irrelevant regressors drop out.
    """
    products = whitened.T @ whitened
    row_count = max(len(whitened), 1)
    scales = np.sqrt(products.diagonal()[:-output_count] / row_count) + 1e-12
    gram = products[:-output_count, :-output_count] / np.outer(scales, scales)
    cross_products = products[:-output_count, -output_count:] / scales[:, None]
    total_squares = products[-output_count:, -output_count:].trace()
    penalty = np.full(len(scales), _MIN_PENALTY)
    for _ in range(_EVIDENCE_ITERATIONS + 1):
        inverse = np.linalg.inv(gram + np.diag(penalty))
        coefficients = inverse @ cross_products
        effective_dof = 1 - penalty * inverse.diagonal()
        residual_squares = total_squares - np.sum(coefficients * cross_products)
        residual_dof = max(row_count - effective_dof.sum(), 1)
        noise_variance = max(residual_squares, 1e-9 * total_squares) / residual_dof
        squared_coefficients = np.square(coefficients).sum(axis=1) + 1e-30
        penalty = np.clip(effective_dof * noise_variance / squared_coefficients, _MIN_PENALTY, 1e9)
    return np.asarray(coefficients / scales[:, None])
