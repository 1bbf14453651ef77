"""Rounding and layout of a pooled result in the style of a journal table."""

import math
from typing import TYPE_CHECKING

from kernfill.tabular.results import ResultTable

if TYPE_CHECKING:
    from kernfill.pooling.result import Pooled, TermEstimates


def build_table(pooled: "Pooled") -> ResultTable:
    decimals = choose_decimals(pooled)
    columns = {pooled._estimate_label: list(map(format_number, pooled.estimate, decimals))}
    if not pooled.exponentiated:
        columns["SE"] = list(map(format_number, pooled.std_error, decimals))
    columns[format_interval_label(pooled)] = format_intervals(pooled, decimals)
    columns["p"] = list(map(format_p_value, pooled.p_value))
    columns["fmi"] = [format_number(fraction, 2) for fraction in pooled.fmi]
    if complete_cases := pooled.complete_cases:
        columns["complete cases"] = format_estimates(complete_cases, decimals)
        columns["their p"] = list(map(format_p_value, complete_cases.p_value))
    return ResultTable({"term": pooled.terms, **columns}, right_aligned=tuple(columns))


def build_footnotes(pooled: "Pooled") -> list[str]:
    summary = f"Pooled over {pooled.draws} draws"
    summary += f" of {pooled.rows:,} rows" if pooled.rows else ""
    if pooled.complete_cases and pooled.complete_cases.rows:
        summary += f", of which {pooled.complete_cases.rows:,} are complete cases"
    lines = [f"{summary}. fmi: fraction of missing information."]
    if pooled.draws < pooled.draws_needed:
        recommended_draws = 5 * math.ceil(pooled.draws_needed / 5)
        lines.append(
            f"The Monte Carlo error is not negligible. Use about {recommended_draws} draws."
        )
    return lines


def format_interval_label(pooled: "Pooled") -> str:
    return f"{100 * pooled.level:g}% CI"


def choose_decimals(pooled: "Pooled") -> list[int]:
    """Return each term's decimal places: enough for two digits of its margin of error."""
    decimals = []
    for estimate, low in zip(pooled.estimate, pooled.low, strict=True):
        half_width = float(estimate) - float(low)
        if not 0 < half_width < math.inf:
            half_width = abs(estimate) / 10
        min_decimals = 1 - math.floor(math.log10(half_width)) if 0 < half_width < math.inf else 2
        if pooled.exponentiated and low > 0:  # A ratio's limit must not round to 0.
            min_decimals = max(min_decimals, min(-math.floor(math.log10(low)), 4))
        decimals.append(max(min_decimals, 2 if pooled.exponentiated or half_width < 10 else 0))
    return decimals


def format_intervals(estimates: "TermEstimates", decimals: list[int]) -> list[str]:
    return [
        "" if math.isnan(low) else f"{format_number(low, digits)} to {format_number(high, digits)}"
        for low, high, digits in zip(estimates.low, estimates.high, decimals, strict=True)
    ]


def format_estimates(estimates: "TermEstimates", decimals: list[int]) -> list[str]:
    numbers = map(format_number, estimates.estimate, decimals)
    pairs = zip(numbers, format_intervals(estimates, decimals), strict=True)
    return [f"{number} ({interval})" if interval else number for number, interval in pairs]


def format_number(value: float, decimals: int) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.2e}" if decimals > 6 or abs(value) >= 1e9 else f"{value:.{decimals}f}"


def format_p_value(value: float) -> str:
    return "<0.001" if value < 0.001 else format_number(value, 3)
