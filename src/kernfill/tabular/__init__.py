"""Conversion between input tables and float matrices, column type inference, and encoding."""
