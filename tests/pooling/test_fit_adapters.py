"""`pool` of conditional models, and of statsmodels results after `remove_data()`."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.discrete import conditional_models
from statsmodels.miscmodels.ordinal_model import OrderedModel

import kernfill as kf


def create_draw(seed):
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 90))
    y = x + noise
    table = pd.DataFrame({"y": y, "z": 20 * z, "stratum": np.arange(90) // 3, "case": (y > 0) * 1})
    table["x"] = x + np.random.default_rng(seed).normal(0, 0.2, 90)
    return table.assign(count=rng.poisson(np.exp(y / 2)), grade=np.digitize(y, [-0.6, 0.6]))


DRAWS = [create_draw(seed) for seed in (1, 2)]


def fit_conditional(class_name, outcome, table, **options):
    model_class = getattr(conditional_models, class_name)
    return model_class(table[outcome], table[["x", "z"]], groups=table["stratum"]).fit(**options)


FITTERS = {
    "ols": lambda table: smf.ols("y ~ x + z", table).fit(),
    "clustered": lambda table: smf.ols("y ~ x", table).fit(
        cov_type="cluster", cov_kwds={"groups": table["stratum"]}
    ),
    "robust": lambda table: smf.rlm("y ~ x", table).fit(),
    "glm": lambda table: smf.glm("case ~ x", table, family=sm.families.Binomial()).fit(),
    "multinomial": lambda table: smf.mnlogit("grade ~ x", table).fit(disp=0),
    "ordinal": lambda table: OrderedModel(table["grade"], table[["x"]]).fit(disp=0),
    "gee": lambda table: smf.gee("y ~ x", "stratum", table).fit(),
    "conditional": lambda table: fit_conditional("ConditionalPoisson", "count", table),
}
pytestmark = pytest.mark.filterwarnings("ignore:Dropped .* groups")


@pytest.mark.parametrize("name", FITTERS)
def test_remove_data_does_not_change_the_result(name):
    if name == "gee" and sm.__version__.startswith("0.14"):
        pytest.skip("GEEResults.remove_data has infinite recursion in statsmodels 0.14.2")
    expected = kf.pool([FITTERS[name](table) for table in DRAWS])
    fits = [FITTERS[name](table) for table in DRAWS]
    for fit in fits:
        fit.remove_data()
    pooled = kf.pool(fits)
    for field in ("estimate", "std_error", "df", "rows"):
        np.testing.assert_allclose(getattr(pooled, field), getattr(expected, field))
    assert pooled.terms == expected.terms or name == "conditional"  # statsmodels drops its names.


def test_wls_requires_reading_bse_before_remove_data():
    fits = [smf.wls("y ~ x", table, weights=1 + table["case"]).fit() for table in DRAWS * 2]
    expected = kf.pool(fits[:2])
    for fit in fits:
        fit.remove_data()
    assert str(kf.pool(fits[:2])) == str(expected)
    with pytest.raises(ValueError, match=r"Read fit\.bse"):
        kf.pool(fits[2:])


def test_conditional_logit_follows_rubins_rules():
    fits = [fit_conditional("ConditionalLogit", "case", table) for table in DRAWS]
    estimates, variances = [fit.params for fit in fits], [fit.bse**2 for fit in fits]
    pooled = kf.pool(fits, exponentiate=True)
    expected = kf.pool(estimates, variances, fits[0].nobs - fits[0].n_groups - 2)
    np.testing.assert_allclose(np.log(pooled.estimate), expected.estimate)
    np.testing.assert_allclose([pooled.std_error, pooled.df], [expected.std_error, expected.df])
    assert "odds ratio" in str(pooled) and pooled.rows == fits[0].nobs < 90


def test_conditional_multinomial_standard_errors_match_their_terms():
    options = {"start_params": np.zeros(4)}
    fits = [fit_conditional("ConditionalMNLogit", "grade", table, **options) for table in DRAWS]
    pooled = kf.pool(fits)
    assert pooled.terms == ["1: x", "2: x", "1: z", "2: z"]
    assert pooled.std_error[:2].min() > 10 * pooled.std_error[2:].max()  # z has 20 times the scale.


@pytest.mark.parametrize("log_ratio, variance", [(600.0, 1e3), (-600.0, 1e3), (30.0, 1e12)])
def test_ratios_under_separation_are_plotted_without_overflow(log_ratio, variance, tmp_path):
    pooled = kf.pool([[log_ratio, 1], [log_ratio + 1, 2]], [[variance, 1]] * 2, exponentiate=True)
    figure = pooled.plot()
    figure.savefig(tmp_path / "forest.svg")
    lower, upper = figure.axes[0].get_xlim()
    assert 1e-15 < lower < 1 < upper < 1e15


def test_joint_test_accepts_a_negligible_within_variance():
    pooled = kf.pool([[1.0], [2.0]], [[[1e-30]]] * 2)
    assert pooled.test([0]).p_value == pytest.approx(pooled.p_value[0])
