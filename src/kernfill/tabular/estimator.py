"""The base class of all estimators, which validates and reads their input tables."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from kernfill.backend.arrays import Floats
from kernfill.backend.devices import use_device
from kernfill.backend.threads import resolve_n_jobs, use_threads
from kernfill.tabular.columns import Column
from kernfill.tabular.data_warnings import warn_sentinels, warn_skipped_columns
from kernfill.tabular.frames import Frame, open_frame
from kernfill.tabular.frames.output import convert_output
from kernfill.tabular.frames.records import RecordFrame, is_records
from kernfill.tabular.new_row_checks import check_new_rows
from kernfill.tabular.schema import COLUMN_TYPE_OPTIONS, Schema, resolve_column_indices

if TYPE_CHECKING:
    from kernfill.io.column_format import ColumnFormat

_MIN_PARALLEL_CELLS = 5000  # below this, the threading overhead exceeds the gain


class TableEstimator(BaseEstimator):
    """Base class of estimators that accept tables with missing values, text and dates."""

    def _store_parameters(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` unchanged, as scikit-learn requires."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        return tags

    @contextmanager
    def _use_compute_resources(self, cell_count: float = np.inf) -> Iterator[None]:
        """Use the estimator's `device` and `n_jobs`, or one thread if `cell_count` is small."""
        thread_count = int(resolve_n_jobs(self.n_jobs))
        if cell_count < _MIN_PARALLEL_CELLS:
            thread_count = 1
        with use_device(self.device), use_threads(thread_count):
            yield

    def _fit_table(self, X: Any, *kernels: Any) -> tuple[Frame, Floats]:
        """Fit and set `schema_`, and warn about unused columns and sentinels."""
        frame = open_frame(X)
        schema, values = self._fit_schema(frame, *kernels)
        self._set_schema(schema)
        warn_skipped_columns([column for column in schema.columns if not column.is_used])
        warn_sentinels(schema.columns)
        return frame, values

    def _fit_schema(
        self, frame: Frame, *kernels: Any, extra_ignored: Sequence[Any] = ()
    ) -> tuple[Schema, Floats]:
        """Fit a schema. A column option that is None on the estimator is read from `kernels`."""
        options = {}
        for name in COLUMN_TYPE_OPTIONS:
            candidates = (getattr(estimator, name, None) for estimator in (self, *kernels))
            options[name] = next((value for value in candidates if value is not None), None)
        if extra_ignored:
            ignore_indices = resolve_column_indices(options["ignore"], frame.names, "ignore")
            options["ignore"] = [*(frame.names[j] for j in ignore_indices), *extra_ignored]
        flags = self._get_flag_columns(frame)
        return Schema.fit(frame, **options, detect_sentinels=True, flags=flags)

    def _get_flag_columns(self, frame: Frame) -> list[Any]:
        """Return the names of the columns in which blank is a level, regardless of their values."""
        return []

    def _set_schema(self, schema: Schema) -> None:
        self.schema_, self.n_features_in_ = schema, len(schema.columns)
        for stale_attribute in ("feature_names_in_", "spellings_", "identifiers_"):
            self.__dict__.pop(stale_attribute, None)
        if all(isinstance(name, str) for name in schema.names):
            self.feature_names_in_ = np.array(schema.names, object)

    def _get_required_columns(self) -> list[Column]:
        """Return the columns that a table must have at prediction."""
        optional_names = self.schema_.limit_names
        return [c for c in self.schema_.columns if c.is_used and c.name not in optional_names]

    def _convert_output(self, table: Any) -> Any:
        """Convert `table` for the library in `set_output`; scikit-learn would lose its dtypes."""
        output_config = getattr(self, "_sklearn_output_config", {})
        library = output_config.get("transform", get_config()["transform_output"])
        return convert_output(table, library)

    def _check_fitted(self) -> None:
        if not hasattr(self, "n_features_in_"):  # The full check is slow relative to one row.
            check_is_fitted(self)

    def _open_records(self, X: Any) -> Frame:
        if not self.schema_.has_names:
            raise ValueError(
                f"{type(self).__name__} was fitted without column names, so it does not accept "
                "records. Fit it on a data frame or on records."
            )
        required_columns = self._get_required_columns()
        required_names = [c.name for c in required_columns]
        numeric_names = {c.name for c in required_columns if c.is_used and not c.levels}
        return RecordFrame.from_model_columns(X, self.schema_.names, required_names, numeric_names)

    def _match_columns(self, X: Any, exact: bool) -> tuple[Frame, list[int | None]]:
        """Return the frame of `X`, and each fitted column's index in it."""
        self._check_fitted()
        frame = self._open_records(X) if is_records(X) else open_frame(X)
        return frame, self.schema_.match_columns(frame, type(self).__name__, exact)

    def _read_table(self, X: Any) -> tuple[Frame, list[int | None], Floats]:
        frame, source_indices = self._match_columns(X, exact=False)
        values = self.schema_.read_values(frame, source_indices, getattr(self, "spellings_", None))
        check_new_rows(self.schema_, values, self._get_reference_rows, None)
        return frame, source_indices, values

    def _get_reference_rows(self) -> Floats:
        """Return the training rows that the estimator stores, if any, as a value matrix."""
        return np.empty((0, self.n_features_in_))


def list_required_columns(model: TableEstimator) -> list[Column]:
    """Return the columns that the fitted `model` requires at prediction."""
    return model._get_required_columns()


def copy_with_formats(
    model: Any, formats: Mapping[str, "ColumnFormat"], identifiers: Sequence[str] = ()
) -> Any:
    """Return a shallow copy of `model` with its file's column `formats` and row `identifiers`."""
    result = copy.copy(model)
    result.spellings_, result.identifiers_ = dict(formats), tuple(identifiers)
    return result
