"""The `profile` function and command."""

import base64
import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from conftest import (
    generate_mixed_table,
    load_benchmark_table,
    load_reference_values,
    mask_at_random,
)

import kernfill as kf

matplotlib.use("agg")
PIMA = load_benchmark_table("pima").iloc[:, :-1]
COMPLETE = generate_mixed_table(3000)


def test_pima_patterns_match_r(convert_table):
    r_result = load_reference_values("r_reference")["md_pattern_pima"]
    names = np.array(r_result["columns"])
    expected = {
        frozenset(names[np.logical_not(observed_mask)].tolist()): count
        for observed_mask, count in zip(r_result["observed"], r_result["counts"], strict=True)
    }
    profile = kf.profile(convert_table(PIMA))
    assert {frozenset(row["missing"]): row["count"] for row in profile.patterns} == expected
    assert sum(profile.columns["gaps"]) == 652
    assert sum(row["gaps"] * row["rows"] for row in profile.rows) == 652
    pair = next(iter(profile.together))
    assert (pair["column"], pair["other"], pair["both_missing"]) == ("triceps", "insulin", 227)
    assert pair["correlation"] == pytest.approx(PIMA.isna().corr().loc["triceps", "insulin"])
    assert profile.predictors.row("triceps")["predictor"] == "age"


def compute_reference_little_test(X):
    """Return the statistic and degrees of freedom, from a Gaussian that is fitted by EM."""
    missing_mask = np.isnan(X)
    patterns = [
        (~pattern, (missing_mask == pattern).all(axis=1))
        for pattern in np.unique(missing_mask, axis=0)
    ]
    mean, cov = np.nanmean(X, axis=0), np.diag(np.nanvar(X, axis=0))
    for _ in range(100):
        imputed, conditional_cov = X.copy(), np.zeros_like(cov)
        for observed, rows in patterns:
            gain = cov[:, observed] @ np.linalg.inv(cov[np.ix_(observed, observed)])
            imputed[rows] = mean + (X[rows] - mean)[:, observed] @ gain.T
            conditional_cov += rows.sum() * (cov - gain @ cov[observed])
        mean, cov = imputed.mean(axis=0), np.cov(imputed.T, ddof=0) + conditional_cov / len(X)
    statistic = 0
    for observed, rows in patterns:
        residual = (X[rows].mean(axis=0) - mean)[observed]
        observed_cov = cov[np.ix_(observed, observed)]
        statistic += rows.sum() * residual @ np.linalg.solve(observed_cov, residual)
    return statistic, sum(observed.sum() for observed, _ in patterns) - X.shape[1]


def test_littles_test_matches_the_reference_implementation():
    actual = kf.profile(PIMA).little
    expected = compute_reference_little_test(PIMA.to_numpy(float))
    assert (actual.statistic, actual.df) == pytest.approx(expected, rel=2e-3)
    assert actual.p_value < 1e-6


def test_false_positives_are_rare_under_mcar():
    rng = np.random.default_rng(0)
    tables = (mask_at_random(pd.DataFrame(rng.normal(size=(300, 4))), seed=k) for k in range(60))
    profiles = [kf.profile(table) for table in tables]
    assert 0.35 < np.mean([profile.little.p_value for profile in profiles]) < 0.65
    assert sum(len(p.together) + len(p.predictors) + len(p.disguises) for p in profiles) <= 3


def test_suspected_sentinels_are_reported(run_cli):
    table = PIMA.fillna(0).assign(
        age=PIMA["age"].mask(PIMA.index % 50 == 0, -999),
        mood=np.resize([1, 2, 3, 4, 5, 3, 99], 768),
        job=np.resize(["a", "b", "Unknown"], 768),
    )
    actual = {(suspect.column, suspect.value) for suspect in kf.profile(table).disguises}
    zeros = {(name, 0) for name in ("glucose", "pressure", "triceps", "insulin", "mass")}
    assert actual == zeros | {("age", -999), ("mood", 99), ("job", "Unknown")}
    table.to_csv("in.csv", index=False)
    assert "--missing glucose=0 " in run_cli("impute", "in.csv")[2]
    assert "0 in insulin (374 cells)" in run_cli("train", "in.csv", "--target", "job", "-o", "m")[2]


def test_round_and_scale_sentinels_are_detected_but_not_structural_zeros():
    rng = np.random.default_rng(0)
    storeys = rng.choice(["one", "two"], 600, p=[0.3, 0.7])
    table = {
        "gas": np.where(rng.random(600) < 0.1, -200, rng.normal(5, 4, 600).round(1)),
        "answer": rng.choice([1, 2, 3, 4, 5, 6, 9], 600),
        "visits": [9, 9, 6, 5, 4, *rng.integers(0, 4, 595)],
        "storeys": storeys,
        "upstairs": (storeys == "two") * rng.integers(400, 1200, 600),
    }
    suspects = kf.profile(pd.DataFrame(table)).disguises
    assert [(s.column, s.value) for s in suspects] == [("gas", -200), ("answer", 9)]


def test_wide_profile_lists_all_incomplete_columns_by_missing_count():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 80))).add_prefix("c")
    for k in range(10, 80):
        table.iloc[:k, k] = np.nan
    profile = kf.profile(table)
    expected = [f"c{k}" for k in range(79, 9, -1)]
    assert re.findall(r"^(c\d+) +number", str(profile), re.MULTILINE)[:70] == expected
    assert list(profile.to_frame()["column"]) == list(table)
    for kind in profile.plots:
        labels = profile.plot(kind).axes[-1].get_yticklabels()
        assert [label.get_text() for label in labels] == expected


@pytest.mark.parametrize(
    "table",
    [
        COMPLETE[:1],
        COMPLETE[:50],
        mask_at_random(COMPLETE[:50], 1.0),
        mask_at_random(COMPLETE[:50])[["level"]],
    ],
    ids=["one row", "complete", "all missing", "categorical"],
)
def test_degenerate_tables_are_profiled(table):
    profile = kf.profile(table)
    assert sum(profile.patterns["count"]) == len(table) and profile.to_html().count("<img") == 2


def test_column_names_are_escaped_and_the_page_contains_no_rows(run_cli):
    names = ["<script>alert(1)</script>", r"$\frac{$", "[red]x", "體重"]
    table = mask_at_random(COMPLETE.iloc[:200, :4].set_axis(names, axis=1))
    table["key"] = [f"MARKER{k}" for k in range(200)]
    table.to_csv("in.csv", index=False)
    status, stdout, _ = run_cli("profile", "in.csv", "--html", "page.html")
    page = Path("page.html").read_text("utf-8")
    images = "".join(base64.b64decode(text).decode() for text in re.findall('base64,([^"]+)', page))
    assert status == 0 and all(name in stdout for name in names)
    assert "<script" not in page + images and "&lt;script&gt;" in page and names[1] in images
    assert "MARKER" not in page + images and "://" not in page
    table = table.drop(columns=names[3])
    for figure in (
        kf.profile(table).plot("patterns"),
        kf.plot_fills(table, kf.KernelImputer().fit_transform(table)),
    ):
        figure.savefig("plot.png")
    assert "<script" not in kf.profile(table)._repr_html_()


def test_profile_imports_neither_scikit_learn_nor_matplotlib():
    script = (
        "import sys, kernfill as kf;"
        "print(kf.profile(kf.datasets.penguins()));"
        "loaded = {'sklearn', 'matplotlib', 'kernfill.tabular.estimator'} & sys.modules.keys();"
        "assert not loaded, loaded"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
