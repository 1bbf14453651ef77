"""Identify a file's format by its leading bytes, not its extension, and open its reader.

Readers other than that of delimited text are imported lazily.
"""

import re
import zlib
from typing import IO

from kernfill.io.reading.delimited import DelimitedSource
from kernfill.io.reading.source import ReadOptions, TableSource

_SIGNATURES = {
    "sav": rb"\$FL[23]",
    # The character table and then the tag, in lines of 80 characters
    "por": rb"(?s).{40,400}0[\r\n]*123456789.{100,260}"
    + rb"[\r\n]*".join(bytes([letter]) for letter in b"SPSSPORT"),
    "dta": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",  # before release 13: version and byte order
    "sas7bdat": rb"\0{12}\xc2\xea\x81\x60",
    "xport": rb"HEADER RECORD\*{7}LIB",
    # Leading comments match too: the JSON reader rejects them, where the text reader would misread.
    "jsonl": rb'(\xef\xbb\xbf)?\s*((#|//|```).*\n\s*)*\{[ \t]*("[^\n]*"[ \t]*:|\})',
}
_WORKBOOK_SIGNATURES = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"  # ZIP and OLE
_ARROW_SIGNATURES = b"ARROW1\0", b"\xff\xff\xff\xff"  # file and stream formats
_HEAD_BYTES = 4096


def open_source(file_label: str, stream: IO[bytes], options: ReadOptions) -> TableSource:
    """Open the reader for `stream`. A file with no known signature is read as delimited text."""
    stream.seek(0)
    head = stream.read(_HEAD_BYTES)
    if file_format := _match_signature(head):
        return _open_matched_source(file_label, stream, file_format, options)
    if head.startswith(_WORKBOOK_SIGNATURES):
        from kernfill.io.reading.workbooks import WorkbookSource

        return WorkbookSource(file_label, stream, options)
    if options.sheet is not None:
        raise ValueError(f"{file_label} is not a workbook, so it has no sheets. Drop --sheet.")
    # A text file may start with a column name such as PAR1 or PAR10.
    is_parquet = head[:4] == b"PAR1" and not head[4:5].isalnum() and head[4:5] not in b',;\t|_ "'
    if is_parquet or head.startswith(_ARROW_SIGNATURES):
        from kernfill.io.reading.columnar import ColumnarSource

        if options != ReadOptions():
            raise ValueError(
                f"{file_label} has a schema, so its rows need no options. Drop those for text "
                "files."
            )
        return ColumnarSource(file_label, stream, is_parquet)
    return DelimitedSource(file_label, stream, options)


def _match_signature(head: bytes) -> str | None:
    """Return the key of `_SIGNATURES` that `head` matches. Only JSON Lines may be gzipped."""
    if head.startswith(b"\x1f\x8b"):
        try:
            text = zlib.decompressobj(wbits=31).decompress(head, _HEAD_BYTES)
        except zlib.error:
            return None
        return "jsonl" if re.match(_SIGNATURES["jsonl"], text) else None
    return next((name for name, pattern in _SIGNATURES.items() if re.match(pattern, head)), None)


def _open_matched_source(
    file_label: str, stream: IO[bytes], file_format: str, options: ReadOptions
) -> TableSource:
    encoding = None if file_format in ("jsonl", "por") else options.encoding
    if options != ReadOptions(encoding=encoding):
        raise ValueError(
            f"{file_label} names its columns, so its rows need no options. Drop those for text "
            "files."
        )
    if file_format == "jsonl":
        from kernfill.io.reading.json_lines import JsonLinesSource

        return JsonLinesSource(file_label, stream)
    from kernfill.io.reading.statistical import StatisticalSource

    return StatisticalSource(file_label, stream, file_format, encoding)
