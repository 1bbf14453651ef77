"""Complete the `ColumnFormat` of a column of known value type from its cell counts."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from kernfill.io.column_format import BOOLEAN_TOKENS, ColumnFormat, normalize_level
from kernfill.io.date_formats import (
    DOTTED_TIME_FORMAT,
    DateOrder,
    apply_date_order,
    infer_century_start,
)
from kernfill.io.option_suggestions import format_option
from kernfill.io.reading.cell_counts import MAX_DISTINCT_WORDS, CellCounts

_DIRECTIVE_VARIANTS = {"%d": "%-d", "%m": "%-m", "%H": "%-H", "%I": "%-I", "%b": "%B"}


def build_number_format(
    column_format: ColumnFormat, counts: CellCounts, mark: str, has_flags: bool
) -> ColumnFormat:
    numbers = counts.numbers_by_mark[mark]
    units = numbers.units
    unaffixed_count = numbers.count - sum(n for pair, n in numbers.affixes.items() if any(pair))
    if len(units) > 1 or ("%" in units and unaffixed_count):
        unit_names = " and ".join(sorted(units) if len(units) > 1 else ["%", "bare numbers"])
        raise ValueError(
            f"Column {column_format.name!r} mixes {unit_names}. Write it in one unit, or add "
            f"{format_option('--categorical', column_format.name)} to read it as categorical."
        )
    common_affixes = [
        pair for pair, n in numbers.affixes.most_common() if any(pair) and n > unaffixed_count
    ]
    min_decimals = numbers.min_decimals if numbers.max_decimals < 15 else 0
    return replace(
        column_format,
        type="number" if numbers.has_fractions or not numbers.count else "integer",
        decimal=mark,
        thousands=next((cell for cell, _ in numbers.thousands.most_common()), ""),
        decimal_places=(min_decimals, min(numbers.max_decimals, 15)),
        affixes=common_affixes[0] if common_affixes else ("", ""),
        has_flags=has_flags,
        censoring_signs=tuple(sorted(counts.censoring_signs)) if counts.is_censored else (),
    )


def build_boolean_format(column_format: ColumnFormat, counts: CellCounts) -> ColumnFormat:
    most_common_tokens = {
        BOOLEAN_TOKENS[word.lower()]: word
        for word, _ in counts.words.most_common()[::-1]
        if word.lower() in BOOLEAN_TOKENS
    }
    tokens = most_common_tokens.get(False, "no"), most_common_tokens.get(True, "yes")
    return replace(column_format, boolean_tokens=tokens)


def build_temporal_format(
    column_format: ColumnFormat, counts: CellCounts, order: DateOrder | None
) -> ColumnFormat:
    if counts.has_dotted_times:
        return replace(column_format, strftime_formats=(DOTTED_TIME_FORMAT,))
    if counts.two_digit_years:
        if (year := infer_century_start(counts.two_digit_years)) is None:
            raise ValueError(
                f"The two-digit years of column {column_format.name!r} span a whole century, so "
                "their order is unknown. Write them with four digits, or add "
                f"{format_option('--categorical', column_format.name)} to read the column as "
                "categorical."
            )
        column_format = replace(column_format, century_start=year)
    if order is None and counts.ambiguous_date:
        raise ValueError(
            f"In column {column_format.name!r}, {counts.ambiguous_date!r} could start with the day "
            "or with the month. Add --date-order dmy or --date-order mdy to say which."
        )
    pattern_counts = [
        (apply_date_order(pattern, order or "dmy"), count)
        for pattern, count in counts.strftime_formats.most_common()
    ]
    patterns = [pattern for pattern, _ in pattern_counts]
    output_pattern = next(p for p in patterns if column_format.type != "datetime" or "%M" in p)
    # Only some cells reveal that a number is not zero-padded or that a month name is in full.
    for directive, variant in _DIRECTIVE_VARIANTS.items():
        variant_count = sum(count for pattern, count in pattern_counts if variant in pattern)
        if variant_count > 0.1 * counts.strftime_formats.total():
            output_pattern = output_pattern.replace(directive, variant)
    unique_patterns = tuple(dict.fromkeys([output_pattern, *patterns]))
    return replace(column_format, strftime_formats=unique_patterns)


def build_text_format(
    column_format: ColumnFormat, counts: CellCounts, tokens_as_levels: Sequence[str]
) -> ColumnFormat:
    """Add the canonical levels. `tokens_as_levels` are default missing tokens kept as levels."""
    if len(counts.words) >= min(MAX_DISTINCT_WORDS, max(20, 0.8 * counts.word_count)):
        return column_format
    word_counts = counts.words + Counter(
        {word: counts.default_missing_tokens[word] for word in tokens_as_levels}
    )
    variants_by_key = defaultdict(list)
    for word, _ in word_counts.most_common():
        variants_by_key[normalize_level(word)].append(word)
    levels = {
        key: variants[0]
        for key, variants in variants_by_key.items()
        if _are_same_level(variants, word_counts)
    }
    return replace(column_format, canonical_levels=levels)


def _are_same_level(variants: list[str], word_counts: Counter[str]) -> bool:
    """Check whether case or whitespace `variants`, most frequent first, are the same level."""
    letters = re.sub(r"[\W\d_]", "", variants[0].casefold())
    letter_counts = Counter(letters)
    has_repeated_letters = 0 < len(letter_counts) <= 3 and min(letter_counts.values()) > 1
    if has_repeated_letters and letters == "".join(sorted(letters)):
        return False  # Genotypes and ratings: AA, Aa, aa; AaBb; AAA, Aaa.
    if len(letters) <= 3 and any(re.match("[a-z][A-Z]", word) for word in variants):
        return False  # Units: mW, MW.
    is_rare = all(word_counts[word] <= word_counts[variants[0]] / 5 for word in variants[1:])
    return is_rare or len(letters) > 2 or normalize_level(variants[0]) in BOOLEAN_TOKENS
