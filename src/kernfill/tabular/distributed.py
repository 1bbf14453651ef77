"""Dask support: fit on a sample collected in the client, and apply the model to each partition."""

import copy
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

import numpy as np
from sklearn.utils.validation import check_is_fitted

from kernfill.tabular.block_sampling import ContiguousBlockSampler
from kernfill.tabular.data_warnings import DataWarning
from kernfill.tabular.frames.libraries import is_dask_frame
from kernfill.tabular.row_pairing import map_paired_rows

MethodT = TypeVar("MethodT", bound=Callable[..., Any])
MAX_COLLECTED_ROWS = 200_000  # bounds the client's memory use during a fit


def collect_sample(
    X: Any, *aligned: Any, options: Mapping[str, Any] | None = None
) -> tuple[Any, ...]:
    """Collect a row sample of the Dask frame `X` in pandas, with the same rows of each `aligned`.

    Other inputs are returned unchanged. If an imputer's `options` imply a group or time key, the
    sample consists of contiguous blocks.
    """
    if not is_dask_frame(X):
        return X, *aligned
    if not all(collection is None or hasattr(collection, "npartitions") for collection in aligned):
        raise TypeError(
            "With a Dask frame, give y, weights and groups as Dask series with the same rows."
        )
    temporary_names = {k: f"__aligned_{k}" for k, value in enumerate(aligned) if value is not None}
    if temporary_names:
        columns = [_convert_to_series(aligned[k]) for k in temporary_names]
        join = functools.partial(_assign_columns, list(temporary_names.values()))
        meta = join(X._meta, *(column._meta for column in columns))
        joined, row_count = map_paired_rows(join, X, columns, meta)
    else:
        joined, row_count = X, len(X)
    if row_count > MAX_COLLECTED_ROWS:
        joined = _sample_rows(joined, MAX_COLLECTED_ROWS / row_count, options)
        if temporary_names:
            warnings.warn(
                f"Training on about {MAX_COLLECTED_ROWS:,} random rows of the {row_count:,}. "
                "To use all, call .compute() first.",
                DataWarning,
                stacklevel=3,
            )
    sample = joined.compute()
    series = {k: sample[name] for k, name in temporary_names.items()}
    return sample[list(X.columns)], *(series.get(k) for k in range(len(aligned)))


def _convert_to_series(collection: Any) -> Any:
    """Convert a Dask series, or a Dask array or frame with one column, to a Dask series."""
    import dask.dataframe as dd

    if not hasattr(collection, "divisions"):
        collection = dd.from_dask_array(collection)
    if collection.ndim == 1:
        return collection
    if len(collection.columns) != 1:
        raise ValueError(
            "y, sample_weight and groups must each have one column, but one has "
            f"{len(collection.columns)}. Select a single column."
        )
    return collection[collection.columns[0]]


def _assign_columns(names: list[str], partition: Any, *columns: Any) -> Any:
    """Assign `columns` by position. A series would align on its index, which may not be unique."""
    return partition.assign(**{name: c.array for name, c in zip(names, columns, strict=True)})


def compute_lazy_values(*values: Any) -> tuple[Any, ...]:
    """Return `values`, with any Dask collections among them computed as series in one pass."""
    if not any(hasattr(value, "npartitions") for value in values):
        return values
    import dask

    series = [
        _convert_to_series(value) if hasattr(value, "npartitions") else value for value in values
    ]
    return tuple(dask.compute(*series, traverse=False))


def _sample_rows(X: Any, fraction: float, options: Mapping[str, Any] | None) -> Any:
    sampler = None
    if options:
        first_rows = X.partitions[0].compute()[:MAX_COLLECTED_ROWS]
        if len(first_rows):
            sampler = ContiguousBlockSampler.from_options(first_rows, options, MAX_COLLECTED_ROWS)
    if sampler is None:
        return X.sample(frac=fraction, random_state=0)
    lengths = X.map_partitions(len).compute().to_numpy()
    starts = (np.cumsum(lengths) - lengths).tolist()

    def sample_partition(partition: Any, partition_info: Any = None) -> Any:
        if not len(partition):
            return partition
        start_row = starts[partition_info["number"]]
        return partition[sampler.select_rows(partition, start_row, fraction, 0.0)]

    return X.map_partitions(sample_partition, meta=X._meta)


def apply_by_partition(model: Any, method: str, X: Any, *aligned: Any, **options: Any) -> Any:
    """Apply `model.method(X, ...)` lazily. The model is one task key, sent once to each worker."""
    import dask
    import dask.dataframe as dd

    check_is_fitted(model)
    if not all(map(is_dask_frame, aligned)):
        raise TypeError("With a Dask frame, give where as a Dask frame with the same rows.")
    snapshot = copy.copy(model)  # A later fit does not affect the copy.
    # Partitions stay pandas frames, whatever `set_output` or a worker's configuration says.
    snapshot._sklearn_output_config = {"transform": "default"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # Dask's placeholder rows have unseen levels.
        placeholder_rows = _build_placeholder_rows(X, model)
        meta = _apply_method(placeholder_rows, snapshot, method, None, **options)[:0]
    if method == "transform":  # Imputation can add categories to a partition.
        meta = dd.utils.clear_known_categories(meta)
    arguments = dask.delayed(snapshot, traverse=False), method, _MetaWrapper(meta)
    if aligned:
        result = map_paired_rows(_apply_with_mask, X, aligned, meta, *arguments)[0]
    else:
        result = dd.map_partitions(
            _apply_method, X, *arguments, meta=meta, enforce_metadata=False, **options
        )
    return model._convert_output(result) if method == "transform" else result


def _apply_with_mask(
    partition: Any, where: Any, model: Any, method: str, meta: "_MetaWrapper"
) -> Any:
    return _apply_method(partition, model, method, meta, where)


def _build_placeholder_rows(X: Any, model: Any) -> Any:
    """Return Dask's placeholder rows, with None in text columns that hold numbers or dates."""
    rows = X._meta_nonempty.copy()
    for column in model.schema_.columns if hasattr(model, "schema_") else ():
        needs_parsing = column.template or column.name == getattr(model, "time_", None)
        if needs_parsing and column.name in rows and rows[column.name].dtype.kind in "OU":
            rows.loc[:, column.name] = None
    return rows


class _MetaWrapper:
    """An empty result, wrapped so that Dask does not treat it as a frame to align."""

    def __init__(self, empty: Any) -> None:
        self.empty = empty


def _apply_method(
    partition: Any,
    model: Any,
    method: str,
    meta: _MetaWrapper | None,
    *aligned: Any,
    **options: Any,
) -> Any:
    import pandas as pd

    if meta and not len(partition):
        return meta.empty
    result = getattr(model, method)(partition, *aligned, **options)
    if isinstance(result, tuple):
        return pd.DataFrame(dict(zip(("low", "high"), result, strict=True)), partition.index)
    if not isinstance(result, np.ndarray):
        return result
    if result.ndim == 1:
        return pd.Series(result, partition.index, name=method)
    names = model.classes_ if hasattr(model, "classes_") else model.get_feature_names_out()
    return pd.DataFrame(result, partition.index, names)


def dispatch_dask(method: MethodT) -> MethodT:
    """Decorate `method(model, X)` so that a Dask frame `X` gives a lazy result."""

    @functools.wraps(method)
    def dispatch_call(model: Any, X: Any) -> Any:
        if is_dask_frame(X):
            return apply_by_partition(model, method.__name__, X)
        return method(model, X)

    return cast(MethodT, dispatch_call)
