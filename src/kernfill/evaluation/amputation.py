"""Amputation: masking of observed cells under a chosen missingness mechanism."""

from typing import Any, Literal, get_args

import numpy as np
from scipy.special import ndtri

from kernfill.backend.arrays import Floats, Mask
from kernfill.diagnostics.panel_index import PanelIndex, build_panel_index
from kernfill.evaluation.missing_patterns import (
    cluster_columns,
    sample_pattern_matched_mask,
    sample_run_propensity,
)
from kernfill.impute.constraints.inapplicable import is_marker_name
from kernfill.tabular.columns import Column
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.frames import open_frame
from kernfill.tabular.parameter_checks import check_choice
from kernfill.tabular.sampling import create_rng
from kernfill.tabular.schema import ColumnSelector, Schema, resolve_column_indices
from kernfill.tabular.types import TableT

Mechanism = Literal["mcar", "mar", "mnar", "latent", "blocks", "runs", "own"]
_LOG_ODDS_SLOPE = 2.0  # log odds of missingness per standard deviation of the driver


@expand_docstring()
def ampute(
    table: TableT,
    rate: float = 0.2,
    mechanism: Mechanism = "mcar",
    *,
    columns: ColumnSelector = None,
    group: Any = "auto",
    time: Any = "auto",
    random_state: Any = 0,
) -> TableT:
    """Hide some of a table's observed cells, to test a method on them.

    Parameters
    ----------
    table : table
        A pandas, polars or Arrow table, or an array.
    rate : float, default 0.2
        The fraction of the observed cells to hide.
    mechanism : "mcar", "mar", "mnar", "latent", "blocks", "runs" or "own", default "mcar"
        With "mcar" cells are hidden completely at random. With "mar" the probability increases
        with a column that is not masked, with "mnar" with the value itself, and with "latent"
        with a latent variable of the row. "blocks" hides related columns together, and "runs"
        hides consecutive rows of each column. "own" copies the table's missingness patterns and
        runs to other rows; `rate` is then that of the most affected column.
    columns : list of columns, optional
        The columns to mask. By default identifiers, codes and free text are excluded.
    group, time : column, index level, "auto" or None, default "auto"
        Runs follow the time, or else the row order, within each group. Key columns are excluded,
        and "auto" detects them only under "runs" and "own".
    {random_state}

    Returns
    -------
    table
        A copy of the same type. Integer and boolean columns that cannot hold a missing value
        become nullable, or floats in an array.

    References
    ----------
    Rubin (1976). Inference and missing data. Biometrika 63(3), 581-592.

    Examples
    --------
    >>> import kernfill as kf
    >>> table = kf.datasets.penguins()
    >>> kf.ampute(table, 0.25, columns=["island"])["island"].null_count()
    86
    """
    frame = open_frame(table)
    schema, values = Schema.fit(frame)
    if mechanism not in ("runs", "own"):
        group, time = (None if key == "auto" else key for key in (group, time))
    panel_index = build_panel_index(frame, schema, values, group, time)
    rng = create_rng(random_state)
    maskable_columns = select_maskable_columns(schema, columns, panel_index)
    hidden_mask = generate_mask(schema, values, rate, mechanism, maskable_columns, panel_index, rng)
    return frame.mask_cells(hidden_mask)


def select_maskable_columns(
    schema: Schema, columns: ColumnSelector, panel_index: PanelIndex
) -> list[int]:
    """Return the indices of `columns`, or of all imputable columns except keys and markers."""
    if columns is not None:
        return resolve_column_indices(columns, schema.names, "columns")
    return [
        j
        for j in schema.imputable_indices
        if j not in panel_index.key_columns and not is_marker_name(schema.names[j])
    ]


def generate_mask(
    schema: Schema,
    values: Floats,
    rate: float,
    mechanism: str,
    maskable_columns: list[int],
    panel_index: PanelIndex,
    rng: np.random.Generator,
) -> Mask:
    """Return a mask with the shape of `values` that is True at the observed cells to hide."""
    check_choice("mechanism", mechanism, get_args(Mechanism))
    if not 0 <= rate <= 1:
        raise ValueError(f"rate must be a fraction from 0 to 1, such as 0.2; got {rate!r}.")
    observed_mask = ~np.isnan(values)
    if mechanism == "own":
        return sample_pattern_matched_mask(observed_mask, maskable_columns, rate, panel_index, rng)
    hidden_mask = np.zeros(values.shape, bool)
    if mechanism == "blocks":
        block_ids = cluster_columns(values[:, maskable_columns])
        for block_id in np.unique(block_ids):
            block_columns = np.compress(block_ids == block_id, maskable_columns)
            is_row_hidden = rng.permutation(len(values)) < int(rate * len(values) + rng.random())
            hidden_mask[:, block_columns] = is_row_hidden[:, None]
        return hidden_mask & observed_mask
    driver_columns = [j for j in schema.imputable_indices if j not in maskable_columns]
    if mechanism == "mar" and not driver_columns:
        driver_columns, maskable_columns, rate = _reserve_drivers(
            values, maskable_columns, rate, rng
        )
    latent = rng.normal(size=len(values))
    for j in maskable_columns:
        propensity: Floats = rng.logistic(size=len(values))
        if mechanism == "runs":
            propensity = sample_run_propensity(panel_index, rate, rng)
        elif mechanism == "latent":
            propensity += _LOG_ODDS_SLOPE * latent
        elif mechanism != "mcar":
            driver = j if mechanism == "mnar" else rng.choice(driver_columns)
            scores = _compute_normal_scores(schema.columns[driver], values[:, driver], rng)
            propensity += _LOG_ODDS_SLOPE * scores
        rows = np.flatnonzero(observed_mask[:, j])
        hidden_count = int(rate * len(rows) + rng.random())
        hidden_mask[rows[np.argsort(-propensity[rows])[:hidden_count]], j] = True
    return hidden_mask


def _reserve_drivers(
    values: Floats, columns: list[int], rate: float, rng: np.random.Generator
) -> tuple[list[int], list[int], float]:
    """Split `columns` into the unmasked drivers of "mar" and the columns to mask.

    Also return the rate at which the latter lose `rate` of the observed cells of all `columns`.
    """
    observed_counts = np.count_nonzero(~np.isnan(values), axis=0)
    ranked_columns = sorted(
        rng.permutation(columns).tolist(),
        key=lambda j: (-observed_counts[j], -min(len(np.unique(values[:, j])), 10)),
    )
    driver_count = max(1, int(len(columns) * min(0.2, (1 - rate) / 2)))
    driver_columns = ranked_columns[:driver_count]
    masked_columns = [j for j in columns if j not in driver_columns]
    if masked_columns:
        rate = rate * observed_counts[columns].sum() / observed_counts[masked_columns].sum()
    if not masked_columns or rate > 1:
        raise ValueError(
            "The mechanism 'mar' leaves at least one column unmasked, and the others have too "
            "few observed cells for this rate. Lower rate, or add columns."
        )
    return driver_columns, masked_columns, rate


def _compute_normal_scores(column: Column, cells: Floats, rng: np.random.Generator) -> Floats:
    """Return normal scores, with 0 where missing. Nominal categories get a random order."""
    observed_mask = ~np.isnan(cells)
    observed_values = cells[observed_mask]
    if column.levels and column.column_type != "ordered":
        level_ranks = rng.permutation(len(column.levels))
        observed_values = level_ranks[observed_values.astype(np.intp)].astype(float)
    _, inverse, counts = np.unique(observed_values, return_inverse=True, return_counts=True)
    quantile_levels = (np.cumsum(counts) - counts / 2) / len(observed_values)
    scores = np.zeros(len(cells))
    scores[observed_mask] = ndtri(quantile_levels)[inverse]
    return scores
