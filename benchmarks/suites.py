"""Benchmark suites: fixed tables, masks, folds and metrics that all methods are evaluated on.

    for case in iter_cases("impute"):                      # or "large"
        print(case.name, compute_error(case, impute(case.masked)))
        print(case.name, compute_energy_score(case, sample_five_imputations(case.masked)))
    for task in iter_tasks("classification"):              # or "regression"
        print(task.name, compute_loss(task, MyClassifier()))

`peers/` stores the peers' results on the default cases, which `run_peers.py` computes.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.base import BaseEstimator, clone

DATA_DIRECTORY = Path(__file__).parent / "data"
IMPUTE_SUITE_ROWS = 3000
TASK_ROWS = 1000
TASK_FOLDS = 4


@dataclass(frozen=True)
class ImputationCase:
    name: str
    truth: pd.DataFrame  # float64 and category columns
    masked: pd.DataFrame  # `truth` with NaN at `holdout_mask`
    holdout_mask: np.ndarray  # True where an observed value was masked

    def select_rows(self, rows: slice) -> ImputationCase:
        return ImputationCase(
            self.name, self.truth[rows], self.masked[rows], self.holdout_mask[rows]
        )


@dataclass(frozen=True)
class CrossValidationTask:
    name: str  # ends in "+30" if 30% of the cells were masked; otherwise the table is incomplete
    X: pd.DataFrame
    y: np.ndarray


def load_manifest(directory: Path = DATA_DIRECTORY) -> dict[str, dict]:
    return json.loads((directory / "manifest.json").read_text())


def load_table(name: str, directory: Path = DATA_DIRECTORY) -> pd.DataFrame:
    """Load one table, with categorical columns as `category` and the others as float64."""
    entry = load_manifest(directory)[name]
    text_dtypes = dict.fromkeys(entry["categorical"], str)
    path = directory / entry["file"]
    table = pd.read_csv(path, dtype=text_dtypes, keep_default_na=False, na_values=[""])
    return table.astype({c: "category" if c in text_dtypes else "float64" for c in table})


def iter_cases(
    suite: str,
    directory: Path = DATA_DIRECTORY,
    rate: float = 0.2,
    seed: int = 0,
    mechanism: str = "mcar",
    noise_column_count: int = 0,
) -> Iterator[ImputationCase]:
    """Yield each table of `suite`, shuffled, with a fraction `rate` of its cells masked.

    With `mechanism="mar"`, the first column stays complete, and a row's missing rate increases with
    its value. With "blocks", correlated columns are missing together. `noise_column_count` complete
    columns of standard normal values are appended.
    """
    for name, entry in load_manifest(directory).items():
        if suite not in entry["suites"]:
            continue
        rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
        truth = load_table(name, directory)
        order = rng.permutation(len(truth))[: IMPUTE_SUITE_ROWS if suite == "impute" else None]
        truth = truth.iloc[order].reset_index(drop=True)
        truth = truth.loc[:, truth.nunique() > 1]
        probability = np.full(truth.shape, rate)
        if mechanism == "mar":
            driver = pd.Series(pd.factorize(truth.iloc[:, 0], sort=True)[0])
            probability *= 2 * driver.rank(pct=True).to_numpy()[:, None]
            probability[:, 0] = 0
        uniforms = rng.random(truth.shape)
        if mechanism == "blocks":
            uniforms = uniforms[:, cluster_columns(truth)]
        holdout_mask = (uniforms < probability) & truth.notna().to_numpy()
        noise = {f"noise{k}": rng.normal(size=len(truth)) for k in range(noise_column_count)}
        truth = truth.assign(**noise)
        holdout_mask = np.pad(holdout_mask, ((0, 0), (0, noise_column_count)))
        yield ImputationCase(name, truth, truth.mask(holdout_mask), holdout_mask)


def cluster_columns(table: pd.DataFrame) -> np.ndarray:
    """Return each column's block index, by correlation clustering into max(3, d // 3) blocks."""
    codes = table.apply(lambda c: c.cat.codes if c.dtype == "category" else c)
    distances = 1 - codes.corr("spearman").abs().fillna(0).to_numpy()
    tree = linkage(distances[np.triu_indices(len(distances), 1)], "complete")
    return fcluster(tree, max(3, len(distances) // 3), "maxclust") - 1


def encode_rows(case: ImputationCase, imputed: pd.DataFrame) -> np.ndarray:
    """Validate `imputed`, and encode it as standardised numbers and one-hot categories."""
    if not (imputed.columns.equals(case.truth.columns) and imputed.index.equals(case.truth.index)):
        raise ValueError(f"{case.name}: imputation changed the index or the columns")
    blocks = []
    for j, (column, truth) in enumerate(case.truth.items()):
        observed_mask = case.masked[column].notna().to_numpy()
        if isinstance(truth.dtype, pd.CategoricalDtype):
            predicted = imputed[column].astype(str).to_numpy()
            block = predicted[:, None] == truth.cat.categories.astype(str).to_numpy()
            is_valid = block.any(axis=1)
            is_unchanged = predicted == truth.astype(str).to_numpy()
        else:
            block = (imputed[column].to_numpy(float) - truth.mean()) / truth.std()
            is_valid = np.isfinite(block)
            is_unchanged = np.isclose(imputed[column], truth)
        if not (is_valid[case.holdout_mask[:, j]].all() and is_unchanged[observed_mask].all()):
            raise ValueError(
                f"{case.name}: {column!r} has an invalid imputed value or a changed observed value"
            )
        blocks.append(block)
    return np.column_stack(blocks).astype(float)


def compute_error(case: ImputationCase, imputed: pd.DataFrame) -> float:
    """Return the error on the masked cells: 0 is exact, and 1 is mean and mode imputation.

    Numeric columns contribute their pooled RMSE in standard deviations, and categorical columns
    their error rate. The two terms are weighted by their column counts.
    """
    encode_rows(case, imputed)
    losses: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
    for j, column in enumerate(case.truth):
        rows = case.holdout_mask[:, j]
        if not rows.any():
            continue
        truth, predicted = case.truth[column][rows], imputed[column][rows]
        masked_column = case.masked[column]
        if isinstance(truth.dtype, pd.CategoricalDtype):
            categories = truth.astype(str).to_numpy()
            error_count = (predicted.astype(str).to_numpy() != categories).sum()
            baseline_count = (categories != str(masked_column.mode()[0])).sum()
            losses[False].append((error_count, baseline_count))
        else:
            variance = case.truth[column].var()
            squared_error = ((predicted.to_numpy(float) - truth.to_numpy()) ** 2).sum()
            baseline_error = ((masked_column.mean() - truth) ** 2).sum()
            losses[True].append((squared_error / variance, baseline_error / variance))
    total = 0.0
    for is_numeric, pairs in losses.items():
        if pairs:
            loss, baseline = np.sum(pairs, axis=0)
            total += len(pairs) * (loss / baseline) ** (0.5 if is_numeric else 1.0)
    return float(total / case.holdout_mask.any(axis=0).sum())


def compute_energy_score(case: ImputationCase, draws: Sequence[pd.DataFrame]) -> float:
    """Return the energy score of two or more draws, averaged over the rows with masked cells.

    The score is proper: its expectation is lowest for draws from the true distribution of a row's
    missing values given its observed values. Rows that are incomplete in `truth` are excluded.
    """
    rows = case.holdout_mask.any(axis=1) & case.truth.notna().all(axis=1).to_numpy()
    truth = encode_rows(case, case.truth)[rows]
    encoded_draws = [encode_rows(case, table)[rows] for table in draws]
    distance_to_truth = np.mean([np.linalg.norm(a - truth, axis=1) for a in encoded_draws])
    pairs = combinations(encoded_draws, 2)
    pairwise_distance = np.mean([np.linalg.norm(a - b, axis=1) for a, b in pairs])
    return float(distance_to_truth - pairwise_distance / 2)


def iter_tasks(
    task_type: str, directory: Path = DATA_DIRECTORY, seed: int = 0
) -> Iterator[CrossValidationTask]:
    """Yield shuffled tables with a target, with 30% masked unless in the "incomplete" suite."""
    for name, entry in load_manifest(directory).items():
        if entry["task"] != task_type or "large" in entry["suites"]:
            continue
        rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
        table = load_table(name, directory)
        table = table.iloc[rng.permutation(len(table))[:TASK_ROWS]].reset_index(drop=True)
        y = table.pop(entry["target"]).to_numpy(float if task_type == "regression" else str)
        if "incomplete" in entry["suites"]:
            yield CrossValidationTask(name, table, y)
        else:
            yield CrossValidationTask(f"{name}+30", table.mask(rng.random(table.shape) < 0.3), y)


def compute_loss(task: CrossValidationTask, model: BaseEstimator) -> float:
    """Return the cross-validated error rate, or RMSE in standard deviations. Tuning is nested."""
    predicted = np.empty_like(task.y)
    for fold in range(TASK_FOLDS):
        test = np.arange(len(task.y)) % TASK_FOLDS == fold
        predicted[test] = clone(model).fit(task.X[~test], task.y[~test]).predict(task.X[test])
    if task.y.dtype == float:
        return float(np.sqrt(np.mean((predicted - task.y) ** 2)) / task.y.std())
    return float(np.mean(predicted != task.y))
