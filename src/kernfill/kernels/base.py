"""The kernel base classes: a scikit-learn transformer, and the function that solvers call."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from kernfill.backend.arrays import ALLOW_NAN, MAY_BE_UNSET, Floats, Matrix
from kernfill.backend.grams import Gram
from kernfill.tabular.columns import Column
from kernfill.tabular.docstrings import expand_docstring
from kernfill.tabular.estimator import TableEstimator
from kernfill.tabular.sampling import create_rng
from kernfill.tabular.types import Table

# The grid of a hyperparameter search, relative to the fitted gamma. It is not benchmarked.
_GAMMA_MULTIPLIERS = [3.0**power for power in range(-5, 4)]

# Docstring entries that the kernels share.
KERNEL_PARAMETER_DOCS = {
    "bandwidth": """
        bandwidth : "nrd0", "sj", float or one per column, default "nrd0"
            The bandwidth of each column's density estimate, as a standard deviation after any
            standardising. "nrd0" is Silverman's rule of thumb, and "sj" is Sheather and Jones'.""",
    "bump": """
        bump : "gaussian" or "epanechnikov", default "gaussian"
            The smoothing kernel of the density estimates.""",
    "normalize": """
        normalize : bool, default False
            Divide by √(k(x, x) k(y, y)), so that the diagonal is 1.""",
    "standardize": """
        standardize : bool, default True
            Standardise numeric columns by the mean and standard deviation of their observed
            training values.""",
    "gamma_": """
        gamma_ : float or None
            The fitted value of `gamma`.""",
    "n_features_in_": """
        n_features_in_ : int
            The number of columns seen during `fit`.""",
}


class KernelFunction(ABC):
    """A fitted kernel, as a dataclass. It embeds each row once, and compares embedded rows."""

    # Whether embedded rows remain valid when a search replaces a hyperparameter of the function.
    has_fixed_embedding: ClassVar[bool] = True

    @abstractmethod
    def embed_rows(self, values: Floats) -> Floats:
        """Map each row of `values` to a numeric vector that depends on that row alone."""

    @abstractmethod
    def build_gram(self, A: Floats, B: Floats) -> Gram:
        """Build the Gram matrix between the embedded rows `A` and `B`."""

    def compute_diagonal(self, A: Floats) -> Floats:
        """Compute k(a, a) for each embedded row a of `A`."""
        chunks = np.array_split(A, -(-len(A) // 64))
        return np.concatenate([self.build_gram(a, a).to_matrix().diagonal() for a in chunks])


class Kernel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TableEstimator, ABC):
    """A kernel between table rows with missing values. All statistics are estimated in `fit`."""

    function_: KernelFunction
    rows_: Annotated[Matrix, ALLOW_NAN]
    gamma_: Annotated[float | None, MAY_BE_UNSET]

    @abstractmethod
    def _fit_function(
        self, columns: Sequence[Column], values: Floats, rng: np.random.Generator, Y: Floats | None
    ) -> KernelFunction:
        """Fit the function to `values`. `Y` (rows, outputs) holds an SVM's targets, if any."""

    def _prepare_search(self) -> tuple[Self, dict[str, list[float]]]:
        """Return the initial kernel of an SVM's hyperparameter search, and the parameter grid.

        The grid maps function fields to candidate values or, for `gamma`, to multipliers of it.
        """
        is_searched = is_auto(getattr(self, "gamma", None))
        return self, {"gamma": _GAMMA_MULTIPLIERS} if is_searched else {}

    @property
    def _is_learned(self) -> bool:
        """Whether an SVM should learn a kernel from its target, on top of the fitted function."""
        return False

    @property
    def _n_features_out(self) -> int:
        return len(self.rows_)

    def _set_fitted_state(self, function: KernelFunction, rows: Floats) -> None:
        self.function_, self.rows_ = function, rows
        if hasattr(function, "gamma"):
            self.gamma_ = function.gamma

    @expand_docstring()
    def fit(self, X: Table, y: Any = None) -> Self:
        """Estimate the columns' distributions from the table `X`, and store its embedded rows.

        Parameters
        ----------
        {X}
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted kernel.

        Examples
        --------
        >>> from kernfill.kernels import ExtendedRBF
        >>> X = [[0.5, 1.0], [1.5, None], [2.5, 3.5], [3.5, 4.0]]
        >>> ExtendedRBF(gamma=0.5).fit(X).gamma_
        0.5
        """
        with self._use_compute_resources():
            values = self._fit_table(X)[1]
            rng = create_rng(self.random_state)
            function = self._fit_function(self.schema_.columns, values, rng, None)
            self._set_fitted_state(function, function.embed_rows(values))
        return self

    @expand_docstring()
    def fit_transform(self, X: Table, y: Any = None) -> Floats:
        """Fit to the table `X`, and compute its Gram matrix.

        Parameters
        ----------
        {X}
        y : None
            Ignored.

        Returns
        -------
        ndarray of shape (rows, rows)
            The kernel between each pair of rows.

        Examples
        --------
        >>> from kernfill.kernels import ExtendedRBF
        >>> X = [[0.5, 1.0], [1.5, None], [2.5, 3.5], [3.5, 4.0]]
        >>> ExtendedRBF().fit_transform(X).shape
        (4, 4)
        """
        self.fit(X)
        with self._use_compute_resources():
            return self.function_.build_gram(self.rows_, self.rows_).to_matrix()

    @expand_docstring()
    def transform(self, X: Table) -> Floats:
        """Compute the kernel between `X` and the training rows, for `kernel="precomputed"`.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows, training rows)
            The kernel between each row and each training row.

        Examples
        --------
        >>> from kernfill.kernels import ExtendedRBF
        >>> X = [[0.5, 1.0], [1.5, None], [2.5, 3.5], [3.5, 4.0]]
        >>> ExtendedRBF().fit(X).transform([[1.0, 2.0]]).shape
        (1, 4)
        """
        with self._use_compute_resources():
            rows = self._embed_table(X)
            return self.function_.build_gram(rows, self.rows_).to_matrix()

    @expand_docstring()
    def __call__(self, X: Table, Y: Table | None = None) -> Floats:
        """Compute the kernel between the rows of `X` and those of `Y`, which defaults to `X`.

        Parameters
        ----------
        {X}
        Y : table, optional
            Other rows with the same columns.

        Returns
        -------
        ndarray of shape (rows of X, rows of Y)
            The kernel between each pair of rows.

        Examples
        --------
        >>> from kernfill.kernels import ExtendedRBF
        >>> X = [[0.5, 1.0], [1.5, None], [2.5, 3.5], [3.5, 4.0]]
        >>> kernel = ExtendedRBF().fit(X)
        >>> kernel(X[:3], X[2:]).shape
        (3, 2)
        """
        with self._use_compute_resources():
            A = self._embed_table(X)
            B = A if Y is None or Y is X else self._embed_table(Y)
            return self.function_.build_gram(A, B).to_matrix()

    @expand_docstring()
    def diag(self, X: Table) -> Floats:
        """Compute the kernel of each row with itself. With missing values it need not be 1.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (rows,)
            The diagonal of the Gram matrix.

        Examples
        --------
        >>> from kernfill.kernels import ExtendedRBF
        >>> X = [[0.5, 1.0], [1.5, None], [2.5, 3.5], [3.5, 4.0]]
        >>> (ExtendedRBF().fit(X).diag(X) < 0.99).tolist()
        [False, True, False, False]
        """
        with self._use_compute_resources():
            rows = self._embed_table(X)
            return self.function_.compute_diagonal(rows)

    def _embed_table(self, X: Table) -> Floats:
        values = self._read_table(X)[2]
        return self.function_.embed_rows(values)


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"
