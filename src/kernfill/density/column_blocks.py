"""Splitting of wide tables into overlapping blocks of correlated columns, for linear cost."""

from dataclasses import dataclass

import numpy as np

from kernfill.backend.arrays import Floats, IndexVector, Indices
from kernfill.backend.threads import parallel_map, split_range

# Widths count coordinates. No measurement of these values is on record.
MAX_SINGLE_BLOCK_WIDTH = 112  # A table up to this width is one block.
_TARGET_WIDTH = 32  # of the columns that a block imputes
_BLOCK_WIDTH = 64  # of a block, including its predictor columns
_SCREENING_ROWS = 2000  # on which correlations are estimated
_CANDIDATE_COUNT = 48  # related columns kept for each column


@dataclass(frozen=True)
class ColumnBlock:
    """A subset of encoded columns: `target_count` columns to impute, then their predictors."""

    columns: IndexVector
    target_count: int
    coordinates: IndexVector
    starts: IndexVector

    @classmethod
    def from_columns(cls, columns: list[int], target_count: int, starts: Indices) -> "ColumnBlock":
        spans = [np.arange(starts[column], starts[column + 1]) for column in columns]
        local_starts = np.cumsum([0, *map(len, spans)], dtype=np.intp)
        return cls(np.array(columns, np.intp), target_count, np.concatenate(spans), local_starts)

    def select_coordinates(self, X: Floats) -> Floats:
        """Return a copy of the block's coordinates of the encoded rows `X`."""
        return X.take(self.coordinates, axis=1)


def split_into_blocks(X: Floats, starts: Indices) -> list[ColumnBlock]:
    """Return blocks such that each column is a target of exactly one.

    A table of up to `MAX_SINGLE_BLOCK_WIDTH` coordinates is a single block.
    """
    column_count, widths = len(starts) - 1, np.diff(starts)
    if not column_count:
        return []
    if starts[-1] <= MAX_SINGLE_BLOCK_WIDTH:
        return [ColumnBlock.from_columns(list(range(column_count)), column_count, starts)]
    related_columns, correlations = _rank_related_columns(X[:_SCREENING_ROWS], starts)
    is_unassigned = np.ones(column_count, bool)
    column_blocks = []
    while is_unassigned.any():
        targets: list[int] = []
        affinity = np.zeros(column_count)
        while is_unassigned.any() and widths[targets].sum() < _TARGET_WIDTH:
            column = int(np.argmax(np.where(is_unassigned, affinity, -1)))
            targets.append(column)
            is_unassigned[column] = False
            affinity[related_columns[column]] += correlations[column]
        # Each target's best predictor comes before any target's second best.
        predictors = related_columns[targets].T.ravel().tolist()
        candidates = list(dict.fromkeys([*targets, *predictors]))
        block_size = max(len(targets), int((np.cumsum(widths[candidates]) <= _BLOCK_WIDTH).sum()))
        block = ColumnBlock.from_columns(candidates[:block_size], len(targets), starts)
        column_blocks.append(block)
    return column_blocks


def _rank_related_columns(X: Floats, starts: Indices) -> tuple[Indices, Floats]:
    """Rank the other columns for each column by squared correlation, minus its chance level."""
    scaled = np.nan_to_num(X)
    scaled /= np.linalg.norm(scaled, axis=0) + 1e-6
    column_count, widths = len(starts) - 1, np.diff(starts)
    candidate_count = min(_CANDIDATE_COUNT, column_count - 1)

    def rank_chunk(chunk: slice) -> tuple[Indices, Floats]:
        chunk_starts = starts[chunk.start : chunk.stop + 1]
        squares = np.square(scaled[:, chunk_starts[0] : chunk_starts[-1]].T @ scaled) - 1 / len(X)
        squares = np.add.reduceat(squares, chunk_starts[:-1] - chunk_starts[0])
        squares = np.add.reduceat(squares, starts[:-1], axis=1)
        squares /= np.minimum(widths[chunk, None], widths)
        np.fill_diagonal(squares[:, chunk], -np.inf)
        top_columns = np.argpartition(-squares, candidate_count - 1, axis=1)[:, :candidate_count]
        order = np.argsort(-np.take_along_axis(squares, top_columns, 1), 1)
        top_columns = np.take_along_axis(top_columns, order, 1)
        return top_columns, np.take_along_axis(squares, top_columns, 1)

    rankings = parallel_map(rank_chunk, split_range(column_count, 128))
    related_columns, correlations = zip(*rankings, strict=True)
    return np.concatenate(related_columns), np.concatenate(correlations)
