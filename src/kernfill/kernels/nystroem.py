"""The Nyström approximation: explicit features whose inner products approximate a kernel."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin, clone

from kernfill.backend.arrays import ALLOW_NAN, Floats, Shape
from kernfill.backend.threads import parallel_map, split_range
from kernfill.kernels.base import Kernel, KernelFunction
from kernfill.kernels.conditional_rbf import ConditionalRBF
from kernfill.tabular import distributed
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.estimator import TableEstimator
from kernfill.tabular.frames.libraries import is_dask_frame
from kernfill.tabular.parameter_checks import check_positive_integer
from kernfill.tabular.sampling import create_rng, sample_training_rows
from kernfill.tabular.schema import ColumnSelector
from kernfill.tabular.types import Table


@expand_docstring()
class KernelFeatures(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TableEstimator):
    """Nyström features of a kernel, for linear models and clustering on large incomplete tables.

    The inner product of two rows' features approximates their kernel.

    Parameters
    ----------
    kernel : a kernel of `kernfill.kernels`, optional
        The kernel to approximate. None is `ConditionalRBF()`.
    n_components : int, default 256
        The number of landmark rows, and so of features. At most the number of rows.
    {categorical, ordinal, numeric, ignore, n_jobs, device, random_state}

    Attributes
    ----------
    n_features_in_ : int
        The number of columns seen during `fit`.

    References
    ----------
    Williams and Seeger (2001), for the Nyström approximation of a kernel.

    Examples
    --------
    >>> from kernfill.kernels import KernelFeatures
    >>> X = [[0.5, 1.0], [1.5, None], [2.5, 3.5], [3.5, 4.0]]
    >>> KernelFeatures(n_components=3).fit_transform(X).shape
    (4, 3)
    """

    function_: KernelFunction
    landmarks_: Annotated[Floats, Shape("landmarks _"), ALLOW_NAN]
    whitening_: Annotated[Floats, Shape("landmarks landmarks")]

    def __init__(
        self,
        kernel: Kernel | None = None,
        n_components: int = 256,
        *,
        categorical: ColumnSelector = None,
        ordinal: Mapping[Any, Sequence[Any]] | None = None,
        numeric: ColumnSelector = None,
        ignore: ColumnSelector = None,
        n_jobs: int | None = None,
        device: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self._store_parameters(locals())

    @expand_docstring()
    def fit(self, X: Table, y: Any = None) -> Self:
        """Fit the kernel to the table `X`, and select the landmark rows.

        Parameters
        ----------
        {X}
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted transformer.

        Examples
        --------
        >>> from kernfill.kernels import KernelFeatures
        >>> X = [[0.5, 1.0], [1.5, None], [2.5, 3.5], [3.5, 4.0]]
        >>> KernelFeatures().fit(X).n_features_in_
        2
        """
        check_positive_integer("n_components", self.n_components)
        if not isinstance(self.kernel, Kernel | None):
            raise ValueError(f"kernel must be a kernel of kernfill.kernels, got {self.kernel!r}.")
        kernel = ConditionalRBF() if self.kernel is None else clone(self.kernel)
        with self._use_compute_resources():
            rng = create_rng(self.random_state)
            values = self._fit_table(distributed.collect_sample(X)[0], kernel)[1]
            values = values[sample_training_rows(np.isnan(values), rng)]
            self.function_ = kernel._fit_function(self.schema_.columns, values, rng, None)
            self.landmarks_ = self.function_.embed_rows(values[: self.n_components])
            K = self.function_.build_gram(self.landmarks_, self.landmarks_).to_matrix()
            eigenvalues, eigenvectors = np.linalg.eigh(K)
        nonzero_mask = eigenvalues > 1e-10 * eigenvalues[-1]
        eigenvalues, eigenvectors = eigenvalues[nonzero_mask], eigenvectors[:, nonzero_mask]
        self.whitening_ = eigenvectors / np.sqrt(eigenvalues) @ eigenvectors.T
        return self

    @property
    def _n_features_out(self) -> int:
        return len(self.landmarks_)

    @expand_docstring()
    def transform(self, X: Table) -> Any:
        """Compute the features of each row.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows, n_components)
            The features. They are lazy if `X` is a Dask table.

        Examples
        --------
        >>> from kernfill.kernels import KernelFeatures
        >>> X = [[0.5, 1.0], [1.5, None], [2.5, 3.5], [3.5, 4.0]]
        >>> KernelFeatures(n_components=3).fit(X).transform([[1.0, 2.0]]).shape
        (1, 3)
        """
        if is_dask_frame(X):
            return distributed.apply_by_partition(self, "transform", X)
        values = self._read_table(X)[2]
        features = np.empty((len(values), len(self.whitening_)))

        def transform_chunk(chunk: slice) -> None:
            rows = self.function_.embed_rows(values[chunk])
            K = self.function_.build_gram(rows, self.landmarks_).to_matrix()
            np.matmul(K, self.whitening_, out=features[chunk])

        with self._use_compute_resources():
            parallel_map(transform_chunk, split_range(len(values), 8192))
        return features
