"""The `compare` function and command."""

from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from conftest import generate_mixed_table, load_reference_values, mask_at_random
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import kernfill as kf
from kernfill.evaluation.significance import compute_paired_t_test, compute_wald_interval

matplotlib.use("agg")
COMPLETE = generate_mixed_table(200)
INCOMPLETE = mask_at_random(COMPLETE, 0.1).assign(level=COMPLETE["level"])


def test_paired_t_test_matches_r():
    expected = load_reference_values("r_reference")["paired_t"]
    actual = compute_paired_t_test(expected["a"], expected["b"])
    fields = "mean_difference", "t", "p_two_sided", "p_greater"
    assert actual == pytest.approx([expected[field] for field in fields])
    corrected = compute_paired_t_test(expected["a"], expected["b"], 0.25)
    assert corrected.t == pytest.approx(actual.t * np.sqrt(0.1 / 0.35))


def test_wald_interval_matches_r():
    expected = load_reference_values("r_reference")["wald_interval"]
    actual = compute_wald_interval(expected["errors"] / expected["n"], expected["n"])
    assert actual == pytest.approx(expected["ci95"])


def test_default_imputers_run_and_are_scored_relative_to_the_baseline(convert_table):
    result = kf.compare(
        convert_table(mask_at_random(COMPLETE, 0.1)[["a", "b", "skewed", "level"]]), repeats=2
    )
    assert (result.winner, len(result.summary), len(result.failures)) == ("kernfill", 8, 0)
    baseline = result.summary.row("mean or mode")
    assert baseline["error"] == pytest.approx(1) and baseline["rmse"] == pytest.approx(1, abs=0.25)
    assert len(result.columns) == 8 * 4 and "missing values resemble" in str(result)


@pytest.mark.parametrize("target", ["level", "b"])
def test_default_models_outperform_the_constant_baseline(target):
    result = kf.compare(INCOMPLETE.assign(b=COMPLETE["b"]), target, cv=2, repeats=1)
    assert (len(result.summary), len(result.failures)) == (8, 0)
    assert result.summary["method"][-1] == "trivial"


def test_errors_match_cross_val_score():
    model = make_pipeline(StandardScaler(), SimpleImputer(), KNeighborsClassifier())
    table = INCOMPLETE[["a", "b", "curve", "level"]]
    result = kf.compare(table, "level", methods=[model], cv=KFold(4))
    expected = 1 - cross_val_score(model, table.iloc[:, :3], table["level"], cv=KFold(4))
    np.testing.assert_allclose(result.runs["error"], expected)


def test_methods_share_their_masks():
    result = kf.compare(INCOMPLETE, methods=[KNNImputer(), KNNImputer()])
    assert "is not significant" in result.verdict and result.summary["p_value"][1] == 1


def test_significant_differences_are_reported_for_each_rate():
    methods = {"kernel": "kernfill", "baseline": "mode"}
    corrected = kf.compare(INCOMPLETE, methods=methods, rates=[0.1, 0.3], repeats=4)
    assert corrected.verdict.count("the difference is significant") == 2
    assert corrected.plots == ("boxes", "rates", "fills")
    uncorrected = kf.compare(INCOMPLETE, methods=methods, rates=[0.1, 0.3], repeats=4, test="paper")
    assert uncorrected.summary["p_value"][1] < corrected.summary["p_value"][1]
    assert corrected.to_html().count("<img") == 3 and corrected.to_frame().shape[0] == 4


def test_regressor_imputes_by_chained_equations():
    result = kf.compare(INCOMPLETE[["a", "skewed"]], methods=[LinearRegression()], repeats=2)
    assert result.summary["error"][0] < 0.85


def test_failure_is_reported_and_other_methods_continue():
    result = kf.compare(INCOMPLETE, "level", methods=[LogisticRegression(), "trivial"])
    assert result.winner == "trivial"
    assert "NaN" in result.failures.row("LogisticRegression")["reason"]
    all_failed = kf.compare(INCOMPLETE, "level", methods=[LogisticRegression()])
    assert "Every method failed" in all_failed.to_html()


def test_plot_and_test_raise_value_error_if_every_method_failed():
    result = kf.compare(INCOMPLETE, "level", methods=[LogisticRegression()], cv=2, repeats=1)
    with pytest.raises(ValueError, match="no results to plot"):
        result.plot()
    with pytest.raises(ValueError, match="Every method failed"):
        result.test("LogisticRegression", "LogisticRegression")


def test_imputed_against_true_plot_counts_cells_of_all_categories():
    level_indices = np.arange(240) % 12
    table = pd.DataFrame(
        {"x": level_indices / 2, "level": np.take([*"abcdefghijkl"], level_indices)}
    )
    result = kf.compare(table, methods=["KNNImputer"], columns=["level"], rates=0.25, repeats=1)
    (axes,) = result.plot("fills").axes
    assert axes.collections[0].get_array().sum() == 60
    assert axes.get_xticklabels()[-1].get_text() == "(others)"


@pytest.mark.parametrize("target", ["y", None])
def test_groups_prevent_leakage_between_folds(target):
    rng, subject = np.random.default_rng(0), np.arange(300) // 6
    table = pd.DataFrame(rng.normal(size=(50, 5))[subject]).add_prefix("x")
    table["y"] = rng.integers(2, size=50)[subject]
    method = KNeighborsClassifier(1) if target else KNNImputer(n_neighbors=1)
    ungrouped = kf.compare(table, target, methods=[method])
    grouped = kf.compare(table.assign(subject=subject), target, methods=[method], groups="subject")
    assert grouped.summary["error"][0] > ungrouped.summary["error"][0] + 0.3


def test_compare_command_prints_and_writes_the_comparison(run_cli):
    INCOMPLETE.to_csv("in.csv", index=False)
    options = "--method", "kernfill", "--method", "knn", "--column", "a", "--max-rows", "100"
    status, stdout, _ = run_cli("compare", "in.csv", *options, "--html", "page.html")
    assert status == 0 and "has the lowest error" in stdout and "100 random rows" in stdout
    assert "knn" in Path("page.html").read_text("utf-8")
    assert (
        "error rate" in run_cli("compare", "in.csv", "--target", "level", "--method", "trivial")[1]
    )
    assert "Give one of" in run_cli("compare", "in.csv", "--method", "magic")[2]
