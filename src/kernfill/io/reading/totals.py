"""Detect rows of totals at the end of a table, which have its columns but are not data."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from kernfill.backend.arrays import Floats
from kernfill.io.column_format import build_number_pattern, normalize_numbers
from kernfill.io.reading.row_classification import is_missing_token, is_number_or_date
from kernfill.io.reading.source import RawBatch

# Each named group is the statistic that its labels denote.
_LABEL = re.compile(
    r"(?i)(?:grand |overall |column )?(?:(?P<sum>totals?|sum|gesamt|summe|totale|totaal)"
    r"|(?P<mean>mean|average|avg)|(?P<median>median)|(?P<min>min(?:imum)?)|(?P<max>max(?:imum)?)"
    r"|(?P<count>count)|(?P<std>std?\.? ?dev|sd))(?: \(.*\))?:?"
)
_STATISTICS: dict[str, Callable[[Floats], Any]] = {
    "median": np.median,
    "min": np.min,
    "max": np.max,
    "count": len,
    "std": lambda numbers: np.std(numbers, ddof=1),
}
_MAX_TOTALS_ROWS = 8
_MIN_UNLABELLED_TERMS = 5  # Among fewer rows, one may be the sum of the others by chance.
_SAMPLE_CELLS = 20
_MAX_P_VALUE = 1e-3  # probability that data rows equal their statistics by chance
# Factors on that probability: as data, "Total" is rarer than "Max", and "Mean" is rarer still.
_LABEL_WEIGHTS = {"sum": 0.1, "mean": 0.01}
_MIN_P_VALUE = 1e-2  # per cell, so that a single tie with an extreme never suffices

IterColumn = Callable[[str], Iterable[pl.Series]]


def find_totals_start(last_batch: RawBatch, iter_column: IterColumn) -> int | None:
    """Return the index in `last_batch` of the first row of totals, or None.

    `iter_column(name)` yields a column's batches. A label alone is not enough, since "Total" or
    "Max" may be a name: its row must hold the statistic that it names, or it must be in a column
    of numbers or dates. Without a label, all cells must be sums.
    """

    @cache
    def read_column(name: str) -> pl.Series:
        return pl.concat([chunk.alias("") for chunk in iter_column(name)])

    table = last_batch.cells
    footer = _find_labelled_rows(table)
    for start, (index, statistic) in enumerate(footer):
        footer_length = len(table) - index
        p_values = []
        for row, row_statistic in footer[start:]:
            _, *cells = _iter_observed_cells(table, row)
            pairs = [(c, read_column(n).head(-footer_length)) for n, c in cells if _has_digits(c)]
            p_values.append(_compute_row_p_value(row_statistic, pairs))
        is_match = p_values[0] < 1
        if is_match and math.prod(p_values) < _MAX_P_VALUE:
            return index
        # "Min" and "Max" can also be the extremes of a numeric setting, such as a dose.
        if (is_match or statistic not in ("min", "max")) and _is_in_value_column(table, index):
            return index

    index = len(table) - 1
    cells = list(_iter_observed_cells(table, index))
    is_unlabelled_total = (
        0 < len(cells) < table.width
        and all(is_number_or_date(cell) for _, cell in cells)
        # The rows just above rule out nearly every ordinary row, without a pass over the file.
        and all(_may_be_sum(table[name].tail(_SAMPLE_CELLS)) for name, _ in cells)
        and all(_is_unlabelled_sum(cell, read_column(name).head(-1)) for name, cell in cells)
    )
    return index if is_unlabelled_total else None


def _find_labelled_rows(cells: pl.DataFrame) -> list[tuple[int, str]]:
    """Return (index, statistic) of each final row that starts with a label like "Total"."""
    labels: list[tuple[int, str, str, str]] = []
    for index in range(len(cells) - 1, 0, -1)[:_MAX_TOTALS_ROWS]:
        name, cell = next(_iter_observed_cells(cells, index), ("", ""))
        if not (match := _LABEL.fullmatch(cell)):
            break
        labels.insert(0, (index, str(match.lastgroup), name, cell))
    # A label that also occurs in earlier rows is a category, like "Total" with "Men" and "Women".
    cells_above = cells.head(labels[0][0] if labels else 0)
    return [
        (index, statistic)
        for index, statistic, name, cell in labels
        if not (cells_above[name].alias("") == cell).any()
    ]


def _is_in_value_column(cells: pl.DataFrame, index: int) -> bool:
    """Check whether the label of row `index` is in a column of numbers or dates."""
    name, _ = next(_iter_observed_cells(cells, index))
    cells_above = cells[name].head(index).drop_nulls().tail(_SAMPLE_CELLS)
    words = [cell.strip() for cell in cells_above if not is_missing_token(cell.strip())]
    return bool(words) and all(map(is_number_or_date, words))


def _compute_row_p_value(statistic: str, pairs: list[tuple[str, pl.Series]]) -> float:
    """Return the probability that a data row matches `statistic` as well as these cells do.

    `pairs` has each numeric cell of the row with the cells above it. No match gives 1.
    """
    p_values = [
        min((_compute_p_value(statistic, *parsed) for parsed in _iter_parses(*pair)), default=1.0)
        for pair in pairs
    ]
    p_value = math.prod(p_values)
    if statistic in _LABEL_WEIGHTS and p_value < 1:  # Such a row may mix several statistics.
        return p_value * _LABEL_WEIGHTS[statistic]
    return 1.0 if 1 in p_values else p_value


def _compute_p_value(statistic: str, value: float, tolerance: float, numbers: Floats) -> float:
    """Return the p-value of one cell. "sum" also matches the mean, the usual total of rates."""
    if np.count_nonzero(numbers) < 2:
        return 1.0
    if statistic == "sum" and _is_sum(value, tolerance, numbers):
        return 0.0
    if statistic in ("sum", "mean"):
        is_match = abs(numbers.mean() - value) <= tolerance < numbers.std()
        return float(tolerance / numbers.std()) if is_match else 1.0
    if abs(_STATISTICS[statistic](numbers) - value) > tolerance:
        return 1.0
    tie_count = np.count_nonzero(np.abs(numbers - value) <= tolerance)
    return max(_MIN_P_VALUE, float(tie_count + 1) / (len(numbers) + 1))


def _is_sum(value: float, tolerance: float, numbers: Floats) -> bool:
    # A total is usually taken before its terms are rounded, and is then rounded itself.
    has_fractions = bool((numbers % 1).any())
    tolerance = tolerance * (1 + has_fractions * np.sqrt(len(numbers))) + 1e-9 * abs(value)
    return bool(abs(numbers.sum() - value) <= tolerance)


def _is_unlabelled_sum(cell: str, cells_above: pl.Series) -> bool:
    return any(
        np.count_nonzero(numbers) >= _MIN_UNLABELLED_TERMS and _is_sum(value, tolerance, numbers)
        for value, tolerance, numbers in _iter_parses(cell, cells_above)
    )


def _iter_parses(cell: str, cells_above: pl.Series) -> Iterator[tuple[float, float, Floats]]:
    """Yield (value, rounding error, parsed `cells_above`) per decimal mark that parses `cell`."""
    for mark in ".,":
        if pl.Series([cell]).str.contains(build_number_pattern(mark))[0]:
            digits = normalize_numbers(pl.Series([cell]), mark)[0]
            tolerance = 0.5 * 10.0 ** -len(digits.partition(".")[2])
            yield float(digits), tolerance, _parse_numbers(cells_above, mark)


def _has_digits(cell: str) -> bool:
    return any(map(str.isdigit, cell))


def _may_be_sum(cells: pl.Series) -> bool:
    """Check whether the last cell is a number large enough to be the sum of those above it."""
    for mark in ".,":
        last_value = _parse_numbers(cells[-1:].alias(""), mark)
        values_above = _parse_numbers(cells[:-1].alias(""), mark)
        if len(last_value) and abs(last_value[0]) > np.abs(values_above).sum() / 2:
            return True
    return False


def _iter_observed_cells(cells: pl.DataFrame, index: int) -> Iterator[tuple[str, str]]:
    for name, cell in zip(cells.columns, cells.row(index), strict=True):
        if isinstance(cell, str) and not is_missing_token(cell.strip()):
            yield name, cell.strip()


def _parse_numbers(cells: pl.Series, mark: str) -> Floats:
    cells = cells.str.strip_chars()
    parsed = cells.cast(pl.Float64, strict=False) if mark == "." else None
    if parsed is None or parsed.null_count() > cells.null_count():
        number_cells = cells.filter(cells.str.contains(build_number_pattern(mark)))
        parsed = normalize_numbers(number_cells, mark).cast(pl.Float64, strict=False)
    return parsed.filter(parsed.is_finite()).to_numpy()
