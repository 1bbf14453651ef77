"""Find the columns that must remain text when a table is written in another file format.

A text column is converted to its inferred type only if that is lossless for every cell.
"""

from decimal import Decimal

import polars as pl

from kernfill.io.column_format import ColumnFormat, build_number_pattern, normalize_numbers
from kernfill.io.reading.table_file import TableFile

_CODE_PREFIX_PATTERN = r"^(?:\+|-?0[0-9])"  # a plus sign or a leading zero
# A time zone, or more than microsecond precision.
_LOSSY_DATETIME_PATTERN = r"(?i):\d\d(?:\.\d+)?(?: ?[ap]m)? ?(?:Z|UTC|[-+]\d[\d:]*)$|\.\d{6}0*[1-9]"
_MAX_FLOAT_DIGITS = 17


def get_unnamed_column(frame: pl.DataFrame, name: str) -> pl.Series:
    """Return column `name` unnamed, since polars treats a name such as ^a$ as a regex."""
    return frame[name].alias("")


def find_text_columns(table: TableFile) -> frozenset[str]:
    """Find the string columns, and those where typing an observed cell would lose information."""
    text_columns: set[str] = set()
    for batch, typed_frame in table.iter_batches("Checking"):
        for name in set(table.column_names) - text_columns:
            cells = get_unnamed_column(batch.cells, name)
            values = get_unnamed_column(typed_frame, name)
            if cells.dtype != pl.String:
                continue
            if values.dtype == pl.String or not _is_lossless(
                cells, values, table.column_formats[name]
            ):
                text_columns.add(name)
    return frozenset(text_columns)


def _is_lossless(cells: pl.Series, values: pl.Series, column_format: ColumnFormat) -> bool:
    """Return whether the typed `values` preserve the text of each observed cell."""
    cells, values = cells.filter(values.is_not_null()).str.strip_chars(), values.drop_nulls()
    if values.dtype == pl.Boolean:
        return bool(cells.str.to_lowercase().is_in(["true", "false"]).all())
    if values.dtype.is_temporal():
        return not cells.str.contains(_LOSSY_DATETIME_PATTERN).any()
    noncanonical_mask = (cells != values.cast(pl.String)) | (column_format.decimal != ".")
    cells, values = cells.filter(noncanonical_mask), values.filter(noncanonical_mask)
    number_mask = cells.str.contains(build_number_pattern(column_format.decimal))
    if (cells.str.contains(_CODE_PREFIX_PATTERN) | ~number_mask).any():
        return False
    if values.dtype.is_integer():
        return True
    long_mask = cells.str.len_bytes() > 15
    digits = normalize_numbers(cells.filter(long_mask), column_format.decimal)
    return all(map(_is_float_representation, digits, values.filter(long_mask)))


def _is_float_representation(digits: str, value: float) -> bool:
    """Return whether `digits` is `value` in its shortest form, or rounded to as many digits."""
    exact = Decimal(digits)
    digit_count = len(exact.as_tuple().digits)
    if exact == Decimal(repr(value)):
        return True
    may_be_formatted_float = digit_count <= _MAX_FLOAT_DIGITS or "e" in digits.lower()
    return may_be_formatted_float and exact == Decimal(f"{value:.{digit_count}g}")
