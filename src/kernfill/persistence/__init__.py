"""Model serialisation: estimator ⇄ tree of tagged nodes (`serialisation`) ⇄ zip (`archive`)."""

# Importing these modules registers their hooks in `serialisation`.
from kernfill.persistence import imputer_hooks, invariants, mixture_layout

__all__ = ["imputer_hooks", "invariants", "mixture_layout"]
