"""Warn of survey skip patterns, and suggest the `only_if` that leaves those values missing."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats, Mask
from kernfill.tabular.columns import Column
from kernfill.tabular.data_warnings import AdviceWarning, warn_at_caller
from kernfill.tabular.formatting import format_items

_MAX_P_VALUE = 0.05  # A level that is all-missing with a higher probability counts as applicable.
_MAX_BYPASS_FRACTION = 0.1  # of rows in which a column is observed but its filter column is missing


def warn_of_skip_patterns(
    columns: Sequence[Column], values: Floats, filter_columns: Mapping[int, int]
) -> None:
    """Warn once of all columns that are never observed at some level of their filter column."""
    only_if = {}
    leave: list[Any] = []
    arguments = []
    for j, filter_index in sorted(filter_columns.items()):
        filter_column, name = columns[filter_index], columns[j].name
        filter_cells, missing = values[:, filter_index], np.isnan(values[:, j])
        # A filter column that stays missing matches no row, which would exclude observed rows.
        bypass_fraction = (np.isnan(filter_cells) & ~missing).mean()
        if filter_index in filter_columns and bypass_fraction > _MAX_BYPASS_FRACTION:
            continue
        if not (levels := _find_applicable_levels(filter_column, filter_cells, missing)):
            continue
        only_if[name] = {filter_column.name: levels}
        arguments += ["--only-if", f"{name}:{filter_column.name}={','.join(map(str, levels))}"]
        # If a filter column with one level were imputed, it would match every row.
        if len(filter_column.levels) == 1 and filter_column.name not in leave:
            leave.append(filter_column.name)
            arguments += ["--leave", str(filter_column.name)]
    if not only_if:
        return
    filter_names = dict.fromkeys(name for condition in only_if.values() for name in condition)
    advice = AdviceWarning.from_finding(
        f"The values in {format_items(list(only_if))} may be structurally missing, since none is "
        f"observed at some level of {format_items(list(filter_names))}. To impute them only where "
        "they apply, add",
        f"only_if={only_if!r}, leave={leave!r}" if leave else f"only_if={only_if!r}",
        arguments,
    )
    warn_at_caller(advice)


def _find_applicable_levels(filter_column: Column, cells: Floats, missing_mask: Mask) -> list[Any]:
    """List the levels at which the dependent column applies, or none if that is all of several."""
    observed_mask = ~np.isnan(cells)
    codes, inverse, counts = np.unique(
        cells[observed_mask], return_inverse=True, return_counts=True
    )
    observed_counts = np.bincount(inverse, ~missing_mask[observed_mask], len(codes))
    missing_where_applicable = missing_mask[observed_mask][observed_counts[inverse] > 0]
    missing_rate = (missing_where_applicable.sum() + 1) / (len(missing_where_applicable) + 2)
    applicable_codes = codes[(observed_counts > 0) | (missing_rate**counts > _MAX_P_VALUE)]
    if len(applicable_codes) == len(codes) > 1:
        return []
    return filter_column.get_labels(applicable_codes)
