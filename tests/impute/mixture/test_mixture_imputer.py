"""`MixtureKernelImputer` against its formulas, statsmodels and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from conftest import load_benchmark_table, load_reference_values, mask_at_random
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsRegressor

from kernfill import MixtureKernelImputer

REFERENCE = load_reference_values("kernel_regression_reference")
RNG = np.random.default_rng(0)
X = np.vstack([RNG.random((58, 2)), [[0, 0], [1, 1]]])
Y = np.sin(4 * X[:, 0]) + X[:, 1]
MISSING = np.arange(60) < 15
TABLE = np.column_stack([X, np.where(MISSING, np.nan, Y)])
DISTANCES = cdist(X, X)
WEIGHTS = {
    "rbf": np.exp(-(DISTANCES**2) / (2 * 0.2**2)),
    "poly": (X @ X.T + 1) ** 3,
    "spherical": np.where(DISTANCES < 0.5, 1 - 3 * DISTANCES + 4 * DISTANCES**3, 0),
}
FIXED_PARAMETERS = {"sigma": 0.2, "radius": 0.5, "degree": 3, "rho": 0.9}


@pytest.mark.parametrize("case", REFERENCE["cases"][:4], ids=lambda case: case["name"])
def test_single_pass_matches_statsmodels(case):
    table = np.column_stack([REFERENCE["X"], REFERENCE["y"]])
    queries = np.column_stack([REFERENCE["X_query"], [np.nan] * 5])
    bandwidths, is_ordinal = dict(enumerate(case["bw"])), case["var_type"][3] == "o"
    imputer = MixtureKernelImputer(
        "rbf",
        sigma={j: bandwidths[j] for j in (0, 1)},
        lam={j: bandwidths[j] for j in (2, 3)},
        scale=False,
        categorical=[2] if is_ordinal else [2, 3],
        ordinal={3: range(4)} if is_ordinal else None,
    )
    actual = imputer.fit(table).transform(queries)[:, 4]
    np.testing.assert_allclose(actual, case["predictions"], rtol=1e-12)


@pytest.mark.parametrize("kernel", [*WEIGHTS, "poly+rbf", "spherical+rbf", "spherical+poly"])
def test_kernel_matches_formula_in_single_pass_and_at_convergence(kernel):
    components = [WEIGHTS[name] for name in kernel.split("+")]
    W = 0.9 * components[0] + 0.1 * components[-1]
    np.fill_diagonal(W, 0)
    W = W[MISSING]
    single = MixtureKernelImputer(kernel, method="single", **FIXED_PARAMETERS).fit_transform(TABLE)
    expected = W[:, ~MISSING] @ Y[~MISSING] / W[:, ~MISSING].sum(axis=1)
    np.testing.assert_allclose(single[MISSING, 2], expected, rtol=1e-12)
    fixed_point = np.linalg.solve(
        np.diag(W.sum(axis=1)) - W[:, MISSING], W[:, ~MISSING] @ Y[~MISSING]
    )
    for method in ("iterative", "published"):
        imputer = MixtureKernelImputer(kernel, method=method, **FIXED_PARAMETERS)
        np.testing.assert_allclose(imputer.fit_transform(TABLE)[MISSING, 2], fixed_point, atol=1e-3)
        assert imputer.stop_reason_ == "converged" and 1 < imputer.n_iter_ < 40
    imputer = MixtureKernelImputer(kernel, max_iter=1, **FIXED_PARAMETERS).fit(TABLE)
    assert imputer.stop_reason_ == "max_iter"


def test_baseline_and_custom_kernels_match_references():
    def impute_column(kernel, **options):
        imputer = MixtureKernelImputer(kernel, method="single", **options)
        return imputer.fit_transform(TABLE)[MISSING, 2]

    expected = KNeighborsRegressor().fit(X[~MISSING], Y[~MISSING]).predict(X[MISSING])
    np.testing.assert_allclose(impute_column("knn"), expected)
    np.testing.assert_allclose(impute_column("mode"), Y[~MISSING].mean())
    np.testing.assert_allclose(
        impute_column(lambda A, B: (A @ B.T + 1) ** 3), impute_column("poly", degree=3)
    )
    np.testing.assert_allclose(impute_column("spherical", radius=1e-9), Y[~MISSING].mean())
    np.testing.assert_allclose(
        impute_column("spherical+rbf", radius=1e-9, sigma=1e-4), impute_column("knn", n_neighbors=1)
    )
    noise = impute_column("rbf", residuals=True, bounds={2: (None, None)}) - impute_column("rbf")
    assert 0.02 < noise.std() < 0.5


def test_frequency_kernel_uses_only_matching_rows():
    table = pd.DataFrame({"g": list("aaabbc"), "y": [1, 3, None, 8, None, None]})
    imputed = MixtureKernelImputer("frequency", method="single").fit_transform(table)
    np.testing.assert_allclose(imputed["y"], [1, 3, 2, 8, 8, 4])


def test_leave_one_out_selects_best_grid_value():
    def compute_loo_loss(sigma):
        W = np.exp(-(DISTANCES[~MISSING][:, ~MISSING] ** 2) / (2 * sigma**2)) * (1 - np.eye(45))
        return np.mean((W @ Y[~MISSING] / W.sum(axis=1) - Y[~MISSING]) ** 2)

    grid = [0.02, 0.05, 0.08, 0.12, 0.3]
    imputer = MixtureKernelImputer("rbf", sigma=grid).fit(TABLE)
    assert imputer.settings_[2] == {"sigma": min(grid, key=compute_loo_loss)}


def test_published_method_is_less_accurate_on_categorical_target():
    vowel = load_benchmark_table("vowel")
    incomplete = vowel.assign(**{"class": mask_at_random(vowel["class"])})

    def compute_accuracy(method):
        imputer = MixtureKernelImputer("rbf", sigma=0.05, method=method, categorical="class")
        is_correct = imputer.fit_transform(incomplete)["class"] == vowel["class"]
        return is_correct[incomplete["class"].isna()].mean()

    accuracy = compute_accuracy("iterative")
    assert accuracy > 0.96 and accuracy > compute_accuracy("published") + 0.04


@pytest.mark.parametrize(
    ("name", "value"),
    [("max_iter", -1), ("max_iter", 0), ("max_iter", 2.5), ("tol", -1), ("tol", np.nan)],
)
def test_invalid_stopping_parameter_raises(name, value):
    with pytest.raises(ValueError, match=f"{name} is {value}"):
        MixtureKernelImputer(**{name: value}).fit(TABLE)
