"""Detect notes to the right of a fixed-width table, such as "Provisional" on the latest rows."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from kernfill.io.reading.row_classification import has_only_words

_PADDING = re.compile(r"(?<=\S)[ \t]{2,}(?=\S)")


@dataclass(frozen=True)
class TableMargin:
    """The table's right edge: a typical row has `word_count` words and ends at `position`."""

    position: int
    word_count: int

    @classmethod
    def from_lines(cls, lines: Sequence[str]) -> "TableMargin | None":
        """Estimate the margin, or return None unless most `lines` end with a data cell."""
        rows = [line.rstrip() for line in lines if _ends_with_data_cell(line)]
        if len(rows) <= len(lines) / 2:
            return None
        word_count = statistics.mode(len(row.split()) for row in rows)
        return cls(statistics.median_high(map(len, rows)), word_count)

    def split_line(self, line: str) -> tuple[str, str]:
        """Split `line` into its cells and its note with leading padding, or "" if it has none."""
        for padding in _PADDING.finditer(line) if len(line) > self.position + 2 else ():
            cells, note = line[: padding.start()], line[padding.start() :]
            if (
                padding.end() > self.position
                and len(cells.split()) >= self.word_count
                and _ends_with_data_cell(cells)
                and has_only_words(note.split()[0])
            ):
                return cells, note
        return line, ""


def _ends_with_data_cell(text: str) -> bool:
    """Check whether the last word is a number, a date or a missing value."""
    return not has_only_words("".join(text.split()[-1:]))
