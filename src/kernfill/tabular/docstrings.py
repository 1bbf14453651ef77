"""Numpydoc entries shared by several public docstrings, and the decorator that inserts them."""

import re
import textwrap
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_SHARED_TEXT = """\
X : table of shape (rows, columns)
    A pandas, polars or Arrow table, an array, or records. It may contain missing values, text
    and dates.
categorical : list of columns, optional
    Columns to treat as categorical, even if they contain numbers.
ordinal : dict, optional
    Maps a column to its ordered levels, from lowest to highest.
numeric : list of columns, optional
    Columns to treat as numeric, even if they look like identifiers.
ignore : list of columns, optional
    Columns that are neither used nor changed.
leave : list of columns, optional
    Columns that are used as predictors, but never imputed.
bounds : dict, optional
    Maps a column to the (lower, upper) bounds of its imputed values, which replace its observed
    range. None is unbounded, and for `KernelImputer` a bound may name a column. Imputed values
    come from the distribution truncated to the bounds. If the observed values lie outside the
    bounds, the missing values are treated as censored.
only_if : dict, optional
    Maps a column to the condition under which it applies, as in
    `{"cigarettes": {"smoker": ["yes"]}}`. In other rows its missing values are not imputed.
add_indicator : bool, default False
    Append a boolean missing indicator for each column that had missing values at fit.
where : table of booleans in the shape of `X`, optional
    Impute only the missing values where it is true.
library : "pandas", "polars" or "pyarrow", optional
    By default pandas if it is installed, or else polars.
n_jobs : int, optional
    Number of threads. None uses all cores. The result does not depend on it.
device : str, default "cpu"
    "cpu", or "cuda" or "cuda:1" to run the expensive computations on a GPU through PyTorch.
random_state : int, NumPy generator or None, default 0
    Seeds every random choice. None gives a different result on each call.
report_ : ResultTable
    For each column: its type, its missing values, the estimated imputation error, the error of
    imputing the mean or mode, and any caution.
"""
_ENTRIES = {entry.split()[0]: entry for entry in re.split(r"\n(?=\S)", _SHARED_TEXT.strip())}
_PLACEHOLDER = re.compile(r"^( *)\{(\w+(?:, \w+)*)\}$", re.MULTILINE)


def expand_docstring(**overrides: str) -> Callable[[T], T]:
    """Replace each docstring line such as `{n_jobs, device}` with those names' numpydoc entries.

    `overrides` add entries, or replace the shared ones.
    """
    entries = _ENTRIES | {name: textwrap.dedent(text).strip() for name, text in overrides.items()}

    def expand_placeholder(match: re.Match[str]) -> str:
        return textwrap.indent("\n".join(entries[name] for name in match[2].split(", ")), match[1])

    def decorate_object(target: T) -> T:
        if target.__doc__:  # None under `python -OO`
            target.__doc__ = _PLACEHOLDER.sub(expand_placeholder, target.__doc__)
        return target

    return decorate_object
