"""The `plot_fills` function, which plots imputed values next to observed values."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.diagnostics.panel_index import KEYS_DOC, PanelIndex, build_panel_index
from kernfill.impute.constraints.inapplicable import split_markers
from kernfill.tabular.columns import Column
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.frames import open_frame
from kernfill.tabular.schema import ColumnSelector, Schema, resolve_column_indices
from kernfill.tabular.types import Table


@expand_docstring(keys=KEYS_DOC)
def plot_fills(
    table: Table,
    filled: Table | Sequence[Table],
    intervals: tuple[Table, Table] | None = None,
    *,
    columns: ColumnSelector = None,
    group: Any = "auto",
    time: Any = "auto",
) -> Any:
    """Plot each column's imputed values next to its observed values.

    With a time key, numeric columns are drawn as series: those with the most imputed values, one
    for each column before any has a second. Otherwise, or with `time=None`, each column's
    distributions are drawn. Point estimates are expected to vary less than observed values.

    Parameters
    ----------
    table : table
        A pandas, polars or Arrow table, or an array.
    filled : table or list of tables
        An imputed copy of `table`, with the same rows. Or all draws from `sample`: each gets a
        thin line, and in distribution plots a dark line shows their pooled distribution.
    intervals : pair of tables, optional
        The result of the imputer's `intervals`, to draw around the imputed values of a series.
    columns : list of columns, optional
        Draw only these.
    {keys}

    Returns
    -------
    matplotlib.figure.Figure

    Examples
    --------
    >>> import kernfill as kf
    >>> table = kf.datasets.penguins()
    >>> figure = kf.plot_fills(table, kf.KernelImputer().fit_transform(table))
    >>> figure = kf.plot_fills(table, kf.KernelImputer().fit(table).sample(table, m=5))
    """
    from kernfill.diagnostics import plots, series_plots

    frame = open_frame(split_markers(table)[0])
    schema, original_values = Schema.fit(frame)
    imputed_tables = _to_table_list(filled)

    def read_values(imputed_table: Table) -> Floats:
        imputed_frame = open_frame(imputed_table)
        if imputed_frame.row_count != frame.row_count:
            raise ValueError(
                f"The tables have {frame.row_count} and {imputed_frame.row_count} rows. "
                "Give the same rows."
            )
        return schema.match_and_read(imputed_frame, "the first table")

    column_indices = schema.imputable_indices
    if columns is not None:
        selected_columns = resolve_column_indices(columns, frame.names, "columns")
        column_indices = [j for j in selected_columns if j in schema.imputable_indices]
    column_values = collect_imputed_values(
        schema.columns, original_values, map(read_values, imputed_tables), column_indices
    )
    if not column_values:
        raise ValueError(
            "filled imputes no missing value of table. Give the table, then its imputed copy."
        )
    imputed_values = read_values(imputed_tables[0])
    interval_limits = [read_values(limit) for limit in intervals or ()]
    imputed_mask = np.isnan(original_values) & ~np.isnan(imputed_values)
    panel_index = build_panel_index(frame, schema, original_values, group, time)
    numeric_columns = [
        j
        for j in column_indices
        if not (schema.columns[j].levels or j in panel_index.key_columns)
        and imputed_mask[:, j].any()
    ]
    ranked_series = _rank_imputed_series(imputed_mask, numeric_columns, panel_index)
    with plots.create_figure(use_pyplot=True) as figure:
        if not ranked_series:
            plots.plot_imputed_distributions(figure, column_values)
            return figure
        top_series = ranked_series[: series_plots.MAX_SERIES]
        other_draws = [
            [values[rows, j] for j, rows in top_series]
            for values in map(read_values, imputed_tables[1:])
        ]
        plotted_series = [
            series_plots.ImputedSeries(
                schema.columns[j],
                "" if panel_index.group_name is None else panel_index.get_group_label(rows[0]),
                panel_index.times[rows],
                imputed_values[rows, j],
                imputed_mask[rows, j],
                [limit[rows, j] for limit in interval_limits],
                [draw[index] for draw in other_draws],
            )
            for index, (j, rows) in enumerate(top_series)
        ]
        series_plots.plot_imputed_series(figure, plotted_series, len(ranked_series), panel_index)
    return figure


def collect_imputed_values(
    columns: Sequence[Column],
    original_values: Floats,
    imputed_matrices: Iterable[Floats],
    column_indices: Sequence[int],
) -> list[tuple[Column, Floats, Floats]]:
    """Return (column, observed values, imputed values) for each of `column_indices`.

    The imputed values have shape (draws, missing cells). Columns without any are omitted.
    """
    missing_mask = np.isnan(original_values)
    by_draw = [
        [imputed_values[missing_mask[:, j], j] for j in column_indices]
        for imputed_values in imputed_matrices
    ]
    return [
        (columns[j], original_values[~missing_mask[:, j], j], np.array(draws))
        for j, *draws in zip(column_indices, *by_draw, strict=True)
        if not np.isnan(draws).all()
    ]


def _to_table_list(filled: Any) -> Sequence[Table]:
    """Return `filled` as a list of tables. A list of rows counts as one table."""
    if isinstance(filled, list | tuple) and filled and len(np.shape(filled[0])) == 2:
        return filled
    return list(filled) if isinstance(filled, np.ndarray) and filled.ndim == 3 else [filled]


def _rank_imputed_series(
    imputed_mask: Mask, columns: list[int], panel_index: PanelIndex
) -> list[tuple[int, Indices]]:
    """Return the series that have imputed values, as (column index, row indices).

    Each column's series with the most imputed values comes first, then each column's second.
    Without a time key there are no series.
    """
    if panel_index.time_name is None:
        return []
    rows_by_group = [rows[~np.isnan(panel_index.times[rows])] for rows in panel_index.rows_by_group]
    counts = np.array([imputed_mask[rows][:, columns].sum(axis=0) for rows in rows_by_group])
    return [
        (j, rows_by_group[k])
        for group_indices in np.argsort(-counts, axis=0, kind="stable")
        for index, (j, k) in enumerate(zip(columns, group_indices, strict=True))
        if counts[k, index]
    ]
