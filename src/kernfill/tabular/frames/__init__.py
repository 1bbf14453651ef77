"""Adapters that give all supported table libraries the `Frame` interface."""

from collections import Counter
from functools import partial
from typing import Any

import numpy as np

from kernfill.tabular.frames.arrays import ArrayFrame, MaskedFrame
from kernfill.tabular.frames.base import Frame
from kernfill.tabular.frames.columnar import ColumnarFrame
from kernfill.tabular.frames.libraries import is_arrow, is_dask_frame, is_instance
from kernfill.tabular.frames.records import RecordFrame, is_records
from kernfill.tabular.frames.unsupported import reject_unsupported
from kernfill.tabular.frames.wrappers import (
    WrappedFrame,
    wrap_as_dask_array,
    wrap_as_data_array,
    wrap_as_narwhals,
)

__all__ = ["Frame", "open_frame", "reject_duplicate_names"]


def open_frame(table: Any) -> Frame:
    """Wrap a pandas, polars, Arrow or NumPy table, or records, and check its shape and names."""
    frame = _create_adapter(table)
    if not frame.row_count:
        raise ValueError("The table has no rows. At least one is required.")
    if not frame.names:
        raise ValueError(
            f"The table has 0 feature(s) (shape=({frame.row_count}, 0)) "
            "while a minimum of 1 is required."
        )
    reject_duplicate_names(frame.names)
    return frame


def _create_adapter(table: Any) -> Frame:
    if is_instance(table, "pandas", "DataFrame"):
        from kernfill.tabular.frames.pandas import PandasFrame

        return PandasFrame(table)
    if is_arrow(table):
        from kernfill.tabular.frames.arrow import ArrowFrame

        reject_duplicate_names(table.schema.names)
        return ArrowFrame(table)
    if is_instance(table, "polars", "DataFrame"):
        return ColumnarFrame(table)
    if is_instance(table, "narwhals", "DataFrame"):
        return WrappedFrame(_create_adapter(table.to_native()), partial(wrap_as_narwhals, table))
    if is_dask_frame(table):
        raise TypeError(
            "Only fit, transform and predict accept a Dask frame. Call .compute() first."
        )
    if is_instance(table, "xarray", "DataArray"):
        return WrappedFrame(ArrayFrame(table), partial(wrap_as_data_array, table))
    if is_instance(table, "dask.array", "Array"):
        return WrappedFrame(ArrayFrame(table), partial(wrap_as_dask_array, table))
    if is_records(table):
        return RecordFrame(table)
    reject_unsupported(table)
    if isinstance(table, list) and not table:
        raise ValueError("The table has no rows. At least one is required.")
    if np.ma.isMaskedArray(table):
        return MaskedFrame(table)
    return ArrayFrame(table)


def reject_duplicate_names(names: list[Any]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}. Column names must be unique.")
