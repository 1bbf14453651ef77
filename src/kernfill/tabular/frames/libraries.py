"""Detection of a table's library without importing it.

The tests in `narwhals.dependencies` are not used, since they warn when given a narwhals frame.
"""

import sys
from typing import Any


def is_instance(table: Any, module: str, *class_names: str) -> bool:
    """Test whether `table` has one of `class_names` in `module`. False if that is not loaded."""
    loaded_module = sys.modules.get(module)
    return isinstance(table, tuple(getattr(loaded_module, name, ()) for name in class_names))


def is_arrow(table: Any) -> bool:
    """Test whether `table` is an Arrow table or record batch."""
    return is_instance(table, "pyarrow", "Table", "RecordBatch")


def is_dask_frame(table: Any) -> bool:
    return is_instance(table, "dask.dataframe", "DataFrame")
