"""Kernel methods for tables with missing values."""

import lazy_loader

__version__ = "0.2.0"

# The public names are in `__init__.pyi`. Each is imported on first use, so that `kernfill --help`
# does not import scikit-learn and Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
