"""Positional alignment of the rows of Dask collections with different partitions.

Dask itself aligns by index, which `read_csv` restarts in every partition.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def map_paired_rows(
    function: Callable[..., Any], X: Any, others: Sequence[Any], meta: Any, *arguments: Any
) -> tuple[Any, int]:
    """Lazily apply `function(partition, *same_rows_of_others, *arguments)` to each partition of X.

    Also return the row count. The partition lengths are computed eagerly, in one pass.
    """
    import dask
    import dask.dataframe as dd

    # Optimised separately, collections with a common source would each repeat its shuffle or
    # merge, and the row order can differ between such runs.
    partitions = [collection.to_delayed(optimize_graph=False) for collection in (X, *others)]
    lengths = dask.compute(*[list(map(dask.delayed(len), chunks)) for chunks in partitions])
    row_counts = list(map(sum, lengths))
    if len(set(row_counts)) > 1:
        raise ValueError(
            f"X has {row_counts[0]:,} rows, but the Dask collections given with it have "
            f"{row_counts[1:]}. Rows are paired by position, so give each the same rows in the "
            "same order."
        )
    offsets = [np.cumsum([0, *counts]) for counts in lengths]
    paired = [
        _repartition_chunks(chunks, source_offsets, offsets[0])
        for chunks, source_offsets in zip(partitions[1:], offsets[1:], strict=True)
    ]
    tasks = [
        dask.delayed(function)(*chunks, *arguments)
        for chunks in zip(partitions[0], *paired, strict=True)
    ]
    with dask.config.set({"dataframe.convert-string": False}):  # Object columns keep their values.
        return dd.from_delayed(tasks, meta, X.divisions, verify_meta=False), row_counts[0]


def _repartition_chunks(
    chunks: Sequence[Any], offsets: np.ndarray, target_offsets: np.ndarray
) -> list[Any]:
    """Split the delayed `chunks`, which start at the rows `offsets`, at `target_offsets`."""
    import dask

    first_chunks = np.searchsorted(offsets, target_offsets[:-1], "right") - 1
    first_chunks = np.minimum(first_chunks, len(chunks) - 1)
    stop_chunks = np.maximum(np.searchsorted(offsets, target_offsets[1:]), first_chunks + 1)
    starts = target_offsets[:-1] - offsets[first_chunks]
    ends = target_offsets[1:] - offsets[first_chunks]
    slices = np.column_stack([first_chunks, stop_chunks, starts, ends]).tolist()
    slice_rows = dask.delayed(_slice_rows)
    # The chunks are unpacked: within a list, Dask would release the futures of persisted chunks.
    return [slice_rows(start, end, *chunks[first:stop]) for first, stop, start, end in slices]


def _slice_rows(start: int, end: int, *chunks: Any) -> Any:
    import pandas as pd

    return pd.concat([chunk for chunk in chunks if len(chunk)] or chunks[:1]).iloc[start:end]
