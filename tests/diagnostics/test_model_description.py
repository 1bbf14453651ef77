"""The description of the fitted model in HTML reports, and the redaction of private values."""

import base64
import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kernfill as kf
from kernfill.diagnostics.model_description import PREDICTOR_DESCRIPTIONS, describe_model

pytestmark = pytest.mark.filterwarnings("ignore::kernfill.DataWarning")


def read_page():
    """Return the text of page.html and of its SVG images."""
    page = Path("page.html").read_text(encoding="utf-8")
    images = (base64.b64decode(data).decode() for data in re.findall('base64,([^"]+)', page))
    return html.unescape(re.sub('base64,[^"]+', "", page)) + "".join(images)


def create_table(row_count=120):
    rng = np.random.default_rng(0)
    x = rng.normal(size=row_count)
    table = pd.DataFrame({"x": x, "y": np.sin(2 * x) + rng.normal(0, 0.1, row_count)})
    table.loc[::6, "y"] = np.nan
    return table


def describe_imputer(imputer, has_draws=False, is_saved_model=False):
    imputed_columns = [row["column"] for row in imputer.report_ if row["gaps"]]
    return " ".join(describe_model(imputer, imputed_columns, has_draws, is_saved_model))


def test_only_predictors_with_positive_weight_are_described():
    table = create_table(600).assign(town=[f"t{k % 119}" for k in range(600)])
    table["y"] += np.random.default_rng(1).normal(size=119)[np.arange(600) % 119]
    imputer = kf.KernelImputer(categorical=["town"], group=None).fit(table)
    blocks = imputer.state_.model.independent.table_model.blocks
    models = [m for block in blocks for outputs in block.models.values() for m in outputs]
    assert {name for m in models for name in m.stacking.names} <= PREDICTOR_DESCRIPTIONS.keys()
    assert "random effects" in describe_imputer(imputer) and "kriging" not in describe_imputer(
        imputer
    )
    for model in models:
        model.stacking.weights[:] = np.equal(model.stacking.names, "mixture")
    actual = {text for text in PREDICTOR_DESCRIPTIONS.values() if text in describe_imputer(imputer)}
    assert actual == {"Gaussian mixtures"}
    assert "bootstrap" in describe_imputer(imputer, has_draws=True)
    assert "bootstrap" not in describe_imputer(imputer)


def test_keys_and_group_level_columns_are_described():
    site = np.arange(120) // 10
    table = create_table().assign(site=[f"s{k}" for k in site], size=site * 7 % 12 + 0.5)
    table["y"] += 3 * (site * 5 % 12)
    table.loc[::7, "size"] = np.nan
    imputer = kf.KernelImputer(find_rules=False).fit(table)
    text = describe_imputer(imputer)
    assert "kriging" in text and "each other, with site as the group (detected)" in text
    assert "size were taken as constant within a group" in text
    assert "training rows only" in describe_imputer(imputer, is_saved_model=True)


def test_mixture_imputer_has_its_own_description():
    text = describe_imputer(kf.MixtureKernelImputer("rbf", method="single").fit(create_table()))
    assert "Zhu et al." in text and "single pass, with the kernel rbf" in text
    assert "Gaussian" not in text


def test_report_describes_censoring_periods_rules_and_conditions(run_cli):
    table = create_table()
    rng, x = np.random.default_rng(1), table["x"]
    table["lead"] = np.exp(x + rng.normal(0, 0.4, 120)).where(lambda lead: lead > 0.5)
    table["angle"] = ((30 * x + rng.normal(0, 9, 120)) % 360).mask(table.index % 7 == 0)
    table["total"], table["arm"] = x + table["y"], rng.choice(["drug", "none"], 120)
    table.to_csv("in.csv", index=False)
    options = ["--bounds", "lead=0,0.5", "--cyclic", "angle=360", "--save-model", "m.kf"]
    assert run_cli("impute", "in.csv", "--html", "page.html", *options)[0] == 0
    page = read_page()
    statements = ["Censored values of lead", "Uncensored values were assumed", "1 detected"]
    statements += ["angle were treated as periodic", "expectations under the Tobit regression"]
    assert [statement for statement in statements if statement not in page] == []
    assert "ridge" not in page and "only where they apply" not in page
    options = ["--model", "m.kf", "--only-if", "angle:arm=drug"]
    assert run_cli("impute", "in.csv", "--html", "page.html", *options)[0] == 0
    page = read_page()
    assert "angle were imputed only where they apply" in page and "angle: arm is drug" in page


@pytest.fixture
def hospital_csv(run_cli):
    """Write in.csv, in which the hospital predicts both the value and the missingness of y."""
    table, hospital = create_table(240), np.arange(240) // 10
    labels = np.array([*(f"MARKER {name}" for name in "ABCDEFGHIJKLMNOPQRSTUVW"), "unknown"])
    table["hospital"] = labels[hospital]
    table["y"] = (table["y"] + 3 * (hospital * 5 % 24)).mask(hospital == 2)
    table["beds"] = np.where(table.index % 7, hospital * 7 % 24 + 0.5, np.nan)
    table["answer"] = ["MARKER wrote this"] * 2 + ["red", "blue"] * 119
    table.loc[0, "hospital"] = "marker a "
    table.to_csv("in.csv", index=False)


@pytest.mark.parametrize("options", [[], ["--group", "hospital"]])
def test_profile_redacts_group_labels(hospital_csv, run_cli, options):
    status, stdout, stderr = run_cli("profile", "in.csv", "--html", "page.html", *options)
    assert status == 0
    assert "grouped by 'hospital'" in stdout and "group 3" in stdout and "(withheld)" in stdout
    all_text = (stdout + stderr + read_page()).lower()
    assert "marker" not in all_text and "'unknown'" not in all_text


def test_comparison_redacts_group_labels_and_rare_levels(hospital_csv, run_cli):
    options = ["--method", "kernfill", "--repeats", 1, "--mechanism", "mcar"]
    options += ["--column", "hospital", "--column", "answer", "--group", "hospital"]
    options += ["--categorical", "hospital"]
    status, stdout, stderr = run_cli("compare", "in.csv", "--html", "page.html", *options)
    all_text = (stdout + stderr + read_page()).lower()
    assert status == 0 and "blue" in all_text and "(rare)" in all_text
    assert "marke" not in all_text and "'unknown'" not in all_text
