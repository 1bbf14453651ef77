"""Unambiguous sentinels such as -9999 are read as missing, and are left unchanged in the output."""

import numpy as np
import pandas as pd
import pytest

import kernfill as kf
from kernfill.tabular.sentinels import find_sentinels

rng = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("values", "extra", "expected"),
    [
        (rng.normal(5, 10, 99), [-9999], [-9999]),
        (rng.normal(30, 0.2, 99), [-99.99] * 2, [-99.99]),
        (rng.uniform(0, 5000, 99), [-999], [-999]),
        (rng.integers(1, 6, 99), [-9, 97, 98, 99], [97, 98, 99]),
        (rng.integers(18, 90, 99), [-999, 97, 999], [-999, 999]),
        (rng.integers(18, 90, 99), [99, 99], []),
        (rng.integers(0, 9, 99), [99], []),
        (rng.normal(1000, 0.1, 99), [999, 999], []),
        (rng.normal(0, 300, 99), [-999], []),
        (rng.lognormal(8, 1, 99), [99999] * 2, []),
        (np.repeat([4.99, 9.99, 14.99], 9), [99.99] * 3, []),
        (np.zeros(99), [999] * 2, []),
    ],
)
def test_only_unambiguous_sentinels_are_detected(values, extra, expected):
    sentinels = find_sentinels(np.append(values, extra).astype(float))
    assert [value for value, _ in sentinels] == expected


@pytest.fixture(scope="module")
def tables():
    """A table with NaN, and a copy in which ten of its NaN are the sentinel -9999."""
    a, noise = np.random.default_rng(1).normal(size=(2, 200))
    with_nan = pd.DataFrame({"a": a, "b": 2 * a + 0.3 * noise})
    with_nan.loc[:19, "a"] = with_nan.loc[15:50, "b"] = np.nan
    with_sentinels = with_nan.copy()
    with_sentinels.loc[:9, "a"] = -9999
    return with_nan, with_sentinels


def test_sentinels_are_neither_used_nor_imputed(tables, tmp_path):
    with_nan, with_sentinels = tables
    expected = kf.KernelImputer(add_indicator=True).fit(with_nan).transform(with_nan)
    expected.loc[:9, ["a", "missingindicator_a"]] = -9999, False
    with pytest.warns(kf.DataWarning, match="-9999 in 'a'"):
        imputer = kf.KernelImputer(add_indicator=True).fit(with_sentinels)
    kf.save(imputer, tmp_path / "m.kf")
    pd.testing.assert_frame_equal(kf.load(tmp_path / "m.kf").transform(with_sentinels), expected)
    assert imputer.report_.row("a")["gaps"] == 10
    for table in (*imputer.sample(with_sentinels, 2), *imputer.intervals(with_sentinels)):
        assert (table["a"][:10] == -9999).all() and table["a"][10:].between(-9, 9).all()


def test_svm_reads_sentinels_as_missing_unless_declared_numeric(tables):
    with_nan, with_sentinels = tables
    y = with_nan["b"].fillna(0) > 0
    with pytest.warns(kf.DataWarning, match="sentinels for missing values"):
        scores = kf.SVC(C=1, gamma=1).fit(with_sentinels, y).decision_function(with_sentinels)
    expected = kf.SVC(C=1, gamma=1).fit(with_nan, y).decision_function(with_nan)
    np.testing.assert_allclose(scores, expected)
    declared = kf.SVC(C=1, gamma=1, numeric=["a"]).fit(with_sentinels, y)
    assert declared.schema_.columns[0].low == -9999


def test_impute_command_preserves_sentinels_and_suggests_missing_option(tables, run_cli):
    tables[1].to_csv("t.csv", index=False)
    _, stdout, stderr = run_cli("impute", "t.csv")
    assert stdout.count("-9999") == 10
    assert "--missing a=-9999" in stderr and "Warning" not in stderr


def test_shared_sentinel_is_detected_at_a_smaller_distance():
    speed = np.random.default_rng(2).uniform(0, 25, 200).round(1)
    table = pd.DataFrame({"speed": speed, "gust": 1.2 * speed, "wave": speed[::-1] / 9})
    table[:20] = 99.0
    with pytest.warns(kf.DataWarning, match="99 in 'speed', 99 in 'gust', 99 in 'wave'"):
        assert kf.KernelImputer().fit(table).transform({"gust": 29.9})["speed"] < 26


def test_value_predicted_by_other_columns_is_not_reported_as_a_sentinel(run_cli):
    price = np.resize([0, 5, 10, 15, 99], 200)
    table = pd.DataFrame({"price": price, "paid": 2 * price + rng.normal(size=200)})
    table.to_csv("t.csv", index=False)
    assert "--missing" not in run_cli("impute", "t.csv")[2] and not kf.profile(table).disguises


def test_lookup_table_entry_is_not_a_sentinel():
    plans = np.arange(200) % 4
    table = pd.DataFrame(
        {"plan": np.array(list("abcd"))[plans], "price": np.array([0, 5, 15, 99.0])[plans]}
    )
    incomplete = table.assign(price=table["price"].mask(table.index % 5 == 0))
    assert kf.KernelImputer().fit_transform(incomplete).equals(table)


def test_sentinel_in_target_is_rejected(tables):
    with_nan, with_sentinels = tables
    with pytest.raises(ValueError, match="-9999 in 10 of its rows"):
        kf.SVR().fit(with_nan[["b"]], with_sentinels["a"].fillna(0))
