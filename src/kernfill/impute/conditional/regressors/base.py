"""The protocol of a base regressor, with its training input and its output."""

from typing import NamedTuple, Protocol, Self

from kernfill.backend.arrays import Floats, Indices
from kernfill.impute.conditional.features import CellFeatures
from kernfill.tabular.encoding import ColumnEncoder


class TrainingExamples(NamedTuple):
    """The observed cells of one column, in random order."""

    column: int
    starts: Indices  # column c spans the coordinates starts[c] : starts[c + 1]
    coder: ColumnEncoder
    rows: Indices  # indices into the training rows
    values: Floats  # numeric values, or level indices
    mixture_means: Floats  # the mixtures' out-of-fold prediction of each cell, in coordinates
    features: CellFeatures  # of all cells or, in a long table, of a prefix
    targets: Floats  # of the same cells: z-scores, or one-hot classes
    held_out_count: int  # the length of the prefix that is predicted as if missing
    feature_weights: Floats  # one per column
    points: Floats  # of all training rows
    batches: Indices | None  # IDs of dependent examples that must be held out together

    @property
    def coordinate_range(self) -> tuple[int, int]:
        """The start and stop of the target column's coordinates."""
        return int(self.starts[self.column]), int(self.starts[self.column + 1])


class BasePrediction(NamedTuple):
    """One regressor's output per row: a z-score, or probabilities of the classes or all levels."""

    mean: Floats  # (rows, outputs)
    variance: Floats | None = None  # for a numeric column, if the regressor estimates it


class ColumnRegressor(Protocol):
    """A frozen dataclass that predicts one column from `CellFeatures`."""

    @classmethod
    def fit(cls, examples: TrainingExamples) -> Self | None:
        """Fit the regressor, or return None if it does not apply to this column."""

    def predict(
        self, features: CellFeatures, example_indices: Indices | None
    ) -> dict[str, BasePrediction]:
        """Return predictions by name. Row i must not use the example `example_indices[i]`."""
