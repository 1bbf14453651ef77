"""Fitted metadata of one column, and conversion between its cells and matrix values."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from kernfill.backend.arrays import ALLOW_INF, Floats, Mask, NonNegative
from kernfill.tabular.cells import (
    DATETIME_STORAGE_TYPES,
    LABEL_STORAGE_TYPES,
    Cells,
    Level,
    StorageType,
    cells_from_codes,
    normalise_level,
)
from kernfill.tabular.column_types import (
    CATEGORICAL_TYPES,
    MAX_EXACT_INTEGER,
    MAX_LEVELS,
    UNUSED_TYPES,
    ColumnType,
    get_numeric_type,
)
from kernfill.tabular.discrete import find_allowed_values, snap_to_allowed
from kernfill.tabular.flags import is_checked_label
from kernfill.tabular.hashing import compute_sort_keys, generate_salt, hash_labels
from kernfill.tabular.sentinels import MIN_REGULAR_CELLS, Sentinels, find_sentinels
from kernfill.tabular.text_values import count_decimal_places, infer_template, parse_label

_MAX_MAGNITUDE = 1e305  # Above this magnitude, differences and draws would overflow.
_TIMESTAMP_RANGE = (-62135596800.0, 253402300799.0)  # The years 1 to 9999, in seconds since 1970.
_BLANK_LEVEL = "(blank)"  # the last level of a flag column
_DECIMAL_STEPS = tuple(10.0**-exponent for exponent in range(12))
_TIME_STEPS = (86400.0, 3600.0, 60.0, 1.0, 1e-3, 1e-6)


@dataclass(frozen=True)
class Column:
    """The fitted metadata of one column.

    Its matrix values are numbers or, if it has levels, indices into `levels`; -1 is an unseen
    level. Ordered levels are sorted by rank, others by descending frequency. Valid numbers are
    `low` plus a multiple of `step`, or any number if `step` is 0. If `allowed_values` is not
    empty, no other number is valid.

    An unused column stores no values, and the levels of a "code" column are hashes keyed by
    `salt`. Numbers and dates given as text have a format `template`. A column with a `period` is
    read into [cut, cut + period) and written into [period_start, period_start + period).
    `sentinels`, such as -9999, are read as missing but never imputed. If `detects_sentinels`,
    new rows are checked for further sentinels.
    """

    name: Any
    column_type: ColumnType
    storage: StorageType
    levels: Annotated[tuple[Level, ...], ALLOW_INF] = ()
    low: float = 0.0
    high: float = 0.0
    step: NonNegative = 0.0
    salt: str = ""
    template: str = ""
    period: NonNegative = 0.0
    cut: float = 0.0
    period_start: float = 0.0
    sentinels: Sentinels = ()
    detects_sentinels: bool = False
    allowed_values: tuple[float, ...] = ()

    @property
    def is_used(self) -> bool:
        return self.column_type not in UNUSED_TYPES

    @property
    def is_imputable(self) -> bool:
        return self.is_used and self.column_type not in ("code", "flag")

    @property
    def is_binary(self) -> bool:
        """Whether the column is numeric and has two allowed values."""
        return len(self.allowed_values) == 2

    @property
    def is_categorical(self) -> bool:
        """Whether imputation errors are misclassification rates: it has levels or is binary."""
        return bool(self.levels) or self.is_binary

    @cached_property
    def _level_indices(self) -> dict[Level, int]:
        return {level: index for index, level in enumerate(self.levels)}

    @classmethod
    def fit(
        cls,
        name: Hashable,
        column_type: ColumnType,
        cells: Cells,
        level_order: Sequence[Any] | None = None,
        is_inferred: bool = False,
        sentinels: Sentinels | None = (),
    ) -> "Column":
        """Fit a column of `column_type` to `cells`. `level_order` ranks an ordered column's levels.

        If the type `is_inferred`, a numeric column gets its `allowed_values` and, if `sentinels`
        is None, is searched for sentinels.
        """
        if column_type in UNUSED_TYPES:
            return cls(name, column_type, cells.storage)
        if cells.storage == "other":
            raise ValueError(
                f"Column {name!r} has an unsupported type: it must contain numbers, dates or "
                "labels. List it in ignore."
            )
        if column_type == "code":
            salt = generate_salt()
            levels = _fit_hashed_levels(cells, salt)
            return cls(name, column_type, cells.storage, levels, high=len(levels) - 1, salt=salt)
        if column_type in CATEGORICAL_TYPES:
            levels = _fit_levels(name, column_type, cells, level_order)
            if column_type == "flag":
                levels += (_BLANK_LEVEL * 2 if _BLANK_LEVEL in levels else _BLANK_LEVEL,)
            return cls(name, column_type, cells.storage, levels, high=len(levels) - 1)
        template = infer_template(cells.labels) if cells.storage == "text" else ""
        cells = convert_to_numeric(name, cells)
        observed = cells.values[~cells.missing_mask]
        is_inferred_number = is_inferred and get_numeric_type(cells) in ("number", "integer")
        if sentinels is None:
            sentinels = find_sentinels(observed) if is_inferred_number else ()
        if sentinels:
            observed = observed[~np.isin(observed, [sentinel for sentinel, _ in sentinels])]
        low, high = float(observed.min()), float(observed.max())
        if 0 < high - low < np.finfo(float).smallest_normal:
            raise ValueError(
                f"Column {name!r} has a range of only {high - low:.3g}, which underflows float64. "
                "Rescale it, or round it."
            )
        step = _infer_step(cells.storage, observed - low)
        has_enough_values = low < high and len(observed) >= MIN_REGULAR_CELLS
        return cls(
            name,
            get_numeric_type(cells),
            cells.storage,
            low=low,
            high=high,
            step=step,
            template=template,
            sentinels=sentinels,
            detects_sentinels=is_inferred_number and has_enough_values,
            allowed_values=find_allowed_values(observed) if is_inferred_number else (),
        )

    def read_cells(self, cells: Cells) -> tuple[Floats, list[Level]]:
        """Convert `cells` to numbers or level indices. Also return the levels unseen at fit.

        Unseen labels of a "code" column are expected and private, so they are not returned.
        """
        values, unseen = self._read_observed(cells)
        if self.column_type == "flag":
            values = np.nan_to_num(values, nan=self.high)
        return values, unseen

    def find_missing(self, values: Floats) -> Mask:
        """Return a mask of the `values` from `read_cells` that were missing in the table."""
        return np.asarray(values == self.high) if self.column_type == "flag" else np.isnan(values)

    def _read_observed(self, cells: Cells) -> tuple[Floats, list[Level]]:
        if not self.is_used or cells.missing_mask.all():
            return np.where(cells.missing_mask, np.nan, 0.0), []
        if self.sentinels:
            numbers = convert_to_numeric(self.name, cells)
            is_sentinel = np.isin(numbers.values, [sentinel for sentinel, _ in self.sentinels])
            cells = replace(cells, values=np.where(is_sentinel, np.nan, cells.values))
        if self.levels and cells.storage != "other":
            return self._read_levels(cells)
        cells = convert_to_numeric(self.name, cells)
        column_types = {get_numeric_type(cells), self.column_type}
        is_compatible = len(column_types) == 1 or column_types == {"number", "integer"}
        if cells.storage == "other" or not is_compatible:
            raise ValueError(
                f"Column {self.name!r} was fitted as {self.column_type}, but contains "
                f"{cells.storage} values. Convert it to the type that it had at fit."
            )
        return self.unwrap_periodic(cells.values), []

    def _read_levels(self, cells: Cells) -> tuple[Floats, list[Level]]:
        labelled = cells.to_labelled().drop_unused_labels()
        level_indices = self._level_indices
        labels = [normalise_level(label) for label in labelled.labels]
        if self.column_type == "code":
            hashes = hash_labels(labels, self.salt)
            return labelled.map_labels([level_indices.get(key, -1) for key in hashes]), []
        if self.column_type == "flag" and is_checked_label(self.levels[0]):
            level_indices = dict.fromkeys(filter(is_checked_label, labels), 0) | level_indices
        values = labelled.map_labels([level_indices.get(label, -1) for label in labels])
        if level_indices.keys() >= set(labels):
            return values, []
        unseen = np.unique(labelled.values[values < 0]).astype(np.intp)
        return values, [labels[index] for index in unseen]

    def get_labels(self, values: Floats) -> list[Any]:
        """Convert level indices to their levels, or numbers to `int` where they are integral."""
        if self.levels:
            return [self.levels[int(index)] for index in values]
        return [int(value) if value.is_integer() else value for value in values.tolist()]

    def unwrap_periodic(self, values: Floats) -> Floats:
        """Shift the values of a periodic column by whole periods into [cut, cut + period)."""
        return self._wrap_periodic(values, self.cut)

    def _wrap_periodic(self, values: Floats, origin: float) -> Floats:
        if not self.period:
            return values
        return np.asarray(values - self.period * np.floor((values - origin) / self.period))

    def write_cells(self, values: Floats) -> Cells:
        """Convert numbers or level indices to cells: the inverse of `read_cells`."""
        if not self.levels:
            return Cells(self.storage, self._wrap_periodic(values, self.period_start))
        cells = Cells(self.storage, values, self.levels)
        if self.storage in LABEL_STORAGE_TYPES:
            return cells
        return Cells(self.storage, cells.map_labels(self.levels))  # type: ignore[arg-type]

    def round_to_valid(self, values: Floats, low: Floats | float, high: Floats | float) -> Floats:
        """Round `values` to the nearest numbers in [low, high] that are valid for the column."""
        rounded = self._round_to_step(values, low, high)
        if not self.allowed_values:
            return rounded
        snapped = snap_to_allowed(np.array(self.allowed_values), values, low, high)
        return np.where(np.isnan(snapped), rounded, snapped)

    def _round_to_step(self, values: Floats, low: Floats | float, high: Floats | float) -> Floats:
        if (
            self.storage in DATETIME_STORAGE_TYPES
            and _TIMESTAMP_RANGE[0] <= self.low <= self.high <= _TIMESTAMP_RANGE[1] + 1
        ):
            low, high = np.clip([low, high], *_TIMESTAMP_RANGE)
        if not self.step:  # An ordered column with many levels is predicted as a number.
            return np.clip(np.rint(values) if self.levels else values, low, high)
        min_steps, max_steps = (np.array([low, high]) - self.low) / self.step
        steps = np.rint((values - self.low) / self.step)
        steps = np.clip(steps, np.ceil(min_steps - 1e-6), np.floor(max_steps + 1e-6))
        rounded = np.asarray(self.low + steps * self.step)
        if self.storage == "decimal":  # Remove the floating-point error of the sum.
            decimal_places = max(
                count_decimal_places(Decimal(f"{number:.15g}")) for number in (self.low, self.step)
            )
            return rounded.round(min(decimal_places, 15)) + 0.0
        return rounded


def convert_to_numeric(name: Hashable, cells: Cells) -> Cells:
    """Convert `cells` to finite numbers or NaN, or raise a ValueError that names the column."""
    if cells.storage == "boolean":
        cells = Cells("integer", cells.map_labels(cells.labels))
    elif cells.storage in LABEL_STORAGE_TYPES:
        labels = [parse_label(label) for label in cells.labels]
        cells = cells_from_codes(cells.values, labels)
        if cells.storage in LABEL_STORAGE_TYPES:
            non_numeric = next(label for label in labels if isinstance(label, str | bool))
            raise ValueError(
                f"Column {name!r} must be numeric, but contains {non_numeric!r}. "
                "Convert its text to numbers or dates, and its missing values to None."
            )
    if (is_infinite := np.isinf(cells.values)).any():
        row = int(np.argmax(is_infinite))
        raise ValueError(
            f"Column {name!r} contains an infinite value ({cells.values[row]}) at row {row}. "
            "If the value is unknown, replace it with NaN; otherwise give a finite number."
        )
    if (is_too_large := np.abs(cells.values) > _MAX_MAGNITUDE).any():
        row = int(np.argmax(is_too_large))
        raise ValueError(
            f"Column {name!r} contains {cells.values[row]:.3g} at row {row}, over the limit of "
            f"{_MAX_MAGNITUDE:g}. If it is a sentinel for a missing value, replace it with NaN; "
            "otherwise rescale the column."
        )
    return cells


def _count_levels(cells: Cells) -> dict[Level, int]:
    labelled = cells.to_labelled()
    counts = np.bincount(labelled.values[~labelled.missing_mask].astype(np.intp))
    return {normalise_level(labelled.labels[k]): counts[k] for k in np.flatnonzero(counts).tolist()}


def _fit_hashed_levels(cells: Cells, salt: str) -> tuple[Level, ...]:
    """Return the hashed levels by descending frequency, in an order independent of `salt`."""
    level_counts = _count_levels(cells)
    counts = Counter[tuple[str, str]]()
    keys = zip(compute_sort_keys(level_counts), hash_labels(level_counts, salt), strict=True)
    for key, count in zip(keys, level_counts.values(), strict=True):
        counts[key] += count
    return tuple(key[1] for key in sorted(counts, key=lambda key: (-counts[key], key)))


def _fit_levels(
    name: Hashable, column_type: ColumnType, cells: Cells, level_order: Sequence[Any] | None
) -> tuple[Level, ...]:
    if cells.storage == "integer" and np.nanmax(np.abs(cells.values)) >= MAX_EXACT_INTEGER:
        raise ValueError(
            f"Column {name!r} has integer categories too large to be exact in float64. "
            "Convert them to text."
        )
    level_counts = _count_levels(cells)
    if len(level_counts) > MAX_LEVELS:
        raise ValueError(
            f"Column {name!r} has {len(level_counts):,} levels, over the limit of "
            f"{MAX_LEVELS:,}. Ignore it, or merge levels."
        )
    if column_type != "ordered":
        return tuple(sorted(level_counts, key=lambda level: (-level_counts[level], str(level))))
    if level_order is None:
        return tuple(level_counts)
    ranks = {normalise_level(level): index for index, level in enumerate(level_order)}
    for level in level_counts:
        if level not in ranks:
            raise ValueError(
                f"Column {name!r} contains {level!r}, which is not among its levels in ordinal. "
                "Add it."
            )
    return tuple(sorted(level_counts, key=ranks.__getitem__))


def _infer_step(storage: StorageType, offsets: Floats) -> float:
    """Return the largest decimal or time unit of which all `offsets` are multiples."""
    if storage in ("float", "integer"):
        return float(storage == "integer")
    steps = _DECIMAL_STEPS if storage == "decimal" else _TIME_STEPS
    span = offsets.max()
    tolerance = 4e-7 if storage in DATETIME_STORAGE_TYPES else 1e-15 * span + 1e-13
    for step in steps:
        if span >= step / 2 and np.abs(offsets - np.rint(offsets / step) * step).max() <= tolerance:
            return step
    return 1e-6 if storage in DATETIME_STORAGE_TYPES else 0.0
