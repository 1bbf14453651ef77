"""Sampling of a long table in contiguous blocks, so that rows keep their neighbours in time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats, Mask
from kernfill.tabular.frames import open_frame
from kernfill.tabular.key_search import MIN_UNIQUE_FRACTION
from kernfill.tabular.keys import KeyColumn, find_candidate_keys
from kernfill.tabular.schema import COLUMN_TYPE_OPTIONS, Schema

_BLOCK_LENGTH_RANGE = (16, 256)  # minimum and maximum rows of one group in a block
_TARGET_BLOCK_COUNT = 100  # Within that range, the block length is the sample size divided by this.
_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2  # Its multiples modulo 1 are a low-discrepancy sequence.


@dataclass(frozen=True)
class ContiguousBlockSampler:
    """Samples blocks of `window` consecutive rows.

    If groups are interleaved, a block is the rows of one `group` within such a window.
    """

    window: int
    group: KeyColumn | None = None

    @classmethod
    def from_options(
        cls, first_rows: Any, options: Mapping[str, Any], sample_size: float
    ) -> "ContiguousBlockSampler | None":
        """Build a sampler of `sample_size` rows for an imputer's `options`.

        Return None if `first_rows` has no likely group or time key.
        """
        if options.get("group") is None and options.get("time") is None:
            return None
        frame = open_frame(first_rows)
        type_options = {name: options[name] for name in COLUMN_TYPE_OPTIONS}
        schema, values = Schema.fit(frame, **type_options)
        groups, times = find_candidate_keys(
            frame, schema, values, options["group"], options["time"], options["numeric"]
        )
        block_length = int(np.clip(sample_size // _TARGET_BLOCK_COUNT, *_BLOCK_LENGTH_RANGE))
        if not groups:
            return cls(block_length) if times else None
        group = replace(groups[0], salt="")  # A random salt would make the sample irreproducible.
        source_indices = range(len(frame.names))
        group_codes = np.unique(group.read_values(frame, source_indices), return_inverse=True)[1]
        if np.count_nonzero(np.diff(group_codes)) < frame.row_count / 2:
            return cls(block_length)
        time_values: Floats = np.zeros(frame.row_count)
        if times:
            time_values = times[0].read_values(frame, source_indices)
        pair_count = len(np.unique(group_codes + 1j * time_values))
        is_panel = len(np.unique(time_values)) < MIN_UNIQUE_FRACTION * frame.row_count <= pair_count
        # Sampling by group omits whole groups, which is wrong for an ordinary category.
        if group.is_declared or is_panel:
            return cls(block_length * (int(group_codes.max()) + 1), group)
        return cls(block_length) if times else None

    def select_rows(self, table: Any, start_row: int, fraction: float, offset: float) -> Mask:
        """Return a mask of about `fraction` of the batch `table`, which begins at `start_row`.

        Each `offset` gives a different sample.
        """
        frame = open_frame(table)
        block_indices = (start_row + np.arange(frame.row_count)) // self.window
        quasi_random = offset + _GOLDEN_RATIO_CONJUGATE * block_indices
        if self.group:
            group_hashes = self.group.read_values(frame, range(len(frame.names)))
            quasi_random += np.nan_to_num(group_hashes) % 2**32 / 2**32
        return np.asarray(quasi_random % 1 < fraction)
