"""Single imputation: KernelImputer against missForest and the other peers.

usage: impute.py [suite] [conditions] [mixture] [--peers]

--peers recomputes missForest's stored results. RSCRIPT is the path of the Rscript executable.
"""

import sys

import numpy as np
from common import (
    THREADS,
    compute_geometric_mean,
    get_best_peer_error,
    get_cached_result,
    print_header,
    print_row,
    time_call,
)
from run_peers import impute_with_knn, impute_with_missforest
from suites import compute_error, iter_cases

import kernfill as kf

CONDITIONS = {
    "5% missing": {"rate": 0.05},
    "50% missing": {"rate": 0.5},
    "gaps depend on a column": {"mechanism": "mar"},
    "20 noise columns": {"noise_column_count": 20},
}
# Printed labels, where they differ from the keys of the stored results.
CONDITION_LABELS = {"gaps depend on a column": "missingness depends on a column"}
CONDITION_TABLES = ["concrete", "vehicle", "penguins", "saratoga_houses", "contraceptive"]


def fit_and_impute(table):
    imputer = kf.KernelImputer(n_jobs=THREADS)
    return imputer, imputer.fit_transform(table)


def get_missforest_result(case, condition="default"):
    def run_missforest():
        imputed = impute_with_missforest(case.masked)
        return {"error": round(compute_error(case, imputed), 4), "wall": imputed.attrs["wall"]}

    key = f"{case.name}, {condition}"
    return get_cached_result("missforest_wall", key, run_missforest, "--peers" in sys.argv)


def iter_error_ratios(case, imputer, imputed):
    """Yield each column's reported error divided by its true error."""
    for holdout_mask, name in zip(case.holdout_mask.T, case.truth, strict=True):
        truth, predicted = case.truth[name][holdout_mask], imputed[name][holdout_mask]
        is_categorical = truth.dtype == "category"
        true_error = (
            (truth != predicted).mean()
            if is_categorical
            else np.sqrt(((truth - predicted) ** 2).mean())
        )
        if true_error > 0:
            yield imputer.report_.row(name)["error"] / true_error


def print_error_ratio_summary(ratios):
    deviation = np.median(np.abs(np.subtract(ratios, 1)))
    median = np.median(ratios)
    print(f"\nReported / true error: median {median:.3f}, median deviation from 1 {deviation:.1%}")


def compare_with_peers(suite):
    columns = ["error", "error / best peer's", "seconds", "missForest seconds", "speed-up"]
    is_small = suite == "impute"
    if is_small:  # KNNImputer takes minutes on the large tables.
        columns.append("KNNImputer seconds")
    print_header(f"The `{suite}` suite", "table", *columns)
    relative_errors, timings, ratios = [], [], []
    for case in iter_cases(suite):
        fit_and_impute(case.masked[: None if is_small else 6000])  # Warm-up.
        repeats = 5 if is_small else 1
        (imputer, imputed), seconds = time_call(fit_and_impute, case.masked, repeats=repeats)
        error = compute_error(case, imputed)
        relative_errors.append(error / get_best_peer_error(suite, case.name))
        missforest_seconds = get_missforest_result(case)["wall"]
        timing = [seconds, missforest_seconds, missforest_seconds / seconds]
        if is_small:
            timing.append(time_call(impute_with_knn, case.masked)[1])
        timings.append(timing)
        ratios += iter_error_ratios(case, imputer, imputed)
        print_row(case.name, error, relative_errors[-1], *timing)
    means = map(compute_geometric_mean, [relative_errors, *np.transpose(timings)])
    print_row("geometric mean", "", *means)
    totals = list(np.sum(timings, axis=0))
    totals[2] = ""  # Speed-ups do not add up.
    print_row("total", "", "", *totals)
    print_error_ratio_summary(ratios)


def compare_conditions():
    print_header("Error / missForest's", "condition", *CONDITION_TABLES)
    for condition, options in CONDITIONS.items():
        cases_by_name = {case.name: case for case in iter_cases("impute", **options)}
        ratios = [
            compute_error(case, fit_and_impute(case.masked)[1])
            / get_missforest_result(case, condition)["error"]
            for case in map(cases_by_name.get, CONDITION_TABLES)
        ]
        print_row(CONDITION_LABELS.get(condition, condition), *ratios)


def time_mixture_imputer():
    columns = "table", "seconds", "KNNImputer seconds", "speed-up"
    print_header("One pass of MixtureKernelImputer with fixed parameters", *columns)
    imputer = kf.MixtureKernelImputer(sigma=0.15, radius=0.5, rho=0.95, lam=0.2, method="single")
    for case in (case for case in iter_cases("large") if case.name in ("magic", "letter")):
        imputer.fit_transform(case.masked[:200])
        seconds = time_call(imputer.fit_transform, case.masked, repeats=1)[1]
        knn_seconds = time_call(impute_with_knn, case.masked, repeats=1)[1]
        print_row(case.name, f"{seconds:.1f}", f"{knn_seconds:.1f}", f"{knn_seconds / seconds:.1f}")


if __name__ == "__main__":
    sections = {
        "suite": lambda: compare_with_peers("impute"),
        "conditions": compare_conditions,
        "mixture": time_mixture_imputer,
    }
    for section in [name for name in sys.argv if name in sections] or sections:
        sections[section]()
