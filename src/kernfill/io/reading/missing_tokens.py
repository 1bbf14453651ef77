"""Decide which of the default missing-value tokens, such as "NA", are missing in each column.

In a numeric or date column such a token cannot be a value, so it is missing. In a categorical
column it stays a level whenever that is plausible: the summary reports a token that is kept,
whereas a real value that is imputed over is lost.
"""

import re
from collections.abc import Callable, Mapping
from itertools import islice
from typing import NamedTuple

from kernfill.io.column_format import BOOLEAN_TOKENS, DEFAULT_MISSING_TOKENS, ValueType
from kernfill.io.reading.cell_counts import CellCounts

_PLAUSIBLE_LEVELS = {"None", "none", "NONE", "Na", "Nan", "Nat", "nat", "NAT", "NAN", "Null"}
_MIN_MATCH_FRACTION = 0.7


class MissingTokens(NamedTuple):
    case_insensitive: tuple[str, ...]
    exact: tuple[str, ...]  # such as "NA" beside the level "Na"
    levels: tuple[str, ...]  # default tokens in the column that are values, not missing


def infer_missing_tokens(
    counts_by_column: Mapping[str, CellCounts],
    types: Mapping[str, ValueType],
    get_declared_values: Callable[[str], set[str]],
) -> dict[str, MissingTokens]:
    """Return each column's missing-value tokens, excluding those the user declared as values."""
    categorical_counts = {
        name: counts
        for name, counts in counts_by_column.items()
        if _has_open_level_set(types[name], counts)
    }
    confirmed_missing = {
        token
        for name, counts in counts_by_column.items()
        if name not in categorical_counts and (types[name] != "text" or counts.number_count)
        for token in counts.default_missing_tokens
    }
    # A token that is ambiguous in one categorical column is kept in all, unless confirmed missing.
    ambiguous_tokens = {
        token
        for counts in categorical_counts.values()
        for token in counts.default_missing_tokens
        if token not in confirmed_missing and _may_be_level(token, counts)
    }
    tokens_by_column = {}
    for name, counts in counts_by_column.items():
        declared = get_declared_values(name)
        present = counts.default_missing_tokens
        levels = [token for token in present if token.lower() in declared]
        if name in categorical_counts:
            levels += [t for t in present if t in ambiguous_tokens or _resembles_levels(t, counts)]
        value_tokens = declared | {token.lower() for token in levels}
        if name in categorical_counts and types[name] == "text":  # A later file may hold these.
            value_tokens |= {
                token.lower() for token in ("None", "NA", "nat") if _resembles_levels(token, counts)
            }
        tokens_by_column[name] = MissingTokens(
            case_insensitive=tuple(t for t in DEFAULT_MISSING_TOKENS if t not in value_tokens),
            exact=tuple(t for t in present if t.lower() in value_tokens and t not in levels),
            levels=tuple(dict.fromkeys(levels)),
        )
    return tokens_by_column


def _has_open_level_set(value_type: ValueType, counts: CellCounts) -> bool:
    """Check whether the column could have further levels, unlike one with both yes and no."""
    if value_type == "boolean":
        return len({BOOLEAN_TOKENS.get(token.lower()) for token in counts.words}) < 2
    return value_type == "text" and bool(
        counts.words or (counts.default_missing_tokens and not counts.number_count)
    )


def _most_words_match(pattern: str, counts: CellCounts) -> bool:
    words = list(islice(counts.words, 200))
    match_count = sum(
        bool(re.fullmatch(pattern, w)) and w.lower() not in BOOLEAN_TOKENS for w in words
    )
    return match_count >= max(1, _MIN_MATCH_FRACTION * len(words))


def _resembles_levels(token: str, counts: CellCounts) -> bool:
    """Check whether `token` resembles the levels: NA beside EMEA and APAC, or - beside +."""
    if token in _PLAUSIBLE_LEVELS:
        return True
    if token in ("NA", "na"):
        return _most_words_match("[A-Z]{2,5}" if token == "NA" else "[a-z]{2}", counts)
    if re.fullmatch("-+|–", token):
        return any("+" * length in counts.words for length in range(1, 5))
    return bool(re.fullmatch(r"\.\w", token)) and _most_words_match(r"\.\w+", counts)


def _may_be_level(token: str, counts: CellCounts) -> bool:
    """Check whether `token` plausibly means "none" or "not applicable"."""
    if not (re.fullmatch(r"(?i)na|n/a|n\.a\.|-+|–|—", token) and counts.words):
        return False
    # Blanks already mark missing values, or only one level would remain, or it is a short code.
    return (
        bool(counts.blank_count)
        or len(counts.words) == 1
        or (token == "NA" and _most_words_match(r"\w\w", counts))
    )
