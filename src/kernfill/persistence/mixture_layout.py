"""Store Gaussian mixtures without their SIMD lane layout, which depends on the processor."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from kernfill.backend import aligned_arrays, simd
from kernfill.backend.arrays import Float32Array, Positive, Shape
from kernfill.backend.layouts import MIXTURE_COUNT, MixtureComponents
from kernfill.density.ensemble import UNUSED_LOG_WEIGHT
from kernfill.persistence.serialisation import after_load, before_save, require_fields


@dataclass(frozen=True)
class StoredMixtures:
    mean: Annotated[Float32Array, Shape(f"components {MIXTURE_COUNT} width")]
    precision: Annotated[Float32Array, Shape(f"components {MIXTURE_COUNT} width width")]
    log_scale: Annotated[Float32Array, Shape(f"components {MIXTURE_COUNT}")]
    inverse_temperature: Positive


@before_save(MixtureComponents)
def _unpack_lanes(components: MixtureComponents) -> StoredMixtures:
    mean, precision, log_scale = (
        np.moveaxis(array, -1, 1).reshape(-1, MIXTURE_COUNT, *array.shape[1:-1])
        for array in components[:3]
    )
    used_mask = log_scale[:, 0] > UNUSED_LOG_WEIGHT / 2
    return StoredMixtures(
        mean[used_mask], precision[used_mask], log_scale[used_mask], components.inverse_temperature
    )


@after_load(StoredMixtures)
def _pack_lanes(stored: StoredMixtures) -> MixtureComponents:
    np.linalg.cholesky(stored.precision.astype(float))  # Raises unless positive definite.
    component_count = stored.log_scale.size
    require_fields(log_scale=component_count > 0)
    # Padding lanes repeat real components, so that their arithmetic stays finite.
    order = np.arange(component_count + -component_count % simd.LANES) % component_count
    packed = []
    for array in (stored.mean, stored.precision, stored.log_scale):
        rows = array.reshape(component_count, -1)[order]
        if array is stored.log_scale:
            rows[component_count:] = UNUSED_LOG_WEIGHT
        packed.append(aligned_arrays.pack_rows(rows).reshape(-1, *array.shape[2:], simd.LANES))
    return MixtureComponents._make((*packed, float(stored.inverse_temperature)))
