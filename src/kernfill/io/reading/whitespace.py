"""Split and edit lines of whitespace-separated or fixed-width text."""

import re
from bisect import bisect
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernfill.io.reading.row_classification import (
    find_value_columns,
    has_only_words,
    is_comment,
    is_number_or_date,
)
from kernfill.io.reading.text_lines import get_table_lines, iter_lines, take_head
from kernfill.io.reading.trailing_notes import TableMargin

_WORD = re.compile(r'"(?:[^"]|"")*+"(?![^ \t])|[^ \t]+')
_MIN_LINE_FRACTION = 0.8
_MAX_TITLE_LINES = 30

Span = tuple[int, int]


@dataclass(frozen=True)
class WhitespaceParser:
    """Splits lines into cells at runs of whitespace, or at fixed column positions.

    If lines have unequal word counts, `column_edges` may give the offsets between aligned columns.
    A cell can then be blank, or hold several words. `title_lines` are the lines above such
    columns. Text beyond the `margin` is a trailing note, not a cell.
    """

    column_edges: tuple[int, ...] = ()
    title_lines: frozenset[str] = frozenset()
    margin: TableMargin | None = None

    @classmethod
    def from_text(cls, text: str) -> "WhitespaceParser":
        """Use fixed-width columns if `text` needs and has them, or else runs of whitespace."""
        lines = _drop_notes(get_table_lines(text))
        margin = TableMargin.from_lines(lines)
        first_padded_line = next((line for line in lines if "  " in line), "")
        if margin and first_padded_line and not margin.split_line(first_padded_line)[1]:
            parser = cls._from_lines([margin.split_line(line)[0] for line in lines])
            # Accept the margin only if no column starts beyond it.
            if max(parser.column_edges, default=0) < margin.position:
                return replace(parser, margin=margin)
        return cls._from_lines(lines)

    @classmethod
    def _from_lines(cls, lines: Sequence[str]) -> "WhitespaceParser":
        if _have_equal_word_counts(lines):
            return cls()
        # A title would cover the space between columns, so start at the first padded line. If that
        # is still a title, try each later line that could be the header.
        padded_indices = [index for index, line in enumerate(lines) if "  " in line]
        header_candidates = [
            k for k in padded_indices if k <= _MAX_TITLE_LINES and has_only_words(lines[k])
        ]
        for start in dict.fromkeys([*padded_indices[:1], *header_candidates]):
            parser = cls(_find_column_edges(lines[start:]))
            lines_above = lines[:start] if start in header_candidates else ()
            rows = [parser.split_line(line) for line in lines[start + 1 :]]
            value_indices = find_value_columns(rows, len(parser.column_edges) + 1)
            titles = [
                line
                for line in lines_above
                if value_indices and parser.split_line(line) != line.split()
            ]
            if parser._are_edges_valid(lines[start:]) and (
                start == padded_indices[0] or _are_prose(titles, lines_above)
            ):
                return replace(parser, title_lines=frozenset(titles))
        return cls()

    def _are_edges_valid(self, lines: Sequence[str]) -> bool:
        """Check that the edges neither split a text cell nor leave two numbers in one cell."""
        # Each column needs a cell in the first line, or the edge merely falls between two words.
        if any(start == stop for start, stop in self.find_spans(lines[0])[1:]):
            return False
        phrases = (cell for line in lines for cell in self.split_line(line) if " " in cell)
        return not any(all(map(is_number_or_date, phrase.split())) for phrase in phrases)

    def find_spans(self, line: str) -> list[Span]:
        """Return the (start, stop) offsets of each cell. A blank cell has an empty span."""
        words = [word.span() for word in _WORD.finditer(line)]
        if not (self.column_edges and words):
            return words
        spans_by_column: dict[int, Span] = {}
        for start, stop in words:
            column = bisect(self.column_edges, stop - 1)
            spans_by_column[column] = spans_by_column.get(column, (start, stop))[0], stop
        edges = (0, *self.column_edges)
        return [spans_by_column.get(column, (edge, edge)) for column, edge in enumerate(edges)]

    def split_trailing_note(self, line: str) -> tuple[str, str]:
        """Split `line` into its cells and any trailing note, with the note's leading padding."""
        return self.margin.split_line(line) if self.margin else (line, "")

    def split_line(self, line: str) -> list[str]:
        line = line.rstrip("\r\n")
        if is_comment([line]) or line in self.title_lines:
            return [line]
        line, _ = self.split_trailing_note(line)
        if self.column_edges:
            cells = [line[start:stop] for start, stop in self.find_spans(line)]
        else:
            cells = _WORD.findall(line)
        return [_unquote_cell(cell) for cell in cells] if '"' in line else cells

    def split_head(self, text: str) -> list[list[str]]:
        """Split the first lines into cells. A comment is split too, since it may be the header."""
        return [
            _split_comment(line) if line.startswith("#") else self.split_line(line)
            for line in take_head(iter_lines(text))
        ]

    def has_multiple_columns(self, text: str) -> bool:
        """Check that `text` has several columns, not one column of names, addresses or amounts."""
        lines = get_table_lines(text)
        if not lines:
            return False
        rows = [self.split_line(line) for line in lines]
        width, matching_count = Counter(map(len, rows)).most_common(1)[0]
        if width < 2 or matching_count < min(_MIN_LINE_FRACTION * len(rows), max(2, len(rows) - 2)):
            return False
        is_padded = sum("  " in line.strip() for line in lines) >= _MIN_LINE_FRACTION * len(lines)
        has_single_name = len(rows[0]) == 1 and any(map(is_number_or_date, rows[1]))
        full_rows = [row for row in rows if len(row) == width]
        value_column_count = len(find_value_columns(full_rows[-30:], width))
        if has_single_name:  # Above many numeric columns, a single name is a title.
            return value_column_count > 3
        return is_padded or lines[0].count('"') == 2 * width or value_column_count > 0

    def replace_cells(self, line: str, cells: Sequence[tuple[int, str]], appended: str) -> str:
        """Replace the (column, text) `cells` of `line`, aligned as far as the padding allows."""
        body = line.rstrip("\r\n")
        terminator = line[len(body) :]
        body, note = self.split_trailing_note(body)
        spans = self.find_spans(body)
        for column, cell in sorted(cells, reverse=True):
            body = _replace_cell(body, spans[column], cell)
        return body + appended + note + terminator


def _drop_notes(lines: list[str]) -> list[str]:
    """Remove prose lines below rows that start with a number, as they would hide column edges."""
    numeric_indices = [k for k, line in enumerate(lines) if is_number_or_date(line.split()[0])]
    if len(numeric_indices) <= len(lines) / 2:
        return lines
    head, rows = lines[: numeric_indices[0]], lines[numeric_indices[0] :]
    return head + [line for line in rows if "  " in line or not has_only_words(line)]


def _are_prose(titles: Sequence[str], lines_above: Sequence[str]) -> bool:
    """Check that each padded line in `lines_above` is in `titles` and is not a table row."""
    return all(
        line in titles and line.strip().count("  ") <= 1 for line in lines_above if "  " in line
    )


def _have_equal_word_counts(lines: Sequence[str]) -> bool:
    """Check whether all lines have the same word count. The first line may have fewer words."""
    counts = [len(_WORD.findall(line)) for line in lines]
    if len(counts) <= 2:
        return len(counts) != 1 and len(set(counts)) < 2
    return len(set(counts[1:])) == 1 and counts[0] <= counts[1]


def _find_column_edges(lines: Sequence[str]) -> tuple[int, ...]:
    """Return the offsets that follow a position blank in every line, except the first column's."""
    occupied_mask = np.zeros(max(map(len, lines)) + 1, bool)
    for line in lines:
        for word in _WORD.finditer(line):
            occupied_mask[word.start() : word.end()] = True
    starts = np.flatnonzero(occupied_mask & ~np.roll(occupied_mask, 1))
    return tuple(starts[1:].tolist())


def _replace_cell(line: str, span: Span, cell: str) -> str:
    """Replace the cell at `span`. A longer cell consumes padding on its left, then its right."""
    start, stop = span
    before, after = line[:start].ljust(start), line[stop:]
    excess = len(cell) - (stop - start)
    is_blank = start == stop
    if not is_blank:  # Keep the cell right-aligned, as numbers are.
        spare_spaces = max(0, len(before) - len(before.rstrip(" ")) - 1)
        used_spaces = min(excess, spare_spaces)
        before = before[: start - max(0, used_spaces)]
        if before.endswith("  "):
            cell = cell.rjust(stop - start)
        excess -= used_spaces
    if after and (is_blank or after.startswith("  ")):
        stripped = after.lstrip(" ")
        after = " " * max(1, len(after) - len(stripped) - excess) + stripped
    return before + cell + after


def _unquote_cell(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _split_comment(line: str) -> list[str]:
    first_word, *other_words = line.lstrip("#").split() or [""]
    return [f"# {first_word}", *other_words]
