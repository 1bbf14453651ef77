"""Read delimited and whitespace-separated text, optionally gzipped, in any encoding."""

import codecs
import csv
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv

from kernfill.backend.arrays import Indices, Mask
from kernfill.io.reading import decoding
from kernfill.io.reading.footer_notes import MAX_FOOTER_NOTES, count_footer_notes
from kernfill.io.reading.layout import detect_layout
from kernfill.io.reading.row_classification import find_value_columns, has_only_words, is_comment
from kernfill.io.reading.separators import (
    SEPARATOR_NAMES,
    WHITESPACE_SEPARATOR,
    check_separator,
    detect_separator,
    split_rows,
)
from kernfill.io.reading.source import RawBatch, ReadOptions, TableSource
from kernfill.io.reading.text_lines import iter_lines
from kernfill.io.reading.whitespace import WhitespaceParser
from kernfill.io.size_limits import MAX_ROW_BYTES
from kernfill.io.splicing import RowBoundary, find_batch_boundaries

BATCH_BYTES = 2**24
_HEAD_BYTES = 2**20
_TAIL_BYTES = 2**13
_WHITESPACE_BATCH_DIVISOR = 16  # Such text is split in Python, which needs smaller batches.


def _is_footer_note(line: str, has_numeric_first_column: bool, width: int) -> bool:
    """Check whether a final line of whitespace-separated text is a note, not `width` cells."""
    is_prose = has_only_words(line) and "  " not in line.rstrip() and len(line.split()) != width
    return ":" in line or (has_numeric_first_column and is_prose)


class DelimitedSource(TableSource):
    """A text file. `utf8_stream` is the input, or a temporary decompressed or transcoded copy."""

    def __init__(self, file_label: str, stream: IO[bytes], options: ReadOptions) -> None:
        self.file_label = file_label
        stream = decoding.decompress_stream(file_label, stream)
        encoding = options.encoding or decoding.detect_encoding(file_label, stream)
        self.encoding = decoding.resolve_codec(stream, encoding)
        self.utf8_stream = decoding.transcode_to_utf8(file_label, stream, self.encoding)
        self.size = self.utf8_stream.seek(0, 2)
        self.utf8_stream.seek(0)
        offset = 3 if self.utf8_stream.read(3) == codecs.BOM_UTF8 else 0
        self.utf8_stream.seek(offset)
        head = self.utf8_stream.read(_HEAD_BYTES) + self.utf8_stream.readline(MAX_ROW_BYTES)
        text = head.decode(errors="replace")

        decoding.reject_unsupported_formats(file_label, text)
        if options.separator:
            check_separator(file_label, text, options.separator)
        self.separator = options.separator or detect_separator(file_label, text)
        is_whitespace = self.separator == WHITESPACE_SEPARATOR
        parser = WhitespaceParser.from_text(text) if is_whitespace else None
        self.whitespace_parser = parser

        self.utf8_stream.seek(offset)
        block_size = BATCH_BYTES // (_WHITESPACE_BATCH_DIVISOR if parser else 1)
        blocks = iter(lambda: self.utf8_stream.read(min(block_size, self.size)), b"")
        self.boundaries, self._blank_line_mask = find_batch_boundaries(
            file_label, blocks, self.separator, offset
        )
        rows = parser.split_head(text) if parser else split_rows(text, self.separator)
        self._locate_table(rows, options)
        self._add_trailing_note_column()

        encoding_note = decoding.report_encoding(file_label, self.encoding, not options.encoding)
        separator_names = SEPARATOR_NAMES | {WHITESPACE_SEPARATOR: "spaces"}
        self.notes = [encoding_note, *self.layout.list_notes()]
        if len(self.column_names) > 1:
            self.notes.insert(0, separator_names.get(self.separator, repr(self.separator)))
        if self._stop_row < self.boundaries[-1].row_index:
            self.notes.append(f"notes from line {self._stop_row + 1}")

    def _locate_table(self, head: list[list[str]], options: ReadOptions) -> None:
        """Determine the layout and the range of data rows from the first and the last lines."""
        offset = self.utf8_stream.seek(max(0, self.size - _TAIL_BYTES))
        tail = list(iter_lines(self.utf8_stream.read().decode(errors="replace")))
        if offset:  # The first line may be incomplete.
            tail = tail[1:]
        self._stop_row = end = self.boundaries[-1].row_index
        while tail and not tail[-1].strip("\r\n"):
            end -= bool(tail.pop())
        self.skipped_rows = options.resolve_skip_rows(end)
        self.layout = layout = detect_layout(
            self.file_label, head, self.skipped_rows, options.header
        )
        self.column_names, self.unnamed_columns = layout.column_names, layout.unnamed_columns
        last_lines = tail[max(0, len(tail) - min(MAX_FOOTER_NOTES, end - layout.start_row - 1)) :]
        # A line with an odd number of quotes belongs to a multiline cell.
        quoted_ends = (k + 1 for k, line in enumerate(last_lines) if line.count('"') % 2)
        last_lines = last_lines[max(quoted_ends, default=0) :]
        width, data_rows = len(self.column_names), head[layout.start_row :]
        has_numeric_first_column = bool(self.whitespace_parser and find_value_columns(data_rows, 1))
        last_rows: list[list[str]] = []
        for row, line in enumerate(last_lines, end - len(last_lines)):
            if row in self.skipped_rows:
                last_rows.append([])
            elif self.whitespace_parser and _is_footer_note(line, has_numeric_first_column, width):
                last_rows.append([line])
            else:
                last_rows.append(self._split_line(line))
        if note_count := count_footer_notes(last_rows, head[layout.start_row : end - 1], width):
            self._stop_row = end - note_count

    def _add_trailing_note_column(self) -> None:
        """Append an unnamed passthrough column if any data row has a trailing note."""
        if not (self.whitespace_parser and self.whitespace_parser.margin):
            return
        for start, stop in pairwise(self.boundaries):
            lines = iter_lines(self.read_bytes(start, stop).decode(errors="replace"))
            rows = [
                k for k, line in enumerate(lines, start.row_index) if self._get_trailing_note(line)
            ]
            if self._get_data_mask(np.array(rows, np.intp)).any():
                name = f"column_{len(self.column_names) + 1}"
                if name in self.column_names:
                    name += "_"
                self.column_names = [*self.column_names, name]
                self.passthrough_columns = frozenset([name])
                self.unnamed_columns |= self.passthrough_columns
                return

    def _get_trailing_note(self, line: str) -> str:
        parser = self.whitespace_parser
        return parser.split_trailing_note(line)[1].strip() if parser else ""

    def read_bytes(self, start: RowBoundary, stop: RowBoundary) -> bytes:
        """Return the UTF-8 text of the rows between the boundaries `start` and `stop`."""
        self.utf8_stream.seek(start.byte_offset)
        return self.utf8_stream.read(stop.byte_offset - start.byte_offset)

    def iter_batches(self) -> Iterator[RawBatch]:
        self.empty_row_count = 0
        for start, stop in pairwise(self.boundaries):
            text = self.read_bytes(start, stop)
            row_indices = np.arange(start.row_index, stop.row_index)
            try:
                text.isascii() or text.decode()
            except UnicodeError:
                raise decoding.build_encoding_error(self.file_label, "utf-8") from None
            if self.whitespace_parser:
                lines = dict(enumerate(iter_lines(text.decode()), start.row_index))
                cells, row_indices = self._parse_lines(lines)
            else:
                cells, row_indices = self._parse_batch(text, row_indices)
            yield self._drop_empty_rows(cells, row_indices)

    def _get_data_mask(self, row_indices: Indices) -> Mask:
        data_mask = (row_indices >= self.layout.start_row) & (row_indices < self._stop_row)
        if self.skipped_rows:
            data_mask &= ~np.isin(row_indices, list(self.skipped_rows))
        return data_mask

    def _split_line(self, line: str) -> list[str]:
        if self.whitespace_parser:
            return self.whitespace_parser.split_line(line)
        return next(csv.reader(iter_lines(line), delimiter=self.separator), [])

    def _parse_lines(self, lines: dict[int, str]) -> tuple[pl.DataFrame, Indices]:
        """Parse `lines` one at a time. Return the cells and row indices of the data rows."""
        width = len(self.layout.column_names)
        cells_by_row: dict[int, list[str]] = {}
        row_indices = np.fromiter(lines, np.intp)
        for row in row_indices[self._get_data_mask(row_indices)].tolist():
            cells = self._split_line(lines[row])
            if len(cells) >= width and not "".join(cells[width:]).strip():
                if not is_comment(cells):
                    cells_by_row[row] = cells[:width]
                    if self.passthrough_columns:
                        cells_by_row[row].append(self._get_trailing_note(lines[row]))
            elif "".join(cells).strip() and not cells[0].startswith("#"):
                raise ValueError(
                    f"Line {row + 1} of {self.file_label} has {len(cells)} cells, not {width}. "
                    f"Correct it, or add --skip-rows {row + 1} if it is not data."
                )
        columns = list(zip(*cells_by_row.values(), strict=True)) or [()] * len(self.column_names)
        series = {
            name: pl.Series([cell or None for cell in column], dtype=pl.String)
            for name, column in zip(self.column_names, columns, strict=True)
        }
        return pl.DataFrame(series), np.fromiter(cells_by_row, np.intp)

    def _find_repeated_headers(self, cells: pl.DataFrame) -> Indices:
        """Return the indices of rows that repeat the header, as in concatenated files."""
        row_indices = np.arange(len(cells))
        for name in (name for name in self.column_names if name not in self.unnamed_columns):
            column = cells[name].alias("")
            column = column if len(row_indices) == len(cells) else column.gather(row_indices)
            row_indices = row_indices[(column == name).fill_null(False).to_numpy()]
            if not len(row_indices):
                break
        return row_indices

    def _parse_batch(self, text: bytes, row_indices: Indices) -> tuple[pl.DataFrame, Indices]:
        """Parse lines of the modal width with Arrow, and all others with `_parse_lines`."""
        width = len(self.column_names)
        irregular_lines: dict[int, str] = {}
        placeholder_names = [str(k) for k in range(max(width, self.layout.width))]
        if width > 1:  # In a single-column table, a blank line is a missing value.
            row_indices = row_indices[~self._blank_line_mask[row_indices[0] : row_indices[-1] + 1]]

        def collect_irregular_line(line: Any) -> str:
            irregular_lines[int(row_indices[line.number - 1])] = line.text
            return "skip"

        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(text) + 1, column_names=placeholder_names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    ignore_empty_lines=width > 1,
                    invalid_row_handler=collect_irregular_line,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(placeholder_names, pa.large_string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid as error:
            raise ValueError(
                f"{self.file_label} is not a table ({error}). Check the file."
            ) from None
        if irregular_lines:
            row_indices = row_indices[~np.isin(row_indices, list(irregular_lines))]
        columns = pl.DataFrame(table).get_columns()
        data_mask = self._get_data_mask(row_indices)
        for extra_column in columns[width:]:
            nonempty_mask = (extra_column.str.strip_chars() != "").fill_null(False).to_numpy()
            if len(overlong_rows := row_indices[data_mask & nonempty_mask]):
                # A placeholder line of the same width makes `_parse_lines` raise the error.
                placeholder_line = self.separator.join("x" * len(placeholder_names))
                irregular_lines[int(overlong_rows[0])] = placeholder_line
        if b"#" in text:
            candidates = np.flatnonzero(columns[0].str.starts_with("#").fill_null(False).to_numpy())
            comment_flags = [is_comment([cell]) for cell in columns[0][candidates]]
            data_mask[candidates] &= ~np.array(comment_flags, bool)
        cells = pl.DataFrame(dict(zip(self.column_names, columns, strict=False)))
        if self.layout.header_row is not None and width > 1:
            data_mask[self._find_repeated_headers(cells)] = False
        dropped_count = len(data_mask) - int(data_mask.sum())
        is_suffix = data_mask[dropped_count:].all()  # A slice avoids a copy.
        cells = cells[dropped_count:] if is_suffix else cells[np.flatnonzero(data_mask)]
        row_indices = row_indices[data_mask]
        if irregular_lines:
            extra_cells, extra_indices = self._parse_lines(irregular_lines)
            if len(extra_indices):
                row_indices = np.concatenate([row_indices, extra_indices])
                return pl.concat([cells, extra_cells])[row_indices.argsort()], np.sort(row_indices)
        return cells, row_indices
