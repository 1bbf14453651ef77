"""Heuristics that classify a row of text as data, a header, units or a comment."""

import itertools
import re
from collections.abc import Sequence

from kernfill.io.column_format import DEFAULT_MISSING_TOKENS, FOOTNOTE_PATTERN
from kernfill.io.date_formats import TEMPORAL_PATTERN

_MAX_VALUE_LENGTH = 80
_VALUE = re.compile(
    rf"{TEMPORAL_PATTERN}|[-+−(]?\W?\s?\d[\d.,'\s]*(e[-+]?\d+)?\s?\W?\)?|-?\.\d+"
    rf"|[-\d.]+ [a-z]{{1,3}}|-?[\d.,]*\d{FOOTNOTE_PATTERN}"
)
_UNIT = re.compile(
    r"(?i)[(\[].*[)\]]|[a-zµμ]\w{0,4}/[\w/^]{1,8}|[%‰$€£]|[°º].?|deg\w*( [cfk])?"
    r"|[kcmnµμd]?(?:[mglsvw]|pa|hz|mol)[23²³]?"
    r"|years?|yrs?|days?|h|min|sec|lbs?|ft|pp[mb]|hpa|mbar|inhg|mmhg|mph|knots|volts|bpm|kwh|usd|eur"
)
_SAMPLE_CELLS = 9  # cells examined to distinguish a numeric column from a text column

Row = Sequence[str]
Rows = Sequence[Row]


def is_comment(row: Row) -> bool:
    """Check whether `row` starts like a comment. "#1", "#N/A" and "# of rooms" do not."""
    return bool(row) and bool(re.match(r"#+ (?!of )|##+\w", row[0]))


def is_number_or_date(cell: str) -> bool:
    """Check whether `cell` looks like a number, a date or a time."""
    return len(cell) <= _MAX_VALUE_LENGTH and bool(_VALUE.fullmatch(cell))


def is_missing_token(cell: str) -> bool:
    return not cell or cell.lower() in DEFAULT_MISSING_TOKENS


def has_only_words(line: str) -> bool:
    """Check that no word of a space-separated `line` is a number, a date or a missing value."""
    return not any(is_number_or_date(word) or is_missing_token(word) for word in line.split())


def find_value_columns(rows: Rows, width: int) -> list[int]:
    """Return the indices of the columns that mostly hold numbers or dates."""
    return [k for k in range(width) if _is_value_column(rows, k)]


def _is_value_column(rows: Rows, column_index: int) -> bool:
    cells = (row[column_index] for row in rows if column_index < len(row))
    sample = list(itertools.islice(itertools.filterfalse(is_missing_token, cells), _SAMPLE_CELLS))
    return sum(map(is_number_or_date, sample)) > len(sample) / 2


def has_text_above_values(candidate: Row, data_rows: Rows) -> bool:
    """Check whether `candidate` has mostly text in the number and date columns of `data_rows`."""
    cells = (candidate[k] for k in find_value_columns(data_rows, len(candidate)))
    header_cells = [cell for cell in cells if not is_missing_token(cell)]
    return sum(not is_number_or_date(cell) for cell in header_cells) > len(header_cells) / 2


def is_header(candidate: Row, data_rows: Rows) -> bool:
    """Check whether `candidate` looks like column names, compared with the `data_rows` below."""
    observed_indices = [k for k, cell in enumerate(candidate) if not is_missing_token(cell)]
    word_indices = (k for k in observed_indices if not is_number_or_date(candidate[k]))
    if not data_rows or any(_is_value_column(data_rows, k) for k in word_indices):
        return True
    value_indices = find_value_columns(data_rows, len(candidate))
    text_indices = [k for k in observed_indices if k not in value_indices]
    recurrence_flags = [
        any(k < len(row) and row[k] == candidate[k] for row in data_rows) for k in text_indices
    ]
    header_cells = [candidate[k] for k in value_indices if candidate[k]]
    if not value_indices:
        return not (recurrence_flags and all(recurrence_flags) and len(text_indices) > 1)
    # Column names may be years, dates or consecutive numbers.
    is_sequence = _is_arithmetic_sequence(header_cells)
    has_distinct_patterns = all(
        _get_digit_pattern(candidate[k])
        not in {_get_digit_pattern(row[k]) for row in data_rows if k < len(row)}
        for k in value_indices
    )
    return not any(recurrence_flags) and (
        is_sequence or not header_cells or (has_distinct_patterns and len(data_rows) >= 20)
    )


def _is_arithmetic_sequence(cells: Row) -> bool:
    """Check whether `cells` are evenly increasing integers: indices, years, or at least four."""
    if not all(cell.isdecimal() for cell in cells):
        return False
    steps = {int(b) - int(a) for a, b in itertools.pairwise(cells)}
    if len(steps) != 1 or min(steps) <= 0:
        return False
    return list(cells[:2]) == ["0", "1"] or len(cells) > 3 or 1800 < int(cells[0]) < 2200


def _get_digit_pattern(cell: str) -> str:
    return re.sub(r"\d+", "9", cell).lstrip("-")


def is_units_row(row: Row, data_rows: Rows) -> bool:
    """Check that the cells above numeric columns are not values, and at least 1/3 are units."""
    if not any(map(_UNIT.fullmatch, row)):
        return False
    header_cells = [row[k] for k in find_value_columns(data_rows, len(row))]
    words = [cell for cell in header_cells if not is_missing_token(cell)]
    unit_count = sum(bool(_UNIT.fullmatch(word)) for word in words)
    return not any(map(is_number_or_date, header_cells)) and unit_count >= max(1, len(words) / 3)
