"""Format conversions preserve observed cells and rows, as other libraries read the output."""

import csv
import datetime as dt
import itertools
import json
import os
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

import kernfill as kf

FORMATS = ["csv", "tsv", "xlsx", "parquet", "arrow", "jsonl", "sav", "dta"]
EDGE_CASE_COLUMNS = {
    "diagnosis": ["038.9", "250.0", "401.9"],
    "zeros": ["007", "010", "120"],
    "dial": ["+4420794600", "+3312345678"],
    "version": ["3.10", "3.1", "3.2"],
    "unit": ["MW"] * 6 + ["mW"],
    "moment": ["2024-03-01T10:00:00+05:30", "2024-06-01T09:30:00-04:00"],
    "digits": ["0.12345678901234567891", "1.00000000000000000001"],
    "answer": ["yes", "no"],
    "words": ["=1+1", "<r>b</r>", 'a, "b"', " Zoë"],
    "day": [dt.date(1900, 1, 1), dt.date(1899, 12, 31), dt.date(1900, 3, 1)],
    "ratio": [0.1 + 0.2, 1.125, 1 / 3, 2.5e-7],
    "count": [3, 12, 2**53 + 1],
}


def write_columns(name, columns):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    file_format = name.split(".")[1]
    if file_format == "xlsx":
        workbook = openpyxl.Workbook()
        for (r, row), c in itertools.product(enumerate(rows), range(len(columns))):
            if row[c] is not None:
                cell = workbook.active.cell(r + 1, c + 1, str(row[c]))
                cell.data_type = "n" if isinstance(row[c], float) else "s"
        workbook.save(name)
    elif file_format in ("csv", "tsv"):
        with open(name, "w", newline="", encoding="utf-8") as stream:
            csv.writer(stream, delimiter="," if file_format == "csv" else "\t").writerows(rows)
    elif file_format == "jsonl":
        lines = (json.dumps(dict(zip(columns, row, strict=True)), default=str) for row in rows[1:])
        Path(name).write_text("\n".join(lines))
    elif file_format in ("sav", "dta"):
        frame = pl.DataFrame(columns).cast({pl.Int64: pl.String})
        getattr(pyreadstat, f"write_{file_format}")(frame, name)
    else:
        frame = pl.DataFrame(columns)
        (frame.write_parquet if file_format == "parquet" else frame.write_ipc)(name)


def read_columns(name):
    file_format = name.split(".")[1]
    if file_format == "parquet":
        return pq.read_table(name).to_pydict()
    if file_format == "arrow":
        return pa.ipc.open_file(name).read_all().to_pydict()
    if file_format == "jsonl":
        records = [json.loads(line) for line in Path(name).read_text("utf-8").splitlines()]
        return {key: [record[key] for record in records] for key in records[0]}
    if file_format in ("sav", "dta"):
        read_file = getattr(pyreadstat, f"read_{file_format}")
        frame, _ = read_file(name, output_format="polars", apply_value_formats=True)
        return frame.to_dict(as_series=False)
    if file_format == "xlsx":
        rows = list(openpyxl.load_workbook(name).worksheets[0].values)
    else:
        with open(name, newline="", encoding="utf-8") as stream:
            rows = list(csv.reader(stream, delimiter="," if file_format == "csv" else "\t"))
    return {header: [c or None for c in cells] for header, *cells in zip(*rows, strict=True)}


def is_same_value(expected, actual):
    if isinstance(expected, dt.date):
        return str(actual).removesuffix(" 00:00:00") == str(expected)
    return actual == expected if isinstance(expected, str) else type(expected)(actual) == expected


@pytest.mark.filterwarnings("ignore::kernfill.DataWarning")
@pytest.mark.parametrize("source", FORMATS)
def test_observed_cells_and_rows_are_preserved(run_cli, source):
    rng = np.random.default_rng(FORMATS.index(source))
    columns = {
        name: [
            None if row == 9 or (row > 9 and rng.random() < 0.15) else cells[row % len(cells)]
            for row in range(30)
        ]
        for name, cells in EDGE_CASE_COLUMNS.items()
    }
    write_columns(f"in.{source}", columns)
    options = ["--categorical", "version", "--save-model", "model.kf"]
    for target in FORMATS:
        status, _, messages = run_cli("impute", f"in.{source}", "-o", f"out.{target}", *options)
        assert status == 0, messages
        options = ["--model", "model.kf"]
        actual = read_columns(f"out.{target}")
        assert list(actual) == list(columns) and all(actual["ratio"][10:])
        for name, cells in columns.items():
            pairs = zip(cells, actual[name], strict=True)
            assert [(a, b) for a, b in pairs if a is not None and not is_same_value(a, b)] == [], (
                target
            )


@pytest.mark.parametrize("batch_bytes", [16, 2**20])
def test_empty_rows_keep_their_index_and_blank_lines_are_dropped(run_cli, monkeypatch, batch_bytes):
    monkeypatch.setattr("kernfill.io.reading.delimited.BATCH_BYTES", batch_bytes)
    Path("in.csv").write_text("a,b\n,\n" + "1,2\n,\n\n3,4\n" * 10 + ",\n\n")
    expected = [None, *[1, None, 3] * 10, None]
    assert run_cli("impute", "in.csv", "-o", "out.parquet")[0] == 0
    assert read_columns("out.parquet")["a"] == expected
    assert run_cli("impute", "in.csv", "-o", "draws.parquet", "--draws", "1")[0] == 0
    draws = read_columns("draws.parquet")
    assert draws["a"] == expected * 2 and draws[".id"] == [*range(1, 33)] * 2
    assert run_cli("train", "in.csv", "--target", "b", "-o", "m.kf")[0] == 0
    predicted = run_cli("predict", "m.kf", "in.csv")[1].splitlines()[1:]
    assert len(predicted) == 32 and [line[0] for line in predicted[1:4:2]] == ["2", "4"]


def test_draws_preserve_levels(run_cli):
    Path("in.csv").write_text("area,ok,x\n" + "NA,yes,1\nEU,no,2\nAS,no,3\n" * 5 + ",,2\n")
    messages = run_cli("impute", "in.csv", "--draws", "1", "-o", "out.csv")[2]
    draws = read_columns("out.csv")
    assert draws["area"][:16] == ["NA", "EU", "AS"] * 5 + [None] and "na.strings" in messages
    assert set(draws["ok"][16:]) == {"yes", "no"}
    messages = run_cli("impute", "in.csv", "--draws", "1", "-o", "in.csv", "--overwrite")[2]
    assert "is an input" in messages


def test_parquet_strings_are_not_parsed(run_cli):
    columns = {"word": ["NA", "None", "1,5", " a", None] * 4, "x": [1, 2, 3, 4, 1] * 4}
    write_columns("in.parquet", columns)
    assert kf.read_table("in.parquet").to_dict(as_series=False) == columns
    assert kf.read_table("in.parquet", missing=["NA"])["word"][:2].to_list() == [None, "None"]
    assert run_cli("impute", "in.parquet", "-o", "out.parquet")[0] == 0
    assert read_columns("out.parquet")["word"][:4] == columns["word"][:4]


def test_pandas_index_is_passed_through(run_cli):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=60), "y": ["a"] * 30 + ["b"] * 30})
    frame.set_axis(np.sort(rng.random(60))).sample(frac=1, random_state=0).to_parquet("in.parquet")
    assert run_cli("train", "in.parquet", "--target", "y", "-o", "m.kf")[0] == 0
    assert [c.name for c in kf.load("m.kf").schema_.columns if c.is_used] == ["x"]
    assert run_cli("predict", "m.kf", "in.parquet")[1].startswith("__index_level_0__,")
    assert run_cli("impute", "in.parquet", "-o", "out.parquet")[0] == 0
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), pd.read_parquet("in.parquet"))


@pytest.mark.filterwarnings("ignore::kernfill.DataWarning")
def test_rare_arrow_types_and_compression_are_preserved(run_cli):
    def make_row_group(labels):
        steps = [*range(9), None]
        wide = [k and Decimal(f"{k}.{'1' * 30}") for k in steps]
        return pa.table(
            {
                "at": pa.array([k and k * 10**9 for k in steps], pa.timestamp("ms", "+05:30")),
                "narrow": pa.array([k and Decimal(k) / 4 for k in steps], pa.decimal256(10, 2)),
                "wide": pa.array(wide, pa.decimal256(50, 30)),
                "level": pa.array([*labels * 3, None]).dictionary_encode(),
                "steps": steps,
            }
        )

    with pq.ParquetWriter("in.parquet", make_row_group("abc").schema, compression="zstd") as writer:
        writer.write_table(make_row_group("abc"))
        writer.write_table(make_row_group("dca"))
    expected = read_columns("in.parquet")
    for name in ("out.parquet", "out.arrow", "out.csv", "out.xlsx"):
        assert run_cli("impute", "in.parquet", "-o", name)[0] == 0
        actual = read_columns(name)
        assert actual["level"][10:19] == expected["level"][10:19] and actual["level"][9]
        assert Decimal(actual["wide"][1]) == expected["wide"][1] and actual["wide"][9]
        assert str(actual["at"][0]).endswith("05:30:00+05:30") and actual["at"][9]
    assert pq.read_schema("out.parquet") == pq.read_schema("in.parquet")
    assert pq.read_metadata("out.parquet").row_group(0).column(0).compression == "ZSTD"


def test_arrow_file_from_polars_keeps_its_schema(run_cli):
    words = ["a", "b", "a", None] * 5
    dtypes = {"text": pl.String, "level": pl.Categorical, "ordered": pl.Enum(["b", "a"])}
    frame = pl.DataFrame(dict.fromkeys(dtypes, words), dtypes).with_columns(tags=pl.lit(["x"]))
    frame.write_ipc("in.arrow")
    for name, read_file in (("out.arrow", pl.read_ipc), ("out.parquet", pl.read_parquet)):
        assert run_cli("impute", "in.arrow", "-o", name)[0] == 0
        output = read_file(name)
        assert output.schema == frame.schema and output[:3].equals(frame[:3]) and all(output.row(3))


def test_unknown_extension_is_rejected_and_each_suggested_one_works(run_cli):
    Path("in.asc").write_text("a,b\n1,2\n,3\n2,4\n")
    status, _, messages = run_cli("impute", "in.asc", "-o", "out.docx")
    assert status == 1 and not Path("out.docx").exists()
    suggested_suffixes = (
        messages.split("one of ")[1].replace(" or ", ", ").strip().rstrip(".").split(", ")
    )
    for suffix in [*suggested_suffixes, ".asc", ""]:
        assert run_cli("impute", "in.asc", "-o", f"out{suffix}")[0] == 0
        assert kf.read_table(f"out{suffix}")["b"].to_list() == [2, 3, 4]


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="lists open files through /proc")
@pytest.mark.parametrize("file_format", FORMATS)
def test_files_are_closed_before_the_input_is_replaced(run_cli, monkeypatch, file_format):
    write_columns(f"in.{file_format}", {"a": [1.5, None, 2.5], "b": [2.5, 3.5, 4.5]})
    replace = Path.replace
    open_at_replace = []

    def record_open_files(temporary_path, target):
        open_paths = {os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()}
        open_at_replace.append(open_paths & {str(temporary_path), str(target)})
        return replace(temporary_path, target)

    monkeypatch.setattr(Path, "replace", record_open_files)
    assert run_cli("impute", f"in.{file_format}", "-o", f"in.{file_format}", "--overwrite")[0] == 0
    assert open_at_replace == [set()] and all(read_columns(f"in.{file_format}")["a"])


def test_model_file_is_reported_private_only_if_its_mode_is(run_cli, monkeypatch):
    Path("in.csv").write_text("a,b\n1,2\n,3\n2,4\n")
    assert ("only you" in run_cli("impute", "in.csv", "--save-model", "m.kf")[2]) == (
        os.name != "nt"
    )
    replace = Path.replace
    monkeypatch.setattr(Path, "replace", lambda old, new: replace(old, new).chmod(0o666))
    assert "keep it where others" in run_cli("impute", "in.csv", "--save-model", "m.kf")[2]


def test_file_size_limit_on_standard_output_is_an_error(tmp_path):
    pytest.importorskip("resource")
    (tmp_path / "in.csv").write_text("a,b\n" + "1,2\n,3\n2,4\n" * 20)
    max_bytes = 2**30  # Only the output, which starts just below this offset, reaches it.
    script = (
        f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({max_bytes}, {max_bytes}));"
        "from kernfill.cli.app import run_console_script; run_console_script()"
    )
    with open(tmp_path / "out.csv", "wb") as output:
        output.seek(max_bytes - 50)
        command = [sys.executable, "-u", "-c", script, "impute", tmp_path / "in.csv"]
        process = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 1 and process.stderr.strip().endswith("File too large.")


@pytest.mark.parametrize("source", ["csv", "parquet"])
def test_column_names_are_not_treated_as_regexes(run_cli, source):
    write_columns(f"in.{source}", {"^a$": [1.5, None, 2.5] * 3, "^b.*$": ["u", "v", None] * 3})
    for target, draws in itertools.product(FORMATS[:6], [[], ["--draws", "1"]]):
        assert run_cli("impute", f"in.{source}", "-o", f"out.{target}", *draws)[0] == 0
        actual = read_columns(f"out.{target}")
        assert actual["^a$"][-2] and actual["^b.*$"][-1]
