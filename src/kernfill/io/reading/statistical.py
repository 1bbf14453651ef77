"""Read SPSS, Stata and SAS files with pyreadstat."""

import mmap
import re
from collections import Counter
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import polars as pl
import pyreadstat

from kernfill.backend.arrays import Indices
from kernfill.io.reading import decoding, statistical_text
from kernfill.io.reading.source import RawBatch, TableSource
from kernfill.io.reading.type_inference import ParseHints
from kernfill.io.size_limits import (
    MAX_STATISTICAL_CELLS,
    check_column_count,
    check_decompressed_size,
)
from kernfill.io.variables import StatisticalPackage, StatisticalVariable, format_code

_PACKAGES: dict[str, StatisticalPackage] = {
    "sav": "SPSS", "por": "SPSS", "dta": "Stata", "sas7bdat": "SAS", "xport": "SAS",
}  # fmt: skip
_DTYPES = {"string": pl.String, "float": pl.Float32}
_CHUNK_CELLS = 2**22  # Reading in chunks bounds memory: pyreadstat creates an object per cell.
_SPSS_WEIGHT_FIELD = slice(76, 80)  # header bytes with the index of the case weight variable
_SPSS_ATTRIBUTE = re.compile(rb"(?<!\$@Role\('0)'\n\)")  # ends any attribute but the default role
_SPSS_DICTIONARY_END = (999).to_bytes(8, "little")
_XPORT_RECORD_BYTES = 80  # A transport file has no row count, but ends on a complete record.

ColumnChunk = tuple[pl.Series, pl.Series | None]  # raw values, and any missing tags


class StatisticalSource(TableSource):
    """The file is a single batch, since interpreting labels requires all of a column's codes."""

    has_typed_strings = True

    def __init__(
        self, file_label: str, stream: IO[bytes], file_format: str, encoding: str | None
    ) -> None:
        self.file_label, self.stream, self.file_format = file_label, stream, file_format
        has_stored_encoding = statistical_text.stores_encoding(file_format, stream)
        self._reads_raw_text = bool(encoding) or not has_stored_encoding
        self.package = _PACKAGES[file_format]
        self.hints = ParseHints()
        self.notes = [self.package]
        self.size = self.compressed_size = stream.seek(0, 2)
        if file_format == "xport" and self.compressed_size % _XPORT_RECORD_BYTES:
            raise ValueError(f"{file_label} is a truncated SAS file. Copy it again.")
        self.metadata = self._call_pyreadstat(metadataonly=True)[1]
        self.column_names = self.metadata.column_names
        check_column_count(file_label, len(self.column_names))
        self._check_size(self.metadata.number_rows or 0)
        chunks = list(self._iter_chunks())
        if self._reads_raw_text:
            chunks = self._decode_text(chunks, encoding)
        self.variables = {
            name: self._build_variable(name, [chunk[name] for chunk in chunks])
            for name in self.column_names
        }

    def _decode_text(self, chunks: list[Any], encoding: str | None) -> list[Any]:
        """Decode the metadata in place, and return the decoded `chunks`."""
        content = vars(self.metadata), chunks
        sample = statistical_text.sample_strings(content)
        codec_name = encoding or decoding.detect_encoding(self.file_label, sample)
        codec = decoding.resolve_codec(sample, codec_name)
        metadata, chunks = statistical_text.decode_strings(self.file_label, content, codec)
        vars(self.metadata).update(metadata)
        self.column_names = self.metadata.column_names
        self.notes.append(decoding.report_encoding(self.file_label, codec, not encoding))
        return chunks

    def _call_pyreadstat(self, **options: Any) -> tuple[dict[str, list[Any]], Any]:
        self.stream.seek(0)
        encoding = statistical_text.RAW_ENCODING if self._reads_raw_text else None
        options |= {"encoding": encoding, "disable_datetime_conversion": True}
        if self.file_format != "xport":
            options["user_missing"] = True
        is_portable = self.file_format == "por"
        read = _read_por if is_portable else getattr(pyreadstat, f"read_{self.file_format}")
        try:
            cells, metadata = read(self.stream, output_format="dict", **options)
        except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError) as error:
            if isinstance(error, UnicodeError) or "encoding" in str(error):
                raise ValueError(
                    f"The text in {self.file_label} cannot be decoded. Name its encoding with "
                    "--encoding."
                ) from error
            raise ValueError(
                f"{self.file_label} is a truncated or damaged {self.package} file. Copy it again."
            ) from error
        return cells, metadata

    def _check_size(self, row_count: int) -> None:
        if row_count * len(self.column_names) > MAX_STATISTICAL_CELLS:
            raise ValueError(
                f"{self.file_label} is over the limit of {MAX_STATISTICAL_CELLS:,} cells. Keep "
                "fewer variables, or export it as CSV or Parquet."
            )
        # Blank padding compresses 8:1 even in an ordinary SPSS file.
        row_bytes = sum(self.metadata.variable_storage_width.values())
        check_decompressed_size(self.file_label, self.compressed_size, row_count * row_bytes // 8)

    def _iter_chunks(self) -> Iterator[dict[str, ColumnChunk]]:
        """Yield each column's raw values and missing tags, one chunk of rows at a time."""
        chunk_rows = max(1, _CHUNK_CELLS // max(1, len(self.column_names)))
        row_offset = 0
        while True:
            cells, metadata = self._call_pyreadstat(row_offset=row_offset, row_limit=chunk_rows)
            row_count = len(next(iter(cells.values()), []))
            row_offset += row_count
            self._check_size(row_offset)
            yield {
                name: _split_missing_tags(name, cells.pop(name), metadata)
                for name in self.column_names
            }
            if row_count < chunk_rows or row_offset == self.metadata.number_rows:
                return

    def _build_variable(self, name: str, chunks: list[ColumnChunk]) -> StatisticalVariable:
        metadata = self.metadata
        tags = None
        if any(chunk_tags is not None for _, chunk_tags in chunks):
            tags = pl.concat(
                [c.cast(pl.String).clear(len(c)) if t is None else t for c, t in chunks]
            )
        return StatisticalVariable(
            self.package,
            pl.concat([cells for cells, _ in chunks]),
            tags,
            metadata.column_names_to_labels[name],
            metadata.original_variable_types[name],
            metadata.variable_value_labels.get(name, {}),
            tuple(metadata.missing_ranges.get(name, ())),
            metadata.variable_measure[name],
            metadata.variable_display_width[name],
            self._get_string_width(name),
        )

    def _get_string_width(self, name: str) -> int:
        if self.metadata.readstat_variable_types[name] != "string":
            return 0
        # For Stata, ReadStat counts a terminating NUL that the file does not store.
        return max(0, int(self.metadata.variable_storage_width[name]) - (self.file_format == "dta"))

    def apply_hints(self, hints: ParseHints) -> None:
        self.hints = hints

    def iter_batches(self) -> Iterator[RawBatch]:
        hints = self.hints
        columns = {}
        for name, variable in self.variables.items():
            use_labels = None
            if name in hints.numeric_columns:
                use_labels = False
            elif name in hints.labelled_columns:
                use_labels = True
            missing, not_missing = hints.get_missing_tokens(name), hints.get_value_tokens(name)
            columns[name] = variable.decode(missing, not_missing, use_labels)
        self.cells = pl.DataFrame(columns)
        yield RawBatch(self.cells, np.arange(len(self.cells)))

    def find_inapplicable_rows(self, name: str) -> Indices:
        missing_tokens = self.hints.get_missing_tokens(name)
        inapplicable_mask = self.variables[name].get_inapplicable_mask(excluded=missing_tokens)
        return np.flatnonzero((inapplicable_mask & self.cells[name].is_null()).to_numpy())

    def finalize_frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Order two-level columns by code, so that "no" stays a model's reference level.

        Only an Enum has an order, which would imply a false ranking for more levels. Those columns
        keep their levels in order of appearance.
        """
        columns = {column.name: column.alias("") for column in frame}
        for name, cells in columns.items():
            observed = set(cells.drop_nulls().unique()) if cells.dtype == pl.Categorical else set()
            if len(observed) == 2:
                level_names = self.variables[name].build_level_names().values()
                levels = [level for level in level_names if level in observed]
                columns[name] = cells.cast(pl.String).cast(pl.Enum(levels))
        return pl.DataFrame(columns)

    def count_missing_codes(self, name: str) -> Counter[str]:
        variable = self.variables[name]
        code_counts = Counter(variable.raw_values.filter(self.cells[name].is_null()).drop_nulls())
        token_counts = Counter({format_code(code): count for code, count in code_counts.items()})
        if variable.missing_tags is not None:
            token_counts.update("." + variable.missing_tags.drop_nulls())
        if token_counts:
            token_counts += Counter({"": self.cells[name].null_count() - token_counts.total()})
        return token_counts

    def describe_overwrite_loss(self, output_format: str | None) -> str:
        if (output_format or "").removeprefix("z") != self.file_format:
            return "its labels and formats"
        # pyreadstat neither writes nor reports most of these.
        with mmap.mmap(self.stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            if self.file_format == "dta":
                has_notes = self.metadata.notes or content.find(b"<characteristics><ch>") >= 0
                return "its notes and characteristics" if has_notes else ""
            if any(content[_SPSS_WEIGHT_FIELD]):
                return "its weighting"
            if _SPSS_ATTRIBUTE.search(content[: content.find(_SPSS_DICTIONARY_END)]):
                return "its roles and custom attributes"
        return "its multiple-response sets" if self.metadata.mr_sets else ""


def _read_por(stream: IO[bytes], **options: Any) -> Any:
    """Read a .por file. pyreadstat's `read_por` lacks `user_missing` and loses declared codes."""
    from pyreadstat._readstat_parser import parser_entry_point

    return parser_entry_point(stream, parser_format="por", **options)


def _split_missing_tags(name: str, cells: list[Any], metadata: Any) -> ColumnChunk:
    """Separate the values from the letters of tagged missing values, which pyreadstat mixes."""
    dtype = _DTYPES.get(metadata.readstat_variable_types[name], pl.Float64)
    tags = None
    if name in metadata.missing_user_values:
        tags = pl.Series(name, [c if isinstance(c, str) else None for c in cells], pl.String)
        cells = [None if isinstance(cell, str) else cell for cell in cells]
    raw_values = pl.Series(name, cells, dtype, strict=False)
    return raw_values.replace("", None) if dtype == pl.String else raw_values.fill_nan(None), tags
