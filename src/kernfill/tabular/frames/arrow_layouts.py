"""Conversion of Arrow's view and run-end layouts, which lack `take`, to plain ones and back."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc


def get_plain_type(data_type: Any) -> Any:
    """Return the equivalent of `data_type` without views or run-end encoding."""

    def convert_field(field: Any) -> Any:
        return field.with_type(get_plain_type(field.type))

    if pa.types.is_string_view(data_type):
        return pa.large_string()
    if pa.types.is_binary_view(data_type):
        return pa.large_binary()
    if pa.types.is_run_end_encoded(data_type):
        return data_type.value_type
    if pa.types.is_list(data_type):
        return pa.list_(convert_field(data_type.value_field))
    if pa.types.is_large_list(data_type):
        return pa.large_list(convert_field(data_type.value_field))
    if pa.types.is_fixed_size_list(data_type):
        return pa.list_(convert_field(data_type.value_field), data_type.list_size)
    if pa.types.is_struct(data_type):
        return pa.struct(map(convert_field, data_type))
    if pa.types.is_map(data_type):
        fields = map(convert_field, (data_type.key_field, data_type.item_field))
        return pa.map_(*fields, data_type.keys_sorted)
    return data_type


def decode_column(column: Any) -> Any:
    """Convert the chunked array `column` to its plain type."""
    if pa.types.is_run_end_encoded(column.type):
        return pc.run_end_decode(column)
    plain_type = get_plain_type(column.type)
    return column if plain_type == column.type else column.cast(plain_type)


def encode_column(column: Any, data_type: Any) -> Any:
    """Invert `decode_column`. An all-null column that was given another type keeps that type."""
    if column.type == data_type or column.type != get_plain_type(data_type):
        return column
    if pa.types.is_run_end_encoded(data_type):
        return pc.run_end_encode(column, run_end_type=data_type.run_end_type)
    if pa.types.is_string_view(data_type) or pa.types.is_binary_view(data_type):
        # In pyarrow 21 to 24, a cast of short strings leaves a null buffer, which crashes exports.
        chunks = [pa.array(chunk.to_pylist(), data_type) for chunk in column.chunks]
        return pa.chunked_array(chunks, data_type)
    return column.cast(data_type)
