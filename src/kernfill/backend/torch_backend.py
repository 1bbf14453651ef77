"""PyTorch implementations of the dense primitives.

Each has the name of its `@primitive` function, and takes and returns the same NumPy arrays.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from kernfill.backend.arrays import Floats, Indices
from kernfill.backend.devices import get_current_device
from kernfill.backend.grams import Gram, is_float32_safe
from kernfill.backend.layouts import (
    DONORS_PER_LANE,
    MIXTURE_COUNT,
    NO_DONOR_DISTANCE,
    MixtureComponents,
)
from kernfill.backend.simd import LANES, TAG_BITS
from kernfill.backend.threads import split_range

if TYPE_CHECKING:
    from kernfill.backend.donor_search import DonorMetric


def _to_device(array: Any) -> Any:
    return torch.tensor(np.ascontiguousarray(array), device=get_current_device())


def _to_numpy(tensor: Any) -> Any:
    return tensor.contiguous().cpu().numpy()


def _split_into_chunks(count: int, entries_per_item: int) -> list[slice]:
    max_entries = 2**22 if get_current_device() == "cpu" else 2**27
    return split_range(count, max_entries // max(1, entries_per_item))


def _unpack_lanes(packed: Floats) -> Any:
    """Copy `packed` to the device, with its blocks and lanes merged into the leading axis."""
    return _to_device(packed).movedim(-1, 1).flatten(0, 1)


def compute_cross_product(A: Floats) -> Floats:
    tensor = _to_device(A)
    return _to_numpy(tensor.T @ tensor)


def compute_laplace_kernel(X: Floats, centres: Floats) -> Floats:
    distances = torch.cdist(_to_device(X).double(), _unpack_lanes(centres).double())
    return _to_numpy(distances.neg_().exp_().float())


def find_nearest_donors(
    queries: Floats, excluded_donors: Indices, donors: Floats, metric: "DonorMetric"
) -> Floats:
    donor_matrix = _unpack_lanes(donors).T.contiguous()
    columns = list(zip(metric.spans.tolist(), metric.weights.tolist(), strict=True))
    donor_indices = torch.arange(donor_matrix.shape[1], device=donor_matrix.device)
    tags = (donor_indices // LANES).int()
    nearest = []
    for chunk in _split_into_chunks(len(queries), donor_matrix.shape[1]):
        rows = _to_device(queries[chunk])[:, :, None]
        is_excluded = _to_device(excluded_donors[chunk])[:, None] == donor_indices
        distances = NO_DONOR_DISTANCE * is_excluded.float()
        for (start, stop, variance_index), weight in columns:
            square = rows[:, variance_index] + donor_matrix[variance_index]
            for d in range(start, stop):
                square += (rows[:, d] - donor_matrix[d]).square_()
            root = (square.view(torch.int32) >> 2).view(torch.float32)
            distances.add_(root, alpha=weight)
        tagged_bits = distances.view(torch.int32) & (-1 << TAG_BITS) | tags
        tagged_distances = tagged_bits.view(torch.float32)
        padding = tagged_distances.new_full((len(rows), DONORS_PER_LANE, LANES), NO_DONOR_DISTANCE)
        by_lane = torch.cat([tagged_distances.view(len(rows), -1, LANES), padding], dim=1)
        nearest.append(by_lane.topk(DONORS_PER_LANE, dim=1, largest=False).values)
    return _to_numpy(torch.cat(nearest))


class _ConditionedRows(NamedTuple):
    """Rows with equally many missing values. The tensors' leading axes are (rows, components)."""

    rows: Indices
    missing_indices: Indices  # each row's missing coordinates
    weight: torch.Tensor  # responsibilities
    residual: torch.Tensor  # with the missing values at their conditional means
    covariance: torch.Tensor  # of the missing values


def _condition_on_rows(
    X: Floats, rows: Indices, components: MixtureComponents
) -> Iterator[_ConditionedRows]:
    """Condition the mixtures on `rows`, in chunks of rows with equally many missing values."""
    mean, precision, log_scale = map(_unpack_lanes, components[:3])
    missing_mask = np.isnan(X[rows])
    missing_counts = missing_mask.sum(axis=1)
    for missing_count in np.unique(missing_counts).tolist():
        group = np.flatnonzero(missing_counts == missing_count)
        entries_per_row = 4 * len(mean) * max(X.shape[1], missing_count * missing_count)
        for chunk in _split_into_chunks(len(group), entries_per_row):
            chunk_rows = group[chunk]
            coordinates = np.nonzero(missing_mask[chunk_rows])[1]
            missing_indices = coordinates.reshape(len(chunk_rows), missing_count)
            device_indices = _to_device(missing_indices)
            residual = (_to_device(X[rows[chunk_rows]])[:, None] - mean).nan_to_num_()
            gradient = torch.einsum("rkd,kde->rke", residual, precision)
            index = device_indices[:, None].expand(-1, len(mean), -1)
            block = precision[:, device_indices[:, :, None], device_indices[:, None, :]]
            block = block.transpose(0, 1)
            factor = torch.linalg.cholesky_ex(block).L
            covariance = torch.cholesky_inverse(factor) if missing_count else block
            shifts = torch.cholesky_solve(-gradient.gather(2, index)[..., None], factor)
            residual.scatter_(2, index, shifts[..., 0])
            half_log_det = factor.diagonal(dim1=2, dim2=3).log().sum(2)
            log_weight = log_scale - (residual * gradient).sum(2) / 2 - half_log_det
            log_weight = components.inverse_temperature * log_weight
            weight = log_weight.view(len(chunk_rows), -1, MIXTURE_COUNT).softmax(1).flatten(1)
            yield _ConditionedRows(rows[chunk_rows], missing_indices, weight, residual, covariance)


def accumulate_moments(
    X: Floats, rows: Indices, components: MixtureComponents, moments: Floats
) -> None:
    size = X.shape[1] + 1
    total = _unpack_lanes(moments).contiguous()
    for _, missing_indices, weight, residual, covariance in _condition_on_rows(X, rows, components):
        extended = torch.nn.functional.pad(residual, (0, 1), value=1.0).double()
        total += torch.einsum("rkd,rke->kde", extended * weight[..., None], extended)
        entry_indices = missing_indices[:, :, None] * size + missing_indices[:, None, :]
        flat_indices = _to_device(entry_indices.ravel())
        weighted = covariance.double() * weight[..., None, None]
        total.view(len(total), -1).index_add_(1, flat_indices, weighted.transpose(0, 1).flatten(1))
    moments[:] = _to_numpy(total.view(-1, LANES, size, size).movedim(1, -1))


def add_conditional_moments(
    X: Floats,
    rows: Indices,
    components: MixtureComponents,
    _: Any,
    mean: Floats,
    second_moment: Floats,
) -> None:
    centres = _unpack_lanes(components.mean)
    rows = (X.shape[1] * np.arange(len(X))[:, None] + rows).ravel()
    X, mean, second_moment = (A.reshape(-1, A.shape[2]) for A in (X, mean, second_moment))
    for chunk in _condition_on_rows(X, rows, components):
        index = _to_device(chunk.missing_indices)[:, None].expand(-1, len(centres), -1)
        value = (centres + chunk.residual).gather(2, index)
        expected_square = value * value + chunk.covariance.diagonal(dim1=2, dim2=3)
        for out, moment in ((mean, value), (second_moment, expected_square)):
            average = (chunk.weight[..., None] * moment).sum(1) / MIXTURE_COUNT
            out[chunk.rows[:, None], chunk.missing_indices] += _to_numpy(average)


def predict_masked_columns(
    X: Floats,
    rows: Indices,
    components: MixtureComponents,
    _: Any,
    starts: Indices,
    missing_offsets: Indices,
    mean: Floats,
    second_moment: Floats,
    missing_means: Floats,
) -> None:
    """Mask each column in turn and condition again, since arithmetic is cheap on a GPU."""
    for column in range(len(starts) - 1):
        span = slice(starts[column], starts[column + 1])
        observed_rows = rows[~np.isnan(X[rows, span.start])]
        X_masked = X[observed_rows]
        row_indices, coordinates = np.nonzero(np.isnan(X_masked))
        X_masked[:, span] = np.nan
        masked_mean, masked_second_moment = np.zeros_like(X_masked), np.zeros_like(X_masked)
        add_conditional_moments(
            X_masked[None],
            np.arange(len(X_masked)),
            components,
            None,
            masked_mean[None],
            masked_second_moment[None],
        )
        mean[observed_rows, span] = masked_mean[:, span]
        second_moment[observed_rows, column] = masked_second_moment[:, span].sum(axis=1)
        rank_in_row = np.arange(len(row_indices)) - np.searchsorted(row_indices, row_indices)
        missing_indices = missing_offsets[observed_rows[row_indices]] + rank_in_row
        missing_means[column, missing_indices] = masked_mean[row_indices, coordinates]


class _DeviceGram(Gram):
    """An `ExpGram` whose factors stay on the device."""

    def __init__(self, left: Any, right: Any, is_laplace: bool) -> None:
        self.left, self.right, self.is_laplace = left, right, is_laplace
        self.shape = len(left), len(right)
        self.dtype = np.float32 if left.dtype == torch.float32 else np.float64

    def _compute_entries(self, left: Any, right: Any) -> Any:
        exponent = (left @ right.T).clamp_(max=0)
        return (exponent.neg_().sqrt_().neg_() if self.is_laplace else exponent).exp_()

    def compute_block(self, rows: Indices, columns: Indices) -> Floats:
        left, right = self.left[_to_device(rows)], self.right[_to_device(columns)]
        return _to_numpy(self._compute_entries(left, right))

    def to_matrix(self) -> Floats:
        chunks = _split_into_chunks(*self.shape) or [slice(0)]
        blocks = (self._compute_entries(self.left[chunk], self.right) for chunk in chunks)
        return np.concatenate(list(map(_to_numpy, blocks)))

    def select_submatrix(self, rows: Indices, columns: Indices) -> Gram:
        left, right = self.left[_to_device(rows)], self.right[_to_device(columns)]
        return _DeviceGram(left, right, self.is_laplace)

    def try_float32(self, tolerance: float) -> Gram:
        typical_norm = float(self.left.square().sum() / max(1, len(self.left))) ** 0.5
        max_entry = float(self.left.abs().amax()) if len(self.left) else 0
        if not is_float32_safe(typical_norm, max_entry, self.is_laplace, tolerance):
            return self
        return _DeviceGram(self.left.float(), self.right.float(), self.is_laplace)

    def multiply_rows(self, rows: Indices, coefficients: Any) -> Floats:
        out = self.right.new_zeros((*coefficients.shape[1:], self.shape[1]), dtype=torch.float64)
        for row_chunk in split_range(len(rows), 1024):  # Short sums stay accurate in float32.
            weights = coefficients[row_chunk]
            if coefficients.ndim > 1:
                weights = weights.toarray()
            left = self.left[_to_device(rows[row_chunk])]
            weights = _to_device(weights.T).to(self.left.dtype)
            for column_chunk in _split_into_chunks(self.shape[1], len(left)):
                right = self.right[column_chunk]
                out[..., column_chunk] += weights @ self._compute_entries(left, right)
        return _to_numpy(out)


def build_exp_gram(left: Floats, right: Floats, order: Indices, is_laplace: bool = False) -> Gram:
    return _DeviceGram(_to_device(left), _to_device(right)[:, _to_device(order)], is_laplace)
