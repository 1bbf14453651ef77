"""Imputation by weighted averages under a mixture of kernels."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import numpy as np

from kernfill.impute.constraints.conditions import OnlyIf
from kernfill.impute.estimator import Imputer
from kernfill.impute.fitting import ModelFit
from kernfill.impute.mixture.smoother import DEFAULT_GRIDS, KERNEL_NAMES
from kernfill.impute.mixture.smoother_model import SmootherModel
from kernfill.impute.preparation import TrainingTable
from kernfill.impute.state import FittedState
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.encoding import TableEncoder
from kernfill.tabular.parameter_checks import (
    broadcast_to_columns,
    check_choice,
    check_positive_integer,
    check_positive_number,
)
from kernfill.tabular.sampling import create_rng, sample_training_rows
from kernfill.tabular.schema import ColumnSelector, Schema

KernelParameter = float | Sequence[float] | Mapping[Any, float] | None


@expand_docstring()
class MixtureKernelImputer(Imputer):
    """Impute missing values by kernel-weighted averages of other rows, after Zhu et al. (2011).

    Numeric columns are scaled to [0, 1]. A donor row's weight is a kernel of the continuous columns
    times `lam` for each category that differs. A pass takes quadratic time and linear memory in
    the number of rows. `KernelImputer` is more accurate; this class is the published method.

    Parameters
    ----------
    kernel : name or callable
        "rbf", "poly", "spherical"; the mixtures "poly+rbf", "spherical+rbf", "spherical+poly";
        "knn"; "frequency" (the RBF with lam = 0); "mode" (the mean or mode); or a function of two
        arrays of scaled continuous columns that returns their matrix of weights.
    sigma, radius, degree, rho, lam : number, list or None
        The RBF bandwidth, the spherical range, the polynomial degree, the first kernel's mixing
        weight, and the discrete kernel's λ. From a list, or a default grid for None, each column
        takes the value with the lowest leave-one-out error. `sigma` and `lam` may also map
        predictor columns to numbers.
    n_neighbors : int
        The number of donors for `kernel="knn"`.
    method : "iterative", "single" or "published"
        "single" is one pass with the observed rows as donors. If one column has missing values,
        "iterative" continues with the imputed rows as donors too, and "published" does so starting
        from the mean or mode, propagating labels instead of probabilities. If several columns have
        missing values, both repeat the sweep over the columns.
    max_iter : int or None
        None means 100 iterations for one incomplete column, and 10 sweeps for several.
    tol : number
        Stop once no category changes and no numeric value changes by more than this many standard
        deviations.
    residuals : bool
        Add a resampled leave-one-out residual to each imputed numeric value.
    scale : bool
        If False, numeric columns are not scaled.
    {categorical, ordinal, numeric, ignore}
    {leave, bounds, only_if, add_indicator, n_jobs, device, random_state}

    Attributes
    ----------
    {report_}
    settings_ : dict
        The kernel parameters selected for each column.
    n_iter_ : int
        The number of iterations or sweeps that the fit ran.
    stop_reason_ : str
        "single pass", "converged", "cycle" or "max_iter".

    References
    ----------
    Zhu, Zhang, Jin, Zhang and Xu (2011). Missing value estimation for mixed-attribute data sets.
    IEEE Transactions on Knowledge and Data Engineering 23(1), 110-121.

    Examples
    --------
    >>> import kernfill as kf
    >>> table = kf.datasets.penguins()
    >>> kf.MixtureKernelImputer("rbf").fit_transform(table)["sex"].null_count()
    0
    """

    state_: FittedState[SmootherModel]

    def __init__(
        self,
        kernel: str | Callable[..., Any] = "spherical+rbf",
        *,
        sigma: KernelParameter = None,
        radius: KernelParameter = None,
        degree: KernelParameter = None,
        rho: KernelParameter = None,
        lam: KernelParameter = None,
        n_neighbors: int = 5,
        method: Literal["iterative", "single", "published"] = "iterative",
        max_iter: int | None = None,
        tol: float = 1e-4,
        residuals: bool = False,
        scale: bool = True,
        categorical: ColumnSelector = None,
        ordinal: Mapping[Any, Sequence[Any]] | None = None,
        numeric: ColumnSelector = None,
        ignore: ColumnSelector = None,
        leave: ColumnSelector = None,
        bounds: Mapping[Any, Sequence[Any]] | None = None,
        only_if: OnlyIf = None,
        add_indicator: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())

    @property
    def settings_(self) -> dict[Any, dict[str, Any]]:
        """The kernel parameters selected for each column."""
        return self.state_.model.kernel_parameters

    @property
    def n_iter_(self) -> int:
        """The number of iterations or sweeps that the fit ran."""
        return self.state_.model.iteration_count

    @property
    def stop_reason_(self) -> str:
        """Why the iteration stopped."""
        return self.state_.model.stop_reason

    def _fit_model(self, table: TrainingTable) -> ModelFit:
        constraints = table.constraints
        schema = constraints.schema
        values = table.rows.values
        if any(bounds.columns for bounds in constraints.bounds.values()):
            raise ValueError(
                "MixtureKernelImputer does not support a column name as a limit in bounds. "
                "Use KernelImputer, or give constant limits."
            )
        if not callable(self.kernel):
            check_choice("kernel", self.kernel, KERNEL_NAMES)
        check_choice("method", self.method, ["iterative", "single", "published"])
        check_positive_number("n_neighbors", self.n_neighbors)
        check_positive_number("tol", self.tol, allow_zero=True)
        if self.max_iter is not None:
            check_positive_integer("max_iter", self.max_iter, "None or an integer")
        sample_rows = sample_training_rows(np.isnan(values), create_rng(self.random_state))
        sample = values[sample_rows]
        build_grid = partial(self._build_grid, schema)
        model, held_out = SmootherModel.fit(
            schema, sample, constraints.ranges, self.get_params(deep=False), build_grid
        )
        encoder = TableEncoder.fit(schema.columns, sample)
        return ModelFit(model, sample_rows, values, encoder, held_out)

    def _build_grid(self, schema: Schema, name: str) -> Sequence[Any]:
        parameter = getattr(self, name)
        if isinstance(parameter, Mapping):
            if name not in ("sigma", "lam"):
                raise ValueError(f"{name} cannot differ by predictor. Give a number or a list.")
            default = max(parameter.values())
            column_values = broadcast_to_columns(name, parameter, schema.columns, default)
            grid: Sequence[Any] = [tuple(column_values[j] for j in schema.used_indices)]
        else:
            grid = DEFAULT_GRIDS[name] if parameter is None else np.atleast_1d(parameter).tolist()
        for value in np.ravel(grid).tolist() or [None]:
            check_positive_number(name, value, allow_zero=name in ("lam", "rho"))
            if name in ("lam", "rho") and value > 1:
                raise ValueError(f"{name} is {value}. Give a number from 0 to 1.")
        return grid
