"""Multi-row headers, footnote symbols, and trailing notes beside fixed-width columns."""

import csv
import re
import shlex
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import kernfill as kf

pytestmark = pytest.mark.usefixtures("run_cli")  # for its temporary working directory

TEAMS = ["Sales", "Depot", "Shop"]
RESPONSES = [
    [71 + k, TEAMS[k % 3], "Nights" * (k == 9), "Email" * (k % 2), k % 7] for k in range(30)
]
HEADERS = {
    "subheadings": [
        ["Respondent", "Team", "", "Contact by", "Years"],
        ["", "Response", "Other (please specify)", "Email", ""],
    ],
    "repeated subheadings": [
        ["Respondent", "About you", "", "", ""],
        ["", "Response", "Other", "Response", "Open-ended"],
    ],
    "question texts": [
        ["id", "Q1", "Q1_TEXT", "Q2", "Q3"],
        ["Response ID", "Your team?", "Your team? - Text", "How to reach you?", "Years here?"],
    ],
    "import codes": [
        ["id", "Q1", "Q1_TEXT", "Q2", "Q3"],
        ["Response ID", "Your team?", "Your team? - Text", "How to reach you?", "Years here?"],
        [f'{{"ImportId":"QID{k}"}}' for k in range(5)],
    ],
}


def write_rows(path, rows):
    if path.endswith(".csv"):
        with open(path, "w", newline="") as stream:
            csv.writer(stream).writerows(rows)
        return
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append([None if cell == "" else cell for cell in row])
    workbook.save(path)


@pytest.mark.parametrize("path", ["in.csv", "in.xlsx"])
@pytest.mark.parametrize("layout", HEADERS)
def test_extra_header_rows_raise_with_a_working_skip_rows_option(path, layout):
    write_rows(path, [*HEADERS[layout], *RESPONSES])
    with pytest.raises(ValueError, match="seems to continue") as error:
        kf.read_table(path)
    arguments = shlex.split(str(error.value))
    line_numbers = list(map(int, arguments[arguments.index("--skip-rows") + 1].split(",")))
    table = kf.read_table(path, skip_rows=line_numbers)
    assert table.rows() == [
        tuple(None if cell == "" else cell for cell in row) for row in RESPONSES
    ]


@pytest.mark.parametrize(
    "first_row",
    [
        [7000, "Board", "Chair", "Post", ""],
        ["", "Sales", "Day shift", "Post", ""],
        ["", "Board", "", "", ""],
        ["refused", "", "", "", "refused"],
    ],
)
def test_unusual_first_row_is_data(first_row):
    write_rows("in.csv", [HEADERS["question texts"][0], first_row, *RESPONSES])
    assert len(kf.read_table("in.csv", missing=["refused"])) == 31


def test_header_option_confirms_a_single_header_row():
    write_rows("in.csv", [*HEADERS["subheadings"], *RESPONSES])
    assert len(kf.read_table("in.csv", header=True)) == 31


def write_station_file(row_count, titles):
    """Write fixed-width monthly readings. Return the file's text and its expected rows."""
    lines = [*titles, "   yyyy  mm   tmax    af     sun", "              degC  days   hours"]
    expected = []
    for k in range(row_count):
        year = 1990 + k // 12
        month = 1 + k % 12
        tmax = k % 17 + 0.5
        frost = k % 3
        sun = k % 50 + 0.1
        sun_text = "---" if k % 10 == 3 else str(sun)
        star = "*" if k % 7 == 2 else " "
        sensor = "#" if k > row_count / 3 and k % 10 != 3 else ""
        line = f"{year:7}{month:4}{tmax:7}{star}{frost:5}{star}{sun_text:>7}{sensor}"
        lines.append(f"{line:35}Provisional" if k >= row_count - 2 else line)
        expected.append((year, month, tmax, frost, None if k % 10 == 3 else sun))
    text = "\n".join([*lines, "Site closed", ""])
    Path("in.txt").write_text(text)
    return text, expected


TITLES = [
    "Hill (north side)",
    "Lat 51.4, Lon -0.4, 25m high",
    "A star after a value marks it as an estimate, and a gap is  ---.",
]


@pytest.mark.parametrize("titles", [[], TITLES[:2], TITLES])
@pytest.mark.parametrize("row_count", [24, 264])  # The layout is inferred from the first 200 lines.
def test_flagged_numbers_and_trailing_notes_need_no_options(row_count, titles):
    _, expected = write_station_file(row_count, titles)
    table = kf.read_table("in.txt")
    assert table.columns == ["yyyy", "mm", "tmax", "af", "sun"] and table.rows() == expected


def test_flags_and_trailing_notes_are_preserved_in_the_output(run_cli):
    text, _ = write_station_file(24, TITLES)
    status, output, _ = run_cli("impute", "in.txt")
    pattern = re.escape(text).replace(re.escape("  --- "), r" *[\d.]+ ")
    pattern = pattern.replace(re.escape("  ---\n"), r" *[\d.]+\n")
    assert status == 0 and re.fullmatch(pattern, output) and output != text
    run_cli("impute", "in.txt", "-o", "out.parquet")
    converted = pd.read_parquet("out.parquet")
    assert converted["tmax"][2] == "2.5*" and converted.iloc[-1, -1] == "Provisional"


def read_column(cells):
    Path("in.csv").write_text("k,x\n" + "".join(f"{k},{cell}\n" for k, cell in enumerate(cells)))
    return kf.read_table("in.csv")["x"].to_list()


def test_symbols_are_flags_only_on_measurements():
    assert read_column(["0.5**", "1.5 †", "2.5", "-----"]) == [0.5, 1.5, 2.5, None]
    for levels in (["3*", "4*", "5*"], ["1", "2*", "2", "2*"], ["+++", "---", "+++"]):
        assert read_column(levels) == levels


@pytest.mark.parametrize("separator", [" ", "    "])
def test_last_row_of_words_is_not_a_footer_note(separator):
    ranks = [*map(str, range(2, 11)), "Jack", "Queen", "King"]
    lines = (f"{rank}{separator}{suit}\n" for rank in ranks for suit in ("Heart", "Club"))
    Path("in.txt").write_text(f"rank{separator}suit\n" + "".join(lines))
    assert kf.read_table("in.txt", categorical=["rank"]).row(-1) == ("King", "Club")


def test_line_of_dashes_is_not_imputed(run_cli):
    text = "a    b\n---  ---\n1    7\n2    ---\n3    7\n"
    Path("in.txt").write_text(text)
    assert kf.read_table("in.txt").rows() == [(1, 7), (2, None), (3, 7)]
    assert run_cli("impute", "in.txt")[1].splitlines()[1] == "---  ---"


@pytest.mark.parametrize("header", ["  x     y    note", "  x  2020    note"])
def test_named_sparse_last_column_is_data(header):
    rows = [f"{k:3}{k + 0.5:6}" + "    checked" * (k == 4) for k in range(12)]
    Path("in.txt").write_text("\n".join([header, *rows]))
    assert kf.read_table("in.txt")["note"].to_list() == [None] * 4 + ["checked"] + [None] * 7
