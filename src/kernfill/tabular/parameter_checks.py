"""Validation of the parameters of estimators and functions."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from kernfill.tabular.columns import Column
from kernfill.tabular.schema import resolve_column_indices


def check_positive_number(
    name: str, value: Any, allow_zero: bool = False, allowed_strings: Sequence[str] = ()
) -> None:
    """Raise ValueError unless `value` is finite and positive, or an allowed zero or string."""
    if isinstance(value, str) and value in allowed_strings:
        return
    if not (
        isinstance(value, Real)
        and np.isfinite(float(value))
        and (float(value) > 0 or (allow_zero and value == 0))
    ):
        number_description = "a number >= 0" if allow_zero else "a number > 0"
        expected = " or ".join([number_description, *map(repr, allowed_strings)])
        raise ValueError(f"{name} is {value!r}. Give {expected}.")


def check_positive_integer(name: str, value: Any, description: str = "an integer") -> None:
    """Raise ValueError unless `value` is an integer >= 1."""
    if not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} is {value!r}. Give {description} >= 1.")


def check_choice(name: str, value: Any, choices: Sequence[Any]) -> None:
    """Raise ValueError unless `value` is one of `choices`."""
    if not (np.isscalar(value) and value in choices):
        raise ValueError(f"{name} is {value!r}. Give one of {', '.join(map(repr, choices))}.")


def broadcast_to_columns(
    option_name: str, option_value: Any, columns: Sequence[Column], default: Any
) -> list[Any]:
    """Expand a scalar, a sequence or a mapping by column name into one value per column."""
    if isinstance(option_value, Mapping):
        names = [column.name for column in columns]
        column_indices = resolve_column_indices(option_value, names, option_name)
        values_by_index = dict(zip(column_indices, option_value.values(), strict=True))
        return [values_by_index.get(j, default) for j in range(len(columns))]
    if not np.ndim(option_value):
        return [option_value] * len(columns)
    if len(option_value) != len(columns):
        raise ValueError(
            f"{option_name} has {len(option_value)} entries. Expected a single value, or one for "
            f"each of the {len(columns)} columns."
        )
    return list(option_value)
