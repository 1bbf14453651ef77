"""Excel and ODS workbooks: typed cells, formulas, sheet selection and size limits."""

import datetime as dt
import zipfile
from pathlib import Path

import openpyxl
import pytest
import xlsxwriter
import xlwt

import kernfill as kf

ROWS = [["x", "y"], *([k + 0.5, None if k == 3 else 2 * k] for k in range(12))]


def write_xlsx(*sheets, cells=()):
    workbook = openpyxl.Workbook()
    for sheet_index, rows in enumerate(sheets):
        sheet = workbook.create_sheet(f"s{sheet_index}") if sheet_index else workbook.active
        for row in rows:
            sheet.append(row)
    for address, value in dict(cells).items():
        workbook.active[address] = value
        workbook.active[address].font = openpyxl.styles.Font(bold=True)
    workbook.save("in.xlsx")
    return "in.xlsx"


def write_ods(*rows):
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = "".join(
        f'<table:table-row table:number-rows-repeated="{count}">{cells}</table:table-row>'
        for count, cells in rows
    )
    with zipfile.ZipFile("in.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="s">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return "in.ods"


def format_ods_cell(value=None, **counts):
    count_attributes = "".join(
        f' table:number-{k.replace("_", "-")}="{n}"' for k, n in counts.items()
    )
    if isinstance(value, str):
        content = f"<text:p>{value}</text:p></table:table-cell>"
        return f'<table:table-cell{count_attributes} office:value-type="string">{content}'
    value_attributes = "" if value is None else f' office:value-type="float" office:value="{value}"'
    return f"<table:table-cell{count_attributes}{value_attributes}/>"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("decimal", [None, ","])
def test_typed_cells_ignore_the_decimal_option(decimal):
    rows = [["kg", "price", "both"], [1.125, "2,50", 1.125], ["NA", "3,10", "2,5"], [2.375, 4, 3]]
    assert kf.read_table(write_xlsx(rows), decimal=decimal).rows() == [
        (1.125, 2.5, 1.125),
        (None, 3.1, 2.5),
        (2.375, 4, 3),
    ]


def test_ambiguous_text_error_names_the_cell():
    with pytest.raises(ValueError, match="--decimal"):
        kf.read_table(write_xlsx([["kg"], ["1,125"], ["1,200"]]))
    path = write_xlsx([["kg"], [1.125], ["1,200"]])
    with pytest.raises(ValueError, match=r"A3.*--decimal"):
        kf.read_table(path)
    assert kf.read_table(path, decimal=",")["kg"].to_list() == [1.125, 1.2]
    assert kf.read_table(path, decimal=".")["kg"].to_list() == [1.125, 1200]


@pytest.mark.parametrize("sheets, cells", [([ROWS, ROWS], {}), ([ROWS], {"A1": "x"})])
def test_lossy_overwrite_is_rejected(run_cli, sheets, cells):
    original = Path(write_xlsx(*sheets, cells=cells)).read_bytes()
    status, _, messages = run_cli("impute", "in.xlsx", "-o", "in.xlsx", "--overwrite")
    assert status == 1 and "would lose" in messages and Path("in.xlsx").read_bytes() == original
    assert "--overwrite" not in run_cli("impute", "in.xlsx", "-o", "in.xlsx")[2]
    assert run_cli("impute", "in.xlsx", "-o", "new.xlsx")[0] == 0


def test_formulas_require_stored_results():
    def write_formula_file(*result):
        with xlsxwriter.Workbook("in.xlsx") as workbook:
            sheet = workbook.add_worksheet()
            sheet.write_column(0, 0, ["x", 1, 2])
            sheet.write_formula(3, 0, "=1+2", None, *result)
        return "in.xlsx"

    with pytest.raises(ValueError, match=r"B5.*recalculate"):
        kf.read_table(write_xlsx(ROWS, cells={"B5": "=1+2"}))
    with pytest.raises(ValueError, match=r"A4.*recalculate"):
        kf.read_table(write_formula_file())
    assert kf.read_table(write_formula_file(3))["x"].to_list() == [1, 2, 3]


def test_annotation_column_passes_through_unchanged(run_cli):
    assert kf.read_table(write_xlsx(ROWS, cells={"E3": "checked"})).columns == ["x", "y"]
    assert run_cli("impute", "in.xlsx", "-o", "out.xlsx")[0] == 0
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [c.value for c in sheet["E"] if c.value] == ["checked"] and sheet["B5"].value
    assert run_cli("impute", "in.xlsx")[1].count("checked") == 1


def test_missing_duration_is_imputed_as_a_duration(run_cli):
    write_xlsx([["took", "x"], *([y and dt.timedelta(hours=3 * y), x] for x, y in ROWS[2:])])
    assert run_cli("impute", "in.xlsx", "-o", "out.xlsx")[0] == 0
    imputed = openpyxl.load_workbook("out.xlsx").active["A4"].value
    assert dt.timedelta(hours=6) < imputed < dt.timedelta(hours=40)


def test_cover_sheets_are_skipped_and_an_ambiguous_sheet_is_an_error():
    for cover in ([["Survey"], ["By Ann"]], [["Rates"], [], ["Updated", "May"], ["By", "Ann"]]):
        assert kf.read_table(write_xlsx(cover, ROWS)).columns == ["x", "y"]
    path = write_xlsx([["name", "meaning"], ["x", "length"], ["y", "width"]], ROWS)
    with pytest.raises(ValueError, match=r"'Sheet', 's1'.*--sheet"):
        kf.read_table(path)
    assert kf.read_table(path, sheet="s1").columns == ["x", "y"]


def test_distant_blank_cell_is_ignored_and_distant_value_is_rejected():
    assert kf.read_table(write_xlsx(ROWS, cells={"BI1048576": None})).shape == (12, 2)
    with pytest.raises(ValueError, match="reaches cell BI1048576"):
        kf.read_table(write_xlsx(ROWS, cells={"BI1048576": 1}))


def write_xls(sheet_count, distant_cell=None, distant_value=1):
    workbook = xlwt.Workbook()
    for sheet_index in range(sheet_count):
        sheet = workbook.add_sheet(f"s{sheet_index}")
        for row_index, row in enumerate(ROWS):
            for column_index, value in enumerate(row):
                sheet.write(row_index, column_index, value)
        if distant_cell:
            sheet.write(*distant_cell, distant_value)
    workbook.save("in.xls")
    return "in.xls"


@pytest.mark.parametrize(
    "distant_cell, address", [((65535, 255), "IV65536"), ((29999, 99), "CV30000")]
)
def test_distant_xls_cells_are_rejected_before_loading(distant_cell, address, monkeypatch):
    monkeypatch.delattr("kernfill.io.reading.workbooks.CalamineWorkbook")
    with pytest.raises(ValueError, match=f"reaches cell {address}"):
        kf.read_table(write_xls(5, distant_cell))


def test_xls_is_read_unless_it_is_truncated():
    expected = kf.read_table(write_xlsx(ROWS))
    assert kf.read_table(write_xls(5)).equals(expected)
    assert kf.read_table(write_xls(5, (29999, 99), distant_value=None)).equals(expected)
    Path("in.xls").write_bytes(Path("in.xls").read_bytes()[:1500])
    with pytest.raises(ValueError, match="damaged workbook"):
        kf.read_table("in.xls")


def test_ods_merged_and_repeated_cells_are_expanded_within_the_limit():
    table = [
        (1, format_ods_cell("a") + format_ods_cell("b")),
        (1, format_ods_cell("n", rows_spanned=2) + format_ods_cell(1.125)),
        (1, "<table:covered-table-cell/>" + format_ods_cell(3)),
        (1_000_000, format_ods_cell(columns_repeated=1024)),
    ]
    assert kf.read_table(write_ods(*table)).rows() == [("n", 1.125), ("n", 3)]
    with pytest.raises(ValueError, match="reaches cell CB1000004"):
        kf.read_table(
            write_ods(*table, (1, format_ods_cell(columns_repeated=79) + format_ods_cell(1)))
        )


def test_repeated_text_is_rejected_before_it_is_copied():
    with pytest.raises(ValueError, match="more text than the limit"):
        kf.read_table(write_ods((100_000, format_ods_cell("x" * 30_000))))
    with xlsxwriter.Workbook("in.xlsx") as workbook:
        workbook.add_worksheet().write_column(0, 0, ["x" * 30_000] * 10_000)
    with pytest.raises(ValueError, match="more text than the limit"):
        kf.read_table("in.xlsx")
