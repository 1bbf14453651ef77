"""Time steps without a row are counted by `profile`, and inserted by `--add-rows`."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kernfill as kf

ABSENT_INDICES = [10, 11, 12, 150, 230, 231]


def make_readings():
    rng, hours = np.random.default_rng(0), pd.date_range("2024-06-13", periods=120, freq="h")
    table = pd.DataFrame({"station": np.repeat(["hill", "quay, 2"], 120), "at": np.tile(hours, 2)})
    return table.assign(temperature=(20 + rng.normal(0, 0.3, 240).cumsum()).round(1))


@pytest.mark.parametrize("sort_columns", [["station", "at"], ["at"]])
@pytest.mark.parametrize("is_ascending", [True, False])
def test_added_rows_follow_the_sort_order_and_format_of_the_file(
    run_cli, sort_columns, is_ascending
):
    complete = make_readings().sort_values(sort_columns, ascending=is_ascending, kind="stable")
    text = complete.drop(ABSENT_INDICES).to_csv(
        index=False, date_format="%d/%m/%Y %H:%M", lineterminator="\r\n"
    )
    Path("t.csv").write_bytes(f"Site 4\r\n{text}".rstrip().encode())
    assert "skip 6 rows" in run_cli("impute", "t.csv")[2]
    status, output, messages = run_cli("impute", "t.csv", "--add-rows")
    assert status == 0 and "Added 6 rows" in messages
    input_lines = text.rstrip().split("\r\n")
    assert [line for line in output.split("\r\n") if line in input_lines] == input_lines
    actual = pd.read_csv(io.StringIO(output), skiprows=1, parse_dates=["at"], dayfirst=True)
    assert actual["at"].tolist() == complete["at"].tolist()
    merged = actual.merge(complete, on=["station", "at"])
    assert (
        len(merged) == 240 and (merged["temperature_x"] - merged["temperature_y"]).abs().max() < 1
    )


@pytest.mark.parametrize("gap_length", [3, 200])  # The longer gap is most of the series.
def test_group_constants_are_copied_to_added_rows(run_cli, gap_length):
    table = make_readings().assign(unit="°C", sensors=1, checked=np.resize(["Y", "", ""], 240))
    table["code"] = np.repeat(["003", "007"], 120)
    table.loc[table.index % 120 >= 60, "at"] += pd.Timedelta(hours=gap_length)
    table.to_csv("t.csv", index=False)
    arguments = ["--add-rows", "--group", "station", "--time", "at", "--ignore", "checked"]
    status, output, messages = run_cli("impute", "t.csv", *arguments)
    assert status == 0 and "Warning" not in messages
    assert "structurally missing" not in messages
    result = pd.read_csv(io.StringIO(output), dtype=str)
    assert len(result) == 240 + 2 * gap_length and result["temperature"].notna().all()
    assert result["checked"].count() == 80
    constants = result[["station", "unit", "sensors", "code"]].drop_duplicates()
    expected = [["hill", "°C", "1", "003"], ["quay, 2", "°C", "1", "007"]]
    assert constants.to_numpy().tolist() == expected


def test_profile_counts_absent_rows_but_not_weekends_or_irregular_steps():
    keys = {"group": "station", "time": "at"}
    profile = kf.profile(make_readings().drop(ABSENT_INDICES), **keys)
    assert profile.absent_rows == 6 and "Time steps without" in str(profile)
    irregular_times = pd.Timestamp("2024") + pd.to_timedelta(np.arange(120) ** 1.5, "h")
    months = pd.date_range("2001", periods=120, freq="MS")
    for times, expected_count in (
        (pd.bdate_range("2024", periods=120), 6),
        (irregular_times, 0),
        (months, 0),
    ):
        table = make_readings().assign(at=np.tile(times, 2)).drop(ABSENT_INDICES)
        assert kf.profile(table, **keys).absent_rows == expected_count


def test_add_rows_requires_a_delimited_file_and_a_time_column(run_cli):
    make_readings().to_parquet("t.parquet")
    assert "requires a CSV" in run_cli("impute", "t.parquet", "--add-rows")[2]
    make_readings().to_csv("t.csv", index=False)
    assert "needs a time" in run_cli("impute", "t.csv", "--add-rows", "--time", "none")[2]


def test_missing_values_in_a_key_column_are_not_a_missing_run():
    table = make_readings()
    table.loc[::8, "at"] = None
    assert not len(kf.profile(table, group="station", time="at").runs)
