"""Detect notes below a table, such as its source."""

import re

from kernfill.io.reading.row_classification import (
    Rows,
    is_missing_token,
    is_number_or_date,
)

MAX_FOOTER_NOTES = 30  # rows below a table
_NOTE_PREFIX = re.compile(r"[^\W\d][\w .]{1,30}:(\s|$)|[*†©]|\(?\w\) ")
_MIN_SENTENCE_WORDS = 4


def count_footer_notes(last_rows: Rows, data_rows: Rows, width: int) -> int:
    """Count the `last_rows` that are notes, such as a source. `data_rows` is a sample of data."""
    if width == 1 or not last_rows:
        return 0
    if len(last_rows[-1]) >= width and "".join(last_rows[-1][1:]).strip():
        return 0
    first_cells = [row[0].strip() for row in data_rows if len(row) >= width and any(row[1:])]
    if not first_cells:
        return 0
    is_numeric = sum(map(is_number_or_date, first_cells)) > len(first_cells) / 2
    has_long_cells = max(len(cell.split()) for cell in first_cells) >= _MIN_SENTENCE_WORDS - 1
    has_note_prefixes = any(map(_NOTE_PREFIX.match, first_cells))
    note_count = 0
    for k in reversed(range(len(last_rows))):
        row = [cell.strip() for cell in last_rows[k]]
        if not any(row):
            continue
        if any(row[1:]) and len(row) >= width:
            break
        starts_with_word = not (is_number_or_date(row[0]) or is_missing_token(row[0]))
        word_count = len(" ".join(row).split()) if starts_with_word else 0
        follows_blank_row = k > 0 and not last_rows[k - 1] and len(row) < width
        has_values = any(map(is_number_or_date, row))
        has_prefix = _NOTE_PREFIX.match(row[0]) and not has_note_prefixes
        is_sentence = word_count >= _MIN_SENTENCE_WORDS and not has_long_cells and not has_values
        is_isolated = (follows_blank_row and word_count > 0) or (is_numeric and word_count > 1)
        if has_prefix or is_sentence or (is_isolated and not any(row[1:])):
            note_count = len(last_rows) - k
        elif len(row) >= width or has_values or note_count < len(last_rows) - k - 1:
            break
    return note_count
