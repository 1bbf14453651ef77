"""A column of an SPSS, Stata or SAS file: codes, labels, format and declared missing values."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import polars as pl

from kernfill.backend.arrays import Indices
from kernfill.tabular.column_types import MAX_EXACT_INTEGER

StatisticalPackage = Literal["SPSS", "Stata", "SAS"]

_SECOND, _DAY = 10**6, 86_400 * 10**6  # in microseconds
_EPOCHS = {"SPSS": dt.date(1582, 10, 14), "Stata": dt.date(1960, 1, 1), "SAS": dt.date(1960, 1, 1)}
_TIMESTAMP_RANGE = -719_162 * _DAY, 2_932_897 * _DAY  # the years 1 to 9999, relative to 1970
# Display formats that mark a number as temporal: (name pattern, value type, unit in microseconds).
# A pattern must match the entire format name, since SAS users define their own, such as TIMEPT.
_TEMPORAL_FORMATS = {
    "SPSS": [
        ("DATETIME|YMDHMS", "datetime", _SECOND),
        ("[AEJS]?DATE|QYR|MOYR|WKYR", "date", _SECOND),
        ("[DM]?TIME", "time", _SECOND),
    ],
    "Stata": [
        ("%-?tc[Hh].*", "time", 1000),
        ("%-?tc.*", "datetime", 1000),
        ("%-?t?d.*", "date", _DAY),
    ],
    "SAS": [
        ("(?i:DATETIME|DATEAMPM|MDYAMPM|DTDATE|(E|B|IS)8601D[TN])", "datetime", _SECOND),
        (
            "(?i:DATE|(DDMMYY|MMDDYY|YYMMDD)[BCDNPS]?|MONYY|W(EEK|ORD)DAT[EX]|(E|B|IS)8601DA)",
            "date",
            _DAY,
        ),
        ("(?i:TIME|TIMEAMPM|HHMM|TOD|(E|B|IS)8601TM)", "time", _SECOND),
    ],
}
# A variable is categorical if more than this fraction of its observed codes have labels. Fewer
# labels only mark the endpoints of a scale, or a top code such as "90 or older".
_MIN_LABELLED_FRACTION = 2 / 3
_MIN_NOMINAL_LABELLED_FRACTION = 1 / 2  # applies if the file declares the variable nominal
_INAPPLICABLE_LABEL = re.compile(
    r"(?i)\b(not applicable|inapplicable|does not apply|nap|iap|(valid|legitimate) skip)\b"
)


def format_code(code: Any) -> str:
    return str(code).removesuffix(".0") if isinstance(code, float) else str(code)


@dataclass(frozen=True)
class StatisticalVariable:
    """One column with its metadata.

    `raw_values` holds numbers or text, including declared missing codes. `missing_tags` holds the
    letter of each extended missing value, such as `.a`.
    """

    package: StatisticalPackage
    raw_values: pl.Series
    missing_tags: pl.Series | None = None
    label: str | None = None
    format: str | None = None
    value_labels: Mapping[Any, str] = field(default_factory=dict)  # by code or tag
    missing_ranges: tuple[dict[str, Any], ...] = ()  # each from "lo" to "hi"
    measure: str = "unknown"
    display_width: int = 0
    string_width: int = 0  # in bytes, as the file declares it

    @property
    def is_text(self) -> bool:
        return self.raw_values.dtype == pl.String

    @property
    def temporal_encoding(self) -> tuple[str, int] | None:
        """The temporal value type and its unit in microseconds, or None if not temporal."""
        temporal_formats = () if self.is_text else _TEMPORAL_FORMATS[self.package]
        name = (self.format or "").rstrip("0123456789.")  # without its width and decimals
        for pattern, value_type, unit in temporal_formats:
            if re.fullmatch(pattern, name):
                return value_type, unit
        return None

    def is_declared_missing(self, codes: pl.Series) -> pl.Series:
        """Return a mask of the `codes` that lie in a declared missing range."""
        declared_mask = pl.repeat(False, len(codes), eager=True)
        for missing_range in self.missing_ranges:
            range_mask = (codes >= missing_range["lo"]) & (codes <= missing_range["hi"])
            declared_mask |= range_mask.fill_null(False)
        return declared_mask

    def build_level_names(self) -> dict[Any, str]:
        """Map each labelled or observed code to a unique name, sorted by code."""
        labels = {c: n for c, n in self.value_labels.items() if isinstance(c, str) == self.is_text}
        codes = sorted({*labels, *self.raw_values.drop_nulls().unique()})
        names = {code: labels.get(code) or format_code(code) for code in codes}
        name_counts = Counter(names.values())
        return {
            c: n if name_counts[n] == 1 else f"{n} ({format_code(c)})" for c, n in names.items()
        }

    def decode(
        self,
        missing: Collection[str] = (),
        not_missing: Collection[str] = (),
        use_labels: bool | None = None,
    ) -> pl.Series:
        """Return the decoded values, null where missing.

        `missing` and `not_missing` list codes or labels that override the file's declarations.
        `use_labels` says whether value labels become categories; None infers it.
        """
        names = self.build_level_names() if self.value_labels or self.missing_ranges else {}
        codes = pl.Series(list(names), dtype=self.raw_values.dtype, strict=False)
        declared_mask = self.is_declared_missing(codes)
        missing_codes = [
            code
            for (code, name), is_declared in zip(names.items(), declared_mask, strict=True)
            if (is_declared or name in missing or format_code(code) in missing or code == "")
            and not (name in not_missing or format_code(code) in not_missing)
        ]
        cells = self.raw_values.replace(missing_codes, None) if missing_codes else self.raw_values
        if self.temporal_encoding:
            return self._decode_temporal(cells, *self.temporal_encoding)
        names = {code: name for code, name in names.items() if code not in missing_codes}
        if self.value_labels and use_labels is None:
            use_labels = self._is_categorical(cells, names)
        if self.value_labels and use_labels:
            dtype = pl.Enum(names.values()) if self.measure == "ordinal" else pl.Categorical()
            return cells.replace_strict(names, default=None, return_dtype=pl.String).cast(dtype)
        observed = cells.drop_nulls()
        is_integral = cells.dtype.is_numeric() and len(observed) and (observed % 1 == 0).all()
        if is_integral and (observed.abs() < MAX_EXACT_INTEGER).all():
            return cells.cast(pl.Int64)
        return cells

    def get_inapplicable_mask(self, excluded: Collection[str]) -> pl.Series:
        """Return a mask of the cells labelled as not applicable, except `excluded` ones."""
        inapplicable_mask = pl.repeat(False, len(self.raw_values), eager=True)
        for code, label in self.value_labels.items():
            is_tag = isinstance(code, str) and not self.is_text
            cells = self.missing_tags if is_tag else self.raw_values
            code_text = f".{code}" if is_tag else format_code(code)
            is_excluded = label in excluded or code_text in excluded
            if cells is not None and _INAPPLICABLE_LABEL.search(label) and not is_excluded:
                inapplicable_mask |= cells.eq_missing(code)
        return inapplicable_mask

    def _is_categorical(self, cells: pl.Series, names: Mapping[Any, str]) -> bool:
        codes = cells.drop_nulls().unique().to_list() or names
        labelled_count = sum(code in self.value_labels for code in codes)
        is_nominal = self.measure == "nominal"
        min_fraction = _MIN_NOMINAL_LABELLED_FRACTION if is_nominal else _MIN_LABELLED_FRACTION
        return labelled_count > min_fraction * len(codes)

    def _get_epoch_offset(self, value_type: str) -> int:
        if value_type == "time":
            return 0
        return (_EPOCHS[self.package] - dt.date(1970, 1, 1)).days * _DAY

    def _decode_temporal(self, cells: pl.Series, value_type: str, unit: int) -> pl.Series:
        ticks = cells.cast(pl.Float64) + self._get_epoch_offset(value_type) // unit
        if not (ticks * float(unit)).is_between(*_TIMESTAMP_RANGE).all():
            return cells
        # SPSS second counts are so large that a double cannot resolve single microseconds.
        micros = (ticks * (unit / 10)).round().cast(pl.Int64) * 10
        if value_type == "time":
            if micros.is_between(0, _DAY - 1).all():
                return (micros * 1000).cast(pl.Time)
            return micros.cast(pl.Duration("us"))
        datetimes = micros.cast(pl.Datetime("us"))
        is_date = value_type == "date" and (micros % _DAY == 0).all()
        return datetimes.dt.date() if is_date else datetimes

    def encode(self, values: pl.Series) -> pl.Series:
        """Convert `values` to the file's raw values; the inverse of `decode`."""
        if values.dtype.is_temporal():
            assert self.temporal_encoding
            value_type, unit = self.temporal_encoding
            if values.dtype == pl.Time:
                return values.cast(pl.Int64) / (1000 * unit)
            microsecond_dtype = pl.Duration("us") if value_type == "time" else pl.Datetime("us")
            micros = values.cast(microsecond_dtype).cast(pl.Int64)
            return (micros - self._get_epoch_offset(value_type)) / unit
        if not isinstance(values.dtype, pl.Enum | pl.Categorical):
            return values
        codes = {name: code for code, name in self.build_level_names().items()}
        if unknown_levels := set(values.drop_nulls().unique()) - codes.keys():
            raise ValueError(
                f"Column {self.raw_values.name!r} has no code for the imputed value "
                f"{min(unknown_levels)!r}. Label it as in the model's training file, or write to "
                ".csv or .parquet."
            )
        return values.cast(pl.String).replace_strict(codes, return_dtype=self.raw_values.dtype)

    def replace_missing(self, row_indices: Indices, values: pl.Series) -> "StatisticalVariable":
        """Return a copy with `values` at `row_indices`. Other missing values keep their codes."""
        encoded = self.encode(values).cast(pl.String if self.is_text else pl.Float64)
        if (conflicts := encoded.filter(self.is_declared_missing(encoded))).len():
            raise ValueError(
                f"An imputed value of column {self.raw_values.name!r} is {conflicts[0]}, which the "
                "file declares missing. Exclude it with --bounds, or write to .csv or .parquet."
            )
        gather_indices = np.arange(len(self.raw_values))
        gather_indices[row_indices] = len(gather_indices) + np.arange(len(row_indices))
        raw_values = pl.concat([self.raw_values.cast(encoded.dtype), encoded])
        tags = self.missing_tags
        if tags is not None:
            tags = tags.clone().scatter(row_indices, None)
        return replace(self, raw_values=raw_values.gather(gather_indices), missing_tags=tags)
