"""The docstring entries that `SVC` and `SVR` share."""

SVM_DOC_ENTRIES = {
    "kernel": """
        kernel : str or a kernel of `kernfill.kernels`, default "conditional"
            "conditional", "rbf", "poly" and "linear" stand for `ConditionalRBF()`, `ExtendedRBF()`,
            and `ExtendedPolynomial` of degree 2 and 1. With "precomputed", `X` is a kernel matrix.
        C : float or "auto", default "auto"
            The penalty on training errors. "auto" chooses it by cross-validation.
        gamma : float or "auto", default "auto"
            A number overrides the kernel's gamma. With "auto", gamma is cross-validated unless
            the kernel fixes it.""",
    "tol": """
        tol : float, default 0.001
            The solver's stopping tolerance: the largest violation of the optimality conditions.""",
    "sample_weight": """
        sample_weight : array of shape (rows,), optional
            A nonnegative weight for each row. A weight of 2 is equivalent to a repeated row.""",
    "groups": """
        groups : array of shape (rows,), optional
            Rows with equal values, such as one subject's, stay in one cross-validation fold.""",
    "fitted": """
        C_, gamma_ : float
            The values in use. `gamma_` is None if the kernel has none.
        kernel_ : kernel
            The fitted kernel, with its selected hyperparameters. Absent with "precomputed".
        search_ : ResultTable or None
            The hyperparameter settings that were evaluated, each with its best C and its loss.
        feature_importances_ : ndarray of shape (columns,)
            Each input column's fraction of the variation in the scores; 0 if it is not used. It is
            computed on each access. Absent with "precomputed".
        support_ : ndarray of int
            The indices of the training rows that are support vectors.
        n_iter_ : ndarray of int
            The solver's iteration count for each dual problem.
        fit_status_ : int
            0 if the solver converged, or else 1.""",
}
