"""Ablation study: the increase in error when one stage of the imputer is disabled.

usage: ablation.py [substring of a stage's name ...]
"""

import sys
from unittest.mock import patch

import dependent_suite
import numpy as np
import rdatasets_suite
from common import THREADS, compute_geometric_mean, print_header, print_row
from suites import compute_error, iter_cases

import kernfill as kf
from kernfill.density import mixtures
from kernfill.impute import preparation
from kernfill.impute.conditional import block_model, column_model
from kernfill.impute.conditional.regressors import neighbours
from kernfill.impute.conditional.regressors.level_effects import LevelEffectRegressor
from kernfill.impute.longitudinal import key_selection

MAX_CELLS = 60_000  # Larger tables would take most of the time.
PUBLIC_TABLE_COUNT = 40
ERROR_OFFSET = 0.02  # added to each error, so that errors near zero do not dominate the ratios


def patch_predictions(*names, substitute):
    """Return a patch that replaces the base predictions `names` with that of `substitute`."""
    extract_means = column_model._extract_means

    def extract_substituted_means(*arguments):
        means = extract_means(*arguments)
        if substitute not in means:
            return means
        return means | {name: means[substitute] for name in names if name in means}

    return patch.object(column_model, "_extract_means", extract_substituted_means)


STAGE_PATCHES = {
    "prediction of the Gaussian mixtures": patch_predictions("mixture", substitute="linear"),
    "EM iterations of the mixtures": patch.object(mixtures, "_MIXTURE_ITERATIONS", 0),
    "k-means initialisation": patch.object(mixtures, "_K_MEANS_ITERATIONS", 0),
    "prediction of the single Gaussian, or of kriging": patch_predictions(
        "linear", substitute="mixture"
    ),
    "nearest-neighbour regression": patch_predictions("spherical", "narrow", substitute="mixture"),
    "neighbours: spherical kernel": patch_predictions("spherical", substitute="narrow"),
    "neighbours: narrow kernel": patch_predictions("narrow", substitute="spherical"),
    "neighbours: feature weights from the mixtures": patch.object(
        column_model, "RELEVANCE_POWER", 1e-9
    ),
    "neighbours: tuning of the feature weights": patch.object(
        neighbours, "refine_column_weights", lambda search, *_: search.weights
    ),
    "neighbours: variance penalty for missing values": patch.object(
        block_model, "VARIANCE_PENALTY_FACTOR", 1e-4
    ),
    "random effects of high-cardinality columns": patch.object(
        LevelEffectRegressor, "fit", lambda _: None
    ),
    "pattern-matched masking": patch.object(block_model, "build_masking_plans", lambda *_: {}),
    "constraint detection": patch.object(preparation, "find_rules", lambda *_: []),
    "detection of group and time columns": patch.object(
        key_selection, "find_keys", lambda *_: (None, None)
    ),
}


def compute_errors(suite):
    """Return the error of each (case, table, imputer options, scoring function) in `suite`."""
    errors = [
        score(case, kf.KernelImputer(n_jobs=THREADS, **options).fit_transform(table))
        for case, table, options, score in suite
    ]
    return np.array(errors) + ERROR_OFFSET


def build_suites():
    def select_independent(cases, **options):
        return [
            (case, case.masked, options, compute_error)
            for case in cases
            if case.masked.size <= MAX_CELLS
        ]

    dependent = [
        (case, case.table, {}, dependent_suite.compute_error)
        for case in dependent_suite.iter_cases()
        if case.table.size <= MAX_CELLS
    ]
    public_cases = rdatasets_suite.iter_cases(PUBLIC_TABLE_COUNT)
    return {
        "scattered": select_independent(iter_cases("impute")),
        "blocks": select_independent(iter_cases("impute", mechanism="blocks")),
        "dependent": dependent,
        # Detected group and time columns would stay incomplete, which `compute_error` rejects.
        "public": select_independent(public_cases, group=None, time=None),
    }


if __name__ == "__main__":
    suites = build_suites()
    baseline_errors = {name: compute_errors(suite) for name, suite in suites.items()}
    suite_labels = (f"{name} ({len(suite)})" for name, suite in suites.items())
    print_header("Increase in error", "disabled stage", *suite_labels, "worst case")
    for stage, stage_patch in STAGE_PATCHES.items():
        if sys.argv[1:] and not any(pattern in stage for pattern in sys.argv[1:]):
            continue
        with stage_patch:
            ratios = [
                compute_errors(suite) / baseline_errors[name] for name, suite in suites.items()
            ]
        summary_ratios = [*map(compute_geometric_mean, ratios), np.concatenate(ratios).max()]
        print_row(stage, *(f"{ratio - 1:+.1%}" for ratio in summary_ratios))
