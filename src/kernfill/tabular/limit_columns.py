"""Columns such as "lead <", which hold the detection limits of another column's censored cells."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.tabular.cells import NUMERIC_STORAGE_TYPES
from kernfill.tabular.frames import Frame

CENSORING_SIGNS = ("<", ">")


def format_limit_name(name: Any, sign: str) -> str:
    """Return the name of the column that stores the 0.5 of a cell "<0.5" in the column `name`."""
    return f"{name} {sign}"


def find_limit_columns(names: Sequence[Hashable]) -> list[Any]:
    """Return those of `names` that are the detection limit columns of another column."""
    limit_names = {format_limit_name(name, sign) for name in names for sign in CENSORING_SIGNS}
    return [name for name in names if name in limit_names]


def read_limits(frame: Frame, name: Hashable, sign: str) -> Floats:
    """Return each row's detection limit for the column `name` and `sign`, or NaN if it has none."""
    limit_name = format_limit_name(name, sign)
    cells = frame.read_cells(frame.names.index(limit_name)) if limit_name in frame.names else None
    if cells is None or cells.missing_mask.all():
        return np.full(frame.row_count, np.nan)
    if cells.storage not in NUMERIC_STORAGE_TYPES:
        raise ValueError(
            f"Column {limit_name!r} is named as a detection limit column, so it must contain "
            "numbers."
        )
    return np.asarray(cells.values, float)
