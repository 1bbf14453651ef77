"""Nadaraya-Watson regression of one column, tuned by leave-one-out cross-validation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from kernfill.backend.arrays import Floats, Indices, Vector
from kernfill.backend.threads import parallel_map, split_range
from kernfill.kernels.nadaraya_watson import (
    ColumnBandwidths,
    DonorPool,
    KernelMixture,
    compute_custom_weights,
    compute_knn_weights,
    compute_mixture_weights,
)

KERNEL_NAMES = (
    "rbf", "poly", "spherical", "poly+rbf", "spherical+rbf", "spherical+poly",
    "knn", "frequency", "mode",
)  # fmt: skip
DEFAULT_GRIDS: dict[str, Sequence[float]] = {
    "sigma": (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0),
    "radius": (0.1, 0.2, 0.3, 0.5, 0.8, 1.2, 2.0, 4.0),
    "lam": (0.05, 0.2, 0.5, 1.0),
    "rho": (1e-6, 1e-4, 0.01, 0.5, 0.95, 0.99, 1 - 1e-4, 1 - 1e-6),
    "degree": (1, 2),
}
_MAX_CHUNK_PAIRS = 2**17  # weights computed at once, which bounds each thread's memory
_SHAPE_PARAMETERS = {"rbf": "sigma", "spherical": "radius", "poly": "degree"}


def list_kernel_parameters(kernel: Any, has_discrete: bool) -> list[str]:
    """List the parameter names of `kernel`. `has_discrete` is True if any predictor is discrete."""
    if kernel in ("knn", "mode", "frequency"):
        return ["sigma"] if kernel == "frequency" else []
    components = [] if callable(kernel) else kernel.split("+")
    names = [_SHAPE_PARAMETERS[component] for component in components]
    if len(components) == 2:
        names.append("rho")
    if has_discrete:
        names.append("lam")
    return names


@dataclass(frozen=True)
class KernelSmoother:
    """Predicts `column` from the other columns. `level_counts` is 0 for a numeric column."""

    column: int
    level_counts: tuple[int, ...]
    is_ordinal: tuple[bool, ...]
    kernel: Any
    parameters: dict[str, Any]  # sigma and lam may be arrays, with an entry for each column
    fallback: Vector  # the mean, or the level frequencies

    def _build_weight_function(self) -> Callable[[Floats, Indices, DonorPool], Floats]:
        parameters = self.parameters
        level_counts = np.array(self.level_counts)
        is_predictor = np.arange(len(level_counts)) != self.column
        continuous = np.flatnonzero(is_predictor & (level_counts == 0))
        discrete = np.flatnonzero(is_predictor & (level_counts > 0))
        sigma = np.broadcast_to(parameters.get("sigma", 1.0), len(level_counts))
        lam = np.broadcast_to(parameters.get("lam", 1.0), len(level_counts))
        max_distances = np.where(np.array(self.is_ordinal), level_counts, 1.0)[discrete]
        lam = lam[discrete] * (self.kernel != "frequency")
        bandwidths = ColumnBandwidths.from_lambdas(
            continuous, sigma.max() / sigma[continuous], discrete, max_distances, lam
        )
        if callable(self.kernel):
            return partial(compute_custom_weights, bandwidths=bandwidths, kernel=self.kernel)
        if self.kernel == "knn":
            count = parameters["n_neighbors"]
            return partial(compute_knn_weights, bandwidths=bandwidths, neighbour_count=count)
        rho = parameters.get("rho", 1.0)
        components = self.kernel.replace("frequency", "rbf").split("+")
        mixing_weights = dict(zip(components, (rho, 1 - rho), strict=False))
        mixture = KernelMixture(
            float(mixing_weights.get("rbf", 0)),
            float(mixing_weights.get("spherical", 0)),
            float(mixing_weights.get("poly", 0)),
            float(sigma.max()),
            float(parameters.get("radius", 1)),
            int(parameters.get("degree", 1)),
        )
        return partial(compute_mixture_weights, bandwidths=bandwidths, mixture=mixture)

    def encode_targets(self, values: Floats) -> Floats | csr_array:
        """Encode `values` as regression targets: one numeric column, or one-hot levels."""
        level_count = self.level_counts[self.column]
        if not level_count:
            return values[:, None]
        rows = np.arange(len(values))
        indicators = csr_array(
            (np.ones(len(rows)), (rows, values.astype(np.intp))), (len(rows), level_count)
        )
        return indicators if level_count > 64 else indicators.toarray()

    def average_targets(
        self,
        queries: Floats,
        pool: DonorPool,
        targets: Floats | csr_array,
        excluded_donors: Indices | None = None,
    ) -> Floats:
        """Return the weighted mean of `targets`, or `fallback` where all donor weights are 0."""
        averages = np.tile(self.fallback, (len(queries), 1))
        if self.kernel == "mode":
            return averages
        compute_weights = self._build_weight_function()
        exclusions = np.full(len(queries), -1) if excluded_donors is None else excluded_donors

        def average_chunk(chunk: slice) -> None:
            weights = compute_weights(queries[chunk], exclusions[chunk], pool)
            weight_sums = weights.sum(axis=1, keepdims=True)
            np.divide(weights @ targets, weight_sums, out=averages[chunk], where=weight_sums > 0)

        chunk_size = max(4, _MAX_CHUNK_PAIRS // len(pool.points))
        parallel_map(average_chunk, split_range(len(queries), chunk_size))
        return averages

    def decode_estimates(self, averages: Floats) -> Floats:
        """Return the numeric value, or the most probable level; ties go to the first."""
        if not self.level_counts[self.column]:
            return averages[:, 0]
        return np.asarray(averages.round(12).argmax(axis=1), float)

    def tune_parameters(
        self, donors: Floats, grids: Mapping[str, Sequence[float]]
    ) -> tuple["KernelSmoother", Floats]:
        """Search `grids` one parameter at a time. Also return the leave-one-out predictions."""
        pool = DonorPool.from_points(donors)
        targets = self.encode_targets(donors[:, self.column])
        rows = np.arange(min(len(donors), max(200, 1_000_000 // len(donors))))
        true_targets = self.encode_targets(donors[rows, self.column])
        results: dict[tuple[float, ...], tuple[float, KernelSmoother, Floats]] = {}

        def compute_loss(candidate: dict[str, float]) -> float:
            if (key := tuple(candidate.values())) not in results:
                smoother = replace(self, parameters=self.parameters | candidate)
                averages = smoother.average_targets(donors[rows], pool, targets, rows)
                loss = np.square(averages - true_targets).sum()
                results[key] = float(f"{loss:.6g}"), smoother, self.decode_estimates(averages)
            return results[key][0]

        best = {name: grid[len(grid) // 2 - (name == "rho")] for name, grid in grids.items()}
        compute_loss(best)
        for name in [*grids, *grids]:  # two rounds
            best = min((best | {name: value} for value in grids[name]), key=compute_loss)
        return results[tuple(best.values())][1:]
