"""Layouts and cell formats are inferred from the data, and every suggested option works."""

import datetime as dt
import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import kernfill as kf
from kernfill.io.reading import plain_numbers


@pytest.fixture
def read_columns(tmp_path):
    def read_columns(content, **options):
        (tmp_path / "t").write_bytes(
            content if isinstance(content, bytes) else encode_lines(content)
        )
        return kf.read_table(tmp_path / "t", **options).to_dict(as_series=False)

    return read_columns


def encode_lines(text):
    """Encode `text`, in which " / " separates lines."""
    return (text.replace(" / ", "\n") + "\n").encode()


EXPECTED_COLUMNS = {
    "age,aid / 1,None / 2,Yes / ,None": {"aid": ["None", "Yes", "None"]},
    "n,ion / 1,K / NA,Na / 3,Ca / 4,NA": {"ion": ["K", "Na", "Ca", None]},
    "n,area / 1,EMEA / NA,NA / 3,APAC": {"n": [1, None, 3], "area": ["EMEA", "NA", "APAC"]},
    "a,b,n / in,Gd,1 / apart,TA,2 / NA,NA,0": {"a": ["in", "apart", "NA"], "b": ["Gd", "TA", "NA"]},
    "a,b,n / inside,Gd,1 / apart,TA,2 / NA,NA,NA": {"b": ["Gd", "TA", None]},
    "n,sex / 1,male / 2,female / 3,NA": {"sex": ["male", "female", None]},
    "n,unit / " + "1,MW / " * 9 + "2,mW": {"unit": ["MW"] * 9 + ["mW"]},
    "n,phone / 1,+4420794600 / 2,+4420794601": {"phone": ["+4420794600", "+4420794601"]},
    "time;co / 09.00.00;2,5 / 10.00.00; ": {"time": [dt.time(9), dt.time(10)], "co": [2.5, None]},
    "n,born / 1,13/03/55 / 2,13/03/70": {"born": [dt.date(1955, 3, 13), dt.date(1970, 3, 13)]},
    "geo\t2019 \t2020  / AA\t10.5 \t:  / BB\t11.5 e\t12.5  / CC\t: c\t3 p": {
        "2019": [10.5, 11.5, None],
        "2020": [None, 12.5, 3],
    },
    'Source,Office, /  / Name,2001,2002, / A,0.5,0.7, / B,1.5,"",': {"2002": [0.7, None]},
    "town;size / North;50,5 / South; / North;3 / Quelle: Stadtamt;": {"size": [50.5, None, 3]},
    "x,^a$ / 1.5,2.5 / 2.5,": {"^a$": [2.5, None]},
    "colour,n / #FF0000,1 / #N/A,2": {"n": [1, 2]},
    "1 2.5 7 / 2 ? 8 / 3 4.5 9": {"column_2": [2.5, None, 4.5]},
    "# year  level / 2001   10.5 / 2002     NA": {"year": [2001, 2002], "level": [10.5, None]},
    '18.0   8\t"ford pinto" / 15.5   6\t"vw" / 9.0   4\t"vw"': {
        "column_3": ["ford pinto", "vw", "vw"]
    },
    "city       x   y / New York   1   2 / Oslo           4 / Rome       5   6": {
        "city": ["New York", "Oslo", "Rome"],
        "x": [1, None, 5],
    },
    "address / 12 Main St / 3 High Rd / 4 Low Rd": {
        "address": ["12 Main St", "3 High Rd", "4 Low Rd"]
    },
    "full name / Ann Lee / Bo Wu": {"full name": ["Ann Lee", "Bo Wu"]},
    "x / 1,5 / 2,25": {"x": [1.5, 2.25]},
}


@pytest.mark.parametrize("text", EXPECTED_COLUMNS)
def test_layout_and_types_are_inferred(read_columns, text):
    actual = read_columns(text)
    assert {name: actual.get(name) for name in EXPECTED_COLUMNS[text]} == EXPECTED_COLUMNS[text]


def test_levels_with_equal_numeric_value_stay_distinct(read_columns):
    assert read_columns("n,v / 1,3.1 / 2,3.10", categorical=["v"])["v"] == ["3.1", "3.10"]


@pytest.mark.parametrize(
    "text, encoding",
    [("城市,n\n北京,1\n上海,2\n广州,3\n", "gbk"), ("Größe,n\nMünchen,1\nKöln,2\n", "cp1252")],
)
def test_detected_encoding_gives_a_warning(read_columns, text, encoding):
    with pytest.warns(kf.DataWarning, match="auto-detected encoding"):
        detected = read_columns(text.encode(encoding))
    assert (
        detected
        == read_columns(text.encode(encoding), encoding=encoding)
        == read_columns(text.encode())
    )


@pytest.mark.parametrize(
    "text, message",
    [
        ("% demo / @relation demo / @data / 1,a", "ARFF"),
        ('[{"a": 1, "b": 2}, / {"a": 3, "b": 4}]', "JSON"),
        ("<html><body><table> / <tr><td>1</td></tr>", "HTML"),
        pytest.param("a,b / " + ("x" * 100_000 + ",") * 100, "Line 2 .* over 8 MB", id="long"),
    ],
)
def test_unsupported_content_error_names_the_cause(read_columns, text, message):
    with pytest.raises(ValueError, match=message):
        read_columns(text)


DATA_ROWS = "".join(f" / {k},{k % 5}.5" for k in range(12))
EXPECTED_ERRORS = {
    "m\tg / 1.125\ta / 2.250\tb / 3,5\ta / 4.375\tb": "'3,5' in line 4",
    "m\tg / 1.5\ta / 2.25\tb / 3,125\ta / 4.5\tb": "'3,125' in line 4",
    f"a,it's{DATA_ROWS} / 3,<=5 ok": "'<=5 ok' in line 14",
    f"a,b{DATA_ROWS} / 3,1e999": "'1e999' in line 14",
    f"a,b{DATA_ROWS} / 1,2,3 / 4,5": "Line 14",
    "a,b / 1,2024-01-05 / 2,2024-13-45 / 3,2024-02-01": "'2024-13-45' in line 3",
    "a,b / 1,01/02/2024 / 2,03/02/2024": "could start with the day",
    "a,b / 1,$2 / 2,€3": "mixes",
    "# Notes / # More, unchecked / year,month / 2001,1,1.5 / 2001,2,2.5": "Line 3 .* has 2 names",
    "a:b / 1:x / 2:y": "holds ':'",
    "a,b" + "".join(f" / 1,25/03/{year:02}" for year in range(100)): "whole century",
}


@pytest.mark.filterwarnings("ignore::kernfill.DataWarning")
@pytest.mark.parametrize("text", EXPECTED_ERRORS, ids=EXPECTED_ERRORS.values())
def test_every_suggested_option_resolves_the_error(run_cli, text):
    Path("in.csv").write_bytes(encode_lines(text))
    status, _, message = run_cli("profile", "in.csv")
    assert status == 1 and re.search(EXPECTED_ERRORS[text], message)
    remedies = re.findall(r"""--[a-z-]+ (?:(?:'[^']*'|"'")+|\w+|[.,])(?: --no-header)?""", message)
    assert remedies
    for remedy in remedies:
        remedy = re.search(re.escape(remedy) + r"(=[^ ,]+)?", message)[0]
        assert run_cli("profile", "in.csv", *shlex.split(remedy))[0] == 0, remedy


def test_summary_names_the_option_that_makes_a_level_missing(run_cli):
    Path("in.csv").write_bytes(encode_lines("n,area" + " / 1,EMEA / 2,APAC" * 4 + " / 1,NA"))
    assert "--missing area=NA makes it missing" in run_cli("impute", "in.csv")[2]
    assert "NA" not in run_cli("impute", "in.csv", "--missing", "area=NA")[1]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("# x    y / 1   10.5 / 2     NA / 3   10.5", "# x    y / 1   10.5 / 2   10.5 / 3   10.5"),
        (
            "x   y   z / 1   7   1 / 2       2 / 3   7   1",
            "x   y   z / 1   7   1 / 2   7   2 / 3   7   1",
        ),
        ("a,b / 1,7, / 2,, / 3,7, / Source: us,", "a,b / 1,7, / 2,7, / 3,7, / Source: us,"),
        ("a,^b$ / 1,7 e / 2,: / 3,7", "a,^b$ / 1,7 e / 2,7 / 3,7"),
    ],
)
def test_output_preserves_the_text_layout(run_cli, text, expected):
    Path("in.txt").write_bytes(encode_lines(text))
    assert run_cli("impute", "in.txt")[1] == encode_lines(expected).decode()


def test_indicators_precede_a_trailing_separator(run_cli):
    Path("in.csv").write_bytes(encode_lines("a,b / 1,7, / 2,, / 3,7,"))
    output = run_cli("impute", "in.csv", "--add-indicator")[1]
    assert output == encode_lines("a,b,missingindicator_b / 1,7,0, / 2,7,1, / 3,7,0,").decode()


def test_plain_number_scan_matches_the_regex_definition():
    rng = np.random.default_rng(0)
    cells = ["".join(rng.choice(list("00159.,-x"), rng.integers(7))) for _ in range(3000)]
    statistics, cell_classes = plain_numbers.scan_plain_numbers(pl.Series(cells))
    for row, pattern in enumerate([r"-?\d+", r"-?(\d+\.\d*|\.\d+)", r"-?(\d+,\d*|,\d+)"]):
        assert statistics[row, plain_numbers.COUNT] == sum(
            bool(re.fullmatch(pattern, c)) for c in cells
        )
    ambiguous_mask = [bool(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell)) for cell in cells]
    assert (cell_classes == plain_numbers.AMBIGUOUS_POINT).tolist() == ambiguous_mask


def test_dates_of_reduced_precision_are_kept_as_text(tmp_path):
    days = [f"2014-01-{day:02}" for day in range(1, 29)] + ["2003", "2012-02"]
    (tmp_path / "t.csv").write_text("start,dose\n" + "".join(f"{day},1\n" for day in days))
    with pytest.warns(kf.DataWarning, match="without a day or a month"):
        assert kf.read_table(tmp_path / "t.csv")["start"].to_list() == days
