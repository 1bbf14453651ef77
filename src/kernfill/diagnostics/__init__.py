"""Missingness profiles, plots and HTML reports."""
