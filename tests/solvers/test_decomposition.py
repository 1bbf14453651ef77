"""The SVM decomposition solver against the KKT optimality conditions."""

import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel

import kernfill as kf
from kernfill.kernels.conditional_rbf import build_radial_gram
from kernfill.solvers import decomposition
from kernfill.solvers.decomposition import DecompositionSolver
from kernfill.solvers.smo import BoxConstraints

ROW_COUNT = 1500


@pytest.fixture(autouse=True)
def reduce_size_thresholds(monkeypatch):
    """Use working sets, shrinking and warm starts on small problems too."""
    monkeypatch.setattr(decomposition, "_MAX_CACHED_ROWS", 200)
    monkeypatch.setattr(decomposition, "_WORKING_SET_SIZE", 96)
    monkeypatch.setattr(decomposition, "_MIN_WARM_START_ROWS", 100)


def make_problem(problem_type, C):
    rng = np.random.default_rng(0)
    A = rng.normal(size=(ROW_COUNT, 3))
    y = np.sin(2 * A[:, 0]) + A[:, 1] + 0.4 * rng.normal(size=ROW_COUNT)
    weights = C * (
        rng.exponential(size=ROW_COUNT) if problem_type == "weighted" else np.ones(ROW_COUNT)
    )
    if problem_type == "regression":
        return A, y, BoxConstraints(-weights, weights, 0.1)
    threshold = {"imbalanced": 2, "one_positive": np.sort(y)[-2]}.get(problem_type, 0)
    y = np.where(y > threshold, 1.0, -1.0)
    return A, y, BoxConstraints(np.minimum(y * weights, 0), np.maximum(y * weights, 0), 0.0)


def compute_kkt_violation(K, y, box, beta):
    residual = y - K @ beta
    up_scores = residual - box.epsilon * np.where(beta >= 0, 1, -1)
    down_scores = residual - box.epsilon * np.where(beta > 0, 1, -1)
    return up_scores[beta < box.upper].max() - down_scores[beta > box.lower].min()


@pytest.mark.parametrize("C", [0.01, 1, 30])
@pytest.mark.parametrize(
    "problem_type", ["balanced", "weighted", "imbalanced", "one_positive", "regression"]
)
def test_solver_reaches_the_optimum_after_warm_start_and_widen_box(problem_type, C):
    A, y, box = make_problem(problem_type, C)
    training_mask = np.arange(ROW_COUNT) % 10 > 0
    initial_box = BoxConstraints(box.lower * training_mask, box.upper * training_mask, box.epsilon)
    gram = build_radial_gram(A, A, False).try_float32(1e-3)
    solver = DecompositionSolver.from_targets(gram, initial_box, y)
    solver.warm_start(10**7)
    assert (initial_box.lower <= solver.beta).all() and (solver.beta <= initial_box.upper).all()
    solver.solve(0.2, 10**7)
    solver.widen_box(box, 1e-3, 10**7)
    assert solver.solve(1e-3, 10**7)
    assert abs(solver.beta.sum()) < 1e-9 * C
    assert (box.lower <= solver.beta).all() and (solver.beta <= box.upper).all()
    assert compute_kkt_violation(rbf_kernel(A, gamma=0.5), y, box, solver.beta) < 1.2e-3


@pytest.mark.parametrize("problem_type", ["balanced", "regression"])
def test_most_warm_started_coefficients_are_already_optimal(problem_type):
    A, y, box = make_problem(problem_type, 0.3)
    solver = DecompositionSolver.from_targets(build_radial_gram(A, A, False), box, y)
    solver.warm_start(10**7)
    initial_beta = solver.beta.copy()
    solver.solve(1e-3, 10**7)
    assert np.count_nonzero(initial_beta) > np.count_nonzero(solver.beta) / 2
    assert np.mean((solver.beta == initial_beta)[initial_beta != 0]) > 0.7


def test_solution_is_independent_of_the_thread_count(monkeypatch):
    monkeypatch.setattr("kernfill.backend.exp_grams._MIN_CHUNK_ENTRIES", 2**12)
    monkeypatch.setattr("kernfill.backend.exp_grams._CHUNK_CELLS", 2**10)
    A, y, _ = make_problem("balanced", 1)
    A[np.random.default_rng(1).random(A.shape) < 0.2] = np.nan
    serial, parallel = (kf.SVC("rbf", C=1, gamma=0.3, n_jobs=n).fit(A, y) for n in (1, 3))
    np.testing.assert_array_equal(serial.dual_coef_, parallel.dual_coef_)
