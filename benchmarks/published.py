"""Reproduce analyses from the mice paper with kernfill and with mice. Needs R with mice.

van Buuren and Groothuis-Oudshoorn (2011), Journal of Statistical Software 45(3), regress
cholesterol on age and BMI in `nhanes`, and impute `boys` with passive imputation of BMI. The
regression on `boys` is not from the paper. Both tables are part of mice.
"""

import io
import os
import subprocess

import pandas as pd
import statsmodels.formula.api as smf

import kernfill as kf

DRAW_COUNT = 50
_BOYS_SCRIPT = """
method <- make.method(boys); method["bmi"] <- "~I(wgt / (hgt / 100)^2)"
predictors <- make.predictorMatrix(boys)
predictors[c("wgt", "hgt", "hc", "reg"), "bmi"] <- 0
predictors[c("gen", "phb", "tv"), c("hgt", "wgt", "hc")] <- 0
imp <- mice(boys, m, method, predictors, maxit = 20, seed = 9212, printFlag = FALSE)
"""
PUBERTY_STAGES = {"gen": [f"G{k}" for k in range(1, 6)], "phb": [f"P{k}" for k in range(1, 7)]}
# table, formula, number of imputations, mice script, KernelImputer options
ANALYSES = [
    (
        "nhanes",
        "chl ~ age + bmi",
        DRAW_COUNT,
        "imp <- mice(nhanes, m, seed = 23109, printFlag = FALSE)",
        {},
    ),
    (
        "boys",
        "tv ~ age + bmi",
        10,
        _BOYS_SCRIPT,
        {"ordinal": PUBERTY_STAGES, "rules": ["bmi = wgt / (hgt / 100)**2"]},
    ),
]


def read_r_frame(setup, expression):
    code = f"suppressMessages(library(mice))\n{setup}\nwrite.csv({expression}, row.names = FALSE)"
    command = [os.environ.get("RSCRIPT", "Rscript"), "-e", code]
    return pd.read_csv(io.StringIO(subprocess.check_output(command, text=True)))


def format_estimates(estimates, standard_errors):
    return [
        f"{value:.2f} ({error:.2f})"
        for value, error in zip(estimates, standard_errors, strict=True)
    ]


def main():
    print("| model | term | complete cases | mice | kernfill |\n|---|---|--:|--:|--:|")
    for name, formula, m, mice_script, options in ANALYSES:
        table = read_r_frame("", name)
        summary = f"summary(pool(with(imp, lm({formula}))))"
        mice_result = read_r_frame(f"m <- {m}\n{mice_script}", summary)
        draws = kf.KernelImputer(**options).fit(table).sample(table, m, random_state=0)
        pooled = kf.pool([smf.ols(formula, draw).fit() for draw in draws])
        complete_case_fit = smf.ols(formula, table).fit()
        columns = (
            pooled.terms,
            format_estimates(complete_case_fit.params, complete_case_fit.bse),
            format_estimates(mice_result["estimate"], mice_result["std.error"]),
            format_estimates(pooled.estimate, pooled.std_error),
        )
        for row in zip(*columns, strict=True):
            print(f"| {name}: `{formula}` | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
