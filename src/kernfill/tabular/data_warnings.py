"""Warning classes, and the warnings about skipped columns and sentinels."""

import inspect
import shlex
import traceback
import warnings
from collections.abc import Sequence
from itertools import takewhile

from kernfill.tabular.cells import NUMERIC_STORAGE_TYPES
from kernfill.tabular.columns import Column
from kernfill.tabular.formatting import format_items
from kernfill.tabular.name_heuristics import ColumnName

_MAX_LISTED = 8
_REASONS_BY_TYPE = {
    "identifier": "as identifiers, since almost all values are unique",
    "free text": "as free text",
    "unsupported": "as an unsupported type (not numbers, dates or labels)",
    "code": "as codes that may identify people or records",
}


class DataWarning(UserWarning):
    """Warning about a data problem that kernfill worked around, such as an empty column.

    Examples
    --------
    >>> import warnings
    >>> import kernfill as kf
    >>> with warnings.catch_warnings():
    ...     warnings.simplefilter("error", kf.DataWarning)
    ...     kf.KernelImputer().fit([[1.5, None], [2.5, None]])
    Traceback (most recent call last):
    kernfill.tabular.data_warnings.DataWarning: Nothing is observed in ...
    """


class ColumnTypeWarning(DataWarning):
    """Type inference excluded a column or its sentinels, though no name or option implied it."""


class NewRowsWarning(DataWarning):
    """New rows contain sentinels, or values far outside the training range."""


class AdviceWarning(DataWarning):
    """Recommends an option for the table. `command` is the message for the command line."""

    command = ""

    @classmethod
    def from_finding(
        cls, finding: str, python_advice: str, cli_arguments: Sequence[str]
    ) -> "AdviceWarning":
        warning = cls(f"{finding} {python_advice}")
        warning.command = f"{finding} {shlex.join(cli_arguments)}"
        return warning


def warn_skipped_columns(columns: Sequence[Column]) -> None:
    """Warn once per reason for skipping, and name the options that override or silence it."""
    for column_type, reason in _REASONS_BY_TYPE.items():
        skipped = [
            c
            for c in columns
            if c.column_type == column_type and not ColumnName.from_name(c.name).is_identifier
        ]
        if not skipped:
            continue
        has_numbers = any(column.storage in NUMERIC_STORAGE_TYPES for column in skipped)
        override = "numeric= or categorical=" if has_numbers else "categorical="
        prefix, remedy = "Not used", f"To use such a column, list it in {override}"
        if column_type == "code":
            prefix, remedy = "Not imputed", f"To impute such a column, list it in {override}"
        elif column_type == "unsupported":
            remedy = "To use such a column, convert it"
        names = format_items([column.name for column in skipped], 20)
        option = "leave" if column_type == "code" else "ignore"
        message = f"{prefix}, {reason}: {names}. {remedy}; {option}= silences this warning."
        warn_at_caller(ColumnTypeWarning(message))


def warn_sentinels(columns: Sequence[Column]) -> None:
    """Warn about the sentinels of `columns`, if they have any."""
    descriptions = [f"{value:.10g} in {c.name!r}" for c in columns for value, _ in c.sentinels]
    if not descriptions:
        return
    summary = ", ".join(descriptions[:_MAX_LISTED])
    if len(descriptions) > _MAX_LISTED:
        summary += f" and {len(descriptions) - _MAX_LISTED} more"
    message = (
        f"Not used, as sentinels for missing values: {summary}. Those cells are left unchanged. "
        "To impute them, replace them with missing values; if they are real values, list the "
        "column in numeric=."
    )
    warn_at_caller(ColumnTypeWarning(message))


def warn_at_caller(warning: DataWarning) -> None:
    """Issue `warning` at the first stack frame outside kernfill and scikit-learn."""
    stack = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in stack)
    library_modules = takewhile(lambda name: name.startswith(("kernfill.", "sklearn.")), modules)
    warnings.warn(warning, stacklevel=len(list(library_modules)) + 1)
