"""Selection of C and the kernel's hyperparameters by cross-validation.

All folds, pairs of classes and values of C share one kernel matrix for each kernel setting. The
search uses a stratified sample of a long table, and a subset of very many classes. Hyperparameters
are tuned one at a time, starting from the kernel's defaults.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices
from kernfill.backend.grams import Gram
from kernfill.backend.threads import parallel_map
from kernfill.kernels.base import KernelFunction
from kernfill.solvers.cross_validation import cross_validate_path
from kernfill.svm.boosting_offset import ScoreCombiner
from kernfill.svm.calibration import compute_brier_loss
from kernfill.svm.holdout import MAX_UNSAMPLED_ROWS, HeldOutScores
from kernfill.svm.problems import TrainingTask
from kernfill.tabular.results import ResultTable

# No measurement of these values is on record.
_MAX_SAMPLE_ROWS = 4000  # Of a long table the search samples half the rows, up to this many.
_MAX_FIVE_FOLD_ROWS = 1000  # Longer samples get three folds.
_MAX_SCORES = 2**22  # pairs × rows
_MAX_CLASSES = 100  # searched for all classes; at five rows each, within `_MAX_SCORES`
_C_PATH = 0.3 * 3.3 ** np.arange(6)  # for a unit kernel diagonal and unit weights
_BOOSTED_C_PATH = 0.1 * 3.3 ** np.arange(4)  # The trees leave smaller residuals to fit.
_MIN_GAIN = 0.004  # relative reduction in loss that is needed to replace a simpler setting

KernelSettings = dict[str, float]
SearchGrid = dict[str, list[float]]


class SearchResult(NamedTuple):
    """The selected hyperparameters, and the kernel function that has them."""

    function: KernelFunction
    embedded: Floats  # all training rows, embedded by `function`
    settings: KernelSettings
    C: float
    trial_table: ResultTable | None  # None if no hyperparameter was searched
    held_out: HeldOutScores  # out of fold; empty without cross-validation


class SearchTrial(NamedTuple):
    """The cross-validation result of one kernel setting, at its best C."""

    settings: KernelSettings
    C: float
    loss: float
    scores: Floats  # out of fold, of shape (pairs, rows)


@dataclass(frozen=True)
class SearchFolds:
    """The rows that the search uses, sorted by fold."""

    row_indices: Indices
    fold_boundaries: Indices
    task: TrainingTask
    sample_fraction: float  # of the rows of the searched classes

    @classmethod
    def from_task(cls, task: TrainingTask) -> "SearchFolds":
        eligible_indices, task = task.take_first_classes(_MAX_CLASSES)
        row_count = len(task.targets)
        sample_size = min(
            np.clip(row_count // 2, MAX_UNSAMPLED_ROWS, _MAX_SAMPLE_ROWS),
            max(_MAX_SCORES // task.pair_count, 5 * task.class_count),
        )
        rows = task.sample_rows(sample_size)
        folds = task.take(rows).assign_folds(5 if len(rows) <= _MAX_FIVE_FOLD_ROWS else 3)
        rows = rows[np.argsort(folds, kind="stable")]
        boundaries = np.cumsum([0, *np.bincount(folds)], dtype=np.intp)
        return cls(eligible_indices[rows], boundaries, task.take(rows), len(rows) / row_count)

    def run_trial(self, settings: KernelSettings, gram: Gram, C: float | None) -> SearchTrial:
        """Cross-validate `gram`, the kernel of these rows, at `C` or else along a path of C."""
        task = self.task
        unit_path = _C_PATH if task.tree_scores is None else _BOOSTED_C_PATH
        max_coefficient = (C or unit_path[-1]) * task.weights.max()
        K = gram.try_float32(0.3 / max_coefficient).build_row_cache(lazy=False)
        scale = max(1.0, float(K.diagonal.mean())) * task.weights.mean()
        C_path = np.array([C], float) if C else unit_path / scale
        problems = list(task.iterate_problems())
        scores = np.empty((len(problems), len(C_path), len(self.row_indices)), np.float32)
        # One or two problems are split by fold instead, so that all threads have work.
        splits = [self.fold_boundaries]
        if len(problems) <= 2:
            fold_count = len(self.fold_boundaries) - 1
            splits = [self.fold_boundaries[fold : fold + 2] for fold in range(fold_count)]

        def run_job(job: tuple[int, Indices]) -> None:
            pair, boundaries = job
            cross_validate_path(K, *problems[pair], boundaries, C_path, scores[pair])

        parallel_map(run_job, list(product(range(len(problems)), splits)))
        losses = np.array([self._compute_loss(scores[:, step]) for step in range(len(C_path))])
        step = int(np.argmax(losses <= losses.min() * (1 + _MIN_GAIN)))
        best_scores = scores[:, step].copy()
        return SearchTrial(settings, float(C_path[step]), float(losses.min()), best_scores)

    def _compute_loss(self, scores: Floats) -> float:
        if self.task.tree_scores is not None:
            scores = ScoreCombiner.fit(scores, self.task).combine_scores(scores, self.task)
        if self.task.class_count:
            return compute_brier_loss(scores, self.task)
        squared_errors = np.square(scores[0] - self.task.targets)
        return float(np.average(squared_errors, weights=self.task.weights))


def tune_hyperparameters(
    function: Any,
    values: Floats,
    embedded: Floats | None,
    source_indices: Indices,
    task: TrainingTask,
    search_grid: SearchGrid,
    C: float | None,
    needs_scores: bool,
) -> SearchResult:
    """Cross-validate the fields of the kernel `function` in `search_grid`, and `C` if it is None.

    Row k of `task` is `values[source_indices[k]]`. `embedded` is the embedding of `values`, if it
    has been computed. With `needs_scores`, even fixed hyperparameters are cross-validated.
    """
    if embedded is None and (function.has_fixed_embedding or not search_grid):
        embedded = function.embed_rows(values)
    if C and not search_grid and not needs_scores:
        assert embedded is not None
        no_scores = HeldOutScores(np.empty(0), task, source_indices[:0])
        return SearchResult(function, embedded, {}, C, None, no_scores)
    if "gamma" in search_grid:
        gammas = [function.gamma * factor for factor in search_grid["gamma"]]
        search_grid = search_grid | {"gamma": gammas}
    folds = SearchFolds.from_task(task)
    indices = source_indices[folds.row_indices]

    def evaluate_settings(settings: KernelSettings) -> SearchTrial:
        candidate = replace(function, **settings) if settings else function
        sample = candidate.embed_rows(values[indices]) if embedded is None else embedded[indices]
        return folds.run_trial(settings, candidate.build_gram(sample, sample), C)

    initial_settings = {name: getattr(function, name) for name in search_grid}
    best, trials = _run_coordinate_search(evaluate_settings, initial_settings, search_grid)
    trial_table = None
    if search_grid or not C:
        trial_rows = [(*trial.settings.values(), trial.C, trial.loss) for trial in trials]
        trial_table = ResultTable.from_rows([*search_grid, "C", "loss"], trial_rows)
    if search_grid:
        function = replace(function, **best.settings)
    if embedded is None:
        embedded = function.embed_rows(values)
    # With more rows than the search used, a smaller C is as accurate and solves much faster.
    selected_C = C or best.C * float(np.sqrt(folds.sample_fraction))
    held_out = HeldOutScores(best.scores, folds.task, indices)
    return SearchResult(function, embedded, best.settings, selected_C, trial_table, held_out)


def _run_coordinate_search(
    evaluate: Callable[[KernelSettings], SearchTrial],
    start: KernelSettings,
    search_grid: Mapping[str, Sequence[float]],
) -> tuple[SearchTrial, list[SearchTrial]]:
    """Return the best trial and all trials.

    Each parameter of `search_grid` is varied in turn: upwards from `start` while the loss falls,
    and downwards if that gave no better trial.
    """
    best = evaluate(start)
    trials = [best]
    for name, values in search_grid.items():
        origin = best
        start_index = int(np.argmin(np.abs(np.subtract(values, start[name]))))
        for candidates in (values[start_index + 1 :], values[:start_index][::-1]):
            if best is not origin:
                break
            previous = origin
            for value in candidates:
                trial = evaluate(origin.settings | {name: value})
                trials.append(trial)
                if trial.loss < best.loss * (1 - _MIN_GAIN):
                    best = trial
                if trial.loss > previous.loss * (1 - _MIN_GAIN / 4):
                    break
                previous = trial
    return best, trials
