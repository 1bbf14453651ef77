"""Numerical solvers on arrays, independent of table types and column names."""
