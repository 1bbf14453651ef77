"""`pool` against R on the same draws. Run this file to regenerate the reference values."""

import json
import subprocess
import tempfile
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter, KaplanMeierFitter, WeibullAFTFitter
from statsmodels.miscmodels.ordinal_model import OrderedModel

import kernfill as kf
from kernfill.pooling.terms import select_terms

matplotlib.use("agg")
REFERENCE_PATH = Path(__file__).parents[1] / "data" / "pooled_fits_reference.json"


def create_draws():
    """Return five draws of 240 subjects at 12 sites, which differ in x for the last 80 rows."""
    rng = np.random.RandomState(0)  # Its stream is frozen, so the reference stays valid.
    site, x = np.arange(240) % 12, rng.normal(size=240)
    edu = rng.choice(["a", "b", "c"], 240)
    z, intercept, slope = rng.normal(size=(3, 12))[:, site]
    y = z + 2 * intercept + (1 + slope) * x + 0.6 * (edu == "c") + 2 * rng.normal(size=240)
    table = pd.DataFrame({"site": site, "edu": edu, "z": z, "y": y})
    table["ill"] = (rng.logistic(size=240) < x + (edu == "b")) * 1
    table["time"] = rng.exponential(np.exp(-x / 2))
    noise = 0.6 * rng.normal(size=(5, 240)) * (np.arange(240) >= 160)
    return [table.assign(x=x + row) for row in noise]


DRAWS = create_draws()
MODELS = {
    "ols": lambda draw: smf.ols("y ~ edu + x + z", draw).fit(),
    "logit": lambda draw: smf.logit("ill ~ edu + x", draw).fit(disp=0),
    "cox": lambda draw: CoxPHFitter().fit(draw, "time", "ill", formula="edu + x"),
    "cluster": lambda draw: smf.ols("y ~ edu + x + z", draw).fit(
        cov_type="cluster", cov_kwds={"groups": draw["site"]}
    ),
    "classes": lambda draw: sm.MNLogit(draw["edu"], sm.add_constant(draw[["x", "y"]])).fit(disp=0),
    "intercepts": lambda draw: smf.mixedlm("y ~ x + z", draw, groups="site").fit(),
    "slopes": lambda draw: smf.mixedlm("y ~ x + z", draw, groups="site", re_formula="~x").fit(),
}


def fit_draws(name):
    return [MODELS[name](draw) for draw in DRAWS]


def run_r_script(output_path):
    with tempfile.TemporaryDirectory() as directory:
        csv_path = Path(directory) / "draws.csv"
        pd.concat([draw.assign(draw=k) for k, draw in enumerate(DRAWS)]).to_csv(csv_path)
        script = Path(__file__).with_name("pooled_fits.R")
        subprocess.run(["Rscript", script, csv_path, output_path], check=True)


@pytest.fixture(scope="module")
def r_results():
    return json.loads(REFERENCE_PATH.read_text())


@pytest.mark.parametrize("name", ["ols", "logit", "cox", "cluster"])
def test_pooled_fits_match_r(name, r_results):
    pooled = kf.pool(fit_draws(name), exponentiate=name in ("logit", "cox"))
    for field, values in r_results[name].items():
        np.testing.assert_allclose(getattr(pooled, field), values, rtol=2e-3, err_msg=field)


@pytest.mark.parametrize("name", ["ols", "logit", "cox", "large", "few"])
def test_joint_test_matches_r(name, r_results):
    if name in MODELS:
        actual = kf.pool(fit_draws(name)).test("edu")
    else:  # Arrays imply infinite degrees of freedom. The matrices' terms are reversed.
        fits = fit_draws("ols")[: 3 if name == "few" else 5]
        matrices = [fit.cov_params().iloc[::-1, ::-1] for fit in fits]
        actual = kf.pool([fit.params for fit in fits], matrices).test(["edu[T.b]", "edu[T.c]"])
    for field, value in r_results["tests"][name].items():
        np.testing.assert_allclose(getattr(actual, field), value, rtol=2e-3, err_msg=field)


def test_multinomial_terms_are_labelled_by_class(r_results):
    pooled = kf.pool(fit_draws("classes"))
    order = [pooled.terms.index(f"{c}: {term}") for c in "bc" for term in ("const", "x", "y")]
    for field, values in r_results["classes"].items():
        np.testing.assert_allclose(getattr(pooled, field)[order], values, rtol=2e-3)
    # Whether y matters does not depend on which class is the reference.
    releveled_fits = [MODELS["classes"](draw.replace({"edu": {"a": "d"}})) for draw in DRAWS]
    assert kf.pool(releveled_fits).test("y").statistic == pytest.approx(pooled.test("y").statistic)


@pytest.mark.parametrize("name", ["intercepts", "slopes"])
def test_mixed_models_match_lme4(name, r_results):
    pooled, expected = kf.pool(fit_draws(name)), dict(r_results[name])
    np.testing.assert_allclose(
        np.sort(pooled.estimate[3:]), np.sort(expected.pop("components")), rtol=5e-3
    )
    # statsmodels inverts the Hessian of all parameters, and lme4 that of the fixed effects.
    for field, tolerance in {"estimate": 0.005, "std_error": 0.07, "df": 0.02}.items():
        np.testing.assert_allclose(getattr(pooled, field)[:3], expected[field], rtol=tolerance)
    assert pooled.df[2] < 11 and pooled.low[3] > 0 and np.isnan(pooled.p_value[3])


def test_variance_component_standard_errors_match_a_balanced_anova():
    models = [
        smf.mixedlm("y ~ 1", DRAWS[0].assign(y=DRAWS[0].y + k), groups="site") for k in (0, 1)
    ]
    pooled = kf.pool([model.fit() for model in models])
    group_variance, residual_variance = pooled.estimate[1:]
    between = 2 * (residual_variance + 20 * group_variance) ** 2 / 11
    within = 2 * residual_variance**2 / 228
    expected = np.sqrt([(between + within) / 400, within])
    np.testing.assert_allclose(pooled.std_error[1:], expected, rtol=5e-3)


@pytest.mark.filterwarnings("ignore")
def test_nested_and_boundary_variance_components_are_pooled():
    options = {"groups": "site", "re_formula": "1", "vc_formula": {"edu": "0 + C(edu)"}}
    pooled = kf.pool([smf.mixedlm("time ~ x + z", draw, **options).fit() for draw in DRAWS])
    assert pooled.terms[3:] == ["site Var", "edu Var", "Residual Var"]
    assert np.isfinite(pooled.low[:3]).all() and (pooled.estimate[3:] >= 0).all()
    assert "Residual Var" in repr(pooled)


@pytest.mark.parametrize(
    "fit",
    [
        lambda draw: (
            smf.ols("y ~ x", draw).fit().get_robustcov_results("cluster", groups=draw["site"])
        ),
        lambda draw: smf.gee("ill ~ x + z", "site", draw, family=sm.families.Binomial()).fit(),
        lambda draw: smf.phreg("time ~ x + z", draw, status=draw["ill"]).fit(groups=draw["site"]),
        lambda draw: CoxPHFitter().fit(draw, "time", "ill", formula="x + z", cluster_col="site"),
    ],
)
def test_degrees_of_freedom_are_bounded_by_the_cluster_count(fit):
    assert (kf.pool([fit(draw) for draw in DRAWS[:3]]).df < 11).all()


def test_ancillary_terms_are_not_exponentiated():
    ordered = [
        OrderedModel(draw["site"] % 3, draw[["x"]], distr="logit").fit(disp=0) for draw in DRAWS[:2]
    ]
    weibull = [WeibullAFTFitter().fit(draw, "time", "ill", formula="x") for draw in DRAWS[:2]]
    for fits in (ordered, weibull):
        log_ratios, ratios = kf.pool(fits).estimate, kf.pool(fits, exponentiate=True).estimate
        np.testing.assert_allclose(ratios[[0, -1]], [np.exp(log_ratios[0]), log_ratios[-1]])


def test_survival_fits_are_pooled_or_rejected(r_results):
    cox = kf.pool([smf.phreg("time ~ edu + x", draw, status=draw["ill"]).fit() for draw in DRAWS])
    np.testing.assert_allclose(cox.df[-1], r_results["cox"]["df"][-1], rtol=2e-3)
    weibull = [WeibullAFTFitter().fit(draw, "time", "ill", formula="edu + x") for draw in DRAWS[:2]]
    assert kf.pool(weibull).test("edu").terms == ["lambda_: edu[T.b]", "lambda_: edu[T.c]"]
    robust = [
        CoxPHFitter().fit(draw, "time", "ill", formula="edu + x", robust=True) for draw in DRAWS[:2]
    ]
    with pytest.raises(ValueError, match="needs covariance matrices"):
        kf.pool(robust).test("edu")
    with pytest.raises(ValueError, match="KaplanMeierFitter"):
        kf.pool([KaplanMeierFitter().fit(draw["time"]) for draw in DRAWS])


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ("age", [0, 1, 3]),
        ("edu", [2, 3]),
        ("age:edu", [3]),
        (["age", "I(age ** 2)"], [0, 1]),
        ("age group", [4]),
        ("stage", [5]),
    ],
)
def test_column_name_selects_its_derived_terms(selection, expected):
    edu = "C(edu, Treatment('age'))[T.(0, 9]]"
    terms = ["age", "I(age ** 2)", edu, f"{edu}:age", "Q('age group')[T.old]", "stage[T.age]"]
    assert select_terms(selection, terms) == expected
    with pytest.raises(ValueError, match="No term is derived from 'ag'"):
        select_terms("ag", terms)


def test_complete_case_fit_is_reported_with_the_pooled_fit():
    complete_case_fit = MODELS["logit"](DRAWS[0][:160])
    pooled = kf.pool(fit_draws("logit"), exponentiate=True, complete_cases=complete_case_fit)
    frame = pooled.to_frame("pandas")
    np.testing.assert_allclose(
        frame[["complete_low", "complete_high"]], np.exp(complete_case_fit.conf_int())
    )
    assert all(text in repr(pooled) for text in ("odds ratio", "95% CI", "<0.001", "160 are"))
    (axes,) = pooled.plot().axes
    assert [label.get_text() for label in axes.get_yticklabels()] == pooled.terms[1:]
    assert axes.get_xscale() == "log"
    without_reference = MODELS["logit"](DRAWS[0].query("edu != 'a'"))
    complete_cases = kf.pool(fit_draws("logit"), complete_cases=without_reference).complete_cases
    assert np.isnan(complete_cases.estimate[1:3]).all() and np.isfinite(complete_cases.estimate[3])
    with pytest.raises(ValueError, match="'z' differ"):
        kf.pool(fit_draws("logit"), complete_cases=MODELS["ols"](DRAWS[0]))


def test_draws_needed_bounds_the_monte_carlo_error():
    rng = np.random.default_rng(0)
    large_sample = kf.pool(rng.normal(size=2000), np.ones(2000))
    assert "Monte Carlo error" not in repr(large_sample)
    assert "Monte Carlo error" in repr(kf.pool([0, 1, 2], [1, 1, 1]))
    m = large_sample.draws_needed
    replicates = [kf.pool(rng.normal(size=m), np.ones(m)) for _ in range(150)]
    estimates, std_errors, mc_errors = np.hstack(
        [[pooled.estimate, pooled.std_error, pooled.mc_error] for pooled in replicates]
    )
    assert estimates.std() == pytest.approx(mc_errors.mean(), rel=0.15)
    assert estimates.std() / std_errors.mean() < 0.115
    assert std_errors.std() / std_errors.mean() < 0.058


@pytest.mark.slow
def test_stored_reference_matches_r(r_results, tmp_path):
    run_r_script(tmp_path / "actual.json")
    actual = json.loads((tmp_path / "actual.json").read_text())
    for name in MODELS:
        for field, values in r_results[name].items():
            np.testing.assert_allclose(actual[name][field], values, rtol=1e-3)


if __name__ == "__main__":
    run_r_script(REFERENCE_PATH)
