"""Point estimates, draws, intervals and reported errors when columns are missing together."""

import numpy as np
from common import (
    THREADS,
    compute_geometric_mean,
    get_best_peer_error,
    print_header,
    print_row,
    time_call,
)
from impute import fit_and_impute, iter_error_ratios, print_error_ratio_summary
from suites import compute_energy_score, compute_error, iter_cases

import kernfill as kf


def compute_coverages(case, imputer, table=None):
    """Return the coverage of 90% intervals over all masked numbers, and in the worst column."""
    lower, upper = imputer.intervals(case.masked if table is None else table, 0.9)
    covered = [
        truth.between(lower[name], upper[name])[holdout_mask]
        for holdout_mask, (name, truth) in zip(case.holdout_mask.T, case.truth.items(), strict=True)
        if truth.dtype != "category" and holdout_mask.any()
    ]
    return np.concatenate(covered).mean(), min(column.mean() for column in covered)


def evaluate_case(case):
    """Return relative error and energy score, coverages, seconds and reported / true errors."""
    (imputer, imputed), seconds = time_call(fit_and_impute, case.masked, repeats=1)
    draws = imputer.sample(case.masked, 5, random_state=0)
    return (
        compute_error(case, imputed) / get_best_peer_error("impute_blocks", case.name),
        compute_energy_score(case, draws) / get_best_peer_error("draw_blocks", case.name),
        *compute_coverages(case, imputer),
        seconds,
        list(iter_error_ratios(case, imputer, imputed)),
    )


def compute_coverage_after_complete_fit(case):
    """Fit on the complete first half of the table, and return the coverage on the second half."""
    half = len(case.truth) // 2
    imputer = kf.KernelImputer(n_jobs=THREADS).fit(case.truth[:half])
    return compute_coverages(case.select_rows(slice(half, None)), imputer)[0]


def main():
    columns = "error / best peer's", "energy score / mice's", "coverage", "worst column", "seconds"
    title = "Columns that are missing together"
    print_header(title, "table", *columns, "coverage, fitted on complete rows")
    rows, ratios = [], []
    for case in iter_cases("impute", mechanism="blocks"):
        fit_and_impute(case.masked[:200])  # Warm-up.
        *scores, coverage, min_coverage, seconds, case_ratios = evaluate_case(case)
        rows.append(scores)
        ratios += case_ratios
        coverages = f"{coverage:.1%}", f"{min_coverage:.1%}"
        test_coverage = compute_coverage_after_complete_fit(case)
        print_row(case.name, *scores, *coverages, seconds, f"{test_coverage:.1%}")
    means = map(compute_geometric_mean, zip(*rows, strict=True))
    print_row("geometric mean", *means, "", "", "", "")
    print_error_ratio_summary(ratios)
    is_close = np.abs(np.log(ratios)) < np.log(1.5)
    print(f"Within a factor of 1.5 for {is_close.mean():.1%} of {len(ratios)} columns")


if __name__ == "__main__":
    main()
