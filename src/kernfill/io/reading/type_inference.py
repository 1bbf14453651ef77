"""Infer the value type and format of each text column from the counts of all its cells.

If the evidence allows two interpretations, the error names the option that selects one.
"""

import re
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kernfill.io.column_format import BOOLEAN_TOKENS, ColumnFormat, ValueType
from kernfill.io.date_formats import (
    DateOrder,
)
from kernfill.io.option_suggestions import format_missing_options
from kernfill.io.reading.cell_counts import MAX_NUMERIC_LEVELS, CellCounts
from kernfill.io.reading.decimal_marks import get_unambiguous_mark, resolve_decimal_mark
from kernfill.io.reading.format_builders import (
    build_boolean_format,
    build_number_format,
    build_temporal_format,
    build_text_format,
)
from kernfill.io.reading.missing_tokens import infer_missing_tokens
from kernfill.tabular.data_warnings import DataWarning
from kernfill.tabular.sentinels import MISSING_WORDS

_MAX_SUGGESTION_LENGTH = 400
_PARTIAL_DATE = re.compile(r"(19|20)\d\d(-(0[1-9]|1[0-2]))?")


@dataclass(frozen=True)
class ParseHints:
    """User options for parsing cells. In the mappings, the key None applies to all columns."""

    missing: Mapping[str | None, Sequence[str]] = field(default_factory=dict)
    not_missing: Mapping[str | None, Sequence[str]] = field(default_factory=dict)
    categorical_columns: Sequence[str] = ()  # may mix numbers and text
    text_columns: Sequence[str] = ()  # never parsed, whatever they contain
    decimal: str | None = None
    date_order: DateOrder | None = None
    numeric_columns: Sequence[str] = ()  # have value labels, and are read as their codes
    labelled_columns: Sequence[str] = ()  # have value labels, and are read as their labels

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark is {self.decimal!r}. Give . or ,")
        if self.date_order not in (None, "dmy", "mdy"):
            raise ValueError(f"The date order is {self.date_order!r}. Give dmy or mdy.")

    def apply_to_format(self, column_format: ColumnFormat) -> ColumnFormat:
        """Return a model's stored `column_format`, overridden by these hints."""
        value_tokens = self.get_lowercase_value_tokens(column_format.name)
        missing_tokens = column_format.missing_tokens + self.get_missing_tokens(column_format.name)
        defaults = tuple(
            t for t in column_format.default_missing_tokens if t.lower() not in value_tokens
        )
        return replace(
            column_format,
            missing_tokens=tuple(t for t in missing_tokens if t.lower() not in value_tokens),
            default_missing_tokens=defaults,
            decimal=self.decimal or column_format.decimal,
        )

    def get_missing_tokens(self, name: str) -> tuple[str, ...]:
        listed = (*self.missing.get(None, ()), *self.missing.get(name, ()))
        return tuple(cell for cell in listed if cell not in self.get_value_tokens(name))

    def get_lowercase_value_tokens(self, name: str) -> set[str]:
        return {cell.lower() for cell in self.get_value_tokens(name)}

    def get_value_tokens(self, name: str) -> tuple[str, ...]:
        return (*self.not_missing.get(None, ()), *self.not_missing.get(name, ()))


def infer_column_formats(
    counts_by_column: Mapping[str, CellCounts],
    hints: ParseHints,
    separator: str,
    find_line_number: Callable[[str, str], int],
) -> dict[str, ColumnFormat]:
    """Infer each column's format. One column's decimal mark or date order can resolve another's.

    `find_line_number(name, cell)` locates a cell for an error message.
    """
    flagged_columns = _find_flagged_columns(counts_by_column)
    types = {
        name: _infer_value_type(name, counts, hints, name in flagged_columns)
        for name, counts in counts_by_column.items()
    }
    marks = {get_unambiguous_mark(counts_by_column[n]) for n in types if types[n] == "number"}
    orders = {_infer_date_order(counts_by_column[n]) for n in types if "date" in types[n]}
    marks.discard(None)
    orders.discard(None)
    file_mark = marks.pop() if len(marks) == 1 else {",": "."}.get(separator)
    file_order = hints.date_order or (orders.pop() if len(orders) == 1 else None)
    tokens_by_column = infer_missing_tokens(
        counts_by_column, types, hints.get_lowercase_value_tokens
    )
    column_formats = {}
    for name, counts in counts_by_column.items():
        tokens = tokens_by_column[name]
        value_type = "text" if types[name] == "boolean" and tokens.levels else types[name]
        missing_tokens = counts.missing_tokens + tokens.exact
        if value_type != "text":  # "unknown" may be a category, but never a number or a date.
            missing_words = MISSING_WORDS - hints.get_lowercase_value_tokens(name)
            missing_tokens += tuple(word for word in counts.words if word.lower() in missing_words)
        base = ColumnFormat(name, value_type, missing_tokens, tokens.case_insensitive)
        if value_type == "number":
            mark = hints.decimal or resolve_decimal_mark(
                name, counts, file_mark, separator, find_line_number
            )
            column_formats[name] = build_number_format(base, counts, mark, name in flagged_columns)
        elif value_type == "boolean":
            column_formats[name] = build_boolean_format(base, counts)
        elif value_type == "text":
            column_formats[name] = build_text_format(base, counts, tokens.levels)
        else:
            order = _infer_date_order(counts) or file_order
            column_formats[name] = build_temporal_format(base, counts, order)
    return column_formats


def _find_flagged_columns(counts_by_column: Mapping[str, CellCounts]) -> set[str]:
    """Return the columns in which a word or symbol after a number is a flag, not part of a level.

    A word is a flag only in a Eurostat-style file (":" for missing), or in a column of decimal
    numbers that mostly have no flag. One column with footnote symbols shows that the file has them.
    """
    is_eurostat = any(":" in counts.default_missing_tokens for counts in counts_by_column.values())
    has_footnotes = any(counts.has_footnotes for counts in counts_by_column.values())

    def has_flags(counts: CellCounts) -> bool:
        if has_footnotes and counts.has_only_footnote_flags:
            return True
        is_measurement = counts.numbers_by_mark["."].has_fractions and counts.is_mostly_unflagged
        has_candidates = counts.flagged_count > 0 or counts.has_flagged_missing
        return has_candidates and (is_eurostat or is_measurement)

    return {name for name, counts in counts_by_column.items() if has_flags(counts)}


def _infer_value_type(
    name: str, counts: CellCounts, hints: ParseHints, has_flags: bool
) -> ValueType:
    value_tokens = hints.get_lowercase_value_tokens(name)
    words = counts.words + Counter(
        {c: n for c, n in counts.default_missing_tokens.items() if c.lower() in value_tokens}
    )
    unparsed_count = 0 if has_flags else counts.flagged_count
    if not counts.is_censored:
        unparsed_count = min(unparsed_count + counts.censoring_signs.total(), counts.number_count)
    word_count = counts.word_count + words.total() - counts.words.total() + unparsed_count
    temporal_count = counts.strftime_formats.total()
    number_count = counts.number_count - unparsed_count
    typed_count = max(number_count, temporal_count)
    other_count = word_count + min(number_count, temporal_count)
    is_identifier = counts.has_identifiers and not counts.numbers_by_mark["."].has_fractions
    if name in hints.text_columns or (is_identifier and number_count > temporal_count):
        return "text"
    if not typed_count:
        all_boolean = not unparsed_count and all(word.lower() in BOOLEAN_TOKENS for word in words)
        return "boolean" if all_boolean and any(len(word) > 1 for word in words) else "text"
    if name in hints.categorical_columns and (other_count or not counts.has_canonical_numbers):
        return "text"
    if other_count and _has_partial_dates(counts):
        warnings.warn(
            f"Column {name!r} has dates without a day or a month, and is read as text so that "
            "none is invented. To use it as dates, complete them.",
            DataWarning,
            stacklevel=2,
        )
        return "text"
    if other_count:
        # `ColumnFormat.parse` rejects a few invalid cells. Many make the column categorical.
        has_many_values = (
            temporal_count > number_count or len(counts.sample_numbers) > MAX_NUMERIC_LEVELS
        )
        has_few_invalid = other_count <= max(1, typed_count / 20) and other_count < typed_count
        if other_count > 1 and not temporal_count and _are_alphanumeric_codes(counts):
            has_few_invalid = False
        if not (has_few_invalid or (has_many_values and len(words) <= 3 and not unparsed_count)):
            if other_count < typed_count:
                _warn_about_mixed_cells(name, counts, words)
            return "text"
    if number_count >= temporal_count:
        return "number"
    if counts.has_dotted_times or all(p.lstrip("%-")[0] in "HI" for p in counts.strftime_formats):
        return "time"
    return "datetime" if any("%M" in pattern for pattern in counts.strftime_formats) else "date"


def _warn_about_mixed_cells(name: str, counts: CellCounts, words: Counter[str]) -> None:
    value_noun = "dates" if counts.strftime_formats.total() else "numbers"
    example = next(iter(words), "")
    example_note = f" such as {example[:60]!r}" if example else ""
    options = format_missing_options((name, word) for word in words)
    if not 0 < len(options) <= _MAX_SUGGESTION_LENGTH or _are_alphanumeric_codes(counts):
        options = "--missing"
    warnings.warn(
        f"Column {name!r} mixes {value_noun} with words{example_note}, and is read as categorical. "
        f"If those words are missing values, add {options} to say so.",
        DataWarning,
        stacklevel=3,
    )


def _has_partial_dates(counts: CellCounts) -> bool:
    """Check that all cells are ISO 8601 dates, some of reduced precision (2003 or 2012-02)."""
    return (
        bool(counts.strftime_formats)
        and all(pattern.startswith("%Y-") for pattern in counts.strftime_formats)
        and all(map(_PARTIAL_DATE.fullmatch, (*counts.words, *counts.sample_numbers)))
    )


def _are_alphanumeric_codes(counts: CellCounts) -> bool:
    """Check whether the cells are equal-width codes, like 0, 6 and K, rather than a scale."""
    numbers = counts.sample_numbers
    if not 0 < len(numbers) <= MAX_NUMERIC_LEVELS or not all(map(str.isdecimal, numbers)):
        return False
    widths = {len(cell) for cell in (*numbers, *counts.words)}
    is_scale = max(map(int, numbers)) - min(map(int, numbers)) == len(numbers) - 1
    return len(widths) == 1 and all(map(str.isalnum, counts.words)) and not is_scale


def _infer_date_order(counts: CellCounts) -> DateOrder | None:
    dmy, mdy = counts.date_parse_failures["dmy"], counts.date_parse_failures["mdy"]
    if dmy == mdy:  # Dotted dates conventionally have the day first.
        return "dmy" if any("{0}." in pattern for pattern in counts.strftime_formats) else None
    return "dmy" if dmy < mdy else "mdy"
