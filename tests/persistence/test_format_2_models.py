"""Models that release 0.2.0 saved reproduce the results that it recorded.

A `KernelImputer` is refitted, since its sampling and rule handling have changed. Its seed
reproduces the same model, so results that depend on neither are unchanged.

`data/models/make_v2.py` generated the recordings, which include their inputs.
"""

import json
import re
import warnings
from pathlib import Path

import pandas as pd
import pytest
from recorded_calls import evaluate_call

import kernfill as kf

DIRECTORY = Path(__file__).parents[1] / "data" / "models" / "v2" / "recorded"
RECORDINGS = {path.stem: json.loads(path.read_text()) for path in sorted(DIRECTORY.glob("*.json"))}
NUMBER_PATTERN = re.compile(r"(\d+(?:[.,]\d+)?(?:e-\d+)?)")


def assert_close(actual, expected, location):
    if isinstance(expected, dict):
        assert list(actual) == list(expected), location
        for key in expected:
            assert_close(actual[key], expected[key], f"{location}[{key!r}]")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), location
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_close(*pair, f"{location}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-3, abs=1e-3), location
    else:
        assert actual == expected, location


def split_numbers(text):
    """Split `text` into text and numbers, since another processor may round differently."""
    tokens = NUMBER_PATTERN.split(text)
    return [float(t.replace(",", ".")) if k % 2 else t for k, t in enumerate(tokens)]


def load_model(name):
    """Return the model, and whether `load` warned of a refit."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = kf.load(DIRECTORY / RECORDINGS[name]["model"])
    return model, any("refitted" in str(warning.message) for warning in caught)


def assert_similar_tables(actual, expected, rows, tolerance):
    """Assert that the same cells are imputed, with a mean distance of at most `tolerance` SDs."""
    for actual_table, expected_table in zip(actual, expected, strict=True):
        new, old = pd.DataFrame(actual_table), pd.DataFrame(expected_table)
        missing_mask = rows.isna().reset_index(drop=True)
        missing_mask = missing_mask.reindex(columns=old.columns, fill_value=False)
        assert new.isna().mean(axis=None) == pytest.approx(old.isna().mean(axis=None), abs=0.05)
        pd.testing.assert_frame_equal(new.mask(missing_mask), old.mask(missing_mask))
        distances = []
        for name, column in old.select_dtypes("number").items():
            differences = (new[name] - column)[missing_mask[name]].dropna()
            distances.extend(differences.abs() / (column.std() or 1))
        assert sum(distances) <= tolerance * len(distances)


@pytest.mark.filterwarnings("ignore::kernfill.DataWarning")
@pytest.mark.parametrize("name", [name for name in RECORDINGS if "calls" in RECORDINGS[name]])
def test_methods_reproduce_recorded_results(name):
    model, is_refitted = load_model(name)
    assert is_refitted == isinstance(model, kf.KernelImputer)
    rows = pd.read_parquet(DIRECTORY / f"{name}.parquet")
    is_constrained = is_refitted and (model.rules_ or model.state_.constraints.censored_columns)
    for call in RECORDINGS[name]["calls"]:
        method, actual, expected = call["method"], evaluate_call(model, rows, call), call["result"]
        if method == "sample":
            assert_similar_tables(actual, expected, rows, 1.5)  # Independent normals give 1.13.
        elif is_constrained and method == "intervals":
            assert_similar_tables(actual, expected, rows, 0.1)
        elif is_constrained and method == "transform":
            assert_similar_tables([actual], [expected], rows, 0.35)
        else:
            assert_close(actual, expected, method)


@pytest.mark.filterwarnings("ignore:.*It was refitted")
@pytest.mark.parametrize("name", [name for name in RECORDINGS if "commands" in RECORDINGS[name]])
def test_commands_reproduce_recorded_output(name, run_cli):
    recording = RECORDINGS[name]
    Path("input.csv").write_text(recording["input"])
    for command in recording["commands"]:
        model_path = DIRECTORY / recording["model"]
        status, output, _ = run_cli(
            *(model_path if a == "MODEL" else a for a in command["arguments"])
        )
        assert status == 0
        actual, expected = output, command["output"]
        if "--draws" in command["arguments"]:  # Only draw 0, the input table, is reproducible.
            assert actual.count("\n") == expected.count("\n")
            actual, expected = (re.split(r"\n1[;,]", text)[0] for text in (actual, expected))
        assert_close(split_numbers(actual), split_numbers(expected), "output")


def test_every_model_file_of_format_2_has_a_recording():
    recorded = {(DIRECTORY / recording["model"]).resolve() for recording in RECORDINGS.values()}
    assert recorded == set(DIRECTORY.resolve().parent.rglob("*.kf")) != set()
