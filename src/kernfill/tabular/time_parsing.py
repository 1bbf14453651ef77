"""Conversion of a column's cells to numeric time values."""

import datetime as dt
import re
from typing import Any

from kernfill.tabular.cells import LABEL_STORAGE_TYPES, Cells, cells_from_codes
from kernfill.tabular.text_values import parse_label

_MONTH_PATTERN = re.compile(r"(\d{4})[-/ ]?M?(?<=\D)(\d\d?)", re.ASCII | re.IGNORECASE)
_QUARTER_PATTERN = re.compile(r"(\d{4})[-/ ]?Q([1-4])", re.ASCII | re.IGNORECASE)
_WEEK_PATTERN = re.compile(r"(\d{4})-?W(\d\d)", re.ASCII)
_CLOCK_PATTERN = re.compile(r"(\d\d?):(\d\d)(?::(\d\d))?", re.ASCII)
_NUMBERED_LABEL_PATTERN = re.compile(r"[^\W\d]{0,20}[ .]?(\d{1,15})")  # as "week 3", "V2" or "007"


def convert_to_times(cells: Cells) -> Cells | None:
    """Convert `cells` to seconds or numbers. Return None if some cannot be converted."""
    if cells.storage == "boolean":
        return Cells("integer", cells.map_labels(cells.labels))
    if cells.storage in LABEL_STORAGE_TYPES:
        if cells.labels and isinstance(_parse_time(cells.labels[0]), str):
            return None
        cells = cells_from_codes(cells.values, [_parse_time(label) for label in cells.labels])
    return None if cells.storage in (*LABEL_STORAGE_TYPES, "other") else cells


def _parse_time(label: Any) -> Any:
    """Parse `label` as a time or number, or else return it unchanged. A period gives its start."""
    if not isinstance(label := parse_label(label), str):
        return getattr(label, "start_time", label)
    try:
        if match := _MONTH_PATTERN.fullmatch(label):
            return dt.date(int(match[1]), int(match[2]), 1)
        if match := _QUARTER_PATTERN.fullmatch(label):
            return dt.date(int(match[1]), 3 * int(match[2]) - 2, 1)
        if match := _WEEK_PATTERN.fullmatch(label):
            return dt.date.fromisocalendar(int(match[1]), int(match[2]), 1)
    except ValueError:
        return label
    if match := _CLOCK_PATTERN.fullmatch(label):
        return dt.timedelta(hours=int(match[1]), minutes=int(match[2]), seconds=int(match[3] or 0))
    return int(match[1]) if (match := _NUMBERED_LABEL_PATTERN.fullmatch(label)) else label
