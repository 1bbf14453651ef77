"""Pooled random-intercept models: interval coverage, and bias of the variance components."""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import THREADS, get_cached_result, print_header, print_row
from joblib import Parallel, delayed
from random_intercept import check_against_statsmodels, fit_random_intercept
from scipy import special, stats

import kernfill as kf

GROUP_COUNT, VISIT_COUNT, DRAW_COUNT, TRIAL_COUNT = 60, 6, 10, 300
EFFECT, CORRELATION = 0.5, 0.24

# The first column is the group. With one incomplete column, one iteration of mice is exact.
_MICE_SCRIPT = """
suppressMessages(library(mice)); set.seed(0); x <- read.csv("in.csv"); out <- NULL
for (table in split(x[-1], x[[1]])) {
  incomplete <- colSums(is.na(table)) > 0
  predictors <- make.predictorMatrix(table)
  predictors[incomplete, names(table) %in% c(MEANS)] <- 3
  predictors[, 1] <- -2; diag(predictors) <- 0
  imputed <- mice(table, m = DRAWS, method = ifelse(incomplete, "METHOD", ""),
                  predictorMatrix = predictors, maxit = 1, printFlag = FALSE)
  out <- c(out, complete(imputed, "stacked")[[which(incomplete)]])
}
writeLines(sprintf("%.17g", out), "out.txt")
"""


class MultilevelStudy(NamedTuple):
    """`simulate` returns a table and the mask of `incomplete_column`. `terms[0]` is evaluated."""

    simulate: Callable
    incomplete_column: str
    terms: tuple[str, ...]
    mice_method: str = "2l.pan"
    group_mean_columns: tuple[str, ...] = ()  # mice also gets these columns' group means


def simulate_schools(rng):
    """Simulate schools of 5 to 15 pupils. `x` varies within and between them, `w` only between."""
    school = np.repeat(np.arange(GROUP_COUNT), rng.integers(5, 16, GROUP_COUNT))
    w, between_x, between_y = rng.normal(size=(3, GROUP_COUNT))[:, school]
    within_x, within_y = rng.normal(size=(2, len(school)))
    x = 0.5 * between_x + within_x
    y = EFFECT * (x + w) + np.sqrt(CORRELATION) * between_y + np.sqrt(1 - CORRELATION) * within_y
    return pd.DataFrame({"school": school, "x": x, "w": w, "y": y})


def simulate_missing_pupils(driver, rng):
    """Mask about 30% of the pupils, with a probability that increases with the column `driver`."""
    table = simulate_schools(rng)
    return table, rng.random(len(table)) < special.expit(0.8 * table[driver] - 1)


def simulate_missing_schools(rng):
    """Mask about 30% of the schools, with a probability that increases with their mean outcome."""
    table = simulate_schools(rng)
    mean_outcomes = table.groupby("school")["y"].mean().to_numpy()
    is_missing = rng.random(GROUP_COUNT) < special.expit(mean_outcomes - 1)
    return table, is_missing[table["school"]]


def simulate_dropout(rng):
    """Simulate monotone dropout, more likely after an outcome above the mean for its visit."""
    subject, visit = np.divmod(np.arange(GROUP_COUNT * VISIT_COUNT), VISIT_COUNT)
    w, intercept = rng.normal(size=(2, GROUP_COUNT))[:, subject]
    deviation = EFFECT * w + np.sqrt(0.5) * (intercept + rng.normal(size=len(subject)))
    hazard = special.expit(deviation - 2.1)
    drops_out = (rng.random(len(subject)) < hazard).reshape(GROUP_COUNT, VISIT_COUNT)
    y = EFFECT * visit + deviation
    table = pd.DataFrame({"subject": subject, "visit": visit, "w": w, "y": y})
    return table, (drops_out.cumsum(axis=1) > drops_out).ravel()


STUDIES = {
    "row-level effect, gaps in it": MultilevelStudy(
        partial(simulate_missing_pupils, "y"), "x", ("x", "w"), group_mean_columns=("y",)
    ),
    "row-level effect, gaps in the outcome": MultilevelStudy(
        partial(simulate_missing_pupils, "x"), "y", ("x", "w")
    ),
    "group-level effect, whole groups missing": MultilevelStudy(
        simulate_missing_schools, "w", ("w", "x"), "2lonly.norm"
    ),
    "slope over time, dropout": MultilevelStudy(simulate_dropout, "y", ("visit", "w")),
}
# Printed labels, where they differ from the keys of the stored results.
STUDY_LABELS = {
    "row-level effect, gaps in it": "row-level effect, predictor missing",
    "row-level effect, gaps in the outcome": "row-level effect, outcome missing",
}


def simulate_tables(study, seed):
    """Return the complete table and its masked copy."""
    table, missing_mask = study.simulate(np.random.default_rng(seed))
    column = study.incomplete_column
    return table, table.assign(**{column: table[column].mask(missing_mask)})


def fit_analysis(study, table):
    X = np.column_stack([*(table[term] for term in study.terms), np.ones(len(table))])
    return fit_random_intercept(X, table["y"].to_numpy(), table.iloc[:, 0].to_numpy())


def evaluate_draws(study, seed, draws):
    """Return the pooled error, coverage indicator and width, and the error of the correlation."""
    fits = [fit_analysis(study, draw) for draw in draws]
    estimates, variances, df, correlations = np.transpose(fits)
    pooled = kf.pool(estimates, variances, df_complete=df[0])
    lower, upper = pooled.low[0], pooled.high[0]
    complete_fit = fit_analysis(study, simulate_tables(study, seed)[0])
    correlation_error = correlations.mean() - complete_fit.correlation
    return pooled.estimate[0] - EFFECT, lower <= EFFECT <= upper, upper - lower, correlation_error


def run_kernfill_trial(study, seed):
    table = simulate_tables(study, seed)[1]
    draws = kf.KernelImputer(n_jobs=1).fit(table).sample(table, DRAW_COUNT, random_state=seed)
    return evaluate_draws(study, seed, draws)


def run_complete_data_trial(study, seed):
    fit = fit_analysis(study, simulate_tables(study, seed)[0])
    error = fit.estimate - EFFECT
    half_width = stats.t.ppf(0.975, fit.df) * np.sqrt(fit.variance)
    return error, abs(error) <= half_width, 2 * half_width, 0.0


def run_mice_trials(study):
    """Run all trials in one R process. RSCRIPT is the path of an Rscript with mice and pan."""
    tables = [simulate_tables(study, seed)[1] for seed in range(TRIAL_COUNT)]
    program = _MICE_SCRIPT.replace("DRAWS", str(DRAW_COUNT)).replace("METHOD", study.mice_method)
    program = program.replace("MEANS", ", ".join(map(repr, study.group_mean_columns)))
    with tempfile.TemporaryDirectory() as directory:
        pd.concat(tables, keys=range(TRIAL_COUNT)).droplevel(1).to_csv(f"{directory}/in.csv")
        command = [os.environ.get("RSCRIPT", "Rscript"), "-e", program]
        subprocess.run(command, cwd=directory, check=True)
        values = np.loadtxt(f"{directory}/out.txt")
    chunks = np.split(values, DRAW_COUNT * np.cumsum([len(table) for table in tables])[:-1])
    trials = []
    for seed, (table, chunk) in enumerate(zip(tables, chunks, strict=True)):
        columns = chunk.reshape(DRAW_COUNT, -1)
        draws = [table.assign(**{study.incomplete_column: column}) for column in columns]
        trials.append(evaluate_draws(study, seed, draws))
    return trials


def summarise_trials(trials):
    """Return coverage, bias in standard deviations, mean width, and the correlation's bias."""
    errors, covered, widths, correlation_errors = np.transpose(trials)
    metrics = covered.mean(), errors.mean() / errors.std(), widths.mean(), correlation_errors.mean()
    return [round(float(metric), 3) for metric in metrics]


def evaluate_method(run_trial, study, repeats):
    trials = Parallel(THREADS)(delayed(run_trial)(study, seed) for seed in range(repeats))
    return summarise_trials(trials)


def get_mice_result(name, recompute):
    return get_cached_result(
        "multilevel", name, lambda: summarise_trials(run_mice_trials(STUDIES[name])), recompute
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", help="substrings of the names of the studies to run")
    parser.add_argument("--repeats", type=int, default=TRIAL_COUNT, help="tables per study")
    parser.add_argument("--peers", action="store_true", help="recompute the stored mice results")
    options = parser.parse_args()
    check_against_statsmodels()
    title = "Coverage / bias / width / bias of the intraclass correlation"
    print_header(title, "study", "kernfill", "no missing values", "mice 2l.pan or 2lonly.norm")
    for name, study in STUDIES.items():
        label = STUDY_LABELS.get(name, name)
        if not options.studies or any(pattern in label for pattern in options.studies):
            row = [
                evaluate_method(run_trial, study, options.repeats)
                for run_trial in (run_kernfill_trial, run_complete_data_trial)
            ]
            row.append(get_mice_result(name, options.peers))
            print_row(label, *("{:.1%} / {:+.2f} / {:.2f} / {:+.3f}".format(*cell) for cell in row))
