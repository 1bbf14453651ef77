"""Write Parquet and Arrow IPC files."""

import contextlib
from collections.abc import Mapping
from decimal import Context, Decimal
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from kernfill.backend.arrays import Indices
from kernfill.io.reading.columnar import ColumnarSource
from kernfill.io.reading.source import RawBatch
from kernfill.io.reading.table_file import TableFile
from kernfill.io.writing.base import (
    ColumnMapping,
    ColumnUpdate,
    ColumnUpdates,
    TableWriter,
    build_gather_indices,
)

_ARROW_COMPAT_LEVEL = pl.CompatLevel.oldest()


class ColumnarWriter(TableWriter):
    """A Parquet or Arrow writer that preserves the source's schema and Parquet codecs, if any."""

    def __init__(
        self,
        stream: IO[bytes],
        table: TableFile,
        is_parquet: bool,
        exit_stack: contextlib.ExitStack,
    ) -> None:
        super().__init__(stream, table)
        self.is_parquet, self.exit_stack = is_parquet, exit_stack
        self.source = table.source if isinstance(table.source, ColumnarSource) else None
        self.arrow_writer: Any = None
        self.dictionaries: dict[str, pa.Array] = {}

    def write(self, columns: ColumnMapping) -> None:
        self._write_table(pl.DataFrame(columns).to_arrow(compat_level=_ARROW_COMPAT_LEVEL))

    def rewrite_batch(
        self,
        batch: RawBatch,
        typed_frame: pl.DataFrame,
        updates: ColumnUpdates,
        indicators: Mapping[str, Any],
    ) -> None:
        if not isinstance(table := batch.arrow_table, pa.Table):
            return super().rewrite_batch(batch, typed_frame, updates, indicators)
        for name, update in self._format_text_updates(batch, updates).items():
            table = _replace_column(table, name, _apply_update(table[name].chunk(0), update))
        for name, missing_mask in indicators.items():
            table = table.append_column(name, pa.array(missing_mask))
        return self._write_table(table)

    def _write_table(self, table: pa.Table) -> None:
        for field in table.schema:
            if pa.types.is_dictionary(field.type):
                column = table[field.name].combine_chunks()
                column = self._encode_dictionary(field.name, column)
                table = _replace_column(table, field.name, column)
        if self.arrow_writer is None:
            self.arrow_writer = self.exit_stack.enter_context(self._open_writer(table.schema))
        self.arrow_writer.write_table(table)

    def _open_writer(self, schema: pa.Schema) -> Any:
        if not self.is_parquet:
            options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
            return pa.ipc.new_file(self.stream, schema, options=options)
        source_codecs = self.source.compression if self.source else {}
        codecs = {path: c.replace("UNCOMPRESSED", "NONE") for path, c in source_codecs.items()}
        distinct_codecs = set(codecs.values()) or {"SNAPPY"}
        compression = distinct_codecs.pop() if len(distinct_codecs) == 1 else codecs
        return pyarrow.parquet.ParquetWriter(self.stream, schema, compression=compression)

    def _encode_dictionary(self, name: str, column: pa.DictionaryArray) -> pa.DictionaryArray:
        """Re-encode a dictionary `column` so that the output format can store it."""
        arrow_type, labels = column.type, _cast_string_views(column.dictionary)
        if self.is_parquet:
            return pa.DictionaryArray.from_arrays(
                column.indices, labels, ordered=arrow_type.ordered
            )
        # An Arrow file has one dictionary for all batches, which may only grow.
        previous_dictionary = self.dictionaries.get(name, labels[:0])
        dictionary = pc.unique(pa.concat_arrays([previous_dictionary, labels]))
        self.dictionaries[name] = dictionary
        may_grow = len(column) < self.table.row_count and self.source and self.source.is_parquet
        indices = pc.index_in(labels, dictionary).take(column.indices)
        return pa.DictionaryArray.from_arrays(
            indices if may_grow else indices.cast(arrow_type.index_type),
            dictionary.cast(arrow_type.value_type),
            ordered=arrow_type.ordered,
        )


def _replace_column(table: pa.Table, name: str, column: pa.Array) -> pa.Table:
    field = table.schema.field(name).with_type(column.type)
    return table.set_column(table.schema.get_field_index(name), field, column)


def _cast_string_views(array: pa.Array) -> pa.Array:
    """Cast polars' string views to `large_string`, since few pyarrow functions accept views."""
    return array.cast(pa.large_string()) if array.type == pa.string_view() else array


def _apply_update(column: pa.Array, update: ColumnUpdate) -> pa.Array:
    """Write the values of `update` into `column`, preserving its Arrow type."""
    arrow_type, (rows, values) = column.type, update
    imputed_values = values.cast(pl.String) if values.dtype in (pl.Categorical, pl.Enum) else values
    new_values = imputed_values.to_arrow(compat_level=_ARROW_COMPAT_LEVEL)
    if pa.types.is_dictionary(arrow_type):
        labels = _cast_string_views(column.dictionary)
        new_values = new_values.cast(labels.type)
        new_labels = pc.unique(new_values.filter(pc.invert(pc.is_in(new_values, labels))))
        labels = pa.concat_arrays([labels, new_labels])
        new_indices = pc.index_in(new_values, labels).cast(arrow_type.index_type)
        indices = _scatter_values(column.indices, rows, new_indices)
        labels = labels.cast(arrow_type.value_type)
        return pa.DictionaryArray.from_arrays(indices, labels, ordered=arrow_type.ordered)
    if pa.types.is_null(arrow_type):
        column, arrow_type = column.cast(new_values.type), new_values.type
    if pa.types.is_decimal(arrow_type) and values.dtype.is_float():
        quantum, decimal_context = Decimal(1).scaleb(-arrow_type.scale), Context(prec=400)
        decimals = [Decimal(repr(v)).quantize(quantum, context=decimal_context) for v in values]
        new_values = pa.array(decimals, arrow_type)
    column = _cast_string_views(column)
    return _scatter_values(column, rows, new_values.cast(column.type, safe=False)).cast(arrow_type)


def _scatter_values(column: pa.Array, rows: Indices, new_values: pa.Array) -> pa.Array:
    return pa.concat_arrays([column, new_values]).take(build_gather_indices(len(column), rows))
