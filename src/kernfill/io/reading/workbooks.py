"""Read one sheet of an Excel or ODS workbook."""

import datetime as dt
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, PasswordError, SheetVisibleEnum
from xlsxwriter.utility import xl_rowcol_to_cell

from kernfill.io.column_format import DEFAULT_MISSING_TOKENS, build_number_pattern
from kernfill.io.reading.layout import HEAD_ROWS, detect_layout
from kernfill.io.reading.source import RawBatch, ReadOptions, TableSource
from kernfill.io.reading.workbook_scan import SheetScan, WorkbookScan

_CORRUPTION_ERRORS = (CalamineError, zipfile.BadZipFile, zlib.error, ParseError, ExpatError)
_MIN_LIST_ROWS = 20  # A text-only sheet with this many rows is a list, not a cover sheet.


class _Sheet(NamedTuple):
    name: str
    values: list[list[Any]]  # from A1, with "" for an empty cell
    scan: SheetScan


class WorkbookSource(TableSource):
    """Converts typed cells to a canonical text form that parses back to the same value.

    Text cells go through the same type inference as those of a text file.
    """

    separator = ""  # gives no evidence on the meaning of the comma in text such as 1,125

    def __init__(self, file_label: str, stream: IO[bytes], options: ReadOptions) -> None:
        self.file_label = file_label
        try:
            reader = _WorkbookReader(file_label, stream)
            self.sheet_name, self.values, self.scan = reader.select_sheet(options.sheet)
        except PasswordError:
            raise ValueError(f"{file_label} has a password. Save a copy without one.") from None
        except (*_CORRUPTION_ERRORS, EOFError, OSError, KeyError) as error:
            raise ValueError(
                f"{file_label} is a truncated or damaged workbook, or another type of archive. "
                "Save it again."
            ) from error
        self.sheet_count = len(reader.sheet_names)
        self._workbook_scan = reader.scan
        skipped_rows = options.resolve_skip_rows(len(self.values))
        head = [[_format_cell(cell) or "" for cell in row] for row in self.values[:HEAD_ROWS]]
        self.layout = layout = detect_layout(file_label, head, skipped_rows, options.header)
        self.column_names, self.unnamed_columns = layout.column_names, layout.unnamed_columns
        self.data_row_indices = [
            k for k in range(layout.start_row, len(self.values)) if k not in skipped_rows
        ]
        self._expand_merged_cells()
        self.passthrough_columns = frozenset(self._iter_annotation_columns())
        self._reject_uncalculated_formulas({layout.header_row, *self.data_row_indices})
        names = self.column_names
        self.cells = pl.DataFrame(
            {name: self._read_column(k, options.decimal) for k, name in enumerate(names)}
        )
        self.size = 8 * len(self.values) * len(self.column_names)
        sheet_note = f"sheet {self.sheet_name!r}"
        if self.sheet_count > 1:
            sheet_note += f" of {self.sheet_count} (--sheet picks another)"
        self.notes = [sheet_note, *layout.list_notes()]

    def iter_batches(self) -> Iterator[RawBatch]:
        self.empty_row_count = 0
        yield self._drop_empty_rows(self.cells, np.array(self.data_row_indices, np.intp))

    def describe_overwrite_loss(self, output_format: str | None) -> str:
        if self.sheet_count > 1:
            return "its other sheets"
        scan = self._workbook_scan
        if output_format == "xlsx" and scan and scan.has_only_values(self.sheet_name):
            return ""
        return "its formulas and formats"

    def _expand_merged_cells(self) -> None:
        for (top, left), (bottom, right) in self.scan.merged_ranges:
            if self.layout.start_row <= top < len(self.values) and left < len(self.values[top]):
                for row in self.values[top : bottom + 1]:
                    row[left : right + 1] = [self.values[top][left]] * len(row[left : right + 1])

    def _iter_annotation_columns(self) -> Iterator[str]:
        """Yield unnamed outer columns that are mostly empty or lie beyond an empty column."""
        # A subheading in a skipped row below the header names its column too.
        rows = self.data_row_indices
        subheadings = self.values[self.layout.start_row : rows[0]] if rows else []
        named_indices = [
            k
            for k, name in enumerate(self.column_names)
            if name not in self.unnamed_columns or any(row[k] != "" for row in subheadings)
        ]
        if not named_indices:
            return
        right_indices = range(named_indices[-1] + 1, len(self.column_names))
        for outer_indices in (right_indices, reversed(range(named_indices[0]))):
            is_separated = False
            for k in outer_indices:
                nonempty_count = sum(self.values[row][k] != "" for row in rows)
                is_separated |= not nonempty_count
                if nonempty_count and (is_separated or nonempty_count < len(rows) / 2):
                    yield self.column_names[k]

    def _reject_uncalculated_formulas(self, rows: set[int | None]) -> None:
        named_indices = {
            k for k, name in enumerate(self.column_names) if name not in self.passthrough_columns
        }
        for row, column in self.scan.uncalculated_cells:
            if column in named_indices and (row in rows or row >= len(self.values)):
                raise ValueError(
                    f"The formula in {xl_rowcol_to_cell(row, column)} of {self.file_label} has no "
                    "stored result. Open the workbook in a spreadsheet, recalculate it and save it."
                )

    def _read_column(self, column: int, decimal: str | None) -> pl.Series:
        cells = [self.values[row][column] for row in self.data_row_indices]
        cell_types = set(map(type, cells))
        if dt.timedelta in cell_types and all(map(_is_duration_or_missing, cells)):
            return pl.Series(list(map(_to_duration, cells)), dtype=pl.Duration("us"))
        text = pl.Series(list(map(_format_cell, cells)), dtype=pl.String)
        if not any(isinstance(cell, float) and not cell.is_integer() for cell in cells):
            return text
        self.decimal_point_columns |= {self.column_names[column]}
        typed_mask = pl.Series([not isinstance(cell, str) for cell in cells])
        return self._normalize_decimal_marks(text, typed_mask, column, decimal)

    def _normalize_decimal_marks(
        self, text: pl.Series, typed_mask: pl.Series, column: int, decimal: str | None
    ) -> pl.Series:
        """Convert numbers entered as text to the decimal point that the typed cells use."""
        text_cells = text.set(typed_mask, None).str.strip_chars()
        point_mask, comma_mask = (
            text_cells.str.contains(build_number_pattern(mark)).fill_null(False) for mark in ".,"
        )
        if decimal is None and point_mask.sum() == comma_mask.sum():
            ambiguous_indices = (point_mask & comma_mask & text_cells.str.contains(",")).arg_true()
            if len(ambiguous_indices):
                index = ambiguous_indices[0]
                address = xl_rowcol_to_cell(self.data_row_indices[index], column)
                raise ValueError(
                    f"The text {text_cells[index]!r} in {address} could have decimals or "
                    "thousands. Name the decimal mark with --decimal . or --decimal ,"
                )
        if decimal == "," or (decimal is None and comma_mask.sum() > point_mask.sum()):
            return text.str.replace_many([".", ","], ["", "."]).zip_with(comma_mask, text)
        return text


def _format_cell(cell: Any) -> str | None:
    if isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53:
        return str(int(cell))
    if isinstance(cell, dt.timedelta):
        hours, remainder = divmod(abs(cell), dt.timedelta(hours=1))
        sign = "-" if cell.days < 0 else ""
        return f"{sign}{hours}{str(remainder)[1:]}"
    return str(cell) or None


def _is_duration_or_missing(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip().lower() in ("", *DEFAULT_MISSING_TOKENS)
    return isinstance(cell, dt.timedelta | dt.time)


def _to_duration(cell: Any) -> dt.timedelta | None:
    if isinstance(cell, dt.time):
        return dt.datetime.combine(dt.date.min, cell) - dt.datetime.min
    return None if isinstance(cell, str) else cell


class _WorkbookReader:
    def __init__(self, file_label: str, stream: IO[bytes]) -> None:
        stream.seek(0)
        is_zipped = stream.read(2) == b"PK"
        self.scan = WorkbookScan(file_label, zipfile.ZipFile(stream)) if is_zipped else None
        if not is_zipped:
            from kernfill.io.reading.xls_scan import check_xls_size

            check_xls_size(file_label, stream)
        stream.seek(0)
        self.file_label = file_label
        self.workbook = CalamineWorkbook.from_filelike(stream)
        self.sheet_names = self.workbook.sheet_names

    def _load_sheet(self, name: str) -> _Sheet:
        scan = self.scan.scan_sheet(name) if self.scan else SheetScan(self.file_label)
        is_excel = not (self.scan and self.scan.is_ods)
        sheet = self.workbook.get_sheet_by_name(name, load_merged_cells=is_excel)
        bottom, right = sheet.end or (0, 0)
        scan.extend_to(bottom + 1, right + 1)
        if is_excel:
            scan.merged_ranges += sheet.merged_cell_ranges
        values: list[list[Any]] = sheet.to_python(skip_empty_area=False)
        while values and not _count_nonempty(values[-1]):
            values.pop()
        return _Sheet(name, values, scan)

    def select_sheet(self, requested: str | None) -> _Sheet:
        """Load the `requested` sheet, or else the first visible one that is not a cover sheet."""
        sheet_list = ", ".join(map(repr, self.sheet_names))
        if requested in self.sheet_names:
            return self._load_sheet(requested)
        if requested is not None:
            if requested.isdecimal() and 0 < int(requested) <= len(self.sheet_names):
                return self._load_sheet(self.sheet_names[int(requested) - 1])
            raise ValueError(f"{self.file_label} has no sheet {requested!r}. It has {sheet_list}.")
        visible_names = [
            sheet.name
            for sheet in self.workbook.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        ] or self.sheet_names
        if len(visible_names) == 1:
            return self._load_sheet(visible_names[0])
        sheets = map(self._load_sheet, visible_names)
        tables = (sheet for sheet in sheets if not _is_cover_sheet(sheet.values))
        first_table = next(tables, None)
        if first_table is None:
            nonempty_sheets = [s for s in map(self._load_sheet, visible_names) if s.values]
            first_table = (nonempty_sheets or [self._load_sheet(self.sheet_names[0])])[0]
            tables = (s for s in nonempty_sheets[1:])
        # A text-only table may be a data dictionary, unless it is the longest table.
        if _has_numbers(first_table.values) or not any(
            len(later_sheet.values) > len(first_table.values) and not _is_report_sheet(later_sheet)
            for later_sheet in tables
        ):
            return first_table
        raise ValueError(
            f"It is not clear which sheet of {self.file_label} holds the data. It has "
            f"{sheet_list}. Name one with --sheet."
        )


def _count_nonempty(row: Sequence[Any]) -> int:
    return len(row) - row.count("")


def _has_numbers(values: Sequence[Sequence[Any]]) -> bool:
    """Check whether some column is mostly numbers or dates, typed or entered as text."""
    for column in zip(*values[:HEAD_ROWS], strict=True):
        cells = [str(cell) for cell in column if cell != ""]
        number_count = sum(bool(re.fullmatch(r"-?\d[-\d.,: e]*", cell)) for cell in cells)
        if number_count >= max(3, len(cells) / 2):
            return True
    return False


def _is_cover_sheet(values: Sequence[Sequence[Any]]) -> bool:
    """Check whether a sheet has at most a title and a few lines of text."""
    widths = [width for width in map(_count_nonempty, values[:HEAD_ROWS]) if width]
    if len(widths) < 2:
        return True
    is_narrow = widths[0] == 1 and max(widths) <= 2
    return is_narrow and len(widths) < _MIN_LIST_ROWS and not _has_numbers(values)


def _is_report_sheet(sheet: _Sheet) -> bool:
    """Check whether `sheet` is the imputation report that kernfill adds to a workbook."""
    return sheet.values[0][:3] == ["column", "kind", "gaps"]
