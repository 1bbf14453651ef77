"""Density estimates: marginal distributions, and conditional distributions of missing values."""
