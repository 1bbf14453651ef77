"""Benchmark metrics match the reference values (pins) that `benchmarks/pins.py` recorded.

The tolerances allow for rounding differences between processors, but not for a disabled stage.
"""

import functools
import warnings

import pytest
from conftest import load_reference_values

with warnings.catch_warnings():  # Importing the benchmarks changes the warning filters.
    import pins

PINS = load_reference_values("pins")
FAST_TABLES = "auto_mpg", "concrete", "vowel", "housing"


@functools.cache
def load_cases(mechanism):
    return {case.name: case for case in pins.iter_cases("impute", mechanism=mechanism)}


@pytest.mark.parametrize(
    "pin",
    [
        pytest.param(pin, marks=() if pin.startswith(FAST_TABLES) else pytest.mark.slow)
        for pin in PINS
        if pin not in pins.simulations.STUDIES
    ],
)
def test_error_and_coverage_match_the_pins(pin):
    name, mechanism = pin.split(", ")
    error, coverage = pins.compute_table_metrics(load_cases(mechanism)[name])
    assert error == pytest.approx(PINS[pin][0], rel=0.004)
    assert coverage == pytest.approx(PINS[pin][1], abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("name", pins.simulations.STUDIES)
def test_pooled_coverage_bias_and_width_match_the_pins(name):
    coverage, bias, width = pins.compute_study_metrics(name)
    assert coverage == pytest.approx(PINS[name][0], abs=0.051)
    assert bias == pytest.approx(PINS[name][1], abs=0.15)
    assert width == pytest.approx(PINS[name][2], rel=0.05)
