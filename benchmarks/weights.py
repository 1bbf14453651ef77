"""Coverage of pooled survey-weighted estimates when the weights are informative.

    python benchmarks/weights.py [TRIAL_COUNT]

Units are sampled within four strata, with probability proportional to a size that is observed only
through the weight. The outcome's intercept, slope and missingness depend on that size.
"""

import sys

import numpy as np
import pandas as pd
from scipy import stats

import kernfill as kf

STRATUM_COUNT, UNITS_PER_STRATUM, POPULATION_SIZE, DRAW_COUNT = 4, 100, 200_000, 20
IGNORED_COLUMNS = {
    "weight and strata as columns": [],
    "weight and strata omitted": ["weight", "stratum"],
}


def simulate_population(rng: np.random.Generator) -> pd.DataFrame:
    stratum = rng.choice(STRATUM_COUNT, POPULATION_SIZE, p=[0.4, 0.3, 0.2, 0.1])
    size, x, noise = rng.normal(size=(3, POPULATION_SIZE))
    y = 0.3 * stratum + 0.6 * size + (0.5 + 0.2 * size) * x + noise
    units = pd.DataFrame({"stratum": stratum, "x": x, "y": y, "size": np.exp(0.5 * size)})
    probability = units["size"] / units.groupby("stratum")["size"].transform("sum")
    return units.drop(columns="size").assign(weight=1 / (UNITS_PER_STRATUM * probability))


def sample_survey(units: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    strata = [
        members.sample(
            UNITS_PER_STRATUM, replace=True, weights=1 / members["weight"], random_state=rng
        )
        for _, members in units.groupby("stratum")
    ]
    return pd.concat(strata).sample(frac=1, random_state=rng).reset_index(drop=True)


def mask_outcomes(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Mask about a third of the outcomes, most of them where the weight is high."""
    log_weight = np.log(table["weight"])
    centred = log_weight - log_weight.mean()
    odds = np.exp(-0.8 + 0.8 * centred / log_weight.std() + 0.5 * table["x"])
    return table.assign(y=table["y"].mask(rng.random(len(table)) < odds / (1 + odds)))


def fit_weighted_analysis(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted mean and slope, and their variances by stratified linearisation."""
    x, y, weight, stratum = (table[name].to_numpy() for name in ("x", "y", "weight", "stratum"))
    normalised = weight / weight.sum()
    dx, dy = x - normalised @ x, y - normalised @ y
    slope = normalised @ (dx * dy) / (normalised @ dx**2)
    influence = normalised * np.array([dy, dx * (dy - slope * dx) / (normalised @ dx**2)])
    strata = [influence[:, stratum == h] for h in range(STRATUM_COUNT)]
    variances = sum(block.shape[1] * block.var(axis=1, ddof=1) for block in strata)
    return np.array([normalised @ y, slope]), variances


def compute_confidence_interval(tables: list[pd.DataFrame]) -> tuple[np.ndarray, np.ndarray]:
    """Return the 95% confidence interval from one table, or pooled over several draws."""
    estimates, variances = map(np.array, zip(*map(fit_weighted_analysis, tables), strict=True))
    df = len(tables[0]) - STRATUM_COUNT
    if len(tables) == 1:
        return stats.t.interval(0.95, df, estimates[0], np.sqrt(variances[0]))
    pooled = kf.pool(estimates, variances, df_complete=df)
    return pooled.low, pooled.high


def main(trial_count: int = 300) -> None:
    rng = np.random.default_rng(0)
    units = simulate_population(rng)
    truth = fit_weighted_analysis(units.assign(weight=1.0))[0]
    results: dict[str, list[np.ndarray]] = {}
    for seed in range(trial_count):
        complete = sample_survey(units, rng)
        table = mask_outcomes(complete, rng)
        tables_by_method = {"before masking": [complete], "complete cases": [table.dropna()]}
        for method, ignored in IGNORED_COLUMNS.items():
            categorical = [name for name in ["stratum"] if name not in ignored]
            imputer = kf.KernelImputer(ignore=ignored, categorical=categorical).fit(table)
            tables_by_method[method] = imputer.sample(table, DRAW_COUNT, random_state=seed)
        for method, draws in tables_by_method.items():
            lower, upper = compute_confidence_interval(draws)
            covered = (lower <= truth) & (truth <= upper)
            row = np.array([(lower + upper) / 2 - truth, covered, upper - lower])
            results.setdefault(method, []).append(row)
    print("| | mean: bias | coverage | width | slope: bias | coverage | width |")
    print("|---" * 7 + "|")
    for method, rows in results.items():
        cells = (
            f"{bias:+.3f} | {coverage:.1%} | {width:.2f}"
            for bias, coverage, width in np.mean(rows, axis=0).T
        )
        print(f"| {method} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
