"""Write JSON Lines, either from scratch or by splicing imputed values into the source."""

import json
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Mapping
from typing import IO, Any

import polars as pl

from kernfill.io.reading.json_lines import DECODER, JsonLinesSource
from kernfill.io.reading.source import RawBatch
from kernfill.io.reading.table_file import TableFile
from kernfill.io.writing.base import ColumnMapping, ColumnUpdates, TableWriter
from kernfill.tabular.results import ResultTable

_SEPARATOR_PATTERN = re.compile(r"[\s:,]*")


class JsonLinesWriter(TableWriter):
    def write(self, columns: ColumnMapping) -> None:
        frame = pl.DataFrame(columns)
        for column in frame:
            has_infinity = column.dtype.is_float() and column.alias("").is_infinite().any()
            if has_infinity or column.dtype == pl.Binary:
                raise ValueError(
                    f"JSON cannot store the infinite or binary values of column {column.name!r}. "
                    "Write to .parquet."
                )
        self.stream.write(frame.write_ndjson().encode())


class JsonSplicingWriter(JsonLinesWriter):
    """A writer that copies the source's bytes, replaces imputed values and appends absent keys."""

    def __init__(self, stream: IO[bytes], table: TableFile, source: JsonLinesSource) -> None:
        super().__init__(stream, table)
        self.source, self.next_row = source, 0
        # Read from a copy, because the batch iterator is using the source's stream.
        self.source_lines = tempfile.TemporaryFile()  # noqa: SIM115
        self.source_lines.writelines(source.iter_lines())
        self.source_lines.seek(0)

    def rewrite_batch(
        self,
        batch: RawBatch,
        typed_frame: pl.DataFrame,
        updates: ColumnUpdates,
        indicators: Mapping[str, Any],
    ) -> None:
        edits: dict[int, dict[str, str]] = defaultdict(dict)
        for name, (rows, values) in updates.items():
            if batch.cells[name].dtype == pl.String and values.dtype != pl.String:
                values = self._format_values(name, values)
            # Long numbers, arrays and objects are held as JSON text, and must not be quoted.
            json_types = self.source.value_types[name]
            is_raw_json = values.dtype == pl.String and json_types and str not in json_types
            for row, value in zip(batch.row_indices[rows].tolist(), values, strict=True):
                edits[row][name] = value if is_raw_json else _encode_json(value)
        for name, missing_mask in indicators.items():
            pairs = zip(batch.row_indices.tolist(), missing_mask.tolist(), strict=True)
            for row, is_missing in pairs:
                edits[row][name] = _encode_json(is_missing)
        for row in range(self.next_row, batch.row_indices[-1] + 1):
            line = self.source_lines.readline()
            if row in edits:
                line = _edit_line(line.decode(), edits[row]).encode()
            self.stream.write(line)
        self.next_row = batch.row_indices[-1] + 1

    def finish_output(self, report: ResultTable | None) -> None:
        with self.source_lines:
            shutil.copyfileobj(self.source_lines, self.stream)


def create_json_lines_writer(stream: IO[bytes], table: TableFile, is_rewrite: bool) -> TableWriter:
    if is_rewrite and isinstance(table.source, JsonLinesSource):
        return JsonSplicingWriter(stream, table, table.source)
    return JsonLinesWriter(stream, table)


def _encode_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _edit_line(line: str, values: dict[str, str]) -> str:
    """Set the keys of the valid JSON object `line` to the JSON-encoded `values`."""

    def find_next_token(offset: int) -> int:
        return _SEPARATOR_PATTERN.match(line, offset).end()  # type: ignore[union-attr]

    fragments, existing_keys = [], set()
    copied_until, end = 0, line.index("{") + 1
    while line[start := find_next_token(end)] != "}":
        key, end = DECODER.raw_decode(line, start)
        start = find_next_token(end)
        end = DECODER.raw_decode(line, start)[1]
        existing_keys.add(key)
        if key in values:
            fragments += [line[copied_until:start], values[key]]
            copied_until = end
    appended_members = "".join(
        f",{_encode_json(key)}:{text}" for key, text in values.items() if key not in existing_keys
    )
    if not existing_keys:
        appended_members = appended_members.removeprefix(",")
    return "".join([*fragments, line[copied_until:end], appended_members, line[end:]])
