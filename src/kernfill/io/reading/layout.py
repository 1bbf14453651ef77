"""Locate the header and the first data row of a table, below any titles, comments and units."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from kernfill.io.reading.header_rows import count_extra_header_rows
from kernfill.io.reading.row_classification import (
    Row,
    Rows,
    find_value_columns,
    has_text_above_values,
    is_comment,
    is_header,
    is_number_or_date,
    is_units_row,
)
from kernfill.io.size_limits import check_column_count

HEAD_ROWS = 200
_TOA5_HEADER_ROWS = 4  # Campbell Scientific loggers: station, names, units and statistics


@dataclass(frozen=True)
class TableLayout:
    """The position and columns of a table. `header_row` and the data's `start_row` are 0-based."""

    column_names: list[str]
    header_row: int | None
    start_row: int
    title_row_count: int
    unnamed_columns: frozenset[str]
    width: int  # modal cell count of a row; exceeds the name count with a trailing separator
    has_units_row: bool = False

    def list_notes(self) -> list[str]:
        """Describe a title, an absent header or a units row, for the summary."""
        first_index = self.start_row if self.header_row is None else self.header_row
        conditions = {
            f"a title above line {first_index + 1}": self.title_row_count,
            "no header": self.header_row is None,
            f"units in line {first_index + 2}": self.has_units_row,
        }
        return [note for note, applies in conditions.items() if applies]


def detect_layout(
    file_label: str, rows: Rows, skipped_rows: Collection[int], has_header: bool | None
) -> TableLayout:
    """Skip any title rows, and take the next row as the header unless it looks like data."""
    if len(rows) > _TOA5_HEADER_ROWS and rows[0][:1] == ["TOA5"] and has_header is not False:
        names = _build_column_names(file_label, [cell.strip() for cell in rows[1]], 1)
        return TableLayout(
            names, 1, _TOA5_HEADER_ROWS, 1, frozenset(), len(names), has_units_row=True
        )
    nonblank_rows = {
        k: [cell.strip() for cell in row]
        for k, row in enumerate(rows)
        if k not in skipped_rows and "".join(row).strip()
    }
    if not nonblank_rows:
        raise ValueError(f"{file_label} is empty. Give a file with a table in it.")
    row_indices = [k for k in nonblank_rows if not is_comment(rows[k])] or list(nonblank_rows)
    body, width, used_width = _equalize_widths(file_label, [nonblank_rows[k] for k in row_indices])

    title_count = _count_title_rows(body, width)
    raw_rows = [rows[k] for k in row_indices[title_count : title_count + 2]]
    if _is_full_width_title(raw_rows, body[title_count:]):
        title_count += 1
    if has_header is None and title_count and _has_repeated_names(body[title_count]):
        # Names above groups of columns are sparse, and so look like a title.
        above = title_count - 1
        _reject_extra_header_rows(file_label, body[above:], row_indices[above:], width)
    row_indices = row_indices[title_count:]
    first_index = row_indices[0]
    first_row, *later_rows = body[title_count:]
    full_rows = [row for row in later_rows if len(row) == width]
    is_rectangular = len(full_rows) == len(later_rows)
    if len(first_row) == width - 1 and is_rectangular and _has_row_names(full_rows):
        first_row = ["", *first_row]  # R writes no header cell for its row names.
    if len(first_row) < width and len(full_rows) > (len(later_rows) + 1) / 2:
        raise ValueError(
            f"Line {first_index + 1} of {file_label} has {len(first_row)} names, but the rows "
            f"below have {width} cells. Add the names, or --skip-rows {first_index + 1} "
            "--no-header to do without them."
        )

    looks_like_header = has_header is not False and is_header(first_row, full_rows)
    comment_index = None
    if has_header is not False and not looks_like_header:
        comment_index = _find_commented_header(rows, nonblank_rows, first_index, width)
    if comment_index is not None:
        header_index, start, has_units_row = comment_index, first_index, False
        first_row = [nonblank_rows[header_index][0].lstrip("# "), *nonblank_rows[header_index][1:]]
    elif has_header or looks_like_header:
        has_units_row = (
            len(full_rows) > 2
            and len(later_rows[0]) == width
            and is_units_row(full_rows[0], full_rows[1:])
        )
        header_index = first_index
        start = (row_indices[1] if has_units_row else first_index) + 1
        if has_header is None:
            unit_row_count = int(has_units_row)
            head = [first_row, *later_rows[unit_row_count:]]
            _reject_extra_header_rows(file_label, head, row_indices[unit_row_count:], width)
        if first_row[0]:
            first_row = first_row[: len(nonblank_rows[header_index])]  # Padding adds no names.
    else:
        names = [f"column_{k + 1}" for k in range(len(first_row))]
        unnamed = frozenset(names[used_width:])
        return TableLayout(names, None, first_index, title_count, unnamed, width)
    names = _build_column_names(file_label, first_row, header_index)
    unnamed = frozenset(name for name, cell in zip(names, first_row, strict=True) if not cell)
    return TableLayout(names, header_index, start, title_count, unnamed, width, has_units_row)


def _has_repeated_names(row: Row) -> bool:
    names = list(filter(None, row))
    return len(set(names)) < len(names)


def _reject_extra_header_rows(
    file_label: str, rows: Rows, indices: Sequence[int], width: int
) -> None:
    """Raise ValueError if header rows follow `rows[0]`. `indices` locate the rows in the file."""
    first_row, *later_rows = rows
    if len(first_row) != width or sum(map(bool, first_row)) < 2:
        return
    indexed_rows = zip(indices[1:], later_rows, strict=True)
    full_rows = {k: row for k, row in indexed_rows if len(row) == width}
    if count := count_extra_header_rows(first_row, list(full_rows.values())):
        line_numbers = [str(index + 1) for index in list(full_rows)[:count]]
        raise ValueError(
            f"The header of {file_label} seems to continue in line {' and '.join(line_numbers)}. "
            f"Add --skip-rows {','.join(line_numbers)} to take only the names above or, if that is "
            "data, --header to confirm a single header row."
        )


def _equalize_widths(file_label: str, rows: list[list[str]]) -> tuple[list[list[str]], int, int]:
    """Pad or trim the rows that differ from the modal width only by trailing separators.

    Return the rows, the modal width, and that width without the trailing empty columns.
    """
    widths = Counter(len(row) for row in rows if not row[0].startswith("#") or len(row) > 1)
    width = max(widths, key=lambda width: (widths[width], width), default=1)
    check_column_count(file_label, max(width, len(rows[0])))
    used_width = max(_get_used_width(row) for row in rows if len(row) == width)

    def fit_row(row: list[str]) -> list[str]:
        is_short = len(row) < width and _get_used_width(row) < used_width
        return row if is_short or _get_used_width(row) > width else (row + [""] * width)[:width]

    return [fit_row(row) for row in rows], width, used_width


def _find_commented_header(
    rows: Rows, nonblank_rows: Mapping[int, Row], first_index: int, width: int
) -> int | None:
    """Return the index of a commented header above `first_index`. A units row may lie between."""
    header_index = None
    row_index = first_index - 1
    while row_index in nonblank_rows and _may_be_header(nonblank_rows[row_index], width):
        if is_comment(rows[row_index]):
            header_index = row_index
        row_index -= 1
    return header_index


def _build_column_names(file_label: str, first_row: Row, row_index: int) -> list[str]:
    """Number the blank names, except a leading index column's. Duplicates raise ValueError."""
    names = [name or (f"column_{k + 1}" if k else "") for k, name in enumerate(first_row)]
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(
                f"{count} columns in line {row_index + 1} of {file_label} are named {name[:60]!r}. "
                "Give each its own name or, if that line is data, add --no-header."
            )
    return names


def _get_used_width(row: Row) -> int:
    """Return the length of `row` without its trailing empty cells."""
    used_width = len(row)
    while used_width and not row[used_width - 1]:
        used_width -= 1
    return used_width


def _may_be_header(row: Row, width: int) -> bool:
    return len(row) == width and not any(map(is_number_or_date, row)) and not row[0].endswith(":")


def _has_row_names(rows: Rows) -> bool:
    return len({row[0] for row in rows}) == len(rows) > 1


def _is_full_width_title(raw_rows: Rows, rows: Rows) -> bool:
    """Check whether the first row is a title that has as many cells as the table by coincidence.

    Such a title has a space after each comma, and is followed by a header that has none.
    """
    if len(rows) < 3:
        return False
    title_spaces, header_spaces = ([cell.startswith(" ") for cell in row[1:]] for row in raw_rows)
    if not (title_spaces and all(title_spaces)) or any(header_spaces):
        return False
    return has_text_above_values(rows[1], rows[2:]) or (
        any(map(is_number_or_date, rows[0])) and not any(map(is_number_or_date, rows[1]))
    )


def _count_title_rows(rows: Rows, width: int) -> int:
    """Count the leading title rows: short or mostly empty rows that precede a header."""
    used_width = max(_get_used_width(row) for row in rows if len(row) == width)
    full_flags = (len(row) == width and sum(map(bool, row)) > used_width / 2 for row in rows)
    first_index = next((k for k, is_full in enumerate(full_flags) if is_full), 0)
    if not first_index:
        return 0
    full_rows = [row for row in rows[first_index + 1 :] if len(row) == width]
    has_header = is_header(rows[first_index], full_rows)
    has_numeric_columns = has_text_above_values(rows[first_index], full_rows) or (
        has_header and find_value_columns(full_rows, width)
    )
    for row_index, row in enumerate(rows[:first_index]):
        is_single_text_cell = sum(map(bool, row)) == 1 and not any(map(is_number_or_date, row))
        # The row ",x" is the header of an index column and one data column.
        is_index_header = len(row) == width and not row[0] and used_width <= 2
        is_note = row[0].startswith("#") or (is_single_text_cell and len(row) < width - 1)
        is_title = has_numeric_columns or (is_single_text_cell and has_header) or is_note
        if is_index_header or not is_title:
            return row_index
    return first_index
