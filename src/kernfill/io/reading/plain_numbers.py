"""Classify a column's cells in one compiled pass, and collect statistics of the plain numbers.

A plain number is an optional minus sign, digits, and at most one point or comma.
"""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kernfill.backend.arrays import Indices
from kernfill.backend.jit import compiled

# Rows of the statistics matrix: numbers without a decimal mark, with a point, and with a comma.
INTEGER, POINT, COMMA = range(3)
# Columns of the statistics matrix. A trailing zero counts only in the decimals.
(
    COUNT,
    HAS_FRACTION,
    MIN_DECIMALS,
    MAX_DECIMALS,
    MAX_INTEGER_DIGITS,
    HAS_LEADING_ZERO,
    HAS_TRAILING_ZERO,
    EXAMPLE_INDEX,
) = range(8)
# Cell classes. In an ambiguous cell, such as 1.125, the mark may separate decimals or thousands.
EMPTY, UNAMBIGUOUS, AMBIGUOUS_POINT, AMBIGUOUS_COMMA, WITH_DIGITS, WITHOUT_DIGITS = range(6)
_MINUS, _POINT, _COMMA, _ZERO, _NINE = b"-.,09"
_MAX_INT64_DIGITS = 18  # More digits may overflow.

CellClasses = NDArray[np.uint8]


def scan_plain_numbers(cells: pl.Series) -> tuple[Indices, CellClasses]:
    """Return the statistics matrix, of shape (3, 8), and the class of each cell."""
    array = cells.to_arrow(compat_level=pl.CompatLevel.oldest())
    _, offsets, text = array.buffers()
    cell_offsets = np.frombuffer(offsets, np.int64)[array.offset : array.offset + len(array) + 1]
    statistics, cell_classes = np.zeros((3, 8), np.intp), np.empty(len(array), np.uint8)
    statistics[:, MIN_DECIMALS] = 99
    _scan_cells(np.frombuffer(text or b"", np.uint8).view(), cell_offsets, statistics, cell_classes)
    return statistics, cell_classes


@compiled
def _scan_cells(
    text: Any, cell_offsets: Any, statistics: Indices, cell_classes: CellClasses
) -> None:
    for cell_index in range(len(cell_classes)):
        start, stop = cell_offsets[cell_index], cell_offsets[cell_index + 1]
        if start == stop:
            cell_classes[cell_index] = EMPTY
            continue
        start += text[np.uint64(start)] == _MINUS
        mark_index, digit_count, last_nonzero = stop, 0, -1
        for index in range(start, stop):
            byte = text[np.uint64(index)]
            is_digit = (byte >= _ZERO) & (byte <= _NINE)
            digit_count += is_digit
            last_nonzero = index if is_digit & (byte != _ZERO) else last_nonzero
            mark_index = index if (byte == _POINT) | (byte == _COMMA) else mark_index
        integer_digits, decimals = mark_index - start, max(0, stop - mark_index - 1)
        if (
            not digit_count
            or digit_count != integer_digits + decimals
            or integer_digits > _MAX_INT64_DIGITS
        ):
            cell_classes[cell_index] = WITH_DIGITS if digit_count else WITHOUT_DIGITS
            continue
        row = INTEGER
        if mark_index < stop:
            row = POINT if text[np.uint64(mark_index)] == _POINT else COMMA
        starts_with_zero = text[np.uint64(start)] == _ZERO
        is_ambiguous = (
            (decimals == 3) & (integer_digits >= 1) & (integer_digits <= 3) & (not starts_with_zero)
        )
        cell_classes[cell_index] = UNAMBIGUOUS + row * is_ambiguous
        statistics[row, COUNT] += 1
        statistics[row, HAS_FRACTION] |= last_nonzero > mark_index
        statistics[row, MIN_DECIMALS] = min(statistics[row, MIN_DECIMALS], decimals)
        statistics[row, MAX_DECIMALS] = max(statistics[row, MAX_DECIMALS], decimals)
        statistics[row, HAS_LEADING_ZERO] |= (
            starts_with_zero & (integer_digits > 1) & (start == cell_offsets[cell_index])
        )
        statistics[row, HAS_TRAILING_ZERO] |= (decimals > 0) & (last_nonzero < stop - 1)
        if not is_ambiguous:
            statistics[row, MAX_INTEGER_DIGITS] = max(
                statistics[row, MAX_INTEGER_DIGITS], integer_digits
            )
            statistics[row, EXAMPLE_INDEX] = cell_index
