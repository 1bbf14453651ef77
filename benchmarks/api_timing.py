"""Run time of each public function and command against its fastest peer, on synthetic tables.

usage: api_timing.py [--quick] [start] [rows] [jobs]    --quick stops at 10,000 rows.

No default was tuned on these tables. Each entry is kernfill's slowest case relative to the peer,
among numeric, mixed and all-categorical tables in pandas, polars and NumPy. Peers are given an
encoded matrix, and are skipped where they would take minutes.
"""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from common import print_header, print_row, time_call
from scale import make_synthetic_case, measure_time_and_memory
from sklearn import svm
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kernfill as kf
from kernfill import kernels

ROW_COUNTS = (100, 1000, 10_000, 100_000)[: 3 if "--quick" in sys.argv else 4]
CATEGORICAL_COUNTS = {"numeric": 0, "mixed": 4, "categorical": 12}
PENGUINS_PATH = Path(kf.__file__).parent / "datasets" / "penguins.csv"


def time_python(*command, repeats=5, **environment):
    def run_command():
        env = os.environ | environment
        subprocess.run([sys.executable, *command], check=True, capture_output=True, env=env)

    return time_call(run_command, repeats=repeats)[1]


def time_start_up():
    import_seconds = time_python("-c", "import sklearn.impute, pandas")
    title = f"Start-up time; importing sklearn.impute and pandas takes {import_seconds:.2f} s"
    print_header(title, "command", "seconds", "time / import time")
    impute_command = "-m", "kernfill", "impute", PENGUINS_PATH
    with tempfile.TemporaryDirectory() as cache_directory:
        cold_seconds = time_python(*impute_command, repeats=1, NUMBA_CACHE_DIR=cache_directory)
        warm_seconds = time_python(*impute_command, NUMBA_CACHE_DIR=cache_directory)
    for name, seconds in [
        ("--help", time_python("-m", "kernfill", "--help")),
        ("impute, first run", cold_seconds),
        ("impute", warm_seconds),
    ]:
        print_row(name, f"{seconds:.2f}", f"{seconds / import_seconds:.2f}")


def build_inputs(row_count, table_type):
    """Return the table in each library's format, the peers' encoded matrix, and a target."""
    case = make_synthetic_case(row_count, 13, CATEGORICAL_COUNTS[table_type], 4, seed=row_count)
    X, y = case.masked.iloc[:, :-1], case.truth.iloc[:, -1].to_numpy()
    encoded_columns = [
        pd.get_dummies(column, dtype=float).mask(column.isna())
        if column.dtype == "category"
        else column
        for _, column in X.items()
    ]
    tables = {"pandas": X, "polars": pl.from_pandas(X), "NumPy": X.to_numpy()}
    return tables, pd.concat(encoded_columns, axis=1).to_numpy(), y


def make_peer_pipeline(model):
    return make_pipeline(SimpleImputer(), StandardScaler(), model)


def time_single_row():
    title = "Latency for one row in milliseconds, after fitting on 1,000 rows"
    print_header(title, "call", "pandas", "polars", "NumPy", "peer")
    for table_type in CATEGORICAL_COUNTS:
        tables, matrix, y = build_inputs(1000, table_type)
        row = int(np.argmax(tables["pandas"].isna().sum(axis=1) == 3))
        for estimator, peer, method in [
            (kf.KernelImputer(), IterativeImputer(), "transform"),
            (kf.SVC(), make_peer_pipeline(svm.SVC()), "predict"),
        ]:
            pairs = [*((estimator, X) for X in tables.values()), (peer, pd.DataFrame(matrix))]
            times = [
                time_call(getattr(model.fit(X, y > 0), method), X[row : row + 1], repeats=51)[1]
                for model, X in pairs
            ]
            print_row(f"{method}, {table_type}", *(f"{1000 * seconds:.2f}" for seconds in times))


def make_method_setup(make_estimator, method):
    """Return a setup function that fits the estimator, so that only `method` is timed."""
    return lambda X, y: partial(getattr(make_estimator().fit(X, y > 0), method), X)


def make_call_setup(operation):
    """Return a setup function that times all of `operation(X, y)`."""
    return lambda X, y: lambda: operation(X, y)


def make_file_setup(operation):
    """Return a setup function that writes X and y to in.csv before `operation` is timed."""

    def write_input(X, y):
        if isinstance(X, np.ndarray):
            frame = pl.DataFrame(X.tolist(), orient="row", nan_to_null=True)
        else:
            frame = pl.DataFrame(X)
        frame.with_columns(y=y > 0).write_csv("in.csv")
        return operation

    return write_input


def make_command_setup(*arguments):
    return make_file_setup(lambda: time_python("-m", "kernfill", *arguments, repeats=1))


def prepare_save_and_load(X, y):
    model = kf.KernelImputer().fit(X)
    return lambda: kf.save(model, "imputer.kf") or kf.load("imputer.kf")


def sample_with_iterative_imputer(X, y):
    imputer = IterativeImputer(sample_posterior=True, max_iter=5).fit(X)
    return [imputer.transform(X) for _ in range(5)]


def make_fixed_svm(model_class):
    return model_class(C=1, gamma=0.05)


def make_peer_svc():
    return make_peer_pipeline(svm.SVC())


class Operation(NamedTuple):
    """A setup function takes (X, y), and returns the function to time, which has no arguments."""

    setup: Callable
    max_rows: int
    peer: str = ""
    peer_setup: Callable | None = None
    peer_max_rows: int = 0


MAX_ROWS = 100_000
OPERATIONS = {
    "KernelImputer.fit_transform": Operation(
        make_call_setup(kf.KernelImputer().fit_transform),
        MAX_ROWS,
        "IterativeImputer",
        make_call_setup(IterativeImputer().fit_transform),
        10_000,
    ),
    "KernelImputer.transform": Operation(
        make_method_setup(kf.KernelImputer, "transform"),
        MAX_ROWS,
        "IterativeImputer",
        make_method_setup(IterativeImputer, "transform"),
        10_000,
    ),
    "fit and 5 draws": Operation(
        make_call_setup(lambda X, y: kf.KernelImputer().fit(X).sample(X, 5)),
        10_000,
        "IterativeImputer",
        make_call_setup(sample_with_iterative_imputer),
        10_000,
    ),
    "intervals": Operation(make_method_setup(kf.KernelImputer, "intervals"), 10_000),
    "MixtureKernelImputer, one pass": Operation(
        make_call_setup(kf.MixtureKernelImputer(method="single").fit_transform),
        10_000,
        "KNNImputer",
        make_call_setup(KNNImputer().fit_transform),
        10_000,
    ),
    "SVC.fit, fixed": Operation(
        make_call_setup(lambda X, y: make_fixed_svm(kf.SVC).fit(X, y > 0)),
        MAX_ROWS,
        "mean, SVC",
        make_call_setup(lambda X, y: make_peer_svc().fit(X, y > 0)),
        10_000,
    ),
    "SVC.fit, with search": Operation(
        make_call_setup(lambda X, y: kf.SVC().fit(X, y > 0)), MAX_ROWS
    ),
    "SVC.predict": Operation(
        make_method_setup(kf.SVC, "predict"),
        10_000,
        "mean, SVC",
        make_method_setup(make_peer_svc, "predict"),
        10_000,
    ),
    "SVR.fit, fixed": Operation(
        make_call_setup(lambda X, y: make_fixed_svm(kf.SVR).fit(X, y)),
        10_000,
        "mean, SVR",
        make_call_setup(make_peer_pipeline(svm.SVR()).fit),
        10_000,
    ),
    **{
        make_estimator.__name__: Operation(
            make_call_setup(make_estimator().fit_transform),
            max_rows,
            "rbf_kernel, complete data",
            make_call_setup(lambda X, y: rbf_kernel(np.nan_to_num(X))),
            max_rows,
        )
        for make_estimator, max_rows in [
            (kernels.ConditionalRBF, 10_000),
            (kernels.ExtendedRBF, 10_000),
            (kernels.ExtendedPolynomial, 10_000),
            (kernels.ExtendedKernel, 100),
        ]
    },
    "KernelFeatures": Operation(
        make_call_setup(kernels.KernelFeatures().fit_transform),
        MAX_ROWS,
        "mean, Nystroem",
        make_call_setup(make_peer_pipeline(Nystroem(n_components=256)).fit_transform),
        MAX_ROWS,
    ),
    "profile": Operation(make_call_setup(lambda X, y: kf.profile(X)), MAX_ROWS),
    "ampute": Operation(make_call_setup(lambda X, y: kf.ampute(X)), MAX_ROWS),
    "compare, one mask": Operation(make_call_setup(lambda X, y: kf.compare(X, repeats=1)), 100),
    "pool": Operation(
        make_call_setup(
            lambda X, y: kf.pool(np.resize(y, (20, 7)) + np.arange(20)[:, None], np.ones((20, 7)))
        ),
        100,
    ),
    "save and load": Operation(prepare_save_and_load, 10_000),
    "read_table": Operation(
        make_file_setup(lambda: kf.read_table("in.csv")),
        MAX_ROWS,
        "pandas.read_csv",
        lambda X, y: lambda: pd.read_csv("in.csv"),
        MAX_ROWS,
    ),
}
COMMANDS = {
    "impute": ["in.csv"],
    "profile": ["in.csv"],
    "compare": ["in.csv", "--repeats", "1"],
    "train": ["in.csv", "--target", "y", "-o", "svm.kf"],
    "predict": ["svm.kf", "in.csv"],
}


def measure_operation(operation):
    """Return the seconds and peak megabytes. An operation under 0.1 seconds is repeated."""
    _, seconds, megabytes = measure_time_and_memory(operation)
    return min(seconds, time_call(operation)[1]) if seconds < 0.1 else seconds, megabytes


def time_worst_case(inputs, setup, peer_setup):
    """Format the timing of the table type that is slowest relative to the peer, if there is one."""
    results = []
    for type_index, (tables, matrix, y) in enumerate(inputs.values()):
        selected = list(tables.values())
        if len(y) > 1000:  # The library matters only for small tables, so use one per table type.
            selected = [selected[2 - type_index]]
        seconds, megabytes = max(measure_operation(setup(X, y)) for X in selected)
        peer_seconds = measure_operation(peer_setup(matrix, y))[0] if peer_setup else None
        results.append((seconds / (peer_seconds or 1), seconds, peer_seconds, megabytes))
    _, seconds, peer_seconds, megabytes = max(results, key=lambda result: result[0])
    peer_text = f"{peer_seconds:.3f}" if peer_seconds else "–"
    return f"{seconds:.3f} ({peer_text}, {megabytes:.0f})"


def time_operations():
    size_labels = (f"{row_count:,} rows" for row_count in ROW_COUNTS)
    print_header("Seconds (peer's seconds, MB)", "operation", "peer", *size_labels)
    inputs = {
        row_count: {name: build_inputs(row_count, name) for name in CATEGORICAL_COUNTS}
        for row_count in ROW_COUNTS
    }
    for name, (setup, max_rows, peer, peer_setup, peer_max_rows) in OPERATIONS.items():
        tables, _, y = inputs[100]["mixed"]
        setup(tables["pandas"], y)()  # Warm-up.
        cells = [
            time_worst_case(inputs[n], setup, peer_setup if n <= peer_max_rows else None)
            if n <= max_rows
            else ""
            for n in ROW_COUNTS
        ]
        print_row(name, peer, *cells)
    timings = {name: [] for name in COMMANDS}
    for row_count in ROW_COUNTS:
        tables, _, y = inputs[row_count]["mixed"]
        for name, arguments in COMMANDS.items():
            seconds = make_command_setup(name, *arguments)(tables["polars"], y)()
            timings[name].append(f"{seconds:.1f}")
    for name, cells in timings.items():
        print_row(f"`kernfill {name}`", "", *cells)


if __name__ == "__main__":
    sections = {"start": time_start_up, "rows": time_single_row, "jobs": time_operations}
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for section in [name for name in sys.argv if name in sections] or sections:
            sections[section]()
