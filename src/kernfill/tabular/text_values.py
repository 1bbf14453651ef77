"""Parsing and formatting of decimal numbers and ISO 8601 dates in text columns.

A column's *template* is a cell with every digit of its value replaced by 0, such as "0.00" or
"0000-00-00T00:00+02:00". Imputed values are written in that format.
"""

import datetime as dt
import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

_NUMERAL_PATTERN = re.compile(r"\s*[-+]?(0|[1-9][0-9]*)(\.[0-9]*)?([eE][-+]?[0-9]+)?\s*")
_ISO_DATETIME_PATTERN = re.compile(
    r"(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d{1,9})?)?)?)"  # the date and time
    r"(Z|[-+]\d\d(?::?\d\d)?)?",  # the UTC offset
    re.ASCII,
)
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
_MAX_SAMPLED_LABELS = 1000  # sample size for inferring a template


def is_numeral(label: object) -> bool:
    """Test whether `label` is the text of a decimal number without leading zeros."""
    return isinstance(label, str) and bool(_NUMERAL_PATTERN.fullmatch(label))


def parse_iso_datetime(label: object) -> dt.date | None:
    """Parse a date or datetime in ISO 8601 extended format. Return None if `label` is neither."""
    if not (isinstance(label, str) and (match := _ISO_DATETIME_PATTERN.fullmatch(label))):
        return None
    try:
        return (dt.datetime if len(match[1]) > 10 else dt.date).fromisoformat(label)
    except ValueError:
        return None


def parse_label(label: Any) -> Any:
    """Parse `label` as a date, datetime or `Decimal`, or else return it unchanged."""
    return parse_iso_datetime(label) or (Decimal(label) if is_numeral(label) else label)


def infer_template(labels: Sequence[Any]) -> str:
    """Return the most frequent of the most precise templates of the numbers or dates `labels`."""
    template_counts: Counter[tuple[str, str]] = Counter()
    for label in labels[:: 1 + len(labels) // _MAX_SAMPLED_LABELS]:
        if isinstance(label, str) and (match := _ISO_DATETIME_PATTERN.fullmatch(label)):
            template_counts[match[1].translate(_DIGITS_TO_ZERO), match[2] or ""] += 1
        elif is_numeral(label):
            decimal_places = count_decimal_places(Decimal(label))
            template_counts[f"{0:.{decimal_places}f}", ""] += 1
    if not template_counts:
        return ""
    digits, utc_offset = max(template_counts, key=lambda key: (len(key[0]), template_counts[key]))
    return digits + utc_offset


def count_decimal_places(number: Decimal) -> int:
    """Return the number of digits after the decimal point."""
    return max(0, -int(number.as_tuple().exponent)) if number.is_finite() else 0


def format_values(values: Sequence[Any], template: str) -> list[str]:
    """Format decimals or dates according to `template`, and other values with `str`."""
    if match := _ISO_DATETIME_PATTERN.fullmatch(template):
        return [_format_datetime(value, match[1], match[2] or "") for value in values]
    decimal_places = len(template.partition(".")[2])
    return [
        f"{value:.{max(decimal_places, count_decimal_places(value))}f}"
        if isinstance(value, Decimal)
        else str(value)
        for value in values
    ]


def _format_datetime(timestamp: Any, datetime_template: str, utc_offset: str) -> str:
    if not isinstance(timestamp, dt.datetime):
        timestamp = dt.datetime.combine(timestamp, dt.time())
    local_time = timestamp.replace(tzinfo=None)  # in UTC, if it had a zone
    if shift := dt.time.fromisoformat(f"00:00{utc_offset}").utcoffset():
        local_time += min(max(shift, dt.datetime.min - local_time), dt.datetime.max - local_time)
    text = local_time.isoformat(datetime_template[10:11] or "T", "microseconds")
    return f"{text}000"[: len(datetime_template)] + utc_offset
