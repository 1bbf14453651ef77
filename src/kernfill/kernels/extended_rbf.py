"""The expected RBF kernel under the marginal distribution of each missing value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from kernfill.backend.arrays import Floats, Minimum, NonNegative, Positive, Vector
from kernfill.backend.exp_grams import build_exp_gram
from kernfill.backend.grams import Gram
from kernfill.backend.threads import parallel_map
from kernfill.density.kde import SmoothedRBF
from kernfill.density.marginals import Marginal, fit_marginals
from kernfill.density.smoothing_kernels import Bump
from kernfill.kernels.base import KERNEL_PARAMETER_DOCS, Kernel, KernelFunction
from kernfill.kernels.sigest import estimate_gamma_from_marginals
from kernfill.tabular.columns import Column
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.parameter_checks import broadcast_to_columns, check_positive_number
from kernfill.tabular.schema import ColumnSelector

_MIN_MISMATCH = 1e-100


@dataclass(frozen=True)
class ExtendedRBFFunction(KernelFunction):
    """The log of the kernel is bilinear in the embedding [φ, u, 1, m, r].

    φ are scaled coordinates, zero where missing; u = −‖φ‖²/2; m is the missing mask; and for each
    column r is log A + ‖φ_j‖²/2 where it is observed and ½ log B where it is missing. Then
    log k(x, y) = φₓ·φᵧ + uₓ + uᵧ + mₓ·rᵧ + rₓ·mᵧ.
    """

    has_fixed_embedding = False

    marginals: tuple[Marginal, ...]
    gamma: Positive
    gamma_ratios: Annotated[Vector, Minimum(0)]  # each marginal's gamma, divided by `gamma`
    mismatch: NonNegative | None
    normalize: Any  # the parameter, by its truth value

    @cached_property
    def _smoothers(self) -> dict[int, SmoothedRBF]:
        smoothers = {}
        for k, m in enumerate(self.marginals):
            if not m.is_categorical:
                scale = np.sqrt(2 * self.gamma * self.gamma_ratios[k])
                values = (m.values - m.mean) * scale
                smoothers[k] = SmoothedRBF(values, m.probabilities, m.bandwidth * scale, m.bump)
        return smoothers

    def _embed_column(self, k: int, values: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        marginal, gamma = self.marginals[k], self.gamma * self.gamma_ratios[k]
        cells = marginal.scale_column(values)
        missing_mask = np.isnan(cells)
        if marginal.is_categorical:
            log_mismatch = -2 * gamma
            if self.mismatch is not None:
                log_mismatch = np.log(max(self.mismatch, _MIN_MISMATCH))
            mismatch = np.exp(max(log_mismatch, np.log(_MIN_MISMATCH)))
            p = np.append(marginal.probabilities, [0, 0])
            phi = marginal.encode_cells(cells, 0.0) * np.sqrt(-log_mismatch)
            level_indices = marginal.to_level_indices(cells)
            log_one_missing = np.log(mismatch + (1 - mismatch) * p)[level_indices]
            log_both_missing = np.log(mismatch + (1 - mismatch) * (p @ p))
        else:
            phi = marginal.encode_cells(cells - marginal.mean, 0.0) * np.sqrt(2 * gamma)
            smoother = self._smoothers[k]
            log_one_missing = np.zeros(len(cells))
            log_one_missing[~missing_mask] = smoother.compute_log_one_missing(phi[~missing_mask, 0])
            log_both_missing = smoother.log_both_missing
        half_squared_norm = np.einsum("ij,ij->i", phi, phi) / 2
        r = np.where(missing_mask, log_both_missing / 2, log_one_missing + half_squared_norm)
        if self.normalize:
            r -= log_both_missing / 2
        return phi, half_squared_norm, missing_mask, r

    def embed_rows(self, values: Floats) -> Floats:
        self._smoothers  # noqa: B018  (populates the cache before the threads read it)
        blocks = parallel_map(lambda k: self._embed_column(k, values), range(len(self.marginals)))
        phi, half_squared_norms, m, r = zip(*blocks, strict=True) if blocks else [()] * 4
        u = -sum(half_squared_norms, np.zeros(len(values)))
        transposed = np.vstack([*(block.T for block in phi), u, np.ones(len(u)), *m, *r])
        return np.ascontiguousarray(transposed.T)

    def build_gram(self, A: Floats, B: Floats) -> Gram:
        column_count = len(self.marginals)
        u = A.shape[1] - 2 * column_count - 2
        m = np.arange(column_count) + u + 2
        return build_exp_gram(A, B, np.concatenate([np.arange(u), [u + 1, u], m + column_count, m]))

    def compute_diagonal(self, A: Floats) -> Floats:
        m, r = np.split(A[:, A.shape[1] - 2 * len(self.marginals) :], 2, axis=1)
        return np.asarray(np.exp(2 * (m * r).sum(axis=1)))


@expand_docstring(**KERNEL_PARAMETER_DOCS)
class ExtendedRBF(Kernel):
    """E exp(−γ‖x − y‖²), with missing values drawn independently from column densities.

    This is the kernel of Hernández Potiomkin (2015). A column contributes the ordinary RBF if both
    values are observed, A(y) = E k(X, y) if one is, and B = E k(X, X′) if neither is. It is
    positive semidefinite, and costs about twice an ordinary RBF. Missing values are not conditioned
    on the other columns; `ConditionalRBF` does that. A column without observed values in `fit`
    contributes the factor 1.

    Parameters
    ----------
    gamma : float, one per column, "auto" or "sigest", default "auto"
        "sigest" is kernlab's rule of thumb. "auto" is the same, but an SVM searches around it.
    {bandwidth, bump}
    mismatch : float from 0 to 1, optional
        The factor for two different categories. None is exp(−2γ), as for one-hot columns.
    {normalize, standardize}
    {categorical, ordinal, numeric, ignore, n_jobs, device, random_state}

    Attributes
    ----------
    gamma_ : float
        The fitted value of `gamma`, or the maximum if it differs by column.
    {n_features_in_}

    References
    ----------
    Hernández Potiomkin (2015), for kernels extended to missing values.

    Examples
    --------
    >>> from kernfill.kernels import ExtendedRBF
    >>> X = [[0.5, 1.0], [1.5, None], [2.5, 3.5], [3.5, 4.0]]
    >>> K = ExtendedRBF(gamma=0.1, standardize=False).fit_transform(X)
    >>> round(float(K[2, 3]), 3)  # Complete rows get the ordinary RBF, exp(−0.125).
    0.882
    """

    def __init__(
        self,
        gamma: Any = "auto",
        *,
        bandwidth: Any = "nrd0",
        bump: Bump = "gaussian",
        mismatch: float | None = None,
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
        if self.mismatch is not None and not 0 <= self.mismatch <= 1:
            raise ValueError(f"mismatch must be a number from 0 to 1, got {self.mismatch!r}.")
        marginals = fit_marginals(columns, values, self.bandwidth, self.bump, self.standardize)
        column_gammas = broadcast_to_columns("gamma", self.gamma, columns, "auto")
        requested = [column_gammas[marginal.column_index] for marginal in marginals]
        is_per_column = np.ndim(self.gamma) > 0
        for gamma in requested:
            check_positive_number(
                "gamma", gamma, allow_zero=is_per_column, allowed_strings=["auto", "sigest"]
            )
        if any(isinstance(gamma, str) for gamma in requested):
            estimate = estimate_gamma_from_marginals(marginals, values, rng)
            requested = [estimate if isinstance(gamma, str) else gamma for gamma in requested]
        gammas = np.array(requested, float)
        max_gamma = float(gammas.max(initial=0)) or 1.0
        return ExtendedRBFFunction(
            marginals, max_gamma, gammas / max_gamma, self.mismatch, self.normalize
        )
