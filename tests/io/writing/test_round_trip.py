"""The output differs from the input only in its missing values."""

import csv
import datetime as dt
import gzip
import io
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import generate_mixed_table, mask_at_random

import kernfill as kf


def generate_fragments(rng):
    """Return the fragments of a random file. A missing cell is (token, imputed value's regex)."""
    separator = rng.choice(list(",;\t|"))
    newline = rng.choice(["\n", "\r\n", "\r"])
    mark = "," if separator == ";" else "."
    date_format, date_pattern = [
        ("%Y-%m-%d", r"\d{4}-\d\d-\d\d"),
        ("%d/%m/%Y", r"\d\d/\d\d/\d{4}"),
        ("%d %b %Y", r"\d\d \w{3} \d{4}"),
    ][rng.integers(3)]
    origin = dt.date(2024, 6, 15)
    columns = [
        (lambda x: f"{x:.2f}".replace(".", mark), rf"-?\d+[{mark}]\d\d"),
        (lambda x: f"{abs(x) * 1000 + 1000:,.0f} €".replace(",", " "), r"\d \d{3} €"),
        (lambda x: format(origin + dt.timedelta(int(30 * x)), date_format), date_pattern),
        (lambda x: "Yes" if x > 0 else "No", "Yes|No"),
        (lambda x: f'a{separator}"b"' if x > 0 else "two\nlines", '"(a.""b""|two\nlines)"'),
    ]
    fragments = ["Études 2024" + newline * 2] if rng.integers(2) else []
    fragments.append(separator.join("vwxyz") + newline)
    empty_rows = ["", "", "", newline, separator * 4 + newline]
    for x in rng.normal(size=40):
        for k, (format_value, pattern) in enumerate(columns):
            text = format_value(x + rng.normal() / 3)
            if k == 4 or rng.random() < 0.2:
                text = '"' + text.replace('"', '""') + '"'
            is_missing = k > 0 and rng.random() < 0.2
            fragments.append((rng.choice(["", "NA", '""', " ? "]), pattern) if is_missing else text)
            fragments.append(separator if k < 4 else newline + rng.choice(empty_rows))
    return fragments[: len(fragments) - rng.integers(2)]


@pytest.mark.parametrize("seed", range(24))
def test_only_missing_cells_of_delimited_text_change(run_cli, seed, monkeypatch):
    if seed % 2:  # Several batches, read again for each pass.
        monkeypatch.setattr("kernfill.io.reading.delimited.BATCH_BYTES", 512)
        monkeypatch.setattr("kernfill.io.reading.table_file.MAX_CACHED_BYTES", 0)
    rng = np.random.default_rng(seed)
    fragments = generate_fragments(rng)
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    text = "".join(f[0] if isinstance(f, tuple) else f for f in fragments)
    original = text.encode(encoding)
    Path("in.csv").write_bytes(original)
    options = ["--encoding", encoding] if encoding == "cp1252" else []
    assert run_cli("impute", "in.csv", "-o", "out.csv", *options)[0] == 0
    actual = Path("out.csv").read_bytes()
    pattern = "".join(f"(?:{f[1]})" if isinstance(f, tuple) else re.escape(f) for f in fragments)
    assert re.fullmatch(pattern, actual.decode(encoding)) and actual[:4] == original[:4]


def test_summary_describes_how_the_file_was_read(run_cli):
    rows = "1,5;owner\n2,5;rent\n" * 6 + "NA;Owner \n?;rent\nNA;rent\n;\n"
    Path("in.csv").write_text("Title\nx;home\n" + rows)
    messages = run_cli("impute", "in.csv")[2]
    for expected in (
        "semicolons",
        "a title above line 2",
        "decimal commas",
        "1 empty row",
        "'NA' × 2, '?' × 1",
        "'Owner' × 1 counted as 'owner'",
    ):
        assert expected in messages


def test_summary_reports_a_likely_typo(run_cli):
    Path("in.csv").write_text("sex,x\n" + "female,1\nmale,2\n" * 10 + "Femal,\n")
    messages = run_cli("impute", "in.csv")[2]
    assert "'Femal' × 1 is a separate category, though similar to 'female'" in messages


def test_gzipped_standard_input_and_all_output_formats_agree(run_cli, monkeypatch):
    text = mask_at_random(generate_mixed_table(50)).to_csv(index=False)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(text.encode()))))
    Path("in.csv").write_text(text)
    Path("out.csv").write_text(run_cli("impute", "-")[1])
    for name in ("out.csv.gz", "out.tsv", "out.parquet", "out.arrow", "out.xlsx"):
        assert run_cli("impute", "in.csv", "-o", name)[0] == 0
        pd.testing.assert_frame_equal(
            kf.read_table(name).to_pandas(), kf.read_table("out.csv").to_pandas()
        )
    assert "\t" in Path("out.tsv").read_text()
    assert "unsupported output format" in run_cli("impute", "in.csv", "-o", "x.xls")[2]


def test_parquet_output_preserves_the_schema(run_cli):
    frame = mask_at_random(generate_mixed_table(60)).astype({"a": "float32", "count": "Int16"})
    frame["when"] = mask_at_random(
        pd.Series(pd.date_range("2024", periods=60, tz="Asia/Tokyo")), 0.2
    )
    frame["word"] = frame["level"].astype("string")
    table = pa.Table.from_pandas(frame).append_column("tags", pa.array([[k] for k in range(60)]))
    pq.write_table(table, "in.parquet")
    options = ["--missing", "count=2", "--bounds", "a=-1,1"]
    assert run_cli("impute", "in.parquet", "-o", "out.parquet", *options)[0] == 0
    imputed = pq.read_table("out.parquet")
    assert imputed.schema.equals(pq.read_schema("in.parquet"), check_metadata=True)
    assert not any(column.null_count for column in imputed.columns)
    observed_mask = frame.notna().assign(count=False)
    actual = imputed.to_pandas()[list(frame)]
    pd.testing.assert_frame_equal(actual.where(observed_mask), frame.where(observed_mask))


def test_workbook_output_preserves_the_layout_and_highlights_imputed_cells(run_cli):
    workbook = openpyxl.Workbook()
    workbook.active.title = "empty"
    sheet = workbook.create_sheet("data")
    for row in [["Clinic survey"], [], ["site", "x", "day", "note", "ok"]]:
        sheet.append(row)
    for k in range(20):
        sheet.append(
            [
                "north" if k < 10 else "south",
                None if k == 4 else k / 4,
                None if k == 6 else dt.date(2024, 1, k + 1),
                "=1+1",
                None if k == 2 else "yes" if k % 2 else "no",
            ]
        )
        sheet.cell(k + 4, 4).data_type = "s"
    sheet.merge_cells("A4:A13")
    workbook.save("in.xlsx")
    original = Path("in.xlsx").read_bytes()
    status, _, messages = run_cli("impute", "in.xlsx", "-o", "out.xlsx", "--add-indicator")
    assert status == 0 and "Imputed 3 cells" in messages and "sheet 'data' of 2" in messages
    assert Path("in.xlsx").read_bytes() == original
    output = openpyxl.load_workbook("out.xlsx")
    output_sheet = output["data"]
    highlighted_cells = {
        cell.coordinate
        for row in output_sheet.iter_rows()
        for cell in row
        if cell.fill.fgColor.rgb != "00000000"
    }
    assert highlighted_cells == {"B8", "C10", "E6"} and output.sheetnames == ["data", "report"]
    assert (output_sheet["A1"].value, output_sheet["A9"].value) == ("Clinic survey", "north")
    assert (output_sheet["D5"].data_type, output_sheet["F3"].value) == ("s", "missingindicator_x")
    assert output_sheet["B8"].value == pytest.approx(1, abs=0.2)
    assert output_sheet["C10"].value.year == 2024 and output_sheet["E6"].value in ("yes", "no")
    assert "It has 'empty', 'data'" in run_cli("impute", "in.xlsx", "--sheet", "dta")[2]


def test_indicator_is_zero_where_only_if_leaves_a_value_missing(run_cli):
    Path("in.csv").write_text("smoker,cigarettes\n" + "yes,10\nyes,12\nno,\n" * 5 + "yes,\n")
    output = run_cli("impute", "in.csv", "--only-if", "cigarettes:smoker=yes", "--add-indicator")[1]
    rows = list(csv.reader(io.StringIO(output)))
    assert rows[0][2] == "missingindicator_cigarettes" and rows[3] == ["no", "", "0"]
    assert rows[-1] in (["yes", str(count), "1"] for count in (10, 11, 12))


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_interrupted_write_preserves_the_existing_file(run_cli, monkeypatch, failure):
    Path("in.csv").write_text("a,b\n1,2\n,3\n2,4\n")

    def raise_failure(_):
        raise failure

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", raise_failure)
        assert run_cli("impute", "in.csv", "-o", "in.csv", "--overwrite")[0] != 0
    assert [path.read_text() for path in Path().iterdir()] == ["a,b\n1,2\n,3\n2,4\n"]
    assert run_cli("impute", "in.csv", "-o", "in.csv", "--overwrite")[0] == 0
    assert "\n," not in Path("in.csv").read_text()


def test_draws_use_the_mice_long_format_and_depend_on_the_target(run_cli):
    complete = generate_mixed_table(200)[["a", "skewed", "level"]]
    table = complete.assign(
        a=mask_at_random(complete["a"], 0.5), level=mask_at_random(complete["level"], 0.1, seed=2)
    )
    table.to_csv("in.csv", index=False)
    output = run_cli("impute", "in.csv", "--draws", "3", "--target", "skewed")[1]
    draws = pd.read_csv(io.StringIO(output)).set_index([".imp", ".id"])
    assert draws.index.tolist() == [(draw, row + 1) for draw in range(4) for row in range(200)]
    assert ",NA," in output
    assert draws.loc[0].isna().sum().tolist() == table.isna().sum().tolist()
    assert draws.loc[1:].notna().all(axis=None)
    assert np.corrcoef(draws.loc[2, "a"], complete["a"])[0, 1] > 0.93
    assert not draws.loc[1].equals(draws.loc[2])
