"""Constraints do not raise the error, and declared ones take precedence over found ones."""

import numpy as np
import pandas as pd
import pytest

import kernfill as kf
from kernfill.impute import preparation


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def mask_cells(rng, table, columns=None, rate=0.15):
    table = table.astype({name: "Int64" for name in table if table[name].dtype.kind == "i"})
    masks = {name: rng.random(len(table)) < rate for name in columns or table}
    return table.assign(**{name: table[name].mask(mask) for name, mask in masks.items()})


def compute_rmse(imputed, truth, masked, name):
    return np.sqrt(((imputed[name] - truth[name])[masked[name].isna()].astype(float) ** 2).mean())


def compare_errors(truth, masked, name, **options):
    """Return the imputer, and its RMSE with the rules and without any."""
    imputer = kf.KernelImputer(**options)
    unconstrained = kf.KernelImputer(**options | {"rules": None, "find_rules": False})
    errors = (
        compute_rmse(i.fit_transform(masked), truth, masked, name) for i in (imputer, unconstrained)
    )
    return imputer, *errors


def test_sum_adjusts_each_prediction_by_its_variance(rng):
    z, noise = rng.normal(size=(2, 1500)), rng.normal(size=(2, 1500))
    truth = pd.DataFrame({"precise": 20 + 3 * z[0] + 0.2 * noise[0], "vague": 20 + 3 * noise[1]})
    truth = truth.eval("total = precise + vague").assign(z=z[0])
    masked = truth.copy()
    masked.loc[:299, ["precise", "vague"]] = np.nan
    imputed = kf.KernelImputer(rules=["total = precise + vague"]).fit_transform(masked)
    np.testing.assert_allclose(imputed.precise + imputed.vague, truth.total)
    assert compute_rmse(imputed, truth, masked, "precise") < 0.23  # The optimum is 0.2.


@pytest.mark.parametrize("rules", [None, ["rate = hits / tries"]])
def test_ratio_keeps_its_own_prediction_and_reports_its_error(rng, rules):
    errors = []
    for _ in range(5):  # A few rows with small denominators decide one table's error.
        tries = np.exp(rng.normal(3.5, 2, 1200)).clip(1, 650).astype(int)
        hits = rng.binomial(tries, 0.25)
        truth = pd.DataFrame({"tries": tries, "hits": hits, "rate": (hits / tries).round(3)})
        masked = mask_cells(rng, truth.assign(games=rng.poisson(tries / 4 + 8)))
        imputer, *pair = compare_errors(truth, masked, "rate", rules=rules)
        errors.append([*pair, imputer.report_.row("rate")["error"]])
    with_rule, without_rule, reported = np.mean(errors, axis=0)
    assert (
        with_rule <= (1.03 if rules else 1.01) * without_rule
    )  # 0 or 1 hits of 2 tries must be kept.
    assert 0.8 < reported / with_rule < 1.4


@pytest.mark.parametrize("rules", [None, ["condition -> treated"]])
def test_lookup_uses_the_probabilities_of_its_target(rng, rules):
    condition = rng.integers(1, 5, 1000)
    truth = pd.DataFrame({"condition": condition, "treated": np.isin(condition, (1, 4)) * 1})
    truth["dose"] = (10 * truth.treated + rng.normal(size=1000)).round(2)
    masked = mask_cells(rng, truth, ["condition", "treated"], 0.3)
    imputer, with_rule, without_rule = compare_errors(truth, masked, "treated", rules=rules)
    assert with_rule == without_rule == 0
    # A condition that is consistent with `treated` is 1 or 4, which has a higher error than 2 or 3.
    assert imputer.rules_ == (rules or [])


def test_reported_error_includes_rows_that_a_lookup_does_not_determine(rng):
    city = rng.integers(0, 12, 1000)
    truth = pd.DataFrame({"city": [f"c{k}" for k in city], "land": [f"n{k % 4}" for k in city]})
    masked = mask_cells(rng, truth, rate=0.3).assign(z=rng.normal(size=1000))
    imputer = kf.KernelImputer(rules=["city -> land"])
    is_misclassified = (imputer.fit_transform(masked).land != truth.land)[masked.land.isna()]
    assert imputer.report_.row("land")["error"] == pytest.approx(is_misclassified.mean(), abs=0.06)


def test_found_rule_that_raises_the_held_out_error_is_dropped(rng, monkeypatch):
    a = rng.normal(50, 1, 800)
    truth = pd.DataFrame({"a": a, "b": a + 9 * (rng.random(800) < 0.3), "c": a + a * a / 1e3})
    monkeypatch.setattr(preparation, "find_rules", lambda *_: ["a = b"])
    assert kf.KernelImputer().fit(mask_cells(rng, truth)).rules_ == []


@pytest.mark.parametrize("rules", [None, ["income = wage + other"]])
def test_inapplicable_summand_counts_as_zero(rng, rules):
    has_job = rng.random(300) < 0.6
    truth = pd.DataFrame({"job": np.where(has_job, "yes", "no"), "other": rng.gamma(3, 2, 300)})
    truth["wage"] = np.where(has_job, rng.normal(30, 5, 300), np.nan)
    truth["income"] = truth.wage.fillna(0) + truth.other
    masked = mask_cells(rng, truth, ["job", "other", "income"])
    imputer = kf.KernelImputer(rules=rules, only_if={"wage": {"job": ["yes"]}})
    for imputed in (imputer.fit_transform(masked), *imputer.sample(masked, 2, random_state=0)):
        assert imputed.wage.notna().equals(imputed.job == "yes")
        assert (imputed.wage < 10).sum() <= 1  # A draw may give a job to a row with a low income.
        np.testing.assert_allclose(imputed.income, imputed.wage.fillna(0) + imputed.other)


def test_rule_is_not_enforced_where_nonzero_terms_are_inapplicable(rng):
    is_married, age = rng.random(300) < 0.6, rng.uniform(40, 70, 300)
    years = np.where(is_married, rng.uniform(0, 20, 300), np.nan)
    truth = pd.DataFrame({"married": is_married, "age": age, "years": years, "wed_at": age - years})
    masked, only_if = mask_cells(rng, truth, ["age"]), {"married": [True]}
    imputer = kf.KernelImputer(only_if={"years": only_if, "wed_at": only_if})
    imputed = imputer.fit_transform(masked)
    assert len(imputer.rules_) == 1 and imputed.age.between(40, 70).all()


def test_point_estimates_lie_inside_their_intervals_under_several_equations(rng):
    long, short = np.exp(rng.normal(3, 0.5, (2, 600)))
    truth = pd.DataFrame({"long": long, "short": short, "perimeter": 2 * (long + short)})
    masked = mask_cells(rng, truth.assign(ratio=long / short, area=long * short), rate=0.4)
    imputer = kf.KernelImputer().fit(masked)
    (low, high), imputed = imputer.intervals(masked), imputer.transform(masked)
    assert len(imputer.rules_) >= 3 and ((low <= imputed) & (imputed <= high)).all(axis=None)
    for name in truth:
        is_covered = truth[name].between(low[name] - 1e-6, high[name] + 1e-6)
        assert is_covered[masked[name].isna()].mean() > 0.87


def test_declared_bounds_and_rules_override_a_found_equation(rng):
    truth = pd.DataFrame(rng.uniform(10, 20, (400, 2)), columns=["a", "b"]).eval("total = a + b")
    masked = mask_cells(rng, truth.assign(cap=truth.a + rng.uniform(0, 1, 400)))
    row = pd.DataFrame({"a": np.nan, "b": [11.0], "total": 30.0, "cap": 12.0})
    for options in ({"bounds": {"a": (10, 18)}}, {"rules": ["a <= cap"]}):
        imputer = kf.KernelImputer(**options).fit(masked)
        assert "total = a + b" in imputer.rules_
        outputs = imputer.transform(row), *imputer.intervals(row), *imputer.sample(row, 3)
        assert all(10 <= output.a[0] <= (12 if "rules" in options else 18) for output in outputs)


def test_found_equation_stays_within_the_support(rng):
    truth = pd.DataFrame({"price": rng.uniform(2, 4, 400), "rebate": rng.uniform(0.1, 1, 400)})
    imputer = kf.KernelImputer().fit(mask_cells(rng, truth.eval("paid = price - rebate")))
    rows = pd.DataFrame({"price": [2.5, 2.5], "rebate": np.nan, "paid": [2.5, 2.9]})
    assert len(imputer.rules_) == 1 and (imputer.transform(rows).rebate > 0).all()


@pytest.mark.parametrize("source", ["closed", "time"])
def test_structural_zeros_are_imputed_as_zero(rng, source):
    time = pd.date_range("2024-05-01", periods=720, freq="h")
    is_zero = rng.random(720) < 0.3 if source == "closed" else (time.hour < 6) | (time.hour > 19)
    truth = pd.DataFrame({source: is_zero if source == "closed" else time})
    truth["amount"] = ~is_zero * rng.gamma(2, 30, 720) * (rng.random(720) < 0.9)
    masked = mask_cells(rng, truth, ["amount"])
    imputer = kf.KernelImputer().fit(masked)
    for output in (
        imputer.transform(masked),
        *imputer.intervals(masked),
        *imputer.sample(masked, 2),
    ):
        assert (output.amount[is_zero] == 0).all()
    assert kf.KernelImputer(rules=imputer.rules_, find_rules=False).fit(masked).rules_


@pytest.fixture
def angles(rng):
    z = rng.normal(size=400)
    return pd.DataFrame({"z": z, "wind_dir": (25 * z + rng.normal(0, 9, 400)) % 360})


@pytest.mark.parametrize("cyclic", [None, {"wind_dir": 360}])
def test_bounds_of_a_full_period_have_no_effect(rng, angles, cyclic):
    masked = mask_cells(rng, angles, ["wind_dir"])
    bounded, unconstrained = (
        kf.KernelImputer(cyclic=cyclic, bounds=bounds).fit_transform(masked)
        for bounds in ({"wind_dir": (0, 360)}, None)
    )
    pd.testing.assert_frame_equal(bounded, unconstrained)


@pytest.mark.parametrize("arc", [(340, 30), (10, 350)])
def test_bounds_on_a_periodic_column_are_an_arc(rng, angles, arc):
    masked = mask_cells(rng, angles, ["wind_dir"])
    imputer = kf.KernelImputer(cyclic={"wind_dir": 360}, bounds={"wind_dir": arc}).fit(masked)
    for output in (imputer.transform(masked), *imputer.sample(masked, 2, random_state=0)):
        offsets = (output.wind_dir[masked.wind_dir.isna()] - arc[0] + 1e-9) % 360
        assert offsets.max() <= (arc[1] - arc[0]) % 360 + 1e-6 and offsets.nunique() > 20


def measure_shift(imputer, masked, name, amount):
    up, down = (
        pd.concat(imputer.sample(masked, 5, delta={name: sign * amount}, random_state=0))
        for sign in (1, -1)
    )
    return (up - down)[name][pd.concat([masked[name].isna()] * 5)] / 2


def test_delta_shifts_censored_values_up_to_their_limit(rng):
    truth = pd.DataFrame({"z": (z := rng.normal(size=300)), "y": z + rng.normal(size=300)})
    masked = truth.assign(y=truth.y.mask(truth.y < -0.5))
    imputer = kf.KernelImputer(bounds={"y": (None, -0.5)}).fit(masked)
    shifts = measure_shift(imputer, masked, "y", 0.1)
    assert shifts.median() == pytest.approx(0.1) and shifts.min() >= 0.05 - 1e-9


def test_delta_overrides_a_found_sum_and_conflicts_with_a_declared_one(rng):
    truth = pd.DataFrame(rng.normal(50, 5, (300, 2)), columns=["a", "b"]).eval("total = a + b")
    masked = mask_cells(rng, truth)
    np.testing.assert_allclose(measure_shift(kf.KernelImputer().fit(masked), masked, "a", 2), 2)
    with pytest.raises(ValueError, match=r"delta shifts 'a', but rules determines it"):
        kf.KernelImputer(rules=["total = a + b"]).fit(masked).sample(masked, delta={"a": 2})


SUM, CONDITION = ["total = a + b"], {"a": {"kind": ["x"]}}


@pytest.mark.parametrize(
    "options",
    [
        {"bounds": {"a": (0, 9)}, "leave": ["a"]},
        {"bounds": {"a": (0, 9)}, "ignore": ["a"]},
        {"bounds": {"n": (0, 9)}, "categorical": ["n"]},
        {"bounds": {"n": (0, 9)}, "ordinal": {"n": [0, 1, 2]}},
        {"bounds": {"a": (0, "b")}, "ignore": ["b"]},
        {"bounds": {"a": (0, "b")}, "cyclic": {"a": 360}},
        {"bounds": {"a": (200, 300)}, "cyclic": {"a": 360}},
        {"bounds": {"a": (0, 5)}, "rules": SUM},
        {"bounds": {"site": (0, 9)}, "group": "site"},
        {"only_if": CONDITION, "leave": ["a"]},
        {"only_if": CONDITION, "ignore": ["a"]},
        {"only_if": {"site": {"kind": ["x"]}}, "group": "site"},
        {"cyclic": {"a": 360}, "ignore": ["a"]},
        {"cyclic": {"n": 3}, "categorical": ["n"]},
        {"cyclic": {"n": 3}, "ordinal": {"n": [0, 1, 2]}},
        {"cyclic": {"a": 360}, "rules": SUM},
        {"rules": SUM, "ignore": ["a"]},
        {"rules": ["a <= kind"], "categorical": ["kind"]},
        {"rules": ["site <= a"], "group": "site"},
        {"leave": ["a"], "ignore": ["a"]},
        {"group": "site", "time": "site"},
        {"delta": {"a": 1}, "leave": ["a"]},
        {"delta": {"a": 1}, "ignore": ["a"]},
        {"delta": {"site": 1}, "group": "site"},
        {"delta": {"n": 1}, "categorical": ["n"]},
    ],
    ids=lambda options: "-".join(options),
)
def test_conflicting_options_raise_an_error_that_names_both(rng, options):
    table = pd.DataFrame(rng.uniform(1, 9, (60, 2)), columns=["a", "b"]).eval("total = a + b")
    table = mask_cells(rng, table.assign(n=np.arange(60) % 3, kind=["x", "y"] * 30))
    table["site"] = np.arange(60) // 5
    parameters = {name: value for name, value in options.items() if name != "delta"}
    with pytest.raises(ValueError) as caught:
        kf.KernelImputer(**parameters).fit(table).sample(table, 1, delta=options.get("delta"))
    assert all(name in str(caught.value) for name in options), caught.value


def test_failed_fit_preserves_the_fitted_state(incomplete_table):
    imputer = kf.KernelImputer().fit(incomplete_table)
    expected = imputer.transform(incomplete_table)
    with pytest.raises(ValueError, match="violated by"):
        imputer.set_params(rules=["a = b + 1000"]).fit(incomplete_table[["a", "b"]])
    pd.testing.assert_frame_equal(imputer.transform(incomplete_table), expected)
