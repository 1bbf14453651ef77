"""Larger models that release 0.1.0 saved reproduce the results that it recorded.

`data/models/make_v1.py` generated them. The expected numbers have six significant digits.
"""

import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kernfill as kf

DIRECTORY = Path(__file__).parents[1] / "data" / "models" / "v1"
pytestmark = pytest.mark.filterwarnings("ignore:.*It was refitted")
ORDINAL_LEVELS = {"grade": list(range(40))}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def decompress_model(name):
    path = Path(f"{name}.kf")
    path.write_bytes(lzma.decompress((DIRECTORY / f"{name}.kf.xz").read_bytes()))
    return path


def load_sample(name):
    """Return the model, its input rows and its recorded results."""
    rows = pd.read_csv(DIRECTORY / f"{name.split('_')[0]}.csv")
    return kf.load(decompress_model(name)), rows, pd.read_csv(DIRECTORY / f"{name}.expected.csv")


def read_survey(path):
    table = pd.read_csv(path, sep=";", decimal=",")
    dates = pd.to_datetime(table["seen"], format="%d.%m.%Y")
    return table.assign(seen=(dates - pd.Timestamp(0)).dt.days)


def assert_tables_equal(imputed, expected):
    pd.testing.assert_frame_equal(imputed, expected, check_dtype=False, rtol=1e-3, atol=1e-3)


def assert_imputations_similar(imputed, expected, rows):
    """Assert the agreement that any valid method fitted to the same rows would reach."""
    assert_tables_equal(imputed.mask(rows.isna()), rows)
    assert (imputed.isna() == expected.isna()).mean().min() > 0.95
    compared_mask = rows.isna() & expected.notna() & imputed.notna()
    assert compared_mask.sum().sum() > 200
    for name in rows.columns[compared_mask.any()]:
        mask = compared_mask[name]
        actual_cells, expected_cells = imputed[name][mask], expected[name][mask]
        if actual_cells.dtype.kind in "fi":
            rmse = np.sqrt(np.mean((actual_cells - expected_cells) ** 2))
            assert rmse < 0.4 * rows[name].std(), name
        else:
            assert (actual_cells == expected_cells).mean() > 0.55, name


def assert_imputations_equally_accurate(impute, imputed, expected, rows):
    """Assert that the distance from `imputed` to `expected` is well below the imputation error.

    The true values were not recorded, so that error is measured on observed cells, by masking one
    column at a time. It must be well below the error of mean imputation.
    """
    assert_imputations_similar(imputed, expected, rows)
    errors, distances = [], []
    for name in rows.select_dtypes("number"):
        missing_mask = rows[name].isna() & expected[name].notna()
        if missing_mask.any():
            predicted = impute(rows.assign(**{name: np.nan}))[name]
            errors.append(((predicted - rows[name]) ** 2).mean() / rows[name].var())
            differences = (imputed[name] - expected[name])[missing_mask]
            distances.append((differences**2).mean() / rows[name].var())
    assert np.mean(distances) < 0.4 * np.mean(errors) and np.mean(errors) < 0.3


@pytest.mark.parametrize("name", ["wide_svc", "levels_svc"])
def test_classifier_reproduces_recorded_probabilities(name):
    model, rows, expected = load_sample(name)
    assert model.classes_.tolist() == expected.columns.tolist()
    np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-3)


def test_mixture_imputer_reproduces_recorded_imputations():
    model, rows, expected = load_sample("levels_mixture")
    assert_tables_equal(model.transform(rows), expected)


@pytest.mark.parametrize("name", ["wide_imputer", "levels_imputer"])
def test_refitted_imputer_approximates_recorded_imputations(name):
    model, rows, expected = load_sample(name)
    assert_imputations_equally_accurate(model.transform, model.transform(rows), expected, rows)


@pytest.mark.parametrize("name, row_count", [("wide_imputer", 60), ("levels_imputer", 260)])
def test_refitted_imputer_preserves_rows_and_parameters(name, row_count):
    model, rows, expected = load_sample(name)
    assert model.rows_held_ == row_count
    assert model.feature_names_in_.tolist() == rows.columns.tolist()
    assert model.report_["gaps"] == rows[:row_count].isna().sum().tolist()
    if name == "wide_imputer":
        assert model.leave == rows.columns.drop(rows.columns[::15]).tolist()
    else:
        assert model.ordinal == ORDINAL_LEVELS
        assert model.levels("town") == sorted(rows["town"][:row_count].dropna().unique())
    assert_imputations_similar(model.transform(rows), expected, rows)


def test_refitted_imputer_with_several_column_blocks_can_sample():
    model, rows, expected = load_sample("wide_imputer")
    assert model.sample(rows, 1, random_state=0)[0].isna().equals(expected.isna())


@pytest.fixture
def imputed_path(run_cli):
    arguments = "--model", decompress_model("survey"), "-o", "out.csv"
    assert run_cli("impute", DIRECTORY / "survey.csv", *arguments)[0] == 0
    return Path("out.csv")


def test_cli_model_approximates_recorded_imputations(imputed_path, run_cli):
    def impute(rows):
        dates = pd.to_datetime(rows["seen"].astype("Int64"), unit="D").dt.strftime("%d.%m.%Y")
        formatted = rows.assign(seen=dates).astype({"age": "Int64", "cigarettes": "Int64"})
        formatted.to_csv("masked.csv", sep=";", decimal=",", index=False)
        Path("reimputed.csv").write_text(run_cli("impute", "masked.csv", "--model", "survey.kf")[1])
        return read_survey("reimputed.csv")

    rows = read_survey(DIRECTORY / "survey.csv")
    expected = read_survey(DIRECTORY / "survey.expected.csv")
    assert_imputations_equally_accurate(impute, read_survey(imputed_path), expected, rows)


def test_cli_model_preserves_conditions_and_column_formats(imputed_path):
    rows, imputed = read_survey(DIRECTORY / "survey.csv"), read_survey(imputed_path)
    assert_imputations_similar(imputed, read_survey(DIRECTORY / "survey.expected.csv"), rows)
    assert imputed["cigarettes"].notna().equals(imputed["smoker"] == "yes")
    assert imputed["weight"][rows["weight"].isna()].between(60, 90).all()
    lines = pd.Series(imputed_path.read_text().splitlines()[1:])
    assert lines.str.fullmatch(r"\d\d;\d\d,\d;\d\d\.\d\d\.\d{4};(no;|yes;\d+)").all()


def test_cli_model_parses_ambiguous_rows_with_stored_column_formats(run_cli):
    Path("new.csv").write_text("age;weight;seen;smoker;cigarettes\n;;02.12.2022;;\n")
    status, output, _ = run_cli("impute", "new.csv", "--model", decompress_model("survey"))
    age, weight, _, smoker, _ = output.splitlines()[1].split(";")
    assert status == 0 and int(age) > 65 and "," in weight and smoker == "yes"
