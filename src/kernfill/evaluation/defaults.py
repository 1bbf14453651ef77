"""The automatic choices of `compare`: the row subsample and the missingness mechanism."""

import math

import numpy as np

from kernfill.backend.arrays import Floats, Indices
from kernfill.diagnostics.panel_index import PanelIndex
from kernfill.evaluation.amputation import Mechanism

_MIN_INCOMPLETE_ROWS = 20  # Fewer rows do not represent the table's missingness patterns.
_MIN_BLOCK_ROWS = 500  # rows sampled from a long series, to cover entire gaps and seasons
MECHANISM_DESCRIPTIONS = {
    "mcar": "completely at random",
    "mar": "depending on the values of other columns",
    "mnar": "depending on their own values",
    "latent": "depending on a latent variable of their rows",
    "blocks": "in blocks of related columns",
    "runs": "in runs",
    "own": "by copying the table's own missingness patterns and runs; the rate is that of the "
    "most affected column",
}


def choose_default_mechanism(
    values: Floats, maskable_columns: list[int], has_selected_columns: bool
) -> Mechanism:
    """Return "own" if enough rows are incomplete, and otherwise "mcar".

    With `has_selected_columns`, "own" also requires every maskable column to be incomplete.
    """
    missing_mask = np.isnan(values[:, maskable_columns])
    is_incomplete = missing_mask.any(axis=0) & ~missing_mask.all(axis=0)
    has_enough_rows = missing_mask[:, is_incomplete].any(axis=1).sum() >= _MIN_INCOMPLETE_ROWS
    is_representative = has_enough_rows and (is_incomplete.all() or not has_selected_columns)
    return "own" if is_representative else "mcar"


def sample_rows(
    panel_index: PanelIndex, max_rows: int, rng: np.random.Generator
) -> tuple[Indices, str]:
    """Return `max_rows` row indices and a description of the sample.

    With a group or time key, the sample consists of contiguous blocks within groups.
    """
    if panel_index.group_name is None and panel_index.time_name is None:
        return np.sort(rng.permutation(len(panel_index.sort_order))[:max_rows]), "random rows"
    rows_by_group = panel_index.rows_by_group
    relative_offset = rng.random()
    block_length = max(math.ceil(max_rows / len(rows_by_group)), _MIN_BLOCK_ROWS)
    blocks = []
    for k in rng.permutation(len(rows_by_group)):
        start = int(relative_offset * max(len(rows_by_group[k]) - block_length, 0))
        blocks.append(rows_by_group[k][start : start + block_length])
    return np.sort(np.concatenate(blocks)[:max_rows]), "contiguous rows"
