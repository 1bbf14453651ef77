"""Left-censored values: pooled interval coverage, and RMSE against half the detection limit."""

import argparse

import numpy as np
import pandas as pd

import kernfill as kf

ROW_COUNT, DRAW_COUNT, SLOPE = 300, 10, 0.6
DETECTION_LIMIT = float(np.exp(-0.5244))  # Log lead is standard normal, so 30% are censored.
TRUE_VALUES = {
    "mean": np.exp(0.5),
    "mean of log": 0.0,
    "slope of log": SLOPE,
    "slope on log": SLOPE,
}


def simulate_table(rng):
    depth = rng.normal(size=ROW_COUNT)
    lead = np.exp(SLOPE * depth + np.sqrt(1 - SLOPE**2) * rng.normal(size=ROW_COUNT))
    return pd.DataFrame({"depth": depth, "lead": lead, "other": rng.normal(size=ROW_COUNT)})


def fit_analyses(table):
    """Return the estimates and their variances, in the order of `TRUE_VALUES`."""
    lead, depth = table.lead.to_numpy(), table.depth.to_numpy()
    results = [(values.mean(), values.var(ddof=1) / ROW_COUNT) for values in (lead, np.log(lead))]
    for x, y in ((depth, np.log(lead)), (np.log(lead), depth)):
        coefficients, covariance = np.polyfit(x, y, 1, cov=True)
        results.append((coefficients[0], covariance[0, 0]))
    return np.array(results).T


def run_trial(seed):
    truth = simulate_table(np.random.default_rng(seed))
    is_censored = truth.lead < DETECTION_LIMIT
    table = truth.assign(lead=truth.lead.mask(is_censored))
    imputer = kf.KernelImputer(bounds={"lead": (0, DETECTION_LIMIT)})
    point_estimates = imputer.fit_transform(table).lead
    draws = imputer.sample(table, DRAW_COUNT, random_state=seed)
    fits = np.array([fit_analyses(draw) for draw in draws])
    pooled = kf.pool(fits[:, 0], fits[:, 1])
    expected = np.array(list(TRUE_VALUES.values()))
    covered = (pooled.low <= expected) & (expected <= pooled.high)
    mean_squared_errors = [
        np.mean((truth.lead - imputed)[is_censored] ** 2)
        for imputed in (point_estimates, DETECTION_LIMIT / 2)
    ]
    return [*covered, *mean_squared_errors, imputer.report_.row("lead")["error"] ** 2]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=300)
    means = np.mean([run_trial(seed) for seed in range(parser.parse_args().repeats)], axis=0)
    for name, coverage in zip(TRUE_VALUES, means, strict=False):
        print(f"coverage, {name}: {coverage:.1%}")
    for name, mse in zip(("point estimate", "half the limit", "reported"), means[-3:], strict=True):
        print(f"RMSE, {name}: {np.sqrt(mse):.4f}")
