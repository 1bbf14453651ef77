"""Column types, and their inference from one column's storage type, values and name."""

import re
from collections.abc import Hashable, Sequence
from typing import Any, Literal

import numpy as np

from kernfill.backend.arrays import Floats, Indices
from kernfill.tabular.cells import DATETIME_STORAGE_TYPES, Cells
from kernfill.tabular.flags import is_flag
from kernfill.tabular.name_heuristics import ColumnName
from kernfill.tabular.text_values import is_numeral, parse_iso_datetime

# A "code" identifies a person or a record. It is a predictor, never imputed, and stored as hashes.
# A "flag" is a checkbox: checked or blank. Blank is its last level, so it has no missing values.
ColumnType = Literal[
    "number", "integer", "date", "time", "duration", "boolean", "category", "ordered", "code",
    "flag", "identifier", "free text", "empty", "ignored", "unsupported",
]  # fmt: skip

CATEGORICAL_TYPES: tuple[ColumnType, ...] = ("boolean", "category", "ordered", "code", "flag")
UNUSED_TYPES: tuple[ColumnType, ...] = (
    "identifier",
    "free text",
    "empty",
    "ignored",
    "unsupported",
)
PRIVATE_TYPES: tuple[ColumnType, ...] = ("code", "identifier", "free text", "ignored")
MAX_EXACT_INTEGER = 2.0**53  # Above it, float64 cannot represent every integer.
MAX_LEVELS = 100_000
HIGH_CARDINALITY = 25  # Fewer levels may all be rare just because the table is short.

_MIN_DISTINCT_VALUES = 10  # Fewer values may all be distinct by chance.
_MAX_RARE_COUNT = 4  # A label with at most this many occurrences is rare.
_MIN_SERIAL_NUMBER = 10_000  # A column named "number" with smaller values may be a count.
_MIN_PHONE_NUMBER = 1_000_000  # the smallest number with seven digits
_MIN_FREE_TEXT_WORDS = 4  # Labels with this many words on average are free-text answers.
_CENTRAL_QUANTILES = (0.2, 0.8)  # Between them, phone numbers differ by less than a factor of 10.
_MIN_CONTACT_LENGTH = 5  # characters of a phone number or an address
_MAX_SPAN_RATIO = 1.1  # The range of row numbers is at most this multiple of their count,
_ROWS_PER_SPAN = 30  # or count / _ROWS_PER_SPAN times it, where random values would repeat.
_MIN_RUN_LENGTH = 100  # At least this many consecutive integers are row numbers,
_MIN_RUN_LENGTH_FROM_ONE = 30  # or this many if they start at 0 or 1.
YEAR_RANGE = (1700, 2100)  # Consecutive integers in this range are years, not row numbers.
_MAX_SINGLETON_FRACTION = 0.8  # An identifier has a larger fraction of singleton labels.
_MAX_TEXT_FRACTION = 0.1  # A category may have this fraction of free-text answers,
_MAX_DECLARED_TEXT_FRACTION = 0.8  # or this fraction if its dtype is categorical.
_MAX_CODE_TEXT_FRACTION = 0.4  # Above this fraction, the type is "free text", not "code".
_MAX_SAMPLED_LABELS = 200  # leading labels that are inspected
_MAX_MATCHED_CHARACTERS = 200  # per label; bounds the regex matching time
_MAX_SAMPLED_NUMERALS = 100  # leading labels that decide whether text is numeric,
_MAX_NON_NUMERALS = 3  # of which this many may be non-numeric
_PERSONAL_DATA_PATTERN = re.compile(
    r"[^@\s]+@[^@\s]+\.\w+"  # an email address
    r"|\d{3}-\d\d-\d{4}"  # a social security number
    r"|(\(\d{3}\) ?|\d{3}[-. ])\d{3}[-. ]\d{4}|\+\d[\d ()-]{8,}"  # a phone number
    r"|(Dr|Mr|Mrs|Ms|Prof)\.? [A-Z].*"
)
_FULL_NAME_PATTERN = re.compile(r"[^\W\d_a-z][\w.'’-]*(,? [^\W\d_a-z][\w.'’-]*){1,3}")
_CONTACT_PATTERN = re.compile(r".*[\d@].*", re.DOTALL)


def infer_column_type(name: Hashable, cells: Cells) -> ColumnType:
    """Infer a column's type from its storage type, values and name."""
    observed = cells.values[~cells.missing_mask]
    if not len(observed):
        return "empty"
    column_type = _infer_value_type(name, cells, observed)
    if column_type not in (*UNUSED_TYPES, "code") and is_flag(cells, column_type == "category"):
        return "flag"
    return column_type


def _infer_value_type(name: Hashable, cells: Cells, observed: Floats) -> ColumnType:
    match cells.storage:
        case "other":
            return "unsupported"
        case "float" | "integer" | "decimal":
            label_type = _infer_integer_type(ColumnName.from_name(name), cells, observed)
            return label_type or get_numeric_type(cells)
        case "boolean" | "ordered":
            return cells.storage
        case "text" if all(map(parse_iso_datetime, cells.labels)):
            return "date"
        case "text" if _is_decimal_text(name, cells):
            return "number"
        case "mixed":
            text_indices = [k for k, label in enumerate(cells.labels) if isinstance(label, str)]
            _reject_stray_text(name, cells, text_indices)
    if cells.storage not in ("text", "mixed", "category"):
        return get_numeric_type(cells)
    counts = np.bincount(observed.astype(np.intp))
    observed_codes = np.flatnonzero(counts)
    labels = [cells.labels[k] for k in observed_codes.tolist()]
    parsed_name, is_declared = ColumnName.from_name(name), cells.storage == "category"
    return _infer_label_type(parsed_name, labels, counts[observed_codes], is_declared)


def get_numeric_type(cells: Cells) -> ColumnType:
    """Return the column type of `cells` when treated as numeric, including dates and times."""
    if cells.storage in ("integer", "time", "duration"):
        return cells.storage
    return "date" if cells.storage in DATETIME_STORAGE_TYPES else "number"


def _infer_integer_type(name: ColumnName, cells: Cells, observed: Floats) -> ColumnType | None:
    """Return the type of an integer-valued column of labels, or None if the column is numeric."""
    is_complete = len(observed) == len(cells.values)
    has_label_name = name.is_identifier or name.is_category_code or name.is_counter
    if not (has_label_name or (cells.storage == "integer" and is_complete and name.words)):
        return None
    if (observed != np.rint(observed)).any():
        return None
    counts = np.unique(observed, return_counts=True)[1]
    # Unlike amounts, phone numbers all have about the same number of digits.
    low, high = np.quantile(observed, _CENTRAL_QUANTILES).tolist()
    has_phone_length = low >= _MIN_PHONE_NUMBER and high < 10 * low
    is_varied = has_phone_length or len(counts) >= _MIN_DISTINCT_VALUES
    is_personal = (
        name.is_personal_key
        or (name.is_personal_number and has_phone_length)
        or ((name.is_person or name.is_personal_name) and is_varied)
    )
    is_serial_number = name.is_serial_number and observed.min() >= _MIN_SERIAL_NUMBER
    if is_personal or name.is_key or name.is_category_code or is_serial_number:
        if np.abs(observed).max() >= MAX_EXACT_INTEGER:
            return "identifier"
        if len(counts) > len(observed) / 2 and (is_personal or not name.is_category_code):
            return "identifier"
        return _infer_type_from_counts(name, counts, is_personal)
    is_unique = len(counts) == len(observed) >= _MIN_DISTINCT_VALUES
    return "identifier" if is_unique and _is_row_number(name, observed, is_complete) else None


def _is_row_number(name: ColumnName, distinct: Floats, is_complete: bool) -> bool:
    """Test whether the unique integers `distinct` are row numbers."""
    count, span = len(distinct), np.ptp(distinct)
    # Measurements that covered their range this densely would contain duplicates.
    is_dense = span < count * max(_MAX_SPAN_RATIO, count / _ROWS_PER_SPAN)
    if name.is_counter:
        return bool(is_dense or (name.is_identifier and (np.diff(distinct) > 0).all()))
    # A short run of integers may be the grid of an experiment.
    min_length = _MIN_RUN_LENGTH_FROM_ONE if distinct.min() in (0, 1) else _MIN_RUN_LENGTH
    is_long_run = is_dense and span < 2 * count and count >= min_length
    is_year = YEAR_RANGE[0] <= distinct.min() < distinct.max() <= YEAR_RANGE[1]
    return bool(is_complete and is_long_run and not (name.is_measurement or is_year))


def _infer_label_type(
    name: ColumnName, labels: Sequence[Any], counts: Indices, is_declared: bool
) -> ColumnType:
    is_personal = _is_personal_data(name, [str(label) for label in labels[:_MAX_SAMPLED_LABELS]])
    singleton_indices = np.flatnonzero(counts == 1)
    if len(singleton_indices) >= _MIN_DISTINCT_VALUES and not is_personal:
        word_counts = [len(str(labels[k]).split()) for k in singleton_indices[:_MAX_SAMPLED_LABELS]]
        # A category may have a few free-text answers. Many must not be stored in a model.
        singleton_fraction = len(singleton_indices) / counts.sum()
        max_fraction = _MAX_DECLARED_TEXT_FRACTION if is_declared else _MAX_TEXT_FRACTION
        if np.mean(word_counts) >= _MIN_FREE_TEXT_WORDS and singleton_fraction > max_fraction:
            return "free text" if singleton_fraction > _MAX_CODE_TEXT_FRACTION else "code"
    return _infer_type_from_counts(name, counts, is_personal)


def _infer_type_from_counts(name: ColumnName, counts: Indices, is_personal: bool) -> ColumnType:
    """Choose "identifier", "code" or "category" from the occurrence `counts` of the labels."""
    singleton_count, cell_count = np.count_nonzero(counts == 1), counts.sum()
    is_mostly_unique = singleton_count > _MAX_SINGLETON_FRACTION * cell_count
    if is_mostly_unique and (is_personal or singleton_count >= _MIN_DISTINCT_VALUES):
        return "identifier"
    rare_cell_count = counts[counts <= _MAX_RARE_COUNT].sum()
    is_mostly_rare = len(counts) >= HIGH_CARDINALITY and rare_cell_count > cell_count / 2
    if is_personal or (is_mostly_rare and not name.is_category):
        return "code" if len(counts) <= MAX_LEVELS else "identifier"
    return "category"


def _is_personal_data(name: ColumnName, labels: Sequence[str]) -> bool:
    """Test whether `labels` are people's names or numbers, regardless of their frequencies."""

    def is_mostly_matched(pattern: re.Pattern[str]) -> bool:
        matches = (pattern.fullmatch(label[:_MAX_MATCHED_CHARACTERS]) for label in labels)
        return sum(map(bool, matches)) > len(labels) / 2

    return (
        name.is_personal_name
        or name.is_personal_key
        or (
            name.is_personal_number
            and max(map(len, labels)) >= _MIN_CONTACT_LENGTH
            and is_mostly_matched(_CONTACT_PATTERN)
        )
        or (
            name.is_person_role
            and (len(labels) >= _MIN_DISTINCT_VALUES or is_mostly_matched(_FULL_NAME_PATTERN))
        )
        or is_mostly_matched(_PERSONAL_DATA_PATTERN)
    )


def _is_decimal_text(name: Hashable, cells: Cells) -> bool:
    """Test whether text labels are decimal numbers. Without a decimal point they may be IDs."""
    head = cells.labels[:_MAX_SAMPLED_NUMERALS]
    numerals = [label for label in head if is_numeral(label)]
    if (
        len(numerals) < max(_MIN_DISTINCT_VALUES, len(head) - _MAX_NON_NUMERALS)
        or sum("." in label for label in numerals) < len(numerals) / 2
    ):
        return False
    text_indices = [k for k, label in enumerate(cells.labels) if not is_numeral(label)]
    if text_indices:
        _reject_stray_text(name, cells, text_indices)
    return not text_indices


def _reject_stray_text(name: Hashable, cells: Cells, text_indices: list[int]) -> None:
    if len(cells.labels) - len(text_indices) > max(len(text_indices), _MIN_DISTINCT_VALUES // 2):
        row = int(np.argmax(cells.values == text_indices[0]))
        text = cells.labels[text_indices[0]]
        raise ValueError(
            f"Column {name!r} contains the text {text!r} at row {row}, among values of another "
            "type. Replace it with a valid or missing value, or list the column in categorical=."
        )
