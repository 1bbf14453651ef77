"""Marker columns, which mark some missing values of a table as not applicable.

`read_table` adds one for each column with such cells. Imputers remove the markers on entry, so they
are in neither the schema nor the output, and any fitted imputer takes a table with or without them.
"""

from typing import Any

from kernfill.backend.arrays import Mask
from kernfill.tabular.frames import open_frame
from kernfill.tabular.frames.libraries import is_arrow, is_instance

_SUFFIX = " <n/a>"


def get_marker_name(name: str) -> str:
    """Return the name of the boolean column that is true where column `name` does not apply."""
    return name + _SUFFIX


def is_marker_name(name: Any) -> bool:
    return isinstance(name, str) and name.endswith(_SUFFIX)


def split_markers(X: Any) -> tuple[Any, dict[str, Mask]]:
    """Return `X` without its marker columns, and their masks by the name of the marked column."""
    if is_arrow(X):
        names = X.column_names
    elif any(is_instance(X, module, "DataFrame") for module in ("pandas", "polars", "narwhals")):
        names = list(X.columns)
    else:
        return X, {}
    candidates = [name for name in names if is_marker_name(name)]
    if not candidates:
        return X, {}
    frame = open_frame(X)
    markers = {
        name.removesuffix(_SUFFIX): cells.map_labels(cells.labels) == 1
        for name in candidates
        if (cells := frame.read_cells(names.index(name))).storage == "boolean"
    }
    marker_names = set(map(get_marker_name, markers))
    data_indices = [index for index, name in enumerate(names) if name not in marker_names]
    return frame.select_subset(slice(None), data_indices), markers
