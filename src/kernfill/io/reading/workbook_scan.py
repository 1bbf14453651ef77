"""Scan a workbook's XML before loading it.

calamine allocates each sheet as a dense rectangle and copies repeated text, so a tiny file can
require gigabytes. It also does not report formulas, formatting, or merged cells in ODS.
"""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from xml.etree import ElementTree
from xml.parsers import expat

from xlsxwriter.utility import xl_cell_to_rowcol, xl_rowcol_to_cell

from kernfill.io import size_limits

CellAddress = tuple[int, int]  # 0-based (row, column)

_NONEMPTY_CELL = re.compile(rb'<(?:\w+:)?c\s[^>]*?\br=["\']([A-Z]{1,3})(\d{1,7})[^>]*(?<!/)>(?!</)')
_CELL_WITHOUT_ADDRESS = re.compile(rb"<(?:\w+:)?c(?![^>]*\sr=)[\s>/]")
_ADDRESS = re.compile(rb'\br="([A-Z]+\d+)')
_ROW = re.compile(rb'<(?:\w+:)?row\b(?:[^>]*?\sr=["\'](\d{1,7}))?')
_SHARED_STRING_INDEX = re.compile(rb't=["\']s["\'][^>]*>\s*<(?:\w+:)?v>(\d{1,10})')
_ANY_FORMULA = re.compile(rb"<(?:\w+:)?f[\s>/]")
_FORMULA = re.compile(
    rb"<(?:\w+:)?c\s([^>]*)>\s*<(?:\w+:)?f\b(?:[^>]*/>|[^>]*>[^<]*<[^>]*>)\s*"
    rb"(?:<(?:\w+:)?v\b[^>/]*>([^<]*))?"
)
_FORMATTING = re.compile(
    rb'\ss="[1-9]|<(?:\w+:)?(?:col|pane|mergeCell|hyperlink|autoFilter|conditionalFormatting'
    rb"|dataValidation|sheetProtection)\b|\s(?:hidden|customHeight)="
)
_STANDARD_PART = re.compile(
    r"\[Content_Types].xml|.*/|_rels/.*|docProps/(app|core).xml"
    r"|xl/(workbook.xml|styles.xml|sharedStrings.xml|theme/.*|_rels/.*|worksheets/[^/]*)"
)


@dataclass
class SheetScan:
    """One sheet's dimensions, text size, merged ranges and formulas without a stored result."""

    file_label: str
    height: int = 0
    width: int = 0
    text_bytes: int = 0
    uncalculated_cells: list[CellAddress] = field(default_factory=list)
    merged_ranges: list[tuple[CellAddress, CellAddress]] = field(default_factory=list)

    def extend_to(self, height: int, width: int, prior_cell_count: int = 0) -> None:
        """Grow the dimensions to at least `height` and `width`. Raise ValueError over a limit."""
        self.height, self.width = max(self.height, height), max(self.width, width)
        if prior_cell_count + self.height * self.width > size_limits.MAX_WORKBOOK_CELLS:
            corner = xl_rowcol_to_cell(self.height - 1, self.width - 1)
            raise ValueError(
                f"A sheet of {self.file_label} reaches cell {corner}, over the limit of "
                f"{size_limits.MAX_WORKBOOK_CELLS:,} cells. Clear the far cells, or save the sheet "
                "as CSV."
            )
        if self.text_bytes > size_limits.MAX_WORKBOOK_TEXT_BYTES:
            raise ValueError(
                f"{self.file_label} holds more text than the limit of "
                f"{size_limits.MAX_WORKBOOK_TEXT_BYTES >> 20} MB. Save the sheet as CSV."
            )


class WorkbookScan:
    """Scans a zipped workbook. ODS is scanned eagerly, since calamine loads all its sheets."""

    def __init__(self, file_label: str, archive: zipfile.ZipFile) -> None:
        self.file_label = file_label
        self.archive = archive
        parts = archive.infolist()
        size_limits.check_decompressed_size(
            file_label,
            sum(part.compress_size for part in parts),
            sum(part.file_size for part in parts),
            size_limits.MAX_WORKBOOK_BYTES,
        )
        self.part_names = archive.namelist()
        self.is_ods = "content.xml" in self.part_names
        self._ods_sheets = _OdsScanner(file_label, archive).sheets if self.is_ods else {}

    def scan_sheet(self, name: str) -> SheetScan:
        scan = self._ods_sheets.get(name, SheetScan(self.file_label))
        if "xl/workbook.xml" in self.part_names:
            self._scan_xlsx(self._find_sheet_part(name), scan)
        return scan

    def has_only_values(self, name: str) -> bool:
        """Check that the single-sheet workbook has no formulas, formatting or extra parts."""
        return all(map(_STANDARD_PART.fullmatch, self.part_names)) and not any(
            _FORMATTING.search(block) or _ANY_FORMULA.search(block)
            for block in self._iter_blocks(self._find_sheet_part(name), b"row>")
        )

    def _find_sheet_part(self, name: str) -> str:
        book, relationships = (
            ElementTree.fromstring(self.archive.read(part))
            for part in ("xl/workbook.xml", "xl/_rels/workbook.xml.rels")
        )
        targets = {element.get("Id"): element.get("Target", "") for element in relationships}
        sheets = {sheet.get("name"): sheet for sheet in book.iterfind(".//{*}sheet")}
        relationship = {key.rpartition("}")[2]: value for key, value in sheets[name].items()}["id"]
        part = str(PurePosixPath("/xl", targets[relationship].removeprefix("xl/")))[1:]
        return {part_name.lower(): part_name for part_name in self.part_names}[part.lower()]

    def _iter_blocks(self, part: str, end_tag: bytes) -> Iterator[bytes]:
        """Yield the archive member `part` in blocks, each split after an `end_tag`."""
        with self.archive.open(part) as stream:
            pending: list[bytes] = []
            while block := stream.read(2**22):
                split_index = max(block.rfind(b"/" + end_tag), block.rfind(b":" + end_tag))
                if split_index >= 0:
                    yield b"".join([*pending, block[: split_index + len(end_tag) + 1]])
                    pending, block = [], block[split_index + len(end_tag) + 1 :]
                pending.append(block)
            yield b"".join(pending)

    @cached_property
    def _shared_string_lengths(self) -> list[int]:
        parts = [part for part in self.part_names if part.lower() == "xl/sharedstrings.xml"]
        blocks = (block for part in parts for block in self._iter_blocks(part, b"si>"))
        return [len(item) for block in blocks for item in re.split(rb"[/:]si>", block)[:-1]]

    def _scan_xlsx(self, part: str, scan: SheetScan) -> None:
        # Some programs store 0 for each formula, and ask the spreadsheet to calculate on opening.
        has_placeholders = b"fullCalcOnLoad" in self.archive.read("xl/workbook.xml")
        zero_cells: list[CellAddress] = []
        lengths = self._shared_string_lengths
        max_text_bytes = max(lengths, default=0) * size_limits.MAX_WORKBOOK_CELLS
        may_exceed_limit = max_text_bytes > size_limits.MAX_WORKBOOK_TEXT_BYTES
        row = 0
        for block in self._iter_blocks(part, b"row>"):
            if may_exceed_limit:
                string_indices = map(int, _SHARED_STRING_INDEX.findall(block))
                scan.text_bytes += sum(lengths[k] for k in string_indices if k < len(lengths))
            if nonempty_cells := _NONEMPTY_CELL.findall(block):
                letters, rows = map(set, zip(*nonempty_cells, strict=True))
                last_column = max(letters, key=lambda text: (len(text), text)).decode()
                scan.extend_to(max(map(int, rows)), xl_cell_to_rowcol(f"{last_column}1")[1] + 1)
            # A cell without an address follows the one before it.
            if len(nonempty_cells) < block.count(b"c>") and _CELL_WITHOUT_ADDRESS.search(block):
                row_fragments = _ROW.split(block)
                for row_number, cells in zip(row_fragments[1::2], row_fragments[2::2], strict=True):
                    row = int(row_number or row + 1)
                    scan.extend_to(row, len(_CELL_WITHOUT_ADDRESS.findall(cells)))
            formulas = _FORMULA.findall(block) if _ANY_FORMULA.search(block) else []
            for attributes, result in formulas:
                has_placeholders &= result == b"0"
                lacks_result = not result and b't="str"' not in attributes
                if (lacks_result or has_placeholders) and (match := _ADDRESS.search(attributes)):
                    address = xl_cell_to_rowcol(match[1].decode())
                    (scan.uncalculated_cells if lacks_result else zero_cells).append(address)
        if has_placeholders:
            scan.uncalculated_cells += zero_cells


class _OdsScanner:
    """Streams the rows and cells of `content.xml`, each of which may have a repeat count."""

    def __init__(self, file_label: str, archive: zipfile.ZipFile) -> None:
        self.sheets: dict[str, SheetScan] = {}
        self.scan = SheetScan(file_label)
        self.prior_cell_count = self.row_index = self.column_index = 0
        self.row_repeats = self.cell_repeats = 0
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._handle_start_tag
        parser.CharacterDataHandler = self._handle_text
        with archive.open("content.xml") as stream:
            parser.ParseFile(stream)
        self.scan.extend_to(0, 0)

    def _handle_text(self, text: str) -> None:
        self.scan.text_bytes += len(text) * self.cell_repeats

    def _handle_start_tag(self, tag: str, attributes: dict[str, str]) -> None:
        def get_count(name: str) -> int:
            return int(attributes.get(f"table:number-{name}", 1))

        scan = self.scan
        if tag == "table:table":
            self.prior_cell_count += scan.height * scan.width
            self.scan = SheetScan(scan.file_label, text_bytes=scan.text_bytes)
            self.sheets[attributes.get("table:name", "")] = self.scan
            self.row_index = self.row_repeats = 0
        elif tag == "table:table-row":
            self.row_index += self.row_repeats
            self.row_repeats = get_count("rows-repeated")
            self.column_index = 0
        elif tag == "text:s":
            scan.text_bytes += int(attributes.get("text:c", 1)) * self.cell_repeats
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            row = self.row_index
            column = self.column_index
            column_repeats = get_count("columns-repeated")
            self.column_index += column_repeats
            self.cell_repeats = self.row_repeats * column_repeats
            self._handle_text(attributes.get("office:string-value", ""))
            if any(name.startswith("office:") or name == "table:formula" for name in attributes):
                scan.extend_to(row + self.row_repeats, self.column_index, self.prior_cell_count)
            if "table:formula" in attributes and not any("value" in name for name in attributes):
                scan.uncalculated_cells.append((row, column))
            end = row + get_count("rows-spanned") - 1, column + get_count("columns-spanned") - 1
            if end != (row, column):
                scan.merged_ranges.append(((row, column), end))
