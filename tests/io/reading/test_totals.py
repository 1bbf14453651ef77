"""Rows that have the table's width but are not data: totals, and repeated or logger headers."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import kernfill as kf
from kernfill.io.reading import table_file

rng = np.random.default_rng(0)
UNITS, SALES = rng.integers(5, 90, 40), rng.uniform(10, 900, 40).round(2)
ROWS = [[f"2024-01-{1 + k % 28:02}", "abc"[k % 3], UNITS[k], SALES[k]] for k in range(40)]
ROWS[3][3] = ""
UNITS_SUM = UNITS.sum()
SALES_SUM = round(SALES.sum() - SALES[3], 2)
CLEAN_CSV = "day,shop,units,sales\n" + "".join(",".join(map(str, row)) + "\n" for row in ROWS)
FOOTERS = [
    "Total,,1,2\n",  # among dates, the label is enough
    f",TOTAL:,{UNITS_SUM},{SALES_SUM}\n",
    f",,{UNITS_SUM},{SALES_SUM}\n",
    f",Total,{UNITS_SUM},",
    f",Total,{UNITS_SUM},\n,Total,{2 * UNITS_SUM},\n",
    f',,,"{SALES_SUM:,.2f}"\n',
    f",,,\n,Grand total,{UNITS_SUM},\n,Average,{UNITS.mean():.1f},\n",
    f",Mean,{UNITS.mean():.2f},\n",
    f",Min,{UNITS.min()},{np.delete(SALES, 3).min()}\n,Max,{UNITS.max()},\n",
    f",Total,{UNITS.mean():.1f},\n",
    f"Max,,{UNITS.max()},\n",
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("clean.csv").write_text(CLEAN_CSV)


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("footer", FOOTERS)
def test_totals_are_not_data(footer, is_streamed, monkeypatch):
    monkeypatch.setattr(table_file, "MAX_CACHED_BYTES", 0 if is_streamed else 2**20)
    Path("t.csv").write_text(CLEAN_CSV + footer)
    with pytest.warns(kf.DataWarning, match="totals from line 4[23]") as caught:
        assert kf.read_table("t.csv").equals(kf.read_table("clean.csv"))
    line_numbers = json.loads(re.search(r"skip_rows=(\[.*])", str(caught[0].message))[1])
    assert kf.read_table("t.csv", skip_rows=line_numbers).equals(kf.read_table("clean.csv"))


def test_totals_with_decimal_commas_are_detected():
    Path("t.csv").write_text((CLEAN_CSV + FOOTERS[1]).replace(",", ";").replace(".", ","))
    with pytest.warns(kf.DataWarning, match="totals from line 42"):
        assert kf.read_table("t.csv").equals(kf.read_table("clean.csv"))


@pytest.mark.parametrize(
    "footer", [",Total,50,20.5\n", ",Max,89,\n", f",,{UNITS_SUM},20.5\n", ",,9000,\n"]
)
def test_row_that_differs_from_the_totals_is_data(footer):
    Path("t.csv").write_text(CLEAN_CSV + footer)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", kf.DataWarning)
        assert len(kf.read_table("t.csv")) == 41


@pytest.mark.filterwarnings("ignore:Line 42 looks like totals")
@pytest.mark.parametrize("name", ["Max", "Min", "Count", "Total", "SD"])
@pytest.mark.parametrize("age", [20, 40, 60])  # the minimum, the mean or count, and the maximum
def test_name_beside_a_coincidental_statistic_is_data(name, age):
    ages = [*range(20, 40), *range(41, 61)]
    rows = "".join(f"person {k},{years},{150 + k}\n" for k, years in enumerate(ages))
    Path("t.csv").write_text(f"name,age,height\n{rows}{name},{age},\n")
    assert kf.read_table("t.csv").row(-1) == (name, age, None)


def test_max_as_a_numeric_setting_is_not_dropped():
    rows = "".join(f"{k},{k}.5\n" for k in range(9))
    Path("t.csv").write_text(f"dose,effect\n{rows}Max,12\n")
    assert kf.read_table("t.csv", categorical=["dose"]).row(-1) == ("Max", 12)


def test_totals_pass_through_unchanged(run_cli):
    Path("t.csv").write_text(CLEAN_CSV + FOOTERS[1])
    _, output, messages = run_cli("impute", "t.csv")
    assert output == run_cli("impute", "clean.csv")[1] + FOOTERS[1]
    assert "totals from line 42" in messages
    assert run_cli("impute", "t.csv", "--add-indicator")[1].endswith(FOOTERS[1][:-1] + ",\n")
    run_cli("impute", "t.csv", "-o", "t.tsv")
    assert Path("t.tsv").read_text().endswith(FOOTERS[1].replace(",", "\t"))
    run_cli("impute", "t.csv", "-o", "t.xlsx")
    assert openpyxl.load_workbook("t.xlsx").worksheets[0]["B42"].value == "TOTAL:"


def test_workbook_totals_pass_through_unchanged(run_cli):
    workbook = openpyxl.Workbook()
    for row in [["day", "shop", "units", "sales"], *ROWS, [None, "Total", UNITS_SUM, None]]:
        workbook.active.append(row)
    workbook.save("t.xlsx")
    assert "Imputed 1 cell " in run_cli("impute", "t.xlsx", "-o", "out.xlsx")[2]
    rows = list(openpyxl.load_workbook("out.xlsx").worksheets[0].values)
    assert rows[-1] == (None, "Total", UNITS_SUM, None)


@pytest.mark.parametrize("station", ['"TOA5","hill","CR1000","7"', '"TOA5","a","b","7","c","d"'])
def test_toa5_logger_header_is_skipped_and_preserved(station, run_cli):
    names, rows = CLEAN_CSV.split("\n", 1)
    header = f'{station}\n{names}\n"TS","","n","Deg C"\n"","Smp","Tot","Avg"\n'
    Path("t.dat").write_text(header + rows)
    assert kf.read_table("t.dat").equals(kf.read_table("clean.csv"))
    assert (
        run_cli("impute", "t.dat")[1]
        == header + run_cli("impute", "clean.csv")[1].split("\n", 1)[1]
    )


def test_repeated_header_is_not_data():
    lines = CLEAN_CSV.splitlines(keepends=True)
    Path("t.csv").write_text("".join([*lines[:20], lines[0], *lines[20:]]))
    assert kf.read_table("t.csv").equals(kf.read_table("clean.csv"))


def test_invalid_cell_error_counts_its_occurrences():
    Path("t.csv").write_text(CLEAN_CSV + "2024-02-01,a,5,T\n" * 3)
    with pytest.raises(ValueError, match="'T' in line 42 and 2 more") as error:
        kf.read_table("t.csv")
    assert "--skip-rows" not in str(error.value)


def test_float_noise_adds_no_decimals_to_imputed_values(run_cli):
    Path("t.csv").write_text(CLEAN_CSV + "2024-02-01,a,5,100.14000000000001\n")
    assert re.search(r",\d+(\.\d\d?)?$", run_cli("impute", "t.csv")[1].splitlines()[4])
