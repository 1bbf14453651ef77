"""`only_if`: a column is imputed only where it applies."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kernfill as kf

SMOKERS = {"cigarettes": {"smoker": ["yes"]}}

# Most tests declare only one of the survey's two skip patterns, so the other one warns.
pytestmark = pytest.mark.filterwarnings("ignore:The values in .* may be structurally missing")


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    age = rng.uniform(18, 80, 300).round(1)
    smokes = age + rng.normal(0, 10, 300) > 50
    cigarettes = np.where(smokes, rng.integers(1, 4, 300), np.nan)
    table = pd.DataFrame(
        {
            "age": age,
            "smoker": np.where(smokes, "yes", "no"),
            "cigarettes": cigarettes,
            "cost": np.where(cigarettes > 1, age / 10, np.nan).round(2),
        }
    )
    return table.mask(rng.random(table.shape) < 0.2).dropna(how="all").reset_index(drop=True)


def assert_condition_holds(imputed, survey):
    assert imputed["smoker"].notna().all()
    assert imputed["cigarettes"].notna().equals(imputed["smoker"] == "yes")
    pd.testing.assert_frame_equal(imputed.mask(survey.isna()), survey, check_dtype=False)


@pytest.mark.parametrize("imputer_class", [kf.KernelImputer, kf.MixtureKernelImputer])
def test_inapplicable_values_stay_missing(imputer_class, survey, convert_table):
    imputed = imputer_class(only_if=SMOKERS).fit_transform(convert_table(survey))
    assert_condition_holds(getattr(imputed, "to_pandas", lambda: imputed)(), survey)


def test_draws_intervals_and_probabilities_satisfy_the_condition(survey):
    imputer = kf.KernelImputer(only_if=SMOKERS).fit(survey)
    draws = imputer.sample(survey, 5, random_state=0)
    for draw in draws:
        assert_condition_holds(draw, survey)
    assert not draws[0]["smoker"].equals(draws[1]["smoker"])
    is_applicable = imputer.transform(survey)["cigarettes"].notna()
    assert all(
        limit["cigarettes"].notna().equals(is_applicable) for limit in imputer.intervals(survey)
    )
    is_observed = survey["cigarettes"].notna()
    assert (imputer.probabilities(survey, "smoker")["yes"][is_observed] == 1).all()


def test_where_selects_a_subset_of_the_imputed_values(survey):
    imputer = kf.KernelImputer(only_if=SMOKERS).fit(survey)
    partial = imputer.transform(survey, where=survey.isna().assign(smoker=False))
    assert partial["smoker"].equals(survey["smoker"])
    assert partial["cigarettes"].equals(imputer.transform(survey)["cigarettes"])


def test_inapplicable_filter_matches_no_condition(survey):
    only_if = {"cost": {"cigarettes": [2, 3]}, "cigarettes": {"smoker": "yes"}}
    table = survey.astype({"cigarettes": "Int64"})
    imputed = kf.KernelImputer(only_if=only_if).fit_transform(table)[survey["cost"].isna()]
    assert imputed["cost"].notna().equals(imputed["cigarettes"].isin([2, 3]).astype(bool))


@pytest.mark.parametrize("option", ["ignore", "leave"])
def test_filter_column_need_not_be_imputed(survey, option):
    imputed = kf.KernelImputer(only_if=SMOKERS, **{option: ["smoker"]}).fit_transform(survey)
    is_applicable = (survey["smoker"] == "yes") | survey["cigarettes"].notna()
    assert imputed["cigarettes"].notna().equals(is_applicable)
    assert imputed["smoker"].equals(survey["smoker"])


def test_condition_removes_the_structural_missingness_caution(survey):
    report = kf.KernelImputer().fit(survey).report_
    assert "structurally missing" in report.row("cigarettes")["caution"]
    report = kf.KernelImputer(only_if=SMOKERS).fit(survey).report_
    assert "structurally missing" not in report.row("cigarettes")["caution"]


@pytest.mark.parametrize(
    "only_if, message",
    [
        ({"cigarettes": "smoker"}, "must map each column to its conditions"),
        ({"cigarette": {"smoker": ["yes"]}}, "Did you mean 'cigarettes'"),
        ({"cigarettes": {"smoker": ["Yes"]}}, "'Yes' in 'smoker', whose only categories"),
        ({"cigarettes": {"smoker": []}}, "at least one of its values"),
        ({"cigarettes": {"cigarettes": [1]}}, "needs another column"),
    ],
)
def test_invalid_only_if_raises(survey, only_if, message):
    with pytest.raises(ValueError, match=message):
        kf.KernelImputer(only_if=only_if).fit(survey)


def test_condition_saved_by_the_cli_applies_in_python(survey, run_cli):
    survey.to_csv("in.csv", index=False)
    options = "--only-if", "cigarettes:smoker=yes", "--save-model", "m.kf"
    assert run_cli("impute", "in.csv", "-o", "out.csv", *options)[0] == 0
    imputed = kf.load("m.kf").transform(pd.read_csv("in.csv"))
    assert_condition_holds(imputed, survey)
    assert imputed["smoker"].equals(pd.read_csv("out.csv")["smoker"])


@pytest.mark.parametrize("unused_option", [(), ("--target", "smoker"), ("--ignore", "smoker")])
def test_condition_can_be_saved_with_a_model_or_added_to_one(survey, run_cli, unused_option):
    survey.dropna(subset="smoker").to_csv("in.csv", index=False)
    condition = "--only-if", "cigarettes:smoker=yes"
    run_cli("impute", "in.csv", "--save-model", "plain.kf", *unused_option)
    run_cli("impute", "in.csv", "-o", "out.csv", "--save-model", "m.kf", *condition, *unused_option)
    imputed, text = pd.read_csv("out.csv"), Path("out.csv").read_bytes().decode()
    assert imputed["cigarettes"].notna().equals(imputed["smoker"] == "yes")
    assert run_cli("impute", "in.csv", "--model", "m.kf")[1] == text
    assert run_cli("impute", "in.csv", "--model", "plain.kf", *condition)[1] == text
