"""The interfaces of a conditional model, and the batch of distributions that it predicts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.backend.threads import parallel_map
from kernfill.impute.distributions.column import ColumnDistribution

CellIndex = dict[int, Indices]  # ascending row indices, by column
DetectionLimits = Mapping[int, Floats]  # by column, shape (2, rows); NaN if a cell is not censored

_MIN_THREADED_CELLS = 1000


def index_cells(mask: Mask) -> CellIndex:
    return {j: np.flatnonzero(mask[:, j]) for j in np.flatnonzero(mask.any(axis=0)).tolist()}


class KeyedRows(NamedTuple):
    """Rows with their group and time keys.

    Without a group column, all rows are in one group. Without a time column, no row has a time.
    """

    values: Floats
    groups: Floats  # hashes, or NaN
    times: Floats

    def take(self, rows: Indices) -> "KeyedRows":
        return KeyedRows(self.values[rows], self.groups[rows], self.times[rows])


class SamplingStep(NamedTuple):
    """Cells that are drawn together, given those of the earlier steps."""

    cells: CellIndex
    is_burn_in: bool = False  # True if a later step samples these cells again


class DistributionBatch(NamedTuple):
    """The distributions of cells in any columns, rows and draws."""

    distributions: Sequence[ColumnDistribution]

    @property
    def tied_columns(self) -> set[int]:
        return {d.column for d in self.distributions if d.tie_indices is not None}

    def select(self, columns: Iterable[int]) -> "DistributionBatch":
        selected = set(columns)
        return DistributionBatch([d for d in self.distributions if d.column in selected])

    def truncate(
        self, get_limits: Callable[[int, Indices], tuple[Floats, Floats] | None]
    ) -> "DistributionBatch":
        """Truncate to `get_limits(column, rows)`: the lower and upper limits, or None."""
        truncated = []
        for distribution in self.distributions:
            limits = None
            if distribution.smooth_distribution:
                limits = get_limits(distribution.column, distribution.rows)
            truncated.append(distribution.truncate(*limits) if limits else distribution)
        return DistributionBatch(truncated)

    def evaluate(
        self, function: Callable[[ColumnDistribution], ArrayLike], output: Floats, start: int = 0
    ) -> None:
        """Write `function` of each distribution to `output`, whose first row is row `start`.

        Large batches are evaluated in parallel.
        """
        if sum(len(d.rows) for d in self.distributions) >= _MIN_THREADED_CELLS:
            results = parallel_map(function, self.distributions)
        else:
            results = [function(distribution) for distribution in self.distributions]
        for distribution, result in zip(self.distributions, results, strict=True):
            output[..., distribution.rows - start, distribution.column] = result

    def collect_probabilities(self, start: int) -> dict[int, tuple[Indices, Floats]]:
        """Map each categorical column to its row indices, less `start`, and probabilities."""
        chunks: dict[int, list[tuple[Indices, Floats]]] = {}
        for d in self.distributions:
            if d.probabilities is not None:
                chunks.setdefault(d.column, []).append((d.rows, d.probabilities))
        result = {}
        for column, column_chunks in chunks.items():
            rows, probabilities = map(np.concatenate, zip(*column_chunks, strict=True))
            order = np.argsort(rows)
            result[column] = rows[order] - start, probabilities[order]
        return result


class Predictor(ABC):
    """A conditional model, bound to one table. Point estimates need only the abstract members."""

    @property
    @abstractmethod
    def values(self) -> Floats:
        """The table's values, with any that other rows determine."""

    @abstractmethod
    def predict_distribution(self, values: Floats, cells: CellIndex) -> DistributionBatch:
        """Predict the distributions of the missing `cells`, given the rest of `values`.

        After `start_draws`, `values` stacks one copy of the table for each draw, or is a single
        copy while the draws are still equal. The batch's rows are indices into the whole stack.
        """

    def propagate_values(self, values: Floats) -> Floats:
        """Impute the cells that other rows determine. Return `values` itself if none are."""
        return values

    def calibrate(self, columns: Iterable[int]) -> None:
        """Fit the distributions that intervals, probabilities and draws of `columns` need."""
        raise NotImplementedError

    def plan_steps(self, mask: Mask, leading: CellIndex) -> list[SamplingStep]:
        """Return the sampling order of the cells in `mask`, with the `leading` cells early."""
        raise NotImplementedError

    def start_draws(self, count: int, rng: np.random.Generator) -> "Predictor":
        """Return a predictor for `count` draws, each with its own sampled model parameters."""
        raise NotImplementedError


class ConditionalModel(Protocol):
    """A fitted model of each column, given the rest of the table."""

    @property
    def training_values(self) -> Floats:
        """The training rows that the model stores."""

    def bind(self, rows: KeyedRows, limits: DetectionLimits, cache: Any = None) -> Predictor:
        """Return a predictor for `rows`.

        `cache` holds results of the fit, which are reused if `rows` are the training rows.
        """
