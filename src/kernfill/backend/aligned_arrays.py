"""Arrays whose last axis is one SIMD vector, aligned to the cache line."""

import ctypes
import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from kernfill.backend.simd import LANES


def empty(*shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Allocate an array of shape `(*shape, LANES)`, aligned to the 64-byte cache line."""
    size = math.prod(shape) * LANES
    buffer = np.empty(size + LANES, dtype)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(buffer.data)) % 64 // buffer.itemsize
    return buffer[start : start + size].reshape(*shape, LANES)


def zeros(*shape: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """Allocate an aligned array like `empty`, filled with zeros."""
    array = empty(*shape, dtype=dtype)
    array.fill(0)
    return array


def copy(array: NDArray[Any]) -> NDArray[Any]:
    """Return an aligned copy of `array`."""
    aligned = empty(*array.shape[:-1], dtype=array.dtype)
    aligned[:] = array
    return aligned


def allocate_arrays(shapes: list[tuple[int, ...]]) -> list[NDArray[Any]]:
    """Return an uninitialised aligned array for each of `shapes`, all from one allocation."""
    offsets = list(itertools.accumulate(map(math.prod, shapes), initial=0))
    buffer = empty(offsets[-1])
    return [
        buffer[offsets[k] : offsets[k + 1]].reshape(*shape, LANES) for k, shape in enumerate(shapes)
    ]


def pack_rows(rows: NDArray[Any], multiple: int = 1) -> NDArray[Any]:
    """Pack `(n, d)` rows as `(blocks, d, LANES)`, one row per lane, padded with zeros."""
    row_count, width = rows.shape
    full_blocks, remainder = divmod(row_count, LANES)
    packed = zeros(-(-row_count // (LANES * multiple)) * multiple, width, dtype=rows.dtype)
    blocks = rows[: full_blocks * LANES].reshape(full_blocks, LANES, width)
    packed[:full_blocks] = blocks.swapaxes(1, 2)
    if remainder:
        packed[full_blocks, :, :remainder] = rows[full_blocks * LANES :].T
    return packed
