"""Training, saving and applying models on the command line."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import generate_mixed_table, mask_at_random

import kernfill as kf


@pytest.fixture
def clinic(run_cli):
    """Write in.csv, and return its table and its lines."""
    truth = generate_mixed_table(150).round(2)
    table = mask_at_random(truth[["a", "b", "level"]], 0.1).assign(
        patient=[f"MARKER{k:03}" for k in range(150)],
        ward=[f"0{k % 3}" for k in range(150)],
        seen=pd.date_range("2024", periods=150).strftime("%d/%m/%Y"),
        dose=truth["count"].mask(truth["b"] > 1, -9),
        ill=np.where(truth["a"] + truth["b"] ** 2 > 1, "Yes", "No"),
        size=truth["curve"],
    )
    table.to_csv("in.csv", index=False)
    lines = Path("in.csv").read_text().splitlines(keepends=True)
    return table, lines


def parse_csv(text):
    return pd.read_csv(io.StringIO(text), dtype=str)


def test_train_and_predict_classes(run_cli, clinic):
    table, lines = clinic
    status, stdout, stderr = run_cli(
        "train", "in.csv", "--target", "ill", "-o", "m.kf", "--missing", "dose=-9"
    )
    assert status == 0
    assert all(word in stdout for word in ("accuracy", "AUC", "recall of", "trivial"))
    assert "2 classes" in stderr and "rows of the table" in stderr
    assert "patient (identifier)" in stderr
    assert b"MARKER" not in Path("m.kf").read_bytes()
    batch = parse_csv(run_cli("predict", "m.kf", "in.csv")[1])
    assert list(batch) == ["patient", "prediction", "probability_No", "probability_Yes"]
    assert batch["patient"].equals(table["patient"])
    assert (batch["prediction"] == table["ill"]).mean() > 0.85
    sentinel_rows = np.flatnonzero(table["dose"] == -9)
    incomplete_rows = np.flatnonzero(table["a"].isna())
    for row in [1, *sentinel_rows[:1], *incomplete_rows[:1]]:
        Path("one.csv").write_text(lines[0] + lines[row + 1])
        assert parse_csv(run_cli("predict", "m.kf", "one.csv")[1]).iloc[0].equals(batch.iloc[row])


def test_task_is_inferred_from_the_target_unless_given(run_cli, clinic):
    assert "RMSE" in run_cli("train", "in.csv", "--target", "size", "-o", "m.kf")[1]
    assert list(parse_csv(run_cli("predict", "m.kf", "in.csv")[1])) == ["patient", "prediction"]
    options = ["--target", "dose", "--task", "classification"]
    assert "AUC" in run_cli("train", "in.csv", *options, "-o", "m.kf")[1]


def test_train_warns_about_a_leaking_column(run_cli, clinic):
    table = clinic[0]
    bill = np.where(table["ill"] == "Yes", table["size"], np.nan)
    table.assign(bill=bill).to_csv("in.csv", index=False)
    stderr = run_cli("train", "in.csv", "--target", "ill", "-o", "m.kf")[2]
    assert "bill alone predicts ill almost perfectly" in stderr
    assert stderr.count("alone predicts") == 1


def test_group_option_keeps_each_subject_in_one_fold(run_cli):
    rng = np.random.default_rng(0)
    subject = np.arange(300) // 5
    table = pd.DataFrame(rng.normal(size=(60, 4))[subject] + rng.normal(size=(300, 4)) / 50)
    table = table.add_prefix("x").assign(subject=subject, y=rng.integers(2, size=60)[subject])
    table.to_csv("in.csv", index=False)
    ungrouped_accuracy, grouped_accuracy = (
        float(
            run_cli("train", "in.csv", "--target", "y", "-o", "m.kf", *group_options)[1].split()[4]
        )
        for group_options in ([], ["--group", "subject"])
    )
    assert ungrouped_accuracy > 0.9 > 0.7 > grouped_accuracy


def test_saved_imputer_gives_the_same_result_for_one_row_and_for_a_batch(run_cli, clinic):
    table, lines = clinic
    _, stdout, stderr = run_cli(
        "impute", "in.csv", "--target", "ill", "--save-model", "m.kf", "--missing", "dose=-9"
    )
    assert "150 rows of the table" in stderr
    assert run_cli("impute", "in.csv", "--model", "m.kf")[1] == stdout
    for row in np.flatnonzero((table["dose"] == -9) | table["level"].isna())[:6]:
        Path("one.csv").write_text(lines[0] + lines[row + 1])
        imputed_line = run_cli("impute", "one.csv", "--model", "m.kf")[1].splitlines()[1]
        assert imputed_line == stdout.splitlines()[row + 1]


def test_model_saved_in_python_predicts_files(run_cli, clinic):
    table = clinic[0]
    model = kf.SVR().fit(table[["a", "ward", "ill"]], table["size"])
    kf.save(model, "m.kf")
    cli_output = parse_csv(run_cli("predict", "m.kf", "in.csv")[1])["prediction"].astype(float)
    np.testing.assert_allclose(cli_output, model.predict(table))


def test_model_usage_errors_print_one_line(run_cli, clinic):
    run_cli("impute", "in.csv", "--save-model", "imputer.kf")
    clinic[0].drop(columns="b").to_csv("without_b.csv", index=False)
    for arguments, message in [
        (["predict", "imputer.kf", "in.csv"], "holds a KernelImputer"),
        (["predict", "in.csv", "in.csv"], "not a kernfill model"),
        (["impute", "without_b.csv", "--model", "imputer.kf"], "needs 'b'"),
        (["impute", "in.csv", "--model", "imputer.kf", "--target", "ill"], "would leak"),
        (["train", "in.csv", "--target", "level", "-o", "m.kf"], "is missing in"),
        (["train", "in.csv", "--target", "ill", "-o", "in.csv"], "is an input"),
    ]:
        status, _, stderr = run_cli(*arguments)
        assert status == 1 and message in stderr and stderr.count("\n") == 1


def test_model_trained_on_the_command_line_predicts_frames(run_cli, clinic):
    table = clinic[0].assign(smoker=np.where(clinic[0]["size"] > 0.5, "yes", "no"))
    table.loc[:4, "ill"] = None
    table.to_csv("in.csv", index=False)
    options = ["--target", "ill", "--missing", "dose=-9", "--drop-unlabelled"]
    stdout = run_cli("train", "in.csv", *options, "-o", "m.kf")[1]
    cli_output = parse_csv(run_cli("predict", "m.kf", "in.csv")[1])
    model = kf.load("m.kf")
    assert "recall of Yes" in stdout
    assert model.predict(table).tolist() == cli_output["prediction"].tolist()
    np.testing.assert_allclose(
        model.predict_proba(table)[:, 1], cli_output["probability_Yes"].astype(float), atol=1e-6
    )


def test_saved_imputer_stores_only_if_conditions(run_cli):
    Path("in.csv").write_text("smoker,cigarettes\n" + "yes,10\nno,\nNo,\n" * 5 + ",12\nY,\n")
    options = ["--only-if", "cigarettes:smoker=yes"]
    stdout = run_cli("impute", "in.csv", *options, "--save-model", "m.kf")[1]
    assert stdout.splitlines()[-3:-1] == ["No,", "yes,12"]
    assert stdout.splitlines()[-1] != "Y,"
    assert run_cli("impute", "in.csv", "--model", "m.kf")[1] == stdout


def test_environment_variable_enables_the_traceback(run_cli, monkeypatch):
    assert run_cli("impute", "absent.csv")[0] == 1
    monkeypatch.setenv("KERNFILL_TRACEBACK", "1")
    with pytest.raises(OSError, match=r"absent\.csv"):
        run_cli("impute", "absent.csv")
