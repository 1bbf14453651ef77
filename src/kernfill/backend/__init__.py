"""Threading, JIT compilation and dense numerical primitives, independent of table types."""
