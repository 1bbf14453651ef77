"""Consistency of stored fields with their classes, and compatibility across code changes."""

import dataclasses
import json
import warnings

import numpy as np
import pytest
from saved_models import (
    COMPLETE,
    MODEL_DIRECTORY,
    X,
    compute_all_outputs,
    compute_output,
    decode_array,
    fit_sample_models,
    get_fields,
    read_members,
    write_members,
)

import kernfill as kf
from kernfill.density.marginals import Marginal
from kernfill.impute.conditional.independent_model import IndependentModel
from kernfill.impute.conditional.tuning import TUNING
from kernfill.persistence import refit, serialisation
from kernfill.persistence.archive import FORMAT_VERSION, read_tree
from kernfill.persistence.field_names import STORED_NAMES
from kernfill.persistence.migrations import migrate_tree
from kernfill.persistence.serialisation import get_stored_fields, resolve_class, to_node
from kernfill.persistence.tags import CLASS_PATHS
from kernfill.persistence.tree import Node, to_json

SAMPLE_DIRECTORY = MODEL_DIRECTORY / f"v{FORMAT_VERSION}"
SAVED_TAGS = CLASS_PATHS.keys() - {"imputer-to-refit"}


def list_sample_records():
    models = fit_sample_models().values()
    return [record for model in models for record in to_json(model, to_node)[0]]


def serialise_tree(tree):
    return to_json(tree, lambda value: value if isinstance(value, Node) else None)[0]


def save_edited(model, path, edit_records):
    """Save `model`, then apply `edit_records` to simulate a file from an earlier kernfill."""
    kf.save(model, path)
    members = read_members(path)
    manifest = json.loads(members["model.json"])
    edit_records(manifest["parts"])
    write_members(path, members | {"model.json": json.dumps(manifest)}, update_digest=True)
    return path


def save_with_fields(model, path, tag, edit_fields):
    """Save `model`, then apply `edit_fields` to the first record with `tag`."""
    return save_edited(model, path, lambda records: edit_fields(get_fields(records, tag)))


def list_field_names(records):
    return {(record["tag"], name) for record in records for name in record["fields"]}


def test_sample_files_have_current_field_names():
    """If this format is unreleased, run saved_models.py. Otherwise add a migration."""
    stored = []
    for path in SAMPLE_DIRECTORY.glob("*.kf"):
        stored += json.loads(read_members(path)["model.json"])["parts"]
    assert list_field_names(stored) == list_field_names(list_sample_records())


@pytest.mark.parametrize("tag", CLASS_PATHS)
def test_tag_resolves_to_defining_module_and_annotations_are_supported(tag):
    cls = resolve_class(tag)
    assert f"{cls.__module__}:{cls.__qualname__}" == f"kernfill.{CLASS_PATHS[tag]}"
    assert get_stored_fields(cls)


def test_tags_are_unique_and_cover_all_estimators():
    classes = set(map(resolve_class, CLASS_PATHS))
    assert len(classes) == len(CLASS_PATHS)
    public = [getattr(module, name) for module in (kf, kf.kernels) for name in module.__all__]
    assert {cls for cls in public if hasattr(cls, "get_params")} <= classes


def test_sample_models_cover_all_tags_and_have_no_unannotated_attributes():
    records = list_sample_records()
    assert {record["tag"] for record in records} == SAVED_TAGS
    extras = [record["fields"].get("extras", {}) for record in records]
    assert [name for attributes in extras for name in attributes.get("keys", [])] == []


@pytest.mark.parametrize(
    "name",
    ["imputer", "survey", "mixture", "svc", "svr", "polynomial", "features", "panel", "learned"],
)
def test_sample_files_reproduce_recorded_results(name):
    """If this format is unreleased and has changed, run saved_models.py. Otherwise migrate."""
    expected = json.loads((SAMPLE_DIRECTORY / "expected.json").read_text())[name]
    with warnings.catch_warnings(action="error"):
        model = kf.load(SAMPLE_DIRECTORY / f"{name}.kf")
    np.testing.assert_allclose(compute_all_outputs(model), expected, rtol=1e-3, atol=1e-3)


def test_renaming_a_class_does_not_change_the_file(tmp_path, monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Renamed(Marginal):
        pass

    kf.save(fit_sample_models()["svr"], tmp_path / "before")
    class_path = f"{Renamed.__module__}:{Renamed.__qualname__}"
    monkeypatch.setitem(serialisation._TAGS_BY_CLASS_PATH, class_path, "marginal")
    monkeypatch.setattr(
        serialisation,
        "resolve_class",
        lambda tag: Renamed if tag == "marginal" else resolve_class(tag),
    )
    loaded = kf.load(tmp_path / "before")
    assert {type(marginal) for marginal in loaded.kernel_.function_.marginals} == {Renamed}
    kf.save(loaded, tmp_path / "after")
    assert read_members(tmp_path / "after") == read_members(tmp_path / "before")


def test_absent_field_takes_its_default(tmp_path):
    model = fit_sample_models()["svc"]
    path = save_with_fields(model, tmp_path / "m", "calibration", lambda f: f.pop("least_logit"))
    assert kf.load(path).calibration_ == model.calibration_


def test_loaded_svc_uses_stored_min_slope(tmp_path):
    model = kf.SVC().fit(X, COMPLETE["a"] > COMPLETE["a"].median())
    path = save_with_fields(
        model, tmp_path / "m", "calibration", lambda f: f.update(least_logit=1e9)
    )
    expected = model.predict_proba(COMPLETE).round()
    np.testing.assert_array_equal(kf.load(path).predict_proba(COMPLETE), expected)
    assert (model.predict_proba(COMPLETE) != expected).any()


@pytest.mark.parametrize(
    "tag, edit_fields, message",
    [
        (
            "calibration",
            lambda f: f.update(slope=0),
            "calibration.slope is invalid, expected above",
        ),
        (
            "calibration",
            lambda f: f.update(classes="3"),
            "calibration.classes has an invalid value",
        ),
        ("calibration", lambda f: f.update(other=1), "calibration.other is not a known field"),
        ("calibration", lambda f: f.pop("slope"), "missing 1 required .* 'slope'"),
        ("svc", lambda f: f.pop("C_"), "svc.C_ is absent"),
        ("svc", lambda f: f.update(intercept_=f["dual_coef_"]), "svc.intercept_ has shape"),
        ("column-block", lambda f: f.update(owned=99), "column-block.owned is inconsistent"),
    ],
)
def test_error_names_the_invalid_field(tag, edit_fields, message, tmp_path):
    path = save_with_fields(fit_sample_models()["svc"], tmp_path / "m", tag, edit_fields)
    with pytest.raises(ValueError, match=f"is damaged .*{message}"):
        kf.load(path)


def test_absent_parameter_takes_its_default(tmp_path):
    def remove_all_parameters_except_kernel(records):
        parameters = records[-1]["fields"]["parameters"]
        index = parameters["keys"].index("kernel")
        parameters.update(keys=["kernel"], values=[parameters["values"][index]])

    model = fit_sample_models()["svr"]
    loaded = kf.load(save_edited(model, tmp_path / "m", remove_all_parameters_except_kernel))
    assert loaded.epsilon == kf.SVR().epsilon
    np.testing.assert_array_equal(compute_output(loaded), compute_output(model))


@pytest.mark.parametrize("name", ["imputer", "survey", "panel"])
@pytest.mark.parametrize("change", [{"version": 0}, {"linear_gain": 5}, {"removed_constant": 1}])
def test_imputer_with_different_tuning_is_refitted(name, change, tmp_path):
    def edit_tuning(records):
        get_fields(records, "tuning").update(change)
        get_fields(records, "tilt")["removed_field"] = 1  # The obsolete model is never built.

    model = fit_sample_models()[name]
    with pytest.warns(UserWarning, match=f"refitted from its {model.rows_held_} stored rows"):
        loaded = kf.load(save_edited(model, tmp_path / "m", edit_tuning))
    assert loaded.get_params() == model.get_params()
    assert loaded.report_["gaps"] == model.report_["gaps"]
    assert np.isfinite(compute_all_outputs(loaded)).all()


def test_tuning_change_refits_only_kernel_imputers(monkeypatch):
    monkeypatch.setattr(refit, "TUNING", dataclasses.replace(TUNING, version=TUNING.version + 1))
    with pytest.warns(UserWarning, match="refitted"):
        kf.load(SAMPLE_DIRECTORY / "imputer.kf")
    with warnings.catch_warnings(action="error"):
        for name in ("svc", "mixture", "features"):
            kf.load(SAMPLE_DIRECTORY / f"{name}.kf")


def test_renaming_a_tuning_attribute_does_not_cause_a_refit(monkeypatch):
    fields = [
        (field.name.replace("linear_gain", "renamed"), field.type, field.default)
        for field in dataclasses.fields(TUNING)
    ]
    cls = dataclasses.make_dataclass("Renamed", fields)
    monkeypatch.setitem(serialisation._TAGS_BY_CLASS_PATH, f"{cls.__module__}:Renamed", "tuning")
    stored_names = STORED_NAMES.get("tuning", {}) | {"renamed": "linear_gain"}
    monkeypatch.setitem(STORED_NAMES, "tuning", stored_names)
    with open(SAMPLE_DIRECTORY / "imputer.kf", "rb") as stream:
        tree, _ = read_tree(stream)
    monkeypatch.setattr(refit, "TUNING", cls())
    assert refit.mark_for_refit(tree) is tree
    monkeypatch.setattr(refit, "TUNING", cls(renamed=TUNING.linear_gain + 1))
    assert refit.mark_for_refit(tree).tag == "imputer-to-refit"


def test_arrays_are_stored_without_simd_layout(tmp_path):
    kf.save(fit_sample_models()["imputer"], tmp_path / "m")
    members = read_members(tmp_path / "m")
    encoder = fit_sample_models()["imputer"].state_.model.independent.table_model.encoder
    width = encoder.offsets[-1]
    records = json.loads(members["model.json"])["parts"]
    fields_by_tag = {record["tag"]: record["fields"] for record in records}

    def read_shape(tag, name):
        index = fields_by_tag[tag][name]["array"]
        return decode_array(members[f"{index}.npy"]).shape

    assert read_shape("gaussian-mixtures", "precision")[1:] == (4, width, width)
    assert read_shape("laplace-features", "landmarks")[1:] == (width,)


def test_loaded_imputer_fits_no_distributions(tmp_path, monkeypatch):
    expected = compute_all_outputs(kf.KernelImputer().fit(X))
    kf.save(kf.KernelImputer().fit(X), tmp_path / "m")
    monkeypatch.setattr(IndependentModel, "_fit_distribution", None)
    loaded = kf.load(tmp_path / "m")
    np.testing.assert_array_equal(compute_all_outputs(loaded), expected)
    empty_rows = X.mask(np.ones(X.shape, bool))  # These use the out-of-distribution calibration.
    assert loaded.sample(empty_rows, 1)[0].notna().all(axis=None)


@pytest.mark.parametrize("name", ["imputer", "svc"])
def test_migration_does_not_mutate_its_input(name):
    with open(MODEL_DIRECTORY / "v1" / f"{name}.kf", "rb") as stream:
        tree, version = read_tree(stream)
    before = serialise_tree(tree)
    first, second = (serialise_tree(migrate_tree(tree, version)) for _ in range(2))
    assert first == second != before
    assert serialise_tree(tree) == before


def test_format_1_imputer_is_refitted_once_with_a_warning(tmp_path):
    with pytest.warns(UserWarning, match="refitted from its 40 stored rows"):
        model = kf.load(MODEL_DIRECTORY / "v1" / "imputer.kf")
    expected = kf.KernelImputer(**model.get_params()).fit(X)
    assert model.report_["gaps"] == expected.report_["gaps"]
    np.testing.assert_allclose(model.report_["error"], expected.report_["error"], rtol=0.05)
    kf.save(model, tmp_path / "m")
    with warnings.catch_warnings(action="error"):
        actual = compute_all_outputs(kf.load(tmp_path / "m"))
        np.testing.assert_array_equal(actual, compute_all_outputs(model))


def test_output_configuration_and_custom_attributes_round_trip(tmp_path):
    model = kf.KernelImputer().set_output(transform="polars").fit(X[["a", "b"]])
    model.note = "the first wave"
    kf.save(model, tmp_path / "m")
    loaded = kf.load(tmp_path / "m")
    assert loaded.note == model.note
    assert loaded.transform(X[["a", "b"]]).equals(model.transform(X[["a", "b"]]))
