"""Names, widths, formats and encodings of SPSS, Stata and SAS files."""

import csv
import datetime as dt
import subprocess
from pathlib import Path

import pandas as pd
import polars as pl
import pyreadstat
import pytest

import kernfill as kf

pytestmark = pytest.mark.usefixtures("run_cli")  # for its temporary working directory


def impute_file(run_cli, source, output, *options):
    status, _, messages = run_cli("impute", source, "-o", output, *options)
    assert status == 0, messages
    return messages


def run_pspp(syntax):
    """Run `syntax` and return the rows of PSPP's output. A warning about a file fails the test."""
    Path("job.sps").write_text(syntax, encoding="utf-8")
    command = ["pspp", "--syntax-encoding=UTF-8", "-o", "job.csv", "job.sps"]
    subprocess.run(command, check=True, capture_output=True)
    output = Path("job.csv").read_text(encoding="utf-8") if Path("job.csv").exists() else ""
    assert "warning" not in output
    return list(csv.reader(output.splitlines()))


@pytest.mark.parametrize("output", ["out.sav", "out.zsav"])
def test_spss_string_widths_are_preserved(run_cli, output):
    widths = {"code": 2, "town": 20, "essay": 300}
    table = {name: ["1".ljust(width), "2", "9"] * 5 for name, width in widths.items()}
    pyreadstat.write_sav(pd.DataFrame(table), "in.sav", missing_ranges={"code": ["99"]})
    impute_file(run_cli, "in.sav", output)
    cells, metadata = pyreadstat.read_sav(output, user_missing=True)
    assert metadata.variable_storage_width == widths
    assert metadata.missing_ranges == {"code": [{"lo": "99", "hi": "99"}]}
    assert cells.to_numpy()[:3].tolist() == [[code] * 3 for code in "129"]


def test_stata_string_widths_are_preserved(run_cli):
    table = pd.DataFrame({"town": ["x" * 20, "a", "b"] * 5, "x": [1.5, 2.5, 3.5] * 5})
    table.to_stata("in.dta", write_index=False, version=118)
    Path("in.dta").write_bytes(Path("in.dta").read_bytes().replace(b"x" * 20, b"c" + bytes(19)))
    impute_file(run_cli, "in.dta", "out.dta")
    expected, actual = (pyreadstat.read_dta(path)[1] for path in ("in.dta", "out.dta"))
    assert actual.variable_storage_width == expected.variable_storage_width
    assert pd.read_stata("out.dta")["town"].tolist() == ["c", "a", "b"] * 5


def write_legacy_stata(words, encoding, version):
    """Write `words` in `encoding`. pandas writes Latin-1, so the bytes are passed as such text."""
    raw = [word.encode(encoding).decode("latin-1") for word in words]
    table = pd.DataFrame({"town": raw, "job": pd.Categorical(raw)})
    table.to_stata("in.dta", write_index=False, version=version, variable_labels={"job": raw[0]})
    return "in.dta"


RUSSIAN = ["Москва", "Нижний Новгород", "Екатеринбург", "Ростов-на-Дону"]
GERMAN = ["Köln", "München", "Gießen", "Düsseldorf"]


@pytest.mark.parametrize("version", [114, 117])
@pytest.mark.parametrize("words", [RUSSIAN, GERMAN, ["北京", "上海"]])
def test_utf8_in_legacy_stata_files_is_detected(run_cli, words, version):
    assert kf.read_table(write_legacy_stata(words, "utf-8", version)).rows() == [
        (w, w) for w in words
    ]
    impute_file(run_cli, "in.dta", "out.dta")
    with pd.read_stata("out.dta", iterator=True) as reader:
        assert reader.variable_labels()["job"] == words[0]
        assert reader.read().to_numpy().tolist() == [[word, word] for word in words]


@pytest.mark.parametrize(
    "words, encoding", [(RUSSIAN, "cp1251"), (GERMAN, "latin-1"), (["café", "thé"], "cp1252")]
)
def test_detected_stata_encoding_gives_a_warning(words, encoding):
    path = write_legacy_stata(words, encoding, 117)
    with pytest.warns(kf.DataWarning, match="auto-detected encoding .*--encoding"):
        assert kf.read_table(path)["town"].to_list() == words
    assert kf.read_table(path, encoding=encoding).rows() == [(word, word) for word in words]


def test_character_split_by_truncation_is_dropped():
    path = Path(write_legacy_stata(RUSSIAN, "utf-8", 117))
    path.write_bytes(path.read_bytes().replace("ква".encode(), "ква".encode()[:-1] + b"\0"))
    assert kf.read_table(path)["town"].to_list() == ["Москв", *RUSSIAN[1:]]


def test_wrong_or_unknown_encoding_is_an_error():
    path = write_legacy_stata(RUSSIAN, "cp1251", 117)
    for encoding, message in (("utf-8", "not valid UTF-8"), ("klingon", "is unknown")):
        with pytest.raises(ValueError, match=message):
            kf.read_table(path, encoding=encoding)


def write_labelled_columns(names):
    levels = (pl.Series([f"no {k}", f"yes {k}"] * 5, dtype=pl.Categorical) for k in range(99))
    pl.DataFrame(dict(zip(names, levels, strict=False))).write_parquet("in.parquet")
    return pl.read_parquet("in.parquet").rows()


@pytest.mark.filterwarnings("always::kernfill.DataWarning")
def test_column_names_follow_the_stata_rules(run_cli):
    # With counters appended, the label sets of q1 (number 1) and q (number 11) would share a name.
    legal = ["x" * 32, "q1", *"abcdefghi", "q", "größe", "_1"]
    illegal = {"BMI (kg/m²)": "BMI_kg_m2_", "@1": "_1_2", "2nd": "v2nd", "y" * 40: "y" * 32}
    rows = write_labelled_columns([*legal, *illegal])
    impute_file(run_cli, "in.parquet", "out.dta")
    table = pd.read_stata("out.dta")
    assert list(table) == [*legal, *illegal.values()]
    assert list(table.itertuples(index=False, name=None)) == rows


SPSS_NAMES = ["आयु", "@1", "aa", "@o", "€uro", "q1.a#", "x" * 64]


@pytest.mark.parametrize("output", ["out.sav", "out.zsav"])
def test_legal_spss_names_are_preserved(run_cli, output):
    rows = write_labelled_columns(SPSS_NAMES)
    impute_file(run_cli, "in.parquet", "in.sav")
    impute_file(run_cli, "in.sav", output)
    table = kf.read_table(output)
    assert table.columns == SPSS_NAMES and table.rows() == rows


@pytest.mark.parametrize(
    "sas_format, expected",
    [
        *((name, 1) for name in ("TIMEPT.", "DATEFMT.", "TODAY8.", "DATE2F.", "MONYYGRP.")),
        *((name, dt.date(1960, 1, 2)) for name in ("DATE9.", "YYMMDDN8.", "E8601DA.", "WEEKDATX.")),
        ("TIME8.2", dt.time(0, 0, 1)),
        ("DATETIME20.", dt.datetime(1960, 1, 1, 0, 0, 1)),
    ],
)
def test_sas_formats_match_by_full_name(sas_format, expected):
    pyreadstat.write_xport(pd.DataFrame({"X": [1, 2]}), "in.xpt", variable_format={"X": sas_format})
    assert kf.read_table("in.xpt")["X"][0] == expected


NUMBERS = {
    "count": ["1234567000", "-5"],
    "large": ["123456789012345", "7"],
    "money": ["-98765432.25", "1.75"],
    "small": ["0.00012", "0.50001"],
}


def write_numbers():
    pl.DataFrame(NUMBERS | {"tiny": ["1e-200", "1.5"]}).write_csv("in.csv")


def test_number_formats_display_every_digit(run_cli):
    write_numbers()
    impute_file(run_cli, "in.csv", "out.sav")
    formats = pyreadstat.read_sav("out.sav")[1].original_variable_types
    assert list(formats.values()) == ["F11.0", "F16.0", "F12.2", "F8.5", "E22.14"]
    impute_file(run_cli, "in.csv", "out.dta")
    formats = pyreadstat.read_dta("out.dta")[1].original_variable_types
    assert list(formats.values()) == ["%11.0f", "%16.0f", "%12.2f", "%8.5f", "%22.14e"]
    assert pd.read_stata("out.dta").to_numpy().tolist() == pd.read_csv("in.csv").to_numpy().tolist()


def test_portable_files_are_read_but_not_written(run_cli):
    table = pd.DataFrame({"AGE": [31.0, None, 45.0], "TOWN": ["Bonn", "Ulm", "Bonn"]})
    pyreadstat.write_por(table, "in.por")
    assert kf.read_table("in.por").rows() == [(31, "Bonn"), (None, "Ulm"), (45, "Bonn")]
    assert run_cli("impute", "in.por", "-o", "out.por")[0] == 1
    Path("in.por").write_bytes(Path("in.por").read_bytes()[:520])
    with pytest.raises(ValueError, match="truncated or damaged SPSS"):
        kf.read_table("in.por")


PSPP_SURVEY = """
DATA LIST LIST /code (A2) @1 (F1.0) @town (A20) pay (DOLLAR10.2) born (ADATE10).
BEGIN DATA.
{rows}
END DATA.
MISSING VALUES code ('99') @1 (9) pay (LO THRU -1).
VALUE LABELS @1 1 'yes' 2 'no' 9 'Refused' /code '99' 'Unknown'.
VARIABLE LABELS pay 'Pay per hour'.
"""
PSPP_ROWS = "\n".join(f"{'129'[k % 3]} {1 + k % 2} Ulm {k}.25 3/{k + 1}/1990" for k in range(12))
PSPP_DISPLAY = "DISPLAY DICTIONARY.\nLIST.\nFREQUENCIES code.\n"


@pytest.mark.slow
@pytest.mark.parametrize("output", ["out.sav", "out.zsav"])
def test_pspp_reads_back_the_dictionary_that_it_wrote(run_cli, output):
    run_pspp(
        PSPP_SURVEY.format(rows=PSPP_ROWS)
        + "VALUE LABELS @town 'Ulm' 'On the Danube'.\nMISSING VALUES @town ('none').\n"
        + "COMPUTE आयु = 40.\nSAVE OUTFILE='in.sav'.\n"
    )
    impute_file(run_cli, "in.sav", output)
    expected, actual = (run_pspp(f"GET FILE='{p}'.\n{PSPP_DISPLAY}") for p in ("in.sav", output))
    assert actual == expected and any(row[:1] == ["@1"] for row in actual)


@pytest.mark.slow
def test_portable_file_from_pspp_keeps_its_missing_codes(run_cli):
    rows = PSPP_ROWS + "\n99 9 Ulm 3.25 4/1/1990"
    run_pspp(PSPP_SURVEY.format(rows=rows) + "EXPORT OUTFILE='in.por'.\n")
    assert kf.read_table("in.por").row(-1) == (None, None, "Ulm", 3.25, dt.date(1990, 4, 1))
    impute_file(run_cli, "in.por", "out.sav", "--leave", "@1")
    assert run_pspp("GET FILE='out.sav'.\nLIST @1.\n")[-1] == ["9"]


@pytest.mark.slow
@pytest.mark.filterwarnings("always::kernfill.DataWarning")
def test_pspp_accepts_new_names_and_displays_numbers_in_full(run_cli):
    write_labelled_columns([*SPSS_NAMES, "BMI (kg/m²)", "a—b", "z" * 63 + ".z", "$x", "to"])
    impute_file(run_cli, "in.parquet", "out.sav")
    assert run_pspp("GET FILE='out.sav'.\nLIST.\n")[1] == kf.read_table("out.sav").columns
    write_numbers()
    impute_file(run_cli, "in.csv", "out.sav")
    rows = run_pspp(f"GET FILE='out.sav'.\nLIST {' '.join(NUMBERS)}.\n")[2:]
    expected = [[cell.removeprefix("0") for cell in cells] for cells in NUMBERS.values()]
    assert list(map(list, zip(*rows, strict=True))) == expected
