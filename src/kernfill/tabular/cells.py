"""A library-independent float representation of one column, and of updates to it."""

import datetime as dt
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Context, Decimal
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kernfill.backend.arrays import Floats, Indices, Mask

# "instant" is a datetime with a time zone. "mixed" contains both text and other values.
StorageType = Literal[
    "float", "decimal", "integer", "date", "datetime", "instant", "time", "duration",
    "boolean", "text", "mixed", "category", "ordered", "other",
]  # fmt: skip
Level = bool | int | float | str

LABEL_STORAGE_TYPES: tuple[StorageType, ...] = ("boolean", "text", "mixed", "category", "ordered")
NUMERIC_STORAGE_TYPES: tuple[StorageType, ...] = ("float", "decimal", "integer")
DATETIME_STORAGE_TYPES: tuple[StorageType, ...] = ("date", "datetime", "instant")
_MAX_UNUSED_LABELS = 64  # Reading this many unused labels is faster than dropping them.
_EPOCH = dt.datetime(1970, 1, 1)
MAX_NANOSECOND_OFFSET = 106_751 * 86400.0  # seconds, in whole days, that int64 nanoseconds span
_STORAGE_BY_PYTHON_TYPE: list[tuple[Any, StorageType]] = [
    (bool | np.bool_, "boolean"),
    (dt.timedelta | np.timedelta64, "duration"),
    (Integral, "integer"),
    (Real, "float"),
    (Decimal, "decimal"),
    (str, "text"),
    (dt.datetime | np.datetime64, "datetime"),
    (dt.date, "date"),
    (dt.time, "time"),
]


@dataclass(frozen=True)
class Cells:
    """One column as float64 `values`, with NaN for missing values.

    Dates are seconds since 1970, times and durations are seconds, and the values of
    `LABEL_STORAGE_TYPES` are indices into `labels`.
    """

    storage: StorageType
    values: Floats
    labels: Sequence[Any] = ()

    @property
    def missing_mask(self) -> Mask:
        return np.isnan(self.values)

    def map_labels(self, lookup: Sequence[float] | Floats) -> Floats:
        """Map each label index to its entry in `lookup`. Missing values remain NaN."""
        padded = np.empty(len(lookup) + 1)
        padded[:-1], padded[-1] = lookup, np.nan
        return padded[np.fmax(self.values, -1).astype(np.intp)]

    def to_labelled(self) -> "Cells":
        """Return the column as label indices. Numbers get their distinct values as labels."""
        if self.storage in LABEL_STORAGE_TYPES:
            return self
        distinct = np.unique(self.values[~self.missing_mask])
        codes = np.where(self.missing_mask, np.nan, np.searchsorted(distinct, self.values))
        labels = [int(v) for v in distinct] if self.storage == "integer" else distinct.tolist()
        return Cells("category", codes, labels)

    def drop_unused_labels(self) -> "Cells":
        """Drop unused labels if labels far outnumber rows, as in a slice of a large categorical."""
        if len(self.labels) <= 2 * len(self.values) + _MAX_UNUSED_LABELS:
            return self
        used_codes = np.unique(self.values[~self.missing_mask])
        codes = np.where(self.missing_mask, np.nan, np.searchsorted(used_codes, self.values))
        return Cells(self.storage, codes, [self.labels[int(index)] for index in used_codes])


@dataclass(frozen=True)
class ColumnUpdate:
    """The new values `cells` for the row indices `rows` of one column."""

    rows: Indices
    cells: Cells

    def to_floats(self) -> Floats | None:
        """Return the values as floats, or None if they are not numeric."""
        cells = self.cells
        if cells.storage in NUMERIC_STORAGE_TYPES:
            return cells.values
        is_labelled = cells.storage in LABEL_STORAGE_TYPES
        if is_labelled and not any(isinstance(label, str) for label in cells.labels):
            return cells.map_labels(cells.labels)
        return None

    def to_integers(self, dtype: Any) -> NDArray[Any] | None:
        """Round and clip the values to the integer `dtype`. Return None if they are not numeric."""
        if (numbers := self.to_floats()) is None:
            return None
        limits = np.iinfo(dtype)
        clipped = np.clip(np.rint(numbers), limits.min, np.nextafter(limits.max + 1, 0))
        return np.asarray(clipped, dtype)

    def clip_magnitude(self, max_magnitude: float) -> "ColumnUpdate":
        """Return the update with its values clipped to ±`max_magnitude`, unless they are labels."""
        if self.cells.storage in LABEL_STORAGE_TYPES:
            return self
        clipped = self.cells.values.clip(-max_magnitude, max_magnitude)
        return ColumnUpdate(self.rows, replace(self.cells, values=clipped))

    def to_decimals(self, precision: int, scale: int) -> list[Decimal] | None:
        """Round and clip the values to a decimal type. Return None if they are not numeric."""
        if (numbers := self.to_floats()) is None:
            return None
        context, quantum = Context(prec=precision), Decimal(1).scaleb(-scale)
        max_value = Decimal(10**precision - 1).scaleb(-scale, context)
        min_value = max_value.copy_negate()
        clipped = (min(max(Decimal(repr(v)), min_value), max_value) for v in numbers.tolist())
        return [value.quantize(quantum, context=context) for value in clipped]

    def to_array(self) -> NDArray[Any]:
        """Return the values in the NumPy dtype of their storage type. Instants are in UTC."""
        storage, values = self.cells.storage, self.cells.values
        if storage in LABEL_STORAGE_TYPES:
            return np.array(self.cells.labels, object)[values.astype(np.intp)]
        if storage == "integer" and np.abs(values).max() >= 2.0**63:
            return np.array([int(value) for value in values.tolist()], object)
        if storage in NUMERIC_STORAGE_TYPES:
            return np.rint(values).astype(np.int64) if storage == "integer" else values
        if storage == "duration" and np.abs(values).max() < 1e6:
            return np.rint(values * 1e9).astype("m8[ns]")
        ticks = np.rint(values * 1e6).astype("m8[us]" if storage == "duration" else "M8[us]")
        return ticks.astype("M8[D]") if storage == "date" else ticks

    def to_objects(self) -> list[Any]:
        """Return the values as Python objects."""
        storage, array = self.cells.storage, self.to_array()
        values: list[Any] = (array.astype("m8[us]") if storage == "duration" else array).tolist()
        if storage == "decimal":
            return [Decimal(f"{value:.15g}") for value in values]
        if storage == "instant":
            return [value.replace(tzinfo=dt.UTC) for value in values]
        return [value.time() for value in values] if storage == "time" else values

    def find_label_indices(self, labels: Sequence[Any]) -> tuple[Indices, list[Any]]:
        """Return each value's index in `labels`, and the new labels that must be appended to it."""
        label_indices = {normalise_level(label): index for index, label in enumerate(labels)}
        distinct, inverse = np.unique(self.cells.values, return_inverse=True)
        distinct_labels = ColumnUpdate(self.rows, replace(self.cells, values=distinct)).to_objects()
        new_labels = [v for v in distinct_labels if normalise_level(v) not in label_indices]
        for index, label in enumerate(new_labels, len(labels)):
            label_indices[normalise_level(label)] = index
        distinct_indices = [label_indices[normalise_level(label)] for label in distinct_labels]
        return np.array(distinct_indices, np.intp)[inverse], new_labels


def normalise_level(label: Any) -> Level:
    """Convert `label` to the built-in scalar under which it is stored and matched."""
    if isinstance(label, np.bool_ | np.number | np.str_):
        label = label.item()
    return label if type(label) in (bool, int, float, str) else str(label)


def cells_from_array(array: NDArray[Any]) -> Cells:
    """Convert a one-dimensional NumPy array to `Cells`."""
    dtype_kind = array.dtype.kind
    if dtype_kind in "fiu":
        return Cells("float" if dtype_kind == "f" else "integer", array.astype(float, copy=False))
    if dtype_kind == "b":
        return Cells("boolean", array.astype(float), [False, True])
    if dtype_kind == "M":
        seconds = (array.astype("M8[us]") - np.datetime64(_EPOCH)) / np.timedelta64(1, "s")
        return Cells("date" if array.dtype == "M8[D]" else "datetime", seconds)
    if dtype_kind == "m":
        return Cells("duration", array / np.timedelta64(1, "s"))
    if dtype_kind == "c":
        raise ValueError("Complex data not supported. Split it into real and imaginary columns.")
    codes_by_value: dict[Any, int] = {}
    try:
        codes = [codes_by_value.setdefault(value, len(codes_by_value)) for value in array.tolist()]
    except TypeError:  # Lists and dictionaries cannot be hashed.
        return create_unsupported_cells(np.array([_is_missing(value) for value in array]))
    return cells_from_codes(np.array(codes, float), list(codes_by_value))


def create_unsupported_cells(missing_mask: Mask) -> Cells:
    """Return the cells of a column of unsupported type, which record only `missing_mask`."""
    return Cells("other", np.where(missing_mask, np.nan, 0.0))


def cells_from_codes(codes: NDArray[Any], distinct: Sequence[Any]) -> Cells:
    """Convert Python objects, given as indices `codes` into `distinct`, to `Cells`."""
    text_cells = Cells("text", np.where(codes < 0, np.nan, codes), distinct)
    if set(map(type, distinct)) == {str}:
        return text_cells
    is_observed = np.array([not _is_missing(value) for value in distinct], bool)
    labels = [value for value, keep in zip(distinct, is_observed, strict=True) if keep]
    codes = text_cells.map_labels(np.where(is_observed, np.cumsum(is_observed) - 1, np.nan))
    storage = _infer_storage_type(labels)
    if storage == "other":
        return create_unsupported_cells(np.isnan(codes))
    if storage in LABEL_STORAGE_TYPES:
        return Cells(storage, codes, labels)
    numbers = [_convert_to_float(value) for value in labels]
    return Cells(storage, Cells(storage, codes).map_labels(numbers))


def _is_missing(value: Any) -> bool:
    if isinstance(value, float | np.floating | Decimal | np.datetime64 | np.timedelta64):
        return bool(value != value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _get_storage_type(python_type: type) -> StorageType:
    for base_types, storage in _STORAGE_BY_PYTHON_TYPE:
        if issubclass(python_type, base_types):
            return storage
    return "other"


def _infer_storage_type(labels: Sequence[Any]) -> StorageType:
    storage_types = {_get_storage_type(label_type) for label_type in set(map(type, labels))}
    if storage_types and storage_types <= {"date", "datetime"}:
        if any(getattr(value, "tzinfo", None) for value in labels):
            return "instant"
        return "datetime" if "datetime" in storage_types else "date"
    if len(storage_types) == 1:
        return storage_types.pop()
    if storage_types <= {"boolean", "integer", "float", "decimal"}:
        return "float"
    if storage_types <= {"boolean", "text"}:
        return "text"
    return "other" if "other" in storage_types or "text" not in storage_types else "mixed"


def _convert_to_float(value: Any) -> float:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return float(cells_from_array(np.array([value])).values[0])
    if isinstance(value, dt.datetime):
        return value.timestamp() if value.tzinfo else (value - _EPOCH).total_seconds()
    if isinstance(value, dt.date):
        return (value - _EPOCH.date()).total_seconds()
    if isinstance(value, dt.time):
        return _convert_to_float(dt.datetime.combine(_EPOCH, value.replace(tzinfo=None)))
    if isinstance(value, dt.timedelta):
        return value.total_seconds()
    try:
        return float(value)
    except OverflowError:  # `convert_to_numeric` then raises an error that names the column.
        return math.inf if value > 0 else -math.inf
