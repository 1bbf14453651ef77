"""The text format of one column: parse cells into typed values, and format imputed values."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from string import ascii_lowercase
from typing import Any, Literal

import numpy as np
import polars as pl

from kernfill.backend.arrays import Indices
from kernfill.io.option_suggestions import format_option, suggest_missing_option
from kernfill.tabular.cells import Cells, ColumnUpdate
from kernfill.tabular.frames import open_frame
from kernfill.tabular.text_values import parse_iso_datetime

ValueType = Literal["integer", "number", "boolean", "date", "datetime", "time", "text"]

DEFAULT_MISSING_TOKENS = (
    "na", "n/a", "n.a.", "nan", "null", "none", "<na>", "nat",
    "?", ".", "..", ":", "-", "--", "–", "—",
    *("-" * length for length in range(3, 11)),  # dashes that span a fixed-width column
    "#n/a", "#div/0!", "#null!", "#value!", "#ref!", "#name?", "#num!",  # spreadsheet errors
    *(f".{letter}" for letter in ascii_lowercase),  # extended missing values of Stata and SAS
)  # fmt: skip
BOOLEAN_TOKENS = {"yes": True, "no": False, "true": True, "false": False, "y": True, "n": False}
DTYPES: dict[ValueType, Any] = {
    "integer": pl.Int64, "number": pl.Float64, "boolean": pl.Boolean, "text": pl.String,
    "date": pl.Date, "datetime": pl.Datetime("us"), "time": pl.Time,
}  # fmt: skip
AFFIX_PATTERN = r"(?:[A-Z]{0,2}\p{Sc}|%|USD|EUR|GBP|CHF| (?:mm|cm|km|mg|kg|ml|lbs?|°C|°F|[mgl])\b)"
FOOTNOTE_PATTERN = " ?[*#†‡§]{1,3}"  # as in "13.1*"
# A footnote symbol, or a Eurostat flag as in "11.5 e" (an estimate).
FLAG_PATTERN = rf"(?: @?[bcdefnprsuzCN]{{1,3}}|{FOOTNOTE_PATTERN})$"
CENSORING_SIGN_PATTERN = r"^[<>≤≥]=?\s*"  # as in "<0.5", a censored value
_ISO_FORMATS = {
    "date": ("%Y-%m-%d",),
    "datetime": ("%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%d"),
}

# Maps an invalid cell (neither a value nor missing) and its index to remedies for the error.
SuggestRemedies = Callable[[str, int], list[str]]


def get_group_separators(decimal: str) -> str:
    """Return the characters that may group thousands in numbers with this `decimal` mark."""
    return ("," if decimal == "." else ".") + " \u00a0\u202f'’"


def build_number_pattern(decimal: str) -> str:
    """Build a regex for numbers with this `decimal` mark. The other mark may group thousands."""
    separator = f"[{get_group_separators(decimal)}]"
    grouped = rf"[1-9][0-9]{{0,2}}(?:{separator}[0-9]{{2,3}})*{separator}[0-9]{{3}}"
    integer_part = rf"(?:{grouped}|[0-9]+)"
    digits = rf"(?:{integer_part}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    body = rf"(?:{AFFIX_PATTERN}\s?)?[-+−]?{digits}(?:\s?{AFFIX_PATTERN})?"
    return rf"^(?:[-+−]?{body}|\({body}\))$"


def normalize_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    """Convert cells that match `build_number_pattern` to float literals, such as "-1234.5"."""
    digits = cells.str.replace_all(rf"{AFFIX_PATTERN}|[\s){get_group_separators(decimal)}]", "")
    return digits.str.replace_many(["(", "−", decimal], ["-", "-", "."])


def _has_sign(cells: pl.Series, sign: str) -> pl.Series:
    return cells.str.contains("^[<≤]" if sign == "<" else "^[>≥]").fill_null(False)


def count_censoring_signs(cells: pl.Series, counts: pl.Series) -> dict[str, int]:
    """Count the cells that start with "<" and with ">". A sign that does not occur is omitted."""
    return {sign: n for sign in "<>" if (n := int(counts.filter(_has_sign(cells, sign)).sum()))}


def normalize_level(text: str) -> str:
    """Normalize Unicode form, case and whitespace, so that variants of a level compare equal."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


@dataclass(frozen=True)
class ColumnFormat:
    """The conventions with which one column's values are written as text.

    `missing_tokens` match exactly; `default_missing_tokens` match case-insensitively.
    """

    name: str
    type: ValueType = "text"
    missing_tokens: tuple[str, ...] = ()
    default_missing_tokens: tuple[str, ...] = DEFAULT_MISSING_TOKENS
    decimal: str = "."
    thousands: str = ""
    decimal_places: tuple[int, int] = (0, 15)  # (minimum, maximum)
    affixes: tuple[str, str] = ("", "")
    strftime_formats: tuple[str, ...] = ()  # imputed values use the first
    canonical_levels: dict[str, str] = field(default_factory=dict)  # keyed by `normalize_level`
    boolean_tokens: tuple[str, str] = ("false", "true")
    century_start: int = 1970  # first year of the 100-year window for two-digit years
    has_flags: bool = False  # whether a flag may follow a value; see `extract_flags`
    censoring_signs: tuple[str, ...] = ()  # any of "<" and ">"; see `extract_limits`

    def parse(
        self,
        cells: pl.Series,
        row_indices: Indices,
        suggest_remedies: SuggestRemedies | None = None,
    ) -> pl.Series:
        """Return typed values, null where missing. An invalid cell raises ValueError."""
        if self.type == "text":
            return self._parse_levels(cells)
        if self.type not in ("integer", "number"):
            return self._parse_unique(cells, cells, row_indices, suggest_remedies)
        # Fast path: a cast parses most numbers. Only the remaining cells need the regex.
        text = cells if self.decimal == "." else cells.str.replace_many([".", ","], ["_", "."])
        values = text.cast(DTYPES[self.type], strict=False)
        if self.type == "number" and not math.isfinite(values.sum()):
            values = values.set(~values.is_finite().fill_null(True), None)
        if values.null_count() > cells.null_count():
            unparsed_indices = values.is_null().arg_true()
            unparsed = cells.gather(unparsed_indices)
            if not all(map(self._is_missing, unparsed.unique().to_list())):
                parsed = self._parse_unique(unparsed, cells, row_indices, suggest_remedies)
                values = values.scatter(unparsed_indices, parsed)
        return self.mask_sentinels(values)

    def extract_flags(self, cells: pl.Series) -> pl.Series:
        """Return each cell's flag, such as the "e" of "11.5 e", or null if it has none."""
        flags = cells.str.strip_chars().str.extract(f"({FLAG_PATTERN})").str.strip_chars()
        return flags if self.has_flags else flags.clear(len(flags))

    def extract_limits(self, cells: pl.Series, sign: str) -> pl.Series:
        """Return the detection limit of cells that start with `sign` (0.5 for "<0.5"), or null."""
        text = cells.str.strip_chars()
        text = text.set(~_has_sign(text, sign) | text.is_in(list(self.missing_tokens)), None)
        stripped = text.str.replace(CENSORING_SIGN_PATTERN, "").str.replace(FLAG_PATTERN, "")
        return replace(self, type="number")._convert_text(stripped)

    def _strip_flag(self, cell: str) -> str:
        return re.sub(FLAG_PATTERN, "", cell.strip()) if self.has_flags else cell.strip()

    def _is_missing(self, cell: str | None) -> bool:
        stripped = self._strip_flag(cell or "")
        return (
            not stripped
            or stripped.lower() in self.default_missing_tokens
            or (cell or "").strip() in self.missing_tokens
        )

    def _parse_levels(self, cells: pl.Series) -> pl.Series:
        replacements = {}
        for cell in cells.unique().to_list():
            level = None if self._is_missing(cell) else self.get_canonical_level(cell.strip())
            if level != cell:
                replacements[cell] = level
        return cells.replace(replacements) if replacements else cells

    @classmethod
    def from_dtype(cls, name: str, dtype: Any) -> "ColumnFormat":
        """Return the default format for a column that is stored with the polars `dtype`."""
        if dtype.is_numeric():
            return cls(name, "integer" if dtype.is_integer() else "number")
        for value_type, candidate_dtype in DTYPES.items():
            if dtype == candidate_dtype.base_type():
                return cls(name, value_type)
        return cls(name, "text")

    def parse_cells(self, cells: Cells) -> Cells:
        """Parse an in-memory column with the conventions of the model's training file."""
        if cells.storage == "text":
            if self.type in _ISO_FORMATS and self._are_unparsed_iso_datetimes(cells.labels):
                return cells
            row_indices = np.zeros(len(cells.labels), np.intp)
            observed_indices = np.flatnonzero(~cells.missing_mask)
            row_indices[cells.values[observed_indices].astype(np.intp)] = observed_indices
            parsed = self.parse(pl.Series(list(map(str, cells.labels))), row_indices)
            parsed_labels = open_frame(parsed.to_frame()).read_cells(0)
            return replace(parsed_labels, values=cells.map_labels(parsed_labels.values))
        if self.missing_tokens and cells.storage in ("float", "integer"):
            return replace(cells, values=self.mask_sentinels(pl.Series(cells.values)).to_numpy())
        return cells

    def _are_unparsed_iso_datetimes(self, labels: Sequence[Any]) -> bool:
        """Check that all labels are ISO 8601, and some have a time or zone this format lacks."""
        is_iso = all(map(parse_iso_datetime, labels))
        return is_iso and self._convert_text(pl.Series(labels)).has_nulls()

    def format_cells(self, imputed_values: Cells) -> Cells:
        """Format the imputed values of a column given as text; the inverse of `parse_cells`."""
        update = ColumnUpdate(np.arange(len(imputed_values.values)), imputed_values)
        parsed = pl.Series(update.to_objects())
        return open_frame(self.format_values(self.round_values(parsed)).to_frame()).read_cells(0)

    def get_canonical_level(self, text: str) -> str:
        """Return the canonical spelling of the level `text`."""
        if not self.canonical_levels:
            return text
        return self.canonical_levels.get(normalize_level(text), text)

    def mask_sentinels(self, values: pl.Series) -> pl.Series:
        """Set typed values to null where they equal the parsed value of any of `missing_tokens`."""
        if not self.missing_tokens:
            return values
        is_numeric = self.type in ("integer", "number") and values.dtype.is_numeric()
        column_format = self if is_numeric else self.from_dtype(self.name, values.dtype)
        sentinels = column_format._convert_text(pl.Series(self.missing_tokens))
        sentinels = sentinels.cast(values.dtype, strict=False).drop_nulls()
        sentinel_mask = values.is_in(sentinels.implode()).fill_null(False)
        return values.zip_with(~sentinel_mask, values.clear(1))

    def _parse_unique(
        self,
        cells: pl.Series,
        all_cells: pl.Series,
        row_indices: Indices,
        suggest_remedies: SuggestRemedies | None,
    ) -> pl.Series:
        unique_cells = cells.drop_nulls().unique(maintain_order=True)
        text = unique_cells.str.strip_chars()
        missing_mask = text.is_in(list(self.missing_tokens))
        text = text.str.replace(FLAG_PATTERN, "") if self.has_flags else text
        missing_mask |= text.str.to_lowercase().is_in(["", *self.default_missing_tokens])
        for sign in self.censoring_signs:
            missing_mask |= self.extract_limits(unique_cells, sign).is_not_null()
        values = self._convert_text(text.set(missing_mask, None))
        if (invalid_cells := unique_cells.filter(values.is_null() & ~missing_mask)).len():
            index = all_cells.index_of(invalid_cells[0]) or 0
            count = int((all_cells == invalid_cells[0]).sum())
            cell = invalid_cells[0].strip()
            if suggest_remedies:
                remedies = suggest_remedies(cell, index)
            else:
                remedies = suggest_missing_option([self.name], cell)
            raise self._build_invalid_cell_error(cell, row_indices[index] + 1, count, remedies)
        if not len(unique_cells):
            return pl.Series(cells.name, [None] * len(cells), DTYPES[self.type])
        return cells.replace_strict(unique_cells, values, default=None, return_dtype=values.dtype)

    def _build_invalid_cell_error(
        self, cell: str, line: int, count: int, remedies: Sequence[str]
    ) -> ValueError:
        count_suffix = f" and {count - 1:,} more" if count > 1 else ""
        remedy_list = ", ".join(["Correct it", *remedies])
        option = format_option("--categorical", self.name)
        return ValueError(
            f"Column {self.name!r} holds {cell[:60]!r} in line {line}{count_suffix}, among "
            f"{self.type} values. {remedy_list}, or when fitting add {option} to read the column "
            "as categorical."
        )

    def _convert_text(self, text: pl.Series) -> pl.Series:
        if self.type == "text":
            return text
        if self.type == "boolean":
            return text.str.to_lowercase().replace_strict(
                BOOLEAN_TOKENS, default=None, return_dtype=pl.Boolean
            )
        if self.type in ("integer", "number"):
            number_mask = text.str.contains(build_number_pattern(self.decimal)).fill_null(False)
            digits = normalize_numbers(text.set(~number_mask, None), self.decimal)
            if self.type == "integer":
                return digits.str.replace(r"\.0*$", "").cast(pl.Int64, strict=False)
            values = digits.cast(pl.Float64, strict=False)
            return values.set(values.is_infinite().fill_null(False), None)
        values = pl.Series([None] * len(text), dtype=self._temporal_dtype)
        for pattern in (*self.strftime_formats, *_ISO_FORMATS.get(self.type, ())):
            if values.null_count() > text.null_count():
                parsed = parse_temporal(text, pattern, self.type).cast(values.dtype)
                if "%y" in pattern:
                    parsed = self._shift_to_century(parsed)
                values = values.fill_null(parsed)
        return values

    def _shift_to_century(self, datetimes: pl.Series) -> pl.Series:
        year_offsets = (datetimes.dt.year() - self.century_start) // 100 * -100
        return datetimes.dt.offset_by(year_offsets.cast(pl.String) + "y")

    @property
    def _temporal_dtype(self) -> Any:
        has_time_zone = any("z" in pattern for pattern in self.strftime_formats)
        return pl.Datetime("us", "UTC") if has_time_zone else DTYPES[self.type]

    def format_values(self, values: pl.Series) -> pl.Series:
        """Format `values` as text, with the conventions of the column's observed cells."""
        values = values.alias("")  # polars treats a name such as ^a$ as a regex.
        if values.dtype == pl.Boolean:
            return values.replace_strict([False, True], list(self.boolean_tokens), default=None)
        if values.dtype.is_temporal() and self.strftime_formats:
            return values.dt.to_string(self.strftime_formats[0])
        if not values.dtype.is_numeric():
            return values.cast(pl.String)
        min_decimals, max_decimals = self.decimal_places
        text = values.cast(pl.String)
        if values.dtype.is_float() and max_decimals < 12:
            scientific_indices = text.str.contains("e", literal=True).fill_null(False).arg_true()
            if len(scientific_indices):
                fixed_point = [f"{v:.{max_decimals}f}" for v in values.gather(scientific_indices)]
                text = text.scatter(scientific_indices, fixed_point)
        is_default_format = (self.thousands, self.decimal, self.affixes) == ("", ".", ("", ""))
        cast_decimals = 1 if values.dtype.is_float() else 0  # The cast writes 2.0 for a float.
        if is_default_format and min_decimals <= cast_decimals:
            return text if min_decimals else text.str.strip_suffix(".0")
        parts = text.str.split_exact(".", 1).struct.unnest()
        integer_part = parts[:, 0].str.strip_prefix("-")
        fraction = parts[:, 1].fill_null("").str.strip_chars_end("0").str.pad_end(min_decimals, "0")
        if self.thousands:
            integer_part = (
                integer_part.str.reverse()
                .str.replace_all(r"(\d{3})\B", "${1}" + self.thousands)
                .str.reverse()
            )
        sign = text.str.extract("^(-?)")
        number = (integer_part + self.decimal + fraction).str.strip_suffix(self.decimal)
        return sign + self.affixes[0] + number + self.affixes[1]

    def round_values(self, values: pl.Series) -> pl.Series:
        """Round float `values` to the column's maximum number of decimal places."""
        if not values.dtype.is_float() or self.decimal_places[1] >= 15:
            return values
        rounded = np.round(values.to_numpy(), self.decimal_places[1]) + 0.0  # turns -0.0 into 0.0
        return pl.Series(values.name, rounded, nan_to_null=True)


def parse_temporal(text: pl.Series, pattern: str, value_type: ValueType) -> pl.Series:
    """Parse dates or times with the strftime `pattern`. Cells that do not match become null."""
    pattern = pattern.replace("%-", "%").replace("%b", "%B")
    pattern = pattern.replace("%:z", "%#z").replace("%z", "%#z")
    if value_type == "time":
        return text.str.to_time(pattern, strict=False)
    values = text.str.to_datetime(pattern, time_unit="us", strict=False)
    # %Y also matches a two-digit year such as "24", which must not parse.
    values = values.set((values.dt.year() < 100).fill_null(False), None)
    return values.dt.date() if value_type == "date" else values
