"""Sample the rows of a file that is too large for memory, in one pass over its batches."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from kernfill.tabular.block_sampling import ContiguousBlockSampler

_MIN_OBSERVED_CELLS = 2000  # per column, over all batches


def sample_batches(
    batches: Iterable[pl.DataFrame],
    batch_count: int,
    row_count: int,
    fraction: float,
    options: Mapping[str, Any],
    seed: int,
) -> pl.DataFrame:
    """Sample `fraction` of the `row_count` rows, plus extra rows for rarely observed columns.

    Columns that the estimator `options` ignore are null. If there may be key columns, the sample
    consists of contiguous blocks.
    """
    rng = np.random.default_rng(seed)
    offset = rng.random()
    keys = options.get("group"), options.get("time")
    null_columns = [pl.lit(None).alias(name) for name in options["ignore"] if name not in keys]
    min_observed = 1 + _MIN_OBSERVED_CELLS // batch_count
    chunks, start = [], 0
    for batch in batches:
        if not start:
            sampler = ContiguousBlockSampler.from_options(batch, options, fraction * row_count)
        if sampler:
            sample_mask = sampler.select_rows(batch, start, fraction, offset)
        else:
            sample_mask = rng.random(len(batch)) < fraction
        start += len(batch)
        for column in batch:
            if 0 < (len(column) - column.null_count()) * fraction < min_observed:
                observed_indices = column.is_not_null().arg_true().to_numpy()
                sample_mask[rng.permutation(observed_indices)[:min_observed]] = True
        chunks.append(_copy_buffers(batch.filter(sample_mask).with_columns(null_columns)))
    return pl.concat(chunks)


def _copy_buffers(frame: pl.DataFrame) -> pl.DataFrame:
    """Copy `frame`, so that its strings do not keep the buffers of the whole batch alive."""
    return pl.DataFrame(frame.to_arrow(compat_level=pl.CompatLevel.oldest()))
