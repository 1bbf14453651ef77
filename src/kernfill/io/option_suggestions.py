"""Format the command-line options that messages suggest, quoted for pasting into a shell.

In a message, a suggested option must be followed by a space or the end, never by punctuation.
"""

import shlex
from collections.abc import Iterable
from typing import Any

_MAX_CELL_LENGTH = 60


def format_option(option: str, value: Any) -> str:
    return f"{option} {shlex.quote(str(value))}"


def suggest_missing_option(column_names: Iterable[str], cell: str) -> list[str]:
    """Suggest `--missing` for `cell` in `column_names`, or nothing if it is too long to quote."""
    options = format_missing_options((name, cell) for name in column_names)
    return [f"add {options} if it is a missing value"] if len(cell) <= _MAX_CELL_LENGTH else []


def format_missing_options(pairs: Iterable[tuple[Any, str]]) -> str:
    """Format `--missing COLUMN=CELL` for each pair. Without COLUMN it would affect all columns."""
    return " ".join(format_option("--missing", f"{name}={cell}") for name, cell in pairs)
