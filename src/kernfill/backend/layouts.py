"""SIMD array layouts that the Numba and PyTorch implementations of a primitive share."""

from typing import NamedTuple

from kernfill.backend.arrays import Floats

MIXTURE_COUNT = 4  # mixtures fitted simultaneously, in interleaved lanes
DONORS_PER_LANE = 3  # nearest donors that a search retains in each lane
NO_DONOR_DISTANCE = 1e6  # sentinel for a lane without a donor, far above any real distance


class MixtureComponents(NamedTuple):
    """The parameters of `MIXTURE_COUNT` Gaussian mixtures, with one component per SIMD lane."""

    mean: Floats  # (blocks, width, lanes)
    precision: Floats  # (blocks, width, width, lanes)
    log_scale: Floats  # (blocks, lanes): log weight + ½ log det Λ
    inverse_temperature: float  # multiplies the log-likelihoods before the softmax
