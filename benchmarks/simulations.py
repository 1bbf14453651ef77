"""Coverage of pooled 95% confidence intervals in the simulation studies of analyses.py.

usage: simulations.py [--peers]    --peers recomputes the stored results of R's mice.
"""

import sys
from functools import partial

import numpy as np
from analyses import CONSTRAINED_STUDIES, ROW_COUNT, STUDIES
from common import THREADS, get_cached_result, print_header, print_row
from joblib import Parallel, delayed
from r_mice import run_mice
from scipy import stats

import kernfill as kf

DRAW_COUNT, TRIAL_COUNT = 10, 300
# Printed labels, where they differ from the keys of the stored results.
STUDY_LABELS = {
    "gate, random": "filter column, random",
    "gate, third column": "filter column, third column",
}


def pool_analyses(study, draws):
    estimates, variances = np.transpose([study.fit_analysis(draw) for draw in draws])
    result = kf.pool(estimates, variances, df_complete=ROW_COUNT - 4)
    return result.estimate[0], result.low[0], result.high[0]


def estimate_with_kernfill(study, table, seed):
    imputer = kf.KernelImputer(categorical=study.categorical, rules=study.rules, n_jobs=1)
    return pool_analyses(study, imputer.fit(table).sample(table, DRAW_COUNT, random_state=seed))


def estimate_with_mice(method, study, table, seed):
    # With one incomplete column, one iteration is exact.
    iteration_count = 1 if np.isnan(table).any(axis=0).sum() == 1 else 5
    draws = run_mice(
        table, DRAW_COUNT, method, iteration_count, first_is_factor=bool(study.categorical)
    )
    return pool_analyses(study, draws)


def estimate_with_complete_cases(study, table, seed):
    table = table[~np.isnan(table[:, study.required_columns]).any(axis=1)]
    estimate, variance = study.fit_analysis(table)
    return estimate, *stats.t.interval(0.95, len(table) - 4, estimate, np.sqrt(variance))


def run_trial(method, name, seed):
    study = (STUDIES | CONSTRAINED_STUDIES)[name](np.random.default_rng(seed))
    estimate, lower, upper = method(study, np.where(study.missing_mask, np.nan, study.table), seed)
    return estimate - study.true_value, lower <= study.true_value <= upper, upper - lower


def evaluate_method(method, name, repeats=TRIAL_COUNT):
    """Return the coverage, the bias in standard deviations of the estimate, and the mean width."""
    trials = Parallel(THREADS)(delayed(run_trial)(method, name, seed) for seed in range(repeats))
    errors, covered, widths = np.array(trials).T
    metrics = covered.mean(), errors.mean() / errors.std(), widths.mean()
    return [round(float(metric), 3) for metric in metrics]


def get_mice_result(method, name):
    measure = partial(evaluate_method, partial(estimate_with_mice, method), name)
    return get_cached_result("simulations", f"{method}, {name}", measure, "--peers" in sys.argv)


def count_incomplete_columns(name):
    return STUDIES[name](np.random.default_rng(0)).missing_mask.any(axis=0).sum()


def format_metrics(metrics):
    return "{:.1%} / {:+.2f} / {:.2f}".format(*metrics)


def main():
    columns = "kernfill", "complete cases", "mice pmm", "mice cart"
    print_header("Coverage / bias / width", "study, missingness", *columns)
    methods = estimate_with_kernfill, estimate_with_complete_cases
    results = []
    for name in STUDIES:
        row = [evaluate_method(method, name) for method in methods]
        row.append(get_mice_result("pmm", name))
        results.append(row)
        cart_cell = ""
        if count_incomplete_columns(name) == 1:  # Otherwise cart would take hours.
            cart_cell = format_metrics(get_mice_result("cart", name))
        print_row(STUDY_LABELS.get(name, name), *map(format_metrics, row), cart_cell)
    mean_coverages = np.mean(results, axis=0)[:, 0]
    print_row("mean coverage", *(f"{coverage:.1%}" for coverage in mean_coverages), "")
    for name in CONSTRAINED_STUDIES:
        row = [evaluate_method(method, name) for method in methods]
        print_row(name, *map(format_metrics, row), "", "")


if __name__ == "__main__":
    main()
