"""The scikit-learn interface that all imputers share. It delegates to the stages."""

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Self, TypeVar

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin

from kernfill.backend.arrays import Floats
from kernfill.impute.constraints.conditions import OnlyIf, parse_conditions
from kernfill.impute.constraints.inapplicable import is_marker_name, split_markers
from kernfill.impute.fitting import ModelFit, fit_state
from kernfill.impute.pipeline import Pipeline
from kernfill.impute.preparation import TrainingTable, prepare_table
from kernfill.impute.state import FittedState
from kernfill.impute.transforms import ColumnTransform, get_time_index
from kernfill.tabular import distributed
from kernfill.tabular.columns import Column
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.estimator import TableEstimator
from kernfill.tabular.frames import open_frame
from kernfill.tabular.frames.libraries import is_dask_frame
from kernfill.tabular.limit_columns import find_limit_columns
from kernfill.tabular.new_row_checks import check_new_rows
from kernfill.tabular.results import ResultTable
from kernfill.tabular.types import Table, TableT


class Imputer(OneToOneFeatureMixin, TransformerMixin, TableEstimator, ABC):
    """Base class of the imputers. A subclass adds its parameters and its conditional model."""

    state_: FittedState
    _has_censoring = False  # whether the model reads detection limits

    @abstractmethod
    def _fit_model(self, table: TrainingTable) -> ModelFit:
        """Fit the conditional model, from the observed values alone."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def report_(self) -> ResultTable:
        """Each column's missing value count and estimated imputation error."""
        return self.state_.report

    @property
    def rows_held_(self) -> int:
        """The number of training rows that the model stores."""
        return self.state_.row_count

    @expand_docstring()
    def fit(self, X: Table, y: Any = None) -> Self:
        """Fit the imputer to every column of a table.

        Parameters
        ----------
        {X}
        y : ignored
            Accepted so that the imputer fits in a pipeline.

        Returns
        -------
        self

        Examples
        --------
        >>> import kernfill as kf
        >>> table = kf.datasets.penguins()
        >>> kf.KernelImputer().fit(table).report_.row("sex")["gaps"]
        11
        """
        self._fit_table_state(distributed.collect_sample(X, options=vars(self))[0])
        return self

    @expand_docstring()
    def fit_transform(self, X: TableT, y: Any = None, *, where: Table | None = None) -> TableT:
        """Fit to a table and impute its missing values, slightly faster than `fit` and `transform`.

        Parameters
        ----------
        {X}
        y : ignored
            Accepted so that the imputer fits in a pipeline.
        {where}

        Returns
        -------
        table
            An imputed copy of `X`, of the same type. Observed cells are unchanged.

        Examples
        --------
        >>> import kernfill as kf
        >>> table = kf.datasets.penguins()
        >>> kf.KernelImputer().fit_transform(table)["sex"].null_count()
        0
        """
        if is_dask_frame(X):
            return copy_with_named_keys(self.fit(X)).transform(X, where)
        transform, table, cache = self._fit_table_state(X)
        return copy_with_named_keys(self)._impute_table(transform, table.rows.values, where, cache)

    @expand_docstring()
    def transform(self, X: TableT, where: Table | None = None) -> TableT:
        """Impute the missing values of a table with point estimates.

        Parameters
        ----------
        {X, where}

        Returns
        -------
        table
            An imputed copy of `X`, of the same type. Observed cells are unchanged.

        Examples
        --------
        >>> import kernfill as kf
        >>> table = kf.datasets.penguins()
        >>> imputer = kf.KernelImputer().fit(table)
        >>> imputer.transform(table.head())["sex"].null_count()
        0
        """
        if is_dask_frame(X):
            arguments = () if where is None else (where,)
            return distributed.apply_by_partition(self, "transform", X, *arguments)
        return self._impute_table(*self._read_values(X), where)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Get the column names of an imputed table.

        Parameters
        ----------
        input_features : list of str, optional
            The names of the input's columns. If the fitted table had names, they must match.

        Returns
        -------
        array of str
            The fitted columns' names, followed by those of any missing indicators.

        Examples
        --------
        >>> import kernfill as kf
        >>> table = kf.datasets.penguins()
        >>> imputer = kf.KernelImputer().fit(table)
        >>> imputer.get_feature_names_out()[0]
        'island'
        """
        if input_features is not None:
            self._check_fitted()
            fitted_names = set(self.schema_.names)
            input_features = [
                n for n in input_features if n in fitted_names or not is_marker_name(n)
            ]
        names = super().get_feature_names_out(input_features)
        indicators = (f"missingindicator_{names[j]}" for j in self.state_.indicator_columns)
        return np.array([*names, *indicators], object)

    def _get_required_columns(self) -> list[Column]:
        used_columns = super()._get_required_columns()
        key_indices = {key.column_index for key in self.state_.keys if key}
        indices = key_indices | self.state_.constraints.filter_columns
        return [c for j, c in enumerate(self.schema_.columns) if j in indices or c in used_columns]

    def _fit_table_state(self, X: Any) -> tuple[ColumnTransform, TrainingTable, Any]:
        X, markers = split_markers(X)
        frame = open_frame(X)
        limit_columns = find_limit_columns(frame.names) if self._has_censoring else []
        schema, values = self._fit_schema(frame, extra_ignored=limit_columns)
        transform = ColumnTransform(schema, frame, range(len(frame.names)), {}, markers)
        table = prepare_table(transform, values, self.get_params(deep=False), self._has_censoring)
        with self._use_compute_resources(values.size):
            self.state_, cache = fit_state(table, self._fit_model)
        schema = self.state_.constraints.schema
        self._set_schema(schema)
        return replace(transform, schema=schema), table, cache

    def _read_values(self, X: Any) -> tuple[ColumnTransform, Floats]:
        X, markers = split_markers(X)
        frame, order = self._match_columns(X, exact=True)
        formats = getattr(self, "spellings_", {})
        transform = ColumnTransform(self.schema_, frame, order, formats, markers)
        values = transform.transform_values()
        model, time_index = self.state_.model, get_time_index(self.state_.keys)
        check_new_rows(self.schema_, values, lambda: model.training_values, time_index)
        return transform, values

    def _build_pipeline(
        self, transform: ColumnTransform, values: Floats, where: Any = None, cache: Any = None
    ) -> Pipeline:
        state, constraints = self.state_, self.state_.constraints
        rows = transform.attach_keys(values, state.keys)
        context = transform.read_context(
            values, constraints.conditions, constraints.censored_columns, constraints.bounds
        )
        selection = None
        if where is not None:
            selection = self.schema_.read_mask(split_markers(where)[0], len(values))
        return Pipeline.from_rows(constraints, state.model, rows, context, selection, cache)

    def _impute_table(
        self, transform: ColumnTransform, values: Floats, where: Any, cache: Any = None
    ) -> Any:
        with self._use_compute_resources(values.size):
            pipeline = self._build_pipeline(transform, values, where, cache)
            estimates, mask = pipeline.estimate_values()
        imputed = transform.invert_values(estimates, mask, self._get_indicators())
        return self._convert_output(imputed)

    def _get_indicators(self) -> dict[str, int]:
        """Map each missing indicator's name to the index of its column."""
        indices = self.state_.indicator_columns
        names = self.get_feature_names_out()[self.n_features_in_ :] if indices else ()
        return dict(zip(names, indices, strict=True))


AnyImputer = TypeVar("AnyImputer", bound=Imputer)


def copy_with_conditions(imputer: AnyImputer, only_if: OnlyIf) -> AnyImputer:
    """Copy a fitted imputer and add `only_if`, which replaces the conditions of its columns."""
    constraints = imputer.state_.constraints
    new_conditions = parse_conditions(only_if, imputer.schema_)
    replaced_columns = {condition.column for condition in new_conditions}
    old_conditions = [c for c in constraints.conditions if c.column not in replaced_columns]
    constraints = replace(constraints, conditions=(*old_conditions, *new_conditions))
    result = copy.copy(imputer)
    result.state_ = replace(imputer.state_, constraints=constraints)
    return result


def copy_with_named_keys(imputer: AnyImputer) -> AnyImputer:
    """Copy a fitted imputer and treat its group and time as explicitly named.

    The rows passed to the copy then inform each other, as those of the training table must.
    """
    state, result = imputer.state_, copy.copy(imputer)
    if any(state.keys):
        dependence = replace(state.model.dependence, has_explicit_key=True)
        result.state_ = replace(state, model=replace(state.model, dependence=dependence))
    return result
