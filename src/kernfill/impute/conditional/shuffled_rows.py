"""The training rows of an imputer, with their cross-validation folds."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from kernfill.backend.arrays import ALLOW_NAN, Floats, Indices, Shape
from kernfill.density.ensemble import FOLD_COUNT
from kernfill.impute.conditional.features import EncodedRows
from kernfill.impute.conditional.kriging_prediction import KrigingPrediction, take_kriging_rows
from kernfill.tabular.encoding import TableEncoder

_BATCH_COUNT = 7  # More batches exclude fewer neighbours, but take longer. Not tuned.


@dataclass(frozen=True)
class ShuffledRows:
    """A table's values in random row order, so that any prefix is a random sample."""

    values: Annotated[Floats, Shape("rows columns"), ALLOW_NAN]
    # Rows with the same ID are held out together: a single row, a run in time, or a group.
    unit_ids: Annotated[Indices, Shape("rows")]
    # By column: predictions of missing and held-out cells from the group's and nearby rows.
    kriging_predictions: dict[int, KrigingPrediction]

    @classmethod
    def from_independent_rows(cls, values: Floats) -> "ShuffledRows":
        return cls(np.asfortranarray(values), np.arange(len(values)), {})

    @property
    def folds(self) -> Indices:
        """For each row, the fold of the density whose mixtures were fitted without it."""
        return self.unit_ids % FOLD_COUNT

    @property
    def batches(self) -> Indices | None:
        """For dependent rows, batch IDs: a held-out cell gets no neighbour from its own batch."""
        return self.unit_ids % _BATCH_COUNT if self.kriging_predictions else None

    def take_first(self, row_count: int) -> "ShuffledRows":
        rows = slice(row_count)
        kriging_predictions = take_kriging_rows(self.kriging_predictions, rows)
        return ShuffledRows(self.values[rows], self.unit_ids[rows], kriging_predictions)

    def encode(self, encoder: TableEncoder) -> EncodedRows:
        return EncodedRows.from_values(encoder, self.values, self.kriging_predictions)

    def find_observed_rows(self, position: int) -> Indices:
        """Return the indices of the rows in which the column at `position` is observed."""
        return np.flatnonzero(~np.isnan(self.values[:, position]))
