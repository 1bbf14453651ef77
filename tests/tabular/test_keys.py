"""Detection and reading of group and time keys."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest

import kernfill as kf
from kernfill.tabular.block_sampling import ContiguousBlockSampler
from kernfill.tabular.frames import open_frame
from kernfill.tabular.keys import find_candidate_keys, hash_group_column
from kernfill.tabular.schema import Schema


def find_keys(table, group="auto", time="auto", **type_options):
    frame = open_frame(table)
    schema, values = Schema.fit(frame, **type_options)
    return find_candidate_keys(frame, schema, values, group, time, type_options.get("numeric"))


def find_key_names(table, **options):
    return tuple([key.name for key in candidates] for candidates in find_keys(table, **options))


def read_key_values(key, table):
    return key.read_values(open_frame(table), range(table.shape[1]))


def create_panel(group="firm", time="year"):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "sales": rng.normal(size=240),
            "count": rng.poisson(5, 240),
            "sex": rng.choice(["f", "m"], 240),
            group: np.repeat(rng.permutation(900)[:30], 8),
            time: np.tile(np.arange(8), 30),
        }
    )


@pytest.mark.parametrize(
    ("group", "time"), [("nr", "wave"), ("Pig", "Time"), ("schoolNR", "t"), ("subject", "visit")]
)
def test_keys_are_detected_by_name_in_shuffled_rows(group, time):
    shuffled = create_panel(group, time).sample(frac=1, random_state=0)
    assert find_key_names(shuffled) == ([group], [time])


def test_keys_are_detected_by_row_layout():
    assert find_key_names(create_panel("a", "b")) == (["a"], ["b"])
    assert find_key_names(pl.from_pandas(create_panel("a", "b"))) == (["a"], ["b"])


def test_independent_rows_and_excluded_columns_give_no_candidates():
    assert find_key_names(create_panel()[["sales", "count", "sex"]]) == ([], [])
    assert find_key_names(create_panel(), ignore=["firm", "year"]) == ([], [])
    assert find_key_names(create_panel(), numeric=["firm"]) == ([], ["year"])
    assert find_key_names(create_panel(), group=None, time=None) == ([], [])


def test_identifiers_can_be_keys():
    pairs = pd.DataFrame({"id": np.arange(100) * 2 // 3, "k": np.arange(100)})
    assert find_key_names(pairs) == (["id"], ["k"])


def test_index_level_keys_are_required_only_if_declared():
    table = create_panel().set_index(["firm", "year"])
    [group], [time] = find_keys(table)
    assert (group.name, group.column_index) == ("firm", None)
    assert (time.name, time.column_index) == ("year", None)
    np.testing.assert_array_equal(read_key_values(time, table), create_panel()["year"])
    assert np.isnan(read_key_values(group, table.reset_index(drop=True))).all()
    with pytest.raises(ValueError, match="group names 'firm', but the table has no such index"):
        read_key_values(find_keys(table, group="firm")[0][0], table.reset_index(drop=True))


def test_range_index_is_not_read_as_a_date_key():
    table = pd.DataFrame({"x": [0.3, 0.1, 0.2]}, pd.period_range("1970-01", periods=3, freq="M"))
    [time] = find_keys(table)[1]
    assert read_key_values(time, table).tolist() == [0, 31 * 86400, 59 * 86400]
    assert np.isnan(read_key_values(time, table.reset_index(drop=True))).all()


def test_groups_are_salted_hashes_that_ignore_type_and_case():
    table = pd.DataFrame({"g": ["Ann", "Bo", None, "7"]})
    [key], [resalted_key] = (find_keys(table, group="g", ignore="g")[0] for _ in range(2))
    ann, bo, missing, seven = read_key_values(key, table)
    assert np.isnan(missing)
    assert len({ann, bo, seven, *read_key_values(resalted_key, table)[:2]}) == 5
    assert read_key_values(key, pd.DataFrame({"g": [7.0]})) == seven
    new_rows = pd.DataFrame({"g": pd.Categorical([" ann", "Cy"])})
    seen_hash, unseen_hash = read_key_values(key, new_rows)
    assert seen_hash == ann and np.isfinite(unseen_hash) and unseen_hash not in (ann, bo, seven)


@pytest.mark.parametrize(
    ("cells", "expected", "is_date"),
    [
        (["1970-01-01T02:00+02:00", "1970-01-01T01:00Z", None], [0, 3600], True),
        (pd.to_datetime([0, 60, None], unit="s", utc=True).tz_convert("Asia/Tokyo"), [0, 60], True),
        (pd.PeriodIndex(["1970Q1", "1970Q2", None], freq="Q"), [0, 90 * 86400], True),
        (["1970 Q1", "1970 Q2", None], [0, 90 * 86400], True),
        (["1970-01", "1970-02", None], [0, 31 * 86400], True),
        (pd.to_timedelta([1, 2, None], unit="min"), [60, 120], False),
        ([dt.time(1), dt.time(2), None], [3600, 7200], False),
        (["week 10", "week 2", None], [10, 2], False),
        (pd.Categorical(["post", "pre", None], ["pre", "post"], ordered=True), [1, 0], False),
        ([0.5, 2, None], [0.5, 2], False),
    ],
)
def test_times_are_seconds_ranks_or_numbers(cells, expected, is_date):
    table = pd.DataFrame({"when": cells})
    [key] = find_keys(table, time="when")[1]
    assert key.is_declared and key.is_date == is_date
    np.testing.assert_array_equal(read_key_values(key, table), [*expected, np.nan])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group": "frim"}, "Did you mean 'firm'"),
        ({"group": ["firm", "sex"]}, "join them into one"),
        ({"group": "firm", "time": 3}, "both name 'firm'"),
        ({"time": "sex"}, "cannot be parsed as times"),
    ],
)
def test_invalid_key_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        read_key_values(find_keys(create_panel(), **options)[1][0], create_panel())


@pytest.mark.parametrize("name", ["firm", "sex"])
def test_hashed_group_preserves_membership_and_stores_no_labels(name):
    table = create_panel()
    frame = open_frame(table)
    [key] = find_keys(table, group=name)[0]
    schema, values = hash_group_column(frame, *Schema.fit(frame), key)
    column = schema.columns[key.column_index]
    assert column.column_type == "code" and not set(column.levels) & set(table[name])
    np.testing.assert_array_equal(
        pd.factorize(values[:, key.column_index])[0], table[name].factorize()[0]
    )
    np.testing.assert_array_equal(schema.match_and_read(frame, "the estimator"), values)


@pytest.mark.parametrize("order", [["firm", "year"], ["year", "firm"]])
def test_block_sample_contains_consecutive_times(order):
    firm, year = np.divmod(np.arange(100_000), 500)
    table = pd.DataFrame({"firm": firm, "year": year}).sort_values(order, ignore_index=True)
    options = kf.KernelImputer().get_params() | {"group": "auto", "time": "auto"}
    sampler = ContiguousBlockSampler.from_options(table[:20_000], options, 20_000)
    starts = range(0, 100_000, 20_000)
    batch_masks = [sampler.select_rows(table[s : s + 20_000], s, 0.2, 0.3) for s in starts]
    row_mask = np.concatenate(batch_masks)
    assert 0.15 < row_mask.mean() < 0.25
    assert (table[row_mask].groupby("firm")["year"].diff() == 1).mean() > 0.98
    independent_rows = create_panel()[["sales", "count", "sex"]]
    assert ContiguousBlockSampler.from_options(independent_rows, options, 100) is None
