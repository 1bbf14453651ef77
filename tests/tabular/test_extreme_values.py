"""Values at the limits of a dtype's range give a correct result or a clear error."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import kernfill as kf

ROW_COUNT = 90
QUANTILES = np.random.default_rng(0).permutation(ROW_COUNT) / (ROW_COUNT - 1)
X = QUANTILES + np.random.default_rng(1).normal(0, 0.15, ROW_COUNT)
MISSING_MASK = (np.arange(ROW_COUNT) % 4 == 3) & (QUANTILES % 1 > 0)


def insert_missing(values):
    return [None if missing else value for missing, value in zip(MISSING_MASK, values, strict=True)]


def build_pandas(values, dtype):
    return pd.DataFrame({"x": X, "y": pd.Series(insert_missing(values), dtype=dtype)})


def build_polars(values, dtype):
    return pl.DataFrame({"x": X, "y": pl.Series(insert_missing(values), dtype=dtype)})


def build_arrow(values, dtype):
    return pa.table({"x": X, "y": pa.array(insert_missing(values), dtype)})


def get_y_values(table):
    return table["y"].to_pylist() if isinstance(table, pa.Table) else table["y"].to_list()


def interpolate_values(low, high, cast):
    return [cast(low + (high - low) * quantile) for quantile in QUANTILES.tolist()]


def generate_dates_until(end):
    return [end - dt.timedelta(days=int(900 * (1 - quantile))) for quantile in QUANTILES]


DECIMALS = interpolate_values(-99.9, 99.9, lambda value: Decimal(f"{value:.2f}"))
LAST_NANOSECOND_DATES = generate_dates_until(dt.datetime(2262, 4, 11))
CASES = {
    "uint64": (build_pandas, interpolate_values(1e19, 1.84e19, int), "UInt64"),
    "python integers": (build_pandas, interpolate_values(1e19, 3e19, int), object),
    "int128": (build_polars, interpolate_values(1e30, 1.7e38, int), pl.Int128),
    "small int128": (build_polars, interpolate_values(0, 500, int), pl.Int128),
    "huge floats": (build_pandas, interpolate_values(-1e300, 1e300, float), float),
    "tiny floats": (build_pandas, interpolate_values(1e-300, 9e-300, float), float),
    "float32": (build_pandas, interpolate_values(0, 3.4e38, np.float32), "f4"),
    "polars float32": (build_polars, interpolate_values(0, 3.4e38, np.float32), pl.Float32),
    "last date": (build_pandas, generate_dates_until(dt.date.max), object),
    "last polars date": (build_polars, generate_dates_until(dt.date.max), pl.Date),
    "last datetime": (build_pandas, generate_dates_until(dt.datetime.max), object),
    "first date": (build_arrow, generate_dates_until(dt.date.min + dt.timedelta(900)), pa.date32()),
    "nanoseconds": (build_pandas, LAST_NANOSECOND_DATES, "M8[ns]"),
    "polars nanoseconds": (build_polars, LAST_NANOSECOND_DATES, pl.Datetime("ns")),
    "polars decimal": (build_polars, DECIMALS, pl.Decimal(4, 2)),
    "arrow decimal": (build_arrow, DECIMALS, pa.decimal128(4, 2)),
    "pandas decimal": (build_pandas, DECIMALS, pd.ArrowDtype(pa.decimal128(4, 2))),
}


@pytest.mark.parametrize("case", CASES)
def test_imputations_draws_and_intervals_stay_in_dtype_range(case):
    build_table, true_values, dtype = CASES[case]
    table = build_table(true_values, dtype)
    imputer = kf.KernelImputer().fit(table)

    def compute_quantiles(result):
        if isinstance(result, pa.Table):
            result.validate(full=True)
        values = get_y_values(result)
        rows = zip(values, get_y_values(table), MISSING_MASK, strict=True)
        assert all(is_missing or actual == original for actual, original, is_missing in rows)
        assert not any(value in (np.inf, -np.inf) for value in values)
        ranks = [sum(other < value for other in true_values) for value in values]
        return np.array(ranks) / ROW_COUNT

    for imputed in (imputer.transform(table), kf.MixtureKernelImputer().fit_transform(table)):
        assert np.abs(compute_quantiles(imputed) - QUANTILES)[MISSING_MASK].mean() < 0.17
    draws = [compute_quantiles(result) for result in imputer.sample(table, 20, random_state=0)]
    assert np.abs(np.mean(draws, axis=0) - QUANTILES)[MISSING_MASK].mean() < 0.17
    low, high = map(compute_quantiles, imputer.intervals(table, 0.99))
    assert ((low - 0.02 <= QUANTILES) & (high + 0.02 >= QUANTILES))[MISSING_MASK].mean() > 0.9


@pytest.mark.parametrize("case", CASES)
def test_models_and_profiles_are_scale_invariant(case):
    build_table, true_values, dtype = CASES[case]
    table, unit_table = build_table(true_values, dtype), build_pandas(QUANTILES, float)
    expected = kf.SVR(C=1, ignore="x").fit(unit_table, X).predict(unit_table)
    actual = kf.SVR(C=1, ignore="x").fit(table, X).predict(table)
    np.testing.assert_allclose(actual, expected, atol=0.15)
    assert kf.SVC(ignore="x").fit(table, QUANTILES > 0.5).score(table, QUANTILES > 0.5) > 0.8
    expected_p_value = kf.profile(unit_table).little.p_value
    assert kf.profile(table).little.p_value == pytest.approx(expected_p_value, 0.05)


@pytest.mark.parametrize("scale", [1e300, 1e-300])
def test_svr_is_equivariant_to_target_scale(scale):
    expected = kf.SVR(C=1).fit(X[:, None], QUANTILES).predict(X[:, None])
    predicted = kf.SVR(C=1).fit(X[:, None], QUANTILES * scale).predict(X[:, None])
    np.testing.assert_allclose(predicted / scale, expected, atol=0.02)


def test_imputation_is_robust_to_one_extreme_outlier():
    imputed = kf.KernelImputer().fit_transform(build_pandas([1e300, *QUANTILES[1:]], float))
    assert np.median(np.abs(imputed["y"] - QUANTILES)[MISSING_MASK]) < 0.2


@pytest.mark.parametrize(
    "entry_point", [kf.KernelImputer().fit, kf.MixtureKernelImputer().fit, kf.profile]
)
@pytest.mark.parametrize(
    "values, dtype, message",
    [
        ((2 * QUANTILES - 1) * 1.7e308, float, "'y' contains .* over the limit"),
        ([5e-324, *np.zeros(ROW_COUNT - 1)], float, "'y' has a range of only"),
        pytest.param(
            [10**400, *range(ROW_COUNT - 1)],
            object,
            "'y' contains an infinite value",
            marks=pytest.mark.skipif(pd.__version__.startswith("2.2"), reason="pandas overflows"),
        ),
    ],
)
def test_values_that_overflow_or_underflow_are_rejected(entry_point, values, dtype, message):
    with pytest.raises(ValueError, match=message):
        entry_point(build_pandas(values, dtype))


@pytest.mark.parametrize(
    "build_table, dtype",
    [
        (build_pandas, object),
        (build_polars, pl.Decimal(30, 20)),
        (build_arrow, pa.decimal128(30, 20)),
    ],
)
def test_imputed_decimals_have_no_floating_point_error(build_table, dtype):
    levels = [Decimal("-5.10"), Decimal("0.30"), Decimal("5.70")]
    table = build_table([levels[int(2.9 * quantile)] for quantile in QUANTILES], dtype)
    imputer = kf.KernelImputer().fit(table)
    for result in (imputer.transform(table), *imputer.sample(table, 5), *imputer.intervals(table)):
        assert all(cell == round(cell, 2) for cell in get_y_values(result))
