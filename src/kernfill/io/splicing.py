"""Scan the bytes of delimited text, to validate its quoting and to replace cells in place.

The CSV parser returns values without their byte offsets, and silently accepts an unclosed quote.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from kernfill.backend.arrays import Indices, Mask
from kernfill.backend.jit import compiled, inlined
from kernfill.io.size_limits import MAX_CELL_BYTES, MAX_ROW_BYTES

_ROW, _STATE, _CELL_LENGTH, _ROW_LENGTH, _QUOTE_ROW, _ERROR, _BOUNDARY, _BOUNDARY_ROW = range(8)
_CELL_START, _UNQUOTED, _QUOTED, _AFTER_QUOTE, _AFTER_CR = range(5)
_QUOTE, _CR, _LF, _SPACE = b'"\r\n '
_CELL_TOO_LONG, _ROW_TOO_LONG, _UNCLOSED_QUOTE = 1, 2, 3
_COLUMN_BITS = 17  # low bits of an edit key: the column index, then the insert-after bit


class RowBoundary(NamedTuple):
    """The byte offset at which a row starts, and that row's index."""

    byte_offset: int
    row_index: int


def find_batch_boundaries(
    file_label: str, blocks: Iterable[bytes], separator: str, offset: int
) -> tuple[list[RowBoundary], Mask]:
    """Return the boundaries that split the text into batches, and a mask of its blank lines.

    The boundaries are the start of the text, the last row start in each block, and the end. Blank
    lines count as rows. An unclosed quote, or a cell or row over its size limit, raises ValueError.
    """
    scan_state = np.zeros(8, np.intp)
    boundaries = [RowBoundary(offset, 0)]
    blank_masks = []
    # In space-separated text a row is always one line, so quotes need no validation.
    quote = -1 if ord(separator) == _SPACE else _QUOTE
    for block in blocks:
        scan_state[_BOUNDARY] = 0
        first_row = scan_state[_ROW]
        blank_mask = np.zeros(len(block) + 1, np.bool_)
        _scan_block(np.frombuffer(block, np.uint8), ord(separator), quote, scan_state, blank_mask)
        if scan_state[_ERROR]:
            break
        if scan_state[_BOUNDARY]:
            byte_offset = offset + int(scan_state[_BOUNDARY])
            boundaries.append(RowBoundary(byte_offset, int(scan_state[_BOUNDARY_ROW])))
        blank_masks.append(blank_mask[: scan_state[_ROW] - first_row].copy())
        offset += len(block)
    line_number = scan_state[_ROW] + 1
    if scan_state[_ERROR] == _ROW_TOO_LONG or scan_state[_ROW_LENGTH] > MAX_ROW_BYTES:
        raise ValueError(
            f"Line {line_number} of {file_label} is over {MAX_ROW_BYTES >> 20} MB. Shorten it."
        )
    if scan_state[_ERROR] == _UNCLOSED_QUOTE or scan_state[_STATE] == _QUOTED:
        raise ValueError(
            f"A quote opens in line {scan_state[_QUOTE_ROW] + 1} of {file_label} and does not "
            f"close at the end of a cell within {MAX_CELL_BYTES:,} bytes. Close it, or double any "
            "quote inside the cell."
        )
    if scan_state[_ERROR]:
        raise ValueError(
            f"A cell in line {line_number} of {file_label} is over {MAX_CELL_BYTES:,} bytes. "
            "Shorten it."
        )
    end = RowBoundary(offset, int(scan_state[_ROW]) + bool(scan_state[_ROW_LENGTH]))
    boundaries = [boundary for boundary in boundaries if boundary.row_index < end.row_index]
    return [*boundaries, end], np.concatenate([*blank_masks, [False]])


@compiled
def _scan_block(
    text: Any, separator: int, quote: int, scan_state: Indices, blank_mask: Mask
) -> None:
    row, state = scan_state[_ROW], scan_state[_STATE]
    cell_start, row_start = -scan_state[_CELL_LENGTH], -scan_state[_ROW_LENGTH]
    for index, byte in enumerate(text):
        if state == _QUOTED:
            state = _AFTER_QUOTE if byte == quote else _QUOTED
        elif byte == separator:
            state, cell_start = _CELL_START, index + 1
        elif byte in (_CR, _LF):
            if index - row_start > MAX_ROW_BYTES:
                scan_state[_ERROR] = _ROW_TOO_LONG
                break
            if not (byte == _LF and state == _AFTER_CR):
                blank_mask[row - scan_state[_ROW]] = index == row_start
                row += 1
            state = _AFTER_CR if byte == _CR else _CELL_START
            cell_start = row_start = index + 1
            # After a CR at the end of the block, an LF may follow in the next block.
            if byte == _LF or index + 1 < len(text):
                scan_state[_BOUNDARY], scan_state[_BOUNDARY_ROW] = index + 1, row
        elif byte == quote and state != _UNQUOTED:
            scan_state[_QUOTE_ROW] = scan_state[_QUOTE_ROW] if state == _AFTER_QUOTE else row
            state = _QUOTED
        elif state == _AFTER_QUOTE and byte != _SPACE:
            scan_state[_ERROR] = _UNCLOSED_QUOTE
            break
        else:
            state = _UNQUOTED
        if index - cell_start >= MAX_CELL_BYTES:
            scan_state[_ERROR] = _CELL_TOO_LONG
            break
    scan_state[_ROW], scan_state[_STATE] = row, state
    scan_state[_CELL_LENGTH] = len(text) - cell_start
    scan_state[_ROW_LENGTH] = len(text) - row_start


def build_edit_keys(row_indices: Indices, column: int, insert_after: bool) -> Indices:
    """Encode keys for `splice_cells`: replace the cells of `column`, or insert after them."""
    return row_indices << _COLUMN_BITS | column << 1 | insert_after


def splice_cells(
    text: bytes, first_row: int, separator: str, keys: Indices, cells: bytes, end_offsets: Indices
) -> memoryview:
    """Apply edits to `text`, which holds complete rows starting at the index `first_row`.

    Edit e writes the slice of `cells` that ends at `end_offsets[e]` to the location encoded in
    `keys[e]`, or at the end of the row if the row has no such column.
    """
    order = np.argsort(keys, kind="stable")
    out = np.empty(len(text) + len(cells), np.uint8)
    source, replacement = np.frombuffer(text, np.uint8), np.frombuffer(cells, np.uint8)
    edits = np.append(keys[order], -1), np.append(0, end_offsets)[order], end_offsets[order]
    return out[: _apply_edits(source, first_row, ord(separator), edits, replacement, out)].data


@compiled
def _apply_edits(text: Any, row: int, separator: int, edits: Any, cells: Any, out: Any) -> int:
    keys, start_offsets, end_offsets = edits
    position = read_offset = write_offset = edit_index = 0
    key = row << _COLUMN_BITS
    while keys[edit_index] >= 0 and position <= len(text):
        start = position
        while position < len(text) and text[position] == _QUOTE:
            position += 1
            while position < len(text) and text[position] != _QUOTE:
                position += 1
            position = min(position + 1, len(text))
        while position < len(text) and not _ends_cell(text[np.uint64(position)], separator):
            position += 1
        is_row_end = position == len(text) or text[position] != separator
        while keys[edit_index] | 1 == key | 1 or (
            is_row_end and keys[edit_index] >> _COLUMN_BITS == row
        ):
            stop = start if keys[edit_index] == key else position
            write_offset = _copy_bytes(text, read_offset, stop, out, write_offset)
            cell_start, cell_stop = start_offsets[edit_index], end_offsets[edit_index]
            write_offset = _copy_bytes(cells, cell_start, cell_stop, out, write_offset)
            read_offset = position
            edit_index += 1
        is_crlf = position + 1 < len(text) and text[position] == _CR and text[position + 1] == _LF
        position += 1 + is_crlf
        row += is_row_end
        key = row << _COLUMN_BITS if is_row_end else key + 2
    return _copy_bytes(text, read_offset, len(text), out, write_offset)


@inlined
def _ends_cell(byte: int, separator: int) -> bool:
    return (byte == separator) | (byte == _CR) | (byte == _LF)


@inlined
def _copy_bytes(source: Any, start: int, stop: int, out: Any, write_offset: int) -> int:
    for index in range(stop - start):  # Unsigned indices avoid Numba's wraparound check.
        out[np.uint64(write_offset + index)] = source[np.uint64(start + index)]
    return write_offset + stop - start
