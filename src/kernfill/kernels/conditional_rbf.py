"""The RBF kernel between rows whose missing values are replaced by their conditional means."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import clone

from kernfill.backend.arrays import (
    Floats,
    IndexVector,
    Indices,
    NonNegative,
    Positive,
    Vector,
    check_no_nan,
)
from kernfill.backend.exp_grams import build_exp_gram
from kernfill.backend.grams import Gram
from kernfill.backend.threads import parallel_map
from kernfill.density.column_blocks import ColumnBlock, split_into_blocks
from kernfill.density.ensemble import MixtureEnsemble
from kernfill.density.marginals import MAX_MAGNITUDE
from kernfill.density.mixtures import fit_ensembles
from kernfill.kernels.base import KERNEL_PARAMETER_DOCS, Kernel, KernelFunction, is_auto
from kernfill.kernels.sigest import estimate_gamma
from kernfill.solvers.ridge import compute_column_relevance
from kernfill.tabular.columns import Column
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.encoding import LEVEL_SCALE, CategoricalEncoder, TableEncoder
from kernfill.tabular.parameter_checks import check_choice, check_positive_number
from kernfill.tabular.sampling import sample_training_rows
from kernfill.tabular.schema import ColumnSelector

# The values of "auto" by default, and in an SVM's search. The latter scored best: see methods.md.
_AUTO_DEFAULTS = {"shape": "gaussian", "ranks": False, "relevance": 0.0, "gap_weight": 0.0}
_AUTO_SEARCH_DEFAULTS = {"shape": "laplace", "ranks": True, "relevance": 0.22}
# The values below are not benchmarked.
_LAPLACE_GAMMA_MULTIPLIERS = [6.0**power for power in range(-3, 4)]  # The root needs larger steps.
_LAPLACE_GAMMA_DIVISOR = 8  # of sigest's gamma, which assumes the Gaussian shape
_GAP_WEIGHT_GRID = [0, 0.4, 1, 2]  # the candidates for `gap_weight` in a search
_MAX_RELEVANCE_ROWS = 16_384  # the sample size for estimating relevance
_MAX_GAMMA_ROWS = 1000  # the sample size for estimating gamma


def build_radial_gram(A: Floats, B: Floats, is_laplace: bool) -> Gram:
    """Build the Gram matrix exp(−s), or exp(−√s) if `is_laplace`, where s = ‖a − b‖² / 2."""

    def build_factor(rows: Floats) -> Floats:
        out = np.ones((len(rows), rows.shape[1] + 2))
        out[:, 2:] = rows
        out[:, 0] = np.einsum("ij,ij->i", out[:, 2:], out[:, 2:]) / -2
        return out

    left = build_factor(A)
    order = np.array([1, 0, *range(2, left.shape[1])])
    return build_exp_gram(left, left if B is A else build_factor(B), order, is_laplace)


def estimate_initial_gamma(rows: Floats, is_laplace: bool) -> float:
    """Estimate the initial gamma of a search from `rows`, which must be shuffled."""
    return estimate_gamma(rows) / (_LAPLACE_GAMMA_DIVISOR if is_laplace else 1)


@dataclass(frozen=True)
class ConditionalRBFFunction(KernelFunction):
    """The fitted function of `ConditionalRBF`.

    A row's embedding is its imputed coordinates, then a missing indicator for each column in
    `incomplete_columns`.
    """

    encoder: TableEncoder
    blocks: tuple[ColumnBlock, ...]
    densities: tuple[MixtureEnsemble, ...]
    incomplete_columns: IndexVector
    weights: Vector  # of the coordinates and the indicators
    uses_ranks: bool
    is_laplace: bool
    gamma: Positive
    gap_weight: NonNegative

    def embed_rows(self, values: Floats) -> Floats:
        encoder = self.encoder
        X = encoder.encode(values, linear=not self.uses_ranks)
        rows = np.hstack([X, np.isnan(values[:, self.incomplete_columns])], dtype=float)

        def impute_block(block_and_density: tuple[ColumnBlock, MixtureEnsemble]) -> None:
            block, density = block_and_density
            width = block.starts[block.target_count]
            means = density.impute_rows(block.select_coordinates(X)).mean
            rows[:, block.coordinates[:width]] = means[:, :width]

        parallel_map(impute_block, list(zip(self.blocks, self.densities, strict=True)))
        starts = encoder.offsets[:-1]
        columns = zip(encoder.column_indices, encoder.column_encoders, starts, strict=True)
        for j, column_encoder, start in columns:  # Observed values stay exact.
            if not (self.uses_ranks or isinstance(column_encoder, CategoricalEncoder)):
                with np.errstate(over="ignore"):
                    z = (values[:, j] - column_encoder.centre) / column_encoder.scale
                z = np.clip(z, -MAX_MAGNITUDE, MAX_MAGNITUDE)
                np.copyto(rows[:, start], z, where=~np.isnan(z))
        return check_no_nan(rows * self.weights, "the completed rows")

    def _scale_embedding(self, rows: Floats) -> Floats:
        width = self.encoder.offsets[-1]
        indicator_count = len(self.incomplete_columns) if self.gap_weight else 0
        scales = np.sqrt(2 * self.gamma) * np.repeat([1, self.gap_weight], [width, indicator_count])
        return np.asarray(rows[:, : len(scales)] * scales)

    def build_gram(self, A: Floats, B: Floats) -> Gram:
        left = self._scale_embedding(A)
        right = left if B is A else self._scale_embedding(B)
        return build_radial_gram(left, right, self.is_laplace)

    def compute_diagonal(self, A: Floats) -> Floats:
        return np.ones(len(A))


@expand_docstring(**KERNEL_PARAMETER_DOCS)
class ConditionalRBF(Kernel):
    """A radial kernel between rows whose missing values are replaced by their conditional means.

    The means come from the imputer's Gaussian mixtures, given each row's observed values.
    Categorical columns are one-hot encoded, and a missing category is replaced by the category
    probabilities. With d² the weighted squared distance, plus the square of `gap_weight` for each
    column that is missing in exactly one of the rows, the kernel is exp(−γd²) or exp(−√(γd²)).
    Both are positive semidefinite.

    Outside an SVM, the default kernel equals the ordinary RBF on complete rows. When an SVM
    searches for gamma, the "auto" settings change as described below.

    Parameters
    ----------
    gamma : float, "auto" or "sigest", default "auto"
        "sigest" is kernlab's rule of thumb. "auto" is the same, but an SVM searches around it.
    shape : "gaussian", "laplace" or "auto", default "auto"
        "gaussian" is exp(−γd²) and "laplace" is exp(−√(γd²)). "auto" is "gaussian", or "laplace"
        in a search.
    gap_weight : float >= 0 or "auto", default "auto"
        The additional distance between a missing value and an observed one, i.e. the weight of
        the missing indicators. "auto" is 0, or is chosen by the search.
    ranks : bool or "auto", default "auto"
        Average each numeric value's z-score with its normal score, which reduces skew. "auto" is
        False, or True in a search.
    relevance : float >= 0 or "auto", default "auto"
        Inside an SVM, weight each column by this power of its relevance to the target. "auto" is
        0, or 0.22 in a search.
    learned : bool or "auto", default "auto"
        Inside an SVM with at least 1,500 distinct rows and at most 8 classes, learn the kernel
        with boosted trees, which then weight the columns and their missingness. "auto" is False,
        or True in a search that leaves `gap_weight`, `relevance` and `standardize` at their
        defaults.
    {standardize}
    {categorical, ordinal, numeric, ignore, n_jobs, device, random_state}

    Attributes
    ----------
    {gamma_, n_features_in_}

    References
    ----------
    Ghahramani and Jordan (1994), for Gaussian mixtures fitted to incomplete rows by EM.

    Karatzoglou, Smola, Hornik and Zeileis (2004), for kernlab and its sigest.

    Examples
    --------
    >>> from kernfill.kernels import ConditionalRBF
    >>> X = [[0.5, 1.0], [1.5, None], [2.5, 3.5], [3.5, 4.0]]
    >>> ConditionalRBF().fit_transform(X).diagonal().round(6).tolist()
    [1.0, 1.0, 1.0, 1.0]
    """

    def __init__(
        self,
        gamma: Any = "auto",
        *,
        shape: Literal["auto", "gaussian", "laplace"] = "auto",
        gap_weight: float | str = "auto",
        ranks: bool | str = "auto",
        relevance: float | str = "auto",
        learned: bool | str = "auto",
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

    def _resolve_auto_parameters(self, defaults: Mapping[str, Any]) -> Self:
        resolved = {name: value for name, value in defaults.items() if is_auto(getattr(self, name))}
        return clone(self).set_params(**resolved)

    def _prepare_search(self) -> tuple[Self, dict[str, list[float]]]:
        if not is_auto(self.gamma):
            return self, {}
        can_learn = is_auto(self.gap_weight) and is_auto(self.relevance) and bool(self.standardize)
        kernel = self._resolve_auto_parameters(_AUTO_SEARCH_DEFAULTS | {"learned": can_learn})
        grid = super()._prepare_search()[1]
        if kernel.shape == "laplace":
            grid["gamma"] = _LAPLACE_GAMMA_MULTIPLIERS
        if is_auto(self.gap_weight):
            grid["gap_weight"] = [*_GAP_WEIGHT_GRID]
        return kernel, grid

    @property
    def _is_learned(self) -> bool:
        return not is_auto(self.learned) and bool(self.learned)

    def _fit_function(
        self, columns: Sequence[Column], values: Floats, rng: np.random.Generator, Y: Floats | None
    ) -> KernelFunction:
        resolved = self._resolve_auto_parameters(_AUTO_DEFAULTS)
        check_positive_number("gamma", self.gamma, allowed_strings=["auto", "sigest"])
        check_positive_number("gap_weight", resolved.gap_weight, allow_zero=True)
        check_positive_number("relevance", resolved.relevance, allow_zero=True)
        check_choice("shape", resolved.shape, ["auto", "gaussian", "laplace"])
        check_choice("ranks", resolved.ranks, ["auto", True, False])
        check_choice("learned", self.learned, ["auto", True, False])
        missing_mask = np.isnan(values)
        row_indices = sample_training_rows(missing_mask, rng)
        encoder = TableEncoder.fit(columns, values)
        X = encoder.encode(values[row_indices], linear=not resolved.ranks)
        blocks = split_into_blocks(X, encoder.offsets)
        densities = _fit_densities(X, blocks, rng)
        used_mask = np.array([column.is_used for column in columns], bool)
        incomplete_columns = np.flatnonzero(missing_mask.any(axis=0) & used_mask)
        scales = _compute_coordinate_scales(encoder, self.standardize)
        function = ConditionalRBFFunction(
            encoder,
            tuple(blocks),
            densities,
            incomplete_columns,
            weights=np.append(scales, np.ones(len(incomplete_columns))),
            uses_ranks=bool(resolved.ranks),
            is_laplace=resolved.shape == "laplace",
            gamma=1.0 if isinstance(self.gamma, str) else self.gamma,
            gap_weight=resolved.gap_weight,
        )
        if resolved.relevance and encoder.column_indices and Y is not None:
            row_indices = row_indices[:_MAX_RELEVANCE_ROWS]
            sample = function.embed_rows(values[row_indices])
            relevance = _compute_relevance(sample, Y[row_indices], encoder.offsets)
            factors = relevance**resolved.relevance
            function = replace(function, weights=function.weights * factors)
            sample = sample * factors
        elif isinstance(self.gamma, str):
            sample = function.embed_rows(values[row_indices[:_MAX_GAMMA_ROWS]])
        if not isinstance(self.gamma, str):
            return function
        gamma = estimate_initial_gamma(sample[:, : encoder.offsets[-1]], function.is_laplace)
        return replace(function, gamma=gamma)


def _fit_densities(
    X: Floats, blocks: Sequence[ColumnBlock], rng: np.random.Generator
) -> tuple[MixtureEnsemble, ...]:
    rngs = rng.spawn(len(blocks))

    def fit_density(k: int) -> MixtureEnsemble:
        return fit_ensembles(blocks[k].select_coordinates(X), None, blocks[k].starts, rngs[k])[0]

    return tuple(parallel_map(fit_density, range(len(blocks))))


def _compute_coordinate_scales(encoder: TableEncoder, standardize: bool) -> Floats:
    """Compute the factors that convert coordinates to one-hot codes, and z-scores or raw units."""
    scales = []
    for column_encoder in encoder.column_encoders:
        if isinstance(column_encoder, CategoricalEncoder):
            scales.append(1 / LEVEL_SCALE)
        else:
            scales.append(1 if standardize else column_encoder.scale)
    return np.repeat(scales, np.diff(encoder.offsets))


def _compute_relevance(rows: Floats, Y: Floats, starts: Indices) -> Floats:
    """Compute the relevance of each coordinate, then of each missing indicator.

    The coordinates' relevance comes from a fit that excludes the indicators.
    """
    rows, Y = np.clip(rows, -1e3, 1e3).astype(np.float32), Y.astype(np.float32)
    width = starts[-1]
    column_relevance = compute_column_relevance(rows[:, :width], Y, starts)
    relevance = np.repeat(column_relevance, np.diff(starts))
    if rows.shape[1] == width:
        return relevance
    all_starts = np.append(starts[:-1], np.arange(width, rows.shape[1] + 1))
    joint_relevance = compute_column_relevance(rows, Y, all_starts)
    return np.append(relevance, joint_relevance[len(column_relevance) :])
