"""Matplotlib plots of missingness, method errors and imputed distributions."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.colors import LinearSegmentedColormap, LogNorm, PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from rich.cells import cell_len

from kernfill.backend.arrays import Floats, Mask
from kernfill.tabular.columns import Column
from kernfill.tabular.formatting import format_value

ErrorsByRate = Mapping[float, Mapping[str, Sequence[float]]]  # by rate, then by method
# (column, observed or true values, imputed values)
ColumnValues = Sequence[tuple[Column, Floats, Floats]]
OBSERVED_COLOUR, MISSING_COLOUR = "#d9e1ea", "#d1495b"
_MAX_TICK_LABELS = 36  # labels that stay legible on one axis
MAX_PLOT_ROWS = 200  # in a plot with one row per table column or term
_ROW_HEIGHT_INCHES = 0.19
MAX_PANELS = 12  # panels that stay legible in one figure
_MAX_LEVELS = 8  # on one axis of a panel
_MISSING_COLORMAP = LinearSegmentedColormap.from_list("gaps", [OBSERVED_COLOUR, MISSING_COLOUR])
_FALLBACK_FONTS = (
    "Noto Sans CJK JP",
    "Noto Sans CJK SC",
    "Microsoft YaHei",
    "Arial Unicode MS",
    "Nirmala UI",
)


@functools.cache
def _find_fonts() -> list[str]:
    installed = set(font_manager.get_font_names())
    return ["sans-serif", *(name for name in _FALLBACK_FONTS if name in installed)]


@contextlib.contextmanager
def create_figure(use_pyplot: bool) -> Iterator[Figure]:
    """Yield a figure with math text disabled. With `use_pyplot`, pyplot manages and shows it."""
    style: Any = {
        "text.parse_math": False,
        "text.usetex": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "0",
        "font.family": _find_fonts(),
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    with mpl.rc_context(style):
        if use_pyplot:
            from matplotlib import pyplot

            yield pyplot.figure(layout="constrained")
        else:
            yield Figure(layout="constrained")


def truncate_label(name: Any, max_length: int = 24) -> str:
    text = format_value(name)
    max_length = min(max_length, max(10, max_length * len(text) // max(1, cell_len(text))))
    return text if len(text) <= max_length else f"{text[: max_length - 7]}…{text[-6:]}"


def _set_tick_labels(axis: Axis, names: Sequence[Any], **style: Any) -> None:
    step = math.ceil(len(names) / _MAX_TICK_LABELS) or 1
    labels = map(truncate_label, names[::step])
    axis.set_ticks(range(0, len(names), step), labels, parse_math=False, **style)


def _label_column_axis(axes: Axes, names: Sequence[Any]) -> None:
    """Label the y axis with the first `MAX_PLOT_ROWS` names."""
    labels = [truncate_label(name, 40) for name in names[:MAX_PLOT_ROWS]]
    axes.set_yticks(range(len(labels)), labels, parse_math=False)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.hlines(np.arange(1, len(labels)) - 0.5, *axes.get_xlim(), color="white", linewidth=1.5)
    axes.spines[:].set_visible(False)


def _format_title(title: str, shown_count: int, column_count: int) -> str:
    """Append a note to `title` if the plot shows only some of the columns."""
    if shown_count == column_count:
        return title
    return f"{title} (the first {shown_count} of {column_count:,} columns)"


def plot_missing_matrix(
    figure: Figure, bin_fractions: Floats, names: Sequence[Any], fractions: Floats, row_count: int
) -> None:
    """Draw a heatmap of the missing fraction, by column and by bin of consecutive rows."""
    shown_count = min(len(names), MAX_PLOT_ROWS)
    figure.set_size_inches(9, 1 + _ROW_HEIGHT_INCHES * shown_count)
    axes = figure.subplots()
    extent = 0, row_count, shown_count - 0.5, -0.5
    norm = PowerNorm(0.5, 0, 1)  # keeps a single missing value visible in a large bin
    image = bin_fractions.T[:shown_count]
    axes.imshow(image, _MISSING_COLORMAP, norm, aspect="auto", interpolation="none", extent=extent)
    _label_column_axis(axes, names)
    axes.set(title=_format_title("Missing values (red)", shown_count, len(names)), xlabel="row")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    right_axis = axes.secondary_yaxis("right")
    labels = ["<0.1%" if 0 < f < 1e-3 else f"{f:.1%}" for f in fractions[:shown_count]]
    right_axis.set_ticks(range(shown_count), labels)
    right_axis.tick_params(length=0)
    right_axis.spines[:].set_visible(False)


def plot_missing_patterns(
    figure: Figure, patterns: Mask, counts: Sequence[int], names: Sequence[Any]
) -> None:
    """Draw a grid of columns by missingness patterns, under a bar chart of their row `counts`."""
    shown_count = min(len(names), MAX_PLOT_ROWS)
    figure.set_size_inches(9, 1.5 + _ROW_HEIGHT_INCHES * shown_count)
    height_ratios = [1, _ROW_HEIGHT_INCHES * shown_count]
    bar_axes, grid_axes = figure.subplots(2, sharex=True, height_ratios=height_ratios)
    edges = np.arange(len(counts) + 1) - 0.5, np.arange(shown_count + 1) - 0.5
    grid_axes.pcolormesh(
        *edges, patterns.T[:shown_count], cmap=_MISSING_COLORMAP, vmin=0, vmax=1, edgecolors="white"
    )
    grid_axes.set(xticks=[], xlim=edges[0][[0, -1]])
    bars = bar_axes.bar(range(len(counts)), counts, color="#66788c")
    bar_axes.bar_label(bars, fmt="{:,.0f}", padding=2, fontsize=7.5)
    _label_column_axis(grid_axes, names)
    title = "Row counts of the most frequent patterns (red is missing)"
    bar_axes.set(title=_format_title(title, shown_count, len(names)), ylim=(0, 1.25 * max(counts)))
    bar_axes.set_axis_off()


def plot_error_boxes(figure: Figure, errors: ErrorsByRate, label: str) -> None:
    """Draw one panel for each rate, with one box for each method."""
    grid_columns = min(3, len(errors))
    grid_rows = math.ceil(len(errors) / grid_columns)
    methods = _list_methods(errors)
    figure.set_size_inches(9, grid_rows * (1 + 0.28 * len(methods)))
    panels = _create_panels(figure, len(errors), grid_columns, sharey=True)
    for axes, (rate, by_method) in zip(panels, errors.items(), strict=True):
        axes.boxplot(
            [by_method.get(method, []) for method in methods],
            positions=range(len(methods)),
            orientation="horizontal",
            patch_artist=True,
            widths=0.6,
            boxprops={"facecolor": OBSERVED_COLOUR},
            medianprops={"color": MISSING_COLOUR},
        )
        axes.set(title=f"{rate:.0%} hidden" if rate else "", ylim=(len(methods) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(12 // grid_columns))
        _set_tick_labels(axes.yaxis, methods)
    figure.supxlabel(label, fontsize=9)


def plot_error_curves(figure: Figure, errors: ErrorsByRate, label: str) -> None:
    """Plot each method's mean error against the rate."""
    figure.set_size_inches(9, 4.5)
    axes, methods = figure.subplots(), _list_methods(errors)
    for k, method in enumerate(methods):
        means = [np.mean(by_method.get(method, np.nan)) for by_method in errors.values()]
        axes.plot(list(errors), means, marker="osD^v"[k % 5])
    axes.set(xlabel="cells hidden", ylabel=label, xticks=list(errors))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    labels = [truncate_label(method, 40) for method in methods]
    figure.legend(list(axes.lines), labels, loc="outside right center", frameon=False)


def _list_methods(errors: ErrorsByRate) -> list[str]:
    return list(dict.fromkeys(method for by_method in errors.values() for method in by_method))


def _create_panels(
    figure: Figure, panel_count: int, grid_columns: int, sharey: bool = False
) -> list[Axes]:
    grid_rows = math.ceil(panel_count / grid_columns)
    panels = figure.subplots(grid_rows, grid_columns, squeeze=False, sharey=sharey).ravel()
    for unused_panel in panels[panel_count:]:
        unused_panel.remove()
    return list(panels[:panel_count])


def _create_column_panels(figure: Figure, column_values: ColumnValues, title: str) -> list[Axes]:
    """Create a titled panel for each of the first `MAX_PANELS` columns."""
    panel_count = min(len(column_values), MAX_PANELS)
    figure.set_size_inches(9, 0.6 + 2.2 * math.ceil(panel_count / 4))
    figure.suptitle(_format_title(title, panel_count, len(column_values)))
    panels = _create_panels(figure, panel_count, min(panel_count, 4))
    for axes, (column, _, _) in zip(panels, column_values, strict=False):
        axes.set_title(truncate_label(column.name), fontsize=9)
    return panels


def _prepare_bins(column: Column, *axis_list: Axis) -> Floats:
    """Return histogram bin edges for `column`, and set matching ticks on each axis.

    With over `_MAX_LEVELS` categories, the last bin stands for all the remaining ones.
    """
    if column.levels:
        names = [truncate_label(level, 12) for level in column.levels[:_MAX_LEVELS]]
        if len(column.levels) > _MAX_LEVELS:
            names[-1] = "(others)"
        for axis in axis_list:
            _set_tick_labels(axis, names, rotation=40 if isinstance(axis, XAxis) else 0)
        return np.arange(len(names) + 1) - 0.5
    for axis in axis_list:
        axis.set_major_locator(MaxNLocator(3))
        if column.column_type == "date":
            axis.set_major_formatter(lambda seconds, _: str(np.datetime64(int(seconds), "s"))[2:10])
    span = column.high - column.low or 1.0
    if column.step and span <= 20 * column.step:
        return column.low + column.step * (np.arange(round(span / column.step) + 2) - 0.5)
    return np.linspace(column.low, column.low + span, 21)


def plot_imputed_against_true(figure: Figure, column_values: ColumnValues, method: str) -> None:
    """Draw a 2D histogram of imputed against true values per column. Binning protects privacy."""
    title = f"{truncate_label(method, 40)}: imputed values (y) against the hidden values (x)"
    panels = _create_column_panels(figure, column_values, title)
    for axes, (column, true_values, imputed) in zip(panels, column_values, strict=False):
        edges = _prepare_bins(column, axes.xaxis, axes.yaxis)
        if column.levels:
            true_values, imputed = np.minimum([true_values, imputed], _MAX_LEVELS - 1)
        counts = np.histogram2d(imputed, true_values, [edges, edges])[0]
        norm = LogNorm(0.3, counts.max() + 1)
        axes.pcolormesh(edges, edges, counts, cmap="Blues", norm=norm, rasterized=True)
        axes.plot(edges[[0, -1]], edges[[0, -1]], color=MISSING_COLOUR, linewidth=0.7)


def plot_imputed_distributions(figure: Figure, column_values: ColumnValues) -> None:
    """Draw histograms of each column's observed values, and of each draw's imputed values."""
    draw_count = len(column_values[0][2])
    subject = f"{draw_count} draws" if draw_count > 1 else "imputed values"
    title = f"Observed values (grey) and {subject} (red)"
    alpha = max(0.15, draw_count**-0.5)
    panels = _create_column_panels(figure, column_values, title)
    for axes, (column, observed, imputed) in zip(panels, column_values, strict=False):
        edges = _prepare_bins(_extend_range(column, imputed), axes.xaxis)
        _draw_histogram(axes, observed, edges, color=OBSERVED_COLOUR, fill=True)
        for draw in imputed:
            _draw_histogram(axes, draw, edges, color=MISSING_COLOUR, alpha=alpha, baseline=None)
        if draw_count > 1:
            _draw_histogram(axes, imputed, edges, color="#8c1c2c", linewidth=1.6, baseline=None)
        axes.set(yticks=[], ylim=(0, None))


def _extend_range(column: Column, imputed: Floats) -> Column:
    """Extend the range of `column` to cover `imputed`: censored or shifted values can exceed it."""
    low, high = float(np.nanmin(imputed)), float(np.nanmax(imputed))
    return replace(column, low=min(low, column.low), high=max(high, column.high))


def _draw_histogram(axes: Axes, values: Floats, edges: Floats, **style: Any) -> None:
    """Draw the fraction of `values` in each bin. The outer bins include the values beyond them."""
    values = values[~np.isnan(values)]
    counts = np.histogram(np.clip(values, edges[0], edges[-1]), edges)[0]
    axes.stairs(counts / max(1, len(values)), edges, **style)
