"""Build SPSS or Stata variables from typed columns or from another package's variables."""

import math
import string
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import polars as pl

from kernfill.io.variables import StatisticalPackage, StatisticalVariable
from kernfill.tabular.column_types import MAX_EXACT_INTEGER

_TEMPORAL_FORMATS: dict[StatisticalPackage, dict[Any, str]] = {
    "SPSS": {
        pl.Date: "SDATE10",
        pl.Datetime: "DATETIME20",
        pl.Time: "TIME8",
        pl.Duration: "TIME11",
    },
    "Stata": {pl.Date: "%td", pl.Datetime: "%tc", pl.Time: "%tcHH:MM:SS"},
}


def build_labelled_variable(values: pl.Series, package: StatisticalPackage) -> StatisticalVariable:
    """Encode the categories of `values` as the codes 1, 2, ... with value labels."""
    text = values.cast(pl.String)
    if isinstance(values.dtype, pl.Enum):
        levels, measure = values.dtype.categories, "ordinal"
    else:
        levels, measure = text.drop_nulls().unique().sort(), "nominal"
    labels = dict(enumerate(levels, start=1))
    codes = text.replace_strict(list(levels), list(labels), default=None, return_dtype=pl.Float64)
    return StatisticalVariable(package, codes, value_labels=labels, measure=measure)


def build_variable(
    values: pl.Series, package: StatisticalPackage, boolean_labels: Sequence[str]
) -> StatisticalVariable:
    """Build a variable from typed `values`, as text if numeric storage would alter them."""
    dtype = values.dtype
    if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
        raise ValueError(
            f"{package} cannot store the nested, binary or object values of column "
            f"{values.name!r}. Write to .parquet."
        )
    if isinstance(dtype, pl.Enum | pl.Categorical):
        return build_labelled_variable(values, package)
    if dtype == pl.Boolean:
        codes, labels = values.cast(pl.Float64), dict(enumerate(boolean_labels))
        return StatisticalVariable(package, codes, value_labels=labels, measure="nominal")
    if dtype == pl.Null or (dtype.is_numeric() and _fits_float64(values)):
        exact_values = values.cast(pl.String) if dtype.is_decimal() else values
        numbers = exact_values.cast(pl.Float64).fill_nan(None)
        return StatisticalVariable(package, numbers, measure="scale")
    display_format = _TEMPORAL_FORMATS[package].get(dtype.base_type())
    if display_format and not getattr(dtype, "time_zone", None):
        empty = pl.Series(dtype=pl.Float64)
        variable = StatisticalVariable(package, empty, format=display_format, measure="scale")
        variable = replace(variable, raw_values=variable.encode(values))
        if variable.decode().cast(dtype, strict=False).equals(values):
            return variable
    text = values.dt.to_string("iso") if dtype.is_temporal() else values.cast(pl.String)
    return StatisticalVariable(package, text, measure="nominal")


def _fits_float64(values: pl.Series) -> bool:
    if values.dtype.is_decimal():
        return all(Decimal(repr(float(cell))) == cell for cell in values.drop_nulls().unique())
    return values.dtype.is_float() or (values.cast(pl.Float64).abs() < MAX_EXACT_INTEGER).all()


def convert_variable(
    variable: StatisticalVariable, package: StatisticalPackage
) -> StatisticalVariable:
    """Convert `variable` for `package`, keeping its codes and labels where that supports them."""
    if variable.package == package:
        return variable
    has_fractional_codes = any(isinstance(c, float) and c % 1 for c in variable.value_labels)
    if variable.temporal_encoding or variable.is_text or has_fractional_codes:
        return replace(build_variable(variable.decode(), package, ()), label=variable.label)
    recode = _recode_missing_as_tags if package == "Stata" else _recode_missing_as_sentinels
    return replace(recode(variable), package=package, format=None)


def _recode_missing_as_tags(variable: StatisticalVariable) -> StatisticalVariable:
    """Convert SPSS's declared missing values, or SAS's `.A`, to Stata's tags such as `.a`."""
    values, tags, labels = variable.raw_values, variable.missing_tags, variable.value_labels
    if tags is not None:
        return replace(variable, missing_tags=tags.str.to_lowercase().replace("_", None))
    codes = pl.Series(list(variable.build_level_names()), dtype=values.dtype, strict=False)
    missing_codes = codes.filter(variable.is_declared_missing(codes))
    tags_by_code = dict(zip(missing_codes, string.ascii_lowercase, strict=False))
    if not tags_by_code:
        return replace(variable, missing_ranges=())
    return replace(
        variable,
        raw_values=values.set(variable.is_declared_missing(values), None),
        missing_tags=values.replace_strict(tags_by_code, default=None, return_dtype=pl.String),
        value_labels={tags_by_code.get(code, code): label for code, label in labels.items()},
        missing_ranges=(),
    )


def _recode_missing_as_sentinels(variable: StatisticalVariable) -> StatisticalVariable:
    """Convert tags to the sentinels -901, -902, ..., or to longer ones if those could be values."""
    values, labels = variable.raw_values.cast(pl.Float64), variable.value_labels
    tags = variable.missing_tags
    if tags is None:
        tags = values.cast(pl.String).clear(len(values))
    labelled_tags = [code for code in labels if isinstance(code, str)]
    distinct_tags = sorted({*tags.drop_nulls().unique(), *labelled_tags})
    if not distinct_tags:
        return variable
    max_magnitude = max([99.0, *(abs(code) for code in variable.build_level_names())])
    start = -9.0 * 10 ** math.ceil(math.log10(max_magnitude))
    sentinels = {tag: start - number for number, tag in enumerate(distinct_tags, start=1)}
    sentinel_values = tags.replace_strict(sentinels, default=None, return_dtype=pl.Float64)
    default_labels = {code: f".{tag}" for tag, code in sentinels.items()}
    return replace(
        variable,
        raw_values=values.fill_null(sentinel_values),
        missing_tags=None,
        value_labels=default_labels | {sentinels.get(c, c): label for c, label in labels.items()},
        missing_ranges=({"lo": start - len(distinct_tags), "hi": start - 1},),
    )
