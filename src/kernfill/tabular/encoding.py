"""Encoders from column values to coordinates for Euclidean distances and Gaussian models."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.special import ndtri

from kernfill.backend.arrays import (
    ALLOW_NAN,
    Float32Array,
    Floats,
    Indices,
    Minimum,
    NonNegative,
    Positive,
    Range,
    Shape,
    Vector,
)
from kernfill.backend.jit import compiled
from kernfill.backend.scalar_access import find_last_at_most
from kernfill.tabular.columns import Column

_MAX_KNOTS = 256  # quantiles between which normal scores are interpolated
_OUTLIER_RATIO = 20.0  # Outliers are this many times farther from the median than all other values.
_MAX_Z_SCORE = 1e3  # New values are clipped to this z-score, whose square fits in float32.
LEVEL_SCALE = 1.4  # puts two levels about 2 apart, like the z-scores of a balanced binary column
_CLASS_BUDGETS = (32, 16, 8)  # classes per column; the largest within _TARGET_WIDTH is used
_TARGET_WIDTH = 96  # coordinates per row, above which fewer classes are kept to save time
_RARE_LEVEL_FRACTION = 0.01  # In a column with many levels, those below this frequency are merged.
_MAX_MERGED_CLASSES = 16  # maximum class count of a column with more levels than its budget
_MIN_CLASSES = 4  # minimum class count, even if all levels are rare
_JITTER_SCALE = 0.7  # approximate distance of merged levels from the vertex of their class
_ORDINAL_SQUARED_SPAN = 4  # Divided by the class count, so ordered columns have similar spans.
_OUTLIER_DIVISOR = 20  # At most one value in this many counts as an outlier.
_OUTLIER_CLIP_MULTIPLE = 2  # the clip radius, as a multiple of the largest distance of an inlier
_COORDINATE_BITS, _Z_BITS = 14, 22  # fractional bits kept; z-scores are ranked, so need more


def compute_binary_scale(values: Floats) -> float:
    """Return a power of two to divide by, so that max(|values|)² cannot overflow or underflow."""
    return float(2.0 ** (np.frexp(np.abs(values).max())[1] - 1))


def _quantise_values(values: Floats, bits: int = _COORDINATE_BITS) -> Floats:
    """Round to `bits` fractional bits, so that a change of units gives identical coordinates."""
    return np.asarray(np.rint(values * 2.0**bits) * 2.0**-bits)


@dataclass(frozen=True)
class NumericEncoder:
    """Encodes a number as the average of its z-score and normal score, scaled to unit variance."""

    centre: float
    scale: Positive
    clip_range: Range  # in z-scores
    knots: Annotated[Floats, Shape("knots")]  # z-scores
    # The normal score's contribution to the coordinate at each knot.
    normal_scores: Annotated[Floats, Shape("knots")]
    slope: NonNegative  # the coefficient of the z-score

    @property
    def width(self) -> int:
        return int(len(self.knots) > 1)

    @classmethod
    def fit(cls, observed: Floats) -> "NumericEncoder":
        sorted_values = np.sort(observed)
        count = len(sorted_values)
        if sorted_values[0] == sorted_values[-1]:
            return cls(float(sorted_values[0]), 1.0, (0.0, 0.0), np.zeros(1), np.zeros(1), 0.0)
        median = sorted_values[count // 2]
        clip_range = median + _compute_clip_radius(sorted_values) * np.array([-1, 1])
        clipped = np.minimum(np.maximum(sorted_values, clip_range[0]), clip_range[1])
        binary_scale = compute_binary_scale(clipped[[0, -1]])
        clipped, clip_range = clipped / binary_scale, clip_range / binary_scale
        centre, scale = _compute_mean_and_std(clipped)
        z = _quantise_values((clipped - centre) / scale, _Z_BITS)
        knot_count = min(count, _MAX_KNOTS)
        knots = z[np.arange(knot_count) * (count - 1) // (knot_count - 1)]
        knots = knots[np.append(True, knots[1:] > knots[:-1])]
        rank_sums = z.searchsorted(knots) + z.searchsorted(knots, "right")
        normal_scores = ndtri(rank_sums / (2 * count))
        row_scores = np.interp(z, knots, normal_scores)
        score_mean, score_std = _compute_mean_and_std(row_scores)
        normal_scores = (normal_scores - score_mean) / score_std
        slope = 1 / _compute_mean_and_std(z + (row_scores - score_mean) / score_std)[1]
        z_limits = (clip_range - centre) / scale
        low, high = np.minimum(np.maximum(z_limits, -_MAX_Z_SCORE), _MAX_Z_SCORE)
        return cls(
            float(centre * binary_scale),
            float(scale * binary_scale),
            (float(low), float(high)),
            knots,
            normal_scores * slope,
            float(slope),
        )

    def compute_z_scores(self, values: Floats) -> Floats:
        """Return z-scores clipped to `clip_range`, in the shape of `values`."""
        low, high = (self.centre + self.scale * limit for limit in self.clip_range)
        return np.minimum(np.maximum(values, low), high) / self.scale - self.centre / self.scale

    def standardise(self, values: Floats) -> Floats:
        """Return clipped z-scores of shape (rows, 1), quantised to be independent of the units."""
        return self._compute_coordinates(values, linear=True)

    def encode(self, values: Floats) -> Floats:
        return self._compute_coordinates(values, linear=False)

    def _compute_coordinates(self, values: Floats, linear: bool) -> Floats:
        coordinates = np.array(values, float)
        _encode_in_place(
            coordinates,
            self.centre,
            self.scale,
            self.clip_range,
            self.knots,
            self.normal_scores,
            self.slope,
            linear,
        )
        return coordinates[:, None]

    def decode(self, coordinates: Floats) -> Floats:
        """Convert `coordinates` to z-scores."""
        knot_coordinates = self.slope * self.knots + self.normal_scores
        return np.asarray(np.interp(coordinates, knot_coordinates, self.knots))


def _compute_mean_and_std(values: Floats) -> tuple[float, float]:
    """Compute `mean` and `std` without their call overhead, which dominates for short columns."""
    mean = values.sum() / len(values)
    return mean, np.sqrt(np.square(values - mean).sum() / len(values))


@compiled
def _encode_in_place(
    values: Floats,
    centre: float,
    scale: float,
    clip_range: tuple[float, float],
    knots: Floats,
    normal_scores: Floats,
    slope: float,
    linear: bool,
) -> None:
    """Apply `NumericEncoder.encode`, or `standardise` if `linear`, to `values` in place."""
    low, high = centre + scale * clip_range[0], centre + scale * clip_range[1]
    for row in range(len(values)):
        z = min(max(values[row], low), high) / scale - centre / scale
        if not linear:
            z = np.rint(z * 2.0**_Z_BITS) * 2.0**-_Z_BITS
            left = find_last_at_most(knots, z)
            right = min(left + 1, len(knots) - 1)
            fraction = min(max(z - knots[left], 0) / (knots[right] - knots[left] + 1e-300), 1)
            score_step = normal_scores[right] - normal_scores[left]
            z = slope * z + normal_scores[left] + fraction * score_step
        z = np.rint(z * 2.0**_COORDINATE_BITS) * 2.0**-_COORDINATE_BITS
        values[row] = values[row] if np.isnan(values[row]) else z


def _compute_clip_radius(sorted_values: Floats) -> float:
    """Return the distance from the median at which to clip outliers, or inf if there are none.

    One misplaced decimal point or sentinel 99999 would otherwise dominate all imputed values,
    whereas a long tail without a jump in distance is real and should be predicted.
    """
    max_outliers = len(sorted_values) // _OUTLIER_DIVISOR
    median = sorted_values[len(sorted_values) // 2]
    distances = np.sort(np.abs(sorted_values - median))[-1 - max_outliers :]
    is_jump = (distances[1:] > _OUTLIER_RATIO * distances[:-1]) & (distances[:-1] > 0)
    return float(_OUTLIER_CLIP_MULTIPLE * distances[is_jump.argmax()]) if is_jump.any() else np.inf


@dataclass(frozen=True)
class CategoricalEncoder:
    """Encodes each level as a simplex vertex, or with a thermometer code if levels are ordered.

    In a column with many levels, each frequent level has its own class. The others are merged
    into the last class, with jitter around its vertex so that they remain distinct.
    """

    # One row per level. The last row is NaN, for missing values and unseen levels.
    points: Annotated[Float32Array, Shape("_ width"), ALLOW_NAN]
    # Maps coordinates to class probabilities minus the marginal class frequencies.
    decoding_matrix: Annotated[Floats, Shape("width classes")]
    level_frequencies: Annotated[Vector, Minimum(0)]  # relative frequencies

    @property
    def width(self) -> int:
        return int(self.points.shape[1])

    @property
    def class_count(self) -> int:
        return self.width + 1

    @property
    def has_merged_levels(self) -> bool:
        return len(self.level_frequencies) > self.class_count

    @classmethod
    def fit(
        cls, observed: Floats, level_count: int, is_ordered: bool, max_classes: int
    ) -> "CategoricalEncoder":
        frequencies = np.bincount(observed.astype(np.intp), minlength=level_count) / len(observed)
        class_count = level_count
        if level_count > max_classes:
            class_count = min(max_classes, _MAX_MERGED_CLASSES)
        if not is_ordered and level_count > _CLASS_BUDGETS[-1]:
            frequent_count = int((frequencies > _RARE_LEVEL_FRACTION).sum())
            class_count = min(class_count, max(_MIN_CLASSES, frequent_count + 1))
        level, axis = np.arange(class_count)[:, None], np.arange(1, class_count)
        if is_ordered:
            vertices = (level >= axis) * np.sqrt(_ORDINAL_SQUARED_SPAN / max(2, class_count))
        else:
            vertices = ((level < axis) - axis * (level == axis)) / np.sqrt(axis * (axis + 1))
        vertices = vertices * LEVEL_SCALE
        vertices -= merge_rare_categories(frequencies, class_count) @ vertices
        decoding_matrix = np.linalg.inv(np.column_stack([vertices, np.ones(class_count)]))[:-1]
        points = vertices[np.minimum(np.arange(level_count + 1), class_count - 1)]
        if level_count > class_count:
            jitter = np.random.default_rng(0).normal(size=points[class_count - 1 :].shape)
            points[class_count - 1 :] += _JITTER_SCALE * jitter / np.sqrt(class_count)
        points[-1] = np.nan
        return cls(points.astype(np.float32), decoding_matrix, frequencies)

    def encode(self, values: Floats) -> Floats:
        return self.points[np.fmax(values, -1).astype(np.intp)]

    standardise = encode

    def decode(self, coordinates: Floats) -> Floats:
        """Return the class probabilities whose expected coordinates are `coordinates`."""
        class_frequencies = merge_rare_categories(self.level_frequencies, self.class_count)
        return np.asarray(coordinates @ self.decoding_matrix + class_frequencies)


def merge_rare_categories(probabilities: Floats, class_count: int) -> Floats:
    """Sum level `probabilities` along the last axis into `class_count` class probabilities.

    The levels from index `class_count - 1` onwards form the last class.
    """
    if probabilities.shape[-1] == class_count:
        return probabilities
    return np.add.reduceat(probabilities, np.arange(class_count), axis=-1)


ColumnEncoder = NumericEncoder | CategoricalEncoder


@dataclass(frozen=True)
class TableEncoder:
    """Encodes whole rows: `column_encoders[c]` reads column `column_indices[c]` of the values."""

    column_indices: tuple[int, ...]
    column_encoders: tuple[ColumnEncoder, ...]

    @cached_property
    def offsets(self) -> Indices:
        """Column encoder c writes the coordinates `offsets[c] : offsets[c + 1]`."""
        return np.cumsum([0, *(encoder.width for encoder in self.column_encoders)], dtype=np.intp)

    @cached_property
    def z_ranges(self) -> Floats:
        """The minimum and maximum fitted z-scores, of shape (2, encoders); ±inf if categorical."""
        ranges = [
            encoder.knots[[0, -1]] if isinstance(encoder, NumericEncoder) else (-np.inf, np.inf)
            for encoder in self.column_encoders
        ]
        return np.array(ranges, np.float32).T

    @classmethod
    def fit(
        cls, columns: Sequence[Column], values: Floats, column_indices: Sequence[int] | None = None
    ) -> "TableEncoder":
        """Fit an encoder to each used, non-constant column in `column_indices` (default: all)."""
        column_indices = range(len(columns)) if column_indices is None else column_indices
        varying_indices = [
            j for j in column_indices if columns[j].is_used and columns[j].high > columns[j].low
        ]
        level_counts = np.array([len(columns[j].levels) or 2 for j in varying_indices])
        max_classes = next(
            (b for b in _CLASS_BUDGETS if (np.minimum(level_counts, b) - 1).sum() <= _TARGET_WIDTH),
            _CLASS_BUDGETS[-1],
        )
        encoders: dict[int, ColumnEncoder] = {}
        for j in varying_indices:
            observed = values[~np.isnan(values[:, j]), j]
            level_count, is_ordered = len(columns[j].levels), columns[j].column_type == "ordered"
            if level_count and not (is_ordered and level_count > max_classes):
                encoders[j] = CategoricalEncoder.fit(observed, level_count, is_ordered, max_classes)
            else:
                encoders[j] = NumericEncoder.fit(observed)
        encoders = {j: encoder for j, encoder in encoders.items() if encoder.width}
        return cls(tuple(encoders), tuple(encoders.values()))

    def select_encoders(self, encoder_indices: Sequence[int]) -> "TableEncoder":
        return TableEncoder(
            tuple(self.column_indices[c] for c in encoder_indices),
            tuple(self.column_encoders[c] for c in encoder_indices),
        )

    def drop_columns(self, column_indices: Sequence[int | None]) -> "TableEncoder":
        return self.select_encoders(
            [c for c, j in enumerate(self.column_indices) if j not in column_indices]
        )

    def encode(self, values: Floats, linear: bool = False) -> Floats:
        """Return float32 coordinates, NaN where missing. If `linear`, numbers become z-scores."""
        encoded = np.empty((len(values), self.offsets[-1]), np.float32)
        for column_index, encoder, offset in zip(
            self.column_indices, self.column_encoders, self.offsets, strict=False
        ):
            convert = encoder.standardise if linear else encoder.encode
            encoded[:, offset : offset + encoder.width] = convert(values[:, column_index])
        return encoded
