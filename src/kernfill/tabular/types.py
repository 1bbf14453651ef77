"""Type annotations for input tables. They are structural, so no table library is imported."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np


class DataFrame(Protocol):
    """A pandas, polars, narwhals or Dask frame, or an Arrow table or record batch."""

    @property
    def columns(self) -> Any: ...

    def __getitem__(self, key: Any, /) -> Any: ...


Record = Mapping[Any, Any]
Table = DataFrame | np.ndarray | Sequence[Sequence[Any]] | Record | Sequence[Record]
# For functions that return their input's table type. A list of rows is returned as an array.
TableT = TypeVar("TableT", bound=Table)
