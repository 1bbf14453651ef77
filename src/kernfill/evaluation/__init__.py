"""Evaluation of imputers on masked cells, and of models by cross-validation."""
