"""Check the size of an .xls workbook's sheets before it is loaded.

The reader allocates every sheet as a dense rectangle when it opens the file, and aborts the process
if memory runs out. Record types are those of [MS-XLS] section 2.3.
"""

import struct
from collections.abc import Iterator
from typing import IO

import olefile

from kernfill.io.reading.workbook_scan import SheetScan

_BOF, _EOF, _FILE_PASS, _MUL_RK = 0x0809, 0x000A, 0x002F, 0x00BD
# Formula, RString, LabelSst, Number, Label, BoolErr and Rk: each starts with its row and column.
_CELL_RECORDS = frozenset({0x0006, 0x00D6, 0x00FD, 0x0203, 0x0204, 0x0205, 0x027E, _MUL_RK})
_UINT16_PAIR = struct.Struct("<HH")
_RK_BYTES = 6  # per cell of a MulRk record, and also the record's fixed overhead


def check_xls_size(file_label: str, stream: IO[bytes]) -> None:
    """Raise ValueError if the sheets together span more empty cells than a workbook may hold."""
    empty_count = 0
    for height, width, cell_count in _iter_sheet_sizes(_read_records(stream)):
        SheetScan(file_label).extend_to(height, width, empty_count - cell_count)
        empty_count += max(0, height * width - cell_count)


def _read_records(stream: IO[bytes]) -> bytes:
    """Read the workbook stream, or b"" for another OLE file, such as an encrypted .xlsx."""
    with olefile.OleFileIO(stream) as container:
        names = [name for name in ("Workbook", "Book") if container.exists(name)]
        return container.openstream(names[0]).read() if names else b""


def _iter_sheet_sizes(records: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the height, the width and the nonempty cell count of each sheet."""
    offset = depth = height = width = cell_count = 0
    while offset + _UINT16_PAIR.size <= len(records):
        record_type, length = _UINT16_PAIR.unpack_from(records, offset)
        start = offset + _UINT16_PAIR.size
        offset = start + length
        if record_type == _FILE_PASS:  # The records are encrypted, which the reader reports.
            return
        if record_type in _CELL_RECORDS and start + _UINT16_PAIR.size <= len(records):
            row, column = _UINT16_PAIR.unpack_from(records, start)
            count = length // _RK_BYTES - 1 if record_type == _MUL_RK else 1
            height, width = max(height, row + 1), max(width, column + count)
            cell_count += count
        depth += (record_type == _BOF) - (record_type == _EOF)  # A chart nests in its sheet.
        if record_type == _EOF and depth <= 0:
            yield height, width, cell_count
            depth = height = width = cell_count = 0
    yield height, width, cell_count
