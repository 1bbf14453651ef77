"""Validate the cross-field invariants of a loaded model, which annotations cannot express.

Compiled loops do no bounds checking, so every index and size that reaches one is validated here.
"""

# Importing these modules registers their checks in `serialisation`.
from kernfill.persistence.invariants import imputer_models, imputers, kernels, svm, tabular

__all__ = ["imputer_models", "imputers", "kernels", "svm", "tabular"]
