"""Detect decimals that are floating-point error, as in a spreadsheet's 0.14000000000000001."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from kernfill.io.column_format import ColumnFormat
from kernfill.io.reading.source import RawBatch

_NOISE_DECIMALS = 12  # only columns with at least this many decimals are examined
_MAX_DECIMALS = 8
_PROBE_ROWS = 50  # checked first, to rule out full-precision columns cheaply


def trim_float_noise(
    column_formats: Mapping[str, ColumnFormat], iter_batches: Callable[[], Iterable[RawBatch]]
) -> dict[str, ColumnFormat]:
    """Return updated formats for the columns whose values need far fewer decimals than written."""
    decimals_by_column = {
        name: 0
        for name, column_format in column_formats.items()
        if column_format.type == "number" and column_format.decimal_places[1] >= _NOISE_DECIMALS
    }
    for batch in iter_batches() if decimals_by_column else ():
        for row_slice in (slice(_PROBE_ROWS), slice(None)):
            for name in list(decimals_by_column):
                cells = batch.cells[name][row_slice].alias("")
                parsed = column_formats[name].parse(cells, batch.row_indices[row_slice])
                values = parsed.drop_nulls().to_numpy()
                decimals = decimals_by_column[name]
                while decimals <= _MAX_DECIMALS and not _is_rounded_to(values, decimals):
                    decimals += 1
                decimals_by_column[name] = decimals
                if decimals > _MAX_DECIMALS:
                    del decimals_by_column[name]
        if not decimals_by_column:
            break
    return {
        name: replace(column_formats[name], decimal_places=(0, max_decimals))
        for name, max_decimals in decimals_by_column.items()
        if max_decimals
    }


def _is_rounded_to(values: np.ndarray, decimals: int) -> bool:
    is_in_range = np.abs(values).max(initial=0) < 10.0 ** (_NOISE_DECIMALS - decimals)
    return bool(is_in_range and np.allclose(values.round(decimals), values, rtol=1e-14, atol=0))
