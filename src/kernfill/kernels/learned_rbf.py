"""A radial kernel whose coordinates and metric are learned from the target, with boosted trees."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from kernfill.backend.arrays import Floats, IndexVector, Indices, Matrix, Positive, Shape
from kernfill.backend.grams import Gram
from kernfill.kernels.base import KernelFunction
from kernfill.kernels.conditional_rbf import (
    ConditionalRBFFunction,
    build_radial_gram,
    estimate_initial_gamma,
)
from kernfill.kernels.derived_features import (
    CalendarCycle,
    TargetEncoding,
    compute_target_statistics,
    find_calendar_cycles,
)
from kernfill.solvers.boosting import BoostedForest, fit_boosted_forest
from kernfill.tabular.columns import Column

# These values are not tuned.
_GAIN_POWER = 0.6  # A feature's variance in the embedding is its gain fraction to this power.
_MIN_GAIN_FRACTION = 0.002  # Features with a smaller fraction of the total gain are dropped.
_SCORE_VARIANCE = 0.3  # of the trees' scores; the other features' variances sum to 1


@dataclass(frozen=True)
class LearnedKernelFeatures:
    """The features extracted from a row: the trees' inputs, and the kernel's coordinates."""

    base: ConditionalRBFFunction
    scalar_coordinates: IndexVector  # coordinates of `base` that each encode an entire column
    raw_columns: IndexVector  # that the trees also receive unencoded, with NaN where missing
    categorical_indices: IndexVector  # the indices in `raw_columns` of the categorical columns
    cycles: tuple[CalendarCycle, ...]

    def build_tree_inputs(
        self, values: Floats, embedded: Floats, target_features: list[Floats]
    ) -> Floats:
        raw_values = values[:, self.raw_columns]
        levels = raw_values[:, self.categorical_indices]
        # Unseen levels become NaN.
        raw_values[:, self.categorical_indices] = np.where(levels < 0, np.nan, levels)
        phases = [cycle.compute_phase(values) for cycle in self.cycles]
        scalars = embedded[:, self.scalar_coordinates]
        return np.column_stack([scalars, raw_values, *phases, *target_features])

    def build_coordinates(
        self, values: Floats, embedded: Floats, target_features: list[Floats]
    ) -> Floats:
        angles = [2 * np.pi * cycle.compute_phase(values) for cycle in self.cycles]
        cyclic_features = [np.nan_to_num(f(angle)) for angle in angles for f in (np.cos, np.sin)]
        coordinates = embedded[:, : self.base.encoder.offsets[-1]]
        return np.column_stack([coordinates, *cyclic_features, *target_features])


@dataclass(frozen=True)
class LearnedRBFFunction(KernelFunction):
    """Embeds a row as the trees' score for each dual problem, then the `selected_coordinates`."""

    features: LearnedKernelFeatures
    target_encodings: tuple[TargetEncoding, ...]
    forest: BoostedForest
    contrasts: Matrix  # (outputs, dual problems)
    selected_coordinates: IndexVector
    centres: Annotated[Floats, Shape("width")]  # of the embedding
    scales: Annotated[Floats, Shape("width")]
    gamma: Positive

    def embed_rows(self, values: Floats) -> Floats:
        embedded = self.features.base.embed_rows(values)
        target_features = [encoding.encode_values(values) for encoding in self.target_encodings]
        inputs = self.features.build_tree_inputs(values, embedded, target_features)
        scores = self.forest.predict_scores(inputs).T @ self.contrasts
        coordinates = self.features.build_coordinates(values, embedded, target_features)
        return np.hstack([scores, coordinates[:, self.selected_coordinates]])

    def build_gram(self, A: Floats, B: Floats) -> Gram:
        scales = np.sqrt(2 * self.gamma) * self.scales
        left = (A - self.centres) * scales
        right = left if B is A else (B - self.centres) * scales
        return build_radial_gram(left, right, self.features.base.is_laplace)

    def compute_diagonal(self, A: Floats) -> Floats:
        return np.ones(len(A))


def fit_learned_kernel(
    base: ConditionalRBFFunction,
    columns: Sequence[Column],
    values: Floats,
    Y: Floats,
    weights: Floats,
    folds: Indices,
    rng: np.random.Generator,
) -> tuple[LearnedRBFFunction, Floats]:
    """Fit the function, and return it with the out-of-fold embedding of the training rows.

    `Y` (rows, outputs) holds the regression target, or an indicator for each class.
    """
    is_classification = Y.shape[1] > 1
    contrasts = _build_contrasts(Y.shape[1])
    Y = np.array(Y.T[: len(contrasts)], float)
    weights = weights / weights.mean()
    column_indices, starts = np.array(base.encoder.column_indices), base.encoder.offsets
    scalar_mask = np.diff(starts) == 1
    raw_columns = column_indices[~scalar_mask | np.isin(column_indices, base.incomplete_columns)]
    categorical_indices = np.flatnonzero([len(columns[j].levels) for j in raw_columns])
    cycles = find_calendar_cycles(columns)
    scalar_coordinates = starts[:-1][scalar_mask]
    features = LearnedKernelFeatures(
        base, scalar_coordinates, raw_columns, categorical_indices, cycles
    )
    target_statistics = compute_target_statistics(columns, values, Y, weights, folds)
    embedded = base.embed_rows(values)

    # Number columns, cycles and target encodings consecutively, to sum the gains of their inputs.
    cycle_indices = len(columns) + np.arange(len(cycles))
    first_encoding = len(columns) + len(cycles)
    encoding_indices = np.repeat(first_encoding + np.arange(len(target_statistics)), len(Y))
    input_feature_indices = np.concatenate(
        [column_indices[scalar_mask], raw_columns, cycle_indices, encoding_indices]
    )
    feature_indices = np.concatenate(
        [np.repeat(column_indices, np.diff(starts)), np.repeat(cycle_indices, 2), encoding_indices]
    )
    nominal_mask = np.zeros(len(input_feature_indices), bool)
    nominal_mask[scalar_mask.sum() + categorical_indices] = True

    def encode_targets(excluded_fold: int | None) -> list[Floats]:
        return [statistics.encode_out_of_fold(excluded_fold) for statistics in target_statistics]

    def build_fold_inputs(fold: int) -> Floats:
        return features.build_tree_inputs(values, embedded, encode_targets(fold))

    forest, scores, gains = fit_boosted_forest(
        build_fold_inputs, nominal_mask, Y, weights, is_classification, folds, rng
    )
    coordinates = features.build_coordinates(values, embedded, encode_targets(None))
    feature_gains = np.bincount(input_feature_indices, gains).astype(float)
    scales = _compute_coordinate_scales(coordinates, feature_indices, feature_gains)
    selected_coordinates = np.flatnonzero(scales)
    scores = scores.T @ contrasts
    score_scale = np.sqrt(_SCORE_VARIANCE / max(scores.var(axis=0).sum(), 1e-6))
    rows = np.hstack([scores, coordinates[:, selected_coordinates]])
    scales = np.append(np.full(scores.shape[1], score_scale), scales[selected_coordinates])
    target_encodings = tuple(statistics.to_encoding() for statistics in target_statistics)
    gamma = estimate_initial_gamma(rows * scales, base.is_laplace)
    centres = rows.mean(axis=0)
    function = LearnedRBFFunction(
        features, target_encodings, forest, contrasts, selected_coordinates, centres, scales, gamma
    )
    return function, rows


def _build_contrasts(output_count: int) -> Floats:
    """Build the map from the trees' outputs to a prediction, or to half each pair's log odds."""
    if output_count <= 2:
        return np.array([[1 / output_count]])
    first, second = np.triu_indices(output_count, 1)
    return np.asarray(np.eye(output_count)[:, first] - np.eye(output_count)[:, second]) / 2


def _compute_coordinate_scales(
    coordinates: Floats, feature_indices: Indices, gains: Floats
) -> Floats:
    """Compute a scale for each coordinate, so that features with more gain have more variance."""
    variances = np.bincount(feature_indices, coordinates.var(axis=0))
    gain_fractions = gains / (gains.sum() or 1)
    min_fraction = min(_MIN_GAIN_FRACTION, 0.1 / len(gain_fractions))
    selected_mask = (gain_fractions >= min_fraction) & (variances > 1e-12)
    target_variances = gain_fractions**_GAIN_POWER * selected_mask
    target_variances /= target_variances.sum() or 1
    return np.asarray(np.sqrt(target_variances / np.maximum(variances, 1e-12))[feature_indices])
