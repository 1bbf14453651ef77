"""Apply the rules of SPSS and Stata for variable names and label lengths."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from kernfill.io.variables import StatisticalPackage


class _NameRules(NamedTuple):
    """A package's naming rules: regexes for ASCII characters, Unicode categories for the others."""

    ascii_first: str
    ascii_other: str
    categories: tuple[str, ...]  # of non-ASCII characters
    reserved_pattern: str
    max_length: int  # in bytes for SPSS, and in characters for Stata
    max_label_length: int


_NAME_RULES = {
    "SPSS": _NameRules(
        "[A-Za-z@]",
        r"[\w.@#$]",
        ("L", "M", "N", "S"),
        "(?i)ALL|AND|BY|EQ|GE|GT|LE|LT|NE|NOT|OR|TO|WITH",
        64,
        255,
    ),
    "Stata": _NameRules(
        "[A-Za-z_]",
        r"\w",
        ("L", "M"),
        r"_(all|b|coef|cons|n|N|pi|pred|rc|se|skip)|byte|double|float|if|in|int|long"
        r"|str(L|\d+)|using|with",
        32,
        80,
    ),
}
_SUFFIX_LENGTH = 6  # reserved for the numeric suffix that disambiguates duplicate names


def make_legal_names(names: Sequence[str], package: StatisticalPackage) -> dict[str, str]:
    """Map each name to itself if `package` allows it, or else to a distinct similar one."""
    legal_names = {name: _make_legal_name(name, package) for name in names}
    normalise_case = str.casefold if package == "SPSS" else str
    max_stem_length = _NAME_RULES[package].max_length - _SUFFIX_LENGTH
    unique_names, used_names = {}, set()
    for name in sorted(names, key=lambda name: legal_names[name] != name):
        stem = _truncate_text(legal_names[name], max_stem_length, package)
        candidate, suffix_number = legal_names[name], 1
        while normalise_case(candidate) in used_names:
            suffix_number += 1
            candidate = f"{stem}_{suffix_number}"
        unique_names[name] = candidate
        used_names.add(normalise_case(candidate))
    return unique_names


def truncate_label(label: str | None, package: StatisticalPackage) -> str | None:
    return label and _truncate_text(label, _NAME_RULES[package].max_label_length, package)


def _make_legal_name(name: str, package: StatisticalPackage) -> str:
    rules = _NAME_RULES[package]
    # The compatibility form of a forbidden character may be allowed, as 2 is for ².
    name = "".join(c if _is_allowed(c, rules) else unicodedata.normalize("NFKC", c) for c in name)
    name = re.sub(" +", "_", "".join(c if _is_allowed(c, rules) else " " for c in name))
    if not (re.match(rules.ascii_first, name) or _starts_with_non_ascii(name, package)):
        name = f"v{name}"
    name = re.sub(r"\.$", "_", _truncate_text(name, rules.max_length, package))
    return f"{name}_" if re.fullmatch(rules.reserved_pattern, name) else name


def _is_allowed(character: str, rules: _NameRules) -> bool:
    if character.isascii():
        return bool(re.fullmatch(rules.ascii_other, character))
    return character != "\ufffd" and unicodedata.category(character).startswith(rules.categories)


def _starts_with_non_ascii(name: str, package: StatisticalPackage) -> bool:
    """Return whether `name` starts with a non-ASCII letter or, for SPSS, a symbol such as €."""
    categories = ("L", "S") if package == "SPSS" else ("L",)
    return not name[:1].isascii() and unicodedata.category(name[0]).startswith(categories)


def _truncate_text(text: str, length: int, package: StatisticalPackage) -> str:
    return text.encode()[:length].decode(errors="ignore") if package == "SPSS" else text[:length]
