"""Adapter for Arrow tables and record batches."""

from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa

from kernfill.backend.arrays import Floats, Mask
from kernfill.tabular.cells import Cells, ColumnUpdate, cells_from_codes
from kernfill.tabular.frames.arrow_layouts import decode_column, encode_column
from kernfill.tabular.frames.columnar import ColumnarFrame


class ArrowFrame(ColumnarFrame):
    """Adapter for Arrow. It handles the dictionaries, types and metadata that narwhals cannot."""

    def __init__(self, table: Any) -> None:
        self.schema, self.is_batch = table.schema, isinstance(table, pa.RecordBatch)
        self.table = pa.Table.from_batches([table]) if self.is_batch else table
        super().__init__(pa.table(list(map(decode_column, self.table.columns)), self.schema.names))

    def read_cells(self, column_index: int) -> Cells:
        column = self._get_column(column_index)
        if column.dtype != nw.Categorical:
            return super().read_cells(column_index)
        array = column.to_native().unify_dictionaries().combine_chunks()
        codes = array.indices.to_numpy(zero_copy_only=False).astype(float)
        labels = array.dictionary.to_pylist()
        missing_mask = cells_from_codes(codes, labels).missing_mask
        codes = np.where(missing_mask, np.nan, codes)
        return Cells("ordered" if array.type.ordered else "category", codes, labels)

    def _mask_column(self, native: Any, hidden_mask: Mask) -> Any:
        return native.take(pa.array(np.arange(self.row_count), mask=hidden_mask))

    def create_like(self, columns: Mapping[Any, Floats]) -> Any:
        return self._restore_container(super().create_like(columns))

    def select_subset(self, rows: Any, columns: Sequence[int]) -> Any:
        indices = np.arange(self.row_count)[rows]
        return self._build_table(
            {str(self.names[j]): self._get_column(j)[indices] for j in columns}
        )

    def _build_table(self, columns: dict[str, Any]) -> Any:
        fields_by_name = {field.name: field for field in self.schema}
        arrays, fields = [], []
        for name, column in columns.items():
            array = column.to_native()
            field = fields_by_name.get(name) or pa.field(name, array.type)
            if array.type != field.type and array.equals(self.frame.get_column(name).to_native()):
                array = self.table[name]  # It is unchanged, so it needs no encoding.
            arrays.append(encode_column(array, field.type))
            is_nullable = field.nullable or array.null_count > 0
            fields.append(field.with_type(arrays[-1].type).with_nullable(is_nullable))
        schema = pa.schema(fields, self.schema.metadata)
        return self._restore_container(pa.table(arrays, schema=schema))

    def _restore_container(self, table: Any) -> Any:
        if not self.is_batch:
            return table
        arrays = [column.combine_chunks() for column in table.columns]
        return pa.record_batch(arrays, schema=table.schema)

    def _update_column(self, column: Any, update: ColumnUpdate) -> Any:
        if column.dtype != nw.Categorical:
            return super()._update_column(column, update)
        array = column.to_native().unify_dictionaries().combine_chunks()
        labels = array.dictionary.to_pylist()
        label_indices, new_labels = update.find_label_indices(labels)
        codes = array.indices.to_numpy(zero_copy_only=False).astype(float)
        codes[update.rows] = label_indices
        updated = pa.DictionaryArray.from_arrays(
            pa.array(codes, mask=np.isnan(codes)).cast(array.type.index_type),
            pa.array([*labels, *new_labels], array.type.value_type),
            ordered=array.type.ordered,
        )
        return nw.from_native(pa.chunked_array([updated]), series_only=True)

    def _get_native_type(self, column: Any) -> Any:
        return column.to_native().type

    def _cast_like(self, values: Any, column: Any) -> Any:
        native = values.to_native().cast(self._get_native_type(column), safe=False)
        return nw.from_native(native, series_only=True)

    def _concatenate_columns(self, first: Any, second: Any) -> Any:
        return pa.chunked_array([*first.chunks, *second.chunks], first.type)
