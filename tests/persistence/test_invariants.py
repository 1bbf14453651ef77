"""Seeded random alterations of a model file's manifest and arrays.

The digest rejects all of them. If it is recomputed, and in format 1, which has none, the invariant
checks must prevent NaN results and out-of-bounds access in compiled loops.
"""

import json
import os

import numpy as np
import pandas as pd
import pytest
from recorded_calls import evaluate_call
from saved_models import (
    MODEL_DIRECTORY,
    compute_all_outputs,
    decode_array,
    encode_array,
    get_fields,
    read_members,
    write_members,
)

import kernfill as kf
from kernfill.persistence.archive import FORMAT_VERSION

ROUND_COUNT = int(os.environ.get("KERNFILL_ALTERATIONS", 40))
SEED = int(os.environ.get("KERNFILL_ALTERATION_SEED", 1))
MODEL_PATHS = sorted(MODEL_DIRECTORY.glob("v*/*.kf"))
REPLACEMENT_VALUES = [None, -1, 0, 1, 10**6, -0.5, True, "x", []]
REPLACEMENT_VALUES += [{"float": "nan"}, {"float": "inf"}]
REPLACEMENT_VALUES += [{"array": 0}, {"array": 5}, {"part": 0}, {"tuple": []}]


def iter_entries(tree):
    """Yield each (container, key) pair in the JSON value `tree`, recursively."""
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from iter_entries(tree[key])


def alter_manifest(members, rng):
    manifest = json.loads(members["model.json"])
    entries = list(iter_entries(manifest.get("parts") or manifest["model"]))
    container, key = entries[rng.integers(len(entries))]
    old_value = container[key]
    choice = rng.integers(len(REPLACEMENT_VALUES) + 6)
    if choice < len(REPLACEMENT_VALUES):
        container[key] = REPLACEMENT_VALUES[choice]
    elif type(old_value) is int:
        container[key] += int(rng.choice([-1, 1]))
    else:
        del container[key]
    description = f"{key} of {str(container)[:200]}: was {str(old_value)[:40]}"
    return {"model.json": json.dumps(manifest).encode()}, description


def alter_array(members, rng):
    name, other_name = rng.choice([name for name in members if name.endswith(".npy")], 2)
    array = decode_array(members[name])
    choice = rng.integers(8)
    if choice < 4 and array.size and array.dtype.kind in "fi":
        is_float = array.dtype.kind == "f"
        values = [np.nan, np.inf, -1e3, 0] if is_float else [-1, 10**9, array.max() + 1, 0]
        array.flat[rng.integers(array.size)] = values[choice]
    else:
        other_array = decode_array(members[other_name])
        array = (array[:-1], array[..., :-1], np.zeros_like(array), other_array)[choice % 4]
    return {name: encode_array(array)}, f"change {choice} of {name}"


def parametrize_paths(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}/{p.stem}")


@pytest.mark.parametrize("alter", [alter_manifest, alter_array])
@parametrize_paths([path for path in MODEL_PATHS if path.parent.name != "v1"])
def test_digest_rejects_any_alteration(path, alter, tmp_path):
    members, rng = read_members(path), np.random.default_rng(0)
    for _ in range(5):
        altered = members | alter(members, rng)[0]
        if altered != members:
            write_members(tmp_path / "m", altered)
            with pytest.raises(ValueError, match="changed since it was saved"):
                kf.load(tmp_path / "m")


def list_cases():
    """Run only format 1 and the current format by default: those between have the same checks."""
    for path in MODEL_PATHS:
        name = f"{path.parent.name}/{path.stem}"
        if path.parent.name in ("v1", f"v{FORMAT_VERSION}"):
            yield pytest.param(path, ROUND_COUNT, id=name)
        yield pytest.param(path, 200, id=f"{name}-200", marks=pytest.mark.slow)


def assert_alterations_are_safe(path, alter, find_fault, round_count, seed, output_path):
    """`find_fault` takes the path of an altered file, and describes an invalid result if any."""
    members, rng = read_members(path), np.random.default_rng(seed)
    rejected_count, faults = 0, []
    for _ in range(round_count):
        change, description = alter(members, rng)
        write_members(output_path, members | change, update_digest=True)
        try:
            if fault := find_fault(output_path):
                faults.append(f"{fault} from {description}")
        except ValueError:
            rejected_count += 1
        except Exception as error:
            faults.append(f"{error!r:.100} from {description}")
    assert not faults, "\n".join(faults)
    if not rejected_count:  # A refit reads few of the arrays, so random changes can miss them all.
        empty = {name: encode_array(np.zeros(0)) for name in members if name.endswith(".npy")}
        assert alter is alter_array
        write_members(output_path, members | empty, update_digest=True)
        with pytest.raises(ValueError, match="is damaged"):
            find_fault(output_path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("alter", [alter_manifest, alter_array])
@pytest.mark.parametrize("path, round_count", list(list_cases()))
def test_altered_model_is_finite_or_raises_value_error(path, alter, round_count, tmp_path):
    def find_fault(altered_path):
        return None if np.isfinite(compute_all_outputs(kf.load(altered_path))).all() else "NaN"

    assert_alterations_are_safe(path, alter, find_fault, round_count, SEED, tmp_path / "m")


def count_invalid_values(result):
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, list):
        return sum(map(count_invalid_values, result))
    return result is None or result in (np.inf, -np.inf)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("alter", [alter_manifest, alter_array])
@parametrize_paths(sorted(MODEL_DIRECTORY.glob("v2/recorded/*.kf")))
def test_altered_format_2_model_returns_valid_results_or_raises_value_error(
    path, alter, run_cli, tmp_path
):
    recording = json.loads(path.with_suffix(".json").read_text())
    (tmp_path / "input.csv").write_text(recording.get("input", ""))
    calls = [call for call in recording.get("calls", []) if "arguments" in call]
    rows = pd.read_parquet(path.with_suffix(".parquet")) if calls else None

    def find_fault(altered_path):
        model = kf.load(altered_path)
        for command in recording.get("commands", []):  # A traceback propagates from `run_cli`.
            run_cli(*(altered_path if a == "MODEL" else a for a in command["arguments"]))
        for call in calls:
            result = evaluate_call(model, rows, call)
            if count_invalid_values(result) and not count_invalid_values(call["result"]):
                return f"NaN in {call['method']}"
        return None

    assert_alterations_are_safe(path, alter, find_fault, max(ROUND_COUNT, 50), SEED, tmp_path / "m")


def set_field(tag, name, value):
    return lambda records: get_fields(records, tag).update({name: value})


def rename_report_field(records):
    get_fields(records, "result-table")["data"]["keys"][2] = "other"


def duplicate_bounds_key(records):
    keys = records[-1]["fields"]["bounds"]["keys"]
    keys[0] = keys[1]


def move_censored_column(records):
    get_fields(records, "tails")["models"]["keys"] = [0]


@pytest.mark.parametrize(
    "name, edit_records",
    [
        ("index_time", set_field("key", "position", 1)),
        ("named_keys", set_field("key", "role", "time")),
        ("only_if", set_field("column", "levels", {"tuple": ["yes", {"tuple": []}]})),
        ("only_if", set_field("column", "storage", "boolean")),
        ("only_if", set_field("condition", "values", ["unknown"])),
        ("../../v3/survey", set_field("level-distribution", "classes", 3)),
        ("../../v3/panel", set_field("rule-set", "declared", {"tuple": ["a = count"]})),
        ("../../v3/panel", set_field("lookup", "column", 0)),
        ("../../v3/imputer", set_field("constraint-set", "censored", {"tuple": []})),
        ("precomputed", set_field("dual-solution", "slopes", {"array": 5})),
        ("precomputed", set_field("svc", "feature_names_in", {"objects": [[]]})),
        ("command_classifier", set_field("svc", "classes", {"objects": ["old", 1]})),
        ("mixture_published", duplicate_bounds_key),
        ("mixture_published", rename_report_field),
        ("censored_by_bounds", move_censored_column),
    ],
)
def test_load_rejects_inconsistent_records(name, edit_records, tmp_path):
    members = read_members(MODEL_DIRECTORY / "v2" / "recorded" / f"{name}.kf")
    manifest = json.loads(members["model.json"])
    edit_records(manifest["parts"])
    members["model.json"] = json.dumps(manifest)
    write_members(tmp_path / "m", members, update_digest=True)
    with pytest.raises(ValueError, match="is damaged"):
        kf.load(tmp_path / "m")
