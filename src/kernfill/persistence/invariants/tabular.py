"""Invariants of columns, encoders and the attributes that all estimators have."""

import numpy as np

from kernfill.persistence.serialisation import register_check, require_fields
from kernfill.persistence.validators import has_type
from kernfill.svm.base import SupportVectorMachine
from kernfill.tabular.columns import Column
from kernfill.tabular.encoding import CategoricalEncoder, NumericEncoder, TableEncoder
from kernfill.tabular.estimator import TableEstimator
from kernfill.tabular.keys import KeyColumn
from kernfill.tabular.results import ResultTable
from kernfill.tabular.schema import Schema


@register_check(TableEstimator)
def check_estimator(estimator: TableEstimator) -> None:
    if has_names := hasattr(estimator, "feature_names_in_"):
        require_fields(feature_names_in_=has_type(estimator.feature_names_in_.tolist(), list[str]))
    if not (isinstance(estimator, SupportVectorMachine) and estimator._is_precomputed):
        names = estimator.schema_.names
        require_fields(schema_=len(names) == len(set(names)) == estimator.n_features_in_)
        if has_names or has_type(names, list[str]):
            require_fields(feature_names_in_=estimator.feature_names_in_.tolist() == names)


@register_check(Column)
def _check_column(column: Column) -> None:
    levels, bounds = column.levels, (column.low, column.high)
    hash(column.name)  # Raises unless it can be a dictionary key.
    require_fields(low=column.low <= column.high, high=not levels or bounds == (0, len(levels) - 1))
    is_flag = column.column_type == "flag"
    require_fields(levels=len(set(levels)) == len(levels), kind=not is_flag or len(levels) > 1)
    if column.storage == "boolean" and not column.salt:
        require_fields(levels=set(levels[:-1] if is_flag else levels) <= {False, True})
    if allowed := column.allowed_values:
        require_fields(allowed_values=not levels and len(allowed) > 1 and np.diff(allowed) > 0)
        require_fields(allowed_values=(allowed[0], allowed[-1]) == bounds)


@register_check(KeyColumn)
def _check_key(key: KeyColumn) -> None:
    hash(key.name)


@register_check(ResultTable)
def _check_result_table(table: ResultTable) -> None:
    require_fields(data=len({len(cells) for cells in table.data.values()}) == 1)


@register_check(NumericEncoder)
def _check_numeric_encoder(encoder: NumericEncoder) -> None:
    require_fields(knots=np.diff(encoder.knots) > 0)


@register_check(CategoricalEncoder)
def _check_categorical_encoder(encoder: CategoricalEncoder) -> None:
    points = encoder.points
    require_fields(shares=len(points) - 1 == len(encoder.level_frequencies) >= encoder.class_count)
    require_fields(to_shares=encoder.decoding_matrix.shape[1] == encoder.class_count)
    require_fields(points=np.isfinite(points[:-1]).all() and np.isnan(points[-1]))


@register_check(TableEncoder)
def _check_table_encoder(encoder: TableEncoder) -> None:
    indices, column_encoders = encoder.column_indices, encoder.column_encoders
    require_fields(positions=len(set(indices)) == len(indices) == len(column_encoders))
    require_fields(coders=[column_encoder.width > 0 for column_encoder in column_encoders])


def check_encoder_levels(encoder: TableEncoder, schema: Schema) -> None:
    for j, column_encoder in zip(encoder.column_indices, encoder.column_encoders, strict=True):
        level_count = len(schema.columns[j].levels)
        if isinstance(column_encoder, CategoricalEncoder):
            require_fields(encoder=len(column_encoder.level_frequencies) == level_count)
