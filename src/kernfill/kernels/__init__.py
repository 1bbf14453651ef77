"""Kernels between rows with missing values."""

import lazy_loader

# The public names are in `__init__.pyi`. The imputer needs only the neighbour search of this
# package, and does not import them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
