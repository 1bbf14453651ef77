"""Detect or validate the field separator of a text file."""

import csv
import re
from collections import Counter

from kernfill.io.reading.row_classification import (
    is_number_or_date,
)
from kernfill.io.reading.text_lines import get_table_lines, iter_lines, take_head
from kernfill.io.reading.whitespace import WhitespaceParser

WHITESPACE_SEPARATOR = " "
SEPARATOR_NAMES = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}
_RARE_SEPARATORS = ":~^!#@&*\x01\x1f"
_QUOTED = re.compile(r'"[^"]*"')


def split_rows(text: str, separator: str) -> list[list[str]]:
    """Split the first lines of `text` into cells."""
    return take_head(csv.reader(iter_lines(text), delimiter=separator))


def detect_separator(file_label: str, text: str) -> str:
    """Return the separator that splits the lines most consistently.

    A comma loses ties, since numbers contain commas too.
    """
    lines = get_table_lines(_QUOTED.sub("q", text))

    def score_separator(separator: str) -> tuple[float, bool]:
        counts = Counter(line.count(separator) for line in lines)
        (separator_count, matching_count), *_ = counts.most_common(1) or [(0, 0)]
        if separator_count:
            return matching_count, True
        return (len(lines) - matching_count) / 4, False

    best = max(SEPARATOR_NAMES, key=score_separator)
    splits_lines = sum(best in line for line in lines) > len(lines) / 3
    # Neither a decimal comma under a header without one, nor a tab beside padding, is a separator.
    if splits_lines and best == "," and "," not in lines[0]:
        splits_lines = not all(_has_only_decimal_commas(line) for line in lines[1:])
    is_padded = best == "\t" and all(re.search(r"\d  +[-\d]", line) for line in lines[1:] or [""])
    may_be_whitespace = is_padded or not splits_lines
    if may_be_whitespace and WhitespaceParser.from_text(text).has_multiple_columns(text):
        return WHITESPACE_SEPARATOR
    if splits_lines:
        return best
    unused_separator = next((mark for mark in ",;\t" if mark not in text), "|")
    if len(lines) > 2 and not is_number_or_date(lines[0]):
        for candidate in _RARE_SEPARATORS:
            if score_separator(candidate) == (len(lines), True):
                raise ValueError(
                    f"Every line of {file_label} holds {candidate!r}. Add --separator "
                    f"{candidate!r} if that separates its cells, or --separator "
                    f"{unused_separator!r} if it has one column."
                )
    return unused_separator


def _has_only_decimal_commas(line: str) -> bool:
    return all(re.fullmatch(r"[-+]?\d+,\d+", word) for word in line.split() if "," in word)


def check_separator(file_label: str, text: str, separator: str) -> None:
    """Raise ValueError if `separator` is invalid or leaves a delimited table as one column."""
    if len(separator.encode()) != 1 or separator in '"\r\n':
        raise ValueError(f"The separator is {separator!r}. Give one character, 'tab' or 'space'.")
    lines = get_table_lines(text)
    if separator not in text and len(lines) > 1 and not is_number_or_date(lines[0]):
        for other, name in SEPARATOR_NAMES.items():
            if all(other in line for line in lines):
                raise ValueError(
                    f"{file_label} has {name}, and no {separator!r}. Drop --separator."
                )
