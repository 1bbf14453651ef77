"""Value labels, missing-value codes and cells of SPSS, Stata and SAS files."""

import datetime as dt
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import kernfill as kf
from kernfill.io.reading import statistical

ROW_COUNT = 60
MOOD_LABELS = {1.0: "low", 2.0: "fair", 3.0: "high", 9.0: "Refused"}


def repeat_cells(*cells):
    return [cells[k % len(cells)] for k in range(ROW_COUNT)]


@pytest.fixture
def sav_path(run_cli):
    table = pd.DataFrame(
        {
            "mood": repeat_cells(1.0, 2.0, 3.0, 9.0, None),
            "scale": repeat_cells(1.0, 2.0, 4.0, 5.0, 6.0, 7.0, None),
            "pay": [-1.0, -2.0, *(np.arange(ROW_COUNT - 2) * 1.25)],
            "town": repeat_cells("Köln", "Bonn", "", "XX"),
            "born": [None, *(dt.date(1950 + k, 3, 1) for k in range(ROW_COUNT - 1))],
        }
    )
    pyreadstat.write_sav(
        table,
        "in.sav",
        file_label="Wave 1",
        note="A note",
        column_labels={"mood": "How do you feel?"},
        variable_value_labels={"mood": MOOD_LABELS, "scale": {1: "never", 7: "always"}},
        missing_ranges={"mood": [9], "pay": [{"lo": -5, "hi": -1}], "town": ["XX"]},
        variable_measure={"mood": "ordinal", "scale": "nominal"},
        variable_format={"pay": "DOLLAR10.2", "born": "EDATE10"},
    )
    return "in.sav"


@pytest.fixture
def dta_path(run_cli):
    table = pd.DataFrame(
        {
            "job": repeat_cells(1, 2, 5, "a", None),
            "pay": ["b", *(np.arange(ROW_COUNT - 1) * 1.25).tolist()],
            "town": repeat_cells("Köln", "Bonn", ""),
            "day": [None, *range(ROW_COUNT - 1)],
        }
    )
    pyreadstat.write_dta(
        table,
        "in.dta",
        variable_value_labels={"job": {1: "cook", 2: "clerk", 5: "clerk", "a": "Refused"}},
        missing_user_values={"job": ["a"], "pay": ["b"]},
        variable_format={"day": "%tdDD/NN/CCYY", "pay": "%9.2f"},
    )
    return "in.dta"


def run_successfully(run_cli, *arguments):
    status, _, messages = run_cli(*arguments)
    assert status == 0, messages
    return messages


def test_value_labels_become_levels_and_declared_codes_are_missing(sav_path, dta_path):
    table = kf.read_table(sav_path)
    assert table["mood"].dtype == pl.Enum(["low", "fair", "high"])
    assert table["mood"].to_list() == repeat_cells("low", "fair", "high", None, None)
    assert table["scale"].to_list() == repeat_cells(1, 2, 4, 5, 6, 7, None)
    assert table["pay"][:3].to_list() == [None, None, 0]
    assert table["town"].to_list() == repeat_cells("Köln", "Bonn", None, None)
    assert table["born"][1] == dt.date(1950, 3, 1)
    overridden = kf.read_table(sav_path, missing={"mood": [1]}, not_missing={"mood": [9]})
    assert overridden["mood"].to_list() == repeat_cells(None, "fair", "high", "Refused", None)
    table = kf.read_table(dta_path)
    assert table["job"].to_list() == repeat_cells("cook", "clerk (2)", "clerk (5)", None, None)
    assert table["day"][1] == dt.date(1960, 1, 1)


def test_chunk_size_does_not_change_the_table(sav_path, dta_path, monkeypatch):
    expected = [kf.read_table(path) for path in (sav_path, dta_path)]
    monkeypatch.setattr(statistical, "_CHUNK_CELLS", 80)
    assert all(
        kf.read_table(p).equals(t) for p, t in zip((sav_path, dta_path), expected, strict=True)
    )


@pytest.mark.parametrize("output", ["out.sav", "out.zsav"])
def test_spss_output_preserves_the_dictionary(run_cli, sav_path, output):
    run_successfully(run_cli, "impute", sav_path, "-o", output, "--leave", "pay")
    original, expected_metadata = pyreadstat.read_sav(sav_path, user_missing=True)
    actual, metadata = pyreadstat.read_sav(output, user_missing=True)
    for attribute in (
        *("variable_value_labels", "missing_ranges", "original_variable_types", "column_labels"),
        *("variable_measure", "file_label", "notes"),
    ):
        assert getattr(metadata, attribute) == getattr(expected_metadata, attribute)
    observed_mask = kf.read_table(sav_path).to_pandas().notna()
    pd.testing.assert_frame_equal(actual[observed_mask], original[observed_mask])
    assert actual["pay"].equals(original["pay"]) and set(actual["mood"]) == {1, 2, 3}
    assert actual.notna().all(axis=None)


def test_stata_output_preserves_unimputed_missing_tags(run_cli, dta_path):
    messages = run_successfully(run_cli, "impute", dta_path, "-o", "out.dta", "--leave", "pay")
    assert "'.a' × 12" in messages and "empty × 12" in messages
    actual, metadata = pyreadstat.read_dta("out.dta", user_missing=True)
    assert actual["pay"][0] == "b" and set(actual["job"]) == {1, 2, 5}
    assert metadata.variable_value_labels["job"]["a"] == "Refused"
    assert metadata.original_variable_types["pay"] == "%9.2f"
    assert pd.read_stata("out.dta", convert_categoricals=False)["day"][2] == dt.datetime(1960, 1, 2)


def test_unimputed_missing_codes_convert_between_spss_and_stata(run_cli, sav_path, dta_path):
    run_successfully(run_cli, "impute", sav_path, "-o", "out.dta", "--leave", "mood")
    actual, metadata = pyreadstat.read_dta("out.dta", user_missing=True)
    assert actual["mood"][3] == "a" and metadata.variable_value_labels["mood"]["a"] == "Refused"
    run_successfully(run_cli, "impute", dta_path, "-o", "out.sav", "--leave", "job")
    actual, metadata = pyreadstat.read_sav("out.sav", user_missing=True)
    assert metadata.variable_value_labels["job"][actual["job"][3]] == "Refused"
    assert kf.read_table("out.sav")["job"].equals(kf.read_table(dta_path)["job"])


def test_draws_use_the_stata_flong_format(run_cli, dta_path):
    messages = run_successfully(
        run_cli, "impute", dta_path, "-o", "out.dta", "--draws", 2, "--leave", "pay"
    )
    assert "mi import flong, m(mi_m) id(mi_id) imputed(job town day)" in messages
    actual, metadata = pyreadstat.read_dta("out.dta", user_missing=True)
    assert actual["mi_m"].tolist() == np.repeat([0, 1, 2], ROW_COUNT).tolist()
    assert actual["mi_id"].tolist() == 3 * list(range(1, ROW_COUNT + 1))
    assert actual["job"][:ROW_COUNT].isna().sum() == 24 and actual["job"][ROW_COUNT:].notna().all()
    assert actual["pay"][::ROW_COUNT].tolist() == ["b"] * 3
    assert metadata.variable_value_labels["town"] == {1: "Bonn", 2: "Köln"}


def test_saved_model_decodes_labels_as_in_fit(run_cli, sav_path):
    run_successfully(run_cli, "impute", sav_path, "-o", "out.csv", "--save-model", "model.kf")
    table, metadata = pyreadstat.read_sav(sav_path)
    pyreadstat.write_sav(table[:1], "one.sav", variable_value_labels=metadata.variable_value_labels)
    run_successfully(run_cli, "impute", "one.sav", "-o", "one.csv", "--model", "model.kf")
    assert Path("one.csv").read_text().splitlines()[1].startswith("low,1,")


@pytest.mark.filterwarnings("always::kernfill.DataWarning")
@pytest.mark.parametrize("output", ["out.sav", "out.dta"])
def test_parquet_cells_convert_losslessly(run_cli, output):
    exact_columns = {
        "x": repeat_cells(0.1 + 0.2, 1e-200, -3.0),
        "integer": repeat_cells(3_000_000_000, -1),
        "words": repeat_cells("é" * 1500, "b"),
        "day": repeat_cells(dt.date(1900, 1, 1), dt.date(2024, 2, 29)),
        "at": repeat_cells(dt.datetime(2024, 2, 29, 1, 2, 3, 4000), dt.datetime(1930, 1, 1)),
        "clock": repeat_cells(dt.time(23, 59, 59), dt.time(0)),
    }
    text_columns = {
        "big": repeat_cells(2**53 + 1, 1),
        "precise": repeat_cells(Decimal("0.12345678901234567891")),
    }
    renamed_columns = {
        "body mass (g)": repeat_cells(1.5, 2.5, None),
        "with": repeat_cells(True, False),
    }
    pl.DataFrame(exact_columns | text_columns | renamed_columns).write_parquet("in.parquet")
    messages = run_successfully(
        run_cli, "impute", "in.parquet", "-o", output, "--ignore", "big,precise,words"
    )
    assert "written as 'body_mass_g_'" in messages
    read_file = pyreadstat.read_sav if output == "out.sav" else pyreadstat.read_dta
    actual, metadata = read_file(output, output_format="dict")
    assert {name: actual[name] for name in exact_columns} == exact_columns
    assert all(actual[name] == list(map(str, cells)) for name, cells in text_columns.items())
    assert metadata.column_names_to_labels["body_mass_g_"] == "body mass (g)"
    assert metadata.variable_value_labels["with_"] == {0: "false", 1: "true"}


def test_overlong_value_label_is_rejected(run_cli):
    levels = pl.Series(repeat_cells("a" * 300, "b", None), dtype=pl.Categorical)
    pl.DataFrame({"level": levels, "x": repeat_cells(1.5, 2.5)}).write_parquet("in.parquet")
    status, _, messages = run_cli("impute", "in.parquet", "-o", "out.sav")
    assert status == 1 and "labels of column 'level'" in messages and not Path("out.sav").exists()


def test_weighted_file_is_not_overwritten(run_cli, sav_path):
    run_successfully(run_cli, "impute", sav_path, "-o", sav_path, "--overwrite")
    weighted = bytearray(Path(sav_path).read_bytes())
    weighted[76] = 2
    Path(sav_path).write_bytes(weighted)
    status, _, messages = run_cli("impute", sav_path, "-o", sav_path, "--overwrite")
    assert status == 1 and "weighting" in messages and Path(sav_path).read_bytes() == weighted


@pytest.mark.filterwarnings("ignore:The values in .* may be structurally missing")
def test_text_column_stays_text_and_its_draws_are_labelled(run_cli):
    Path("in.csv").write_text("code,x\n" + "007,1.5\n012,2.5\n,3.5\n" * 10)
    run_successfully(run_cli, "impute", "in.csv", "-o", "out.dta")
    assert kf.read_table("out.dta")["code"][:2].to_list() == ["007", "012"]
    run_successfully(run_cli, "impute", "in.csv", "-o", "out.dta", "--draws", 2)
    assert pyreadstat.read_dta("out.dta")[1].variable_value_labels["code"] == {1: "007", 2: "012"}


def test_sas_transport_files_are_read_but_not_written(run_cli):
    table = pd.DataFrame({"X": repeat_cells(1.5, None), "DAY": repeat_cells(dt.date(2020, 5, 17))})
    pyreadstat.write_xport(table, "in.xpt")
    assert kf.read_table("in.xpt").rows()[:2] == [(x, dt.date(2020, 5, 17)) for x in (1.5, None)]
    assert run_cli("impute", "in.xpt", "-o", "out.xpt")[0] == 1


def test_truncated_and_oversized_files_are_rejected(sav_path, dta_path, monkeypatch):
    for path in (sav_path, dta_path):
        Path("truncated").write_bytes(Path(path).read_bytes()[:-700])
        with pytest.raises(ValueError, match="truncated or damaged"):
            kf.read_table("truncated")
    monkeypatch.setattr(statistical, "MAX_STATISTICAL_CELLS", 100)
    with pytest.raises(ValueError, match="limit of 100 cells"):
        kf.read_table(sav_path)
