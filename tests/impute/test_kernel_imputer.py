"""The accuracy of `KernelImputer`, and of the errors and cautions in its `report_`."""

import numpy as np
import pandas as pd
import pytest
from conftest import (
    assert_same_imputations,
    generate_mixed_table,
    load_benchmark_table,
    mask_at_random,
)
from sklearn.impute import KNNImputer

import kernfill as kf


def compute_rmse(imputed, truth, missing_mask):
    return np.sqrt(
        np.mean((np.asarray(imputed, float) - np.asarray(truth, float))[missing_mask] ** 2)
    )


def test_rmse_is_below_knn_on_real_table():
    truth = load_benchmark_table("concrete").astype(float)
    truth = (truth - truth.mean()) / truth.std()
    incomplete = mask_at_random(truth)
    kernel_rmse, knn_rmse = (
        compute_rmse(imputer.fit_transform(incomplete), truth, incomplete.isna().to_numpy())
        for imputer in (kf.KernelImputer(), KNNImputer())
    )
    assert kernel_rmse < 0.7 * knn_rmse


@pytest.mark.parametrize("row_count", [40, 500])
@pytest.mark.parametrize("distribution", ["normal", "lognormal"])
def test_exact_relation_is_recovered(row_count, distribution):
    x, noise = getattr(np.random.default_rng(0), distribution)(size=(2, row_count))
    truth = pd.DataFrame({"x": x, "y": 2 * x, "noise": noise})
    incomplete = mask_at_random(truth)
    imputed = kf.KernelImputer(bounds={"y": (None, None)}).fit_transform(incomplete)
    assert (
        compute_rmse(imputed["y"], truth["y"], incomplete["y"].isna() & incomplete["x"].notna())
        < 0.02 * x.std()
    )


def test_outlier_does_not_degrade_other_imputed_values(incomplete_table, complete_table):
    with_outlier = incomplete_table.copy()
    with_outlier.loc[with_outlier["a"].first_valid_index(), "a"] = 1e9
    assert (
        compute_rmse(
            kf.KernelImputer().fit_transform(with_outlier)["a"],
            complete_table["a"],
            incomplete_table["a"].isna(),
        )
        < 0.6
    )


def test_out_of_range_row_warns_and_is_imputed_within_range(imputer, incomplete_table):
    with pytest.warns(kf.DataWarning, match="far outside"):
        imputed = imputer.transform(incomplete_table[:20].assign(a=1e300, b=-1e30))
    assert (
        imputed["curve"]
        .between(incomplete_table["curve"].min(), incomplete_table["curve"].max())
        .all()
    )


def test_high_cardinality_column_is_predictor_and_target():
    rng = np.random.default_rng(0)
    city, coordinates = rng.integers(300, size=4000), rng.normal(size=(300, 3))
    truth = pd.DataFrame(coordinates[city] + 0.02 * rng.normal(size=(4000, 3)), columns=list("xyz"))
    truth["city"] = [f"c{k}" for k in city]
    incomplete = mask_at_random(truth, 0.1)
    imputed = kf.KernelImputer().fit_transform(incomplete)
    assert (imputed["city"] == truth["city"])[incomplete["city"].isna()].mean() > 0.8
    imputed = kf.KernelImputer().fit_transform(incomplete[["x", "city"]])
    assert (
        compute_rmse(imputed["x"], truth["x"], incomplete["x"].isna() & incomplete["city"].notna())
        < 0.15
    )


def test_long_table_results_do_not_depend_on_batch():
    table = mask_at_random(generate_mixed_table(8000)[["a", "b", "curve"]])
    imputer = kf.KernelImputer()
    assert_same_imputations(imputer.fit_transform(table)[:50], imputer.transform(table[:50]))


def test_reported_errors_match_true_errors():
    truth = generate_mixed_table(3000).drop(columns="skewed")
    incomplete = mask_at_random(truth, 0.3)
    imputer = kf.KernelImputer()
    imputed = imputer.fit_transform(incomplete)
    for row in imputer.report_:
        name = row["column"]
        missing_mask = incomplete[name].isna()
        if row["unit"] == "RMSE":
            actual, baseline = (
                compute_rmse(imputed[name], truth[name], missing_mask),
                incomplete[name].std(),
            )
        else:
            actual = (imputed[name] != truth[name])[missing_mask].mean()
            baseline = 1 - incomplete[name].value_counts(normalize=True).max()
        assert row["error"] == pytest.approx(actual, rel=0.2)
        assert row["baseline_error"] == pytest.approx(baseline, rel=0.01)
        assert (row["gaps"], row["caution"]) == (missing_mask.sum(), "")


def test_reported_error_on_noise_is_near_baseline():
    noise = mask_at_random(pd.DataFrame(np.random.default_rng(0).normal(size=(150, 20))))
    report = kf.KernelImputer().fit(noise).report_
    assert np.median(np.divide(report["error"], report["baseline_error"])) > 0.95


@pytest.mark.filterwarnings("ignore:The values in .curve. may be structurally missing")
def test_report_lists_cautions(complete_table):
    table = complete_table.assign(
        skewed=complete_table["skewed"].where(complete_table["a"] < 0.5),
        curve=complete_table["curve"].where(complete_table["level"] != "low"),
        count=mask_at_random(complete_table["count"], 0.7),
    )
    report = kf.KernelImputer(ignore="flag").fit(table).report_
    assert "differ from the observed ones in their 'a'" in report.row("skewed")["caution"]
    assert "never observed where 'level' is 'low'" in report.row("curve")["caution"]
    assert report.row("count")["caution"].startswith("mostly missing")
    thyroid = kf.KernelImputer().fit(load_benchmark_table("hypothyroid"))
    assert "differ from the observed" in thyroid.report_.row("TBG")["caution"]


def test_report_escapes_column_names_and_converts_to_frames(incomplete_table):
    report = kf.KernelImputer().fit(incomplete_table.rename(columns={"a": "<b>\x1b[2J"})).report_
    assert "\x1b" not in str(report) and "<b>\\x1b[2J" in str(report)
    assert "<b>" not in report._repr_html_()
    assert report.to_frame().shape == report.to_frame("polars").shape == (7, 7)
