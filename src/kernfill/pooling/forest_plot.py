"""The forest plot of a pooled result."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from kernfill.diagnostics.plots import MAX_PLOT_ROWS, create_figure, truncate_label
from kernfill.pooling import formatting

if TYPE_CHECKING:
    from kernfill.pooling.result import Pooled, TermEstimates

_RATIO_RANGE = 1e-12, 1e12  # Under separation an interval reaches 0 or overflows the log axis.
_ROW_OFFSET = 0.18  # separates the pooled and complete-case estimates of one term


class _EstimateStyle(NamedTuple):
    label: str
    colour: str
    marker: str


_POOLED_STYLE = _EstimateStyle("imputed", "#1d3557", "s")
_COMPLETE_CASE_STYLE = _EstimateStyle("complete cases", "#6c7a91", "o")


def plot_forest(pooled: "Pooled", term_indices: list[int]) -> Figure:
    term_count = len(term_indices)
    if term_count > MAX_PLOT_ROWS:
        raise ValueError(
            f"A plot shows at most {MAX_PLOT_ROWS} terms, got {term_count}. "
            "Select them with terms=."
        )
    complete_cases = pooled.complete_cases
    with create_figure(use_pyplot=True) as figure:
        figure.set_size_inches(7.5, 1.1 + term_count * (0.42 if complete_cases else 0.28))
        axes = figure.subplots()
        axes.set_xscale("log" if pooled.exponentiated else "linear")
        axes.axvline(1 if pooled.exponentiated else 0, color="0.6", linewidth=0.8, linestyle="--")
        decimals = formatting.choose_decimals(pooled)
        offset = _ROW_OFFSET if complete_cases else 0
        _draw_estimates(axes, pooled, term_indices, decimals, _POOLED_STYLE, -offset)
        if complete_cases:
            _draw_estimates(
                axes, complete_cases, term_indices, decimals, _COMPLETE_CASE_STYLE, offset
            )
            figure.legend(loc="outside upper center", ncols=2, frameon=False)
        if pooled.exponentiated:
            _format_ratio_axis(axes)
        labels = [truncate_label(pooled.terms[index], 44) for index in term_indices]
        axes.set_yticks(range(term_count), labels)
        axes.set_ylim(term_count - 0.5, -0.5)
        axes.set_xlabel(f"{pooled._estimate_label} ({formatting.format_interval_label(pooled)})")
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
    return figure


def _draw_estimates(
    axes: Axes,
    estimates: "TermEstimates",
    term_indices: list[int],
    decimals: list[int],
    style: _EstimateStyle,
    y_offset: float,
) -> None:
    label = f"{style.label} (n = {estimates.rows:,})" if estimates.rows else style.label
    y_positions = np.arange(len(term_indices)) + y_offset
    values = np.array([estimates.low, estimates.estimate, estimates.high])[:, term_indices]
    low, estimate, high = values.clip(*_RATIO_RANGE) if axes.get_xscale() == "log" else values
    axes.hlines(y_positions, low, high, color=style.colour, linewidth=1.4)
    axes.plot(estimate, y_positions, style.marker, color=style.colour, markersize=4.5, label=label)
    annotations = formatting.format_estimates(estimates, decimals)
    transform = axes.get_yaxis_transform()
    for index, y in zip(term_indices, y_positions, strict=True):
        axes.text(1.03, y, annotations[index], transform=transform, va="center", color=style.colour)


def _format_ratio_axis(axes: Axes) -> None:
    """Label the logarithmic x axis in decimal notation instead of powers of ten."""
    decades = np.ptp(np.log10(axes.get_xlim()))
    steps = (1, 2, 5) if decades < 3 else (1,)
    axes.xaxis.set_major_locator(MaxNLocator(6) if decades < 1 else LogLocator(subs=steps))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter("{x:g}")
