"""Read Parquet and Arrow IPC files."""

import datetime as dt
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from kernfill.io.reading.source import RawBatch, TableSource
from kernfill.io.size_limits import check_column_count, check_decompressed_size
from kernfill.tabular.frames import reject_duplicate_names

_BATCH_CELLS = 2**21
_CELLS_PER_BYTE = 8  # generous, because runs of equal cells compress to almost nothing


class ColumnarSource(TableSource):
    has_typed_strings = True

    def __init__(self, file_label: str, stream: IO[bytes], is_parquet: bool) -> None:
        self.file_label, self.stream, self.is_parquet = file_label, stream, is_parquet
        self.notes = ["Parquet" if is_parquet else "Arrow"]
        self.size = self.compressed_size = stream.seek(0, 2)
        try:
            reader = self._open_reader()
            self.schema = reader.schema_arrow if is_parquet else reader.schema
        except (pa.ArrowException, OSError) as error:
            raise self._build_corrupt_file_error() from error
        self.column_names = self.schema.names
        check_column_count(file_label, len(self.column_names))
        reject_duplicate_names(self.column_names)
        index_columns = (self.schema.pandas_metadata or {}).get("index_columns", [])
        self.passthrough_columns = frozenset(n for n in self.column_names if n in index_columns)
        self.unnamed_columns = frozenset(
            n for n in self.passthrough_columns if n.startswith("__index_level_")
        )
        self.compression: dict[str, str] = {}
        if is_parquet and reader.num_row_groups:
            chunks = map(reader.metadata.row_group(0).column, range(reader.metadata.num_columns))
            self.compression = {chunk.path_in_schema: chunk.compression for chunk in chunks}
        if is_parquet:
            row_groups = map(reader.metadata.row_group, range(reader.num_row_groups))
            decompressed_size = sum(group.total_byte_size for group in row_groups)
            cell_count = reader.metadata.num_rows * len(self.column_names)
            checked_size = max(decompressed_size, cell_count // _CELLS_PER_BYTE)
            check_decompressed_size(file_label, self.compressed_size, checked_size)
            self.size = max(decompressed_size, 8 * cell_count)

    def describe_overwrite_loss(self, output_format: str | None) -> str:
        return "" if output_format in ("parquet", "arrow") else "its schema"

    def format_exact(self, batch: RawBatch, name: str, values: pl.Series) -> pl.Series | None:
        arrow_type = self.schema.field(name).type
        if offset := _get_fixed_utc_offset(arrow_type):
            utc_offset = dt.datetime.strptime(offset, "%z").utcoffset()
            local_times = values.dt.replace_time_zone(None) + utc_offset
            return local_times.dt.to_string("%Y-%m-%dT%H:%M:%S%.f") + offset
        if pa.types.is_decimal(arrow_type) and values.dtype.is_float():
            observed = pl.Series(name, batch.arrow_table[name].cast(pa.string()))
            unchanged_mask = (batch.cells[name] == values).fill_null(False)
            imputed = values.round(max(0, arrow_type.scale)).cast(pl.String)
            return observed.zip_with(unchanged_mask, imputed)
        return None

    def _build_corrupt_file_error(self) -> ValueError:
        return ValueError(
            f"{self.file_label} is a truncated or damaged {self.notes[0]} file. Copy it again."
        )

    def _open_reader(self) -> Any:
        self.stream.seek(0)
        if self.is_parquet:
            return pyarrow.parquet.ParquetFile(self.stream, buffer_size=2**16, pre_buffer=False)
        is_file_format = self.stream.read(6) == b"ARROW1"
        self.stream.seek(0)
        return (pa.ipc.open_file if is_file_format else pa.ipc.open_stream)(self.stream)

    def _iter_record_batches(self) -> Iterator[Any]:
        reader = self._open_reader()
        batch_size = max(1, _BATCH_CELLS // max(1, len(self.column_names)))
        if self.is_parquet:
            yield from reader.iter_batches(batch_size, use_threads=False)
            return
        decompressed_size = 0
        record_batches = reader
        if hasattr(reader, "get_batch"):
            record_batches = map(reader.get_batch, range(reader.num_record_batches))
        for record_batch in record_batches:
            record_batch.validate(full=True)
            # Older releases of pyarrow have no `nbytes` for views.
            decompressed_size += record_batch.get_total_buffer_size()
            check_decompressed_size(self.file_label, self.compressed_size, decompressed_size)
            for start in range(0, len(record_batch), batch_size):
                yield record_batch.slice(start, batch_size)

    def _to_series(self, name: str, column: Any) -> pl.Series:
        try:
            return pl.Series(column.cast(_to_supported_type(column.type)))
        except (pl.exceptions.PolarsError, pa.ArrowNotImplementedError) as error:
            raise ValueError(
                f"Column {name!r} has the type {column.type}, which cannot be read. Drop it, or "
                "store it as text."
            ) from error

    def iter_batches(self) -> Iterator[RawBatch]:
        row_offset = 0
        try:
            for record_batch in self._iter_record_batches():
                table = pa.Table.from_batches([record_batch])
                columns = zip(self.column_names, table.columns, strict=True)
                cells = pl.DataFrame({n: self._to_series(n, column) for n, column in columns})
                yield RawBatch(cells, np.arange(row_offset, row_offset + len(table)), table)
                row_offset += len(table)
        except (pa.ArrowException, OSError) as error:
            raise self._build_corrupt_file_error() from error


def _get_fixed_utc_offset(arrow_type: Any) -> str:
    time_zone = getattr(arrow_type, "tz", None) or ""
    return time_zone if re.fullmatch(r"[-+]\d\d:?\d\d", time_zone) else ""


def _to_supported_type(arrow_type: Any) -> Any:
    """Return the closest Arrow type that polars supports. The writer restores the original."""
    if _get_fixed_utc_offset(arrow_type):
        return pa.timestamp(arrow_type.unit, "UTC")
    if pa.types.is_decimal256(arrow_type):
        precision, scale = arrow_type.precision, arrow_type.scale
        return pa.decimal128(precision, scale) if 0 <= scale <= precision <= 38 else pa.float64()
    if pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type):
        item_type = _to_supported_type(arrow_type.value_type)
        return arrow_type if item_type == arrow_type.value_type else pa.large_list(item_type)
    if pa.types.is_struct(arrow_type):
        return pa.struct([field.with_type(_to_supported_type(field.type)) for field in arrow_type])
    return pa.float32() if pa.types.is_float16(arrow_type) else arrow_type
