"""Validation of values against type annotations."""

from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np
import pytest

from kernfill.backend.arrays import (
    ALLOW_INF,
    ALLOW_NAN,
    Float32Array,
    Floats,
    IndexVector,
    Minimum,
    Positive,
    Range,
    Shape,
    Vector,
)
from kernfill.persistence.validators import has_type, make_validator
from kernfill.tabular.cells import Level


def is_accepted(value, annotation):
    try:
        return has_type(value, annotation)
    except ValueError:
        return False


@pytest.mark.parametrize(
    "annotation, valid_values, invalid_values",
    [
        (int, [0, np.int32(3)], [-1, True, 1.0, 2**62]),
        (float, [-1, np.float32(2)], [np.nan, np.inf, "1", None]),
        (bool, [True, np.False_], [1]),
        (Positive | None, [None, 0.5], [0, np.inf]),
        (Range, [(-np.inf, 0), (1, 1)], [(1, 0), (0, np.nan), [0, 1], (0, 1, 2)]),
        (Literal["a"], ["a"], ["b", np.array(["a"])]),
        (Annotated[tuple[Level, ...], ALLOW_INF], [(-1, "a", np.inf)], [(np.nan,), ((),), "a"]),
        (Mapping[int, str], [{1: "a"}], [{"a": "a"}, {1: 1}, [1]]),
        (Vector, [np.zeros(0)], [np.zeros((1, 1)), np.array([np.nan]), np.arange(2), [0.0]]),
        (Annotated[Vector, ALLOW_NAN], [np.array([np.nan])], [np.array([np.inf])]),
        (Annotated[Vector, Minimum(1)], [np.ones(2)], [np.array([1, 0.5])]),
        (Float32Array, [np.zeros(1, np.float32)], [np.zeros(1)]),
        (IndexVector, [np.arange(2, dtype=np.int32)], [np.array([-1]), np.zeros(1)]),
    ],
)
def test_annotation_accepts_only_valid_values(annotation, valid_values, invalid_values):
    assert all(is_accepted(value, annotation) for value in valid_values)
    assert not any(is_accepted(value, annotation) for value in invalid_values)


def test_named_axis_has_one_size():
    is_valid = make_validator(Annotated[Floats, Shape("2 width _")])
    sizes = {}
    assert is_valid(np.zeros((2, 4, 1)), sizes) and is_valid(np.zeros((2, 4, 5)), sizes)
    with pytest.raises(ValueError, match=r"has shape \(2, 3, 1\), expected \(2, 4, 1\)"):
        is_valid(np.zeros((2, 3, 1)), sizes)


def test_unsupported_annotation_raises():
    with pytest.raises(TypeError, match="cannot hold a field of type"):
        make_validator(set[int])
