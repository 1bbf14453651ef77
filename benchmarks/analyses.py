"""Simulation studies with a known true value: a table, a missing mask and an analysis to pool."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

ROW_COUNT, MISSING_RATE = 400, 0.3


class SimulationStudy(NamedTuple):
    table: np.ndarray  # complete, except for structurally missing values
    missing_mask: np.ndarray
    fit_analysis: Callable  # maps a table to the estimate and its variance
    true_value: float
    categorical: tuple = ()  # column indices; mice treats only column 0 as a factor
    required_columns: slice | list = slice(None)  # must be observed in a complete case
    rules: tuple = ()


def make_regression_analysis(design, logistic=False):
    """Return an analysis that regresses the last column on `design(*other_columns)`.

    The analysis returns the first coefficient and its variance.
    """

    def fit_analysis(table):
        X, y = np.column_stack([*design(*table.T[:-1]), np.ones(len(table))]), table[:, -1]
        beta = np.zeros(X.shape[1])
        for _ in range(8 if logistic else 1):
            mean = special.expit(X @ beta) if logistic else X @ beta
            inverse = np.linalg.inv((X.T * (mean * (1 - mean) if logistic else 1)) @ X)
            beta += inverse @ X.T @ (y - mean)
        scale = 1 if logistic else np.sum((y - X @ beta) ** 2) / (len(y) - len(beta))
        return beta[0], scale * inverse[0, 0]

    return fit_analysis


def fit_cox_regression(table):
    """Return the first log hazard ratio and its variance. Columns are covariates, event, time."""
    latest_first = table[np.argsort(-table[:, -1])]
    X, event = latest_first[:, :-2], latest_first[:, -2] == 1
    beta = np.zeros(X.shape[1])
    for _ in range(8):
        risk = np.exp(X @ beta)
        at_risk = np.cumsum(risk)[event, None]
        mean = np.cumsum(risk[:, None] * X, 0)[event] / at_risk
        second_moment = np.cumsum(risk[:, None, None] * X[:, :, None] * X[:, None], 0)[event]
        inverse = np.linalg.inv((second_moment / at_risk[:, None]).sum(0) - mean.T @ mean)
        beta += inverse @ (X[event] - mean).sum(0)
    return beta[0], inverse[0, 0]


def estimate_proportion(table):
    return table[:, 0].mean(), table[:, 0].var(ddof=1) / len(table)


def sample_missing_mask(table, blocks, rng, driver=None, rate=MISSING_RATE):
    """Mask each block of columns jointly, with a probability that increases with `driver`."""
    missing_mask = np.zeros(table.shape, bool)
    centred_driver = 0 if driver is None else (table[:, driver] - table[:, driver].mean())
    for block in blocks:
        propensity = rng.logistic(size=ROW_COUNT) + centred_driver / (np.std(centred_driver) or 1)
        missing_mask[np.ix_(np.argsort(-propensity)[: int(rate * ROW_COUNT)], block)] = True
    return missing_mask


def sample_predictors(rng):
    z, noise = rng.normal(size=(2, ROW_COUNT))
    return 0.5 * z + np.sqrt(0.75) * rng.normal(size=ROW_COUNT), z, noise


def simulate_linear(rng, driver):
    x, z, noise = sample_predictors(rng)
    table = np.column_stack([x, z, x + z + noise])
    fit_analysis = make_regression_analysis(lambda x, z: [x, z])
    missing_mask = sample_missing_mask(table, [[0]], rng, driver)
    return SimulationStudy(table, missing_mask, fit_analysis, 1.0)


def simulate_skewed(rng, driver):
    x, z, noise = sample_predictors(rng)
    x = np.exp(0.75 * x)
    table = np.column_stack([x, z, x + z + noise])
    fit_analysis = make_regression_analysis(lambda x, z: [x, z])
    missing_mask = sample_missing_mask(table, [[0]], rng, driver)
    return SimulationStudy(table, missing_mask, fit_analysis, 1.0)


def simulate_logistic(rng, driver):
    x, z, _ = sample_predictors(rng)
    x = np.digitize(x, [-0.5, 0.5])
    y = rng.random(ROW_COUNT) < special.expit(-0.5 + 0.5 * (x == 1) + 1.0 * (x == 2) + 0.5 * z)
    table = np.column_stack([x, z, y]).astype(float)
    fit_analysis = make_regression_analysis(lambda x, z: [x == 2, x == 1, z], logistic=True)
    missing_mask = sample_missing_mask(table, [[0]], rng, driver)
    return SimulationStudy(table, missing_mask, fit_analysis, 1.0, categorical=(0, 2))


def simulate_interaction(rng, driver, blocks=([0],)):
    x, z, noise = sample_predictors(rng)
    table = np.column_stack([x, z, x + z + 0.5 * x * z + 0.5 * x**2 + noise])
    fit_analysis = make_regression_analysis(lambda x, z: [x * z, x * x, x, z])
    missing_mask = sample_missing_mask(table, blocks, rng, driver)
    return SimulationStudy(table, missing_mask, fit_analysis, 0.5)


def simulate_both_factors(rng, driver):
    x, z, noise = sample_predictors(rng)
    table = np.column_stack([x, z, x + z + 0.5 * x * z + noise])
    fit_analysis = make_regression_analysis(lambda x, z: [x * z, x, z])
    missing_mask = sample_missing_mask(table, [[0], [1]], rng, driver)
    return SimulationStudy(table, missing_mask, fit_analysis, 0.5)


def simulate_quadratic(rng, driver):
    x, z, noise = sample_predictors(rng)
    table = np.column_stack([x, z, x + z + 0.5 * x**2 + noise])
    fit_analysis = make_regression_analysis(lambda x, z: [x * x, x, z])
    missing_mask = sample_missing_mask(table, [[0]], rng, driver)
    return SimulationStudy(table, missing_mask, fit_analysis, 0.5)


def simulate_cox(rng, driver):
    x, z, _ = sample_predictors(rng)
    time, censoring = rng.exponential(size=(2, ROW_COUNT)) * [
        np.exp(-x - 0.5 * z),
        np.full(ROW_COUNT, 2),
    ]
    table = np.column_stack([x, z, time < censoring, np.minimum(time, censoring)])
    missing_mask = sample_missing_mask(table, [[0]], rng, driver)
    return SimulationStudy(table, missing_mask, fit_cox_regression, 1.0)


def simulate_pair(rng, driver):
    """Simulate two predictors with correlation 0.9 that are missing together."""
    x, z, noise = sample_predictors(rng)
    correlated = 0.9 * x + np.sqrt(0.19) * rng.normal(size=ROW_COUNT)
    table = np.column_stack([x, correlated, z, x + 0.5 * correlated + z + noise])
    fit_analysis = make_regression_analysis(lambda x, correlated, z: [x, correlated, z])
    missing_mask = sample_missing_mask(table, [[0, 1]], rng, driver)
    return SimulationStudy(table, missing_mask, fit_analysis, 1.0)


def simulate_scale(rng, driver):
    """Simulate four items from 1 to 5 that are missing together. Their mean is the predictor."""
    latent, z, noise = sample_predictors(rng)
    items = np.clip(np.rint(3 + latent[:, None] + 0.6 * rng.normal(size=(ROW_COUNT, 4))), 1, 5)
    table = np.column_stack([items, z, 0.5 * items.mean(axis=1) + 0.5 * z + noise])
    fit_analysis = make_regression_analysis(
        lambda *columns: [np.mean(columns[:4], axis=0), columns[4]]
    )
    missing_mask = sample_missing_mask(table, [[0, 1, 2, 3]], rng, driver)
    return SimulationStudy(table, missing_mask, fit_analysis, 0.5)


def simulate_filter_column(rng, driver):
    """Simulate a filter column (15% smokers) with two follow-ups. 25% of rows lack all three."""
    x, z, noise = sample_predictors(rng)
    smoker = x > special.ndtri(0.85)
    follow_ups = np.rint(np.exp(2.5 + 0.4 * rng.normal(size=(ROW_COUNT, 2))))
    table = np.column_stack(
        [smoker, np.where(smoker[:, None], follow_ups, np.nan), z, smoker + noise]
    )
    missing_mask = sample_missing_mask(table, [[0, 1, 2]], rng, driver, 0.25)
    return SimulationStudy(
        table, missing_mask, estimate_proportion, 0.15, categorical=(0,), required_columns=[0]
    )


def simulate_body_mass(rng, driver):
    """Simulate incomplete height and weight, and a BMI that is missing where either is."""
    x, z, noise = sample_predictors(rng)
    height = 1.7 + 0.09 * (0.4 * z + np.sqrt(0.84) * rng.normal(size=ROW_COUNT))
    weight = 25 * np.exp(0.15 * x) * height**2
    bmi = weight / height**2
    table = np.column_stack([height, weight, bmi, z, 0.25 * bmi + z + noise])
    missing_mask = sample_missing_mask(table, [[0], [1]], rng, driver, 0.2)
    missing_mask[:, 2] = missing_mask.any(axis=1)
    fit_analysis = make_regression_analysis(lambda height, weight, bmi, z: [bmi, z])
    return SimulationStudy(table, missing_mask, fit_analysis, 0.25, rules=("x2 = x1 / x0**2",))


def _build_studies(name, simulate, driver, driver_name):
    """Return two variants of a study: MCAR, and MAR given the column `driver`."""
    return {
        f"{name}, random": lambda rng: simulate(rng, None),
        f"{name}, {driver_name}": lambda rng: simulate(rng, driver),
    }


# Each key is "study, cause of missingness". The keys also index the stored results and the pins.
STUDIES = {
    **_build_studies("linear", simulate_linear, -1, "outcome"),
    **_build_studies("interaction", simulate_interaction, -1, "outcome"),
    **_build_studies("skewed", simulate_skewed, -1, "outcome"),
    **_build_studies("logistic", simulate_logistic, -1, "outcome"),
    **_build_studies("pair", simulate_pair, 2, "third column"),
    **_build_studies("scale", simulate_scale, 4, "third column"),
    **_build_studies("gate", simulate_filter_column, 3, "third column"),
    **_build_studies("both factors", simulate_both_factors, -1, "outcome"),
    **_build_studies("quadratic", simulate_quadratic, -1, "outcome"),
    **_build_studies("cox", simulate_cox, 1, "third column"),
}
# These have no peer, because mice would need a custom method for each constraint.
CONSTRAINED_STUDIES = _build_studies("body mass", simulate_body_mass, -1, "outcome")
