"""Group and time keys in `ampute`, `compare`, `profile` and `plot_fills`."""

from itertools import groupby
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest

import kernfill as kf
from kernfill.diagnostics.panel_index import build_panel_index
from kernfill.evaluation.baselines import GroupMeanBaseline, InterpolationBaseline
from kernfill.tabular.frames import open_frame
from kernfill.tabular.schema import Schema

matplotlib.use("agg")
KEYS = {"group": "site", "time": "day"}


def create_panel(site_count=8, day_count=150):
    """Return random walks with a random intercept per site."""
    rng = np.random.default_rng(0)
    walks = rng.normal(size=(3, site_count, day_count)).cumsum(axis=2) + 9 * rng.normal(
        size=(3, site_count, 1)
    )
    table = pd.DataFrame(dict(zip("abc", walks.reshape(3, -1), strict=True)))
    table["state"] = np.where(table["c"] > 0, "on", "off")
    table["site"] = np.repeat([f"s{k}" for k in range(site_count)], day_count)
    table["day"] = np.tile(pd.date_range("2020-01-01", periods=day_count), site_count)
    return table


def list_run_lengths(table, column):
    by_site = table.sort_values("day").groupby("site")[column]
    return [
        len(list(run))
        for _, cells in by_site
        for is_missing, run in groupby(cells.isna())
        if is_missing
    ]


COMPLETE = create_panel()
SHUFFLED = COMPLETE.sample(frac=1, random_state=0).reset_index(drop=True)
INCOMPLETE = COMPLETE.copy()
INCOMPLETE.loc[COMPLETE.index % 200 // 10 == 4, ["a", "b"]] = np.nan


def test_runs_mechanism_follows_time_within_groups_and_excludes_keys():
    incomplete = kf.ampute(SHUFFLED, 0.2, "runs", **KEYS)
    assert incomplete.isna().sum().tolist() == [240] * 4 + [0, 0]
    assert (
        5.5 < np.mean([n for column in "abc" for n in list_run_lengths(incomplete, column)]) < 9.5
    )


def test_blocks_mechanism_masks_correlated_columns_together():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(np.tile(rng.normal(size=(500, 3)), 3) + rng.normal(size=(500, 9)) / 2)
    missing_mask = kf.ampute(table, 0.2, "blocks").isna().to_numpy()
    assert (missing_mask == np.tile(missing_mask[:, :3], 3)).all()
    assert (missing_mask.sum(axis=0) == 100).all()
    assert len(np.unique(missing_mask, axis=0)) > 4


@pytest.mark.parametrize("seed", range(3))
def test_own_mechanism_preserves_patterns_and_run_lengths(seed):
    table = INCOMPLETE.loc[np.random.default_rng(seed).permutation(len(INCOMPLETE))]
    hidden_mask = kf.ampute(table, 0.2, "own", random_state=seed, **KEYS).isna() & table.notna()
    assert hidden_mask.sum().tolist() == [228, 228, 0, 0, 0, 0]
    assert hidden_mask["a"].equals(hidden_mask["b"])
    assert 7 < np.mean(list_run_lengths(COMPLETE.mask(hidden_mask), "a")) < 17


def test_own_mechanism_masks_entire_groups_if_entire_groups_are_missing():
    table = create_panel(40, 10)
    table.loc[table["site"].isin(["s3", "s9", "s20"]), "a"] = np.nan
    fractions = kf.ampute(table, 0.2, "own", **KEYS)["a"].isna().groupby(table["site"]).mean()
    assert set(fractions) == {0, 1} and fractions.sum() == 3 + 8
    with pytest.raises(ValueError, match="none has both missing and observed values"):
        kf.ampute(COMPLETE, 0.2, "own")


def test_own_mechanism_preserves_monotone_dropout():
    table = create_panel(60, 10)
    table.loc[table.index % 10 >= 7 + table.index // 10 % 4, "a"] = np.nan
    missing_mask = kf.ampute(table, 0.2, "own", **KEYS)["a"].isna()
    assert missing_mask.sum() == 90 + 102
    assert missing_mask.groupby(table["site"]).is_monotonic_increasing.all()


def test_baselines_match_pandas():
    table = kf.ampute(SHUFFLED[:700], 0.3, **KEYS)
    table.loc[table["site"] == "s2", "b"] = np.nan
    frame = open_frame(table)
    schema, values = Schema.fit(frame)
    panel_index = build_panel_index(frame, schema, values, "site", "day")
    group_means = GroupMeanBaseline().impute(schema, values, panel_index)
    expected = table["b"].fillna(table.groupby("site")["b"].transform("mean"))
    np.testing.assert_allclose(group_means[:, 1], expected.fillna(table["b"].mean()))
    interpolated = InterpolationBaseline().impute(schema, values, panel_index)
    for _, site in table.sort_values("day").groupby("site"):
        expected = site.set_index("day")["a"].interpolate("time", limit_direction="both")
        np.testing.assert_allclose(interpolated[site.index, 0], expected)
        states = np.take(schema.columns[3].levels, interpolated[site.index, 3].astype(int))
        assert states.tolist() == site["state"].ffill().bfill().tolist()


def test_compare_selects_and_reports_the_default_mechanism():
    methods = ["group means", "interpolation", "mean or mode"]
    own = kf.compare(INCOMPLETE, methods=methods, max_rows=600, **KEYS)
    assert own.summary["method"] == ["interpolation", "group means", "mean or mode"]
    assert set(own.columns["column"]) == {"a", "b"}
    assert "table's own missingness patterns" in str(own) and "600 contiguous rows" in str(own)
    mcar = kf.compare(COMPLETE, methods=methods, **KEYS)
    assert "completely at random" in str(mcar)
    assert mcar.summary["error"][0] < own.summary["error"][0]
    with pytest.raises(ValueError, match="needs a time"):
        kf.compare(COMPLETE, methods=methods, group="site", time=None)


def test_profile_counts_runs_and_groups(convert_table):
    table = kf.ampute(SHUFFLED, 0.2, "runs", **KEYS)
    table.loc[table["site"] == "s5", "b"] = np.nan
    profile = kf.profile(convert_table(table), **KEYS)
    for row in profile.runs:
        lengths = list_run_lengths(table, row["column"])
        assert (row["runs"], row["longest"]) == (len(lengths), max(lengths))
    expected = table.isna().sum(axis=1).groupby(table["site"]).sum().to_dict()
    assert {row["group"]: row["gaps"] for row in profile.groups} == expected
    assert profile.groups.row("s5")["wholly_missing"] == ("b",)
    assert "Runs of missing values" in str(profile) and "Missing values by group" in str(profile)
    mcar_runs = kf.profile(kf.ampute(COMPLETE, 0.3, **KEYS), **KEYS).runs
    assert mcar_runs["mean"] == pytest.approx(mcar_runs["mean_by_chance"], rel=0.1)


@pytest.mark.parametrize("has_key_index", [False, True])
def test_private_groups_are_numbered(has_key_index):
    table = INCOMPLETE.assign(site=INCOMPLETE["site"] + "@example.org")
    table = table.set_index(["site", "day"]) if has_key_index else table
    profile = kf.profile(table, **KEYS)
    figure = kf.plot_fills(table, table.ffill(), **KEYS)
    titles = "".join(axes.get_title("left") for axes in figure.axes)
    assert "example.org" not in str(profile) + profile.to_html() + titles
    assert profile.groups["group"][0] == "group 1"


def test_group_labels_are_escaped():
    profile = kf.profile(INCOMPLETE.assign(site="<b>\x1b[2J" + INCOMPLETE["site"]), **KEYS)
    assert "&lt;b&gt;" in profile.groups.to_html() and "\x1b" not in str(profile.groups)
    assert "b&gt;" not in profile.to_html() and "<b>" not in profile.to_html() + str(profile)


def test_series_is_plotted_in_time_order_with_intervals():
    table = INCOMPLETE[INCOMPLETE["site"] == "s0"].sample(frac=1, random_state=0)
    imputed, *limits = (table.fillna({"a": value, "b": value}) for value in (0, -50, 60))
    (axes,) = kf.plot_fills(table, imputed, limits, columns=["a"], time="day", group=None).axes
    np.testing.assert_array_equal(axes.lines[1].get_ydata(), INCOMPLETE["a"][:150])
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == (-50, 60)


def test_keys_are_detected_only_if_rows_depend_on_them():
    profile = kf.profile(INCOMPLETE)
    assert (profile.group, profile.time) == ("site", "day")
    assert kf.ampute(SHUFFLED, 0.2, "runs").equals(kf.ampute(SHUFFLED, 0.2, "runs", **KEYS))
    profile = kf.profile(SHUFFLED.assign(site=COMPLETE["site"], day=COMPLETE["day"]))
    assert (profile.group, profile.time) == (None, None)


def test_profile_and_compare_commands_accept_keys(run_cli):
    INCOMPLETE.to_csv("in.csv", index=False)
    keys = "--group", "site", "--time", "day"
    assert (
        "Missing values by group" in run_cli("profile", "in.csv", *keys, "--html", "page.html")[1]
    )
    assert "Runs of missing values" in Path("page.html").read_text("utf-8")
    stdout = run_cli(
        "compare", "in.csv", *keys, "--mechanism", "runs", "--method", "interpolation"
    )[1]
    assert "hidden in runs" in stdout and "grouped by 'site'" in stdout
    assert "Missing values by group" not in run_cli("profile", "in.csv", "--group", "none")[1]


def test_group_is_the_default_for_groups_with_a_target():
    with_group = kf.compare(COMPLETE, "a", methods=["trivial"], group="site")
    with_groups = kf.compare(COMPLETE, "a", methods=["trivial"], groups="site")
    assert with_group.runs["error"] == with_groups.runs["error"]
