"""Errors for containers that are not in-memory tables, with the conversion to suggest."""

from collections.abc import Iterator
from typing import Any

# Keyed by top-level package and base class name, so that none of these libraries is imported.
_CONVERSIONS = {
    ("polars", "LazyFrame"): ".collect()",
    ("narwhals", "LazyFrame"): ".collect()",
    ("pandas", "Series"): ".to_frame()",
    ("polars", "Series"): ".to_frame()",
    ("narwhals", "Series"): ".to_frame()",
    ("dask", "Series"): ".to_frame()",
    ("pandas", "TextFileReader"): "pandas.concat(table)",
    ("pyarrow", "Dataset"): ".to_table()",
    ("pyarrow", "Scanner"): ".to_table()",
    ("pyarrow", "RecordBatchReader"): ".read_all()",
    ("pyarrow", "RecordBatchFileReader"): ".read_all()",
    ("pyarrow", "ParquetFile"): ".read()",
    ("pyarrow", "ParquetDataset"): ".read()",
    ("pyarrow", "StructArray"): "pyarrow.Table.from_struct_array(table)",
    ("pyarrow", "Array"): "pyarrow.table({'name': table})",
    ("pyarrow", "ChunkedArray"): "pyarrow.table({'name': table})",
    ("xarray", "Dataset"): ".to_dataframe()",
    ("xarray", "DataTree"): ".to_dataset().to_dataframe()",
    ("duckdb", "DuckDBPyRelation"): ".df() or .pl()",
    ("duckdb", "DuckDBPyConnection"): ".df() or .pl()",
    ("pyspark", "DataFrame"): ".toPandas()",
    ("modin", "DataFrame"): ".modin.to_pandas()",
    ("cudf", "DataFrame"): ".to_pandas()",
}


def find_conversion(table: Any) -> str | None:
    """Return the call that converts `table` to a supported type, or None if none is known."""
    for base in type(table).__mro__:
        package = base.__module__.partition(".")[0].lstrip("_")
        if conversion := _CONVERSIONS.get((package, base.__name__)):
            return conversion
    if hasattr(type(table), "__arrow_c_stream__"):
        return "pyarrow.table(table)"
    if getattr(getattr(table, "dtype", None), "names", None):  # a structured array
        return "pandas.DataFrame(table)"
    if isinstance(table, Iterator):
        return "list(table) if it yields rows, or by concatenating the frames that it yields"
    return None


def reject_unsupported(table: Any) -> None:
    """Raise TypeError if `table` needs a conversion."""
    if conversion := find_conversion(table):
        raise TypeError(
            f"The table is a {type(table).__name__}, which kernfill does not support. Convert it "
            f"with {conversion}."
        )
