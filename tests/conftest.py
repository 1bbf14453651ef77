import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import kernfill as kf


def generate_mixed_table(rows=300, seed=0):
    """Generate a complete table of correlated numeric, count, categorical and boolean columns."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, rows))
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "curve": np.sin(2 * a) + b**2 / 2 + 0.1 * rng.normal(size=rows),
            "skewed": np.exp(a + 0.2 * rng.normal(size=rows)),
            "count": pd.array(rng.poisson(np.exp(1 + b / 2)), dtype="Int64"),
            "level": pd.Categorical(np.array(["low", "mid", "top"])[np.digitize(a + b, [-1, 1])]),
            "flag": pd.array(a > 0.3, dtype="boolean"),
        }
    )


def mask_at_random(table, rate=0.2, seed=1):
    return table.mask(np.random.default_rng(seed).random(table.shape) < rate)


def is_flag_column(column):
    """Return whether an incomplete column has one distinct value that is true, 1 or a minority."""
    values = column.dropna().tolist()
    is_constant = 2 * len(values) >= len(column) and values[0] != 1
    return len(set(values)) == 1 and len(values) < len(column) and not is_constant


def assert_same_imputations(actual, expected, tolerance=1e-4):
    """Assert equal non-float columns, and floats within `tolerance` standard deviations."""
    assert list(actual.columns) == list(expected.columns)
    for name in actual:
        if actual[name].dtype.kind == "f":
            scale = np.std(expected[name].to_numpy()) or 1
            np.testing.assert_allclose(actual[name], expected[name], rtol=0, atol=tolerance * scale)
        else:
            assert actual[name].tolist() == expected[name].tolist()


CONVERTERS = {
    "pandas": lambda table: table,
    "polars": pl.from_pandas,
    "arrow": lambda table: pa.Table.from_pandas(table, preserve_index=False),
}


@pytest.fixture(params=CONVERTERS)
def convert_table(request):
    """Return a converter from a pandas frame, for each data frame library."""
    return CONVERTERS[request.param]


@pytest.fixture(scope="session")
def complete_table():
    return generate_mixed_table()


@pytest.fixture(scope="session")
def incomplete_table(complete_table):
    return mask_at_random(complete_table)


@pytest.fixture(scope="session")
def imputer(incomplete_table):
    return kf.KernelImputer().fit(incomplete_table)


@pytest.fixture
def run_cli(capsysbinary, tmp_path, monkeypatch):
    """Return a function that runs the CLI in `tmp_path` and returns (exit code, stdout, stderr)."""
    from kernfill.cli.app import main

    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        captured = capsysbinary.readouterr()
        return exit_info.value.code, captured.out.decode(errors="replace"), captured.err.decode()

    return run_command


def load_reference_values(name):
    """Load reference values from `data/<name>.json`, whose `method` says how they were computed."""
    return json.loads((Path(__file__).parent / "data" / f"{name}.json").read_text())


def load_benchmark_table(name):
    return pd.read_csv(Path(__file__).parents[1] / "benchmarks" / "data" / f"{name}.csv.gz")


@pytest.fixture(autouse=True)
def close_figures():
    """Close all figures after each test, because pyplot warns if more than 20 are open."""
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
