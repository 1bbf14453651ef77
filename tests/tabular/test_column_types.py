"""Column type inference: skipped columns are reported; personal data is not imputed or stored."""

import datetime as dt
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kernfill as kf
from kernfill.tabular.hashing import generate_salt, hash_labels

ROW_COUNT = 240
rng = np.random.default_rng(0)
PERSON = rng.permutation(ROW_COUNT) % 60
X = rng.normal(size=60)[PERSON] + 0.1 * rng.normal(size=ROW_COUNT)
MISSING_MASK = np.arange(ROW_COUNT) % 9 == 4
NAMES = np.array([f"Marker{chr(97 + k % 26)}{chr(97 + k // 26)} Secret" for k in range(60)])


def insert_missing(values):
    return pd.Series(values).mask(MISSING_MASK[: len(values)])


def infer_type(name, values, **options):
    return kf.profile(pd.DataFrame({name: values}), **options).columns["kind"][0]


def create_visits():
    """Sixty people with four visits each. `y` is missing in all visits of two of them."""
    return pd.DataFrame(
        {
            "name": insert_missing(NAMES[PERSON]),
            "mrn": insert_missing(987_654_300 + PERSON),
            "x": X,
            "y": pd.Series(2 * X).mask(PERSON < 2),
        }
    )


@pytest.mark.parametrize(
    "name, values, expected",
    [
        ("name", NAMES[PERSON % 6], "code"),
        ("LastName", NAMES[PERSON % 12], "code"),
        ("doctor", NAMES[PERSON % 3], "code"),
        ("mrn", insert_missing(PERSON % 5 + 100), "code"),
        ("ssn", insert_missing(rng.choice(10**9, ROW_COUNT, replace=False)), "identifier"),
        ("home_phone", insert_missing(5_550_100_000 + PERSON % 8), "code"),
        (
            "account_number",
            insert_missing(rng.choice(10**8, ROW_COUNT, replace=False) + 10**8),
            "identifier",
        ),
        ("patient_id", PERSON % 12, "code"),
        ("Subject", PERSON % 12, "code"),
        ("a", [f"u{k}@example.org" for k in PERSON % 5], "code"),
        ("b", [f"000-12-{k:04}" for k in PERSON % 5], "code"),
        ("c", NAMES[PERSON], "code"),
        ("phone", ["yes", "no"] * 20, "category"),
        ("phone", PERSON % 2, "integer"),
        ("mobile", 20_000 * 3 ** (PERSON % 9) + PERSON, "integer"),
        ("patient", PERSON % 2, "integer"),
        ("customer", ["new", "returning"] * 20, "category"),
        ("cost_per_patient", PERSON * 100, "integer"),
        ("product_name", NAMES[PERSON % 12], "category"),
        ("city", NAMES[PERSON], "category"),
        ("d", [f"c{k}" for k in rng.integers(300, size=4000)], "category"),
        ("height", np.arange(58, 73), "integer"),
        ("e", np.arange(58, 73), "integer"),
        ("season", np.arange(1890, 2020), "integer"),
        ("price_index", rng.choice(10**5, 40, replace=False), "integer"),
        ("f", ["2021-02-30", "2021-02-28"] * 5, "category"),
    ],
)
def test_column_type_is_inferred_from_name_and_values(name, values, expected):
    assert infer_type(name, values) == expected


def test_category_becomes_code_only_with_many_free_text_answers():
    home = np.where(rng.random(1000) < 0.5, "Own", "Rent").astype(object)
    home[:12] = [f"I stay with {k} of my friends" for k in range(12)]
    assert infer_type("home", home) == "category"
    home[:200] = [f"I stay with {k} of my friends" for k in range(200)]
    assert infer_type("home", home) == "code"


@pytest.mark.parametrize("dtype", ["float64", "Int64"])
def test_imputed_zip_codes_are_observed_levels(dtype):
    zip_codes = insert_missing(95_600 + 7 * PERSON).astype(dtype)
    imputed = kf.KernelImputer().fit_transform(pd.DataFrame({"x": X, "zip_code": zip_codes}))
    assert set(imputed["zip_code"]) <= set(zip_codes.dropna())


@pytest.mark.parametrize("estimator_class", [kf.KernelImputer, kf.MixtureKernelImputer, kf.SVC])
@pytest.mark.parametrize(
    "values, option",
    [
        (np.arange(ROW_COUNT), "numeric"),
        ([f"T-{k}" for k in range(ROW_COUNT)], "categorical"),
        ([f"seen again on day {k}" for k in range(ROW_COUNT)], "categorical"),
    ],
)
def test_column_skipped_for_its_values_emits_a_warning(estimator_class, values, option):
    table = pd.DataFrame({"x": X, "extra": values, "row_id": np.arange(ROW_COUNT)})
    with pytest.warns(kf.DataWarning, match=f"Not used.*: 'extra'\\. .*{option}=") as caught:
        estimator_class().fit(table, X > 0)
    assert [warning.filename for warning in caught] == [__file__]
    assert estimator_class(**{option: "extra"}).fit(table, X > 0).schema_.used_indices == [0, 1]
    estimator_class(ignore="extra").fit(table, X > 0)


def test_code_column_inferred_from_values_emits_a_warning():
    table = pd.DataFrame({"x": X, "extra": insert_missing(NAMES[PERSON])})
    with pytest.warns(kf.DataWarning, match="Not imputed.*'extra'.*categorical="):
        assert kf.KernelImputer().fit_transform(table).equals(table)
    assert kf.KernelImputer(leave="extra").fit_transform(table).equals(table)
    assert set(kf.KernelImputer(categorical="extra").fit_transform(table)["extra"]) <= set(NAMES)


def test_code_columns_are_never_imputed(convert_table):
    table = convert_table(create_visits())
    imputer = kf.KernelImputer().fit(table)
    results = [imputer.transform(table), *imputer.sample(table, 1), *imputer.intervals(table)]
    for result in [*results, kf.MixtureKernelImputer().fit_transform(table)]:
        assert pd.notna(np.asarray(result["y"])).all()
        for name in ("name", "mrn"):
            np.testing.assert_array_equal(pd.isna(np.asarray(result[name])), MISSING_MASK)
    with pytest.raises(ValueError, match="'name' is not an imputed categorical column"):
        imputer.levels("name")


def test_code_columns_are_predictors_after_save_and_load(tmp_path):
    group_means = np.arange(12.0) ** 2 % 7
    table = pd.DataFrame({"mrn": 5000 + PERSON % 12, "y": insert_missing(group_means[PERSON % 12])})
    kf.save(kf.KernelImputer().fit(table), tmp_path / "m")
    new_rows = pd.DataFrame({"mrn": [*(5000.0 + np.arange(12)), 77, np.nan], "y": np.nan})
    imputed = kf.load(tmp_path / "m").transform(new_rows)
    np.testing.assert_allclose(imputed["y"][:12], group_means, atol=0.3)
    assert imputed["mrn"].equals(new_rows["mrn"])


def assert_no_personal_data(content):
    content = content if isinstance(content, bytes) else content.encode()
    assert b"marker" not in content.lower() and b"9876543" not in content
    assert np.float64(987_654_300).tobytes() not in content


@pytest.mark.parametrize(
    "estimator_class", [kf.KernelImputer, kf.MixtureKernelImputer, kf.SVC, kf.kernels.ExtendedRBF]
)
def test_models_store_only_hashes_and_are_independent_of_salt(estimator_class, tmp_path):
    first, second = (estimator_class().fit(create_visits(), X > 0) for _ in range(2))
    kf.save(first, tmp_path / "m")
    assert_no_personal_data((tmp_path / "m").read_bytes())
    assert_no_personal_data(pickle.dumps(first))
    assert not set(first.schema_.columns[0].levels) & set(second.schema_.columns[0].levels)
    method = "predict_proba" if estimator_class is kf.SVC else "transform"
    results = (pd.DataFrame(getattr(model, method)(create_visits())) for model in (first, second))
    pd.testing.assert_frame_equal(*results, check_exact=True)


def test_hash_ignores_type_and_case_but_depends_on_salt():
    salt = generate_salt()
    expected = hash_labels(["12", "12", "12", "ab c"], salt)
    assert hash_labels([12, 12.0, "12", "Ab  c"], salt) == expected
    assert len({*hash_labels([12, 13], salt), *hash_labels([12, 13], generate_salt())}) == 4


def test_reports_contain_no_code_values():
    table = create_visits().assign(name=NAMES[PERSON % 6], y=pd.Series(X).mask(PERSON % 6 == 0))
    comparison = kf.compare(table, methods=["kernfill", "mean or mode"], repeats=2)
    assert np.isfinite(comparison.to_frame()["error"]).all()
    for result in (kf.profile(table), comparison):
        assert_no_personal_data(result.to_html() + repr(result))
    assert_no_personal_data(repr(kf.KernelImputer().fit(table).report_))


def test_masking_does_not_change_category_to_code():
    table = pd.DataFrame({"x": X, "group": [f"g{k}" for k in np.arange(ROW_COUNT) % 48]})
    comparison = kf.compare(table, methods=["kernfill", "mean or mode"], rates=0.4, repeats=2)
    assert "left missing values" not in repr(comparison) and len(comparison.to_frame()) == 2


def test_commands_omit_code_values_and_print_each_warning_once(run_cli):
    table = create_visits().assign(ticket=[f"T-{k}" for k in range(ROW_COUNT)], big=X > 0)
    table.loc[0, "name"] = table.loc[0, "name"].upper()
    table.to_csv("in.csv", index=False)
    for command in (["impute", "--save-model", "m"], ["train", "--target", "big", "-o", "m"]):
        status, stdout, stderr = run_cli(command[0], "in.csv", *command[1:])
        assert status == 0 and stderr.count("ticket") == 1 and "--categorical" in stderr
        assert_no_personal_data(stderr)
        assert_no_personal_data(Path("m").read_bytes())
        if command[0] == "impute":
            assert stderr.count("name, mrn") == 1
            assert sum(line.startswith(",,") for line in stdout.splitlines()) == MISSING_MASK.sum()
    assert run_cli("predict", "m", "in.csv")[1].startswith("name,mrn,ticket,prediction")
    assert_no_personal_data("".join(run_cli("profile", "in.csv")[1:]))


@pytest.mark.parametrize(
    "pattern, step",
    [
        ("%Y-%m-%d", 86400),
        ("%Y-%m-%d %H:%M", 60),
        ("%Y-%m-%dT%H:%M:%SZ", 1),
        ("%Y-%m-%dT%H:%M:%S.%f+05:30", 0.25),
    ],
)
def test_imputed_text_dates_preserve_their_iso_format(convert_table, pattern, step):
    start = dt.datetime(2021, 12, 1)
    text = [(start + dt.timedelta(seconds=step * k)).strftime(pattern) for k in range(ROW_COUNT)]
    table = pd.DataFrame({"x": np.arange(ROW_COUNT) / 2, "when": insert_missing(text)})
    imputer = kf.KernelImputer().fit(convert_table(table))
    assert imputer.report_.row("when")["kind"] == "date"
    imputed = np.asarray(imputer.transform(convert_table(table))["when"])
    assert (imputed == text)[~MISSING_MASK].all()
    for cell, true_text in zip(imputed, text, strict=True):
        timestamp = dt.datetime.strptime(cell, pattern)
        assert timestamp.strftime(pattern) == cell
        error = timestamp - dt.datetime.strptime(true_text, pattern)
        assert abs(error.total_seconds()) <= 4 * step
    assert np.asarray(imputer.transform(convert_table(table[4:5]))["when"])[0] == imputed[4]
    draws = np.asarray(imputer.sample(convert_table(table), 1)[0]["when"])
    assert {len(cell) for cell in draws} == {len(text[0])}


@pytest.mark.parametrize("dtype", ["str", "string", object])
def test_text_decimals_are_imputed_equally_in_one_row_and_in_a_batch(convert_table, dtype):
    cells = [None if missing else f"{x:.2f}" for x, missing in zip(X, MISSING_MASK, strict=True)]
    text = pd.Series(cells, dtype=dtype)
    table = pd.DataFrame({"x": X, "y": text})
    imputer = kf.KernelImputer().fit(convert_table(table))
    batch = np.asarray(imputer.transform(convert_table(table))["y"])
    assert all(cell == f"{float(cell):.2f}" for cell in batch)
    assert np.asarray(imputer.transform(convert_table(table[4:5]))["y"])[0] == batch[4]


def create_text_dates():
    days = pd.date_range("2021", periods=ROW_COUNT).strftime("%Y-%m-%d")
    return pd.DataFrame({"x": np.arange(ROW_COUNT) / 2, "day": insert_missing(days)})


def test_text_dates_accept_categorical_dtype_at_transform(convert_table):
    imputer = kf.KernelImputer().fit(create_text_dates())
    table = create_text_dates().astype({"day": "category"})
    imputed = np.asarray(imputer.transform(convert_table(table))["day"])
    assert imputed.tolist() == imputer.transform(create_text_dates())["day"].tolist()


def test_text_dates_are_imputed_in_a_dask_frame():
    lazy = pytest.importorskip("dask.dataframe").from_pandas(create_text_dates(), npartitions=3)
    imputer = kf.KernelImputer().fit(lazy)
    imputed = imputer.transform(lazy).compute(scheduler="sync")
    assert imputed["day"].tolist() == imputer.transform(create_text_dates())["day"].tolist()
