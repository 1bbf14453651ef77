"""Split text into lines, and take the first lines for detecting its separator and layout."""

import io
from collections.abc import Iterator
from typing import TypeVar

from kernfill.io.reading.layout import HEAD_ROWS

Line = TypeVar("Line", str, list[str])


def iter_lines(text: str) -> Iterator[str]:
    """Iterate over lines with terminators. Unlike `str.splitlines`, split only at CR and LF."""
    return io.StringIO(text, newline="")


def take_head(lines: Iterator[Line]) -> list[Line]:
    """Take the first `HEAD_ROWS` lines that are not comments, with the comments among them."""
    head = []
    count = 0
    for line in lines:
        head.append(line)
        count += not (line and line[0].startswith("#"))
        if count == HEAD_ROWS or len(head) == 50 * HEAD_ROWS:
            break
    return head


def get_table_lines(text: str) -> list[str]:
    """Return the first nonblank lines, without comments unless all lines are comments."""
    lines = [line.rstrip("\r\n") for line in take_head(iter_lines(text)) if line.strip()]
    return [line for line in lines if not line.startswith("#")] or lines
