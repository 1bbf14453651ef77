"""The `compare` function, which ranks imputers or models on one table."""

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np
from joblib import Parallel, delayed

from kernfill.backend import progress
from kernfill.backend.arrays import Floats
from kernfill.diagnostics.panel_index import PanelIndex, build_panel_index
from kernfill.diagnostics.privacy import find_private_columns
from kernfill.diagnostics.suspected_sentinels import find_suspected_sentinels, format_sentinel_hint
from kernfill.evaluation.amputation import Mechanism, generate_mask, select_maskable_columns
from kernfill.evaluation.comparison import Comparison, MethodRun
from kernfill.evaluation.cross_validation import Split, make_folds
from kernfill.evaluation.defaults import (
    MECHANISM_DESCRIPTIONS,
    choose_default_mechanism,
    sample_rows,
)
from kernfill.evaluation.methods import resolve_imputers, resolve_models
from kernfill.evaluation.scoring import compute_baseline_score
from kernfill.evaluation.targets import encode_target, split_target
from kernfill.evaluation.trials import EvaluationTrial, Experiment
from kernfill.impute.constraints.inapplicable import split_markers
from kernfill.tabular.column_types import HIGH_CARDINALITY
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.formatting import format_items
from kernfill.tabular.frames import open_frame
from kernfill.tabular.parameter_checks import check_choice, check_positive_number
from kernfill.tabular.sampling import create_rng
from kernfill.tabular.schema import ColumnSelector, Schema
from kernfill.tabular.types import Table

_DEFAULT_RATE = 0.2
_DEFAULT_MASK_COUNT = 5
_DEFAULT_CV_REPEATS = 2  # fewer than masks, since each repeat fits one model per fold


@expand_docstring()
def compare(
    table: Table,
    target: Any = None,
    *,
    methods: Any = None,
    columns: ColumnSelector = None,
    rates: float | Sequence[float] | None = None,
    mechanism: Mechanism | Literal["auto"] = "auto",
    group: Any = "auto",
    time: Any = "auto",
    repeats: int | None = None,
    cv: Any = 5,
    groups: Any = None,
    draws: int | None = None,
    scoring: str | None = None,
    task: Literal["classification", "regression"] | None = None,
    test: Literal["corrected", "paper"] = "corrected",
    max_rows: int | None = 3000,
    categorical: ColumnSelector = None,
    ordinal: Mapping[Any, Sequence[Any]] | None = None,
    numeric: ColumnSelector = None,
    ignore: ColumnSelector = None,
    n_jobs: int | None = None,
    device: str = "cpu",
    random_state: Any = 0,
) -> Comparison:
    """Score imputers on hidden cells or, given a `target` column, cross-validate models.

    All methods get the same masks and folds, and everything is fitted inside the folds. A method
    that fails is reported, and the others continue. Runs are dispatched with joblib, so its
    `parallel_config` can distribute them over processes or machines.

    Parameters
    ----------
    table : table
        A pandas, polars or Arrow table, or an array.
    target : column, optional
        The column that the models predict. Without it, imputers are compared.
    methods : list or dict of estimators and names
        A method whose first step is a kernfill estimator or a ColumnTransformer gets the table;
        others get z-scores and one-hot columns. A regressor imputes by chained equations. With a
        target, an imputer is followed by an SVM.
    columns : list of columns
        The columns in which cells are hidden. By default, all used columns except the keys.
    rates : numbers
        The fractions of cells to hide: by default 0.2, or none with a target.
    mechanism : str, default "auto"
        The missingness mechanism: "mcar", "mar", "mnar", "latent", "blocks", "runs" or "own", as
        in `ampute`. "auto" is "own", which copies the table's missingness patterns, or "mcar" if
        the table has too few incomplete rows.
    group, time : column, index level, "auto" or None, default "auto"
        The keys of panels and series. They add group means and interpolation to the imputers.
        With a target, a named `group` is the default for `groups`.
    repeats : int
        The number of masks, by default 5; with a target, of cross-validation repeats, by default 2.
    cv : int, a scikit-learn splitter, or pairs of training and test rows
        The folds. By default 5.
    groups : a column, or one label per row
        A group's rows stay in one fold. Imputers are then scored on held-out groups.
    draws : int
        Rank imputers by the energy score of this many draws. A point estimate counts as one draw.
    scoring : str, optional
        With a target, a scikit-learn scorer name, such as "roc_auc". The error is then 1 minus
        that score, or the loss itself for a name that starts with ``neg_``.
    task : "classification" or "regression", optional
        By default it is inferred from the target's values.
    test : "corrected" or "paper"
        Nadeau and Bengio's t-test, or the uncorrected one-sided test and Wald interval of
        Hernández Potiomkin (2015), which overstate certainty.
    max_rows : int or None
        Longer tables are subsampled, unless `cv` fixes the rows.
    {categorical, ordinal, numeric, ignore}
    {n_jobs, device, random_state}

    Returns
    -------
    Comparison
        The methods ranked by error, with intervals and tests. Print it, or call `to_html`.

    References
    ----------
    Nadeau and Bengio (2003). Inference for the generalization error. Machine Learning 52,
    239-281.

    Examples
    --------
    >>> from sklearn.impute import KNNImputer
    >>> import kernfill as kf
    >>> table = kf.datasets.penguins()
    >>> methods = {"kernel": kf.KernelImputer(), "knn": KNNImputer()}
    >>> comparison = kf.compare(table, methods=methods, repeats=2)
    >>> comparison.winner
    'kernel'
    """
    check_choice("test", test, ["corrected", "paper"])
    if draws is not None and (target is not None or draws < 2):
        raise ValueError("draws must be 2 or more, and requires target=None: it scores imputers.")
    if scoring is not None and target is None:
        raise ValueError("scoring requires a target: it ranks models.")
    rng = create_rng(random_state)
    options: dict[str, Any] = {
        "categorical": categorical,
        "ordinal": ordinal,
        "numeric": numeric,
        "ignore": ignore,
    }
    if target is not None and group not in ("auto", None) and groups is None:
        group, groups = None, group
    X, y, groups, is_classification, options = split_target(
        split_markers(table)[0], target, groups, task, options
    )
    frame = open_frame(X)
    notes = []
    if y is not None:
        y = encode_target(y, is_classification)
    if scoring is not None:
        compute_baseline_score(scoring, y, is_classification)
    schema, values = Schema.fit(frame, **options)
    panel_index = PanelIndex.from_row_count(frame.row_count)
    if y is None or rates is not None:
        panel_index = build_panel_index(frame, schema, values, group, time, options["numeric"])
        notes.append(panel_index.describe_keys())
    if max_rows and frame.row_count > max_rows and isinstance(cv, Integral):
        rows, sample_description = sample_rows(panel_index, max_rows, rng)
        notes.append(
            f"The comparison used {len(rows):,} {sample_description} of {frame.row_count:,}. "
            "Set max_rows or --max-rows to change that."
        )
        X = frame.select_subset(rows, range(len(frame.names)))
        frame, panel_index = open_frame(X), panel_index.select_rows(rows)
        y, groups = (None if array is None else array[rows] for array in (y, groups))
        schema, values = Schema.fit(frame, **options)
    notes += _describe_columns(schema, values, panel_index)
    # Masking and splitting make categories rarer, so type inference could see identifiers in them.
    high_cardinality_columns = [
        c.name
        for c in schema.columns
        if c.column_type == "category" and len(c.levels) >= HIGH_CARDINALITY
    ]
    options["categorical"] = [*(options["categorical"] or []), *high_cardinality_columns] or None
    options |= {"n_jobs": n_jobs, "device": device, "group": group, "time": time}
    experiment = Experiment(
        X, schema, values, y, is_classification, groups, options, draws, panel_index, scoring
    )

    if repeats is None:
        repeats = _DEFAULT_MASK_COUNT if y is None else _DEFAULT_CV_REPEATS
    check_positive_number("repeats", repeats)
    if rates is None:
        rates = _DEFAULT_RATE if y is None else 0.0
    maskable_columns = select_maskable_columns(schema, columns, panel_index)
    if mechanism == "auto":
        mechanism = choose_default_mechanism(values, maskable_columns, columns is not None)
    splits = list(_generate_splits(experiment, cv, repeats, rng))
    trials = []
    for rate in np.atleast_1d(rates).tolist():
        if not 0 <= rate < 1 or (y is None and not rate):
            raise ValueError(f"rates must be fractions between 0 and 1, such as 0.2; got {rate}.")
        for split_index, split in enumerate(splits):
            mask = generate_mask(
                schema, values, rate, mechanism, maskable_columns, panel_index, rng
            )
            trials.append(EvaluationTrial(rate, split_index, mask, split))
    if any(trial.rate for trial in trials):
        description = MECHANISM_DESCRIPTIONS[mechanism]
        notes.insert(0, f"Cells were hidden {description} (mechanism {mechanism!r}).")

    if y is None:
        estimators = resolve_imputers(methods, bool(draws), panel_index)
    else:
        estimators = resolve_models(methods, is_classification)
    runs = _run_trials(experiment, estimators, trials)
    return Comparison(experiment, runs, test == "corrected", [note for note in notes if note])


def _describe_columns(schema: Schema, values: Floats, panel_index: PanelIndex) -> Iterator[str]:
    """Yield the notes on suspected sentinels and on unused columns."""
    private_columns = find_private_columns(schema, panel_index.group_name)
    suspects = find_suspected_sentinels(schema.columns, values)
    yield format_sentinel_hint([s for s in suspects if s.column not in private_columns])
    unused_names = [c.name for c in schema.columns if not c.is_used and c.column_type != "ignored"]
    if unused_names:
        names = format_items(unused_names, 20)
        yield f"Not used: {names}. To use one, declare it categorical or numeric."


def _generate_splits(
    experiment: Experiment, cv: Any, repeats: int, rng: np.random.Generator
) -> Iterator[Split]:
    rows = np.arange(len(experiment.values))
    y, groups = experiment.y, experiment.groups
    if not isinstance(cv, Integral):
        splits = cv.split(experiment.values, y, groups) if hasattr(cv, "split") else cv
        yield from ((rows[train], rows[test]) for train, test in splits)
    elif y is None and groups is None:
        yield from [(rows, rows)] * repeats
    else:
        # Without a target, `repeats` counts masks, and each fold has its own mask.
        seed_count = math.ceil(repeats / int(cv)) if y is None else repeats
        targets = rows if y is None else y
        for seed in rng.integers(2**31, size=seed_count).tolist():
            yield from make_folds(targets, experiment.is_classification, int(cv), groups, seed)


def _run_trials(
    experiment: Experiment, estimators: Mapping[str, Any], trials: Sequence[EvaluationTrial]
) -> list[MethodRun]:
    jobs = [(name, trial) for trial in trials for name in estimators]
    results = Parallel(return_as="generator")(
        delayed(experiment.run_trial)(estimators[name], trial) for name, trial in jobs
    )
    results = progress.track_progress(results, len(jobs), "Comparing")
    return [MethodRun(*job, result) for job, result in zip(jobs, results, strict=True)]
