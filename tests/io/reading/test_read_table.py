"""Variants of a delimited file parse to the same table, and invalid files raise a clear error."""

import datetime as dt
import gzip
import io
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import kernfill as kf

CLEAN_CSV = """name,size,price,ok,day,code
Zoë,1.5,1200,yes,2024-03-14,00123
Ann,,35,no,2024-01-02,00007
Zoë,-0.25,,yes,,00123
"a, b",12,7,,2023-12-31,
"""
EXPECTED = pl.DataFrame(
    {
        "name": ["Zoë", "Ann", "Zoë", "a, b"],
        "size": [1.5, None, -0.25, 12],
        "price": [1200, 35, None, 7],
        "ok": [True, False, True, None],
        "day": [dt.date(2024, 3, 14), dt.date(2024, 1, 2), None, dt.date(2023, 12, 31)],
        "code": ["00123", "00007", "00123", None],
    }
)


def replace_all(*pairs, text=CLEAN_CSV):
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        text = text.replace(old, new)
    return text


def replace_dates(first, second, third):
    return replace_all("2024-03-14", first, "2024-01-02", second, "2023-12-31", third)


FILE_VARIANTS = {
    "clean": CLEAN_CSV,
    **{f"separator {mark!r}": replace_all(",", mark, f"a{mark} b", "a, b") for mark in ";\t|"},
    "decimal commas": replace_all(",", ";", "a; b", "a, b", ".", ",", "1200", "1.200"),
    "thousands and currency": replace_all("1200", '"$1,200"', "35", "$35", ",7,", ",$7,"),
    "spaced thousands": replace_all("1200", "1\u00a0200 €", "35", "35 €"),
    "percent and parentheses": replace_all("1.5", "1.5%", "-0.25", "(0.25%)", ",12,", ",12 %,"),
    "byte order mark": "\ufeff" + CLEAN_CSV,
    **{name: CLEAN_CSV.encode(name) for name in ("utf-16", "utf-16-le", "utf-32")},
    "gzip": gzip.compress(CLEAN_CSV.encode()),
    "crlf": replace_all("\n", "\r\n"),
    "cr": replace_all("\n", "\r"),
    "no final newline": CLEAN_CSV.strip(),
    "spaces": replace_all("Ann,,35,no", " Ann ,  , 35, no ", "size", " size "),
    "empty rows": "\n" + replace_all("Ann", "\n,,,,,\n  \nAnn") + "\n\n",
    "title": "Survey, spring 2024\nby the team\n\n" + CLEAN_CSV,
    "padded title": "Survey,,,,,\n,,,,,\n" + CLEAN_CSV,
    "trailing separators": replace_all("\n", ",\n"),
    "trailing separators below the header": replace_all("\n", ",\n", "code,", "code"),
    "a trailing separator in the header": replace_all("code", "code,"),
    "trailing separators in one row": replace_all("00007", "00007,,"),
    "comments": "# About this, in short\n" * 300 + replace_all("Ann", "# checked\nAnn") + "#end\n",
    "a header in a comment": "# Survey\n# " + CLEAN_CSV,
    "units": replace_all("code\n", "code\n,cm,EUR,,,\n"),
    "notes": CLEAN_CSV + "\nSource: the town hall,,,,,\n* Not yet checked\n",
    "error cells and Stata's codes": replace_all("Ann,,", "Ann,#DIV/0!,", "-0.25,,", "-0.25,.b,"),
    "booleans in any case": replace_all("1200,yes", "1200,TRUE", "no", "No"),
    "missing tokens": replace_all(
        *("Ann,,", "Ann,N/A,"),
        *("-0.25,,yes,,", "-0.25,.,yes,#N/A,"),
        *("7,,2023-12-31,", "7,?,2023-12-31,null"),
    ),
    "day first": replace_dates("14/03/2024", "02/01/2024", "31/12/2023"),
    "month first": replace_dates("3/14/24", "1/2/24", "12/31/23"),
    "dots": replace_dates("14.03.2024", "2.1.2024", "31.12.2023"),
    "month names": replace_dates("14 Mar 2024", '"January 2, 2024"', "31-DEC-23"),
}


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, **options):
        (tmp_path / "t").write_bytes(content.encode() if isinstance(content, str) else content)
        return kf.read_table(tmp_path / "t", **options)

    return read_content


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_file_variants_parse_to_the_same_table(read_content, name):
    assert_frame_equal(read_content(FILE_VARIANTS[name]), EXPECTED)


def test_header_and_data_rows_are_detected(read_content):
    assert read_content(CLEAN_CSV.split("\n", 1)[1]).rows() == EXPECTED.rows()
    assert read_content(",a\n0,5\n1,7\n").columns == ["", "a"]
    assert read_content('"a","b"\n"1",5,6\n"2",7,8\n').columns[:2] == ["", "a"]
    assert read_content("land,2019,2020\nx,1.5,2\ny,3,4\n").columns == ["land", "2019", "2020"]
    assert read_content("Pets, 2026\nsex,pet\nm,cat\nf,dog\n").columns == ["sex", "pet"]
    assert read_content("0,1\n0.5,2\n0.1,7\n").columns == ["0", "1"]
    assert read_content("a,b\nx,y\n", header=False).shape == (2, 2)
    assert read_content("a,b\nkg,m\n1,2\n3,4\nTotal,6\n\n", skip_rows=[2, -1]).rows() == [
        (1, 2),
        (3, 4),
    ]
    assert read_content('a,b\n"two\nlines",5\'11"\n"say ""hi""",x\n').rows() == [
        ("two\nlines", "5'11\""),
        ('say "hi"', "x"),
    ]
    with pytest.warns(kf.DataWarning, match="Line 4 looks like totals"):
        read_content("a,b\nx,1\ny,2\nTotal,4\n")


def read_column(read_content, cells, **options):
    text = "k;x\n" + "".join(f"{k};{cell}\n" for k, cell in enumerate(cells))
    return read_content(text, **options)["x"].to_list()


def test_missing_tokens_and_levels_are_inferred_per_column(read_content):
    assert read_column(read_content, ["DE", "NA", "FR", ""]) == ["DE", "NA", "FR", None]
    assert read_column(read_content, ["mild", "bad", "None", "NA", "-"]) == [
        "mild",
        "bad",
        "None",
        None,
        None,
    ]
    assert read_column(read_content, ["+", "-", "+"]) == ["+", "-", "+"]
    actual = read_column(read_content, [1, "None", 0, "0.0", -9], missing={"x": 0, None: [-9]})
    assert actual == [1, None, None, None, None]
    assert read_column(read_content, ["mild", "NA"], not_missing=["NA"]) == ["mild", "NA"]
    assert set(read_column(read_content, ["owner"] * 9 + ["Owner ", "rent"])) == {"owner", "rent"}
    assert set(read_column(read_content, ["AA"] * 40 + ["Aa"] * 6 + ["aa"])) == {"AA", "Aa", "aa"}
    utc_time = dt.datetime(2024, 1, 2, 1, tzinfo=dt.UTC)
    assert read_column(read_content, ["2024-01-02T03:00:00+02:00"]) == [utc_time]
    assert read_column(read_content, ["9:30 PM", "10:05 AM"]) == [dt.time(21, 30), dt.time(10, 5)]
    with pytest.warns(kf.DataWarning, match="read as categorical"):
        assert read_column(read_content, [1, 2, 1, "3+", "3+"])[3] == "3+"


def test_types_are_inferred_from_all_batches(read_content, monkeypatch):
    monkeypatch.setattr("kernfill.io.reading.delimited.BATCH_BYTES", 2**12)
    assert read_column(read_content, [*range(5000), "0,5"])[-2:] == [4999, 0.5]
    with pytest.raises(ValueError, match=r"'x' holds 'oops' in line 5002.*--missing x=oops"):
        read_column(read_content, [*range(5000), "oops"])


@pytest.mark.parametrize(
    "cells, message, option, expected",
    [
        (["01/02/2024"], "--date-order", {"date_order": "mdy"}, [dt.date(2024, 1, 2)]),
        (["1.234", "5.678"], "--decimal", {"decimal": ","}, [1234, 5678]),
        (["1,234", "7"], "--decimal", {"decimal": ","}, [1.234, 7]),
        ([1, 2, 3, "<1"], "--categorical", {"categorical": ["x"]}, ["1", "2", "3", "<1"]),
    ],
)
def test_ambiguous_column_error_names_the_option(read_content, cells, message, option, expected):
    with pytest.raises(ValueError, match=message):
        read_column(read_content, cells)
    assert read_column(read_content, cells, **option) == expected


def test_reading_does_not_import_sklearn(tmp_path):
    (tmp_path / "in.csv").write_text(CLEAN_CSV, encoding="utf-8")
    script = (
        "import sys, kernfill; kernfill.read_table(sys.argv[1]);"
        "from kernfill.io.reading import columnar, json_lines, statistical, workbooks;"
        "assert not {'sklearn', 'kernfill.tabular.estimator'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "in.csv"], check=True)


def make_workbook(cells):
    workbook, stream = openpyxl.Workbook(), io.BytesIO()
    for address, value in cells.items():
        workbook.active[address] = value
    workbook.save(stream)
    return stream.getvalue()


def make_zip_of_zeros(size):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(size))
    return stream.getvalue()


def make_parquet():
    EXPECTED.write_parquet(stream := io.BytesIO())
    return stream.getvalue()


INVALID_FILES = {
    "is empty": lambda: b"",
    "not a table": lambda: np.random.default_rng(0).bytes(5000),
    "header but no rows": lambda: b"a,b\n",
    "Line 4 .* has 3 cells, not 2": lambda: b"a,b\n1,2\n3,4\n5,6,7\n8,9\n",
    "Line 3 .* has 1 cells": lambda: b"a,b\n1,2\n3\n5,6\n",
    "quote opens in line 2": lambda: b'a,b\n1,"x\n2,y\n',
    "quote opens in line 3": lambda: b'a,b\n0,w\n1,"x\n2,"y"\n',
    "named 'a'": lambda: b"a,a\n1,2\n",
    "mixes \\$ and €": lambda: "a,b\n$1,2\n€3,4\n".encode(),
    "damaged gzip": lambda: gzip.compress(CLEAN_CSV.encode())[:-20],
    "damaged workbook": lambda: make_workbook({"A1": 1})[:-200],
    "damaged Parquet": lambda: make_parquet()[:-30],
    "over 131,072 bytes": lambda: b"a,b\n1," + b"x" * 200_000,
    "over the limit of 20,000": lambda: b"a," * 30_000 + b"a\n",
    "decompresses to over": lambda: gzip.compress(b"1,2\n" * 2**22) * 30,
    "exceeds the limit": lambda: make_zip_of_zeros(2**27),
    "reaches cell XFD1048576": lambda: make_workbook({"A1": 1, "XFD1048576": 2}),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_file_gives_a_one_line_error(run_cli, message):
    Path("in").write_bytes(INVALID_FILES[message]())
    status, output, messages = run_cli("impute", "in")
    assert (status, output, messages.count("\n")) == (1, "", 1) and re.search(message, messages)


@pytest.mark.filterwarnings("ignore::kernfill.DataWarning")
@pytest.mark.parametrize("seed", range(4))
def test_corrupted_text_parses_or_raises_value_error(read_content, seed):
    rng, row_counts = np.random.default_rng(seed), []
    fragments = [*',;"\n\r\t .-%$€(/:0e9x\0', "NA", "1,5", "2024-13-45", "12:61", "1e999", "٣"]
    for _ in range(60):
        text = list(rng.choice([text for text in FILE_VARIANTS.values() if isinstance(text, str)]))
        for index in rng.integers(len(text), size=rng.integers(1, 5)):
            text[index] = rng.choice(fragments) + text[index] * int(rng.integers(2))
        try:
            row_counts.append(len(read_content("".join(text))))
        except ValueError as error:
            assert type(error) is ValueError and str(error).rstrip().endswith((".", ","))
    assert row_counts and max(row_counts) <= 9
