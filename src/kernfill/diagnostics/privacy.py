"""Disclosure control: the values that HTML pages, plots and printed output must not show."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.tabular.columns import Column
from kernfill.tabular.name_heuristics import ColumnName
from kernfill.tabular.schema import Schema

_MIN_LEVEL_COUNT = 5  # A rarer category may be one person's free-text answer.


def find_private_columns(schema: Schema, group: Any) -> set[Any]:
    """Return the names of the columns whose values are never shown, even if categorical."""
    identifying_columns = (
        c.name for c in schema.columns if c.levels and ColumnName.from_name(c.name).is_identifier
    )
    private_columns = {*schema.private_names, *identifying_columns}
    return private_columns if group is None else private_columns | {group}


def exclude_private_columns(
    columns: Sequence[Column], private_columns: Collection[Any]
) -> list[Column]:
    """Return `columns` with `private_columns` marked as ignored, for hints that quote values."""
    return [
        replace(c, column_type="ignored", levels=()) if c.name in private_columns else c
        for c in columns
    ]


def mask_rare_levels(column: Column, observed: Floats) -> Column:
    """Rename to "(rare)" each category with under `_MIN_LEVEL_COUNT` values in `observed`."""
    if not column.levels:
        return column
    counts = np.bincount(observed[observed >= 0].astype(np.intp), minlength=len(column.levels))
    pairs = zip(column.levels, counts >= _MIN_LEVEL_COUNT, strict=True)
    levels = tuple(level if is_common else "(rare)" for level, is_common in pairs)
    return replace(column, levels=levels)
