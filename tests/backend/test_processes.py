"""Concurrency, signals, resource limits and interoperability with external programs."""

import gzip
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from pathlib import Path

import pandas as pd
import pytest
from conftest import generate_mixed_table, mask_at_random
from joblib import Parallel, delayed
from sklearn.model_selection import cross_val_score
from threadpoolctl import threadpool_info

import kernfill as kf
from kernfill.backend.threads import resolve_n_jobs

PENGUINS = resources.files("kernfill.datasets") / "penguins.csv"
COMMAND = [sys.executable, "-m", "kernfill"]
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals or /proc")


def impute_table(table):
    return kf.KernelImputer(n_jobs=2).fit_transform(table)


def test_concurrent_fits_agree_and_restore_blas_threads(incomplete_table):
    expected, initial_blas_state = impute_table(incomplete_table), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        assert all(
            imputed.equals(expected) for imputed in pool.map(impute_table, [incomplete_table] * 8)
        )
    assert threadpool_info() == initial_blas_state


@requires_linux
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_does_not_deadlock(incomplete_table):
    expected = impute_table(incomplete_table)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(impute_table, [incomplete_table]).get(timeout=120).equals(expected)


def test_joblib_workers_do_not_oversubscribe_the_cpu(incomplete_table, complete_table):
    assert (
        cross_val_score(kf.SVC(), incomplete_table, complete_table["level"], cv=2, n_jobs=2).mean()
        > 0.8
    )
    thread_counts = Parallel(2)(delayed(resolve_n_jobs)(None) for _ in range(2))
    assert sum(thread_counts) <= max(2, resolve_n_jobs(-1))


def test_cli_module_imports_no_numerical_library():
    program = (
        "import sys, kernfill.cli.app; print(*{'numpy', 'polars', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


@requires_linux
@pytest.mark.slow
@pytest.mark.parametrize(
    "fit_call", ["KernelImputer().fit_transform(X)", "SVC('rbf', C=99, gamma=1).fit(X, y)"]
)
def test_sigint_interrupts_a_fit(fit_call):
    program = f"""
import numpy as np, kernfill as kf
rng = np.random.default_rng(0)
for rows in (7000, 400_000):
    X, y = kf.ampute(rng.normal(size=(rows, 20))), rng.integers(2, size=rows)
    print(flush=True)
    kf.{fit_call}"""
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        for _ in range(2):  # The second line precedes the large fit.
            child.stdout.readline()
        time.sleep(4)
        child.send_signal(signal.SIGINT)
        assert child.wait(timeout=3) and b"KeyboardInterrupt" in child.stderr.read()


def run_with_limits(arguments, max_megabytes, timeout):
    """Run the CLI. Fail if resident memory exceeds `max_megabytes`, or after `timeout` seconds."""
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE, text=True) as child:
        deadline = time.monotonic() + timeout
        while child.poll() is None:
            page_count = int(Path(f"/proc/{child.pid}/statm").read_text().split()[1])
            resident_bytes = page_count * os.sysconf("SC_PAGESIZE")
            if resident_bytes > max_megabytes * 2**20 or time.monotonic() > deadline:
                child.kill()
                pytest.fail(f"{resident_bytes >> 20} MB, {deadline - time.monotonic():.0f} s left")
            time.sleep(0.02)
        return child.returncode, child.stderr.read()


@requires_linux
@pytest.mark.slow
@pytest.mark.parametrize(
    "make_content",
    [
        lambda: gzip.compress(b"1,2\n" * 2**22) * 2000,
        lambda: b"a," * 2**26,
        lambda: b'a,b\n1,"' + b"x" * 2**28,
    ],
    ids=["bomb", "columns", "cell"],
)
def test_oversized_input_is_rejected_within_resource_limits(tmp_path, make_content):
    (tmp_path / "in").write_bytes(make_content())
    exit_code, stderr = run_with_limits(["impute", tmp_path / "in"], max_megabytes=600, timeout=20)
    assert exit_code == 1 and "over" in stderr and stderr.count("\n") == 1


@requires_linux
@pytest.mark.slow
def test_file_three_times_the_memory_limit_is_streamed(tmp_path):
    table = mask_at_random(generate_mixed_table(50_000)[["a", "skewed", "level"]]).assign(
        note="passes through " * 80
    )
    header, body = table.to_csv(index=False).split("\n", 1)
    with open(tmp_path / "in.csv", "w") as stream:
        stream.writelines([header, "\n", *[body] * 42])
    assert (tmp_path / "in.csv").stat().st_size > 3 * 800 * 2**20
    arguments = ["impute", tmp_path / "in.csv", "--ignore", "note", "-o", tmp_path / "out.csv"]
    exit_code, stderr = run_with_limits(arguments, max_megabytes=800, timeout=300)
    assert exit_code == 0 and f"Imputed {42 * table.isna().sum().sum():,} cells" in stderr
    assert pd.read_csv(tmp_path / "out.csv", usecols=[0, 1, 2]).notna().all(axis=None)
    shutil.rmtree(tmp_path)


@requires_linux
@pytest.mark.slow
def test_cli_runs_without_a_writable_cache_directory(tmp_path):
    package = shutil.copytree(
        Path(kf.__file__).parent,
        tmp_path / "kernfill",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for directory in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (directory / "__pycache__").touch()  # Blocks creating the directory, even for root.
    environment = os.environ | {
        "HOME": os.devnull,
        "XDG_CACHE_HOME": os.devnull,
        "PYTHONPATH": str(tmp_path),
    }
    stdout = subprocess.check_output(
        [*COMMAND, "impute", PENGUINS], env=environment, cwd=tmp_path, text=True
    )
    assert ",," not in stdout and not list(package.rglob("*.nbi"))


@pytest.mark.slow
def test_r_mice_reads_the_draws_and_pools_identically(run_cli):
    import statsmodels.formula.api as smf

    run_cli("impute", PENGUINS, "--draws", "5", "-o", "draws.csv")
    program = """imp <- mice::as.mids(read.csv("draws.csv", stringsAsFactors = TRUE))
        s <- summary(mice::pool(with(imp, lm(body_mass_g ~ sex))))
        cat(sum(imp$nmis), s$std.error, s$df)"""
    stdout = subprocess.check_output(
        [os.environ.get("RSCRIPT", "Rscript"), "-e", program], text=True
    )
    draws = [draw for draw_index, draw in pd.read_csv("draws.csv").groupby(".imp") if draw_index]
    pooled = kf.pool([smf.ols("body_mass_g ~ sex", draw).fit() for draw in draws])
    expected = [19, *pooled.std_error, *pooled.df]
    assert list(map(float, stdout.split())) == pytest.approx(expected, rel=1e-5)


@requires_linux
@pytest.mark.slow
def test_browser_renders_column_names_as_text(incomplete_table, tmp_path):
    name = "<img src=x onerror=document.title=1><script>document.title=2</script>"
    kf.profile(incomplete_table.rename(columns={"a": name})).to_html(tmp_path / "page.html")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        f"--user-data-dir={tmp_path / 'browser'}",
        "--dump-dom",
    ]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    page = subprocess.run(
        ["chromium", *flags, (tmp_path / "page.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=60,
    ).stdout
    assert "<title>Missing values in the table</title>" in page
    assert page.count("<img") == 2
    assert "&lt;script&gt;" in page
