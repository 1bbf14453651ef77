"""Sentences for a methods paragraph, generated from an imputer's fitted state."""

from collections.abc import Collection, Iterable
from typing import Any

from kernfill.impute.conditional.kriging_stacking import KrigingStackingWeights
from kernfill.impute.estimator import Imputer
from kernfill.impute.kernel_model import KernelModel
from kernfill.impute.longitudinal.model import LongitudinalModel
from kernfill.impute.mixture.imputer import MixtureKernelImputer
from kernfill.kernels.local_averages import KERNEL_PROFILES

# Keyed by the predictor's name in a column's stacking weights.
PREDICTOR_DESCRIPTIONS = {
    "mixture": "Gaussian mixtures",
    "linear": "a single multivariate Gaussian",
    "kriging": "kriging from related rows",  # replaces "linear" under a group or a time
    "level effects": "random effects of many-level factors",
    **dict.fromkeys(KERNEL_PROFILES, "kernel-weighted averages of the nearest rows"),
}
_MAX_LISTED_COLUMNS = 8


def describe_model(
    imputer: Imputer, imputed_columns: Collection[Any], has_draws: bool, is_saved_model: bool
) -> list[str]:
    """Describe how `imputed_columns` were imputed, by a new fit or by a saved model."""
    column_indices = [j for j, name in enumerate(imputer.schema_.names) if name in imputed_columns]
    if isinstance(imputer, MixtureKernelImputer):
        sentences = _describe_smoothers(imputer)
    else:
        sentences = _describe_predictors(imputer, column_indices, has_draws)
    return [
        *sentences,
        *_describe_keys(imputer, column_indices, is_saved_model),
        *_describe_rules(imputer),
        *_describe_columns(imputer, column_indices),
    ]


def get_censored_columns(imputer: Imputer) -> list[int]:
    """Return the indices of the columns that have a censored regression."""
    return list(imputer.state_.constraints.censored_columns)


def _join_words(words: Iterable[Any]) -> str:
    *others, last = map(str, words)
    return f"{', '.join(others)} and {last}" if others else last


def _list_columns(imputer: Imputer, column_indices: Iterable[int]) -> str:
    names = [imputer.schema_.names[j] for j in sorted(set(column_indices))]
    excess_count = len(names) - _MAX_LISTED_COLUMNS
    if excess_count > 1:
        names = [*names[:_MAX_LISTED_COLUMNS], f"{excess_count:,} other columns"]
    return _join_words(names)


def _describe_predictors(imputer: Imputer, column_indices: list[int], has_draws: bool) -> list[str]:
    model: KernelModel = imputer.state_.model
    stackings = (
        column_model.stacking
        for block in model.independent.table_model.blocks
        for j in column_indices
        for column_model in block.models.get(j, ())
    )
    used_names = set()
    for stacking in stackings:
        has_kriging = isinstance(stacking, KrigingStackingWeights)
        for name, weight in zip(stacking.names, stacking.weights.max(axis=0), strict=True):
            if weight > 0:
                used_names.add("kriging" if has_kriging and name == "linear" else name)
    if not used_names:
        return []
    descriptions = [text for name, text in PREDICTOR_DESCRIPTIONS.items() if name in used_names]
    descriptions += sorted(used_names - PREDICTOR_DESCRIPTIONS.keys())
    predictor_list = _join_words(dict.fromkeys(descriptions))
    has_censored_columns = set(get_censored_columns(imputer)) & set(column_indices)
    subject = "Missing values that are not censored" if has_censored_columns else "Missing values"
    sentences = [
        f"{subject} were predicted from the other columns by {predictor_list}, combined for each "
        "column with weights that were fitted to held-out cells."
    ]
    if has_draws:
        sentences.append(
            "Imputations were drawn from predictive distributions that were calibrated on those "
            "cells, with a wild bootstrap for the uncertainty of the fit."
        )
    return sentences


def _describe_smoothers(imputer: MixtureKernelImputer) -> list[str]:
    if imputer.kernel == "mode":
        method = "Missing values were replaced by their column's mean or mode"
    else:
        passes = "in a single pass" if imputer.method == "single" else "iteratively"
        method = (
            "Missing values were predicted as kernel-weighted averages of other rows (Zhu et al., "
            f"2011), {passes}, with the kernel {imputer.kernel}"
        )
    if imputer.state_.model.residuals:
        method += ", and a resampled residual was added to each number"
    return [f"{method}."]


def _describe_keys(imputer: Imputer, column_indices: list[int], is_saved_model: bool) -> list[str]:
    if not any(imputer.state_.keys):
        return ["Rows were taken as independent."]
    dependence: LongitudinalModel = imputer.state_.model.dependence
    keys = _join_words(
        f"{key.name} as the {key.role} ({'specified' if key.is_declared else 'detected'})"
        for key in imputer.state_.keys
        if key
    )
    if is_saved_model and not dependence.has_explicit_key:
        sentences = [f"Each row was informed by the model's training rows only, with {keys}."]
    else:
        sentences = [f"Rows informed each other, with {keys}."]
    if group_level_columns := set(dependence.group_level_columns) & set(column_indices):
        names = _list_columns(imputer, group_level_columns)
        sentences.append(
            f"Values of {names} were taken as constant within a group: copied where the group had "
            "one, and otherwise predicted once for the group."
        )
    return sentences


def _describe_rules(imputer: Imputer) -> list[str]:
    if not (rules := getattr(imputer, "rules_", [])):
        return []
    declared_count = len(imputer.state_.constraints.rules.declared)
    counts = {"specified": declared_count, "detected": len(rules) - declared_count}
    origins = _join_words(f"{count:,} {origin}" for origin, count in counts.items() if count)
    return [
        f"Imputed values were subject to the rules listed below ({origins}), and values that a "
        "rule determines were computed from it."
    ]


def _describe_columns(imputer: Imputer, column_indices: list[int]) -> list[str]:
    columns, censored_columns = imputer.schema_.columns, get_censored_columns(imputer)
    bounded_columns = [j for j in column_indices if columns[j].name in (imputer.bounds or {})]
    templates = {
        "Censored values of {} were imputed beyond their limits by a Tobit regression, which "
        "assumes a normal or log-normal tail.": set(censored_columns) & set(column_indices),
        "Imputed values of {} were kept within the bounds listed below.": bounded_columns,
        "Values of {} were treated as periodic.": [j for j in column_indices if columns[j].period],
        "Values of {} were imputed only where they apply, under the conditions listed below.": [
            condition.column for condition in imputer.state_.constraints.conditions
        ],
        "Blanks in {} were left blank, and served as predictors.": [
            j for j, column in enumerate(columns) if column.column_type == "flag"
        ],
        "Imputed values of {} were restricted to observed values.": [
            j for j in column_indices if columns[j].allowed_values
        ],
        "Sentinel codes in {} were not used by the model, and were left unchanged.": [
            j for j, column in enumerate(columns) if column.sentinels
        ],
    }
    return [
        text.format(_list_columns(imputer, indices))
        for text, indices in templates.items()
        if indices
    ]
