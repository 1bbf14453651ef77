from .conditional_rbf import ConditionalRBF as ConditionalRBF
from .extended_kernel import ExtendedKernel as ExtendedKernel
from .extended_polynomial import ExtendedPolynomial as ExtendedPolynomial
from .extended_rbf import ExtendedRBF as ExtendedRBF
from .nystroem import KernelFeatures as KernelFeatures
