"""Predictive distributions of missing values, calibrated on held-out predictions."""
