"""Validate a value against a type annotation, with the metadata of `backend.arrays`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import is_dataclass
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

import numpy as np

from kernfill.backend.arrays import (
    ALLOW_INF,
    ALLOW_NAN,
    Floats,
    Indices,
    Mask,
    Minimum,
    Requirement,
    Shape,
)

# Takes a value and the sizes of the named axes bound so far. Returns whether the value has the
# type, or raises `ValueError` if it has the type but violates the metadata.
Validator = Callable[[Any, dict[str, int]], bool]

_ARRAY_DTYPES = {Floats: (np.float32, np.float64), Indices: (np.int32, np.int64), Mask: (np.bool_,)}


def has_type(value: Any, annotation: Any) -> bool:
    return make_validator(annotation)(value, {})


def make_validator(annotation: Any, metadata: Sequence[Any] = ()) -> Validator:
    """Build a validator for `annotation`.

    `metadata` comes from enclosing annotations, so that `ALLOW_INF` applies to a container's items.
    """
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        is_valid_type = make_validator(arguments[0], (*metadata, *arguments[1:]))
        return lambda value, axis_sizes: (
            is_valid_type(value, axis_sizes) and _check_metadata(arguments[1:], value, axis_sizes)
        )
    if annotation in _ARRAY_DTYPES:
        dtypes = _ARRAY_DTYPES[annotation]
        return lambda value, _: _is_valid_array(value, dtypes, ALLOW_NAN in metadata)
    if annotation is Any or isinstance(annotation, TypeVar):
        return lambda value, _: True
    if annotation is int:
        return lambda value, _: _is_index(value)
    if annotation is float:
        return lambda value, _: _is_valid_number(value, metadata)
    if origin is Literal:
        return lambda value, _: isinstance(value, str) and value in arguments
    if getattr(origin, "_is_protocol", False):
        members = [name for name in vars(origin) if not name.startswith("_")]
        return lambda value, _: all(hasattr(value, name) for name in members)
    if not arguments or is_dataclass(origin):
        types = (bool, np.bool_) if annotation is bool else origin
        return lambda value, _: isinstance(value, types)
    return _make_generic_validator(origin, arguments, metadata)


def _make_generic_validator(origin: Any, arguments: Any, metadata: Sequence[Any]) -> Validator:
    validators = [make_validator(item, metadata) for item in arguments if item is not ...]
    if origin in (Union, UnionType):
        return lambda value, axis_sizes: any(is_valid(value, axis_sizes) for is_valid in validators)
    if origin in (dict, Mapping):
        is_valid_key, is_valid_item = validators
        return lambda value, axis_sizes: (
            isinstance(value, dict)
            and all(
                is_valid_key(key, axis_sizes) and is_valid_item(item, axis_sizes)
                for key, item in value.items()
            )
        )
    if origin in (list, Sequence) or (origin is tuple and ... in arguments):
        return lambda value, axis_sizes: (
            isinstance(value, tuple | list)
            and all(validators[0](item, axis_sizes) for item in value)
        )
    if origin is tuple:
        return lambda value, axis_sizes: (
            isinstance(value, tuple)
            and len(value) == len(validators)
            and all(
                is_valid(item, axis_sizes) for is_valid, item in zip(validators, value, strict=True)
            )
        )
    raise TypeError(f"A model file cannot hold a field of type {origin}.")


def _is_index(value: Any) -> bool:
    return (type(value) is int or isinstance(value, np.integer)) and 0 <= int(value) < 2**62


def _is_valid_number(value: Any, metadata: Sequence[Any]) -> bool:
    if not isinstance(value, (int, float, np.number)):
        return False
    return math.isfinite(value) or (ALLOW_INF if math.isinf(value) else ALLOW_NAN) in metadata


def _is_valid_array(value: Any, dtypes: tuple[type, ...], allow_nan: bool) -> bool:
    if not (isinstance(value, np.ndarray) and value.dtype in dtypes):
        return False
    if value.dtype.kind == "i" and value.min(initial=0) < 0:
        raise ValueError("has a negative index")
    if np.isinf(value).any() if allow_nan else not np.isfinite(value).all():
        raise ValueError("has a non-finite element")
    return True


def _check_metadata(metadata: Sequence[Any], value: Any, axis_sizes: dict[str, int]) -> bool:
    for item in metadata:
        if isinstance(item, Minimum) and not is_all_true(value >= item.value):
            raise ValueError(f"is invalid, expected at least {item.value}")
        if isinstance(item, Requirement) and not item.predicate(value):
            raise ValueError(f"is invalid, expected {item.expected}")
        if isinstance(item, Shape):
            _check_shape(value.shape, item.axes.split(), axis_sizes)

    return True


def _check_shape(shape: tuple[int, ...], axes: list[str], axis_sizes: dict[str, int]) -> None:
    """Raise unless `shape` matches `axes`: each is a size, "_" for any size, or an axis name."""
    if len(shape) != len(axes):
        raise ValueError(f"has shape {shape}, expected {len(axes)} axes")
    expected = list(shape)
    for k, axis in enumerate(axes):
        if axis != "_":
            expected[k] = int(axis) if axis.isdigit() else axis_sizes.setdefault(axis, shape[k])
    if list(shape) != expected:
        raise ValueError(f"has shape {shape}, expected {tuple(expected)}")


def is_all_true(condition: Any) -> bool:
    """Return whether `condition` is true or, for a list or array, whether all elements are."""
    return condition is True or bool(np.asarray(condition).all())
