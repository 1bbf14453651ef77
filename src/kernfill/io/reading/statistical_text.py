"""Decode the text of SPSS, Stata and SAS files whose encoding is not stored or is overridden.

Such a file is read as Latin-1, which maps each byte to one character, and its strings are decoded
afterwards. Encodings thus have the same names, and the same detection, as for text files.
"""

import codecs
import io
import re
from collections.abc import Callable
from typing import IO, Any

import polars as pl

from kernfill.io.reading import decoding

RAW_ENCODING = "ISO-8859-1"
_ENCODING_NOT_STORED = {"dta": rb"[\x68-\x73]|<stata_dta><header><release>117", "xport": rb""}
_HEAD_BYTES = 64
# Stata's label limit. A shorter string that ends in byte E9, such as "café", is not truncated.
_MIN_LABEL_BYTES = 80
# Truncating a label or a string to a byte limit may split its last character.
_SPLIT_UTF8_CHARACTER = re.compile(
    rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z"
)


def stores_encoding(file_format: str, stream: IO[bytes]) -> bool:
    """Return False for Stata formats up to 117 and for SAS transport files."""
    stream.seek(0)
    pattern = _ENCODING_NOT_STORED.get(file_format)
    return pattern is None or not re.match(pattern, stream.read(_HEAD_BYTES))


def sample_strings(content: Any) -> IO[bytes]:
    """Collect the bytes of the non-ASCII strings in `content`, read with `RAW_ENCODING`."""
    samples: dict[bytes, None] = {}

    def collect_sample(text: str) -> str:
        raw = text.encode(RAW_ENCODING)
        complete = _SPLIT_UTF8_CHARACTER.sub(b"", raw)
        samples[raw if complete.isascii() and len(raw) < _MIN_LABEL_BYTES else complete] = None
        return text

    _map_strings(content, collect_sample)
    return io.BytesIO(b"\n".join(samples) + b"\n")


def decode_strings(file_label: str, content: Any, encoding: str) -> Any:
    """Return a copy of `content`, which was read with `RAW_ENCODING`, decoded as `encoding`."""
    create_decoder = codecs.getincrementaldecoder(encoding)  # It drops a split last character.
    try:
        return _map_strings(content, lambda s: create_decoder().decode(s.encode(RAW_ENCODING)))
    except UnicodeError as error:
        raise decoding.build_encoding_error(file_label, encoding) from error


def _map_strings(content: Any, convert: Callable[[str], str]) -> Any:
    """Apply `convert` to each non-ASCII string in nested dicts, lists, tuples and series."""
    if isinstance(content, str):
        return content if content.isascii() else convert(content)
    if isinstance(content, dict):
        return dict(_map_strings(list(content.items()), convert))
    if isinstance(content, list | tuple):
        return type(content)(_map_strings(item, convert) for item in content)
    if not isinstance(content, pl.Series):
        return content
    cells = content.alias("")
    if cells.dtype == pl.String:
        texts = cells.filter(cells.str.contains(r"[^\x00-\x7f]")).unique(maintain_order=True)
        cells = cells.replace({text: convert(text) for text in texts})
    return cells.alias(_map_strings(content.name, convert))
