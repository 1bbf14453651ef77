"""Invariants of every output, over random tables and random combinations of all options."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kernfill as kf

pytestmark = pytest.mark.filterwarnings("ignore::kernfill.DataWarning")

# Each rule holds in `build_table`, as does the pandas expression beside it.
RULES = {
    "total = wage + other": "abs(total - wage_or_0 - other) < 1e-6",
    "area = width * length": "abs(area - width * length) < 1e-6 * area + 1e-9",
    "ratio = width / length": "abs(ratio - width / length) < 1e-6 * ratio + 1e-9",
    "visits = early + late": "visits == early + late",
    "start < stop": "start < stop",
    "early <= cap": "early <= cap",
    "city -> region": "region == city_region",
    "fee = 0 if plan in ['free']": "fee == 0 or plan != 'free'",
    "dose <= total": "dose <= total + 1e-9",
}
BOUNDS = {
    "width": (0.01, 50),
    "other": (0, None),
    "late": (0, 40),
    "early": (0, "cap"),
    "score": (-1, 0.5),
    "angle": (0, 360),
    "trace": (0, 0.6),
}
OPTIONS = {
    "only_if": {"wage": {"job": ["yes"]}},
    "cyclic": {"angle": 360},
    "group": "site",
    "time": "step",
    "leave": ["cap"],
    "ignore": ["noise"],
    "categorical": ["plan"],
    "ordinal": {"grade": ["low", "mid", "high"]},
    "numeric": ["visits"],
    "add_indicator": True,
    "find_rules": False,
}
SHIFTS = [None, {"score": 0.3}, {"trace": -0.1}, {"job": {"yes": 1}}, {"angle": 30}, {"length": 1}]


class Case(NamedTuple):
    table: pd.DataFrame
    options: dict
    delta: dict | None


def build_table(rng, row_count, has_condition):
    z = rng.normal(size=row_count)
    width, length = np.exp(0.4 * (z + rng.normal(size=(2, row_count))))
    early, late = rng.poisson(np.exp(1 + 0.3 * z), (2, row_count))
    city, has_job = rng.integers(0, 6, row_count), z + rng.normal(size=row_count) > -0.4
    wage = np.where(has_job | (not has_condition), 30 + 4 * z + rng.normal(size=row_count), np.nan)
    other, plan = rng.gamma(3, 2, row_count), rng.choice(["free", "basic", "full"], row_count)
    start = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(0, 200, row_count), "D")
    return pd.DataFrame(
        {
            "site": np.arange(row_count) // 6,
            "step": np.arange(row_count) % 6,
            "width": width,
            "length": length,
            "area": width * length,
            "ratio": width / length,
            "early": pd.array(early),
            "late": pd.array(late),
            "visits": pd.array(early + late),
            "cap": pd.array(early + rng.poisson(2, row_count)),
            "job": np.where(has_job, "yes", "no"),
            "wage": wage,
            "other": other,
            "total": np.nan_to_num(wage) + other,
            "dose": other * rng.random(row_count),
            "start": start,
            "stop": start + pd.to_timedelta(rng.integers(1, 30, row_count), "D"),
            "city": [f"c{k}" for k in city],
            "region": [f"r{k % 2}" for k in city],
            "plan": plan,
            "fee": (plan != "free") * rng.gamma(5, 2, row_count),
            "grade": np.array(["low", "mid", "high"])[np.digitize(z, [-0.5, 0.5])],
            "score": z + 0.3 * rng.normal(size=row_count),
            "angle": (40 * z + rng.normal(0, 15, row_count)) % 360,
            "trace": np.exp(0.5 * (z + rng.normal(size=row_count))),
            "noise": rng.normal(size=row_count),
        }
    )


@st.composite
def draw_cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    options = {name: OPTIONS[name] for name in OPTIONS if draw(st.booleans())}
    options["rules"] = [rule for rule in RULES if draw(st.booleans())]
    options["bounds"] = {name: BOUNDS[name] for name in BOUNDS if draw(st.booleans())}
    truth = build_table(rng, draw(st.integers(48, 160)), "only_if" in options)
    missing_mask = rng.random(truth.shape) < draw(st.sampled_from([0.05, 0.15, 0.3]))
    missing_mask[truth.drop_duplicates("city").index] = False  # Every key has a fitted target.
    table = truth.mask(missing_mask & ~truth.columns.isin(["site", "step"]))
    if "trace" in options["bounds"]:
        table["trace"] = truth.trace.mask(truth.trace < 0.6)
    return Case(table, options, draw(st.sampled_from(SHIFTS)))


def assert_constraints_hold(imputed, case):
    table, options = case.table, case.options
    pd.testing.assert_frame_equal(imputed[table.columns].mask(table.isna()), table)
    unimputed = {*options.get("leave", ()), *options.get("ignore", ()), *options.get("only_if", ())}
    assert imputed.drop(columns=list(unimputed)).notna().all(axis=None)
    if "only_if" in options:
        assert imputed.wage.notna().equals(imputed.job == "yes")
    derived = imputed.assign(
        wage_or_0=imputed.wage.fillna(0),
        city_region=[f"r{int(city[1]) % 2}" for city in imputed.city],
        cap=imputed.cap.astype(float).fillna(np.inf),
    ).astype({"early": float, "late": float, "visits": float})
    for rule in options["rules"]:
        assert derived.eval(RULES[rule], engine="python").all(), rule
    for name, (low, high) in options["bounds"].items():
        high = derived[high] if isinstance(high, str) else high or np.inf
        assert derived[name].between(low, high)[table[name].isna()].all(), name


def assert_intervals_contain_estimates(imputer, estimates, case):
    low, high = imputer.intervals(case.table)
    for name in case.table.select_dtypes(["number", "datetime"]):
        assert low[name].isna().equals(estimates[name].isna()), name
        is_above, is_below = low[name] <= estimates[name], estimates[name] <= high[name]
        is_wrapped = (low[name] > high[name]) & (name == "angle")
        is_inside = (is_above & is_below) | (is_wrapped & (is_above | is_below))
        assert is_inside[estimates[name].notna()].all(), name


def check_case(case, directory):
    imputer = kf.KernelImputer(**case.options)
    estimates = imputer.fit_transform(case.table)
    assert_constraints_hold(estimates, case)
    assert_intervals_contain_estimates(imputer, imputer.transform(case.table), case)
    try:
        draws = imputer.sample(case.table, 2, delta=case.delta, random_state=0)
    except ValueError as error:
        assert "length" in case.delta and "delta" in str(error) and "rules" in str(error)
        draws = imputer.sample(case.table, 2, random_state=0)
    for drawn in draws:
        assert_constraints_hold(drawn, case)
    kf.save(imputer, directory / "model.kf")
    loaded = kf.load(directory / "model.kf")
    assert loaded.rules_ == imputer.rules_
    # A complete column that is detected as the group is hashed, and has no probabilities.
    categorical_name = "job" if imputer.group_ == "city" else "city"
    for call in (
        lambda model: model.transform(case.table),
        lambda model: model.intervals(case.table)[0],
        lambda model: model.sample(case.table, 1, random_state=1)[0],
        lambda model: model.probabilities(case.table, categorical_name),
        lambda model: model.report_.to_frame("pandas"),
    ):
        pd.testing.assert_frame_equal(call(loaded), call(imputer), check_exact=True)


SEEDED_SETTINGS = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


@settings(SEEDED_SETTINGS, max_examples=6)
@given(draw_cases())
def test_invariants_hold_under_random_options(tmp_path, case):
    check_case(case, tmp_path)


@pytest.mark.slow
@settings(SEEDED_SETTINGS, max_examples=200)
@given(draw_cases())
def test_invariants_hold_under_many_random_options(tmp_path, case):
    check_case(case, tmp_path)
