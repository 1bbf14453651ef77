"""Cells labelled "not applicable" stay missing in Python, as they do with the command."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import kernfill as kf

INAPPLICABLE_MASK = [True] * 9 + [False] * 71


@pytest.fixture
def survey(run_cli):
    rng = np.random.default_rng(0)
    hours = [97] * 9 + [99] * 5 + rng.normal(35, 5, 66).round().tolist()
    pyreadstat.write_sav(
        pd.DataFrame({"age": rng.normal(40, 9, 80), "hours": hours}),
        "in.sav",
        variable_value_labels={"hours": {97: "Not applicable", 99: "Refused"}},
        missing_ranges={"hours": [97, 99]},
    )
    return kf.read_table("in.sav")


def test_imputers_leave_inapplicable_cells_missing(survey, convert_table):
    assert survey["hours <n/a>"].to_list() == INAPPLICABLE_MASK
    table = convert_table(survey.to_pandas())
    imputer = kf.KernelImputer()
    results = [imputer.fit_transform(table), imputer.transform(table), *imputer.sample(table, 1)]
    for result in results:
        assert type(result) is type(table) and result.shape == (80, 2)
        assert np.isnan(np.asarray(result["hours"], float)).tolist() == INAPPLICABLE_MASK


def test_marker_column_is_optional(survey):
    imputer = kf.KernelImputer().fit(survey)
    assert imputer.transform(survey.drop("hours <n/a>"))["hours"].null_count() == 0
    missing_mask = survey.to_pandas().isna()
    assert imputer.transform(survey, missing_mask)["hours"].is_null().to_list() == INAPPLICABLE_MASK
    assert kf.read_table("in.sav", missing={"hours": [97]}).columns == ["age", "hours"]


def test_feature_names_and_plots_ignore_the_marker_column(survey):
    imputer = kf.MixtureKernelImputer()
    imputed = imputer.fit_transform(survey)
    assert imputed["hours"].is_null().to_list() == INAPPLICABLE_MASK
    assert imputer.get_feature_names_out(survey.columns).tolist() == imputed.columns
    assert kf.plot_fills(survey, imputed).axes


def test_command_and_python_api_agree(run_cli, survey):
    survey.write_parquet("in.parquet")
    for source in ("in.parquet", "in.sav"):
        assert run_cli("impute", source, "-o", "out.parquet", "--save-model", "model.kf")[0] == 0
        assert pd.read_parquet("out.parquet")["hours"].isna().tolist() == INAPPLICABLE_MASK
    assert kf.load("model.kf").transform(survey)["hours"].is_null().to_list() == INAPPLICABLE_MASK


def test_ampute_and_compare_respect_the_marker_column(survey):
    assert kf.ampute(survey, 0.5)["hours <n/a>"].to_list() == INAPPLICABLE_MASK
    comparison = kf.compare(survey, methods=["kernfill", "mean or mode"], repeats=2)
    assert len(comparison.to_frame()) == 2 and "lacks" not in str(comparison)
