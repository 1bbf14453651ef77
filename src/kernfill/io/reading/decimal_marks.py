"""Decide whether the decimal mark of a numeric column is a point or a comma."""

from collections.abc import Callable

from kernfill.io.reading.cell_counts import CellCounts

_OTHER_MARK = {".": ",", ",": "."}


def _get_majority_mark(counts: CellCounts) -> str | None:
    """Return the decimal mark with which more cells parse, or None for a tie."""
    point_count, comma_count = (counts.numbers_by_mark[mark].count for mark in ".,")
    return None if point_count == comma_count else "." if point_count > comma_count else ","


def get_unambiguous_mark(counts: CellCounts) -> str | None:
    """Return the majority mark if more cells need it than it would turn from 1.125 into 1125."""
    mark = _get_majority_mark(counts)
    if mark is None:
        return None
    unambiguous_count = counts.number_count - counts.numbers_by_mark[_OTHER_MARK[mark]].count
    is_unambiguous = (
        unambiguous_count > counts.ambiguous_counts[_OTHER_MARK[mark]]
        or counts.numbers_by_mark[mark].unambiguous_grouped_count > 1
    )
    return mark if is_unambiguous else None


def resolve_decimal_mark(
    name: str,
    counts: CellCounts,
    file_mark: str | None,
    separator: str,
    find_line_number: Callable[[str, str], int],
) -> str:
    """Return the column's decimal mark, or raise ValueError. Other columns use `file_mark`."""
    majority_mark, ambiguous_counts = _get_majority_mark(counts), counts.ambiguous_counts
    if majority_mark is None:
        if file_mark or not (ambiguous_counts[","] or (ambiguous_counts["."] and separator == ";")):
            return file_mark or "."
        example = next(iter(counts.ambiguous_examples.values()))
        raise ValueError(
            f"In column {name!r}, {example!r} could have decimals or thousands. "
            "Name the decimal mark with --decimal . or --decimal ,"
        )
    numbers, other_mark = counts.numbers_by_mark[majority_mark], _OTHER_MARK[majority_mark]
    if get_unambiguous_mark(counts) or majority_mark == file_mark:
        # Among small decimal numbers, a rare 1,125 is more likely a typo than 1125.
        max_typo_count = max(1, counts.number_count / 20)
        is_rare = 0 < ambiguous_counts[other_mark] <= max_typo_count
        has_small_decimals = numbers.has_fractions and counts.max_integer_digits < 3
        if numbers.unambiguous_grouped_count or not (is_rare and has_small_decimals):
            return majority_mark
        inconsistent_cell = counts.ambiguous_examples[other_mark]
    else:
        inconsistent_cell = numbers.unambiguous_example
    line_number = find_line_number(name, inconsistent_cell)
    example = counts.ambiguous_examples[other_mark]
    raise ValueError(
        f"Column {name!r} holds {inconsistent_cell!r} in line {line_number}, whose decimal mark "
        f"differs from the other cells'. Correct it or, if {example!r} is over a thousand, add "
        f"--decimal {majority_mark}"
    )
