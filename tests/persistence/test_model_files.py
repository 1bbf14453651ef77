"""Round trips through `save` and `load`, and the errors for damaged files."""

import json
import os
import stat
from unittest import mock

import numpy as np
import pytest
from saved_models import (
    MODEL_DIRECTORY,
    X,
    Y,
    compute_all_outputs,
    compute_output,
    encode_array,
    fit_sample_models,
    read_members,
    write_members,
)

import kernfill as kf
from kernfill import kernels
from kernfill.persistence.archive import FORMAT_VERSION


@pytest.fixture(scope="module")
def models():
    return fit_sample_models()


def test_loaded_models_predict_identically(models, tmp_path):
    for name, model in models.items():
        kf.save(model, tmp_path / name)
        loaded = kf.load(tmp_path / name)
        np.testing.assert_array_equal(compute_all_outputs(loaded), compute_all_outputs(model))
        assert repr(loaded) == repr(model) and vars(loaded).keys() == vars(model).keys()
        if os.name == "posix":  # Windows has no such modes.
            assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o600


@pytest.mark.filterwarnings("ignore:.*It was refitted")
@pytest.mark.parametrize(
    "path", sorted(MODEL_DIRECTORY.glob("v1/*.kf")), ids=lambda path: path.stem
)
def test_format_1_files_reproduce_recorded_results(path):
    expected = json.loads((path.parent / "expected.json").read_text())[path.stem]
    model = kf.load(path)
    # An imputer is refitted with the current algorithm, so it only approximates the recording.
    atol = 0.25 * np.std(expected, axis=0) if isinstance(model, kf.KernelImputer) else 1e-3
    assert (np.abs(compute_output(model) - expected) <= atol + 1e-3 * np.abs(expected)).all()


def test_precomputed_and_unfitted_models_round_trip(tmp_path):
    K = kernels.ExtendedRBF().fit_transform(X)
    model = kf.SVC("precomputed").fit(K, Y)
    kf.save(model, tmp_path / "m")
    np.testing.assert_array_equal(kf.load(tmp_path / "m").predict_proba(K), model.predict_proba(K))
    kf.save(kf.SVR(C=2), tmp_path / "m")
    assert kf.load(tmp_path / "m").C == 2


@pytest.mark.parametrize("estimator_class", [kf.KernelImputer, kf.SVC, kernels.ExtendedRBF])
@pytest.mark.filterwarnings("ignore:Not used")
def test_identifiers_and_free_text_are_not_stored(estimator_class, tmp_path):
    table = X.assign(
        key=[f"MARKER{k}" for k in range(40)],
        note=[f"a long MARKER note, number {k}" for k in range(40)],
        secret=["MARKER_A", "MARKER_B"] * 20,
        patient_id=np.arange(40) + 987_654_300,
    ).set_axis([f"MARKER_ROW{k}" for k in range(40)])
    kf.save(estimator_class(ignore=["secret"]).fit(table, Y.to_numpy()), tmp_path / "m")
    content = (tmp_path / "m").read_bytes()
    assert b"MARKER" not in content and b"9876543" not in content
    assert np.float64(987_654_300).tobytes() not in content


def test_failed_save_preserves_existing_file(models, tmp_path, monkeypatch):
    path = tmp_path / "m"
    path.write_text("earlier")
    with pytest.raises(TypeError, match="holds no code"):
        kf.save(kernels.ExtendedKernel(np.dot), path)
    monkeypatch.setattr("os.fsync", mock.Mock(side_effect=OSError("disk full")))
    with pytest.raises(OSError, match="disk full"):
        kf.save(models["svc"], path)
    assert [p.read_text() for p in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize(
    "limit, message",
    [("MAX_JSON_BYTES", "labels and parameters exceed the size limit"), ("MAX_MODEL_BYTES", "GB")],
)
def test_save_names_the_exceeded_size_limit(limit, message, tmp_path, monkeypatch):
    monkeypatch.setattr(f"kernfill.persistence.archive.{limit}", 10)
    with pytest.raises(ValueError, match=message):
        kf.save(kf.SVR(), tmp_path / "m")


def replace_in_manifest(old, new):
    return lambda members: members.update({"model.json": members["model.json"].replace(old, new)})


@pytest.mark.parametrize(
    "edit_members, message",
    [
        (
            replace_in_manifest(b'"version": %d' % FORMAT_VERSION, b'"version": 99'),
            "newer kernfill",
        ),
        (replace_in_manifest(b'"tag": "svc"', b'"tag": "Popen"'), "damaged"),
        (lambda members: members.pop("model.json"), "not a kernfill model"),
        (lambda members: members.pop("3.npy"), "damaged"),
        (lambda members: members.update(bomb=bytes(50_000_000)), "too large"),
    ],
)
def test_invalid_file_raises_value_error(models, tmp_path, edit_members, message):
    kf.save(models["svc"], tmp_path / "m")
    members = read_members(tmp_path / "m")
    edit_members(members)
    write_members(tmp_path / "m", members)
    with pytest.raises(ValueError, match=message):
        kf.load(tmp_path / "m")


@pytest.mark.parametrize(
    "content",
    [
        encode_array(np.array([None])),
        encode_array(np.zeros(3))[:-8],
        encode_array(np.zeros(3)) + bytes(8),
    ],
    ids=["objects", "too short", "too long"],
)
def test_invalid_array_member_is_rejected(models, tmp_path, content):
    kf.save(models["svc"], tmp_path / "m")
    members = read_members(tmp_path / "m") | {"3.npy": content}
    write_members(tmp_path / "m", members, update_digest=True)
    with pytest.raises(ValueError, match=r"is damaged .*(OBJECT array|elements, expected shape)"):
        kf.load(tmp_path / "m")


def test_bit_flips_and_truncation_never_change_predictions(models, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "m"
    kf.save(models["svr"], path)
    original = path.read_bytes()
    expected = compute_output(models["svr"])
    rejected_count = 0
    for offset in rng.integers(len(original), size=150):
        corrupted = bytearray(original)
        if offset % 5 == 0:
            del corrupted[offset:]
        else:
            corrupted[offset] ^= 1 << offset % 8
        path.write_bytes(corrupted)
        try:
            loaded = kf.load(path)
        except ValueError:
            rejected_count += 1
        else:
            np.testing.assert_array_equal(compute_output(loaded), expected)
    assert rejected_count > 100
