"""Detect further header rows below the column names, as survey tools export them."""

import math
from collections import Counter
from itertools import takewhile

from kernfill.io.reading.row_classification import Row, Rows, is_missing_token, is_number_or_date

_MAX_EXTRA_ROWS = 3
_MIN_DATA_ROWS = 5
_MAX_P_VALUE = 0.01  # probability that a data row differs this much from the other rows
_MAX_UNSEEN_PROBABILITY = 0.25  # Columns where unseen words are more probable are ignored.


def count_extra_header_rows(names: Row, rows: Rows) -> int:
    """Count the leading `rows` below the header `names` that are also header rows."""
    candidates, data_rows = rows[:_MAX_EXTRA_ROWS], rows[_MAX_EXTRA_ROWS:]
    if len(data_rows) < _MIN_DATA_ROWS:
        candidates, data_rows = rows[:1], rows[1:]
    return len(list(takewhile(lambda row: _is_header_row(names, row, data_rows), candidates)))


def _is_header_row(names: Row, row: Row, data_rows: Rows) -> bool:
    """Check that no cell of `row` fits its column in `data_rows`, and the row is improbable."""
    word_p_values: dict[object, float] = {}
    blank_p_value = 1.0
    has_structural_evidence = False
    for index, cell in enumerate(row):
        counts = Counter(other[index] for other in data_rows if not is_missing_token(other[index]))
        value_count = sum(count for other, count in counts.items() if is_number_or_date(other))
        is_value_column = value_count > counts.total() / 2
        if is_missing_token(cell):
            if counts.total() == len(data_rows):  # a complete column, such as a respondent ID
                blank_p_value = 1 / (len(data_rows) + 1)
                has_structural_evidence = True
        elif cell in counts:
            # The subheading of a checkbox is also the only value of its column.
            if len(counts) > 1 or counts.total() == len(data_rows):
                return False
        elif is_value_column:
            if is_number_or_date(cell):
                return False
            # The same word in several numeric columns counts once, since it may be a sentinel.
            word_p_values[cell] = (counts.total() - value_count + 1) / (len(data_rows) + 1)
            has_structural_evidence = True
        else:
            # Good-Turing estimate of the probability of an unseen word
            probability = (sum(count == 1 for count in counts.values()) + 1) / (len(data_rows) + 1)
            if probability <= _MAX_UNSEEN_PROBABILITY:
                word_p_values[index] = probability
        has_structural_evidence |= bool(cell) and index > 0 and not names[index]
    p_value = blank_p_value * math.prod(word_p_values.values())
    return has_structural_evidence and len(word_p_values) > 1 and p_value < _MAX_P_VALUE
