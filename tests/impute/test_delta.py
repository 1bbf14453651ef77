"""`delta` shifts a column's draws, and the row's other draws are conditioned on them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import kernfill as kf


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    score, noise, other = rng.normal(size=(3, 400))
    table = pd.DataFrame({"score": 10 * score, "echo": 10 * score + 2 * noise, "other": other})
    table["count"] = rng.integers(100, 200, 400)
    table["arm"], table["smoker"] = rng.choice(["drug", "none"], 400), rng.choice(["y", "n"], 400)
    table["grade"] = pd.Categorical(rng.choice(list("abc"), 400), ordered=True)
    table["sex"] = rng.integers(1, 3, 400)
    table.loc[:99, ["sex", "score", "count", "smoker", "grade"]] = np.nan
    table.loc[:49, "echo"] = np.nan
    return table


def stack_draws(table, delta, m=20, **options):
    """Return the stacked draws without and with `delta`."""
    imputer = kf.KernelImputer(**options).fit(table)
    return (pd.concat(imputer.sample(table, m, delta=d, random_state=0)) for d in (None, delta))


def test_per_row_delta_shifts_only_its_rows_and_their_correlated_draws(table):
    unshifted, shifted = stack_draws(table, {"score": -5.0 * (table.arm == "drug")})
    is_unshifted = (unshifted.arm == "none") | (unshifted.index >= 100)
    pd.testing.assert_frame_equal(unshifted[is_unshifted], shifted[is_unshifted])
    # A shifted column is drawn first, so only another shift shares its random numbers.
    _, opposite = stack_draws(table, {"score": 5.0 * (table.arm == "drug")})
    shifts = (shifted[["score", "echo"]] - opposite[["score", "echo"]])[~is_unshifted] / 2
    np.testing.assert_allclose(shifts.score, -5, atol=1e-6)
    assert shifts.echo[shifts.index < 50].mean() == pytest.approx(-5, abs=1.5)


def test_fractional_delta_shifts_integers_on_average(table):
    table = table[["count", "other"]]
    unshifted, shifted = stack_draws(table, {"count": 0.3})
    assert (shifted["count"] % 1 == 0).all()
    assert (shifted - unshifted)["count"].loc[range(100)].mean() == pytest.approx(0.3, abs=0.04)


@pytest.mark.parametrize(("name", "level"), [("smoker", "y"), ("grade", "b"), ("sex", 2)])
def test_delta_of_a_level_is_in_log_odds(table, name, level):
    samples = stack_draws(table[[name, "other"]], {name: {level: 1}})
    before, after = (logit((t[name].loc[range(100)] == level).mean()) for t in samples)
    assert after - before == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("name", ["score", "total"])
def test_shifted_draws_satisfy_rules(table, name):
    table = table[["score", "other"]].assign(total=table.score + table.other)
    unshifted, shifted = stack_draws(table, {name: 4}, 100, rules=["total = score + other"])
    np.testing.assert_allclose(shifted.total, shifted.score + shifted.other, atol=1e-6)
    assert (shifted - unshifted)[name].loc[range(100)].mean() == pytest.approx(4, abs=1)
    # A shifted column is drawn first, so only another shift shares its random numbers.
    opposite = tuple(stack_draws(table, {name: -4}, 100, rules=["total = score + other"]))[1]
    shifts = (shifted - opposite)[["score", "total"]].loc[range(100)] / 2
    np.testing.assert_allclose(shifts, 4, atol=1e-6)


def test_shifted_draws_satisfy_bounds(table):
    unshifted, shifted = stack_draws(
        table[["score", "other"]], {"score": 30}, bounds={"score": (-40, 40)}
    )
    expected = np.minimum(unshifted.score + 30, 40)
    np.testing.assert_allclose(shifted.score.loc[range(100)], expected.loc[range(100)])


@pytest.mark.parametrize("name", ["y", "group_value"])
def test_delta_applies_with_groups_and_time(name):
    rng, unit = np.random.default_rng(0), np.repeat(range(60), 5)
    group_value, y = rng.normal(size=60)[unit], rng.normal(size=60)[unit] + rng.normal(size=300)
    table = pd.DataFrame(
        {"unit": unit, "visit": np.tile(range(5), 60), "y": y, "group_value": group_value}
    )
    table.loc[:49, name] = np.nan
    unshifted, shifted = stack_draws(table, {name: 2}, group="unit", time="visit")
    np.testing.assert_allclose((shifted - unshifted)[name], 2 * (unshifted.index < 50), atol=1e-6)


@pytest.mark.parametrize(
    "delta",
    [3, {"absent": 1}, {"score": [1, 2]}, {"score": np.nan}, {"smoker": 1}, {"smoker": {"x": 1}}],
)
def test_invalid_delta_raises(table, delta):
    with pytest.raises(ValueError, match="delta"):
        list(stack_draws(table[["score", "smoker"]], delta))


def test_cli_applies_and_validates_delta(table, run_cli):
    table[["score", "arm"]].round(2).to_csv("in.csv", index=False)
    command = "impute", "in.csv", "--draws", "2", "-o"
    assert run_cli(*command, "a.csv")[0] == 0
    assert run_cli(*command, "b.csv", "--delta", "score=-5:arm=drug")[0] == 0
    unshifted, shifted = (pd.read_csv(name).query("`.imp` > 0") for name in ("a.csv", "b.csv"))
    expected = -5 * ((unshifted.arm == "drug") & (unshifted[".id"] <= 100))
    np.testing.assert_allclose(shifted.score - unshifted.score, expected, atol=0.011)
    for bad in ("score", "score=-5:arm=absent", "score=a,1"):
        assert run_cli(*command, "c.csv", "--delta", bad)[0] != 0
