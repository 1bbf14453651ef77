"""Imputation of grouped and time-series data, from rows of the same group or nearby times."""
