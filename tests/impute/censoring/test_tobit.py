"""`Tobit.fit` against `survreg` of the R package survival.

`Tobit` has weak priors and `survreg` has none, so estimates agree to a tenth of a standard error.
"""

import io
import subprocess

import numpy as np
import pandas as pd
import pytest

from kernfill.impute.censoring.tobit import Tobit
from kernfill.tabular.frames import open_frame
from kernfill.tabular.schema import Schema

ROW_COUNT = 1500
R_PROGRAM = """
library(survival)
table <- read.csv(file("stdin"))
fit <- survreg(Surv(low, high, type = "interval2") ~ a + b, table, dist = commandArgs(TRUE)[1])
cat(coef(fit), log(fit$scale), sqrt(diag(vcov(fit))), cov2cor(vcov(fit))[1, 4])
"""
# The intercept, both slopes and log σ; their standard errors; cor(intercept, log σ).
SURVREG_RESULTS = {
    ("gaussian", "left"):
        [10.00688, 1.63097, -0.39688, 0.36622, 0.06384, 0.05948, 0.01701, 0.02721, -0.43167],
    ("gaussian", "right"):
        [10.04653, 1.56954, -0.38024, 0.31958, 0.04545, 0.05232, 0.0148, 0.02558, 0.3142],
    ("gaussian", "interval"):
        [10.03009, 1.6041, -0.39209, 0.36662, 0.05202, 0.05242, 0.01518, 0.02437, -0.30884],
    ("lognormal", "left"):
        [0.00344, 0.81548, -0.19844, -0.32693, 0.03192, 0.02974, 0.0085, 0.02721, -0.43167],
    ("lognormal", "right"):
        [0.02326, 0.78477, -0.19012, -0.37357, 0.02272, 0.02616, 0.0074, 0.02558, 0.3142],
    ("lognormal", "interval"):
        [0.01505, 0.80205, -0.19605, -0.32652, 0.02601, 0.02621, 0.00759, 0.02437, -0.30884],
}  # fmt: skip


def make_censored_table(distribution, censoring):
    """Build a table in which `low == high` marks an observed response. Both scales apply to it."""
    rng = np.random.default_rng(0)
    a, independent, noise = rng.normal(size=(3, ROW_COUNT))
    b = 3 * (0.5 * a + independent) - 1
    latent = 0.8 * a - 0.2 * b + 0.7 * noise
    y = np.exp(latent) if distribution == "lognormal" else 10 + 2 * latent
    lower_limit, upper_limit = np.quantile(y, [0.35, 0.7])
    limits = np.where(
        rng.random(ROW_COUNT) < 0.5, lower_limit, upper_limit
    )  # two limits of detection
    is_censored, low, high = {
        "left": (y < limits, -np.inf, limits),
        "right": (y > limits, limits, np.inf),
        "interval": (
            y < upper_limit,
            np.where(y < lower_limit, -np.inf, lower_limit),
            np.where(y < lower_limit, lower_limit, upper_limit),
        ),
    }[censoring]
    low, high = np.where(is_censored, low, y), np.where(is_censored, high, y)
    return pd.DataFrame({"a": a, "b": b, "low": low, "high": high})


def run_survreg(distribution, censoring):
    table = make_censored_table(distribution, censoring).replace([-np.inf, np.inf], np.nan)
    command = ["Rscript", "-e", R_PROGRAM.strip().replace("\n", "; "), distribution]
    output = subprocess.check_output(command, input=table.to_csv(index=False), text=True)
    return np.loadtxt(io.StringIO(output))


def compute_original_parameters(model):
    """Return the parameters in the units of the table, and their covariance."""
    covariates, jacobian = model.covariates, np.zeros((4, 4))
    jacobian[0, :3] = model.scale * np.append(1, -covariates.means / covariates.scales)
    jacobian[1 + covariates.column_indices, [1, 2]] = model.scale / covariates.scales
    jacobian[3, 3] = 1
    offsets = [model.centre, 0, 0, np.log(model.scale)]
    factor = jacobian @ model.covariance_factor
    return jacobian @ model.parameters + offsets, factor @ factor.T


@pytest.mark.parametrize(("distribution", "censoring"), SURVREG_RESULTS)
def test_fit_matches_survreg(distribution, censoring):
    table = make_censored_table(distribution, censoring)
    observed = table[["a", "b"]].assign(y=table["low"].where(table["low"] == table["high"]))
    schema, values = Schema.fit(open_frame(observed))
    model = Tobit.fit(schema.columns, values, 2, table["low"].to_numpy(), table["high"].to_numpy())
    assert model.is_logarithmic == (distribution == "lognormal")
    estimates, covariance = compute_original_parameters(model)
    errors = np.sqrt(np.diag(covariance))
    expected = np.array(SURVREG_RESULTS[distribution, censoring])
    np.testing.assert_allclose((estimates - expected[:4]) / expected[4:8], 0, atol=0.1)
    np.testing.assert_allclose(errors, expected[4:8], rtol=0.01)
    assert covariance[0, 3] / errors[0] / errors[3] == pytest.approx(expected[8], abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize(("distribution", "censoring"), SURVREG_RESULTS)
def test_recorded_results_match_r(distribution, censoring):
    expected = SURVREG_RESULTS[distribution, censoring]
    np.testing.assert_allclose(run_survreg(distribution, censoring), expected, atol=1e-5)
