"""Multiple imputation against R's mice, and the coverage of prediction intervals.

usage: uncertainty.py [--peers]    --peers recomputes the stored run times of mice.
"""

import sys
from functools import partial

import numpy as np
import run_peers
from common import (
    THREADS,
    compute_geometric_mean,
    get_best_peer_error,
    get_cached_result,
    print_header,
    print_row,
    time_call,
)
from suites import compute_energy_score, iter_cases

import kernfill as kf


def fit_and_sample(table, m):
    """Return the imputer, `m` draws, and the seconds of fitting and of sampling."""
    imputer, fit_seconds = time_call(kf.KernelImputer(n_jobs=THREADS).fit, table, repeats=1)
    draws, sample_seconds = time_call(lambda: imputer.sample(table, m, random_state=0), repeats=1)
    return imputer, draws, fit_seconds, sample_seconds


def time_mice_cart(case):
    """Return the seconds for 20 draws. The chains are independent, so only one is timed."""
    run_peers.DRAW_COUNT = 1
    return run_peers.sample_with_mice_cart(case.masked).attrs["wall"] * 20


def compute_interval_score(truth, lower, upper):
    return upper - lower + 20 * (np.maximum(lower - truth, 0) + np.maximum(truth - upper, 0))


def evaluate_intervals(case, imputer):
    """Return the coverage of all intervals, of the narrowest and widest third, and a score.

    The score is the interval score divided by that of each column's marginal quantiles.
    """
    lower, upper = imputer.intervals(case.masked, 0.9)
    blocks = []
    for holdout_mask, (name, truth) in zip(case.holdout_mask.T, case.truth.items(), strict=True):
        if truth.dtype != "category":
            marginal = case.masked[name].quantile([0.05, 0.95])
            quantiles = [np.full(len(truth), quantile) for quantile in marginal]
            block = np.array([truth, lower[name], upper[name], *quantiles])
            blocks.append(block[:, holdout_mask] / truth.std())
    truth, lower, upper, *quantiles = np.hstack(blocks)
    covered = ((lower <= truth) & (truth <= upper))[np.argsort(upper - lower, kind="stable")]
    narrowest, _, widest = np.array_split(covered, 3)
    baseline_score = compute_interval_score(truth, *quantiles).mean()
    ratio = compute_interval_score(truth, lower, upper).mean() / baseline_score
    return covered.mean(), narrowest.mean(), widest.mean(), ratio


def format_timings(seconds, sampling_ratio, speed_up):
    return f"{seconds:.2f}", f"{sampling_ratio:.1f}", f"{speed_up:.0f}"


def main():
    time_columns = "seconds, 20 draws", "sampling / fit", "speed-up over mice cart"
    interval_columns = "coverage", "narrowest", "widest", "interval score"
    title = "Multiple imputation and 90% prediction intervals"
    print_header(title, "table", "energy score / mice's", *time_columns, *interval_columns)
    rows = []
    for case in iter_cases("impute"):
        fit_and_sample(case.masked, 2)  # Warm-up.
        imputer, draws, fit_seconds, sample_seconds = fit_and_sample(case.masked, 20)
        seconds = fit_seconds + sample_seconds
        measure = partial(time_mice_cart, case)
        cart_seconds = get_cached_result("mice_wall", case.name, measure, "--peers" in sys.argv)
        *coverages, score = evaluate_intervals(case, imputer)
        ratio = compute_energy_score(case, draws[:5]) / get_best_peer_error("draw", case.name)
        timings = seconds, sample_seconds / fit_seconds, cart_seconds / seconds
        rows.append((ratio, *timings, score))
        percentages = (f"{coverage:.1%}" for coverage in coverages)
        print_row(case.name, ratio, *format_timings(*timings), *percentages, f"{score:.2f}")
    ratio, *timings, score = map(compute_geometric_mean, zip(*rows, strict=True))
    print_row("geometric mean", ratio, *format_timings(*timings), "", "", "", f"{score:.2f}")


if __name__ == "__main__":
    main()
