"""The expected polynomial kernel under the marginal distribution of each missing value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import comb
from typing import Any, Literal

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.backend.grams import FunctionGram, Gram
from kernfill.density.marginals import Marginal, encode_with_mean_imputation, fit_marginals
from kernfill.density.smoothing_kernels import Bump, compute_raw_moments
from kernfill.kernels.base import KERNEL_PARAMETER_DOCS, Kernel, KernelFunction
from kernfill.tabular.columns import Column
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.parameter_checks import (
    check_choice,
    check_positive_integer,
    check_positive_number,
)
from kernfill.tabular.schema import ColumnSelector


def _compute_cumulants(moments: Sequence[Any]) -> list[Any]:
    """Convert the raw moments of order 0, 1, ... to the cumulants of those orders."""
    cumulants: list[Any] = [0]
    for n in range(1, len(moments)):
        terms = (comb(n - 1, k - 1) * cumulants[k] * moments[n - k] for k in range(1, n))
        cumulants.append(moments[n] - sum(terms))
    return cumulants


def _compute_highest_moment(cumulants: Sequence[Any]) -> Any:
    """Compute the raw moment of order n from the cumulants of order 1 to n."""
    moments: list[Any] = [1]
    for n in range(1, len(cumulants) + 1):
        terms = (comb(n - 1, k - 1) * cumulants[k - 1] * moments[n - k] for k in range(1, n))
        moments.append(sum(terms, cumulants[n - 1]))
    return moments[-1]


@dataclass(frozen=True)
class ExtendedPolynomialFunction(KernelFunction):
    """The kernel is the moment of order `degree` of c + Σ x_j y_j, whose cumulants are additive.

    The first cumulant is c plus the inner product of the mean-imputed rows. Each higher one is
    mₓ·rᵧ + rₓ·mᵧ, where m is the missing mask, and r is the cumulant of a cell's product with a
    missing value (halved if the cell is missing too). A row is embedded as
    [mean-imputed coordinates, m, r for each order, its norm].
    """

    marginals: tuple[Marginal, ...]
    degree: int
    coef0: float
    is_expectation: bool
    normalize: Any  # the parameter, by its truth value

    @property
    def _cumulant_orders(self) -> range:
        return range(2, self.degree + 1 if self.is_expectation else 0)

    @cached_property
    def _moments(self) -> list[Any]:
        def compute_moments(m: Marginal) -> Floats:
            return compute_raw_moments(m.values, m.probabilities, m.bandwidth, m.bump, self.degree)

        return [None if m.is_categorical else compute_moments(m) for m in self.marginals]

    def _compute_missing_cumulants(
        self, marginal: Marginal, moments: Any, cells: Floats
    ) -> list[Floats]:
        if marginal.is_categorical:  # The term is 1 if the levels match.
            p = marginal.probabilities
            match_probabilities = np.append(p, [0, p @ p])
            factors = np.where(np.isnan(cells), 0.5, 1)
            cumulants = _compute_cumulants([1, *[match_probabilities] * self.degree])
            level_indices = marginal.to_level_indices(cells)
            return [cumulants[n][level_indices] * factors for n in self._cumulant_orders]
        one_missing, both_missing = _compute_cumulants(moments), _compute_cumulants(moments**2)
        return [
            np.where(np.isnan(cells), both_missing[n] / 2, one_missing[n] * cells**n)
            for n in self._cumulant_orders
        ]

    def embed_rows(self, values: Floats) -> Floats:
        blocks = [encode_with_mean_imputation(self.marginals, values)]
        if self._cumulant_orders:
            cells = [marginal.scale_column(values) for marginal in self.marginals]
            cumulants = map(self._compute_missing_cumulants, self.marginals, self._moments, cells)
            blocks += map(np.isnan, cells)
            blocks += (r for order in zip(*cumulants, strict=True) for r in order)
        rows = np.column_stack([*blocks, np.ones(len(values))])
        if self.normalize:
            rows[:, -1] = np.sqrt(np.maximum(self.compute_diagonal(rows), 1e-300))
        return rows

    def _evaluate_kernel(
        self, A: Floats, B: Floats, product: Callable[[Floats, Floats], Floats]
    ) -> Floats:
        # The blocks are the missing mask m, then r for each order.
        block_count = len(self._cumulant_orders) + 1 if self._cumulant_orders else 0
        split_indices = [-1 - len(self.marginals) * k for k in range(block_count, -1, -1)]
        a, *a_blocks, a_norm = np.split(A, split_indices, axis=1)
        b, *b_blocks, b_norm = np.split(B, split_indices, axis=1)
        cumulants = [self.coef0 + product(a, b)]
        for ra, rb in zip(a_blocks[1:], b_blocks[1:], strict=True):
            cumulants.append(product(np.hstack([a_blocks[0], ra]), np.hstack([rb, b_blocks[0]])))
        K = _compute_highest_moment(cumulants) if block_count else cumulants[0] ** self.degree
        return np.asarray(K / product(a_norm, b_norm) if self.normalize else K)

    def build_gram(self, A: Floats, B: Floats) -> Gram:
        return FunctionGram(lambda a, b: self._evaluate_kernel(a, b, lambda x, y: x @ y.T), A, B)

    def compute_diagonal(self, A: Floats) -> Floats:
        return self._evaluate_kernel(A, A, lambda x, y: (x * y).sum(axis=1))


@expand_docstring(**KERNEL_PARAMETER_DOCS)
class ExtendedPolynomial(Kernel):
    """E (coef0 + x·y)^degree, with missing values drawn independently from column densities.

    It is positive semidefinite. Categorical columns are one-hot encoded. Degree 1 is the linear
    kernel.

    Parameters
    ----------
    degree : int, default 2
        The power of the polynomial.
    coef0 : float >= 0, default 1
        The constant that is added to the inner product.
    variant : "expected" or "mean", default "expected"
        "expected" is the exact expectation. "mean" is the formula of Hernández Potiomkin (2015),
        which amounts to mean imputation.
    {bandwidth, bump, normalize, standardize}
    {categorical, ordinal, numeric, ignore, n_jobs, device, random_state}

    Attributes
    ----------
    {n_features_in_}

    References
    ----------
    Hernández Potiomkin (2015), for kernels extended to missing values.

    Examples
    --------
    >>> from kernfill.kernels import ExtendedPolynomial
    >>> X = [[0.5, 1.0], [1.5, None], [2.5, 3.5], [3.5, 4.0]]
    >>> K = ExtendedPolynomial(2, standardize=False).fit_transform(X)
    >>> round(float(K[0, 0]), 4)  # (1 + 0.5² + 1²)²
    5.0625
    """

    def __init__(
        self,
        degree: int = 2,
        *,
        coef0: float = 1.0,
        variant: Literal["expected", "mean"] = "expected",
        bandwidth: Any = "nrd0",
        bump: Bump = "gaussian",
        normalize: bool = False,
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

    def _fit_function(
        self, columns: Sequence[Column], values: Floats, rng: np.random.Generator, Y: Floats | None
    ) -> KernelFunction:
        check_positive_integer("degree", self.degree)
        check_positive_number("coef0", self.coef0, allow_zero=True)
        check_choice("variant", self.variant, ["expected", "mean"])
        marginals = fit_marginals(columns, values, self.bandwidth, self.bump, self.standardize)
        is_expectation = self.variant == "expected"
        return ExtendedPolynomialFunction(
            marginals, int(self.degree), self.coef0, is_expectation, self.normalize
        )
