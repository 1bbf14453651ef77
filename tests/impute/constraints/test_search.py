"""The search finds the rules that a table satisfies, and no others."""

import numpy as np
import pandas as pd
import pytest
from rules import detect_constraints_timed, generate_independent_table, generate_wide_table

import kernfill as kf
from kernfill.impute.constraints.search import find_rules, inequalities
from kernfill.impute.constraints.zeros import parse_zero_rule
from kernfill.tabular.frames import open_frame
from kernfill.tabular.schema import Schema


def search_with_masking(table, missing_rate=0.2):
    table = pd.DataFrame(table)
    return detect_constraints_timed(
        table.mask(np.random.default_rng(1).random(table.shape) < missing_rate)
    )[0]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("error_count", [0, 8])
def test_sum_is_found_despite_rounding_and_data_errors(rng, error_count):
    a, b, c = rng.lognormal(3, 0.5, (3, 600))
    total = (a + b - c).round(1)
    total[:error_count] *= 10
    table = {"net pay": total, "a": a.round(1), "b": b.round(1), "c": c.round(1)}
    assert search_with_masking(table) == ["`net pay` = a + b - c"]


def test_sum_is_found_in_a_wide_table_without_complete_rows():
    assert detect_constraints_timed(generate_wide_table(100))[0] == ["x99 = x0 + x1 + x2 - x3"]


def test_sum_of_questionnaire_items_is_found(rng):
    items = np.clip(rng.normal(3, 1, (800, 1)) + rng.normal(size=(800, 10)), 1, 5).round()
    table = pd.DataFrame(items).add_prefix("q")
    assert search_with_masking(table.assign(score=items.sum(axis=1)), 0.1) == [
        f"score = {' + '.join(table)}"
    ]


def test_products_ratios_and_unit_conversions_are_found(rng):
    height, weight = rng.normal(170, 9, 500).round(), rng.normal(75, 12, 500).round(1)
    bmi = (1e4 * weight / height**2).round(1)
    table = {"bmi": bmi, "weight": weight, "height": height}
    assert search_with_masking(table) == ["bmi = 10000 * weight / height**2"]
    price, count = rng.lognormal(2, 1, 500).round(2), rng.integers(0, 9, 500)
    assert "cost = price * n" in search_with_masking(
        {"price": price, "n": count, "cost": price * count}
    )
    celsius = rng.normal(10, 8, 500).round(1)
    assert search_with_masking({"c": celsius, "f": (1.8 * celsius + 32).round(1)}) == [
        "f = 1.8 * c + 32"
    ]


def test_one_hot_groups_are_found(rng):
    table = pd.get_dummies(pd.Series(rng.choice(list("abc"), 300)))
    assert (
        search_with_masking(table.astype(int))
        == search_with_masking(table.astype("boolean"))
        == ["a + b + c = 1"]
    )
    assert search_with_masking(table[["a", "b"]].astype(int)) == ["a + b <= 1"]


def test_inequality_is_found_only_where_it_binds(rng):
    start = rng.uniform(0, 100, 400)
    assert search_with_masking({"start": start, "end": start + rng.exponential(5, 400)}) == [
        "start <= end"
    ]
    assert search_with_masking({"start": start, "end": rng.uniform(200, 300, 400)}) == []
    assert search_with_masking({"start": start, "end": start + rng.normal(30, 3, 400)}) == []


def test_lookup_is_directed_and_listed_in_the_profile(rng):
    city = rng.integers(0, 20, 400)
    table = pd.DataFrame({"city": [f"c{k}" for k in city], "country": [f"n{k % 4}" for k in city]})
    assert search_with_masking(table) == ["city -> country"]
    assert "city -> country" in str(kf.profile(table))


def test_independent_columns_have_no_rules():
    assert [
        rule
        for seed in range(60)
        for rule in detect_constraints_timed(generate_independent_table(seed))[0]
    ] == []


def fit_schema(table):
    return Schema.fit(open_frame(pd.DataFrame(table)))


@pytest.fixture
def account_table():
    return fit_schema(
        {
            "net fee": [0.0, 5.5, 0.0, 7.5, 2.5],
            "plan": ["free", "paid", "it's new", "paid", None],
            "closed": [True, False, True, False, False],
            "visits": [1, 2, 3, 4, 5],
            "temperature": [1.25, 4.5, np.nan, 9.75, -3.0],
            "time": pd.date_range("2024-05-01 18:30", periods=5, freq="h"),
        }
    )


@pytest.mark.parametrize(
    ("condition", "expected_rows", "expected_replacements"),
    [
        ("""plan in ['free', "it's new"]""", [0, 2], [0, 0]),
        ("closed in [True]", [0, 2], [0, 0]),
        ("visits in [1, 2, 5]", [0, 1, 4], [3, 3, 4]),
        ("visits >= 4", [3, 4], [3, 3]),
        ("visits < 2", [0], [2]),
        ("temperature >= 4.5", [1, 3], [4.5, 4.5]),
        ("temperature <= -3", [4], [-3]),
        ("hour(time) <= 19", [0, 1], None),
    ],
)
def test_zero_rule_matches(account_table, condition, expected_rows, expected_replacements):
    schema, values = account_table
    rule = parse_zero_rule(f"`net fee` = 0 if {condition}", schema)
    matches = rule.find_matches(values[:, rule.source])
    assert (rule.column, np.flatnonzero(matches).tolist()) == (0, expected_rows)
    replacements = rule.find_nearest_nonmatching(values[matches, rule.source])
    if expected_replacements is None:
        assert np.array_equal(replacements, values[matches, rule.source])
    else:
        assert replacements == pytest.approx(expected_replacements, abs=1e-4)
        values[matches, rule.source] = replacements
        assert not rule.find_matches(values[:, rule.source]).any()


@pytest.mark.parametrize(
    "text",
    [
        "visits = 1 if closed in [True]",
        "visits = 0 if closed",
        "visits = 0 if visits > 2",
        "visits = 0 if absent > 2",
        "visits = 0 if plan in ['typo']",
        "visits = 0 if plan in []",
        "visits = 0 if plan >= 'free'",
        "visits = 0 if closed in [True, False]",
        "visits = 0 if temperature > 1e999",
        "visits = 0 if temperature > len('a')",
        "visits = 0 if hour(temperature) > 3",
        "visits = 0 if time > 3",
        "plan = 0 if visits > 2",
    ],
)
def test_malformed_zero_rule_raises(account_table, text):
    with pytest.raises(ValueError, match="rules has"):
        parse_zero_rule(text, account_table[0])


def test_other_rules_are_not_zero_rules(account_table):
    for text in ("visits = 0", "`what if` <= visits", "plan -> closed", None):
        assert parse_zero_rule(text, account_table[0]) is None


def test_zero_rule_names_array_columns_by_index():
    schema, values = Schema.fit(open_frame(np.array([[0.5, 1.5], [2.5, 0.0], [1.0, 3.5]])))
    rule = parse_zero_rule("x1 = 0 if x0 > 2", schema)
    assert rule.find_matches(values[:, 0]).tolist() == [False, True, False]


def make_amounts(rng, row_count, zero_fraction=0.3):
    return rng.lognormal(3, 1, row_count).round(2) * (rng.random(row_count) > zero_fraction)


def make_random_walks(rng, row_count, column_count):
    return 30 + rng.normal(0.02, 0.4, (row_count, column_count)).cumsum(axis=0)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_zeros_at_categories_are_found(rng, is_sorted):
    plan = rng.choice(["free", "trial", "basic", "premium"], 600, p=[0.3, 0.15, 0.35, 0.2])
    fee = make_amounts(rng, 600) * np.isin(plan, ["basic", "premium"])
    table = pd.DataFrame({"plan": plan, "fee": fee, "tip": make_amounts(rng, 600)})
    table = table.sort_values("plan") if is_sorted else table
    assert search_with_masking(table) == ["fee = 0 if plan in ['free', 'trial']"]


def test_zeros_in_a_range_need_a_sharp_boundary(rng):
    temperature = rng.normal(5, 8, 1000).round(1)
    snow = make_amounts(rng, 1000) * (temperature < 4.5)
    table = {"temperature": temperature, "snow": snow}
    assert search_with_masking(table, 0) == ["snow = 0 if temperature >= 4.5"]
    snow = make_amounts(rng, 1000, 0) * (temperature + rng.normal(0, 12, 1000) < -10)
    assert search_with_masking({"temperature": temperature, "snow": snow}) == []


@pytest.mark.parametrize("time_format", ["naive", "zoned", "plain"])
def test_zeros_at_night_are_found(rng, time_format):
    times = pd.date_range("2024-05-01", periods=720, freq="h")
    is_night = (times.hour < 6) | (times.hour >= 20)
    source = {"naive": times, "zoned": times.tz_localize("Asia/Tokyo"), "plain": times.hour}[
        time_format
    ]
    power = np.where(rng.random(720) < 0.2, np.nan, make_amounts(rng, 720, 0) * ~is_night)
    schema, values = fit_schema({"time": source, "solar_kw": power})
    rules = [parse_zero_rule(text, schema) for text in find_rules(schema, values)]
    matches = [rule.find_matches(values[:, rule.source]) for rule in rules]
    assert np.array_equal(np.any(matches, axis=0), is_night)


def test_zero_rule_holds_beyond_the_sampled_rows(rng):
    closed = rng.random(40_000) < 0.3
    table = {"closed": closed, "sales": make_amounts(rng, 40_000) * ~closed}
    assert search_with_masking(table, 0) == ["sales = 0 if closed in [True]"]
    table["sales"][np.flatnonzero(closed)[-1]] = 5.0
    assert search_with_masking(table, 0) == []


def test_zero_rules_restate_no_other_rule_and_form_no_cycle(rng):
    count, price = rng.poisson(1, 800), rng.lognormal(2, 1, 800).round(2)
    (product,) = search_with_masking({"price": price, "n": count, "cost": price * count})
    assert product in ("cost = price * n", "price = cost / n")
    assert (
        search_with_masking({"n": count, "any_n": np.minimum(count, 1) * (rng.random(800) < 0.5)})
        == []
    )
    is_working = rng.random(800) < 0.6
    table = {name: make_amounts(rng, 800, 0) * is_working for name in ("hours", "wage")}
    assert len(search_with_masking(table)) == 1


def test_zero_rules_quote_no_private_label(rng):
    groups = rng.integers(0, 6, 600)
    labels, fee = [f"k{group}" for group in groups], make_amounts(rng, 600) * (groups > 0)
    schema, values = fit_schema({"branch": labels, "fee": fee})
    assert find_rules(schema, values) == ["fee = 0 if branch in ['k0']"]
    assert find_rules(schema, values, groups * 1.0) == []
    assert search_with_masking({"patient_id": labels, "fee": fee}) == []


def test_integers_have_no_rounding_tolerance():
    days = pd.date_range("2001", periods=2500)
    assert (
        search_with_masking({"month": days.month, "day": days.day, "day_of_year": days.day_of_year})
        == []
    )
    stamps = days.year * 10_000 + days.month * 100 + days.day
    assert not [
        rule
        for rule in search_with_masking({"a": stamps, "b": stamps + days.day % 3})
        if " = " in rule
    ]


def test_equation_with_a_coarse_integer_term_is_found(rng):
    hour, minute = rng.integers(5, 24, 2000), rng.integers(0, 60, 2000)
    table = {"hour": hour, "minute": minute, "departure": 100 * hour + minute}
    assert search_with_masking(table) == ["departure = 100 * hour + minute"]


def test_linear_approximation_of_a_product_is_no_equation(rng):
    price = rng.integers(170, 230, 1000) / 100
    rate = rng.uniform(0, 0.03, 1000).round(4)
    table = {"price": price, "rate": rate, "sale_price": price * (1 - rate)}
    assert not [rule for rule in search_with_masking(table) if " = " in rule]


@pytest.mark.parametrize("seed", range(10))
def test_independent_series_have_no_rules(seed):
    rng = np.random.default_rng(seed)
    walks = make_random_walks(rng, 400, 24)
    walks[:, 12:18] = np.maximum(walks[:, 12:18] - np.median(walks[:, 12:18], axis=0), 0)
    walks[:, 18:] = walks[:, 18:] > np.quantile(walks[:, 18:], 0.7, axis=0)
    assert search_with_masking(pd.DataFrame(walks.round(2)).add_prefix("series_")) == []


def test_keys_correct_for_the_dependence_of_shuffled_rows(rng):
    times = rng.permutation(300)
    walks = pd.DataFrame(make_random_walks(rng, 300, 20)[times]).add_prefix("series_")
    schema, values = fit_schema(walks)
    assert find_rules(schema, values)
    assert find_rules(schema, values, times=times * 1.0) == []
    groups = rng.integers(0, 10, 800)
    group_values = np.hstack([rng.normal(size=(10, 12)).round(2), rng.integers(0, 2, (10, 12))])
    schema, values = fit_schema(pd.DataFrame(group_values[groups]).add_prefix("group_value_"))
    assert find_rules(schema, values)
    assert find_rules(schema, values, groups * 1.0) == []


def test_true_rules_in_series_are_found(rng):
    price = 50 * np.exp(rng.normal(0.002, 0.02, 1000).cumsum())
    low, high = price * (1 + rng.exponential(0.01, (2, 1000)) * [[-1], [1]])
    assert search_with_masking({"low": low.round(2), "high": high.round(2)}) == ["low <= high"]
    tmin = 10 * np.sin(np.arange(1000) / 58) + rng.normal(0, 2, 1000)
    assert search_with_masking({"tmin": tmin, "tmax": tmin + rng.gamma(3, 2.5, 1000)}) == [
        "tmin <= tmax"
    ]
    a, b = make_random_walks(rng, 300, 2).round(2).T
    assert search_with_masking({"a": a, "b": b, "total": a + b}) == ["total = a + b"]


def test_sorting_by_a_category_keeps_its_rules():
    city = np.repeat(np.arange(12), 30)
    assert search_with_masking({"city": [f"c{k}" for k in city], "north": city < 4}) == [
        "city -> north"
    ]
    assert search_with_masking(pd.get_dummies(np.array(list("abc"))[city // 4], dtype=int)) == [
        "a + b + c = 1"
    ]


def test_percentiles_are_ordered_without_a_sharp_boundary(rng):
    p90 = rng.lognormal(5, 0.6, 200)
    assert search_with_masking({"p90": p90, "p95": p90 * rng.uniform(1.3, 2.2, 200)}) == [
        "p90 <= p95"
    ]


def test_cumulative_columns_need_linearly_many_tests(rng, monkeypatch):
    calls, is_binding = [], inequalities._is_binding
    monkeypatch.setattr(inequalities, "_is_binding", lambda *a: calls.append(a) or is_binding(*a))
    table = pd.DataFrame(rng.exponential(5, (1000, 51)).cumsum(axis=1).round(2)).add_prefix("c")
    assert search_with_masking(table) == [f"c{k} <= c{k + 1}" for k in range(50)]
    assert len(calls) <= 2 * 50


def test_very_sparse_columns_do_not_break_the_search():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        counts = rng.integers(1, 9, (1000, 1)) * (rng.random((1000, 1)) < 0.008)
        table = pd.DataFrame(counts * [1, 2]).add_prefix("x").assign(y=rng.integers(1, 50, 1000))
        assert all("y" not in rule for rule in search_with_masking(table))
