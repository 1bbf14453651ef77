"""Write a new Excel workbook, with imputed cells highlighted and the report on a second sheet."""

import contextlib
import datetime as dt
import math
import re
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from tempfile import TemporaryDirectory
from typing import IO, Any

import polars as pl
import xlsxwriter

from kernfill.io.reading.source import RawBatch
from kernfill.io.reading.table_file import TableFile
from kernfill.io.reading.workbooks import WorkbookSource
from kernfill.io.writing.base import ColumnMapping, ColumnUpdates, TableWriter, insert_empty_rows
from kernfill.tabular.results import ResultTable

MAX_SHEET_ROWS = 1_048_576
_NUMBER_FORMATS = {
    dt.datetime: "yyyy-mm-dd hh:mm:ss",
    dt.date: "yyyy-mm-dd",
    dt.time: "hh:mm:ss",
    dt.timedelta: "[h]:mm:ss",
}


class _FullPrecisionFloat(float):
    """A float that formats with up to 17 significant digits, where XlsxWriter would use 16."""

    def __format__(self, _: str) -> str:
        return repr(float(self)).removesuffix(".0")


def _cast_for_export(column: pl.Series) -> pl.Series:
    """Cast `column` so that conversion to Python objects neither loses nor adds digits."""
    if column.dtype == pl.Float32:
        return column.cast(pl.String).cast(pl.Float64)
    has_nanoseconds = column.dtype == pl.Time or getattr(column.dtype, "time_unit", "") == "ns"
    if has_nanoseconds and (column.to_physical() % 1000 != 0).any():
        return column.dt.to_string("iso")
    return column


def _to_cell_value(value: Any) -> Any:
    """Convert `value` to a workbook cell type, or to text if that type would alter it."""
    if isinstance(value, bool | str):
        return value
    if isinstance(value, float):
        return _FullPrecisionFloat(value) if math.isfinite(value) else str(value)
    if isinstance(value, int | Decimal):
        digits = f"{Decimal(value):f}"
        significant_digits = re.sub(r"\D", "", digits).strip("0")
        is_representable = -(10**15) < value < 10**15 and len(significant_digits) <= 15
        return _FullPrecisionFloat(value) if is_representable else digits
    if isinstance(value, dt.timedelta):
        return value
    if isinstance(value, dt.date | dt.time):
        # Spreadsheets disagree on dates before March 1900, and store no time zone or microseconds.
        is_before_march_1900 = isinstance(value, dt.date) and (value.year, value.month) < (1900, 3)
        time_zone = getattr(value, "tzinfo", None)
        submilliseconds = getattr(value, "microsecond", 0) % 1000
        return value.isoformat() if is_before_march_1900 or time_zone or submilliseconds else value
    return str(value)


def _group_by_row(updates: ColumnUpdates, names: Sequence[str]) -> dict[int, dict[int, Any]]:
    """Map each updated row to its imputed values, keyed by their column's index in `names`."""
    imputed_by_row: dict[int, dict[int, Any]] = {}
    for name, (rows, values) in updates.items():
        column = names.index(name)
        for row, value in zip(rows.tolist(), values.to_list(), strict=True):
            imputed_by_row.setdefault(row, {})[column] = value
    return imputed_by_row


class WorkbookWriter(TableWriter):
    def __init__(
        self, stream: IO[bytes], table: TableFile, exit_stack: contextlib.ExitStack
    ) -> None:
        super().__init__(stream, table)
        # After an error a sheet's file is still open, and Windows cannot delete it. Ignore that
        # cleanup error, so that the original one is reported.
        directory = exit_stack.enter_context(TemporaryDirectory(ignore_cleanup_errors=True))
        self.workbook = xlsxwriter.Workbook(stream, {"constant_memory": True, "tmpdir": directory})
        name = table.source.sheet_name if isinstance(table.source, WorkbookSource) else "table"
        self.sheet = self.workbook.add_worksheet(name[:31])
        self.sheet.set_column(0, min(len(table.source.column_names), 16383), 14)
        self.styles: dict[tuple[Any, bool], Any] = {}
        self.next_row = 0

    def write(
        self, columns: ColumnMapping, highlighted_cells: Mapping[int, Collection[int]] | None = None
    ) -> None:
        frame = pl.DataFrame(columns)
        frame = pl.DataFrame({column.name: _cast_for_export(column.alias("")) for column in frame})
        if not self.next_row:
            self._append_row(frame.columns)
        for row_index, row in enumerate(frame.iter_rows()):
            self._append_row(row, (highlighted_cells or {}).get(row_index, ()))

    def rewrite_batch(
        self,
        batch: RawBatch,
        typed_frame: pl.DataFrame,
        updates: ColumnUpdates,
        indicators: Mapping[str, Any],
    ) -> None:
        if isinstance(source := self.table.source, WorkbookSource):
            self._copy_sheet(source, batch, updates, indicators)
            return
        imputed_by_row = _group_by_row(updates, self.table.column_names)
        row_indices = self.compute_row_indices(batch)
        columns = self.convert_batch(batch, typed_frame, updates) | dict(indicators)
        highlighted_cells = {
            k: imputed_by_row[i] for k, i in enumerate(row_indices) if i in imputed_by_row
        }
        self.write(insert_empty_rows(columns, row_indices), highlighted_cells)
        if totals_rows := self.get_totals_rows(indicators):
            self.write(totals_rows)

    def _copy_sheet(
        self,
        source: WorkbookSource,
        batch: RawBatch,
        updates: ColumnUpdates,
        indicators: Mapping[str, Any],
    ) -> None:
        """Write all rows of the source's sheet, applying `updates` and appending `indicators`."""
        names = source.column_names
        imputed_by_row = _group_by_row(updates, names)
        batch_indices = {row: row_index for row_index, row in enumerate(batch.row_indices.tolist())}
        for row, cells in enumerate(source.values):
            imputed_cells = imputed_by_row.get(batch_indices.get(row, -1), {})
            cells = [
                self._format_boolean(names[k], imputed_cells[k]) if k in imputed_cells else cell
                for k, cell in enumerate(cells)
            ]
            if row in batch_indices:
                cells += [mask[batch_indices[row]].item() for mask in indicators.values()]
            elif row == source.layout.header_row:
                cells += indicators.keys()
            self._append_row(cells, imputed_cells)

    def _format_boolean(self, name: str, value: Any) -> Any:
        """Format an imputed boolean with the labels of column `name`, such as "yes" and "no"."""
        column_format = self.table.column_formats.get(name)
        if not (column_format and isinstance(value, bool)):
            return value
        label = column_format.boolean_tokens[value]
        return value if label in ("True", "False") else label

    def _append_row(self, cells: Sequence[Any], highlighted_columns: Collection[int] = ()) -> None:
        for column, value in enumerate(cells):
            if value is None or value == "" or (isinstance(value, float) and math.isnan(value)):
                continue
            value = _to_cell_value(value)
            if isinstance(value, bool):
                write_cell = self.sheet.write_boolean
            elif isinstance(value, float):
                write_cell = self.sheet.write_number
            elif isinstance(value, str):  # Never as a formula or a link.
                write_cell = self._write_text
            else:
                write_cell = self.sheet.write_datetime
            style = self._get_style(type(value), column in highlighted_columns)
            error_code = write_cell(self.next_row, column, value, style)
            if error_code:
                raise ValueError(
                    f"Row {self.next_row + 1}, column {column + 1} exceeds the workbook limits of "
                    f"{MAX_SHEET_ROWS:,} rows, 16,384 columns and 32,767 characters per cell. "
                    "Write to .csv or .parquet."
                )
        self.next_row += 1

    def _write_text(self, row: int, column: int, text: str, style: Any) -> int:
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would treat it as XML.
            return int(self.sheet.write_rich_string(row, column, text[0], text[1], text[2:], style))
        return int(self.sheet.write_string(row, column, text, style))

    def _get_style(self, value_type: type, is_highlighted: bool) -> Any:
        key = _NUMBER_FORMATS.get(value_type, "General"), is_highlighted
        if key not in self.styles:
            self.styles[key] = self.workbook.add_format(
                {"num_format": key[0]} | ({"bg_color": "#FFEB9C"} if is_highlighted else {})
            )
        return self.styles[key]

    def finish_output(self, report: ResultTable | None) -> None:
        if report is not None:
            name = "report 2" if self.sheet.name.lower() == "report" else "report"
            self.sheet, self.next_row = self.workbook.add_worksheet(name), 0
            self.sheet.set_column(0, len(report.columns), 16)
            self._append_row(report.columns)
            for row in report:
                self._append_row(list(row.values()))
            self._append_row([])
            for line in self.table.build_summary():
                self._append_row([line])
        try:
            self.workbook.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None
