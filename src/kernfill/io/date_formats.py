"""Infer the strftime format of a date or time string."""

import re
from collections.abc import Collection
from itertools import pairwise
from typing import Literal

DateOrder = Literal["dmy", "mdy"]

_MONTH = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|"
    "sep(?:tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?"
_DOTTED_TIME_PATTERN = r"\d\d\.\d\d\.\d\d"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/](?:\d{4}|\d\d)|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    rf"|\d\d?[- ./]*(?:{_MONTH})[- ,./]*(?:\d{{4}}|\d\d)|(?:{_MONTH})[- .]+\d\d?[- ,]+\d{{4}}"
)
_TIME_ZONE = r" ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?)"
TEMPORAL_PATTERN = (
    rf"(?i)^(?:({_DATE})(?:(T|,? +)({_TIME}|{_DOTTED_TIME_PATTERN})({_TIME_ZONE})?)?|({_TIME}))$"
)

# A cell such as 09.10.11 is a date or a time. Only the rest of its column can disambiguate it.
DOTTED_DATE_FORMAT, DOTTED_TIME_FORMAT = "%{0}.%{1}.%y", "%H.%M.%S"
_PIVOT_YEAR = 30  # two-digit year that approximates the present; dates are rarely much later
_MAX_YEAR = 2049
_MIN_YEAR_GAP = 5  # years


def infer_strftime_format(example: str) -> str:
    """Return the strftime format of `example`, which must match `TEMPORAL_PATTERN`.

    If the order of day and month is ambiguous, they are the placeholders {0} and {1}.
    """
    match = re.match(TEMPORAL_PATTERN, example)
    assert match is not None
    date, separator, time, zone, time_only = match.groups("")
    pattern = _infer_date_format(date) + separator + _infer_time_format(time or time_only)
    return pattern + re.sub(r"[-+]\d\d(:?)\d*", r"%\1z", zone)


def apply_date_order(pattern: str, order: DateOrder) -> str:
    """Substitute the day and month directives for the placeholders in `pattern`."""
    return pattern.format(*order[:2])


def infer_century_start(years: Collection[int]) -> int | None:
    """Return the first year of the 100-year window in which two-digit `years` form one range.

    The range ends at the longest gap between years; a gap that contains `_PIVOT_YEAR` counts
    double. Return None if that gap is shorter than `_MIN_YEAR_GAP`.
    """
    sorted_years = sorted(years)
    year_gaps = {a: b - a for a, b in pairwise([*sorted_years, sorted_years[0] + 100])}

    def weigh_gap(year: int) -> int:
        contains_pivot = (_PIVOT_YEAR - year) % 100 < year_gaps[year]
        return 2 * year_gaps[year] if contains_pivot else year_gaps[year]

    last_year = max(year_gaps, key=weigh_gap)
    if year_gaps[last_year] < _MIN_YEAR_GAP:
        return None
    end_year = _MAX_YEAR - (_MAX_YEAR - last_year) % 100
    return end_year + year_gaps[last_year] // 2 - 99


def _infer_date_format(date: str) -> str:
    tokens = re.split(r"(\d+|[A-Za-z]+)", date)
    fields = tokens[1::2]
    if not fields:
        return ""
    if len(fields[0]) == 4 and fields[0].isdigit():
        directives = ["Y", "m", "d"]
    else:
        directives = ["{0}", "{1}"]
        if not (fields[0] + fields[1]).isdigit():
            directives = ["d" if f.isdigit() else "b" if len(f) == 3 else "B" for f in fields[:2]]
        directives.append("Y" if len(fields[2]) == 4 else "y")
    tokens[1::2] = [
        f"%-{directive}" if len(field) == 1 else f"%{directive}"
        for field, directive in zip(fields, directives, strict=True)
    ]
    return "".join(tokens)


def _infer_time_format(time: str) -> str:
    if not time:
        return ""
    if ":" not in time:
        return DOTTED_TIME_FORMAT
    am_pm = re.search(r"(?i)( ?)[ap]m$", time)
    pattern = "%-" if time[1] == ":" else "%"
    pattern += "I:%M" if am_pm else "H:%M"
    if time.count(":") == 2:
        pattern += ":%S%.f" if "." in time else ":%S"
    return f"{pattern}{am_pm[1]}%p" if am_pm else pattern
