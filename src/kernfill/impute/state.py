"""The state of a fitted imputer."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from kernfill.impute.constraints.constraint_set import ConstraintSet
from kernfill.impute.distributions.batch import ConditionalModel
from kernfill.impute.transforms import Keys
from kernfill.tabular.results import ResultTable

Model = TypeVar("Model", bound=ConditionalModel)


@dataclass(frozen=True)
class FittedState(Generic[Model]):
    """The immutable result of `fit`."""

    keys: Keys
    constraints: ConstraintSet
    model: Model
    indicator_columns: tuple[int, ...]  # the columns that get a missing indicator
    report: ResultTable
    row_count: int  # of the training rows that the model stores
