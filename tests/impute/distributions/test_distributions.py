"""The truncated mean and quantiles against SciPy, and limits that depend on other cells."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import kernfill as kf
from kernfill.impute import pipeline
from kernfill.impute.distributions.location_scale import (
    STANDARD_NORMAL,
    LocationScale,
    QuantileTable,
)

LIMITS = [(-np.inf, 0), (1, 2), (-0.5, np.inf), (40, 41)]


@pytest.mark.parametrize("limits", LIMITS)
def test_truncated_mean_of_empirical_errors_matches_scipy(limits):
    table = QuantileTable.from_errors(stats.logistic.ppf((np.arange(4000) + 0.5) / 4000))
    means = LocationScale(np.zeros(1), np.ones(1), table).truncate(*limits).compute_means()
    grid = np.linspace(*np.clip(limits, -60, 60), 20001)
    assert means[0] == pytest.approx(np.average(grid, weights=stats.logistic.pdf(grid)), 0.02)


@pytest.mark.parametrize("limits", LIMITS)
def test_truncated_normal_and_log_normal_match_scipy(limits):
    expected, probabilities = stats.truncnorm(*limits), np.array([[0.05], [0.5], [0.95]])
    normal = LocationScale(np.zeros(1), np.ones(1), STANDARD_NORMAL).truncate(*limits)
    assert normal.compute_means()[0] == pytest.approx(expected.mean(), abs=2e-3)
    quantiles = expected.ppf(probabilities)
    np.testing.assert_allclose(normal.compute_quantiles(probabilities), quantiles, atol=2e-3)
    log_normal = LocationScale(np.zeros(1), np.ones(1), STANDARD_NORMAL, True, *np.exp(limits))
    expected_mean = expected.expect(np.exp, ub=min(limits[1], 50))
    assert log_normal.compute_means()[0] == pytest.approx(expected_mean, rel=0.01)


@pytest.mark.parametrize("group", [None, "g"])
def test_bound_holds_when_limit_column_is_missing(group):
    rng = np.random.default_rng(0)
    pairs = np.sort(rng.normal(size=(300, 2)), axis=1)
    table = pd.DataFrame(np.where(rng.random((300, 2)) < 0.3, np.nan, pairs), columns=["a", "b"])
    table["g"] = np.arange(300) // 10
    imputer = kf.KernelImputer(group=group, time=None, bounds={"a": (None, "b")}, find_rules=False)
    for imputed in [imputer.fit_transform(table), *imputer.sample(table, 3, random_state=0)]:
        assert (imputed.a < imputed.b)[table.a.isna()].all()
    lower, upper = imputer.intervals(table)
    rows = table.a.isna() & table.b.notna()
    assert (upper.a <= table.b)[rows].all()
    assert 0.78 < ((lower.a <= pairs[:, 0]) & (pairs[:, 0] <= upper.a))[rows].mean() < 0.99


@pytest.mark.parametrize("group", [None, "g"])
def test_results_do_not_depend_on_batch_size(group, monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.gamma(4, size=(120, 2)), columns=["a", "b"]).eval("c = a * b")
    table = table.mask(rng.random(table.shape) < 0.3).assign(g=np.arange(120) // 10)
    imputer = kf.KernelImputer(group=group, time=None).fit(table)

    def compute_outputs():
        draws = imputer.sample(table, 2, random_state=0)
        return pd.concat([imputer.transform(table), *imputer.intervals(table), *draws])

    expected = compute_outputs()
    monkeypatch.setattr(pipeline, "_MAX_BATCH_COST", 1500)
    pd.testing.assert_frame_equal(compute_outputs(), expected, rtol=1e-4)
