"""Warnings, suggested remedies and summary notes about how a file was read."""

import difflib
import re
import warnings
from collections import Counter
from collections.abc import Iterable

import polars as pl

from kernfill.io.column_format import ColumnFormat, normalize_level
from kernfill.io.option_suggestions import format_missing_options
from kernfill.io.reading.cell_counts import CellCounts
from kernfill.io.reading.row_classification import is_missing_token, is_number_or_date
from kernfill.io.reading.source import RawBatch, TableSource
from kernfill.tabular.data_warnings import DataWarning

_FOOTER = re.compile(r"(grand )?totals?:?|sum:?|mean:?|average:?|(source|notes?):.*", re.I)
_MAX_FOOTER_ROWS = 3
_MAX_NOTES = 10
_MAX_COMPARED_LEVELS = 200
_MAX_LEVEL_LENGTH = 60  # Fuzzy matching takes time proportional to the product of the lengths.


def warn_about_footers(last_batch: RawBatch) -> None:
    """Warn about a final row labelled like "Total" that is read as data, as its sums differ."""
    labels = last_batch.cells[:, 0]
    if labels.dtype != pl.String:
        return
    for index in range(len(labels))[-_MAX_FOOTER_ROWS:]:
        label = labels[index]
        if _FOOTER.fullmatch((label or "").strip()) and (labels == label).sum() == 1:
            line_number = last_batch.row_indices[index] + 1
            warnings.warn(
                f"Line {line_number} looks like totals or a note, but is read as data. "
                f"--skip-rows {line_number} skips it.",
                DataWarning,
                stacklevel=2,
            )


def suggest_skip_option(batch: RawBatch, index: int, cell: str) -> list[str]:
    """Suggest `--skip-rows` if row `index`, with its invalid `cell`, may be a header or a note."""
    row = [str(other or "").strip() for other in batch.cells.row(index)]
    observed_cells = [other for other in row if not is_missing_token(other)]
    is_header = index == 0 and not any(map(is_number_or_date, observed_cells))
    is_footer = index >= len(batch.cells) - _MAX_FOOTER_ROWS and observed_cells[:1] == [cell]
    if len(observed_cells) == 1 or is_header or is_footer:
        return [f"add --skip-rows {batch.row_indices[index] + 1} if the whole line is not data"]
    return []


def describe_layout(
    source: TableSource, column_formats: Iterable[ColumnFormat], totals_rows: RawBatch | None
) -> str:
    """Return the summary's first line: the file's format, and the rows that are not data."""
    notes = list(source.notes)
    if any(f.decimal == "," and f.type == "number" for f in column_formats):
        notes.append("decimal commas")
    if source.empty_row_count:
        notes.append(f"{source.empty_row_count:,} empty rows skipped")
    if totals_rows:
        notes.append(f"totals from line {totals_rows.row_indices[0] + 1}, not data")
    return f"Read {source.file_label}: {', '.join(notes)}."


def describe_missing_tokens(token_counts: Counter[str]) -> list[str]:
    """List the count of each missing-value token, unless all missing values are empty cells."""
    counts = sorted(token_counts.items(), key=lambda item: (-item[1], item[0]))
    descriptions = (f"{repr(cell) if cell else 'empty'} × {n:,}" for cell, n in counts if n)
    return ["missing values " + ", ".join(descriptions)] if set(token_counts) - {""} else []


def describe_conventions(column_format: ColumnFormat, cell_counts: CellCounts) -> list[str]:
    """List the interpretations that were chosen where another was possible."""
    notes = []
    for word, count in cell_counts.default_missing_tokens.items():
        is_default_token = word.lower() in column_format.default_missing_tokens
        if not is_default_token and word not in column_format.missing_tokens:
            option = format_missing_options([(column_format.name, word)])
            notes.append(f"{word!r} × {count:,} is a category ({option} makes it missing)")
    if cell_counts.two_digit_years and "date" in column_format.type:
        start = column_format.century_start
        years = [start + (year - start) % 100 for year in cell_counts.two_digit_years]
        notes.append(f"two-digit years read as {min(years)} to {max(years)}")
    if column_format.censoring_signs:
        count = cell_counts.censoring_signs.total()
        notes.append(f"{count:,} of those are censored: beyond the limit they name")
    if column_format.has_flags:
        count = cell_counts.flagged_count
        notes.append(f"flags after {count:,} of the numbers, which are not used")
    return notes


def describe_level_variants(column_format: ColumnFormat, word_counts: Counter[str]) -> list[str]:
    """List the level variants that were merged, and the rare levels that may be typos."""
    if column_format.type != "text" or not column_format.canonical_levels:
        return []
    notes = [
        f"{word[:_MAX_LEVEL_LENGTH]!r} × {n:,} counted as {level[:_MAX_LEVEL_LENGTH]!r}"
        for word, n in word_counts.items()
        if (level := column_format.get_canonical_level(word)) != word
    ]
    if len(word_counts) <= _MAX_COMPARED_LEVELS:
        notes += _describe_likely_typos(word_counts)
    return notes[:_MAX_NOTES]


def _describe_likely_typos(word_counts: Counter[str]) -> list[str]:
    frequent_levels = {
        normalize_level(word): word
        for word, count in word_counts.most_common(50)[::-1]
        if count >= 10 and len(word) <= _MAX_LEVEL_LENGTH
    }
    notes = []
    for word, count in word_counts.items():
        key = normalize_level(word)
        is_rare = count <= 2 and key not in frequent_levels
        if is_rare and len(word) <= _MAX_LEVEL_LENGTH and not re.search(r"\d", word):
            for match in difflib.get_close_matches(key, frequent_levels, n=1, cutoff=0.8):
                level = frequent_levels[match]
                notes.append(
                    f"{word!r} × {count} is a separate category, though similar to {level!r}"
                )
    return notes
