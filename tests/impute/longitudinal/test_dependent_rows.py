"""Imputation of time series, panels and clustered rows, through the public API and the CLI."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same_imputations, mask_at_random

import kernfill as kf

EXPLICIT_KEYS = {"group": "site", "time": "date"}
NO_KEYS = {"group": None, "time": None}
VALUE_COLUMNS = ["a", "b"]


def make_sensor_panel(site_count=8, step_count=120, seed=0):
    """Build a panel in which each site has an independent mean and sinusoid."""
    rng = np.random.default_rng(seed)
    site, step = np.divmod(np.arange(site_count * step_count), step_count)
    table = {
        "site": [f"station-{k:02}" for k in site],
        "date": pd.Timestamp("2021-03-01") + pd.to_timedelta(step, "D"),
    }
    for name in VALUE_COLUMNS:
        level, phase, period_offset = rng.normal(size=(3, site_count))[:, site]
        wave = np.sin(3 * phase + step / (8 + period_offset))
        table[name] = 2 * level + wave + 0.05 * rng.normal(size=len(site))
    return pd.DataFrame(table)


def mask_values(table, rate=0.2, columns=VALUE_COLUMNS):
    return table.assign(**mask_at_random(table[columns], rate))


def compute_rmse(imputed, truth, incomplete, columns=VALUE_COLUMNS):
    errors = (imputed[columns] - truth[columns]).to_numpy()[incomplete[columns].isna().to_numpy()]
    return np.sqrt(np.mean(errors**2))


def impute_table(table, **options):
    return kf.KernelImputer(**options).fit_transform(table)


def compute_coverage(imputer, incomplete, truth, name):
    lower, upper = imputer.intervals(incomplete, 0.9)
    return truth[name].between(lower[name], upper[name])[incomplete[name].isna()].mean()


TRUTH = make_sensor_panel()
INCOMPLETE = mask_values(TRUTH)
MAX_RMSE = 0.15  # The noise has a standard deviation of 0.05. A site's mean has an RMSE of 0.7.


@pytest.fixture(scope="module")
def inferred_imputer():
    return kf.KernelImputer().fit(INCOMPLETE)


@pytest.fixture(scope="module")
def explicit_imputer():
    return kf.KernelImputer(**EXPLICIT_KEYS).fit(INCOMPLETE)


def test_keys_are_inferred_unless_set_to_none(inferred_imputer):
    assert (inferred_imputer.group_, inferred_imputer.time_) == ("site", "date")
    assert compute_rmse(inferred_imputer.transform(INCOMPLETE), TRUTH, INCOMPLETE) < MAX_RMSE
    unkeyed_imputer = kf.KernelImputer(**NO_KEYS).fit(INCOMPLETE)
    assert (unkeyed_imputer.group_, unkeyed_imputer.time_) == (None, None)


def test_uninformative_keys_are_not_used(incomplete_table):
    table = incomplete_table.assign(
        site=np.arange(300) // 10, date=pd.date_range("2020", periods=300)
    )
    imputer = kf.KernelImputer().fit(table)
    assert (imputer.group_, imputer.time_) == (None, None)
    assert_same_imputations(imputer.transform(table), impute_table(table, **NO_KEYS))


def make_clustered_table(seed=0):
    """Build a cross-section in 40 clusters, and an effect shared by each pair of adjacent rows."""
    rng = np.random.default_rng(seed)
    psu, vehicle = np.repeat(np.arange(40), 30), np.repeat(np.arange(600), 2)
    cluster_effects = rng.normal(size=(2, 40))[:, psu]
    pair_effects = rng.normal(size=(2, 600))[:, vehicle]
    table = pd.DataFrame({"psu": psu, "year": rng.integers(1975, 2003, 600)[vehicle]})
    a, b = cluster_effects + rng.normal(size=(2, 1200))
    return table.assign(a=a, b=b), pair_effects


def infer_keys(table):
    imputer = kf.KernelImputer().fit(mask_values(table))
    return imputer.group_, imputer.time_


@pytest.mark.filterwarnings("ignore::kernfill.DataWarning")
@pytest.mark.parametrize("confounder", ["nonlinear effect", "row order", "missing groups"])
def test_ordinary_feature_is_not_inferred_as_time(confounder):
    table, pair_effects = make_clustered_table()
    if confounder == "nonlinear effect":
        table["a"] += ((table["year"] - 1989) / 8) ** 2
    elif confounder == "row order":
        table["year"] = 1990 + table["year"] % 5
        table[VALUE_COLUMNS] += pair_effects.T
    else:  # The time then appears to improve the imputation of the group column.
        table["caseno"] = np.arange(len(table))
        table["complete"] = table["psu"] + 5 * np.sin(table["caseno"])
        table["psu"] = table["psu"].mask(np.arange(len(table)) % 100 == 0)
    assert infer_keys(table) == ("psu", None)


@pytest.mark.filterwarnings("ignore::kernfill.DataWarning")
def test_year_or_serial_number_is_time_if_residuals_are_autocorrelated():
    table, pair_effects = make_clustered_table()
    numbered = table.assign(caseno=np.arange(len(table)))
    assert infer_keys(numbered) == ("psu", None)
    numbered[VALUE_COLUMNS] += pair_effects.T
    assert infer_keys(numbered) == ("psu", "caseno")
    table["a"] += 2 * np.sin(table["psu"] + table["year"] / 4)
    assert infer_keys(table) == ("psu", "year")


def test_keys_are_inferred_for_every_table_library(convert_table):
    imputed = impute_table(convert_table(INCOMPLETE))
    imputed = pd.DataFrame({name: np.array(imputed[name]) for name in VALUE_COLUMNS})
    assert compute_rmse(imputed, TRUTH, INCOMPLETE) < MAX_RMSE


@pytest.mark.parametrize("options", [{}, EXPLICIT_KEYS])
def test_index_levels_can_be_keys(options):
    table = INCOMPLETE.set_index(["site", "date"])
    imputer = kf.KernelImputer(**options)
    imputed = imputer.fit_transform(table)
    assert (imputer.group_, imputer.time_) == ("site", "date") and imputed.index.equals(table.index)
    assert compute_rmse(imputed.reset_index(), TRUTH, INCOMPLETE) < MAX_RMSE


def test_single_series_uses_its_date_index():
    series = INCOMPLETE[:120].set_index("date")[["a"]].rename_axis(None)
    assert (
        compute_rmse(impute_table(series).reset_index(), TRUTH[:120], INCOMPLETE[:120], ["a"])
        < MAX_RMSE
    )


def test_irregular_time_steps_are_weighted_by_length():
    rng = np.random.default_rng(0)
    time = rng.choice([0.02, 1.5], 600).cumsum()
    truth = pd.DataFrame({"time": time, "a": np.sin(time / 2) + 0.01 * rng.normal(size=600)})
    incomplete = mask_values(truth, columns=["a"])
    by_position = incomplete.interpolate(limit_direction="both")
    assert (
        compute_rmse(impute_table(incomplete), truth, incomplete, ["a"])
        < compute_rmse(by_position, truth, incomplete, ["a"]) / 2
    )


def test_row_order_is_preserved(inferred_imputer):
    shuffled = INCOMPLETE.sample(frac=1, random_state=0)
    imputed = impute_table(shuffled)
    pd.testing.assert_frame_equal(imputed.mask(shuffled.isna()), shuffled)
    assert compute_rmse(imputed.sort_index(), TRUTH, INCOMPLETE) < MAX_RMSE
    assert_same_imputations(
        inferred_imputer.transform(shuffled).sort_index(), inferred_imputer.transform(INCOMPLETE)
    )


def test_duplicate_times_are_supported():
    truth = pd.concat([TRUTH, TRUTH], ignore_index=True)
    truth[VALUE_COLUMNS] += 0.05 * np.random.default_rng(0).normal(size=(len(truth), 2))
    incomplete = mask_values(truth)
    assert compute_rmse(impute_table(incomplete), truth, incomplete) < MAX_RMSE


def test_singleton_groups_among_larger_groups_have_interval_coverage():
    singletons = make_sensor_panel(60, 1, 1).assign(site=[f"lone-{k}" for k in range(60)])
    truth = pd.concat([TRUTH, singletons], ignore_index=True)
    incomplete = mask_values(truth)
    imputer = kf.KernelImputer().fit(incomplete)
    imputed = imputer.transform(incomplete)
    lower, upper = imputer.intervals(incomplete, 0.9)
    singleton_rows = slice(len(TRUTH), None)
    assert compute_rmse(imputed[: len(TRUTH)], TRUTH, incomplete[: len(TRUTH)]) < MAX_RMSE
    is_covered = (lower[VALUE_COLUMNS] <= truth[VALUE_COLUMNS]) & (
        truth[VALUE_COLUMNS] <= upper[VALUE_COLUMNS]
    )
    assert (
        is_covered[singleton_rows]
        .to_numpy()[incomplete[VALUE_COLUMNS][singleton_rows].isna()]
        .mean()
        > 0.65
    )


def test_table_of_only_singleton_groups_is_imputed():
    table = mask_values(make_sensor_panel(100, 1))
    assert compute_rmse(impute_table(table, group="site"), make_sensor_panel(100, 1), table) < 3


def test_unobserved_group_has_wide_intervals():
    incomplete = INCOMPLETE.copy()
    incomplete.loc[:119, "a"] = np.nan
    imputer = kf.KernelImputer().fit(incomplete)
    lower, upper = imputer.intervals(incomplete, 0.9)
    widths = (upper["a"] - lower["a"])[incomplete["a"].isna()]
    assert imputer.transform(incomplete)["a"].notna().all()
    assert widths.loc[:119].min() > max(2, 5 * widths.loc[120:].median())


@pytest.mark.parametrize("key", ["site", "date"])
@pytest.mark.parametrize("options", [{}, EXPLICIT_KEYS])
@pytest.mark.filterwarnings("ignore::kernfill.DataWarning")
def test_missing_key_does_not_degrade_other_rows(key, options):
    missing_mask = np.arange(len(INCOMPLETE)) % 23 == 0
    imputed = impute_table(
        INCOMPLETE.assign(**{key: INCOMPLETE[key].mask(missing_mask)}), **options
    )
    assert imputed[VALUE_COLUMNS].notna().all(axis=None)
    assert (
        compute_rmse(imputed[~missing_mask], TRUTH[~missing_mask], INCOMPLETE[~missing_mask])
        < MAX_RMSE
    )


def test_result_is_invariant_to_time_zone():
    # The range includes the end of daylight saving time.
    hours = pd.date_range("2021-10-29", periods=120, freq="h", tz="Europe/Paris")
    table = INCOMPLETE.assign(date=hours.take(np.arange(len(INCOMPLETE)) % 120))
    imputer = kf.KernelImputer().fit(table)
    imputed = imputer.transform(table)
    imputed_in_tokyo = imputer.transform(
        table.assign(date=table["date"].dt.tz_convert("Asia/Tokyo"))
    )
    assert compute_rmse(imputed, TRUTH, INCOMPLETE) < MAX_RMSE and imputed["date"].equals(
        table["date"]
    )
    assert_same_imputations(imputed_in_tokyo[VALUE_COLUMNS], imputed[VALUE_COLUMNS])


def test_intervals_widen_within_gap_and_draws_are_autocorrelated():
    rng = np.random.default_rng(0)
    walk = pd.DataFrame({"day": np.arange(1000), "a": rng.normal(size=1000).cumsum()})
    incomplete = mask_values(walk, 0.05, ["a"])
    incomplete.loc[400:499, "a"] = np.nan
    imputer = kf.KernelImputer().fit(incomplete)
    lower, upper = imputer.intervals(incomplete, 0.9)
    widths = upper["a"] - lower["a"]
    assert widths[450] > 2.5 * max(widths[400], widths[499])
    paths = np.array(
        [draw["a"][400:500] for draw in imputer.sample(incomplete, 20, random_state=0)]
    )
    assert 0.7 < np.diff(paths).std() < 1.4  # The random walk's steps have 1.
    assert 2.5 < paths[:, 50].std() < 9  # A Brownian bridge has 5.


def test_series_endpoints_are_extrapolated():
    incomplete = INCOMPLETE.copy()
    is_endpoint = np.isin(np.arange(len(incomplete)) % 120, [0, 1, 118, 119])
    incomplete.loc[is_endpoint, "a"] = np.nan
    assert (
        compute_rmse(
            impute_table(incomplete)[is_endpoint],
            TRUTH[is_endpoint],
            incomplete[is_endpoint],
            ["a"],
        )
        < 0.3
    )


def test_entirely_missing_rows_are_imputed():
    incomplete = TRUTH.copy()
    incomplete.loc[np.random.default_rng(0).random(len(incomplete)) < 0.2, VALUE_COLUMNS] = np.nan
    imputer = kf.KernelImputer().fit(incomplete)
    assert compute_rmse(imputer.transform(incomplete), TRUTH, incomplete) < MAX_RMSE
    assert compute_coverage(imputer, incomplete, TRUTH, "a") > 0.8


def test_categorical_series_uses_adjacent_times():
    rng = np.random.default_rng(0)
    truth = TRUTH.assign(mode=rng.choice(["idle", "on", "off"], 48).repeat(20))
    incomplete = mask_values(truth, columns=[*VALUE_COLUMNS, "mode"])
    assert (impute_table(incomplete)["mode"] == truth["mode"])[
        incomplete["mode"].isna()
    ].mean() > 0.9


@pytest.mark.parametrize(
    ("step", "period", "rows", "gap_length"),
    [("h", 24, 1000, 72), ("D", 7, 500, 28), ("D", 365.25, 1800, 250)],
    ids=["daily", "weekly", "yearly"],
)
def test_seasonality_spans_long_gap_with_calibrated_error(step, period, rows, gap_length):
    rng = np.random.default_rng(0)
    season = 4 * np.sin(2 * np.pi * np.arange(rows) / period)
    dates = pd.date_range("2010-01-01", periods=rows, freq=step)
    truth = pd.DataFrame({"date": dates, "a": 10 + season + rng.normal(size=rows)})
    incomplete = truth.copy()
    incomplete.loc[rows // 2 : rows // 2 + gap_length, "a"] = np.nan
    imputer = kf.KernelImputer().fit(incomplete)
    error = compute_rmse(imputer.transform(incomplete), truth, incomplete, ["a"])
    assert error < 1.3
    assert 0.7 < imputer.report_.row("a")["error"] / error < 1.4
    assert compute_coverage(imputer, incomplete, truth, "a") > 0.78


def test_group_level_values_are_copied_within_group():
    rng = np.random.default_rng(0)
    truth = pd.DataFrame(
        {
            "subject_id": np.arange(1, 151).repeat(2),
            "visit": np.tile([1, 2], 150),
            "smoker": rng.choice(["never", "former", "current"], 150).repeat(2),
            "height": rng.normal(170, 9, 150).round(1).repeat(2),
        }
    )
    incomplete = truth.copy()
    incomplete.loc[2 * np.arange(0, 150, 3) + rng.integers(2, size=50), ["smoker", "height"]] = (
        np.nan
    )
    imputer = kf.KernelImputer().fit(incomplete)
    for imputed in (imputer.transform(incomplete), *imputer.sample(incomplete, 2, random_state=0)):
        pd.testing.assert_frame_equal(imputed, truth)


def test_unobserved_group_level_value_is_imputed_once_per_group():
    rng = np.random.default_rng(0)
    school = np.arange(80).repeat(12)
    budget, sector = rng.normal(50, 5, 80)[school], rng.choice(["state", "private"], 80)[school]
    truth = pd.DataFrame(
        {"school": school, "budget": budget, "sector": sector, "score": rng.normal(size=960)}
    )
    incomplete, missing_mask = truth.copy(), school % 4 == 0
    incomplete.loc[missing_mask, ["budget", "sector"]] = np.nan
    imputer = kf.KernelImputer().fit(incomplete)
    imputed, draws = imputer.transform(incomplete), imputer.sample(incomplete, 10, random_state=0)
    for table in (imputed, *draws):
        assert (table.groupby("school")[["budget", "sector"]].nunique() == 1).all(axis=None)
    error = compute_rmse(imputed, truth, incomplete, ["budget"])
    assert 0.65 < imputer.report_.row("budget")["error"] / error < 1.5
    assert 3.5 < np.std([draw["budget"][missing_mask] for draw in draws], axis=0, ddof=1).mean() < 7


def test_inferred_keys_give_batch_independent_results(inferred_imputer):
    later = mask_values(make_sensor_panel(step_count=130)).query("date > '2021-06-20'")
    batch = pd.concat([INCOMPLETE[:30], later, later.assign(site="new")], ignore_index=True)
    rows = batch.index[batch.isna().any(axis=1)][::6]
    row_by_row = pd.concat([inferred_imputer.transform(batch.loc[[row]]) for row in rows])
    assert_same_imputations(row_by_row, inferred_imputer.transform(batch).loc[rows])


def test_new_rows_use_training_rows_of_their_group():
    is_held_out = np.arange(len(TRUTH)) % 10 == 5
    imputer = kf.KernelImputer().fit(INCOMPLETE[~is_held_out])
    queries = TRUTH[is_held_out].assign(a=np.nan)
    assert compute_rmse(imputer.transform(queries), TRUTH[is_held_out], queries, ["a"]) < MAX_RMSE


@pytest.mark.parametrize("sites", ["known", "unseen"])
@pytest.mark.filterwarnings("error")
def test_explicit_keys_let_new_rows_inform_each_other(inferred_imputer, explicit_imputer, sites):
    truth = make_sensor_panel(seed=1).assign(date=TRUTH["date"] + pd.Timedelta(days=200))
    if sites == "unseen":
        truth["site"] += "-new"
    incomplete = mask_values(truth)
    assert compute_rmse(explicit_imputer.transform(incomplete), truth, incomplete) < 2 * MAX_RMSE
    assert 1 < compute_rmse(inferred_imputer.transform(incomplete), truth, incomplete) < 5


def test_forecast_starts_at_last_value_and_widens_with_horizon(inferred_imputer):
    last = TRUTH[119::120]
    near, far = (last.assign(date=last["date"] + pd.Timedelta(days=d), a=np.nan) for d in (1, 400))
    assert compute_rmse(inferred_imputer.transform(near), last, near, ["a"]) < 0.35

    def compute_widths(table):
        lower, upper = inferred_imputer.intervals(table)
        return upper["a"] - lower["a"]

    assert (compute_widths(far) > 2 * compute_widths(near)).all()


@pytest.mark.parametrize("options", [{}, EXPLICIT_KEYS])
def test_model_file_omits_group_labels_and_round_trips(options, tmp_path):
    imputer = kf.KernelImputer(**options).fit(INCOMPLETE)
    kf.save(imputer, tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        assert not any(b"station-" in archive.read(name) for name in archive.namelist())
    pd.testing.assert_frame_equal(
        kf.load(tmp_path / "model").transform(INCOMPLETE), imputer.transform(INCOMPLETE)
    )


def test_hash_salt_does_not_affect_imputed_values_or_draws(inferred_imputer):
    refitted = kf.KernelImputer().fit(INCOMPLETE)
    pd.testing.assert_frame_equal(
        refitted.transform(INCOMPLETE), inferred_imputer.transform(INCOMPLETE)
    )
    pd.testing.assert_frame_equal(
        *(m.sample(INCOMPLETE, 1, random_state=0)[0] for m in (refitted, inferred_imputer))
    )


@pytest.mark.parametrize("options", [{}, EXPLICIT_KEYS])
@pytest.mark.parametrize("max_rows", [10_000, 500])
def test_keys_work_with_dask_frames(options, max_rows, monkeypatch):
    dd = pytest.importorskip("dask.dataframe")
    monkeypatch.setattr("kernfill.tabular.distributed.MAX_COLLECTED_ROWS", max_rows)
    imputer = kf.KernelImputer(**options)
    imputed = imputer.fit_transform(dd.from_pandas(INCOMPLETE, npartitions=3)).compute()
    assert (imputer.group_, imputer.time_) == ("site", "date")
    assert compute_rmse(imputed, TRUTH, INCOMPLETE) < 1.5 * MAX_RMSE


def run_impute(run_cli, *options, table=INCOMPLETE):
    table.to_csv("in.csv", index=False)
    status, _, stderr = run_cli("impute", "in.csv", "-o", "out.csv", *options)
    assert status == 0, stderr
    return pd.read_csv("out.csv"), stderr


def test_cli_infers_accepts_and_disables_keys(run_cli):
    imputed, stderr = run_impute(run_cli)
    assert "with site as the group and date as the time. To disable this" in stderr
    assert compute_rmse(imputed, TRUTH, INCOMPLETE) < MAX_RMSE
    assert (
        "with site as the group.\n" in run_impute(run_cli, "--group", "site", "--time", "none")[1]
    )
    stderr = run_impute(run_cli, "--group", "None", "--time", "none")[1]
    assert "as the group" not in stderr and "as the time" not in stderr
    assert "Did you mean 'site'?" in run_cli("impute", "in.csv", "--group", "sight")[2]
    assert "would leak" in run_cli("impute", "in.csv", "--group", "site", "--target", "site")[2]


def test_cli_accepts_ignored_columns_as_keys(run_cli):
    table = INCOMPLETE.assign(date=INCOMPLETE["date"].dt.strftime("%d/%m/%Y"))
    keys = "--ignore", "site,date", "--group", "site", "--time", "date"
    imputed = run_impute(run_cli, *keys, "--save-model", "m", table=table)[0]
    assert compute_rmse(imputed, TRUTH, INCOMPLETE) < MAX_RMSE
    pd.testing.assert_frame_equal(run_impute(run_cli, "--model", "m", table=table)[0], imputed)


def test_cli_model_parses_keys_in_training_format(run_cli):
    def format_dates(table):
        return table.assign(date=table["date"].dt.strftime("%d/%m/%Y"))

    run_impute(
        run_cli,
        "--group",
        "site",
        "--time",
        "date",
        "--save-model",
        "m",
        table=format_dates(INCOMPLETE),
    )
    with zipfile.ZipFile("m") as archive:
        assert b"station-" not in archive.read("model.json")
    truth = make_sensor_panel(step_count=12, seed=1).assign(
        site=lambda table: table["site"] + "-new"
    )
    incomplete = mask_values(truth, 0.1)
    imputed, stderr = run_impute(run_cli, "--model", "m", table=format_dates(incomplete))
    assert compute_rmse(imputed, truth, incomplete) < 2 * MAX_RMSE and "date as the time" in stderr


@pytest.mark.parametrize("options", [(), ("--group", "site", "--time", "date")])
@pytest.mark.parametrize("order", [["site", "date"], ["date", "site"]])
def test_streamed_file_is_imputed_across_batches(run_cli, monkeypatch, options, order):
    monkeypatch.setattr("kernfill.io.reading.table_file.MAX_CACHED_BYTES", 0)
    monkeypatch.setattr("kernfill.io.reading.table_file._SAMPLE_CELLS", 0)
    monkeypatch.setattr("kernfill.io.reading.delimited.BATCH_BYTES", 2**15)
    truth = make_sensor_panel(60, 150).sort_values(order, ignore_index=True)
    incomplete = mask_values(truth)
    assert (
        compute_rmse(run_impute(run_cli, *options, table=incomplete)[0], truth, incomplete)
        < MAX_RMSE
    )


def test_incomplete_categorical_column_is_not_inferred_as_group():
    rng = np.random.default_rng(0)
    category = rng.integers(4, size=800)
    table = pd.DataFrame(rng.normal(size=(800, 3)) + category[:, None], columns=list("abc"))
    table["kind"] = np.array(list("wxyz"))[category]
    assert kf.KernelImputer().fit(mask_at_random(table)).group_ is None


def test_group_is_inferred_when_some_groups_lack_group_level_value():
    rng = np.random.default_rng(0)
    school = np.repeat(np.arange(20), 25)
    size = np.where(np.arange(20) % 4, rng.normal(500, 90, 20), np.nan)
    table = pd.DataFrame(
        {"school": [f"s{k}" for k in school], "size": size[school], "score": rng.normal(size=500)}
    )
    imputer = kf.KernelImputer().fit(table)
    assert imputer.group_ == "school" and imputer.report_.row("size")["error"] > 50
