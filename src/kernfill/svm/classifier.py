"""Support vector classification."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin

from kernfill.backend.arrays import Floats, Indices, Mask, Vector
from kernfill.svm.base import SupportVectorMachine, SvmFitResult
from kernfill.svm.calibration import ProbabilityCalibrator
from kernfill.svm.docstrings import SVM_DOC_ENTRIES
from kernfill.svm.missingness_calibration import (
    CalibrationSet,
    MissingnessCalibrator,
    compute_log_prior,
)
from kernfill.svm.problems import TrainingTask
from kernfill.svm.targets import read_groups, read_labels, read_sample_weights
from kernfill.tabular import distributed
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.formatting import format_items
from kernfill.tabular.parameter_checks import check_positive_number
from kernfill.tabular.sampling import create_rng
from kernfill.tabular.schema import ColumnSelector
from kernfill.tabular.types import Table

MAX_CLASSES = 500


@expand_docstring(**SVM_DOC_ENTRIES)
class SVC(ClassifierMixin, SupportVectorMachine):
    """A support vector classifier for tables with missing values, text and dates.

    It needs no preprocessing pipeline. Inputs are scaled, C and gamma are cross-validated unless
    given, and probabilities are calibrated during `fit`. Memory is linear in the number of rows.
    More than two classes are trained one against one.

    Parameters
    ----------
    {kernel}
    class_weight : dict or "balanced", optional
        Multiplies the sample weights. Probabilities are those of the weighted classes.
    {tol}
    {categorical, ordinal, numeric, ignore, n_jobs, device, random_state}

    Attributes
    ----------
    classes_, class_weight_ : ndarray of shape (classes,)
        The sorted labels, and the weight of each.
    {fitted}
    n_support_ : ndarray of shape (classes,)
        The number of support vectors in each class.
    dual_coef_ : ndarray of shape (classes − 1, support vectors)
        The dual coefficients, in LIBSVM's one-against-one layout.
    intercept_ : ndarray of shape (pairs of classes,)
        The constant in each pair's score.

    References
    ----------
    Chang and Lin (2011), for LIBSVM and its formulation of the dual problem.

    Fan, Chen and Lin (2005), for the solver's working set selection.

    Platt (1999), and Price, Knerr, Personnaz and Dreyfus (1994), for the probabilities.

    Examples
    --------
    >>> from kernfill import SVC
    >>> X = [[0.1, 0.2], [0.3, None], [0.5, 0.4], [5.1, 5.2], [None, 5.3], [5.5, 5.4]]
    >>> y = ["low", "low", "low", "high", "high", "high"]
    >>> SVC().fit(X, y).predict([[0.2, 0.3], [5.2, None]]).tolist()
    ['low', 'high']
    """

    classes_: np.ndarray
    class_weight_: Vector
    calibration_: ProbabilityCalibrator
    tempering_: MissingnessCalibrator | None

    def __init__(
        self,
        kernel: Any = "conditional",
        *,
        C: float | str = "auto",
        gamma: float | str = "auto",
        class_weight: Mapping[Any, float] | str | None = None,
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
        """Tune any "auto" hyperparameters, train, and calibrate the probabilities.

        Parameters
        ----------
        {X}
        y : array of shape (rows,)
            Class labels of any type, without missing values.
        {sample_weight, groups}

        Returns
        -------
        self
            The fitted classifier.

        Examples
        --------
        >>> from kernfill import SVC
        >>> X = [[0.1, 0.2], [0.3, None], [0.5, 0.4], [5.1, 5.2], [None, 5.3], [5.5, 5.4]]
        >>> y = ["low", "low", "low", "high", "high", "high"]
        >>> SVC().fit(X, y).classes_.tolist()
        ['high', 'low']
        """
        X, y, sample_weight, groups = distributed.collect_sample(X, y, sample_weight, groups)
        classes, class_indices = read_labels(y)
        sample_weights = read_sample_weights(sample_weight, len(class_indices))
        class_totals = np.bincount(class_indices, sample_weights).astype(float)
        class_weights = self._compute_class_weights(classes, class_totals)
        has_weight = class_totals * class_weights > 0
        if has_weight.sum() < 2:
            raise ValueError(
                "The target has only one class with a positive weight: "
                f"{format_items(classes[has_weight].tolist())}. "
                "At least two classes are required."
            )
        if has_weight.sum() > MAX_CLASSES:
            raise ValueError(
                f"The target has {has_weight.sum()} classes, over the limit of {MAX_CLASSES}. "
                "Merge some classes, or use SVR."
            )
        self.classes_, self.class_weight_ = classes[has_weight], class_weights[has_weight]
        targets = (np.cumsum(has_weight) - 1.0)[class_indices]
        group_indices = read_groups(groups, len(class_indices))
        task = TrainingTask(
            targets, class_weights[class_indices], len(self.classes_), 0.0, group_indices
        )
        fit_result = self._fit_task(X, task, sample_weights)
        # The held-out scores may come from a search on a subset of the classes.
        calibrator = ProbabilityCalibrator.fit(fit_result.held_out.scores, fit_result.held_out.task)
        self.calibration_ = replace(calibrator, class_count=task.class_count)
        self.tempering_ = None
        if not self._is_precomputed:
            self.tempering_ = self._fit_missingness_calibrator(fit_result, calibrator)
        self._set_dual_attributes(fit_result, targets.astype(np.intp))
        return self

    @distributed.dispatch_dask
    @expand_docstring()
    def decision_function(self, X: Table) -> Floats:
        """Compute the decision function for each row.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows,) or (rows, classes)
            For two classes the margin, positive for the second. For more, log probabilities.

        Examples
        --------
        >>> from kernfill import SVC
        >>> X = [[0.1, 0.2], [0.3, None], [0.5, 0.4], [5.1, 5.2], [None, 5.3], [5.5, 5.4]]
        >>> y = ["low", "low", "low", "high", "high", "high"]
        >>> model = SVC().fit(X, y)
        >>> (model.decision_function([[0.2, 0.3]]) > 0).tolist()
        [True]
        """
        return self._compute_output(X, as_probabilities=False)

    @distributed.dispatch_dask
    @expand_docstring()
    def predict(self, X: Table) -> Any:
        """Predict the most probable class of each row.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows,)
            Labels from `classes_`.

        Examples
        --------
        >>> from kernfill import SVC
        >>> X = [[0.1, 0.2], [0.3, None], [0.5, 0.4], [5.1, 5.2], [None, 5.3], [5.5, 5.4]]
        >>> y = ["low", "low", "low", "high", "high", "high"]
        >>> model = SVC().fit(X, y)
        >>> model.predict([[5.2, None]]).tolist()
        ['high']
        """
        decision = self.decision_function(X)
        class_indices = decision.argmax(axis=1) if decision.ndim > 1 else (decision > 0).astype(int)
        return self.classes_[class_indices]

    @distributed.dispatch_dask
    @expand_docstring()
    def predict_proba(self, X: Table) -> Floats:
        """Predict the probability of each of `classes_`, for each row.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows, classes)
            Calibrated probabilities, whose largest is that of the predicted class.

        Examples
        --------
        >>> from kernfill import SVC
        >>> X = [[0.1, 0.2], [0.3, None], [0.5, 0.4], [5.1, 5.2], [None, 5.3], [5.5, 5.4]]
        >>> y = ["low", "low", "low", "high", "high", "high"]
        >>> model = SVC().fit(X, y)
        >>> model.predict_proba([[0.2, 0.3]]).round().tolist()
        [[0.0, 1.0]]
        """
        return self._compute_output(X, as_probabilities=True)

    @distributed.dispatch_dask
    @expand_docstring()
    def predict_log_proba(self, X: Table) -> Floats:
        """Compute the logarithm of `predict_proba`.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows, classes)
            Natural logarithms of the probabilities.

        Examples
        --------
        >>> from kernfill import SVC
        >>> X = [[0.1, 0.2], [0.3, None], [0.5, 0.4], [5.1, 5.2], [None, 5.3], [5.5, 5.4]]
        >>> y = ["low", "low", "low", "high", "high", "high"]
        >>> model = SVC().fit(X, y)
        >>> model.predict_log_proba(X).shape
        (6, 2)
        """
        return np.log(self.predict_proba(X))

    @expand_docstring(**SVM_DOC_ENTRIES)
    def score(self, X: Table, y: Any, sample_weight: Any = None) -> float:
        """Compute the fraction of rows that are predicted correctly.

        Parameters
        ----------
        {X}
        y : array of shape (rows,)
            The true labels.
        {sample_weight}

        Returns
        -------
        float
            The weighted accuracy.

        Examples
        --------
        >>> from kernfill import SVC
        >>> X = [[0.1, 0.2], [0.3, None], [0.5, 0.4], [5.1, 5.2], [None, 5.3], [5.5, 5.4]]
        >>> y = ["low", "low", "low", "high", "high", "high"]
        >>> SVC().fit(X, y).score(X, y)
        1.0
        """
        predicted, y, sample_weight = distributed.compute_lazy_values(
            self.predict(X), y, sample_weight
        )
        return float(np.average(np.asarray(predicted) == np.ravel(y), weights=sample_weight))

    def _compute_output(self, X: Table, as_probabilities: bool) -> Floats:
        """Compute decision values or probabilities, corrected for excess missingness."""

        def calibrate_scores(scores: Floats, values: Floats) -> Floats:
            calibrator = self.calibration_
            decision = calibrator.compute_decision(scores)
            output = calibrator.compute_probabilities(decision) if as_probabilities else decision
            if self.tempering_ is None:
                return output
            excess = self.tempering_.compute_excess(self._get_missing_mask(values))
            has_excess = excess > 0
            if not has_excess.any():
                return output
            uncorrected = calibrator.compute_log_probabilities(decision[has_excess])
            corrected = self.tempering_.correct_log_probabilities(uncorrected, excess[has_excess])
            if as_probabilities:
                output[has_excess] = np.exp(corrected)
            else:
                output[has_excess] = calibrator.invert_log_probabilities(corrected)
            return output

        return self._score_input(X, calibrate_scores)

    def _fit_missingness_calibrator(
        self, fit_result: SvmFitResult, calibrator: ProbabilityCalibrator
    ) -> MissingnessCalibrator | None:
        """Fit `tempering_`. `calibrator` covers the classes of `fit_result.held_out.task`."""
        held_out = fit_result.held_out
        used_columns = self.schema_.used_indices
        missing = self._get_missing_mask(fit_result.merged_values)

        def calibrate_scores(scores: Floats, _: Floats) -> Floats:
            decision = self.calibration_.compute_decision(scores)
            return self.calibration_.compute_log_probabilities(decision)

        def score_masked_rows(rows: Indices, hidden_mask: Mask) -> Floats:
            values = np.asfortranarray(fit_result.merged_values[held_out.row_indices[rows]])
            values[:, used_columns] = np.where(hidden_mask, np.nan, values[:, used_columns])
            function = self.kernel_.function_
            return self._score_values(function, values, calibrate_scores, "Calibrating")

        search_classes, labels = np.unique(held_out.task.targets, return_inverse=True)
        decision = calibrator.compute_decision(held_out.scores)
        log_probabilities = calibrator.compute_log_probabilities(decision)
        calibration_set = CalibrationSet(
            missing[held_out.row_indices],
            log_softmax(log_probabilities[:, search_classes.astype(np.intp)], axis=1),
            np.unique(fit_result.merged_task.targets[held_out.row_indices]).astype(np.intp),
            labels,
            held_out.task.weights,
        )
        log_prior = compute_log_prior(fit_result.merged_task, missing)
        rng = create_rng(self.random_state)
        with self._use_compute_resources():
            return MissingnessCalibrator.fit(score_masked_rows, calibration_set, log_prior, rng)

    def _compute_class_weights(self, classes: np.ndarray, class_totals: Floats) -> Floats:
        if isinstance(self.class_weight, str) and self.class_weight == "balanced":
            mean_total = class_totals.sum() / np.count_nonzero(class_totals)
            return np.asarray(mean_total / np.where(class_totals, class_totals, np.inf))
        if not isinstance(self.class_weight, Mapping | None):
            raise ValueError(
                f"class_weight is {self.class_weight!r}. Give a dict, 'balanced' or None."
            )
        weight_by_label = self.class_weight or {}
        labels = classes.tolist()
        unknown_labels = [label for label in weight_by_label if label not in labels]
        if unknown_labels and any(label not in weight_by_label for label in labels):
            raise ValueError(
                f"class_weight names {format_items(unknown_labels)}, but the classes are "
                f"{format_items(labels)}."
            )
        for weight in weight_by_label.values():
            check_positive_number("A class weight", weight, allow_zero=True)
        return np.array([weight_by_label.get(label, 1) for label in labels], float)

    def _set_dual_attributes(self, fit_result: SvmFitResult, class_indices: Indices) -> None:
        """Set `support_`, `n_support_`, `dual_coef_` and `intercept_` as scikit-learn does."""
        class_count = len(self.classes_)
        row_classes = class_indices[fit_result.row_indices]
        sort_keys, support_indices = np.unique(
            row_classes * len(class_indices) + fit_result.row_indices, return_inverse=True
        )
        self.support_ = sort_keys % len(class_indices)
        self.n_support_ = np.bincount(class_indices[self.support_], minlength=class_count)
        first_classes, second_classes = np.triu_indices(class_count, 1)
        other_classes = (first_classes + second_classes)[fit_result.pair_indices] - row_classes
        # A support vector has one coefficient for each class other than its own.
        coefficient_indices = other_classes - (other_classes > row_classes)
        sign = -1 if class_count == 2 else 1
        self.dual_coef_ = np.zeros((class_count - 1, len(sort_keys)))
        self.dual_coef_[coefficient_indices, support_indices] = sign * fit_result.beta
        self.intercept_ = sign * self.solution_.intercepts
