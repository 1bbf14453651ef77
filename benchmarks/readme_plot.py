"""Generate the README's plot of error against run time on the `impute` suite."""

import matplotlib.pyplot as plt
import numpy as np
import run_peers
from common import (
    BENCHMARK_DIRECTORY,
    compute_geometric_mean,
    get_best_peer_error,
    print_row,
    time_call,
)
from impute import fit_and_impute, get_missforest_result
from suites import compute_error, iter_cases

METHODS = {
    "kernfill": lambda table: fit_and_impute(table)[1],
    "KNNImputer": run_peers.impute_with_knn,
    "IterativeImputer": run_peers.impute_with_iterative,
}


def measure_methods(cases):
    """Return each method's (error, seconds) on each case."""
    stored = map(get_missforest_result, cases)
    results = {"missForest": [(result["error"], result["wall"]) for result in stored]}
    for name, method in METHODS.items():
        method(cases[0].masked)  # Warm-up.
        runs = [time_call(method, case.masked) for case in cases]
        results[name] = [
            (compute_error(case, imputed), seconds)
            for case, (imputed, seconds) in zip(cases, runs, strict=True)
        ]
    return results


def main():
    cases = list(iter_cases("impute"))
    best_errors = [get_best_peer_error("impute", case.name) for case in cases]
    figure, axes = plt.subplots(figsize=(7, 3), layout="constrained")
    for name, results in measure_methods(cases).items():
        errors, timings = np.transpose(results)
        ratio = compute_geometric_mean(errors / best_errors)
        seconds = compute_geometric_mean(timings)
        colour = "#d1495b" if name == "kernfill" else "#4d5d6e"
        axes.plot(seconds, ratio, "o", color=colour, markersize=9)
        axes.annotate(name, (seconds, ratio), (9, -4), textcoords="offset points", color=colour)
        print_row(name, ratio, seconds)
    axes.set(xscale="log", xlim=(0.02, 10))
    axes.set(xlabel="seconds per table, on two threads", ylabel="error / best peer's error")
    axes.set_title("16 real tables with 20% of cells masked; lower left is better", fontsize=10)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(y=0.15)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(BENCHMARK_DIRECTORY.parent / "docs" / "figures" / "error-and-time.png", dpi=100)


if __name__ == "__main__":
    main()
