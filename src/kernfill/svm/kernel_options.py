"""The values of an SVM's `kernel` parameter: a kernel, a kernel's name, or "precomputed"."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import clone

from kernfill.backend.arrays import Floats
from kernfill.backend.grams import FunctionGram, Gram
from kernfill.kernels import ConditionalRBF, ExtendedPolynomial, ExtendedRBF
from kernfill.kernels.base import Kernel, KernelFunction, is_auto
from kernfill.tabular.parameter_checks import check_choice

NAMED_KERNELS: dict[str, Callable[[], Kernel]] = {
    "conditional": ConditionalRBF,
    "rbf": ExtendedRBF,
    "poly": ExtendedPolynomial,
    "linear": lambda: ExtendedPolynomial(1, coef0=0.0),
}


def build_kernel(kernel: Kernel | str, gamma: float | str) -> Kernel:
    """Clone `kernel` or create it by name. A numeric `gamma` overrides the kernel's own."""
    if isinstance(kernel, Kernel):
        new_kernel: Kernel = clone(kernel)
    else:
        check_choice("kernel", kernel, [*NAMED_KERNELS, "precomputed"])
        new_kernel = NAMED_KERNELS[kernel]()
    if is_auto(gamma):
        return new_kernel
    if "gamma" not in new_kernel.get_params():
        raise ValueError(f"{type(new_kernel).__name__} has no gamma parameter. Use gamma='auto'.")
    return new_kernel.set_params(gamma=gamma)


class PrecomputedFunction(KernelFunction):
    """A precomputed kernel matrix as a kernel function. A row's embedding is its index."""

    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix

    def embed_rows(self, values: Any) -> Any:
        return values

    def build_gram(self, A: Any, B: Any) -> Gram:
        return FunctionGram(lambda rows, columns: self.matrix[np.ix_(rows, columns)], A, B)
