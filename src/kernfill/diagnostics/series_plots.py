"""Plots of time series with their imputed values and prediction intervals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from kernfill.backend.arrays import Floats, Mask
from kernfill.diagnostics.panel_index import PanelIndex
from kernfill.diagnostics.plots import MISSING_COLOUR, truncate_label
from kernfill.tabular.columns import Column

MAX_SERIES = 6  # stacked panels that stay legible
_MAX_MARKERS = 150  # A longer series is drawn without markers.
_LINE_COLOUR = "#66788c"


class ImputedSeries(NamedTuple):
    """One column of one group, sorted by time."""

    column: Column
    group_label: str
    times: Floats
    values: Floats
    imputed_mask: Mask
    interval_limits: Sequence[Floats]  # (lower, upper), or empty
    other_draws: Sequence[Floats]


def plot_imputed_series(
    figure: Figure,
    plotted_series: Sequence[ImputedSeries],
    total_count: int,
    panel_index: PanelIndex,
) -> None:
    """Draw one panel per series. `total_count` is the number of series with imputed values."""
    figure.set_size_inches(9, 0.8 + 1.5 * len(plotted_series))
    title = "Observed (grey) and imputed values (red)"
    if plotted_series[0].interval_limits:
        title += ", with intervals"
    if len(plotted_series) < total_count:
        title += f": {len(plotted_series)} of {total_count:,} series"
    figure.suptitle(title)
    panels = figure.subplots(len(plotted_series), squeeze=False)[:, 0]
    for axes, series in zip(panels, plotted_series, strict=True):
        panel_title = truncate_label(series.column.name, 40)
        if series.group_label:
            panel_title += f", {truncate_label(series.group_label, 40)}"
        axes.set_title(panel_title, fontsize=9, loc="left")
        _draw_series(axes, series, panel_index.is_datetime)
        if panel_index.is_datetime:
            axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
        else:
            has_integer_times = not (series.times % 1).any()
            locator = MaxNLocator(integer=has_integer_times, steps=[1, 2, 5, 10])
            axes.xaxis.set_major_locator(locator)
            axes.ticklabel_format(axis="x", useOffset=False)
    panels[-1].set_xlabel(truncate_label(panel_index.time_name, 40), parse_math=False)


def _draw_series(axes: Axes, series: ImputedSeries, is_datetime: bool) -> None:
    times = _to_axis_values(series.times, is_datetime)
    is_date_column = series.column.column_type == "date"

    def select_values(row_mask: Mask, values: Floats = series.values) -> Any:
        return _to_axis_values(np.where(row_mask, values, np.nan), is_date_column)

    # Extend each imputed run to its observed neighbours, so that a single value is visible too.
    dilated_mask = np.convolve(series.imputed_mask, [1, 1, 1])[1:-1] > 0
    if series.interval_limits:
        lower, upper = (select_values(dilated_mask, limit) for limit in series.interval_limits)
        axes.fill_between(
            times, lower, upper, where=dilated_mask, color=MISSING_COLOUR, alpha=0.2, linewidth=0
        )
    markers: dict[str, Any] = {"marker": ".", "markersize": 5 if len(times) <= _MAX_MARKERS else 0}
    width, alpha = (0.6, 0.35) if series.other_draws else (0.9, None)
    for draw in (series.values, *series.other_draws):
        values = select_values(dilated_mask, draw)
        axes.plot(times, values, color=MISSING_COLOUR, linewidth=width, alpha=alpha)
    observed = select_values(~series.imputed_mask)
    axes.plot(times, observed, color=_LINE_COLOUR, linewidth=0.9, **markers)
    if not series.other_draws:
        imputed = select_values(series.imputed_mask)
        axes.plot(times, imputed, color=MISSING_COLOUR, linestyle="", **markers)


def _to_axis_values(cells: Floats, is_datetime: bool) -> Any:
    return (cells * 1000).astype("datetime64[ms]") if is_datetime else cells
