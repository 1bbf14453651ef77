"""Support vector regression."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import RegressorMixin

from kernfill.backend.arrays import MAY_BE_UNSET, Floats, Indices
from kernfill.kernels.base import KernelFunction, is_auto
from kernfill.svm.base import SupportVectorMachine
from kernfill.svm.boosting_offset import ScoreCombiner
from kernfill.svm.docstrings import SVM_DOC_ENTRIES
from kernfill.svm.extrapolation import extend_intervals
from kernfill.svm.intervals import ConformalCalibrator
from kernfill.svm.problems import TrainingTask
from kernfill.svm.targets import read_groups, read_numeric_target, read_sample_weights
from kernfill.tabular import distributed
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.encoding import compute_binary_scale
from kernfill.tabular.frames.libraries import is_dask_frame
from kernfill.tabular.parameter_checks import check_positive_number
from kernfill.tabular.sampling import create_rng
from kernfill.tabular.schema import ColumnSelector
from kernfill.tabular.types import Table


@expand_docstring(**SVM_DOC_ENTRIES)
class SVR(RegressorMixin, SupportVectorMachine):
    """A support vector regressor for tables with missing values, text and dates.

    It needs no preprocessing pipeline. The target is standardised, so C and epsilon do not depend
    on its units. Only with `kernel="precomputed"` and a numeric C is nothing scaled, as in LIBSVM.

    Parameters
    ----------
    {kernel}
    epsilon : float from 0, default 0.1
        Errors up to this many standard deviations of the target have zero loss.
    {tol}
    {categorical, ordinal, numeric, ignore, n_jobs, device, random_state}

    Attributes
    ----------
    {fitted}
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
    dual_coef_ : ndarray of shape (1, support vectors)
        The dual coefficients, in the target's units.
    intercept_ : ndarray of shape (1,)
        The constant in the prediction, in the target's units.

    References
    ----------
    Chang and Lin (2011), for LIBSVM and its formulation of the dual problem.

    Fan, Chen and Lin (2005), for the solver's working set selection.

    Examples
    --------
    >>> from kernfill import SVR
    >>> X = [[0.1, 0.2], [0.3, None], [0.5, 0.4], [5.1, 5.2], [None, 5.3], [5.5, 5.4]]
    >>> y = [1.0, 1.2, 1.4, 9.0, 9.2, 9.4]
    >>> SVR().fit(X, y).score(X, y) > 0.9
    True
    """

    target_scale_: tuple[float, float]
    conformal_: Annotated[ConformalCalibrator, MAY_BE_UNSET]

    def __init__(
        self,
        kernel: Any = "conditional",
        *,
        C: float | str = "auto",
        gamma: float | str = "auto",
        epsilon: float = 0.1,
        tol: float = 1e-3,
        categorical: ColumnSelector = None,
        ordinal: Mapping[Any, Sequence[Any]] | None = None,
        numeric: ColumnSelector = None,
        ignore: ColumnSelector = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())

    @expand_docstring(**SVM_DOC_ENTRIES)
    def fit(self, X: Table, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Tune any "auto" hyperparameters, and train.

        Parameters
        ----------
        {X}
        y : array of shape (rows,)
            Numeric targets, without missing values.
        {sample_weight, groups}

        Returns
        -------
        self
            The fitted regressor.

        Examples
        --------
        >>> from kernfill import SVR
        >>> X = [[0.1, 0.2], [0.3, None], [0.5, 0.4], [5.1, 5.2], [None, 5.3], [5.5, 5.4]]
        >>> y = [1.0, 1.2, 1.4, 9.0, 9.2, 9.4]
        >>> SVR(C=2.0).fit(X, y).C_
        2.0
        """
        check_positive_number("epsilon", self.epsilon, allow_zero=True)
        X, y, sample_weight, groups = distributed.collect_sample(X, y, sample_weight, groups)
        targets = read_numeric_target(y)
        sample_weights = read_sample_weights(sample_weight, len(targets))
        centre, scale = 0.0, 1.0
        if is_auto(self.C) or not self._is_precomputed:
            unit = compute_binary_scale(targets)
            mean = np.average(targets / unit, weights=sample_weights)
            std = np.sqrt(np.average((targets / unit - mean) ** 2, weights=sample_weights))
            centre, scale = float(unit * mean), float(unit * std) or 1.0
        task = TrainingTask(
            (targets - centre) / scale,
            weights=np.ones(len(targets)),
            epsilon=float(self.epsilon),
            groups=read_groups(groups, len(targets)),
        )
        fit_result = self._fit_task(X, task, sample_weights)
        self.target_scale_ = float(centre), float(scale)
        order = np.argsort(fit_result.row_indices)
        self.support_ = fit_result.row_indices[order]
        self.n_support_ = np.array([len(order)])
        self.dual_coef_ = scale * fit_result.beta[None, order]
        self.intercept_ = centre + scale * self.solution_.intercepts
        return self

    @distributed.dispatch_dask
    @expand_docstring()
    def predict(self, X: Table) -> Floats:
        """Predict the target of each row.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows,)
            Predictions in the target's units.

        Examples
        --------
        >>> from kernfill import SVR
        >>> X = [[0.1, 0.2], [0.3, None], [0.5, 0.4], [5.1, 5.2], [None, 5.3], [5.5, 5.4]]
        >>> y = [1.0, 1.2, 1.4, 9.0, 9.2, 9.4]
        >>> (SVR().fit(X, y).predict([[0.2, 0.3], [5.2, None]]) > 5).tolist()
        [False, True]
        """
        return self._score_input(X, self._rescale_scores)

    @expand_docstring()
    def predict_interval(self, X: Table, level: float = 0.9) -> tuple[Floats, Floats]:
        """Compute prediction intervals, which are wider for rows with more missing values.

        They are calibrated on held-out rows, separately for complete and incomplete rows.

        Parameters
        ----------
        {X}
        level : float between 0 and 1, default 0.9
            The coverage: the expected fraction of new rows whose target lies in the interval.

        Returns
        -------
        low, high : ndarray of shape (rows,)
            The lower and upper bounds, in the target's units.

        Examples
        --------
        >>> import kernfill as kf
        >>> table = kf.datasets.penguins().drop_nulls("body_mass_g")
        >>> X, y = table.drop("body_mass_g"), table["body_mass_g"]
        >>> model = kf.SVR().fit(X, y)
        >>> low, high = model.predict_interval([{"flipper_length_mm": 190}, {}])
        >>> bool(high[0] - low[0] < high[1] - low[1])
        True
        """
        self._check_fitted()
        check_positive_number("level", level)
        if level >= 1:
            raise ValueError(f"level is {level!r}, but must be below 1, such as 0.9.")
        if not hasattr(self, "conformal_"):
            raise ValueError("This model was saved by a release without intervals. Fit it again.")
        if is_dask_frame(X):
            bounds = distributed.apply_by_partition(self, "predict_interval", X, level=level)
            return bounds["low"], bounds["high"]
        if self._is_precomputed:
            predictions = self.predict(X)
            missing = np.zeros((len(predictions), 0), bool)
        else:
            values = self._read_values(X)
            predictions = self._predict_values(values)
            missing = self._get_missing_mask(values)
        half_widths = self.target_scale_[1] * self.conformal_.compute_half_widths(missing, level)
        lower, upper = predictions - half_widths, predictions + half_widths
        if not self._is_precomputed:
            extend_intervals(lower, upper, values, self.schema_.ranges, self._predict_values)
        return lower, upper

    @expand_docstring(**SVM_DOC_ENTRIES)
    def score(self, X: Table, y: Any, sample_weight: Any = None) -> float:
        """Compute the fraction of the target's variance that the predictions explain.

        Parameters
        ----------
        {X}
        y : array of shape (rows,)
            The true targets.
        {sample_weight}

        Returns
        -------
        float
            The weighted R².

        Examples
        --------
        >>> import kernfill as kf
        >>> table = kf.datasets.penguins().drop_nulls("body_mass_g")
        >>> X, y = table.drop("body_mass_g"), table["body_mass_g"]
        >>> model = kf.SVR().fit(X, y)
        >>> model.score(X, y) > 0.8
        True
        """
        from sklearn.metrics import r2_score  # slow to import

        predicted, y, sample_weight = distributed.compute_lazy_values(
            self.predict(X), y, sample_weight
        )
        return float(r2_score(y, predicted, sample_weight=sample_weight))

    def _predict_values(self, values: Floats) -> Floats:
        return self._score_values(self.kernel_.function_, values, self._rescale_scores)

    def _rescale_scores(self, scores: Floats, _: Any) -> Floats:
        return self.target_scale_[0] + self.target_scale_[1] * scores[0]

    def _finish_training(
        self,
        function: KernelFunction,
        values: Floats,
        embedded: Floats,
        source_indices: Indices,
        task: TrainingTask,
        combiner: ScoreCombiner | None,
    ) -> None:
        """Also calibrate the prediction intervals."""
        super()._finish_training(function, values, embedded, source_indices, task, combiner)
        self.conformal_ = ConformalCalibrator.fit(
            function,
            self.C_,
            task,
            embedded[source_indices],
            None if self._is_precomputed else values[source_indices],
            [] if self._is_precomputed else self.schema_.used_indices,
            create_rng(self.random_state),
            combiner,
        )
