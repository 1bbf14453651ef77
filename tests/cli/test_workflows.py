"""End-to-end workflows: imputing survey data, and training and serving a classifier."""

import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from sklearn.metrics import recall_score

import kernfill as kf


@pytest.fixture
def customers(run_cli):
    """Write train.csv and test.csv, train the classifier m.kf, and return the test rows."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.integers(18, 80, 900), "spend": rng.normal(size=900)})
    table["since"] = (pd.Timestamp("2020") + pd.to_timedelta(table.index, "D")).astype(str)
    table["churn"] = np.where(rng.logistic(size=900) < 1.2 * table["spend"] - 2.2, "yes", "no")
    table[:500].to_csv("train.csv", index=False)
    table[500:].to_csv("test.csv", index=False)
    assert run_cli("train", "train.csv", "--target", "churn", "-o", "m.kf")[0] == 0
    return table[500:]


def test_scoring_tunes_class_weights_and_predict_scores_a_test_file(run_cli, customers):
    run_cli(
        "train", "train.csv", "--target", "churn", "-o", "w.kf", "--scoring", "balanced_accuracy"
    )
    recalls = []
    for model in ("m.kf", "w.kf"):
        stderr = run_cli("predict", model, "test.csv", "--target", "churn", "-o", "out.csv")[2]
        predictions = pd.read_csv("out.csv")["prediction"]
        recalls.append(recall_score(customers["churn"], predictions, pos_label="yes"))
        printed_recall = float(re.search(r"recall of yes +(\S+)", stderr)[1])
        assert printed_recall == pytest.approx(recalls[-1], abs=1e-3)
    assert recalls[1] > recalls[0] + 0.3
    assert "model's classes" in run_cli("predict", "m.kf", "test.csv", "--target", "age")[2]


def test_partial_json_records_are_predicted_and_validated(run_cli, customers):
    Path("one.jsonl").write_text('{"spend": 2.5}\n')
    cli_probability = json.loads(run_cli("predict", "m.kf", "one.jsonl")[1])["probability_yes"]
    loaded_model = kf.load("m.kf")
    assert cli_probability == pytest.approx(
        loaded_model.predict_proba({"spend": 2.5})[0, 1], abs=1e-6
    )
    Path("one.jsonl").write_text('{"spend": 2.5, "Age": 30}\n')
    assert "unknown key 'Age'" in run_cli("predict", "m.kf", "one.jsonl")[2]
    for model in (loaded_model, kf.SVC().fit(customers.drop(columns="churn"), customers["churn"])):
        expected = model.decision_function({"since": "2021-01-01"})
        assert model.decision_function({"since": "2021-01-01T00:00:00.000Z", "age": ""}) == expected
        with pytest.raises(ValueError, match="no rows"):
            model.predict([])


def test_two_labelled_levels_are_ordered_by_code(tmp_path):
    path, labels = tmp_path / "t.sav", {"ill": {0: "no", 1: "yes", 9: "refused"}}
    table = pd.DataFrame({"ill": [1.0, 0, 9, 1]})
    pyreadstat.write_sav(table, path, variable_value_labels=labels, missing_ranges={"ill": [9]})
    assert kf.read_table(path).to_pandas()["ill"].cat.categories.tolist() == ["no", "yes"]
    assert kf.read_table(path, numeric=["ill"])["ill"].to_list() == [1, 0, None, 1]


LIST_MODULES_AT_EXIT = """
import atexit, sys
from kernfill.cli.app import run_console_script
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
run_console_script()"""


@pytest.mark.parametrize(
    "command, required, unused",
    [
        (
            "impute test.csv",
            {"kernfill.impute.kernel_imputer"},
            {"kernfill.persistence", "kernfill.svm", "kernfill.evaluation", "matplotlib"},
        ),
        ("impute test.csv --save-model imputer.kf", {"kernfill.persistence"}, {"matplotlib"}),
        (
            "impute test.csv --html report.html",
            {"matplotlib"},
            {"kernfill.persistence", "kernfill.svm"},
        ),
        ("predict m.kf test.csv", {"kernfill.svm"}, {"kernfill.evaluation", "matplotlib"}),
        ("predict m.kf test.csv --target churn", {"kernfill.evaluation"}, {"matplotlib"}),
        (
            "profile test.csv",
            {"kernfill.diagnostics.profile"},
            {"sklearn", "kernfill.tabular.estimator", "matplotlib"},
        ),
    ],
)
def test_commands_start_without_the_libraries_that_they_do_not_use(
    customers, command, required, unused
):
    incomplete = customers.assign(spend=customers["spend"].mask(customers["age"] < 25))
    incomplete.to_csv("test.csv", index=False)
    arguments = [sys.executable, "-c", LIST_MODULES_AT_EXIT, *command.split()]
    process = subprocess.run(arguments, capture_output=True, text=True, check=True)
    imported = set(process.stderr.splitlines()[-1].split())
    assert imported & (required | unused) == required


@pytest.mark.parametrize("labels", [np.arange(30) * 7.0, np.array([f"Ward{k}" for k in range(30)])])
def test_detected_group_column_is_neither_imputed_nor_stored(labels, tmp_path):
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(30), 12)
    scores = rng.normal(size=(30, 12, 2)).cumsum(axis=1).reshape(360, 2)
    table = pd.DataFrame(scores, columns=["a", "b"]).assign(clinic=labels[cluster])
    table["day"] = np.tile(np.arange(12), 30)
    table.loc[::40, "clinic"] = table.loc[1::5, "a"] = None
    with pytest.warns(kf.DataWarning, match="Not imputed.*'clinic'"):
        imputer = kf.KernelImputer().fit(table)
    assert imputer.group_ == "clinic" and imputer.transform(table)["clinic"].isna().sum() == 9
    kf.save(imputer, tmp_path / "m.kf")
    assert b"Ward" not in zipfile.ZipFile(tmp_path / "m.kf").read("model.json")
    imputed = kf.KernelImputer(categorical=["clinic"]).fit_transform(table)
    assert imputed["clinic"].isin(labels).all()


def test_reported_error_is_comparable_with_its_baseline():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"day": pd.date_range("2024", periods=400)})
    table["a"] = table["b"] = rng.normal(size=400).cumsum()
    table["b"] += rng.normal(size=400)
    table["flag"] = pd.array(rng.binomial(1, 0.3, 400), "Int64")
    table.loc[::5, ["a", "b"]] = table.loc[1::4, "flag"] = None
    report = kf.KernelImputer(time="day").fit(table).report_
    assert np.isnan(report.row("day")["error"]) and not report.row("a")["caution"]
    flag = report.row("flag")
    assert flag["baseline_error"] == pytest.approx(table["flag"].mean())
    assert flag["error"] == pytest.approx(flag["baseline_error"], rel=0.2)


@pytest.mark.parametrize("suffix", ["sav", "dta"])
def test_not_applicable_values_are_not_imputed(run_cli, suffix):
    rng = np.random.default_rng(0)
    inapplicable, refused = (97, 99) if suffix == "sav" else "ab"
    table = pd.DataFrame({"age": rng.normal(40, 9, 80), "hours": rng.normal(35, 5, 80).round()})
    table["hours"] = [inapplicable] * 9 + [refused] * 5 + table["hours"][14:].tolist()
    keyword = "missing_ranges" if suffix == "sav" else "missing_user_values"
    missing_options = {keyword: {"hours": [inapplicable, refused]}}
    labels = {"hours": {inapplicable: "Not applicable", refused: "Refused"}}
    write, read = (getattr(pyreadstat, f"{verb}_{suffix}") for verb in ("write", "read"))
    write(table, f"t.{suffix}", variable_value_labels=labels, **missing_options)
    stderr = run_cli("impute", f"t.{suffix}", "-o", f"out.{suffix}")[2]
    assert "Imputed 5 cells" in stderr and "not applicable stay missing in hours" in stderr
    hours = read(f"out.{suffix}", user_missing=True)[0]["hours"].tolist()
    assert hours[:9] == [inapplicable] * 9 and refused not in hours
    run_cli("impute", f"t.{suffix}", "--draws", 2, "-o", "draws.csv")
    assert pd.read_csv("draws.csv")["hours"].isna().sum() == 14 + 2 * 9
    assert "Imputed 14 " in run_cli("impute", f"t.{suffix}", "--missing", "hours=Not applicable")[2]
