"""Choose display formats for numeric SPSS and Stata variables that have none."""

from dataclasses import replace

import numpy as np

from kernfill.io.variables import StatisticalVariable

_SIGNIFICANT_DIGITS = 15  # decimal digits that a double always preserves
_MAX_INTEGER_DIGITS = 16  # of an exact integer
_MIN_WIDTH = 8
_SCIENTIFIC_WIDTH = 22  # for a sign, 15 digits, a point and an exponent such as E+308


def add_number_format(variable: StatisticalVariable) -> StatisticalVariable:
    """Give a numeric variable without a format one that displays all of its values in full."""
    if variable.is_text or variable.format:
        return variable
    values = variable.raw_values.drop_nulls().unique().to_numpy().astype(float)
    values = values[np.isfinite(values)]
    magnitudes = np.abs(values[values != 0])
    integer_digits = len(f"{magnitudes.max(initial=0):.0f}")
    max_decimals = max(0, _SIGNIFICANT_DIGITS - integer_digits)
    if integer_digits > _MAX_INTEGER_DIGITS or magnitudes.min(initial=1) < 10.0**-max_decimals:
        notation, width, decimals = "e", _SCIENTIFIC_WIDTH, _SIGNIFICANT_DIGITS - 1
    else:
        lossless_decimals = (n for n in range(max_decimals) if (values.round(n) == values).all())
        notation, decimals = "f", next(lossless_decimals, max_decimals)
        width = max(_MIN_WIDTH, 1 + integer_digits + bool(decimals) + decimals)  # with a sign
    if variable.package == "Stata":
        return replace(variable, format=f"%{width}.{decimals}{notation}")
    spss_format = f"{notation.upper()}{width}.{decimals}"
    return replace(variable, format=spss_format, display_width=max(variable.display_width, width))
