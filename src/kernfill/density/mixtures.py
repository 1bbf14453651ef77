"""EM fitting of Gaussian mixture ensembles to data with missing values."""

from collections.abc import Sequence

import numpy as np

from kernfill.backend import aligned_arrays, gaussians, simd
from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.backend.conditioning import ConditioningScratch
from kernfill.backend.layouts import MIXTURE_COUNT, MixtureComponents
from kernfill.backend.threads import parallel_map, split_range
from kernfill.density.ensemble import (
    FOLD_COUNT,
    UNUSED_LOG_WEIGHT,
    MixtureEnsemble,
    compute_chunk_size,
)

_COMPONENTS_PER_BLOCK = simd.LANES // MIXTURE_COUNT
_MAX_CHUNKS = 16

# Sample sizes and iteration counts trade time for accuracy, and were chosen on the benchmarks.
_MIN_EM_ROWS = 12_000  # that EM uses, if available
_ROWS_PER_COMPONENT = 1250
_MAX_GAUSSIAN_ROWS = 15_000
_MIN_COMPONENT_ROWS = 0.75, 7.5  # slope per coordinate, and intercept
_COMPONENT_CAP_RANGE = 16, 48  # the component count is capped at √rows / 4, clipped to this range
_MAX_MIXTURE_COST = 30_000  # component count × width²
_K_MEANS_ROWS, _K_MEANS_ITERATIONS = 64, 2  # rows are per component
_INITIAL_ITERATIONS = 4
_WARM_START_ITERATIONS = 2
_MIXTURE_ITERATIONS = 3
_MLE_ITERATIONS = 100
_MIN_SUBSAMPLE_ROWS = 40  # per component, in the first iterations
_GAUSSIAN_SUBSAMPLE_ROWS = 500  # per fold, on which a single Gaussian first converges
# EM converges slowly to an exact linear relation, so small tables get more iterations.
_LINEAR_COST_BUDGET = 2e6  # iterations × rows × width²
_LINEAR_ITERATION_RANGE = 6, 40
_CONVERGENCE_RATIO = 0.93  # EM continues while some residual variance falls by this factor.

# Regularisation, also chosen on the benchmarks
_PRIOR_SCALE = 0.3  # Covariances are shrunk towards this fraction of the overall covariance.
_PRIOR_ROWS = 0.3  # the weight of that prior, in rows per coordinate
_MIXTURE_RIDGE = 1e-3
_INITIAL_RIDGE = 0.02
_MIN_RIDGE = 2e-4
_MLE_RIDGE = 3e-5
_INVERSE_TEMPERATURE = 0.7  # Tempered responsibilities predict better than the fitted ones.


def fit_ensembles(
    X: Floats,
    X_linear: Floats | None,
    starts: Indices,
    rng: np.random.Generator,
    folds: Indices | None = None,
) -> list[MixtureEnsemble]:
    """Fit an ensemble of mixtures to `X` and, if given, one of single Gaussians to `X_linear`.

    Both matrices hold the same rows, in random order. Without `folds`, rows are assigned to the
    folds round-robin.
    """
    component_count = _choose_component_count(*X.shape)
    rows = np.arange(min(len(X), max(_MIN_EM_ROWS, _ROWS_PER_COMPONENT * component_count)))
    folds = rows % FOLD_COUNT if folds is None else folds[rows]
    # [f, m]: whether Gaussian m is trained on fold f. The last one is trained on all folds.
    is_only_fold = np.bincount(folds, minlength=MIXTURE_COUNT) == len(rows)
    training_mask = (np.eye(FOLD_COUNT, MIXTURE_COUNT) == 0) | is_only_fold
    row_groups = [rows[folds == fold][: _MAX_GAUSSIAN_ROWS // 2] for fold in range(FOLD_COUNT)]
    X_gaussian = X if X_linear is None else X_linear
    max_iterations = _INITIAL_ITERATIONS
    if X_linear is not None:
        iteration_cost = len(X) * X.shape[1] ** 2
        max_iterations = int(
            np.clip(_LINEAR_COST_BUDGET / iteration_cost, *_LINEAR_ITERATION_RANGE)
        )
    subsamples = [group[: max(_GAUSSIAN_SUBSAMPLE_ROWS, 8 * X.shape[1])] for group in row_groups]
    single_gaussians = _fit_gaussians(X_gaussian, subsamples, training_mask, max_iterations)
    if len(subsamples[0]) < len(row_groups[0]):
        single_gaussians = _fit_gaussians(
            X_gaussian, row_groups, training_mask, _WARM_START_ITERATIONS, single_gaussians
        )
    initial = single_gaussians
    if X_linear is not None and not np.array_equal(X, X_linear, equal_nan=True):
        initial = _fit_gaussians(X, subsamples, training_mask, _WARM_START_ITERATIONS, initial)

    def fit_fold(job: tuple[int, np.random.Generator]) -> MixtureComponents:
        fold, fold_rng = job
        training_rows = rows[training_mask[folds, fold]]
        gaussian = _broadcast_gaussian(initial, fold)
        return _fit_mixtures(X, training_rows, starts, component_count, gaussian, fold_rng)

    mixtures = parallel_map(fit_fold, list(enumerate(rng.spawn(FOLD_COUNT))), "Fitting the density")
    ensembles = [MixtureEnsemble(tuple(mixtures), starts)]
    if X_linear is not None:
        fold_gaussians = [_broadcast_gaussian(single_gaussians, fold) for fold in range(FOLD_COUNT)]
        ensembles.append(MixtureEnsemble(tuple(fold_gaussians), starts, single_gaussians))
    return ensembles


def _choose_component_count(row_count: int, width: int) -> int:
    """Return the component count that sample size and cost allow, in whole blocks if possible."""
    rows_per_component = _MIN_COMPONENT_ROWS[0] * width + _MIN_COMPONENT_ROWS[1]
    cap = np.clip(np.sqrt(row_count) / 4, *_COMPONENT_CAP_RANGE)
    cost_limit = max(_COMPONENTS_PER_BLOCK, _MAX_MIXTURE_COST / width**2)
    component_count = int(min(row_count / rows_per_component, cap, cost_limit))
    if component_count < _COMPONENTS_PER_BLOCK:
        return max(component_count, 2)
    return component_count // _COMPONENTS_PER_BLOCK * _COMPONENTS_PER_BLOCK


def _fit_gaussians(
    X: Floats,
    row_groups: Sequence[Indices],
    training_mask: Mask,
    max_iterations: int,
    initial: MixtureComponents | None = None,
) -> MixtureComponents:
    """Fit `MIXTURE_COUNT` Gaussians in one pass, each to the `row_groups` in its `training_mask`.

    Their ridges vanish where a linear relation is exact. Each is tested for convergence separately.
    """
    width = X.shape[1]
    lane_weights = np.tile(training_mask, _COMPONENTS_PER_BLOCK).astype(float)
    identity = np.eye(width, dtype=np.float32)
    sampling_ridge = width / (list(map(len, row_groups)) @ lane_weights + 1)
    if initial is None:
        X_groups = [X[rows] for rows in row_groups]
        group_counts = np.transpose([(~np.isnan(group)).sum(axis=0) for group in X_groups])
        group_products = np.dstack([group.T @ group for group in map(np.nan_to_num, X_groups)])
        counts = group_counts @ lane_weights + 1
        mean = aligned_arrays.zeros(1, width)
        moments = _allocate_moments(mean)
        moments[0, :-1, :-1] = group_products @ lane_weights / np.sqrt(counts * counts[:, None])
        moments[0, -1, -1] = 1
        initial = _run_m_step(mean, 1, moments, identity, 1e-6, _INITIAL_RIDGE + sampling_ridge)
    mean, precision, log_scale = map(aligned_arrays.copy, initial[:3])
    fitted = MixtureComponents(mean, precision, log_scale, 1.0)
    residual_variance = np.full((width, 1), np.inf)
    is_active = np.arange(simd.LANES) < MIXTURE_COUNT
    for _ in range(max_iterations):
        previous_variance = residual_variance
        residual_variance = 1 / fitted.precision[0].diagonal().T
        is_active &= (residual_variance <= _CONVERGENCE_RATIO * previous_variance).any(axis=0)
        if not is_active.any():
            break
        ridge = _MIN_RIDGE + sampling_ridge * np.minimum(residual_variance, 1)
        moments = _run_e_step(X, row_groups, fitted, lane_weights)
        updated = _run_m_step(aligned_arrays.copy(fitted.mean), 1, moments, identity, 0.01, ridge)
        for old, new in zip(fitted[:3], updated[:3], strict=True):
            np.copyto(old, new, where=is_active)
    return fitted


def _broadcast_gaussian(
    single_gaussians: MixtureComponents, mixture_index: int
) -> MixtureComponents:
    """Copy the Gaussian at `mixture_index` to all lanes."""
    mean, precision, log_scale = (
        aligned_arrays.empty(*array.shape[:-1]) for array in single_gaussians[:3]
    )
    mean[:] = single_gaussians.mean[..., mixture_index, None]
    precision[:] = single_gaussians.precision[..., mixture_index, None]
    log_scale[:] = _initialise_log_scale(1) + single_gaussians.log_scale[0, mixture_index]
    return MixtureComponents(mean, precision, log_scale, 1.0)


def fit_mle_gaussian(X: Floats) -> MixtureComponents:
    """Fit the maximum-likelihood Gaussian, with a small ridge that keeps it invertible."""
    rows, identity = np.arange(len(X)), np.eye(X.shape[1], dtype=np.float32)
    gaussian = _fit_gaussians(X, [rows], np.ones((1, MIXTURE_COUNT), bool), _INITIAL_ITERATIONS)
    for _ in range(_MLE_ITERATIONS):
        previous_log_scale = gaussian.log_scale[0, 0]
        moments = _run_e_step(X, [rows], gaussian)
        gaussian = _run_m_step(gaussian.mean, 1, moments, identity, 1e-3, _MLE_RIDGE)
        if abs(gaussian.log_scale[0, 0] - previous_log_scale) < 1e-5 * X.shape[1]:
            break
    return gaussian


def _fit_mixtures(
    X: Floats,
    rows: Indices,
    starts: Indices,
    component_count: int,
    single_gaussian: MixtureComponents,
    rng: np.random.Generator,
) -> MixtureComponents:
    """Fit mixtures, initialised by k-means under random column weights.

    Their covariances are shrunk towards a fraction of that of `single_gaussian`.
    """
    width = X.shape[1]
    prior = _PRIOR_SCALE * np.linalg.inv(single_gaussian.precision[0, :, :, 0])
    X_sample = X[rows[: _K_MEANS_ROWS * component_count]]
    means = _run_k_means(X_sample, single_gaussian, starts, component_count, rng)
    mixtures = _run_m_step(means, component_count, None, prior, 1.0, _MIXTURE_RIDGE)
    # The first iterations need fewer rows.
    for remaining_iterations in range(_MIXTURE_ITERATIONS - 1, -1, -1):
        row_count = max(len(rows) >> remaining_iterations, _MIN_SUBSAMPLE_ROWS * component_count)
        moments = _run_e_step(X, [rows[:row_count]], mixtures)
        mixtures = _run_m_step(
            mixtures.mean, component_count, moments, prior, _PRIOR_ROWS * width + 1, _MIXTURE_RIDGE
        )
    return mixtures._replace(inverse_temperature=_INVERSE_TEMPERATURE)


def _run_k_means(
    X: Floats,
    single_gaussian: MixtureComponents,
    starts: Indices,
    component_count: int,
    rng: np.random.Generator,
) -> Floats:
    width = X.shape[1]
    X_imputed = np.nan_to_num(X)
    second_moments = np.zeros_like(X[None])
    scratch = ConditioningScratch.from_components(single_gaussian)
    gaussians.add_conditional_moments(
        X[None], np.arange(len(X)), single_gaussian, scratch, X_imputed[None], second_moments
    )
    log_scale = _initialise_log_scale(component_count)
    seed_rows = np.resize(rng.permutation(len(X)), log_scale.size)
    means = aligned_arrays.pack_rows(X_imputed[seed_rows])
    components = MixtureComponents(means, single_gaussian.precision, log_scale, 1.0)
    weights = aligned_arrays.zeros(width)
    column_weights = np.exp(rng.normal(size=(len(starts) - 1, MIXTURE_COUNT)))
    weights[:] = np.tile(np.repeat(column_weights, np.diff(starts), axis=0), _COMPONENTS_PER_BLOCK)
    scratch = ConditioningScratch.from_components(components)
    for _ in range(_K_MEANS_ITERATIONS):
        sums = aligned_arrays.zeros(len(log_scale), width + 1)
        gaussians.run_lloyd_step(X_imputed, weights, components, scratch, sums)
    return components.mean


def _initialise_log_scale(component_count: int) -> Floats:
    log_scale = aligned_arrays.zeros(-(-component_count // _COMPONENTS_PER_BLOCK))
    log_scale.reshape(-1)[component_count * MIXTURE_COUNT :] = UNUSED_LOG_WEIGHT
    return log_scale


def _run_m_step(
    mean: Floats,
    component_count: int,
    moments: Floats | None,
    prior: Floats,
    prior_weight: float,
    ridge: Floats | float,
) -> MixtureComponents:
    """Run the M-step, which overwrites `moments`. If that is None, each covariance is `prior`."""
    block_count, width, _ = mean.shape
    moments = _allocate_moments(mean) if moments is None else moments
    precision = aligned_arrays.zeros(block_count, width, width)
    components = MixtureComponents(mean, precision, _initialise_log_scale(component_count), 1.0)
    ridges, vector = aligned_arrays.zeros(2, width, dtype=float)
    ridges[:] = ridge
    gaussians.update_components(moments, prior, prior_weight, ridges, components, vector)
    return components


def _allocate_moments(mean: Floats) -> Floats:
    block_count, width, _ = mean.shape
    return aligned_arrays.zeros(block_count, width + 1, width + 1, dtype=float)


def _run_e_step(
    X: Floats,
    row_groups: Sequence[Indices],
    components: MixtureComponents,
    lane_weights: Floats | None = None,
) -> Floats:
    """Sum the expected moments, with optional `lane_weights` for each row group and lane."""

    def accumulate_chunk(chunk: tuple[int, Indices]) -> Floats:
        group_index, rows = chunk
        moments = _allocate_moments(components.mean)
        gaussians.accumulate_moments(X, rows, components, moments)
        if lane_weights is not None:
            moments *= lane_weights[group_index]
        return moments

    chunk_size = max(compute_chunk_size(components), sum(map(len, row_groups)) // _MAX_CHUNKS)
    chunks = [
        (k, rows[row_slice])
        for k, rows in enumerate(row_groups)
        for row_slice in split_range(len(rows), chunk_size)
    ]
    total, *other_moments = parallel_map(accumulate_chunk, chunks)
    for moments in other_moments:
        total += moments
    return total
