"""The base class of `SVC` and `SVR`: input preparation, tuning, training and scoring."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import validate_data

from kernfill.backend.arrays import (
    ALLOW_NAN,
    MAY_BE_UNSET,
    Floats,
    IndexVector,
    Indices,
    Mask,
    Matrix,
    Positive,
    Shape,
)
from kernfill.backend.threads import parallel_map, split_range
from kernfill.kernels.base import Kernel, KernelFunction, is_auto
from kernfill.svm.boosting_offset import ScoreCombiner, can_learn_kernel, fit_boosting_offset
from kernfill.svm.holdout import SCORES_PER_CHUNK, HeldOutScores, score_holdout, select_holdout
from kernfill.svm.importances import SUPPORT_SAMPLE_SIZE, compute_feature_importances
from kernfill.svm.kernel_options import NAMED_KERNELS, PrecomputedFunction, build_kernel
from kernfill.svm.problems import TrainingTask
from kernfill.svm.row_merging import MergedRows, expand_independent_cases, merge_rows
from kernfill.svm.search import SearchGrid, tune_hyperparameters
from kernfill.svm.training import DualSolution, train_svm
from kernfill.tabular.estimator import TableEstimator
from kernfill.tabular.frames import Frame, open_frame
from kernfill.tabular.limit_columns import (
    CENSORING_SIGNS,
    find_limit_columns,
    format_limit_name,
    read_limits,
)
from kernfill.tabular.parameter_checks import check_positive_number
from kernfill.tabular.results import ResultTable
from kernfill.tabular.sampling import create_rng
from kernfill.tabular.schema import Schema
from kernfill.tabular.types import Table

# Maps the scores (pairs, rows) and the values of a chunk of rows to a method's output.
Postprocessor = Callable[[Floats, Any], Floats]


class _PreparedInput(NamedTuple):
    """The training rows, merged and shuffled, and the kernel function that was fitted to them."""

    function: KernelFunction
    values: Any  # of the merged rows; with a precomputed matrix, their row indices
    merged: MergedRows
    case_indices: Indices | None  # see `expand_independent_cases`
    search_grid: SearchGrid


class SvmFitResult(NamedTuple):
    """The held-out scores and dual coefficients from which a subclass finishes `fit`.

    Input row `row_indices[e]` has the coefficient `beta[e]` in the dual problem `pair_indices[e]`.
    """

    held_out: HeldOutScores
    merged_values: Any
    merged_task: TrainingTask
    row_indices: Indices
    pair_indices: Indices
    beta: Floats


class SupportVectorMachine(TableEstimator):
    """The steps of fitting and scoring that classification and regression share."""

    # With a precomputed matrix, the next three are unset and `support_rows_` holds row indices.
    schema_: Annotated[Schema, MAY_BE_UNSET]
    kernel_: Annotated[Kernel, MAY_BE_UNSET]
    support_sample_: Annotated[Matrix, ALLOW_NAN, MAY_BE_UNSET]
    support_rows_: np.ndarray
    solution_: DualSolution
    C_: Positive
    gamma_: float | None
    search_: ResultTable | None
    n_iter_: Annotated[Indices, Shape("pairs")]
    fit_status_: int
    shape_fit_: tuple[int, int]
    support_: Annotated[Indices, Shape("support")]
    n_support_: IndexVector
    dual_coef_: Annotated[Floats, Shape("_ support")]
    intercept_: Annotated[Floats, Shape("pairs")]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self._is_precomputed:
            tags.input_tags.pairwise = True
            tags.input_tags.allow_nan = tags.input_tags.string = False
        return tags

    def set_params(self, **params: Any) -> Self:
        """Set parameters. `kernel__...` also applies to a kernel that is given by name.

        Parameters
        ----------
        **params
            New values, by name.

        Returns
        -------
        self
            This estimator.

        Examples
        --------
        >>> from kernfill import SVC
        >>> SVC("poly").set_params(kernel__degree=3).kernel.degree
        3
        """
        kernel = params.get("kernel", self.kernel)
        has_nested_params = any("__" in name for name in params)
        if has_nested_params and isinstance(kernel, str) and kernel in NAMED_KERNELS:
            params["kernel"] = NAMED_KERNELS[kernel]()
        return super().set_params(**params)

    @property
    def feature_importances_(self) -> Floats:
        """Each input column's fraction of the variation in the scores."""
        self._check_fitted()
        with self._use_compute_resources():
            return compute_feature_importances(self)

    @property
    def _is_precomputed(self) -> bool:
        return isinstance(self.kernel, str) and self.kernel == "precomputed"

    def _fit_task(self, X: Table, task: TrainingTask, sample_weights: Floats) -> SvmFitResult:
        """Tune and train on the rows whose total weight is not zero."""
        check_positive_number("C", self.C, allowed_strings=["auto"])
        check_positive_number("tol", self.tol)
        row_indices = np.flatnonzero(task.weights * sample_weights)
        task = replace(task, weights=task.weights * sample_weights).take(row_indices)
        rng = create_rng(self.random_state)
        with self._use_compute_resources():
            if self._is_precomputed:
                prepared = self._prepare_matrix(X, row_indices, len(sample_weights), rng)
            else:
                prepared = self._prepare_table(X, row_indices, sample_weights, task, rng)
            held_out, merged_task = self._tune_and_train(prepared, task, rng)
        self.shape_fit_ = (len(sample_weights), self.n_features_in_)
        indices, pair_indices, beta = prepared.merged.split_coefficients(
            self.solution_, task.weights
        )
        return SvmFitResult(
            held_out, prepared.values, merged_task, row_indices[indices], pair_indices, beta
        )

    def _prepare_matrix(
        self, X: Any, row_indices: Indices, row_count: int, rng: np.random.Generator
    ) -> _PreparedInput:
        matrix = validate_data(self, X, dtype=float)
        if matrix.shape != (row_count, row_count):
            raise ValueError(
                "A precomputed kernel must be square, with one row per target, but has shape "
                f"{matrix.shape}."
            )
        order = rng.permutation(len(row_indices))
        shuffled = MergedRows(order, np.argsort(order))
        return _PreparedInput(PrecomputedFunction(matrix), row_indices[order], shuffled, None, {})

    def _prepare_table(
        self,
        X: Table,
        row_indices: Indices,
        sample_weights: Floats,
        task: TrainingTask,
        rng: np.random.Generator,
    ) -> _PreparedInput:
        frame = open_frame(X)
        if frame.row_count != len(sample_weights):
            raise ValueError(
                f"X has {frame.row_count} rows but y has {len(sample_weights)}. "
                "Give one target per row."
            )
        if len(row_indices) < frame.row_count:
            X = frame.select_subset(row_indices, range(len(frame.names)))
            sample_weights = sample_weights[row_indices]
        self.kernel_, search_grid = build_kernel(self.kernel, self.gamma)._prepare_search()
        values = self._substitute_limits(*self._fit_table(X, self.kernel_))
        columns, used_indices = self.schema_.columns, self.schema_.used_indices
        if not used_indices:
            raise ValueError(
                "No column can be used: all are empty, identifiers, free text or ignored."
            )
        if not np.isnan(values[:, used_indices]).any():
            search_grid.pop("gap_weight", None)
        merged = merge_rows(columns, values, task.targets, rng)
        repeated_indices = merged.repeat_by_weight(sample_weights)
        Y = task.take(repeated_indices).encode_targets()
        function = self.kernel_._fit_function(
            columns, np.asfortranarray(values[repeated_indices]), rng, Y
        )
        values = np.asfortranarray(values[merged.first_indices])
        cases = expand_independent_cases(values[:, used_indices], merged, sample_weights, rng)
        return _PreparedInput(function, values, merged, cases, search_grid)

    def _tune_and_train(
        self, prepared: _PreparedInput, unmerged_task: TrainingTask, rng: np.random.Generator
    ) -> tuple[HeldOutScores, TrainingTask]:
        """Set `solution_`, and return the held-out scores and the task of the merged rows."""
        function, values, merged, case_indices, search_grid = prepared
        task = merged.merge_task(unmerged_task)
        embedded = held_out_mask = None
        if case_indices is None:
            if self._should_learn_kernel(function, task):
                columns = self.schema_.columns
                function, embedded, task = fit_boosting_offset(function, columns, values, task, rng)
                search_grid.pop("gap_weight", None)
            search_task, source_indices = task, np.arange(len(values))
            held_out_mask = select_holdout(task)
        else:
            case_weights = unmerged_task.weights / np.bincount(case_indices)
            search_task = replace(unmerged_task, weights=case_weights).take(case_indices)
            source_indices = merged.group_indices[case_indices]

        # Calibration uses a holdout set, or else the cross-validation scores of the search.
        needs_scores = task.needs_held_out_scores and held_out_mask is None
        C = None if is_auto(self.C) else float(self.C)
        search = tune_hyperparameters(
            function, values, embedded, source_indices, search_task, search_grid, C, needs_scores
        )
        function, embedded = search.function, search.embedded
        self.C_, self.search_ = search.C, search.trial_table
        if search.settings:
            self.kernel_.set_params(**search.settings)
        held_out = self._train_solution(function, embedded, task, held_out_mask) or search.held_out

        combiner = None
        if task.tree_scores is not None:
            combiner = ScoreCombiner.fit(held_out.scores, held_out.task)
            self.solution_ = combiner.apply_to_solution(self.solution_)
            combined_scores = combiner.combine_scores(held_out.scores, held_out.task)
            held_out = held_out._replace(scores=combined_scores)
        self._finish_training(function, values, embedded, source_indices, search_task, combiner)
        return held_out, task

    def _should_learn_kernel(self, function: KernelFunction, task: TrainingTask) -> bool:
        is_learned = not self._is_precomputed and self.kernel_._is_learned
        return is_learned and can_learn_kernel(function, task)

    def _train_solution(
        self,
        function: KernelFunction,
        embedded: Floats,
        task: TrainingTask,
        held_out_mask: Mask | None,
    ) -> HeldOutScores | None:
        """Train on all rows, and score any in `held_out_mask` with a fit that excludes them."""
        gram = function.build_gram(embedded, embedded)
        result = train_svm(gram, task, self.C_, self.tol, held_out_mask)
        self.solution_ = result.solution
        self.support_rows_ = embedded[result.solution.support]
        self.n_iter_ = result.iteration_counts
        self.fit_status_ = int(not result.has_converged)
        if not self._is_precomputed:
            self.kernel_._set_schema(self.schema_)
            self.kernel_._set_fitted_state(function, self.support_rows_)
        self.gamma_ = getattr(function, "gamma", None)
        if not result.has_converged:
            warnings.warn(
                f"The solver did not converge to tol={self.tol} in "
                f"{result.iteration_counts.max():,} iterations. Lower C or raise tol.",
                ConvergenceWarning,
                stacklevel=5,
            )
        if result.coarse_solution is None or held_out_mask is None:
            return None
        gram = gram.try_float32(0.01 / self.C_)
        return score_holdout(result.coarse_solution, gram, embedded, task, held_out_mask)

    def _finish_training(
        self,
        function: KernelFunction,
        values: Floats,
        embedded: Floats,
        source_indices: Indices,
        task: TrainingTask,
        combiner: ScoreCombiner | None,
    ) -> None:
        """Store the sample of support vectors that `feature_importances_` needs.

        `embedded` is the embedding of `values`. Row k of `task` is `embedded[source_indices[k]]`.
        """
        if not self._is_precomputed:
            self.support_sample_ = values[self.solution_.support[:SUPPORT_SAMPLE_SIZE]]

    def _get_flag_columns(self, frame: Frame) -> list[Any]:
        return find_limit_columns(frame.names)

    def _get_reference_rows(self) -> Floats:
        return getattr(self, "support_sample_", super()._get_reference_rows())

    def _substitute_limits(self, frame: Frame, values: Floats) -> Floats:
        """Replace each censored cell by its limit, in place. A flag column marks it as censored."""
        schema = self.schema_
        flag_names = {column.name for column in schema.columns if column.column_type == "flag"}
        if not flag_names:
            return values
        for j, sign in product(schema.numeric_indices, CENSORING_SIGNS):
            column = schema.columns[j]
            if format_limit_name(column.name, sign) in flag_names:
                limits = read_limits(frame, column.name, sign).clip(column.low, column.high)
                values[:, j] = np.where(np.isnan(values[:, j]), limits, values[:, j])
        return values

    def _read_values(self, X: Table) -> Floats:
        frame, _, values = self._read_table(X)
        return self._substitute_limits(frame, values)

    def _get_missing_mask(self, values: Floats) -> Mask:
        """Return True for missing values and unseen categories, of shape (rows, used columns)."""
        # Columns of type "code" are exempt: the held-out rows had unseen codes too.
        is_categorical = np.array([c.is_imputable and bool(c.levels) for c in self.schema_.columns])
        missing: Mask = np.isnan(values) | (is_categorical & (values < 0))
        return missing[:, self.schema_.used_indices]

    def _score_input(self, X: Table, postprocess: Postprocessor) -> Floats:
        """Return `postprocess(scores, values)` for the rows of `X`, computed in chunks."""
        self._check_fitted()
        if not self._is_precomputed:
            return self._score_values(self.kernel_.function_, self._read_values(X), postprocess)
        matrix = validate_data(self, X, dtype=float, reset=False)
        row_indices = np.arange(len(matrix))
        return self._score_values(PrecomputedFunction(matrix.T), row_indices, postprocess)

    def _score_values(
        self,
        function: KernelFunction,
        values: Any,
        postprocess: Postprocessor,
        stage: str = "Predicting",
    ) -> Floats:
        def score_chunk(chunk: slice) -> Floats:
            embedded = function.embed_rows(values[chunk])
            scores = self.solution_.score_rows(function, self.support_rows_, embedded)
            return postprocess(scores, values[chunk])

        chunk_size = int(np.clip(SCORES_PER_CHUNK // len(self.solution_.intercepts), 16, 32768))
        chunks = split_range(len(values), chunk_size)
        with self._use_compute_resources():
            return np.concatenate(parallel_map(score_chunk, chunks, stage))
