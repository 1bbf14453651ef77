"""Periodic columns wrap around in every output."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest

import kernfill as kf


def compute_circular_distance(a, b, period=360):
    return np.abs((np.asarray(a, float) - b + period / 2) % period - period / 2)


@pytest.fixture
def wind():
    rng = np.random.default_rng(0)
    pressure = rng.normal(size=400)
    truth = (25 * pressure + rng.normal(0, 8, 400)) % 360
    directions = np.where(np.arange(400) < 80, np.nan, truth)
    return pd.DataFrame({"wind_dir": directions, "pressure": pressure}), truth


def test_estimates_draws_intervals_and_error_wrap_around(wind, tmp_path):
    table, truth = wind
    imputer = kf.KernelImputer(cyclic={"wind_dir": 360}).fit(table)
    imputed = imputer.transform(table)["wind_dir"]
    assert imputed[80:].equals(table["wind_dir"][80:])
    assert np.sqrt(np.mean(compute_circular_distance(imputed, truth)[:80] ** 2)) < 11
    assert 6 < imputer.report_.row("wind_dir")["error"] < 11
    draw = imputer.sample(table, 1, random_state=0)[0]["wind_dir"]
    assert draw.between(0, 360).all() and compute_circular_distance(draw, truth).max() < 60
    low, high = (limit["wind_dir"][:80] for limit in imputer.intervals(table))
    assert (low > high).any() and np.mean((truth[:80] - low) % 360 <= (high - low) % 360) > 0.8
    kf.save(imputer, tmp_path / "model")
    assert kf.load(tmp_path / "model").transform(table)["wind_dir"].equals(imputed)


def test_direction_is_periodic_by_default_and_ambiguous_angle_warns(wind):
    table, truth = wind
    periodic = kf.KernelImputer().fit_transform(table)["wind_dir"]
    assert compute_circular_distance(periodic, truth).max() < 60
    linear = kf.KernelImputer(cyclic={"wind_dir": None}).fit_transform(table)["wind_dir"]
    assert compute_circular_distance(linear, truth).max() > 60
    with pytest.warns(kf.DataWarning, match="cyclic={'angle': 360}"):
        kf.KernelImputer().fit(table.rename(columns={"wind_dir": "angle"}))


@pytest.mark.parametrize("method", ["fit", "fit_transform"])
def test_warnings_of_preparation_point_at_the_caller(wind, method):
    table = wind[0].rename(columns={"wind_dir": "angle"}).assign(empty=np.nan)
    with pytest.warns(kf.DataWarning) as caught:
        getattr(kf.KernelImputer(), method)(table)
    assert [warning.filename for warning in caught] == [__file__] * 2


def test_times_of_day_are_periodic_by_default():
    minutes = np.random.default_rng(0).normal(0, 50, 200).astype(int) % 1440
    times = [dt.time(*divmod(m, 60)) for m in minutes[20:].tolist()]
    table = pl.DataFrame({"bedtime": [None] * 20 + times, "x": np.sin(np.arange(200) ** 2)})
    imputer = kf.KernelImputer().fit(table)
    assert set(imputer.transform(table)["bedtime"][:20].dt.hour()) <= {23, 0}
    draw = imputer.sample(table, 1, random_state=0)[0]
    assert set(draw["bedtime"].dt.hour()) <= {20, 21, 22, 23, 0, 1, 2, 3}


@pytest.mark.parametrize("period", [0, 24, "360"])
def test_invalid_period_raises(wind, period):
    with pytest.raises(ValueError, match="period"):
        kf.KernelImputer(cyclic={"wind_dir": period}).fit(wind[0])
