"""Error, coverage and run time on time series, panel and clustered data, with default settings."""

import argparse
import time

import numpy as np
import pandas as pd
from blocks import compute_coverages
from common import (
    THREADS,
    compute_geometric_mean,
    get_best_peer_error,
    get_cached_result,
    load_peer_results,
    print_header,
    print_row,
    time_call,
)
from dependent_suite import MISSING_RATE, compute_error, impute_with_lagged_forest, iter_cases
from impute import iter_error_ratios, print_error_ratio_summary
from scale import read_memory_megabytes, run_in_subprocess

import kernfill as kf

NO_KEYS = {"group": None, "time": None}


def fit_and_impute(table, options):
    imputer = kf.KernelImputer(n_jobs=THREADS, **options)
    return imputer, imputer.fit_transform(table)


def time_call_cpu(function, *arguments, repeats):
    """Like `time_call`, but return mean CPU seconds, which depend less on the machine's load."""
    start = time.process_time()
    results = [function(*arguments) for _ in range(repeats)]
    return results[0], (time.process_time() - start) / repeats


def get_forest_seconds(case, options):
    if options.cpu:
        return load_peer_results("dependent")[case.name]["lagged_forest"]["seconds"]

    def measure_seconds():
        return round(time_call(impute_with_lagged_forest, case, repeats=1)[1], 2)

    return get_cached_result("lagged_forest_wall", case.name, measure_seconds, options.peers)


def evaluate_case(case, options):
    """Return the detected group and time columns, the metrics, and reported / true errors."""
    timer = time_call_cpu if options.cpu else time_call
    (imputer, imputed), seconds = timer(fit_and_impute, case.table, {}, repeats=options.repeats)
    baseline_seconds = timer(fit_and_impute, case.table, NO_KEYS, repeats=options.repeats)[1]
    best_error = get_best_peer_error("dependent", case.name)
    metrics = {
        "error / best peer's": compute_error(case, imputed) / best_error,
        "seconds": seconds,
        "slowdown": seconds / baseline_seconds,
        "speed-up over lagged forest": get_forest_seconds(case, options) / seconds,
    }
    ratios = list(iter_error_ratios(case.value_case, imputer, imputed))
    metrics["reported / true error"] = np.median(ratios)
    coverages = compute_coverages(case.value_case, imputer, case.table)
    metrics["coverage"], metrics["worst column"] = coverages
    return f"{imputer.group_ or '-'}, {imputer.time_ or '-'}", metrics, ratios


def compare_with_peers(options):
    rows, ratios = [], []
    for case in iter_cases():
        if options.cases and not any(pattern in case.name for pattern in options.cases):
            continue
        if not rows:
            fit_and_impute(case.table, {})  # Loads the compiled code.
        keys, metrics, case_ratios = evaluate_case(case, options)
        if not rows:
            print_header("Time series, panel and clustered data", "case", "group, time", *metrics)
        print_row(case.name, keys, *map(float, metrics.values()))
        rows.append(metrics)
        ratios += case_ratios
    results = pd.DataFrame(rows)
    means = results.apply(compute_geometric_mean)
    means[["coverage", "worst column"]] = results[["coverage", "worst column"]].mean()
    for title, row in {"mean": means, "minimum": results.min(), "maximum": results.max()}.items():
        print_row(title, "", *row.tolist())
    print("\nMeans are geometric, except for coverage, which is that of 90% intervals.")
    print_error_ratio_summary(ratios)


def measure_many_series(
    options, series_count=1000, step_count=1000, column_count=20, factor_count=6
):
    """Return the RMSE, seconds and peak megabytes on series driven by random-walk factors."""
    rng = np.random.default_rng(0)
    row_count = series_count * step_count
    increments = rng.normal(size=(series_count, step_count, factor_count))
    walks = increments.cumsum(axis=1) / np.sqrt(step_count)
    table = {
        "sensor": np.repeat(np.arange(series_count), step_count),
        "time": np.tile(pd.date_range("2020-01-01", periods=step_count, freq="h"), series_count),
    }
    held_out = {}
    for k in range(column_count):
        offsets = rng.normal(size=(series_count, 1))
        noise = offsets + 0.3 * rng.normal(size=(series_count, step_count))
        values = (walks @ rng.normal(size=factor_count) / np.sqrt(factor_count) + noise).ravel()
        missing_mask = rng.random(row_count) < MISSING_RATE
        table[f"c{k}"] = np.where(missing_mask, np.nan, values)
        held_out[f"c{k}"] = values[missing_mask]
    table = pd.DataFrame(table)
    fit_and_impute(table[: 3 * step_count], options)
    (_, imputed), seconds = time_call(fit_and_impute, table, options, repeats=1)
    mean_squared_errors = [
        np.mean((imputed[name][table[name].isna()] - truth) ** 2)
        for name, truth in held_out.items()
    ]
    rmse = float(np.sqrt(np.mean(mean_squared_errors)))
    return rmse, seconds, round(read_memory_megabytes("VmHWM"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="substrings of the names of the cases to run")
    parser.add_argument("--repeats", type=int, default=1, help="number of calls for each timing")
    parser.add_argument("--cpu", action="store_true", help="measure CPU time, not wall-clock time")
    parser.add_argument("--peers", action="store_true", help="recompute the lagged forest's times")
    parser.add_argument("--large", action="store_true", help="time a 1,000,000 x 20 table instead")
    options = parser.parse_args()
    if options.large:
        print_header("1,000,000 x 20 in 1,000 series", "group, time", "RMSE", "seconds", "peak MB")
        print_row("detected", *run_in_subprocess(measure_many_series, {}))
        print_row("disabled", *run_in_subprocess(measure_many_series, NO_KEYS))
    else:
        compare_with_peers(options)
