"""Fixed tables, masks and peers for dependent rows: time series, panel and clustered data.

    for case in iter_cases():
        imputed = impute(case.table, group=case.group, time=case.time)
        print(case.name, compute_error(case, imputed))

`python dependent_suite.py DATA_DIRECTORY OUT.json PEER...` adds the peers' errors to a JSON file.
"""

from __future__ import annotations

import json
import sys
import time
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import run_peers
import suites

DATA_DIRECTORY = Path(__file__).parent / "data" / "dependent"
MISSING_RATE = 0.2
MAX_MEAN_GAP_LENGTH = 24


@dataclass(frozen=True)
class DependentCase:
    name: str  # ends in "/cells" or "/runs"
    table: pd.DataFrame  # the complete group and time columns, then the masked columns
    group: str | None
    time: str | None
    value_case: suites.ImputationCase  # without the group and time columns


def iter_cases(directory: Path = DATA_DIRECTORY, seed: int = 0) -> Iterator[DependentCase]:
    """Yield each table with 20% masked: individual cells and, if it has a time column, gaps."""
    for name, entry in json.loads((directory / "manifest.json").read_text("utf-8")).items():
        group, time_column = entry["group"], entry["time"]
        keys = [key for key in (group, time_column) if key]
        categorical = entry["categorical"] + ([group] if group else [])
        dtypes = dict.fromkeys(categorical, "category")
        path = directory / entry["file"]
        table = pd.read_csv(path, dtype=dtypes, keep_default_na=False, na_values=[""])
        if entry["dated"]:
            table[time_column] = pd.to_datetime(table[time_column])
        table = table.sort_values(keys, kind="stable", ignore_index=True)
        truth = table.drop(columns=keys)
        truth = truth.astype({column: "float64" for column in truth if column not in categorical})
        series_length = len(table) / (table[group].nunique() if group else 1)
        for pattern in ("cells", "runs") if time_column else ("cells",):
            case_name = f"{name}/{pattern}"
            rng = np.random.default_rng([zlib.crc32(case_name.encode()), seed])
            if pattern == "cells":
                holdout_mask = rng.random(truth.shape) < MISSING_RATE
            else:
                mean_length = np.clip(series_length / 20, 3, MAX_MEAN_GAP_LENGTH)
                holdout_mask = sample_gap_mask(truth.shape, mean_length, rng)
            holdout_mask &= truth.notna().to_numpy()
            masked = truth.mask(holdout_mask)
            value_case = suites.ImputationCase(case_name, truth, masked, holdout_mask)
            yield DependentCase(case_name, table[keys].join(masked), group, time_column, value_case)


def sample_gap_mask(
    shape: tuple[int, int], mean_length: float, rng: np.random.Generator
) -> np.ndarray:
    """Sample gaps from a two-state Markov chain per column, with a mean rate of `MISSING_RATE`."""
    stop_probability = 1 / mean_length
    start_probability = MISSING_RATE / (1 - MISSING_RATE) / mean_length
    uniforms = rng.random(shape)
    missing_mask = np.empty(shape, bool)
    missing_mask[0] = uniforms[0] < MISSING_RATE
    for row in range(1, shape[0]):
        gap_continues = uniforms[row] > stop_probability
        gap_starts = uniforms[row] < start_probability
        missing_mask[row] = np.where(missing_mask[row - 1], gap_continues, gap_starts)
    return missing_mask


def compute_error(case: DependentCase, imputed: pd.DataFrame) -> float:
    """Return `suites.compute_error`: 0 is exact, and 1 is global mean and mode imputation."""
    return suites.compute_error(case.value_case, imputed[case.value_case.truth.columns])


def get_group_codes(case: DependentCase) -> np.ndarray:
    return np.array(case.table[case.group].cat.codes if case.group else np.zeros(len(case.table)))


def compute_scaled_times(case: DependentCase) -> np.ndarray:
    times = pd.to_numeric(case.table[case.time]).to_numpy(float)
    return (times - times.min()) / np.ptp(times)


def build_lag_features(case: DependentCase, column: np.ndarray) -> np.ndarray:
    """Return each row's leave-one-out group mean and, with a time column, its lag and lead."""
    values = pd.Series(column)
    by_group = values.groupby(get_group_codes(case))
    other_counts = (by_group.transform("count") - values.notna()).replace(0, np.nan)
    mean = ((by_group.transform("sum") - values.fillna(0)) / other_counts).fillna(values.mean())
    if not case.time:
        return mean.to_numpy()[:, None]
    lag, lead = by_group.shift(1), by_group.shift(-1)
    return np.column_stack([mean, lag.fillna(lead).fillna(mean), lead.fillna(lag).fillna(mean)])


def impute_group_means(case: DependentCase) -> pd.DataFrame:
    def fill_missing(values: pd.Series) -> pd.Series:
        if values.isna().all():
            return values
        return values.fillna(values.mode().iloc[0] if values.dtype == "category" else values.mean())

    group_codes = get_group_codes(case)
    return case.value_case.masked.apply(
        lambda values: fill_missing(values.groupby(group_codes).transform(fill_missing))
    )


def interpolate_within_groups(case: DependentCase) -> pd.DataFrame:
    """Interpolate numbers linearly, and carry categories forward, within each group."""
    imputed = impute_group_means(case)
    if not case.time:
        return imputed
    times, group = compute_scaled_times(case), get_group_codes(case)
    for name, values in case.value_case.masked.items():
        if values.dtype == "category":
            carried = values.groupby(group).ffill().groupby(group).bfill()
            imputed[name] = carried.fillna(imputed[name])
            continue
        interpolated = np.array(imputed[name])
        observed_mask = values.notna().to_numpy()
        for rows in pd.Series(group).groupby(group).indices.values():
            observed_rows, missing_rows = rows[observed_mask[rows]], rows[~observed_mask[rows]]
            if len(observed_rows):
                interpolated[missing_rows] = np.interp(
                    times[missing_rows], times[observed_rows], interpolated[observed_rows]
                )
        imputed[name] = interpolated
    return imputed


def impute_with_lags(case: DependentCase, make_model, iteration_count: int) -> pd.DataFrame:
    """Run chained regressions on the other columns and all lag features, from an interpolation."""
    masked, imputed = case.value_case.masked, interpolate_within_groups(case)
    blocks = {
        name: np.array(pd.get_dummies(imputed[name]), float)
        if imputed[name].dtype == "category"
        else ((imputed[name] - masked[name].mean()) / masked[name].std()).to_numpy()[:, None].copy()
        for name in imputed
    }

    def build_features(name: str) -> np.ndarray:
        return np.hstack([build_lag_features(case, column) for column in blocks[name].T])

    lag_features = {name: build_features(name) for name in blocks}
    time_features = [compute_scaled_times(case)[:, None]] if case.time else []
    for _ in range(iteration_count):
        for name in masked.columns[masked.isna().any()]:
            missing_mask = masked[name].isna().to_numpy()
            inputs = [block for other, block in blocks.items() if other != name]
            X = np.hstack([*inputs, *lag_features.values(), *time_features])
            model = make_model().fit(X[~missing_mask], blocks[name][~missing_mask])
            predictions = model.predict(X[missing_mask])
            blocks[name][missing_mask] = predictions.reshape(missing_mask.sum(), -1)
            lag_features[name] = build_features(name)
    for name, block in blocks.items():
        predicted = (
            masked[name].cat.categories[block.argmax(axis=1)]
            if masked[name].dtype == "category"
            else block[:, 0] * masked[name].std() + masked[name].mean()
        )
        imputed[name] = masked[name].fillna(pd.Series(predicted))
    return imputed


def impute_with_lagged_ridge(case: DependentCase) -> pd.DataFrame:
    """Impute by ridge regression on lags, leads and group means, the inputs used with Amelia."""
    from sklearn.linear_model import Ridge

    return impute_with_lags(case, Ridge, iteration_count=10)


def impute_with_lagged_forest(case: DependentCase) -> pd.DataFrame:
    """Impute by chained forests, as missForest does, on lags, leads and group means."""
    from sklearn.ensemble import ExtraTreesRegressor

    make_model = partial(ExtraTreesRegressor, 50, max_features=0.33, random_state=0)
    return impute_with_lags(case, make_model, iteration_count=3)


def impute_with_missforest(case: DependentCase) -> pd.DataFrame:
    """Run R's missForest, with the group as a factor and the time as a number."""
    numeric_time = {case.time: compute_scaled_times(case)} if case.time else {}
    return run_peers.impute_with_missforest(case.table.assign(**numeric_time))


# The keys are the names on the command line and in the stored results.
PEERS = {
    "group_mean": impute_group_means,
    "interpolate": interpolate_within_groups,
    "lagged_ridge": impute_with_lagged_ridge,
    "lagged_forest": impute_with_lagged_forest,
    "missforest": impute_with_missforest,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    output_path = Path(sys.argv[2])
    for peer in sys.argv[3:]:
        for case in iter_cases(Path(sys.argv[1])):
            if peer in run_peers.read_results(output_path).get(case.name, {}):
                continue
            start = time.process_time()
            imputed = PEERS[peer](case)
            seconds = imputed.attrs.get("seconds", time.process_time() - start)
            results = run_peers.read_results(output_path)
            results.setdefault(case.name, {})[peer] = {
                "error": round(compute_error(case, imputed), 4),
                "seconds": round(seconds, 2),
            }
            output_path.write_text(json.dumps(results, indent=1) + "\n")
