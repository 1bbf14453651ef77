"""Blanks of flag columns are not imputed, nor are an event's attributes without the event."""

import numpy as np
import pandas as pd
import pytest

import kernfill as kf

ROW_COUNT = 200


def make_patients(death_count=3):
    rng = np.random.default_rng(0)
    died = np.arange(ROW_COUNT) < death_count
    age = rng.normal(60, 10, ROW_COUNT).round(1)
    days = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(900, size=ROW_COUNT), unit="D")
    weight = pd.Series(age + rng.normal(0, 5, ROW_COUNT)).mask(rng.random(ROW_COUNT) < 0.1)
    table = pd.DataFrame(
        {
            "age": age,
            "weight": weight,
            "died": pd.Series("Y", range(ROW_COUNT)).where(died),
            "death_date": pd.Series(days).where(died),
            "cause": pd.Series(np.resize(["heart", "cancer"], ROW_COUNT)).where(died),
        }
    )
    return table.sample(frac=1, random_state=0, ignore_index=True)


def fit_with_warnings(imputer, table):
    with pytest.warns(kf.DataWarning) as caught:
        imputed = imputer.fit_transform(table)
    return imputed, " ".join(str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("values", "blank_count", "stays_blank"),
    [
        (["Y"], 5, True),
        (["x", "X "], 5, True),
        ([True], 5, True),
        ([1.0], 5, True),
        (["Y"] * 19 + ["x"], 60, True),
        (["Y"] * 4 + ["Unknown"], 60, True),
        ([1.0] * 9 + [-99.0], 60, True),
        (["Y"] * 19 + ["N"], 60, False),
        (["ward"], 60, True),
        ([2.5], 60, True),
        ([pd.Timestamp("2020")], 60, True),
        (["ward"], 5, False),
        ([2.5], 5, False),
        ([False], 5, False),
        (["x", "y"], 60, False),
    ],
)
@pytest.mark.filterwarnings("ignore::kernfill.DataWarning")
def test_blanks_are_not_imputed_from_a_checkbox_or_rare_value(
    convert_table, values, blank_count, stays_blank
):
    cells = [None] * blank_count + (values * 100)[: 100 - blank_count]
    table = convert_table(
        pd.DataFrame({"a": np.random.default_rng(0).normal(size=100), "b": cells})
    )
    imputed = np.asarray(kf.KernelImputer().fit_transform(table)["b"])
    assert pd.isna(imputed).sum() == blank_count * stays_blank


@pytest.mark.parametrize("imputer_class", [kf.KernelImputer, kf.MixtureKernelImputer])
@pytest.mark.parametrize("death_count", [1, 2, 3, 60, 150])
def test_event_attributes_are_not_imputed_without_the_event(imputer_class, death_count):
    table, imputer = make_patients(death_count), imputer_class()
    imputed, messages = fit_with_warnings(imputer, table)
    pd.testing.assert_frame_equal(imputed.drop(columns="weight"), table.drop(columns="weight"))
    assert imputed["weight"].notna().all() and "categorical=['died'" in messages
    row = imputer.report_.row("died")
    assert (row["kind"], row["gaps"]) == ("flag", ROW_COUNT - death_count)
    assert np.isnan(row["error"])


def test_every_method_imputes_attributes_in_checked_rows(tmp_path):
    table = make_patients(60)
    died = table["died"].notna()
    table.loc[table.index[died][:5], ["death_date", "cause"]] = None
    fit_with_warnings(imputer := kf.KernelImputer(), table)
    kf.save(imputer, tmp_path / "model")
    imputer = kf.load(tmp_path / "model")
    for result in (imputer.transform(table), *imputer.sample(table, 2), *imputer.intervals(table)):
        assert result["death_date"].notna().equals(died) and result["died"].equals(table["died"])
    assert imputer.transform({"age": 50})["cause"] is None


def test_structure_is_detected_despite_one_omitted_flag():
    table = make_patients(30)
    table.loc[table["died"].first_valid_index(), "died"] = None
    assert fit_with_warnings(kf.KernelImputer(), table)[0]["cause"].count() == 30


def test_binary_column_filters_a_date_and_its_co_missing_columns():
    table = make_patients(40).fillna({"died": "N"})
    imputed, messages = fit_with_warnings(kf.KernelImputer(), table)
    assert imputed["death_date"].count() == imputed["cause"].count() == 40
    assert "only where 'died' is 'Y'" in messages


def test_suggested_option_imputes_a_flag():
    table = make_patients(190)[["age", "died"]]
    assert (kf.KernelImputer(categorical=["died"]).fit_transform(table)["died"] == "Y").all()
    assert kf.KernelImputer(leave=["died"]).fit_transform(table).equals(table)


def test_empty_rows_are_imputed_although_their_status_flag_is_blank():
    times, is_empty = pd.date_range("2024", periods=100, freq="h"), np.arange(100) % 10 == 3
    table = pd.DataFrame({"time": times, "level": np.sin(np.arange(100) / 9), "ok": 1.0})
    table.loc[is_empty, ["level", "ok"]] = np.nan
    imputed, _ = fit_with_warnings(kf.KernelImputer(), table)
    assert imputed["level"].notna().all() and imputed["ok"].isna().sum() == 10


def test_flag_predicts_other_columns_and_targets():
    rng = np.random.default_rng(0)
    is_checked, missing_mask = rng.random((2, ROW_COUNT)) < 0.3
    dose = 10 * is_checked + rng.normal(size=ROW_COUNT)
    table = pd.DataFrame({"treated": np.where(is_checked, "x", None), "dose": dose})
    incomplete = table.assign(dose=table["dose"].mask(missing_mask))
    imputed, _ = fit_with_warnings(kf.KernelImputer(), incomplete)
    assert np.sqrt(np.mean((imputed["dose"] - dose)[missing_mask] ** 2)) < 1.3
    X = table.assign(dose=rng.normal(size=ROW_COUNT))
    assert kf.SVC().fit(X[:150], is_checked[:150]).score(X[150:], is_checked[150:]) == 1


def test_commands_keep_and_count_the_blanks(run_cli):
    make_patients().to_csv("in.csv", index=False)
    status, output, messages = run_cli("impute", "in.csv")
    assert status == 0 and output.count(",Y,") == 3 and output.count(",,,\n") == ROW_COUNT - 3
    assert "--categorical died" in messages
    assert kf.profile(kf.read_table("in.csv")).columns.row("died")["gaps"] == ROW_COUNT - 3


def test_frequent_checkboxes_and_rare_annotations_are_flags():
    rng = np.random.default_rng(0)
    is_checked = rng.random((ROW_COUNT, 4)) < [0.85, 0.7, 0.55, 0.7]
    films = np.where(is_checked, ["Alien", "Brazil", "Casablanca", "Email"], None)
    table = pd.DataFrame(films, columns=["q1", "q2", "q3", "Contact by: Email"]).assign(
        quality=np.resize(["I", "G", *[None] * 98], ROW_COUNT)
    )
    table.insert(3, "age", rng.normal(size=ROW_COUNT))
    assert fit_with_warnings(kf.KernelImputer(), table)[0].equals(table)


def test_constants_that_are_blank_at_one_rate_are_imputed():
    table = pd.DataFrame({"unit": "ug/m3", "network": "city", "method": "FRM"}, range(ROW_COUNT))
    table = table.assign(pm25=np.sin(np.arange(ROW_COUNT)))
    table[::4] = None
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.1)
    assert kf.KernelImputer().fit_transform(table).notna().all(axis=None)


def test_boolean_flag_round_trips_through_a_model_file(tmp_path):
    table = pd.DataFrame({"x": np.arange(20) / 3, "ticked": [True, None] * 10})
    kf.save(kf.KernelImputer(leave="ticked").fit(table), tmp_path / "model")
    assert kf.load(tmp_path / "model").transform(table).equals(table)


@pytest.mark.parametrize("death_count", [20, 140])
def test_attributes_stay_missing_if_their_flag_is_the_target(run_cli, death_count):
    make_patients(death_count).to_csv("in.csv", index=False)
    assert run_cli("impute", "in.csv", "--target", "died", "-o", "out.csv")[0] == 0
    counts = pd.read_csv("out.csv").count()
    assert counts.tolist() == [ROW_COUNT, ROW_COUNT, *[death_count] * 3]
    assert "other class" in run_cli("train", "in.csv", "--target", "died", "-o", "model")[2]


def test_mostly_missing_date_is_an_event_unless_its_type_is_declared():
    table = make_patients(30).drop(columns="died")
    imputed, messages = fit_with_warnings(imputer := kf.KernelImputer(), table)
    assert imputed["death_date"].count() == imputed["cause"].count() == 30
    assert imputer.time_ is None and imputer.group_ is None
    assert messages.endswith("numeric=['death_date'], categorical=['cause']")
    imputer = kf.KernelImputer(numeric=["death_date"], categorical=["cause"])
    assert imputer.fit_transform(table).notna().all(axis=None)


def test_upsampled_rows_are_imputed_though_most_lack_the_unit():
    table = pd.DataFrame({"level": np.sin(np.arange(60) / 9), "unit": "m"})
    table = table.set_index(pd.date_range("2024", periods=60, freq="h")).asfreq("20min")
    assert fit_with_warnings(kf.KernelImputer(), table)[0]["level"].notna().all()


def test_new_row_may_use_another_checked_label():
    is_checked = np.arange(60) % 3 == 0
    X = pd.DataFrame({"smoker": np.where(is_checked, "Y", None), "x": np.sin(np.arange(60))})
    assert kf.SVC().fit(X, is_checked).predict([{"smoker": "yes"}, {"x": 0}]).tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize("other_label", [None, "N"])
def test_indicator_whose_rows_mostly_lack_the_date_is_not_its_event(other_label):
    table = make_patients(8)
    is_smoker = table.pop("died").notna() | (table.index % 4 == 0)
    table["smoker"] = np.where(is_smoker, "Y", other_label)
    imputed, _ = fit_with_warnings(kf.KernelImputer(), table)
    assert imputed["death_date"].count() == imputed["cause"].count() == 8
