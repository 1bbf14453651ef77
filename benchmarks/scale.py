"""Run time and memory for many rows, many columns, large files and the GPU.

usage: scale.py [--peers] [SECTION...]    The sections are the keys of `SECTIONS`.

Memory is measured in a separate process for each configuration.
"""

import multiprocessing
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import impute
import numpy as np
import pandas as pd
import run_peers
from common import (
    BENCHMARK_DIRECTORY,
    THREADS,
    get_cached_result,
    print_header,
    print_row,
    time_call,
)
from sklearn.impute import KNNImputer
from suites import ImputationCase, compute_error
from svm import make_synthetic_data

import kernfill as kf

RECOMPUTE_PEERS = "--peers" in sys.argv
FIRST_RELEASE_COMMIT = "9a42799"
PEER_TIMEOUT = 120  # seconds


def make_synthetic_case(
    row_count, column_count, categorical_count, category_count, factor_count=6, seed=0
):
    """Generate noisy nonlinear functions of latent factors, with 20% of the cells masked.

    The first `categorical_count` columns are binned into `category_count` quantiles.
    """
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(row_count, factor_count))
    truth = {}
    for k in range(column_count):
        a, b = (factors @ rng.normal(size=factor_count) / np.sqrt(factor_count) for _ in range(2))
        x = a + 0.5 * np.sin(2 * b) + 0.3 * rng.normal(size=row_count)
        if k < categorical_count:
            codes = pd.qcut(x, category_count, labels=False)
            x = pd.Categorical.from_codes(codes, [f"v{j}" for j in range(category_count)])
        truth[f"c{k}"] = x
    truth = pd.DataFrame(truth)
    missing_mask = rng.random((row_count, column_count), "f4") < 0.2
    return ImputationCase("synthetic", truth, truth.mask(missing_mask), missing_mask)


def read_memory_megabytes(field):
    status = Path("/proc/self/status").read_text()
    return int(status.split(field + ":")[1].split()[0]) / 1024


def measure_time_and_memory(function, *arguments):
    """Return the result, the seconds, and the peak megabytes above the initial use (Linux only)."""
    Path("/proc/self/clear_refs").write_text("5")
    baseline = read_memory_megabytes("VmRSS")
    result, seconds = time_call(function, *arguments, repeats=1)
    return result, seconds, read_memory_megabytes("VmHWM") - baseline


def run_in_subprocess(function, *arguments, timeout=None):
    """Return the result of `function` from a new process, or None after `timeout` seconds."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            return pool.apply_async(function, arguments).get(timeout)
        except multiprocessing.TimeoutError:
            return None


def get_peer_result(name, function, *arguments):
    measure = partial(run_in_subprocess, function, *arguments, timeout=PEER_TIMEOUT)
    return get_cached_result("scale", name, measure, RECOMPUTE_PEERS)


def measure_imputation(peer, shape, device="cpu"):
    """Return the error, seconds and megabytes of `peer`, or of kernfill if `peer` is None."""
    case = make_synthetic_case(*shape)
    if peer:
        impute_table = run_peers.PEERS[peer]
    else:
        n_jobs = THREADS if device == "cpu" else None
        impute_table = kf.KernelImputer(n_jobs=n_jobs, device=device).fit_transform
        impute_table(case.masked.iloc[:6000, :12])  # Warm-up.
    imputed, seconds, megabytes = measure_time_and_memory(impute_table, case.masked)
    rows = slice(50_000)
    return compute_error(case.select_rows(rows), imputed[rows]), seconds, megabytes


def compare_shapes(title, peer, shapes):
    peer_columns = f"{peer}: error", "seconds", "MB"
    print_header(title, "rows × columns", "error", "seconds", "MB", *peer_columns)
    for shape in shapes:
        results = (
            run_in_subprocess(measure_imputation, None, shape),
            get_peer_result(f"{peer}, {shape}", measure_imputation, peer, shape),
        )
        cells = (
            "{:.3f} | {:.1f} | {:.0f}".format(*result) if result else f" | over {PEER_TIMEOUT} | "
            for result in results
        )
        print_row(f"{shape[0]:,} × {shape[1]:,}", *cells)


def compare_category_counts(row_count=20_000, column_count=20):
    title = f"All columns categorical, {row_count:,} × {column_count}"
    print_header(title, "levels", "seconds", "time / numeric table's")
    shape = row_count, column_count, 0, 0
    numeric_seconds = run_in_subprocess(measure_imputation, None, shape)[1]
    print_row("numeric", f"{numeric_seconds:.1f}", "")
    for count in (2, 4, 8):
        shape = row_count, column_count, column_count, count
        seconds = run_in_subprocess(measure_imputation, None, shape)[1]
        print_row(count, f"{seconds:.1f}", f"{seconds / numeric_seconds:.1f}")


def compare_with_first_release(shape=(1_000_000, 20, 5, 4)):
    """Compare with version 0.1.0, which is extracted from the git history."""
    print_header(f"{shape[0]:,} × {shape[1]}", "version", "error", "seconds", "MB")
    print_row(kf.__version__, *run_in_subprocess(measure_imputation, None, shape))
    with tempfile.TemporaryDirectory() as directory:
        command = ["git", "archive", FIRST_RELEASE_COMMIT, "src"]
        archive = subprocess.check_output(command, cwd=BENCHMARK_DIRECTORY.parent)
        subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
        sys.path.insert(0, f"{directory}/src")  # The subprocess inherits `sys.path`.
        print_row("0.1.0", *run_in_subprocess(measure_imputation, None, shape))
        del sys.path[0]


def compare_on_first_rows(shape=(7000, 150, 30, 50), row_count=300):
    """Print kernfill's and KNNImputer's error on the first rows. KNNImputer times out on all."""

    class FirstRowsImputer:
        def fit_transform(self, X):
            first_rows_imputed = KNNImputer().fit(X).transform(X[:row_count])
            return np.vstack([first_rows_imputed, np.nan_to_num(X[row_count:])])

    case = make_synthetic_case(*shape)
    subset = case.select_rows(slice(row_count))
    imputed_tables = (
        kf.KernelImputer().fit_transform(case.masked),
        run_peers.impute_one_hot_encoded(FirstRowsImputer(), case.masked),
    )
    print(*(f"{compute_error(subset, imputed[:row_count]):.3f}" for imputed in imputed_tables))


def measure_svm_fit(model_name, setting, row_count=200_000, device="cpu"):
    X, y = make_synthetic_data(row_count, np.random.default_rng(0))
    y = y > 0 if model_name == "SVC" else y / y.std()
    fixed_parameters = {"C": 1, "gamma": 0.05}
    if setting == "intelex":
        import sklearnex.svm

        X = np.nan_to_num(X)
        model = getattr(sklearnex.svm, model_name)(**fixed_parameters)
    else:
        parameters = {"kernel": "rbf", **fixed_parameters} if setting == "fixed" else {}
        model = getattr(kf, model_name)(**parameters, device=device)
    model.fit(X[:3000], y[:3000])
    return measure_time_and_memory(model.fit, X, y)[1:]


def train_on_kernel_features():
    from sklearn.linear_model import SGDClassifier

    rng = np.random.default_rng(0)
    model = SGDClassifier("log_loss", alpha=1e-7, average=True, random_state=0)
    X, y = make_synthetic_data(100_000, rng)
    kernel = kf.kernels.KernelFeatures().fit(X)
    for _ in range(100):
        batch, labels = make_synthetic_data(100_000, rng)
        model.partial_fit(kernel.transform(batch), labels > 0, classes=[False, True])
    return model.score(kernel.transform(X), y > 0)


def compare_svms():
    fixed_columns = "fixed C and gamma: seconds", "MB", "speed-up over intelex"
    print_header("200,000 × 20", "model", *fixed_columns, "default: seconds", "MB")
    for name in ("SVC", "SVR"):
        seconds, megabytes = run_in_subprocess(measure_svm_fit, name, "fixed")
        default_seconds, default_megabytes = run_in_subprocess(measure_svm_fit, name, "default")
        intelex = get_peer_result(f"intelex {name}", measure_svm_fit, name, "intelex")
        lower_bound = f"over {PEER_TIMEOUT / seconds:.1f}"
        speed_up = f"{intelex[0] / seconds:.1f}" if intelex else lower_bound
        default_cells = f"{default_seconds:.1f}", f"{default_megabytes:.0f}"
        print_row(name, f"{seconds:.1f}", f"{megabytes:.0f}", speed_up, *default_cells)
    accuracy, seconds, megabytes = run_in_subprocess(
        measure_time_and_memory, train_on_kernel_features
    )
    summary = f"{seconds:.0f} s, {megabytes:.0f} MB, accuracy {accuracy:.3f}"
    print(f"\nKernelFeatures and SGD, 10,000,000 rows: {summary}")


def rewrite_file(source, output):
    """Run the file I/O of `kernfill impute`, without fitting or predicting."""
    from kernfill.backend.threads import use_threads
    from kernfill.io.reading.source import ReadOptions
    from kernfill.io.reading.table_file import TableFile
    from kernfill.io.reading.type_inference import ParseHints
    from kernfill.io.writing.base import ColumnUpdate
    from kernfill.io.writing.factory import open_writer

    with use_threads(THREADS), TableFile(source, ReadOptions()) as file:
        file.infer_formats(ParseHints(), {})
        with open_writer(output, file, is_rewrite=True) as writer:
            for batch, typed in file.iter_batches(""):
                missing_rows = {
                    column.name: column.is_null().arg_true().to_numpy().astype(int)
                    for column in typed
                }
                updates = {
                    name: ColumnUpdate(rows, typed[name].drop_nulls()[: len(rows)])
                    for name, rows in missing_rows.items()
                }
                writer.rewrite_batch(batch, typed, updates, {})


def time_file_io():
    with tempfile.TemporaryDirectory() as directory:
        source, output = Path(directory, "in.csv"), Path(directory, "out.csv")
        frame = make_synthetic_case(1_000_000, 20, 5, 4).masked.round(4)
        frame[:1000].to_csv(source, index=False)
        rewrite_file(source, output)
        write_seconds = time_call(lambda: frame.to_csv(source, index=False), repeats=1)[1]
        frame, read_seconds = time_call(pd.read_csv, source)
        print_header("A 1,000,000 × 20 CSV file", "step", "seconds", "target seconds")
        rewrite_seconds = time_call(rewrite_file, source, output)[1]
        print_row("read and write", rewrite_seconds, read_seconds + write_seconds / 4)
        print_row("profile", time_call(kf.profile, frame)[1], 2 * read_seconds)


def measure_streaming(copy_count=24):
    """Impute a file that is over three times as large as the command's peak memory."""
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory, "in.csv")
        frame = make_synthetic_case(100_000, 6, 1, 4).masked.round(4)
        frame = frame.assign(note="a few words that pass through " * 40)
        header, body = frame.to_csv(index=False).split("\n", 1)
        with source.open("w") as stream:
            stream.writelines([header, "\n", *[body] * copy_count])
        arguments = ["impute", source, "--ignore", "note", "-o", Path(directory, "out.csv")]
        command = [sys.executable, "-m", "kernfill", *arguments]
        run_command = partial(subprocess.run, command, check=True, capture_output=True)
        seconds = time_call(run_command, repeats=1)[1]
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        file_megabytes = source.stat().st_size / 2**20
        print(f"\nStreaming {file_megabytes:,.0f} MB: {seconds:.0f} s, peak {peak:.0f} MB")


def compare_devices():
    print_header("1,000,000 × 20: seconds", "device", "KernelImputer", "SVC")
    for device in ("cuda", "cpu"):
        print_row(
            device,
            run_in_subprocess(measure_imputation, None, (1_000_000, 20, 5, 4), device)[1],
            run_in_subprocess(measure_svm_fit, "SVC", "fixed", 1_000_000, device)[0],
        )


SECTIONS = {
    "large": lambda: impute.compare_with_peers("large"),
    "long": lambda: compare_shapes("Many rows", "iterative", [(100_000, 20, 5, 4)]),
    "wide": lambda: compare_shapes(
        "Many columns",
        "knn",
        [
            (5000, 50, 0, 0),
            (5000, 500, 0, 0),
            (200, 500, 0, 0),
            (200, 5000, 0, 0),
            (7000, 150, 30, 50),
        ],
    ),
    "levels": compare_category_counts,
    "first-release": compare_with_first_release,
    "first-rows": compare_on_first_rows,
    "svm": compare_svms,
    "files": time_file_io,
    "streaming": lambda: run_in_subprocess(measure_streaming),
    "gpu": compare_devices,
}

if __name__ == "__main__":
    for section in [name for name in sys.argv[1:] if name in SECTIONS] or list(SECTIONS)[:-1]:
        SECTIONS[section]()
