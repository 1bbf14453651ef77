"""Formatting of values for messages, tables and plots."""

import math
from collections.abc import Sequence
from typing import Any


def format_items(items: Sequence[Any], max_items: int = 5) -> str:
    """Format the first `max_items` of `items` for a message, with a count of the others."""
    text = ", ".join(repr(item)[:60] for item in items[:max_items])
    return text if len(items) <= max_items else f"{text} and {len(items) - max_items} more"


def format_value(value: Any) -> str:
    """Format a value for display, with control characters escaped."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, tuple):
        suffix = f" and {len(value) - 6} more" if len(value) > 6 else ""
        return ", ".join(map(format_value, value[:6])) + suffix
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.3g}"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))
