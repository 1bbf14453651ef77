"""Predictive distributions of missing values, with truncation and `delta` shifts."""
