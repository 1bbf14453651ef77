"""Pooling of the analyses of multiply imputed tables."""
