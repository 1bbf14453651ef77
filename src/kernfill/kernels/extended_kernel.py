"""Extend any kernel to missing values by averaging over fixed draws from their marginals."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Matrix
from kernfill.backend.grams import FunctionGram, Gram
from kernfill.backend.threads import split_range
from kernfill.density.marginals import Marginal, fit_marginals
from kernfill.density.smoothing_kernels import Bump, compute_bump_quantiles
from kernfill.kernels.base import KERNEL_PARAMETER_DOCS, Kernel, KernelFunction
from kernfill.tabular.columns import Column
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.parameter_checks import (
    check_choice,
    check_positive_integer,
    check_positive_number,
)
from kernfill.tabular.schema import ColumnSelector

_MAX_IMPUTED_ROWS = 1024  # imputed rows in one call of the base kernel, which bounds memory
_KERNEL_ALIASES = {"laplace": "laplacian"}


@dataclass(frozen=True)
class ExtendedKernelFunction(KernelFunction):
    """The fitted function of `ExtendedKernel`.

    An incomplete row expands to one imputed copy per row of `draws`, and the kernel averages over
    all pairs of copies. Pairing only equal draws would be cheaper, but would make two missing
    values appear identical.
    """

    marginals: tuple[Marginal, ...]
    draws: Matrix  # in coordinates
    kernel: Any
    gamma: float | None
    parameters: dict[str, Any]

    def embed_rows(self, values: Floats) -> Floats:
        coordinates = [m.encode_cells(m.scale_column(values), np.nan) for m in self.marginals]
        return np.hstack(coordinates) if coordinates else np.zeros((len(values), 1))

    def _expand_rows(self, rows: Floats) -> tuple[Floats, Indices, Indices]:
        counts = np.where(np.isnan(rows).any(axis=1), len(self.draws), 1)
        offsets = np.cumsum(counts) - counts
        copies = np.repeat(rows, counts, axis=0)
        draws = self.draws[np.arange(len(copies)) - np.repeat(offsets, counts)]
        return np.where(np.isnan(copies), draws, copies), offsets, counts

    def _compute_block(self, A: Floats, B: Floats) -> Floats:
        function = _resolve_base_kernel(self.kernel)
        parameters = self.parameters | ({} if self.gamma is None else {"gamma": self.gamma})
        chunk_size = _MAX_IMPUTED_ROWS // len(self.draws)
        out = np.empty((len(A), len(B)))
        b_chunks = [(s, *self._expand_rows(B[s])) for s in split_range(len(B), chunk_size)]
        for rows in split_range(len(A), chunk_size):
            a, a_offsets, a_counts = self._expand_rows(A[rows])
            for columns, b, b_offsets, b_counts in b_chunks:
                kernel_values = np.asarray(function(a, b, **parameters))
                if kernel_values.shape != (len(a), len(b)):
                    raise ValueError(
                        "kernel must take two arrays A and B, and return a matrix of shape "
                        "(len(A), len(B))."
                    )
                sums = np.add.reduceat(np.add.reduceat(kernel_values, b_offsets, axis=1), a_offsets)
                out[rows, columns] = sums / np.outer(a_counts, b_counts)
        return out

    def build_gram(self, A: Floats, B: Floats) -> Gram:
        return FunctionGram(self._compute_block, A, B)


def _resolve_base_kernel(kernel: Any) -> Callable[..., Any]:
    if callable(kernel):
        return kernel
    from sklearn.metrics.pairwise import kernel_metrics  # slow to import

    check_choice("kernel", kernel, [*kernel_metrics(), *_KERNEL_ALIASES])
    return kernel_metrics()[_KERNEL_ALIASES.get(kernel, kernel)]


def _sample_marginal(marginal: Marginal, draw_count: int, rng: np.random.Generator) -> Floats:
    """Return evenly spaced quantiles in random order, which vary far less than i.i.d. draws."""
    probabilities = (np.arange(draw_count) + 0.5) / draw_count
    indices = np.searchsorted(np.cumsum(marginal.probabilities), rng.permutation(probabilities))
    if marginal.is_categorical:
        return marginal.encode_cells(indices * 1.0, np.nan)
    quantiles = compute_bump_quantiles(rng.permutation(probabilities), marginal.bump)
    return np.asarray(marginal.values[indices] + marginal.bandwidth * quantiles)[:, None]


@expand_docstring(**KERNEL_PARAMETER_DOCS)
class ExtendedKernel(Kernel):
    """Any kernel of complete rows, extended to missing values by averaging over seeded draws.

    The result is positive semidefinite if the base kernel is. A pair of incomplete rows costs
    `draws` squared evaluations of the base kernel. Categorical columns are one-hot encoded.

    Parameters
    ----------
    kernel : str or callable, default "laplacian"
        The base kernel: a name from `sklearn.metrics.pairwise.kernel_metrics`, such as "laplacian"
        or "sigmoid", or a function of two arrays of rows that returns their kernel matrix.
    gamma : float or "auto", default "auto"
        For named kernels that have this parameter. "auto" is 1 over the number of encoded
        features, or a search inside an SVM.
    kernel_params : dict, optional
        Additional keyword arguments of the base kernel.
    draws : int, default 16
        The number of imputed copies of each incomplete row.
    {bandwidth, bump, standardize}
    {categorical, ordinal, numeric, ignore, n_jobs, device, random_state}

    Attributes
    ----------
    {gamma_, n_features_in_}

    References
    ----------
    Hernández Potiomkin (2015), for kernels extended to missing values.

    Examples
    --------
    >>> from kernfill.kernels import ExtendedKernel
    >>> X = [[0.5, 1.0], [1.5, None], [2.5, 3.5], [3.5, 4.0]]
    >>> ExtendedKernel("laplacian", draws=8).fit_transform(X).shape
    (4, 4)
    """

    def __init__(
        self,
        kernel: str | Callable[..., Any] = "laplacian",
        *,
        gamma: Any = "auto",
        kernel_params: Mapping[str, Any] | None = None,
        draws: int = 16,
        bandwidth: Any = "nrd0",
        bump: Bump = "gaussian",
        standardize: bool = True,
        categorical: ColumnSelector = None,
        ordinal: Mapping[Any, Sequence[Any]] | None = None,
        numeric: ColumnSelector = None,
        ignore: ColumnSelector = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())

    def _has_free_gamma(self) -> bool:
        if callable(self.kernel) or "gamma" in (self.kernel_params or {}):
            return False
        return "gamma" in inspect.signature(_resolve_base_kernel(self.kernel)).parameters

    def _prepare_search(self) -> tuple[Self, dict[str, list[float]]]:
        return super()._prepare_search() if self._has_free_gamma() else (self, {})

    def _fit_function(
        self, columns: Sequence[Column], values: Floats, rng: np.random.Generator, Y: Floats | None
    ) -> KernelFunction:
        check_positive_number("gamma", self.gamma, allowed_strings=["auto"])
        check_positive_integer("draws", self.draws)
        marginals = fit_marginals(columns, values, self.bandwidth, self.bump, self.standardize)
        draw_count = int(self.draws)
        column_draws = [_sample_marginal(marginal, draw_count, rng) for marginal in marginals]
        draws = np.hstack(column_draws) if column_draws else np.zeros((draw_count, 1))
        gamma = self.gamma
        if isinstance(gamma, str):
            gamma = 1 / draws.shape[1] if self._has_free_gamma() else None
        parameters = dict(self.kernel_params or {})
        return ExtendedKernelFunction(marginals, draws, self.kernel, gamma, parameters)
