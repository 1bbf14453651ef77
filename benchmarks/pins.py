"""Record the reference metrics (pins) that tests/test_pins.py compares the imputer's results to.

Run it after a change that is intended to alter them, and review the diff before committing it.
"""

import json

import numpy as np
import simulations
from common import BENCHMARK_DIRECTORY
from impute import fit_and_impute
from suites import compute_error, iter_cases

PINS_PATH = BENCHMARK_DIRECTORY.parent / "tests" / "data" / "pins.json"
MECHANISMS = "mcar", "blocks"
TRIAL_COUNT = 40  # tables for each simulated study


def compute_table_metrics(case):
    """Return the imputation error and the coverage of 90% prediction intervals."""
    imputer, imputed = fit_and_impute(case.masked)
    numeric = case.truth.select_dtypes("number").columns
    lower, upper = (bound[numeric] for bound in imputer.intervals(case.masked))
    covered = (lower <= case.truth[numeric]) & (case.truth[numeric] <= upper)
    holdout_mask = case.holdout_mask[:, case.truth.columns.isin(numeric)]
    coverage = np.mean(covered.to_numpy()[holdout_mask])
    return [round(float(metric), 4) for metric in (compute_error(case, imputed), coverage)]


def compute_study_metrics(name):
    """Return the coverage, bias and width of the pooled confidence interval."""
    return simulations.evaluate_method(simulations.estimate_with_kernfill, name, TRIAL_COUNT)


if __name__ == "__main__":
    pins = {
        f"{case.name}, {mechanism}": compute_table_metrics(case)
        for mechanism in MECHANISMS
        for case in iter_cases("impute", mechanism=mechanism)
    }
    pins |= {name: compute_study_metrics(name) for name in simulations.STUDIES}
    lines = (f" {json.dumps(name)}: {json.dumps(metrics)}" for name, metrics in pins.items())
    PINS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
