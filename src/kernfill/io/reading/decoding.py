"""Decompress a text file, detect its encoding and transcode it to UTF-8."""

import codecs
import gzip
import re
import tempfile
import warnings
import zlib
from collections.abc import Iterator
from typing import IO

from kernfill.io.size_limits import check_decompressed_size
from kernfill.tabular.data_warnings import DataWarning

_BLOCK_BYTES = 2**22
_SAMPLE_BYTES = 2**16
_UNSUPPORTED_FORMATS = {
    "a Weka ARFF file": r"(?:%[^\n]*\n\s*)*@relation\s",
    "JSON": r'\{\s*"[^"\n]*"\s*:|\[\s*[\[{]',
    "an HTML page": r"(?:<\?xml[^>]*>\s*)?<(?:!doctype html|html|head|body|meta|table|div)[\s>]",
    "XML": r"<\?xml\s",
    "a PDF document": "%PDF-",
}


def _iter_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    stream.seek(0)
    return iter(lambda: stream.read(_BLOCK_BYTES), b"")


def _starts_with(stream: IO[bytes], prefix: bytes) -> bool:
    stream.seek(0)
    return stream.read(len(prefix)) == prefix


def decompress_stream(file_label: str, stream: IO[bytes]) -> IO[bytes]:
    """Return a temporary file with the contents of a gzip `stream`, or else `stream` itself."""
    if not _starts_with(stream, b"\x1f\x8b"):
        return stream
    output_file = tempfile.TemporaryFile()  # noqa: SIM115
    stream.seek(0)
    try:
        for block in _iter_blocks(gzip.GzipFile(fileobj=stream, mode="rb")):  # type: ignore[arg-type]
            output_file.write(block)
            check_decompressed_size(file_label, stream.tell(), output_file.tell())
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(
            f"{file_label} is a truncated or damaged gzip file. Copy it again."
        ) from error
    return output_file


def detect_encoding(file_label: str, stream: IO[bytes]) -> str:
    """Detect the encoding with chardet from the first non-ASCII block. ASCII gives "utf-8"."""
    block = next((b for b in _iter_blocks(stream) if not b.isascii() or b"\0" in b), None)
    if block is None:
        return "utf-8"
    import chardet

    # Align the sample to four bytes, so that it starts on a UTF-16 or UTF-32 code unit.
    first_non_ascii = next(re.finditer(rb"[^\x01-\x7f]", block)).start()
    sample = block[max(0, first_non_ascii - 256) // 4 * 4 :] + stream.read(_SAMPLE_BYTES)
    detection = chardet.detect(
        sample,
        encoding_era=chardet.EncodingEra.MODERN_WEB,
        max_bytes=_SAMPLE_BYTES,
        prefer_superset=True,
    )
    if detection["encoding"] is None:
        raise ValueError(
            f"{file_label} is not a table in a known format. Save it as CSV or, if it is text, "
            "name its encoding with --encoding."
        )
    return detection["encoding"]


def report_encoding(file_label: str, codec: str, is_detected: bool) -> str:
    """Describe `codec` for the summary, and warn if it was detected and is not a UTF encoding."""
    if not is_detected or codec.startswith("utf"):
        return codec.upper()
    warnings.warn(
        f"{file_label} is not UTF-8, and is read with the auto-detected encoding {codec}. If its "
        "characters look wrong, or to silence this warning, name the encoding with --encoding.",
        DataWarning,
        stacklevel=6,
    )
    return f"{codec.upper()} (auto-detected)"


def resolve_codec(stream: IO[bytes], encoding: str) -> str:
    """Return the codec for `encoding` that preserves a byte order mark for the writer."""
    try:
        "".encode(encoding)  # Some codecs, such as "zip", are not for text.
        name = codecs.lookup(encoding).name
    except LookupError:
        raise ValueError(
            f"The encoding {encoding!r} is unknown. Give one such as cp1250."
        ) from None
    if name in ("utf-16", "utf-32"):
        name += "-be" if _starts_with(stream, "\ufeff".encode(f"{name}-be")) else "-le"
    return name.removesuffix("-sig")


def transcode_to_utf8(file_label: str, stream: IO[bytes], encoding: str) -> IO[bytes]:
    """Return `stream` as UTF-8, in a temporary file unless `encoding` is already UTF-8."""
    if encoding == "utf-8":
        return stream
    output_file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        output_file.writelines(
            text.encode() for text in codecs.iterdecode(_iter_blocks(stream), encoding)
        )
    except UnicodeError as error:
        raise build_encoding_error(file_label, encoding) from error
    return output_file


def build_encoding_error(file_label: str, encoding: str) -> ValueError:
    return ValueError(
        f"{file_label} is not valid {encoding.upper()}. Name its encoding with --encoding."
    )


def reject_unsupported_formats(file_label: str, head: str) -> None:
    """Raise ValueError if `head` starts a known non-delimited format, whatever the extension."""
    for description, pattern in _UNSUPPORTED_FORMATS.items():
        if re.match(pattern, head.lstrip(), re.IGNORECASE):
            raise ValueError(
                f"{file_label} is {description}, which cannot be read. Export its table as CSV."
            )
