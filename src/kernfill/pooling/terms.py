"""Parsing of formula term names, to find the columns that each term is derived from."""

import re
from typing import Any

from kernfill.tabular.formatting import format_items

_LEVEL_PATTERN = re.compile(r"\[.*?\](?=:|$)")


def strip_levels(term: Any) -> str:
    """Remove the level suffixes: `C(education)[T.high]:age` becomes `C(education):age`."""
    return _LEVEL_PATTERN.sub("", str(term))


def is_intercept(term: Any) -> bool:
    return _split_factors(term)[-1] in ("Intercept", "const")


def select_terms(selection: Any, terms: list[Any]) -> list[int]:
    """Return the indices of all terms derived from a column, or of the terms named in a list."""
    is_list = not isinstance(selection, str) and hasattr(selection, "__iter__")
    indices: set[int] = set()
    for name in selection if is_list else [selection]:
        matches = [index for index, term in enumerate(terms) if term == name]
        is_exact_name = matches and (is_list or _LEVEL_PATTERN.search(str(name)))
        if isinstance(name, str) and not is_exact_name:
            matches += [index for index, term in enumerate(terms) if _contains_factors(term, name)]
        if not matches:
            raise ValueError(
                f"No term is derived from {name!r}. The terms are {format_items(terms)}."
            )
        indices.update(matches)
    if not indices:
        raise ValueError("Name at least one term to test.")
    return sorted(indices)


def _split_factors(term: Any) -> list[str]:
    return [factor.strip() for factor in strip_levels(term).split(":")]


def _contains_factors(term: Any, name: str) -> bool:
    factors = _split_factors(term)
    columns = [column.strip() for column in name.split(":")]
    return all(any(_references_column(factor, column) for factor in factors) for column in columns)


def _references_column(factor: str, column: str) -> bool:
    """Return whether `factor` is `column`, or a call on it like `C(column)` or `I(column**2)`."""
    if column in (factor, factor.strip("`")):
        return True
    if not re.fullmatch(r"[\w.]+\(.*\)", factor):
        return False
    quoted_names = [text for _, text in re.findall(r"""Q\((["'])(.*?)\1\)""", factor)]
    expression = re.sub(r"""(["']).*?\1""", "", factor)
    return column in quoted_names + re.findall(r"(?<![\w.])[^\W\d]\w*\b(?![.(]|=[^=])", expression)
