"""Conversion of results for scikit-learn's `set_output` and output column names."""

from collections.abc import Mapping
from typing import Any

import narwhals as nw

from kernfill.tabular.frames.libraries import is_arrow, is_dask_frame, is_instance
from kernfill.tabular.frames.wrappers import unwrap_narwhals


def convert_output(table: Any, library: str) -> Any:
    """Convert `table` so that scikit-learn builds a `library` frame with its dtypes and index."""
    if library == "default":
        return table
    table = unwrap_narwhals(table)
    if is_dask_frame(table):
        return table.compute()
    if isinstance(table, Mapping):
        return [table]
    if library == "pandas" and is_instance(table, "polars", "DataFrame"):
        return table.to_pandas()
    if library == "pandas" and is_arrow(table):
        return table.to_pandas(ignore_metadata=True)  # Metadata could make a column the index.
    return table


def rename_columns(table: Any, names: list[str]) -> Any:
    """Return a table of the same type, with the column names `names`."""
    if is_arrow(table):
        return table.rename_columns(names)
    mapping = dict(zip(table.columns, names, strict=True))
    if is_instance(table, "narwhals", "DataFrame"):
        return table.rename(mapping)
    return nw.from_native(table, eager_only=True).rename(mapping).to_native()
