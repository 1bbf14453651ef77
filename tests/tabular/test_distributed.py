"""Dask frames give the same results as pandas frames."""

import gc
import os
import signal

import joblib
import numpy as np
import pandas as pd
import pytest
from conftest import assert_same_imputations, generate_mixed_table, mask_at_random
from polars.testing import assert_frame_equal
from sklearn import config_context

import kernfill as kf
from kernfill.kernels import KernelFeatures
from kernfill.tabular import distributed

dd = pytest.importorskip("dask.dataframe")
TRUTH = generate_mixed_table(600)
X = mask_at_random(TRUTH)


@pytest.mark.parametrize("partition_count", [1, 7])
def test_dask_results_equal_pandas_results(imputer, partition_count):
    lazy = dd.from_pandas(X, partition_count)
    assert_same_imputations(imputer.transform(lazy).compute(), imputer.transform(X))
    numbered = lazy.assign(k=lazy.index)
    tail = numbered[numbered["k"] > 500].drop(columns="k")
    assert_same_imputations(imputer.transform(tail).compute(), imputer.transform(X[501:]))
    svc = kf.SVC().fit(lazy, dd.from_pandas(TRUTH["level"], partition_count))
    expected = kf.SVC().fit(X, TRUTH["level"]).predict(X)
    assert svc.predict(lazy).compute().tolist() == expected.tolist()
    np.testing.assert_allclose(svc.predict_proba(lazy).compute(), svc.predict_proba(X))
    features = KernelFeatures(n_components=5).fit(lazy)
    np.testing.assert_allclose(features.transform(lazy).compute(), features.transform(X))


def test_fit_samples_every_partition(monkeypatch):
    monkeypatch.setattr("kernfill.tabular.distributed.MAX_COLLECTED_ROWS", 200)
    lazy = dd.from_pandas(X.assign(position=np.arange(600.0)), 6)
    imputer = kf.KernelImputer()
    assert imputer.fit_transform(lazy).compute().notna().all(axis=None)
    assert imputer.rows_held_ < 250 and imputer.schema_.columns[-1].high > 550


@pytest.fixture
def csv_frame(tmp_path):
    """A Dask frame of CSV files of unequal length, one empty. Each partition's index restarts."""
    table = X[["a", "b"]][:120].assign(target=TRUTH["a"] + TRUTH["b"], weight=np.arange(120) % 3)
    table["subject"] = np.arange(120) // 4
    for file_index, (start, end) in enumerate([(0, 50), (50, 50), (50, 61), (61, 120)]):
        table[start:end].to_csv(tmp_path / f"{file_index}.csv", index=False)
    return dd.read_csv(tmp_path / "*.csv")


REPARTITIONS = {
    "derived": lambda collection: collection,
    "persisted": lambda collection: collection.persist(),
    "one partition": lambda collection: collection.repartition(npartitions=1),
    "other boundaries": lambda collection: dd.from_pandas(
        collection.compute().reset_index(drop=True), 4
    ),
}


@pytest.mark.parametrize("name", [*REPARTITIONS, "array"])
def test_targets_weights_and_groups_are_aligned_by_position(csv_frame, name):
    repartition = REPARTITIONS.get(name, lambda series: series.to_dask_array())
    features, local = csv_frame[["a", "b"]].persist(), csv_frame.compute()
    aligned = [repartition(csv_frame[column]) for column in ("target", "weight", "subject")]
    for estimator, convert in ((kf.SVR, lambda y: y), (kf.SVC, lambda y: y > 0)):
        model = estimator("rbf", C=1, gamma=0.3).fit(features, convert(aligned[0]), *aligned[1:])
        arguments = local[["a", "b"]], convert(local["target"]), local["weight"]
        expected = estimator("rbf", C=1, gamma=0.3).fit(*arguments, local["subject"])
        np.testing.assert_allclose(model.dual_coef_, expected.dual_coef_)
        score = model.score(features, convert(aligned[0]), aligned[1])
        assert score == pytest.approx(expected.score(*arguments))


@pytest.mark.filterwarnings("ignore:Training on about")
@pytest.mark.parametrize("source", ["shuffled", "parquet"])
def test_sampled_rows_stay_aligned_with_targets(csv_frame, source, tmp_path, monkeypatch):
    monkeypatch.setattr("kernfill.tabular.distributed.MAX_COLLECTED_ROWS", 60)
    table = csv_frame.assign(copy=csv_frame["target"])
    if source == "parquet":  # Dask merges partitions according to the columns that are read.
        table.to_parquet(tmp_path / "table")
    lazy = dd.read_parquet(tmp_path / "table") if source == "parquet" else table.shuffle("subject")
    features, y = distributed.collect_sample(lazy.drop(columns="target"), lazy["target"])
    assert 50 < len(y) < 70 and features["copy"].tolist() == y.tolist()
    model = kf.SVR("linear", C=1).fit(features[["copy"]], y)
    assert model.score(lazy.drop(columns="target"), lazy["target"]) > 0.95


def test_collections_of_different_lengths_are_rejected(csv_frame):
    with pytest.raises(ValueError, match=r"X has 120 rows, but .* have \[80\]"):
        kf.SVR().fit(csv_frame[["a", "b"]], csv_frame["target"][csv_frame["weight"] > 0])


@pytest.mark.parametrize("name", REPARTITIONS)
def test_where_is_aligned_by_position(csv_frame, name):
    features = csv_frame[["a", "b"]]
    where = features.isna().assign(a=csv_frame["weight"] > 0)
    imputer = kf.MixtureKernelImputer().fit(features)
    expected = imputer.transform(features.compute(), where.compute())
    result = imputer.transform(features, REPARTITIONS[name](where))
    pd.testing.assert_frame_equal(result.compute(), expected)


def test_set_output_preserves_index_and_dtypes():
    table = X[:60].set_axis(pd.date_range("2024", periods=60, name="day"))
    lazy, imputer = dd.from_pandas(table, 3), kf.MixtureKernelImputer().fit(table)
    expected = imputer.transform(table)
    with config_context(transform_output="pandas"):
        pd.testing.assert_frame_equal(imputer.transform(lazy), expected, check_freq=False)
        assert KernelFeatures(n_components=3).fit_transform(lazy).index.equals(table.index)
    result = imputer.set_output(transform="polars").transform(lazy)
    assert_frame_equal(result, imputer.transform(table))


@pytest.mark.slow
def test_cluster_results_are_unchanged_by_worker_failure(imputer):
    from distributed import Client, LocalCluster, as_completed, futures_of

    table = pd.concat([X] * 30, ignore_index=True)
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        lazy = imputer.transform(dd.from_pandas(table, 40))
        assert sum("KernelImputer" in str(key) for key in lazy.optimize().dask) == 1
        worker_pid = next(iter(client.run(os.getpid).values()))
        running = lazy.persist()
        next(iter(as_completed(futures_of(running))))
        os.kill(worker_pid, getattr(signal, "SIGKILL", signal.SIGTERM))  # Windows has no SIGKILL.
        assert_same_imputations(running.compute(), imputer.transform(table))
        client.wait_for_workers(2)
        partitioned = dd.from_pandas(X, 4)
        masked = imputer.transform(
            partitioned, partitioned.isna().repartition(npartitions=3).persist()
        )
        gc.collect()  # Only `masked` now refers to the persisted `where`.
        assert_same_imputations(masked.compute(), imputer.transform(X))
        with joblib.parallel_config("dask"):
            remote = kf.compare(X, methods=["kernfill", "knn"], repeats=2)
    local = kf.compare(X, methods=["kernfill", "knn"], repeats=2)
    np.testing.assert_allclose(remote.runs["error"], local.runs["error"])
