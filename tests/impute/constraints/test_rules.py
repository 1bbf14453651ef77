"""Declared rules hold in point estimates, intervals, probabilities and draws."""

import numpy as np
import pandas as pd
import pytest

import kernfill as kf

ROW_COUNT = 200


def mask_cells(table, rng, rate=0.3, complete_columns=("z",)):
    return table.mask((rng.random(table.shape) < rate) & ~table.columns.isin(complete_columns))


def fit_imputer(table, rules, **options):
    options = {"group": None, "time": None, "find_rules": False} | options
    return kf.KernelImputer(rules=rules, **options).fit(table)


def list_imputations(imputer, table):
    """Return the point estimates and three draws, checked to be complete and to match `table`."""
    imputations = [imputer.transform(table), *imputer.sample(table, 3, random_state=0)]
    for imputed in imputations:
        assert not imputed.isna().any().any()
        assert ((imputed == table) | table.isna()).all().all()
    return imputations


def make_table(rng):
    z = rng.normal(size=ROW_COUNT)
    columns = {name: np.exp(0.3 * (z + rng.normal(size=ROW_COUNT))) for name in "abcd"}
    return pd.DataFrame(columns).assign(z=z)


FORMULAS = [
    "{} + {} - 2 * {}",
    "{} * {}",
    "{} / {}**2",
    "log({}) + sqrt({})",
    "exp({} / 3) * ({} + {})",
]


@pytest.mark.parametrize("seed", range(10))
def test_imputed_values_satisfy_random_rules(seed):
    rng = np.random.default_rng(seed)
    table = make_table(rng)
    formulas = {
        name: rng.choice(FORMULAS).format(*rng.permutation([*"abcd"]))
        for name in "ef"[: 1 + seed % 2]
    }
    for name, formula in formulas.items():
        table[name] = table.eval(formula)
    table["g"] = table.a + rng.exponential(0.2, ROW_COUNT)
    table["h"] = table.g + rng.exponential(0.2, ROW_COUNT)
    rules = [f"{name} = {formula}" for name, formula in formulas.items()] + ["a <= g", "h > g"]
    incomplete = mask_cells(table, rng, rng.uniform(0.1, 0.5))
    for imputed in list_imputations(fit_imputer(incomplete, rules), incomplete):
        for name, formula in formulas.items():
            np.testing.assert_allclose(imputed[name], imputed.eval(formula), atol=1e-8)
        assert (imputed.a <= imputed.g + 1e-9).all() and (imputed.g < imputed.h).all()


def test_integer_terms_sum_to_the_total_and_are_nonnegative():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        rng.poisson(30, (ROW_COUNT, 3)) * (rng.random((ROW_COUNT, 3)) < 0.6),
        columns=["a", "b", "1st c"],
    )
    incomplete = mask_cells(table.assign(total=table.sum(axis=1)).astype("Int64"), rng)
    imputer = fit_imputer(incomplete, ["total = a + b + `1st c`"])
    for imputed in list_imputations(imputer, incomplete):
        assert (imputed.iloc[:, :3].sum(axis=1) == imputed.total).all() and (
            imputed >= 0
        ).all().all()
    low, high = imputer.intervals(incomplete)
    assert (low.a >= 0).all() and (high.a <= incomplete.total).all()
    assert [row["gaps"] for row in imputer.report_] == incomplete.isna().sum().tolist()


def test_deduced_value_is_exact_out_of_range_and_violating_row_is_unchanged():
    table = make_table(np.random.default_rng(0)).eval("e = a * b")
    table.loc[0, ["a", "b", "e"]] = 1.0, 1.0, 2.0
    table.loc[1, ["a", "b", "e"]] = 30.0, 40.0, np.nan
    imputer = fit_imputer(table, ["e = a * b"])
    for imputed in (*list_imputations(imputer, table), *imputer.intervals(table)):
        assert imputed.e[:2].tolist() == [2, 1200]


def test_intervals_of_computed_cells_allow_for_rounding():
    rng = np.random.default_rng(0)
    table = (make_table(rng) * 10).eval("e = a / b").round(1)
    incomplete = mask_cells(table, rng)
    low, high = fit_imputer(incomplete, ["e = a / b"]).intervals(incomplete)
    for name in "abe":
        assert table[name].between(low[name], high[name])[incomplete[name].isna()].mean() > 0.85


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "float64"])
def test_one_hot_group_has_exactly_one_1(dtype):
    rng = np.random.default_rng(0)
    z = rng.normal(size=ROW_COUNT)
    table = pd.get_dummies(pd.cut(z, [-9, -0.4, 0.4, 9], labels=[*"abc"])).astype(dtype)
    table = table.set_axis([*"abc"], axis=1).assign(z=z)
    incomplete = mask_cells(table, rng, 0.15)
    incomplete.iloc[:50, :3] = None
    imputations = list_imputations(fit_imputer(incomplete, ["a + b + c = 1"]), incomplete)
    for imputed in imputations:
        assert (np.sort(imputed[[*"abc"]].to_numpy(float)) == [0, 0, 1]).all()
    assert (imputations[0] == table).all(axis=1)[:50].mean() > 0.8


def test_dates_keep_their_order_and_count_in_days():
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 300, ROW_COUNT), "D")
    nights = rng.integers(1, 9, ROW_COUNT)
    table = pd.DataFrame({"start": start, "end": start + pd.to_timedelta(nights, "D")})
    incomplete = mask_cells(table.assign(nights=pd.array(nights)), rng)
    for imputed in list_imputations(
        fit_imputer(incomplete, ["start < end", "nights = end - start"]), incomplete
    ):
        assert ((imputed.end - imputed.start).dt.days == imputed.nights).all()
        assert (imputed.start < imputed.end).all()


def test_lookups_hold_both_ways_and_in_a_model_file(tmp_path):
    rng = np.random.default_rng(0)
    city = rng.integers(0, 12, ROW_COUNT)
    table = pd.DataFrame({"city": [f"c{k}" for k in city], "country": [f"n{k % 4}" for k in city]})
    incomplete = mask_cells(
        table.assign(seats=rng.normal(size=12)[city], z=rng.normal(size=ROW_COUNT)), rng
    )
    kf.save(fit_imputer(incomplete, ["city -> country", "city -> seats"]), tmp_path / "model")
    imputer = kf.load(tmp_path / "model")
    assert imputer.rules_ == ["city -> country", "city -> seats"]
    for imputed in list_imputations(imputer, incomplete):
        assert (imputed.groupby("city")[["country", "seats"]].nunique() == 1).all().all()
    probabilities = imputer.probabilities(incomplete, "city")
    assert (
        probabilities.loc[incomplete.country == "n1", ["c1", "c5", "c9"]].sum(axis=1) > 1 - 1e-9
    ).all()


def test_rules_hold_with_groups_and_time():
    rng = np.random.default_rng(0)
    table = make_table(rng).assign(site=np.arange(ROW_COUNT) // 10, day=np.arange(ROW_COUNT) % 10)
    table["a"] = table.a.groupby(table.site).transform("first")
    incomplete = mask_cells(table.eval("e = a + b"), rng, 0.2, complete_columns=("site", "day"))
    for imputed in list_imputations(
        fit_imputer(incomplete, ["e = a + b"], group="site", time="day"), incomplete
    ):
        np.testing.assert_allclose(imputed.e, imputed.a + imputed.b)
        assert imputed.a.groupby(imputed.site).agg(np.ptp).max() < 1e-9


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        (["totl = a + b"], "Did you mean 'total'"),
        (["total = a + b", "a = total - b"], "circular dependency"),
        (["total = a - b"], "violated by 200 of the 200 rows"),
        (["a <= b <= c"], "several comparisons"),
        (["a + b -> c"], "one column on each side"),
        (["a = __import__('os').getcwd()"], "cannot be parsed"),
        (["a = b[0]"], "cannot be parsed"),
        (["a = " + "-" * 5000 + "b"], "cannot be parsed"),
        (["a + b"], "cannot be parsed"),
        ([3], "list of strings"),
    ],
)
def test_invalid_rule_raises(rules, message):
    with pytest.raises(ValueError, match=message):
        fit_imputer(make_table(np.random.default_rng(0)).eval("total = a + b"), rules)


def test_rules_name_array_columns_by_index():
    table = np.array(make_table(np.random.default_rng(0)).eval("e = a * b"))
    truth, table[:20, 0] = table[:20, 0].copy(), np.nan
    np.testing.assert_allclose(fit_imputer(table, "x5 = x0 * x1").transform(table)[:20, 0], truth)


def test_code_key_determines_its_target_and_stays_hashed(tmp_path):
    rng = np.random.default_rng(0)
    plane, seats = np.arange(600) % 200, rng.integers(50, 400, 200).astype(float)
    table = pd.DataFrame({"tail_id": [f"N{k}QX" for k in plane], "seats": seats[plane]})
    table.loc[:199, "seats"] = np.nan
    imputer = fit_imputer(table, ["tail_id -> seats"])
    assert "N17QX" not in repr(imputer.state_.constraints)
    kf.save(imputer, tmp_path / "model")
    assert kf.load(tmp_path / "model").transform(table[:200]).seats.tolist() == seats.tolist()


def test_intervals_cover_values_at_the_limit_of_an_inequality():
    rng = np.random.default_rng(0)
    least = rng.gamma(6, 2, 600).round(2)
    mean = least + (rng.random(600) < 0.5) * rng.gamma(2, 1.5, 600).round(2)
    truth = pd.DataFrame({"least": least, "mean": mean, "z": rng.normal(size=600)})
    missing_mask = rng.random(600) < 0.3
    table = truth.assign(mean=truth["mean"].mask(missing_mask))
    low, high = fit_imputer(table, ["least <= mean"]).intervals(table)
    assert truth["mean"].between(low["mean"], high["mean"])[missing_mask].mean() > 0.86
    assert (low["mean"] >= truth["least"]).all()


def test_found_equation_does_not_propagate_a_data_error():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(50, 5, 500), "b": rng.normal(20, 5, 500)}).round(1)
    table["total"] = table.a + table.b
    table.loc[:3, "total"] *= 10
    table.loc[2:40, "a"] = np.nan
    imputer = kf.KernelImputer()
    imputed = imputer.fit_transform(table)
    assert len(imputer.rules_) == 1 and imputed.a[2:4].between(30, 70).all()
    np.testing.assert_allclose(imputed.a[4:], (table.total - table.b)[4:], atol=1e-6)


def test_integer_between_ordered_decimals_holds_wherever_an_integer_fits(run_cli):
    rng = np.random.default_rng(0)
    p90 = rng.lognormal(3, 1.5, 400).round(1) + 1
    p95 = p90 * rng.uniform(1.1, 1.8, 400) ** (p90 > 10) + 0.2
    maximum = (p95 * rng.uniform(1.1, 3, 400) ** (p90 > 10) + 0.2).round(1)
    is_observed = (p90 > 10) & (rng.random(400) < 0.8)
    p95 = pd.Series(p95).round().where(is_observed).astype("Int64")
    pd.DataFrame({"p90": p90.round(1), "p95": p95, "max": maximum}).to_csv("in.csv", index=False)
    status, _, messages = run_cli("impute", "in.csv", "-o", "out.csv")
    assert status == 0 and "p90 <= p95" in messages and "p95 <= max" in messages
    imputed = pd.read_csv("out.csv")
    assert imputed["p95"].dtype.kind == "i"
    has_integer = np.ceil(imputed["p90"]) <= imputed["max"]
    violations = np.maximum(imputed["p90"] - imputed["p95"], imputed["p95"] - imputed["max"])
    assert 20 < (~has_integer).sum() < (~is_observed).sum() - 20
    assert (violations[has_integer] <= 0).all()
    assert (violations < 1).all()
