"""Draws, prediction intervals and probabilities of `KernelImputer`, and pooled analyses."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import generate_mixed_table, is_flag_column, load_reference_values, mask_at_random
from scipy.special import expit

import kernfill as kf


def test_draws_are_valid_and_reproducible_only_with_seed(imputer, incomplete_table, convert_table):
    first, second = imputer.sample(incomplete_table, 2, random_state=1)
    for table in (first, second):
        assert table.notna().all(axis=None)
        pd.testing.assert_frame_equal(table.mask(incomplete_table.isna()), incomplete_table)
    assert not first.equals(second) and first.equals(
        imputer.sample(incomplete_table, 2, random_state=1)[0]
    )
    assert not imputer.sample(incomplete_table, 1)[0].equals(imputer.sample(incomplete_table, 1)[0])
    assert type(imputer.sample(convert_table(incomplete_table[:1]), 1)[0]) is type(
        convert_table(incomplete_table)
    )


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.filterwarnings("ignore:Blanks in .* are not imputed")
def test_degenerate_tables_have_draws_and_intervals(seed):
    rng = np.random.default_rng(seed)
    table = generate_mixed_table(int(rng.choice([3, 6, 30])), seed).assign(same=1.5)
    table = mask_at_random(table, rng.random() * 0.7, seed).dropna(axis=1, how="all")
    imputer = kf.KernelImputer().fit(table)
    imputed = [name for name in table if not is_flag_column(table[name])]
    assert imputer.sample(table, 2)[1][imputed].notna().all(axis=None)
    lower, upper = (bound[imputed].select_dtypes("number") for bound in imputer.intervals(table))
    assert (lower <= upper).all(axis=None) and lower.notna().all(axis=None)


def test_draws_are_unchanged_by_thread_count_and_serialisation(incomplete_table, tmp_path):
    serial, parallel = (kf.KernelImputer(n_jobs=n).fit(incomplete_table) for n in (1, 4))
    expected = serial.sample(incomplete_table, 3, random_state=0)[2]
    kf.save(serial, tmp_path / "m")
    for other in (parallel, kf.load(tmp_path / "m")):
        pd.testing.assert_frame_equal(
            other.sample(incomplete_table, 3, random_state=0)[2], expected
        )


def test_draws_preserve_marginals_and_dependence():
    rng = np.random.default_rng(0)
    a, noise, mode_score = rng.normal(size=(3, 1500))
    truth = pd.DataFrame(
        {
            "a": a,
            "twin": a + 0.2 * noise,
            "modes": 5 * np.sign(mode_score) + rng.normal(size=1500) / 2,
            "spike": rng.lognormal(size=1500) * (rng.random(1500) < 0.6),
            "whole": rng.poisson(40, 1500) * 1.0,
        }
    )
    imputer = kf.KernelImputer(bounds={"a": (-2.5, None)}).fit(mask_at_random(truth))
    sampled = pd.concat(imputer.sample(mask_at_random(truth[:500], 1.0), 20, random_state=0))
    assert sampled["a"].corr(sampled["twin"]) > 0.95 and sampled["a"].min() >= -2.5
    assert (sampled["modes"].abs() < 2.5).mean() < 0.05
    assert (sampled["spike"] == 0).mean() == pytest.approx(0.4, abs=0.06)
    assert sampled["spike"].min() == 0
    assert sampled["spike"].skew() > 2 and (sampled["whole"] % 1 == 0).all()
    np.testing.assert_allclose(sampled.std(), truth.std(), rtol=0.2)


def test_draws_include_parameter_uncertainty():
    """With 40 observed cells, a completed column's mean has the standard error of 40 values."""
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(2040, 2)))
    table.iloc[40:, 0] = np.nan
    draws = kf.KernelImputer().fit(table).sample(table, 40, random_state=0)
    means = [draw[0].mean() for draw in draws]
    assert 0.7 < np.std(means) * np.sqrt(40) < 2


def test_draws_of_binary_column_depend_on_predictors():
    x = np.random.default_rng(0).normal(size=300)
    table = pd.DataFrame({"x": x, "c": mask_at_random(pd.Series((x > 0) * 1.0))})
    draws = kf.KernelImputer().fit(table).sample(table, 20, random_state=0)
    means = np.mean([draw["c"] for draw in draws], axis=0)
    assert np.abs(means - (x > 0))[table["c"].isna() & (np.abs(x) > 0.4)].mean() < 0.03


def test_draws_can_exceed_observed_range():
    x, noise = np.random.default_rng(0).normal(size=(2, 600))
    table = pd.DataFrame({"x": x, "y": np.where(x > 1, np.nan, x + noise / 20)})
    sampled = kf.KernelImputer().fit(table).sample(table, 5, random_state=0)
    assert np.mean([draw["y"][x > 1.6].mean() for draw in sampled]) > table["y"].max() + 0.3


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_have_nominal_coverage_and_widen_without_predictor(level):
    truth = generate_mixed_table(2000)
    incomplete = mask_at_random(truth, 0.3)
    imputer = kf.KernelImputer().fit(incomplete)
    lower, upper = imputer.intervals(incomplete, level)
    imputed = imputer.transform(incomplete)
    for name in ("a", "curve", "skewed"):
        coverage = truth[name].between(lower[name], upper[name])[incomplete[name].isna()].mean()
        assert coverage == pytest.approx(level, abs=0.1 if level < 0.9 else 0.04)
        assert imputed[name].between(lower[name], upper[name]).all()
    pd.testing.assert_frame_equal(lower.mask(incomplete.isna()), incomplete)
    widths = (upper["a"] - lower["a"])[incomplete["a"].isna()]
    has_predictor = incomplete["skewed"].notna()
    assert widths[~has_predictor].mean() > 1.5 * widths[has_predictor].mean()
    assert lower["level"].isna().any()


def test_date_column_has_intervals():
    days = np.random.default_rng(0).integers(300, size=200)
    dates = pd.Timestamp("2024") + pd.to_timedelta(days, "D")
    table = mask_at_random(pd.DataFrame({"x": days // 20, "day": dates}))
    lower, upper = kf.KernelImputer().fit(table).intervals(table)
    assert 10 < (upper["day"] - lower["day"])[table["day"].isna()].median().days < 40


def test_probabilities_are_calibrated(convert_table):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    y = pd.Series(np.where(rng.random(3000) < expit(2 * x), "b", "a"))
    table = pd.DataFrame({"x": x, "y": mask_at_random(y)})
    imputer = kf.KernelImputer().fit(convert_table(table))
    probabilities, missing_mask = (
        imputer.probabilities(convert_table(table), "y"),
        table["y"].isna(),
    )
    a, b = np.asarray(probabilities["a"]), np.asarray(probabilities["b"])
    np.testing.assert_allclose(a + b, 1)
    assert (
        np.abs(b - expit(2 * x))[missing_mask].mean() < 0.04
        and (b == (table["y"] == "b"))[~missing_mask].all()
    )
    assert ((b > 0.5) == (np.asarray(imputer.transform(convert_table(table))["y"]) == "b")).all()
    with pytest.raises(ValueError, match="use intervals"):
        imputer.probabilities(convert_table(table), "x")


@pytest.mark.parametrize("df", ["22", "inf"])
def test_pooling_matches_mice(df):
    expected = load_reference_values("pool_reference")
    pooled = kf.pool(expected["estimates"], expected["variances"], df_complete=float(df))
    for name, values in expected[df].items():
        np.testing.assert_allclose(getattr(pooled, name), values, rtol=1e-8)


def test_pool_accepts_statsmodels_fits(imputer, incomplete_table, complete_table):
    draws = imputer.sample(incomplete_table, 5, random_state=0)
    fits = [smf.ols("curve ~ a + b", draw).fit() for draw in draws]
    pooled = kf.pool([*fits[:4], smf.ols("curve ~ b + a", draws[4]).fit()])
    expected = kf.pool([fit.params for fit in fits], [fit.bse**2 for fit in fits], df_complete=297)
    pd.testing.assert_frame_equal(pooled.to_frame(), expected.to_frame())
    assert pooled.terms == ["Intercept", "a", "b"] and "fmi" in repr(pooled)
    assert (
        pooled.low[1] < smf.ols("curve ~ a + b", complete_table).fit().params["a"] < pooled.high[1]
    )
    for invalid_fits, message in [
        (fits[:1], "at least two"),
        ([fits[0]] * 3, "identical"),
        ([fits[0], smf.ols("curve ~ a", draws[1]).fit()], "'b' differ"),
    ]:
        with pytest.raises(ValueError, match=message):
            kf.pool(invalid_fits)


def test_compare_scores_draws_by_energy(incomplete_table):
    comparison = kf.compare(
        incomplete_table, methods=["kernfill", "KNNImputer", "IterativeImputer"], draws=4, repeats=1
    )
    assert (
        comparison.winner == "kernfill"
        and "energy score" in str(comparison)
        and not len(comparison.failures)
    )
