"""Read JSON Lines files: one object per line, whose keys are the column names."""

import codecs
import gzip
import json
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import IO, Any

import numpy as np
import polars as pl

from kernfill.io.option_suggestions import format_option, suggest_missing_option
from kernfill.io.reading.row_classification import is_missing_token
from kernfill.io.reading.source import RawBatch, TableSource
from kernfill.io.reading.type_inference import ParseHints
from kernfill.io.size_limits import MAX_ROW_BYTES, check_column_count, check_decompressed_size
from kernfill.tabular.frames.records import is_similar_name

_BATCH_CELLS = 2**20
_BATCH_BYTES = 2**24
_MAX_DISTINCT_STRINGS = 10  # A numeric column with more distinct strings is read as text.
_MAX_DOUBLE_DIGITS = 17  # More digits would be lost in a float, so the column stays text.


class JsonNumber(str):
    """The source text of a JSON number."""

    __slots__ = ()


def _parse_constant(text: str) -> JsonNumber | None:
    return None if text == "NaN" else JsonNumber(text)


DECODER = json.JSONDecoder(
    parse_float=JsonNumber, parse_int=JsonNumber, parse_constant=_parse_constant
)


class JsonLinesSource(TableSource):
    """An absent or null key is a missing value. Arrays and objects become cells of JSON text."""

    has_typed_strings = True

    def __init__(self, file_label: str, stream: IO[bytes]) -> None:
        self.file_label, self.stream = file_label, stream
        self.notes = ["JSON lines"]
        self.compressed_size = stream.seek(0, 2)
        self.value_types: dict[str, set[type]] = defaultdict(set)
        # Per column, a few distinct strings and the index of the first row with each.
        self.sample_strings: dict[str, dict[str, int]] = defaultdict(dict)
        self.coerced_columns: set[str] = set()  # numeric columns whose strings are missing
        float_columns, high_precision_columns = set(), set()
        record_count = 0
        for row_index, record in self._iter_records():
            record_count += 1
            for name, value in record.items():
                self.value_types[name].add(type(value))
                if type(value) is str and len(self.sample_strings[name]) <= _MAX_DISTINCT_STRINGS:
                    self.sample_strings[name].setdefault(value, row_index)
                elif type(value) is JsonNumber:
                    if not value.lstrip("-").isdigit():
                        float_columns.add(name)
                    if len(value) > _MAX_DOUBLE_DIGITS - 2 and not _is_exact(value):
                        high_precision_columns.add(name)
            check_column_count(file_label, len(self.value_types))
            # Each row may add a key, so the cell count can be quadratic in the file size.
            check_decompressed_size(file_label, self.size, record_count * len(self.value_types))
        self.column_names = list(self.value_types)
        self.dtypes: dict[str, Any] = {}
        self.mixed_dtypes: dict[str, Any] = {}  # numeric dtype of columns with a few strings
        for name, value_types in self.value_types.items():
            value_types.discard(type(None))
            numeric_dtype: Any = pl.Float64 if name in float_columns else pl.Int64
            if name in high_precision_columns:
                numeric_dtype = pl.String
            non_numeric_dtype = pl.Boolean if value_types == {bool} else pl.String
            self.dtypes[name] = numeric_dtype if value_types == {JsonNumber} else non_numeric_dtype
            is_mixed = value_types == {JsonNumber, str}
            if is_mixed and len(self.sample_strings[name]) <= _MAX_DISTINCT_STRINGS:
                self.mixed_dtypes[name] = numeric_dtype
        is_nested = all(types & {list, dict} for types in self.value_types.values())
        if not self.column_names or (record_count == 1 and is_nested):
            raise ValueError(f"{file_label} is JSON, but not a table. Give one object a line.")

    def add_expected_columns(self, names: Sequence[str]) -> None:
        """Add absent `names` as all-missing columns. Raise if a key looks like a typo of one."""
        absent_names = [name for name in names if name not in self.value_types]
        if len(absent_names) == len(names):
            return
        unknown_keys = [key for key in self.column_names if key not in names]
        for key, name in product(unknown_keys, absent_names):
            if is_similar_name(key, name):
                raise ValueError(
                    f"{self.file_label} has the unknown key {key!r} and lacks {name!r}. Rename it, "
                    f"or give {name!r} as null if it is missing."
                )
        self.column_names += absent_names
        self.dtypes |= dict.fromkeys(absent_names, pl.String)

    def apply_hints(self, hints: ParseHints) -> None:
        """Require strings in numeric columns to be missing tokens, unless hinted otherwise."""
        for name in self.mixed_dtypes.keys() - {*hints.categorical_columns, *hints.text_columns}:
            for text, row_index in self.sample_strings[name].items():
                cell = text.strip()
                if not is_missing_token(cell) and cell not in hints.get_missing_tokens(name):
                    remedies = ", ".join(["Correct it", *suggest_missing_option([name], text)])
                    raise ValueError(
                        f"Column {name!r} holds the string {text[:60]!r} in line {row_index + 1}, "
                        f"among numbers. {remedies}, or add {format_option('--categorical', name)} "
                        "to read the column as categorical."
                    )
            self.dtypes[name] = self.mixed_dtypes[name]
            self.coerced_columns.add(name)

    def iter_lines(self) -> Iterator[bytes]:
        """Yield the raw lines, including their terminators."""
        self.stream.seek(0)
        is_gzipped = self.stream.read(2) == b"\x1f\x8b"
        self.stream.seek(0)
        stream = gzip.GzipFile(fileobj=self.stream, mode="rb") if is_gzipped else self.stream
        size = 0
        try:
            while line := stream.readline(MAX_ROW_BYTES + 1):
                if len(line) > MAX_ROW_BYTES:
                    raise ValueError(
                        f"{self.file_label} has a line over the limit of {MAX_ROW_BYTES >> 20} MB. "
                        "Give one object a line."
                    )
                self.size = size = size + len(line)
                check_decompressed_size(self.file_label, self.compressed_size, size)
                yield line
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(
                f"{self.file_label} is truncated or damaged. Copy it again."
            ) from error

    def _iter_records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for row_index, line in enumerate(self.iter_lines()):
            if not line.strip():
                continue
            try:
                record = DECODER.decode(line.removeprefix(codecs.BOM_UTF8).decode())
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise ValueError(
                    f"Line {row_index + 1} of {self.file_label} is not one JSON object in UTF-8. "
                    "Correct it, or remove it."
                )
            yield row_index, record

    def iter_batches(self) -> Iterator[RawBatch]:
        records: dict[int, dict[str, Any]] = {}
        start = 0
        for row_index, record in self._iter_records():
            records[row_index] = record
            cell_count = len(records) * len(self.column_names)
            if cell_count >= _BATCH_CELLS or self.size - start >= _BATCH_BYTES:
                yield self._build_batch(records)
                records, start = {}, self.size
        if records:
            yield self._build_batch(records)

    def _build_batch(self, records: dict[int, dict[str, Any]]) -> RawBatch:
        columns = {}
        for name, dtype in self.dtypes.items():
            cells = [record.get(name) for record in records.values()]
            if dtype == pl.Boolean:
                columns[name] = pl.Series(cells, dtype=dtype)
                continue
            if name in self.coerced_columns:
                cells = [None if type(cell) is str else cell for cell in cells]
            elif not self.value_types[name] <= {str, JsonNumber}:
                cells = [
                    c if c is None or isinstance(c, str) else _serialize_json(c) for c in cells
                ]
            columns[name] = pl.Series(cells, dtype=pl.String).cast(dtype)
        return RawBatch(pl.DataFrame(columns), np.fromiter(records, np.intp))


def _is_exact(number: str) -> bool:
    """Check whether `number` fits a 64-bit integer or float without losing digits."""
    if number.lstrip("-").isdigit():
        return len(number) <= 20 and abs(int(number)) < 2**63
    digits = number.lower().partition("e")[0].replace(".", "").strip("-0")
    return len(digits) <= _MAX_DOUBLE_DIGITS


def _serialize_json(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_serialize_json, value))}]"
    if isinstance(value, dict):
        members = (f"{_serialize_json(key)}:{_serialize_json(item)}" for key, item in value.items())
        return "{" + ",".join(members) + "}"
    return value if type(value) is JsonNumber else json.dumps(value, ensure_ascii=False)
