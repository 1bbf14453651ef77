"""Summaries of missing values by run in time and by group."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kernfill.backend.arrays import Indices, Mask
from kernfill.diagnostics.panel_index import PanelIndex
from kernfill.tabular.results import ResultTable

_MIN_RUN_LENGTH_RATIO = 2.0  # mean run length over that expected at random
_MIN_MISSING_COUNT = 10  # Fewer missing values may be adjacent by chance.


def summarise_runs(
    missing_mask: Mask, names: Sequence[Any], incomplete_columns: Indices, panel_index: PanelIndex
) -> ResultTable:
    """Tabulate the missing runs of `incomplete_columns`, with the mean length under MCAR."""
    row_count = len(missing_mask)
    adjacent_pair_count = row_count - panel_index.is_group_start.sum()
    ordered_pair_count = max(row_count * (row_count - 1), 1)
    records = []
    for j in incomplete_columns.tolist():
        lengths = panel_index.compute_run_lengths(missing_mask[:, j])
        count = int(lengths.sum())
        expected_missing_pairs = adjacent_pair_count * count * (count - 1) / ordered_pair_count
        expected_length = float(count / (count - expected_missing_pairs))
        mean_length = count / len(lengths)
        records.append((names[j], len(lengths), mean_length, int(lengths.max()), expected_length))
    return ResultTable.from_rows(["column", "runs", "mean", "longest", "mean_by_chance"], records)


def has_long_runs(runs: ResultTable) -> bool:
    """Return whether any column's missing runs are clearly longer than expected at random."""
    return any(
        row["mean"] > _MIN_RUN_LENGTH_RATIO * row["mean_by_chance"]
        and row["runs"] * row["mean"] >= _MIN_MISSING_COUNT
        for row in runs
    )


def summarise_groups(
    missing_mask: Mask, names: Sequence[Any], panel_index: PanelIndex
) -> ResultTable:
    """Tabulate the incomplete groups by descending missing fraction, with their empty columns."""
    columns = ["group", "rows", "gaps", "share", "wholly_missing"]
    if panel_index.group_name is None:
        return ResultTable.from_rows(columns, [])
    group_starts = np.flatnonzero(panel_index.is_group_start)
    group_sizes = np.diff(group_starts, append=len(missing_mask))
    sorted_mask = missing_mask[panel_index.sort_order]
    missing_counts = np.add.reduceat(sorted_mask, group_starts, dtype=np.intp)
    totals = missing_counts.sum(axis=1)
    fractions = totals / group_sizes / max(len(names) - len(panel_index.key_columns), 1)
    records = [
        (
            panel_index.get_group_label(panel_index.sort_order[group_starts[k]]),
            int(group_sizes[k]),
            int(totals[k]),
            min(float(fractions[k]), 1.0),
            tuple(names[j] for j in np.flatnonzero(missing_counts[k] == group_sizes[k]).tolist()),
        )
        for k in np.argsort(-fractions, kind="stable")[: np.count_nonzero(totals)]
    ]
    return ResultTable.from_rows(columns, records)
