"""A small real data set for examples."""

from importlib import resources
from typing import TYPE_CHECKING

from kernfill.io.reading.read_table import read_table

if TYPE_CHECKING:
    import polars as pl

__all__ = ["penguins"]


def penguins() -> "pl.DataFrame":
    """Load the Palmer Archipelago penguins data set: 344 rows, with 19 missing values.

    Collected by Gorman, Williams and Fraser (2014) for the Palmer Station LTER, and published by
    Horst, Hill and Gorman (2020). kernfill's licence does not cover the data.

    Returns
    -------
    polars.DataFrame

    References
    ----------
    Gorman, Williams and Fraser (2014). PLoS ONE 9(3), e90081.

    Horst, Hill and Gorman (2020). palmerpenguins, an R package. doi:10.5281/zenodo.3960218.

    Examples
    --------
    >>> import kernfill as kf
    >>> len(kf.datasets.penguins())
    344
    """
    with resources.as_file(resources.files(__name__) / "penguins.csv") as path:
        return read_table(path)
