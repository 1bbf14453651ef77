"""Collect the statistics of one text column for type inference, by batch and in bounded memory."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from kernfill.backend.arrays import Indices, Mask
from kernfill.io.column_format import (
    AFFIX_PATTERN,
    CENSORING_SIGN_PATTERN,
    DEFAULT_MISSING_TOKENS,
    FLAG_PATTERN,
    FOOTNOTE_PATTERN,
    build_number_pattern,
    count_censoring_signs,
    get_group_separators,
    normalize_numbers,
    parse_temporal,
)
from kernfill.io.date_formats import (
    DOTTED_DATE_FORMAT,
    DOTTED_TIME_FORMAT,
    TEMPORAL_PATTERN,
    apply_date_order,
    infer_strftime_format,
)
from kernfill.io.reading.plain_numbers import (
    AMBIGUOUS_COMMA,
    COMMA,
    COUNT,
    EXAMPLE_INDEX,
    HAS_FRACTION,
    HAS_LEADING_ZERO,
    HAS_TRAILING_ZERO,
    INTEGER,
    MAX_DECIMALS,
    MAX_INTEGER_DIGITS,
    MIN_DECIMALS,
    POINT,
    UNAMBIGUOUS,
    WITH_DIGITS,
    WITHOUT_DIGITS,
    CellClasses,
    scan_plain_numbers,
)

MAX_DISTINCT_WORDS = 20_000
MAX_NUMERIC_LEVELS = 10
_MAX_NUMBER_BYTES = 400  # a float written out in full is shorter
_MISSING_TOKENS = frozenset(DEFAULT_MISSING_TOKENS)
# Leading zeros, too long for an integer, or a phone number.
_IDENTIFIER_PATTERN = r"^0[0-9]+$|^[0-9]{19,}$|^\+[0-9]{8,}$"


@dataclass
class NumberCounts:
    """Statistics of the cells that parse as numbers with one decimal mark."""

    count: int = 0
    unambiguous_example: str = ""  # a cell that does not parse with the other mark
    unambiguous_grouped_count: int = 0  # such cells that have thousands separators
    has_fractions: bool = False
    min_decimals: int = 99
    max_decimals: int = 0
    thousands: Counter[str] = field(default_factory=Counter)
    affixes: Counter[tuple[str, str]] = field(default_factory=Counter)

    @property
    def units(self) -> set[str]:
        return {"".join(pair).strip() for pair in self.affixes} - {""}

    def update(self, count: int, has_fractions: bool, min_decimals: int, max_decimals: int) -> None:
        self.count += int(count)
        self.has_fractions |= bool(has_fractions)
        self.min_decimals = min(self.min_decimals, int(min_decimals))
        self.max_decimals = max(self.max_decimals, int(max_decimals))

    def add_cells(self, cells: pl.Series, counts: pl.Series, decimal: str) -> None:
        """Add unique `cells` that match `build_number_pattern`, with their occurrence `counts`."""
        digits = normalize_numbers(cells, decimal)
        if digits.str.contains("[eE]").any():
            self.update(int(counts.sum()), True, 0, 99)
        else:
            decimal_counts = digits.str.extract(r"\.(\d*)").str.len_bytes().fill_null(0).to_numpy()
            has_fractions = digits.str.contains(r"\.0*[1-9]").any()
            self.update(
                int(counts.sum()), has_fractions, decimal_counts.min(), decimal_counts.max()
            )
        separator_pattern = f"[0-9]([{get_group_separators(decimal)}])[0-9]"
        self.thousands.update(cells.str.extract(separator_pattern).drop_nulls().to_list())
        prefixes = cells.str.extract(rf"^[-+−(]?({AFFIX_PATTERN}\s?)").fill_null("")
        suffixes = cells.str.extract(rf"(\s?{AFFIX_PATTERN})\)?$").fill_null("")
        table = pl.DataFrame({"prefix": prefixes, "suffix": suffixes, "count": counts})
        rows = table.group_by("prefix", "suffix").sum().sort("prefix", "suffix").rows()
        self.affixes.update({(prefix, suffix): count for prefix, suffix, count in rows})


@dataclass
class CellCounts:
    """Counts of one column's cells by class: missing, number, date or time, and word.

    Cells in `missing_tokens`, which the user listed, are skipped.
    """

    missing_tokens: tuple[str, ...]
    blank_count: int = 0
    numbers_by_mark: dict[str, NumberCounts] = field(
        default_factory=lambda: {".": NumberCounts(), ",": NumberCounts()}
    )
    number_count: int = 0  # cells that are numbers with either decimal mark
    flagged_count: int = 0  # numbers followed by a flag
    footnoted_count: int = 0  # flags that are footnote symbols, such as *
    has_flagged_missing: bool = False
    censoring_signs: Counter[str] = field(default_factory=Counter)  # as in "<0.5"
    ambiguous_counts: Counter[str] = field(default_factory=Counter)  # such as 1.125, by mark
    ambiguous_examples: dict[str, str] = field(default_factory=dict)
    max_integer_digits: int = 0  # among the unambiguous numbers
    sample_numbers: set[str] = field(default_factory=set)
    has_identifiers: bool = False  # parsing as a number would lose information, e.g. leading zeros
    has_canonical_numbers: bool = True  # no value can have two spellings, like 3.1 and 3.10
    strftime_formats: Counter[str] = field(default_factory=Counter)
    date_parse_failures: Counter[str] = field(default_factory=Counter)  # by "dmy", "mdy", "time"
    ambiguous_date: str = ""
    two_digit_years: set[int] = field(default_factory=set)
    words: Counter[str] = field(default_factory=Counter)
    default_missing_tokens: Counter[str] = field(default_factory=Counter)
    word_count: int = 0

    @property
    def is_mostly_unflagged(self) -> bool:
        return self.flagged_count < self.number_count / 2

    @property
    def has_only_footnote_flags(self) -> bool:
        """Whether some but not all numbers have a flag, and each flag is a footnote symbol."""
        return 0 < self.footnoted_count == self.flagged_count < self.number_count

    @property
    def has_dotted_times(self) -> bool:
        """Whether cells such as 09.10.11 parse more often as times than as dates."""
        failures = self.date_parse_failures
        is_dotted = set(self.strftime_formats) == {DOTTED_DATE_FORMAT}
        return is_dotted and failures["time"] < min(failures["dmy"], failures["mdy"])

    @property
    def has_footnotes(self) -> bool:
        """Whether symbols annotate measurements rather than distinguish categories (2 and 2*)."""
        is_measurement = (
            len(self.sample_numbers) > MAX_NUMERIC_LEVELS
            or any(numbers.has_fractions for numbers in self.numbers_by_mark.values())
            or self.footnoted_count <= self.number_count / 20
        )
        return is_measurement and self.has_only_footnote_flags

    @property
    def is_censored(self) -> bool:
        """Whether signs mark detection limits. Among few values (0, 1, >2) they are categories."""
        return (
            len(self.sample_numbers) > MAX_NUMERIC_LEVELS
            and self.censoring_signs.total() < self.number_count
        )

    def add_cells(self, cells: pl.Series) -> None:
        cells = cells.alias("")  # polars treats a name such as ^a$ as a regex.
        self.blank_count += cells.null_count()
        if self.missing_tokens:
            cells = cells.filter(~cells.str.strip_chars().is_in(list(self.missing_tokens)))
        statistics, cell_classes = scan_plain_numbers(cells)
        class_counts = np.bincount(cell_classes, minlength=WITHOUT_DIGITS + 1)
        if statistics[:, COUNT].any():
            self._add_plain_numbers(cells, statistics, cell_classes, class_counts)
        if class_counts[WITHOUT_DIGITS]:
            self._add_words(*_count_unique(cells, cell_classes == WITHOUT_DIGITS))
        if class_counts[WITH_DIGITS]:
            remaining, counts = _count_unique(cells, cell_classes == WITH_DIGITS)
            remaining = remaining.str.strip_chars()
            for add_matching in (self._add_formatted_numbers, self._add_temporal):
                if len(remaining) and (matched_mask := add_matching(remaining, counts)).any():
                    self.has_canonical_numbers = False
                    remaining = remaining.filter(~matched_mask)
                    counts = counts.filter(~matched_mask)
            self._add_words(remaining, counts)

    def _update_sample_numbers(self, numbers: pl.Series) -> None:
        if len(self.sample_numbers) <= MAX_NUMERIC_LEVELS:
            self.sample_numbers.update(numbers.unique().head(MAX_NUMERIC_LEVELS + 1).to_list())

    def _add_plain_numbers(
        self,
        cells: pl.Series,
        statistics: Indices,
        cell_classes: CellClasses,
        class_counts: Indices,
    ) -> None:
        fields = [COUNT, HAS_FRACTION, MIN_DECIMALS, MAX_DECIMALS]
        for mark, other_mark, row in ((".", ",", POINT), (",", ".", COMMA)):
            numbers = self.numbers_by_mark[mark]
            ambiguous_count = int(class_counts[UNAMBIGUOUS + row])
            numbers.update(*statistics[INTEGER, fields])
            numbers.update(*statistics[row, fields])
            if statistics[row, COUNT] > ambiguous_count:
                numbers.unambiguous_example = cells[int(statistics[row, EXAMPLE_INDEX])]
            if ambiguous_count:
                self.ambiguous_counts[mark] += ambiguous_count
                index = int((cell_classes == UNAMBIGUOUS + row).argmax())
                self.ambiguous_examples[mark] = cells[index]
                self.numbers_by_mark[other_mark].update(ambiguous_count, False, 0, 0)
                self.numbers_by_mark[other_mark].thousands[mark] += ambiguous_count
        self.number_count += int(statistics[:, COUNT].sum())
        minima, maxima = statistics.min(axis=0), statistics.max(axis=0)
        self.max_integer_digits = max(self.max_integer_digits, int(maxima[MAX_INTEGER_DIGITS]))
        self.has_identifiers |= bool(maxima[HAS_LEADING_ZERO])
        has_varying_decimals = minima[MIN_DECIMALS] < maxima[MAX_DECIMALS]
        has_both_marks = statistics[[POINT, COMMA], COUNT].all()
        if has_both_marks or (has_varying_decimals and maxima[HAS_TRAILING_ZERO]):
            self.has_canonical_numbers = False
        if len(self.sample_numbers) <= MAX_NUMERIC_LEVELS:
            number_indices = np.flatnonzero(
                (cell_classes >= UNAMBIGUOUS) & (cell_classes <= AMBIGUOUS_COMMA)
            )
            first_cells = cells.head(100).to_list()
            self.sample_numbers.update(
                first_cells[row] for row in number_indices[number_indices < 100].tolist()
            )
            if len(self.sample_numbers) <= MAX_NUMERIC_LEVELS:
                self._update_sample_numbers(cells.gather(number_indices))

    def _add_formatted_numbers(self, cells: pl.Series, counts: pl.Series) -> pl.Series:
        unsigned = cells.str.replace(CENSORING_SIGN_PATTERN, "")
        stripped = unsigned.str.replace(FLAG_PATTERN, "")
        match_masks = {
            mark: stripped.str.contains(build_number_pattern(mark)) for mark in self.numbers_by_mark
        }
        number_mask = match_masks["."] | match_masks[","]
        number_mask &= cells.str.len_bytes() <= _MAX_NUMBER_BYTES
        if not number_mask.any():
            return number_mask
        for mark, other_mark in (".,", ",."):
            numbers, match_mask = self.numbers_by_mark[mark], match_masks[mark] & number_mask
            if match_mask.any():
                numbers.add_cells(stripped.filter(match_mask), counts.filter(match_mask), mark)
            if (unambiguous_mask := match_mask & ~match_masks[other_mark]).any():
                numbers.unambiguous_example = cells.filter(unambiguous_mask)[0]
                grouped_mask = unambiguous_mask & stripped.str.contains(other_mark, literal=True)
                numbers.unambiguous_grouped_count += int(counts.filter(grouped_mask).sum())
            has_mark = stripped.str.contains(mark, literal=True)
            if (ambiguous_mask := match_mask & match_masks[other_mark] & has_mark).any():
                self.ambiguous_counts[mark] += int(counts.filter(ambiguous_mask).sum())
                self.ambiguous_examples[mark] = cells.filter(ambiguous_mask)[0]
        number_cells = stripped.filter(number_mask)
        self.number_count += int(counts.filter(number_mask).sum())
        self.flagged_count += int(counts.filter(number_mask & (stripped != unsigned)).sum())
        footnoted_mask = number_mask & cells.str.contains(f"{FOOTNOTE_PATTERN}$")
        self.footnoted_count += int(counts.filter(footnoted_mask).sum())
        sign_counts = count_censoring_signs(cells.filter(number_mask), counts.filter(number_mask))
        self.censoring_signs.update(sign_counts)
        if number_cells.str.contains(r"(^|[^.,\d])\d{3}").any():
            self.max_integer_digits = max(self.max_integer_digits, 3)
        self.has_identifiers |= number_cells.str.contains(_IDENTIFIER_PATTERN).any()
        self._update_sample_numbers(number_cells)
        return number_mask

    def _add_temporal(self, cells: pl.Series, counts: pl.Series) -> pl.Series:
        matched_mask = cells.str.contains(TEMPORAL_PATTERN) & ~cells.str.contains(r"[^\x00-\x7f]")
        shapes = cells.filter(matched_mask).str.replace_all("[0-9]", "9")
        table = pl.DataFrame(
            {"shape": shapes, "cell": cells.filter(matched_mask), "n": counts.filter(matched_mask)}
        )
        for _, shape_group in table.group_by("shape", maintain_order=True):
            pattern = infer_strftime_format(shape_group["cell"][0])
            self.strftime_formats[pattern] += int(shape_group["n"].sum())
            if "%y" in pattern:  # The year is the last two digits before any time.
                years = shape_group["cell"].str.extract(r"(\d\d)(?:$|(?:T|,? +)\d\d?[:.]\d\d)")
                self.two_digit_years.update(years.drop_nulls().cast(pl.Int8).unique().to_list())
            if "{" in pattern:
                self._count_date_order_failures(shape_group["cell"], shape_group["n"], pattern)
        return matched_mask

    def _count_date_order_failures(self, cells: pl.Series, counts: pl.Series, pattern: str) -> None:
        """Count parse failures with the day first, the month first and, if dotted, as times."""
        patterns = {order: apply_date_order(pattern, order) for order in ("dmy", "mdy")}
        parsed = {order: parse_temporal(cells, p, "datetime") for order, p in patterns.items()}
        differing = cells.filter(parsed["dmy"] != parsed["mdy"])
        self.ambiguous_date = self.ambiguous_date or next(iter(differing), "")
        if pattern == DOTTED_DATE_FORMAT:
            parsed["time"] = parse_temporal(cells, DOTTED_TIME_FORMAT, "time")
        for interpretation, values in parsed.items():
            self.date_parse_failures[interpretation] += int(counts.filter(values.is_null()).sum())

    def _add_words(self, cells: pl.Series, counts: pl.Series) -> None:
        for cell, count in zip(cells.to_list(), counts.to_list(), strict=True):
            word = cell.strip()
            if not word:
                self.blank_count += count
            elif word.lower() in _MISSING_TOKENS:
                self.default_missing_tokens[word] += count
            elif word.startswith(": ") and re.sub(FLAG_PATTERN, "", word) == ":":
                self.default_missing_tokens[":"] += count
                self.has_flagged_missing = True
            else:
                self.word_count += count
                if len(self.words) < MAX_DISTINCT_WORDS or word in self.words:
                    self.words[word] += count


def _count_unique(cells: pl.Series, mask: Mask) -> tuple[pl.Series, pl.Series]:
    """Return the unique cells within `mask`, in order of appearance, and their counts."""
    cells = cells if mask.all() else cells.filter(mask)
    return cells.unique(maintain_order=True), cells.unique_counts()
