"""Type inference during imputation: binary columns, sparse codes, and key-like column names."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import kernfill as kf

ROW_COUNT = 400
rng = np.random.default_rng(0)
Z = rng.normal(size=ROW_COUNT)
MISSING_MASK = rng.random(ROW_COUNT) < 0.25
CODES = np.array([105, 447, 21, 175, 446, 15, 459.0])


def make_table(name, values):
    return pd.DataFrame({"z": Z, name: pd.Series(values).mask(MISSING_MASK)})


@pytest.mark.parametrize(
    ("levels", "dtype"), [((1, 2), "float64"), ((0.1, 0.3), "float32"), ((-1, 7), "Int64")]
)
def test_two_valued_column_is_binary(levels, dtype):
    noise = np.random.default_rng(1).normal(0, 0.7, ROW_COUNT)
    truth = pd.Series(np.where(Z + noise > 0, *levels[::-1])).astype(dtype)
    table = make_table("answer", truth)
    imputer = kf.KernelImputer().fit(table)
    imputed = imputer.transform(table)
    mixture = kf.MixtureKernelImputer().fit_transform(table)
    for result in (imputed, mixture, *imputer.sample(table, 2), *imputer.intervals(table)):
        assert set(result["answer"]) == set(truth) and result.dtypes.equals(table.dtypes)
    row = imputer.report_.row("answer")
    assert row["unit"] == "share wrong"
    assert row["error"] == pytest.approx(
        (imputed["answer"] != truth)[MISSING_MASK].mean(), abs=0.08
    )
    probabilities = imputer.probabilities(table, "answer")
    assert list(probabilities) == imputer.levels("answer") == sorted(set(truth))
    assert (probabilities.idxmax(axis=1) == imputed["answer"]).all()


def test_numeric_overrides_binary_inference_but_bounds_do_not():
    table = make_table("answer", (Z > 0) + 1.0).assign(z=Z + np.sin(np.arange(ROW_COUNT)))
    assert kf.KernelImputer(numeric="answer").fit_transform(table)["answer"].nunique() > 20
    assert kf.KernelImputer(bounds={"answer": (0, 3)}).fit_transform(table)["answer"].nunique() == 2


@pytest.mark.parametrize("name", ["occupation", "v7"])
def test_unordered_codes_are_imputed_as_categories(name):
    truth = CODES[np.digitize(Z, [-1.3, -0.7, -0.2, 0.2, 0.7, 1.3])]
    imputed = kf.KernelImputer().fit_transform(make_table(name, truth))[name]
    assert imputed.dtype == float and (imputed == truth)[MISSING_MASK].mean() > 0.85
    assert set(imputed) == set(CODES)


@pytest.mark.parametrize(
    ("values", "probabilities"),
    [
        (CODES, None),
        (np.random.default_rng(6).choice(9000, 120) + 1000, None),
        ([10, 20, 30], None),
        ([1, 2, 7, 9], [0.6, 0.36, 0.02, 0.02]),
        ([11, 12, 13, 21, 22], None),
    ],
)
def test_sparse_codes_are_imputed_with_observed_codes(values, probabilities):
    truth = np.random.default_rng(2).choice(np.array(values, float), ROW_COUNT, p=probabilities)
    table = make_table("v", truth)
    for imputer in (kf.KernelImputer().fit(table), kf.KernelImputer().fit(table.dropna())):
        for result in (imputer.transform(table), *imputer.sample(table, 1)):
            assert set(result["v"]) <= set(values)


def test_sparse_quantities_and_sums_stay_numeric():
    dose = np.array([1, 3, 7, 14, 28, 56.0])[np.digitize(Z, [-1, -0.5, 0, 0.5, 1])]
    assert kf.KernelImputer().fit(make_table("v", dose)).report_.row("v")["unit"] == "RMSE"
    speed = make_table("v", 5 * np.rint(20 + 5 * Z))
    assert (kf.KernelImputer().fit_transform(speed)["v"] % 5).any()
    table = pd.DataFrame({"a": dose, "b": 100.0 * (np.arange(ROW_COUNT) % 3)})
    imputer = kf.KernelImputer().fit(table.assign(total=table["a"] + table["b"]))
    assert imputer.transform({"a": 20, "b": 100})["total"] == 120


@pytest.mark.parametrize("name", ["NO2", "NO", "school", "plant", "staff", "record"])
@pytest.mark.parametrize("group", ["auto", "named"])
def test_measurement_with_key_like_name_is_imputed(name, group):
    noise = np.random.default_rng(3).normal(size=(2, ROW_COUNT))
    truth = np.rint((20_000 if name == "record" else 12) * (1 + Z / 4 + noise[0] / 12))
    table = make_table(name, truth).assign(y=pd.Series(Z + noise[1]).mask(np.roll(MISSING_MASK, 1)))
    for training_table in (table, table.assign(**{name: truth})):
        imputer = kf.KernelImputer(group=name if group == "named" else "auto").fit(training_table)
        errors = (imputer.transform(table)[name] - truth)[MISSING_MASK]
        assert np.sqrt(np.mean(errors.to_numpy() ** 2)) < 0.6 * truth.std()


@pytest.mark.parametrize("name", ["patient_id", "student", "school"])
def test_group_labels_with_trend_are_typed_as_codes(name):
    labels = np.arange(ROW_COUNT) // 10
    effects = np.random.default_rng(4).normal(size=40)[labels]
    table = make_table(name, labels + 1.0).assign(enrolled=labels + Z, y=effects + Z / 5)
    table.loc[::7, "y"] = np.nan
    imputer = kf.KernelImputer(leave=name).fit(table)
    assert imputer.report_.row(name)["kind"] == "code"


@pytest.mark.parametrize("name", ["hospital_no", "case_id", "account"])
@pytest.mark.filterwarnings("ignore:Not used")
def test_serial_numbers_with_trend_are_identifiers(name):
    table = make_table(name, np.rint(9e6 - 5e5 * Z + 1e5 * np.sin(np.arange(ROW_COUNT))))
    assert kf.KernelImputer().fit(table).report_.row(name)["kind"] == "identifier"


@pytest.mark.filterwarnings("ignore:Not imputed")
def test_groups_numbered_by_size_are_inferred_as_groups():
    rng = np.random.default_rng(5)
    site = rng.permutation(np.repeat(np.arange(20), 100 // np.arange(1, 21) + 5))[:ROW_COUNT]
    y = pd.Series(rng.normal(size=20)[site] + Z / 3).mask(np.roll(MISSING_MASK, 1))
    assert kf.KernelImputer().fit(make_table("site", site + 1.0).assign(y=y)).group_ == "site"


def test_longitudes_wrap_at_date_line():
    times = pd.date_range("2024", periods=ROW_COUNT, freq="h")
    for start, range_start in ((170, -180), (350, 0)):
        truth = (start + np.arange(ROW_COUNT) / 20 + Z / 100 - range_start) % 360 + range_start
        table = make_table("Longitude", truth).assign(time=times)
        imputed = kf.KernelImputer().fit_transform(table)["Longitude"]
        assert np.abs((imputed - truth + 180) % 360 - 180).max() < 0.2
        assert imputed.between(range_start, range_start + 360).all()


def test_inferred_rule_may_include_unnamed_column():
    other = np.sin(np.arange(ROW_COUNT))
    table = pl.DataFrame({"": np.where(MISSING_MASK, np.nan, Z), "b": other, "total": Z + other})
    imputer = kf.KernelImputer()
    np.testing.assert_allclose(imputer.fit_transform(table).to_numpy()[:, 0], Z, atol=1e-9)
    assert len(imputer.rules_) == 1
