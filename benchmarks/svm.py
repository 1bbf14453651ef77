"""SVC, SVR and the kernels against scikit-learn, scikit-learn-intelex and imputation pipelines.

usage: svm.py [gram] [search] [solver] [warm] [classification] [regression] [--peers]

Runs the named sections, or all of them. --peers recomputes the stored results of the slow peers.
intelex is timed in every run.
"""

import sys
from functools import partial
from unittest import mock

import numpy as np
import run_peers
import sklearn.svm
from common import (
    THREADS,
    compute_geometric_mean,
    get_cached_result,
    print_header,
    print_row,
    time_call,
)
from sklearn.metrics.pairwise import rbf_kernel
from suites import compute_loss, iter_tasks, load_table
from threadpoolctl import threadpool_limits

import kernfill as kf
from kernfill.kernels import ExtendedRBF
from kernfill.solvers import decomposition

RECOMPUTE_PEERS = "--peers" in sys.argv
SUITES = {
    "classification": (kf.SVC, ["iterative_svc", "mean_svc", "forest", "boosting"]),
    "regression": (kf.SVR, ["iterative_svr", "boosting_regressor"]),
}


def time_fit(model, X, y):
    return time_call(model.fit, X, y, repeats=1)[1]


def compute_mean_loss(make_model, tasks):
    return compute_geometric_mean([compute_loss(task, make_model()) for task in tasks])


def compare_errors(task_type):
    model_class, peers = SUITES[task_type]
    title = f"Geometric mean error, {task_type}"
    print_header(title, "seed", "kernfill", *peers, "reduction from best peer")
    for seed in range(3):
        tasks = list(iter_tasks(task_type, seed=seed))
        peer_errors = []
        for peer in peers:
            measure = partial(compute_mean_loss, run_peers.PEERS[peer], tasks)
            key = f"{peer}, seed {seed}"
            peer_errors.append(get_cached_result("svm", key, measure, RECOMPUTE_PEERS))
        error = compute_mean_loss(model_class, tasks)
        print_row(seed, error, *peer_errors, f"{1 - error / min(peer_errors):.1%}")


def standardise_and_mask(table, rng):
    codes = table.apply(lambda column: column.cat.codes if column.dtype == "category" else column)
    X = ((codes - codes.mean()) / codes.std()).to_numpy(float, copy=True)
    X[rng.random(X.shape) < 0.2] = np.nan
    return X


def make_synthetic_data(row_count, rng):
    """Return 20 columns with 20% missing values, and a numeric target that depends on four."""
    X = rng.normal(size=(row_count, 20))
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] + 0.3 * rng.normal(size=row_count)
    X[rng.random(X.shape) < 0.2] = np.nan
    return X, y


def iter_large_tables():
    rng = np.random.default_rng(0)
    for name in ("magic", "letter", "diamonds"):
        table = load_table(name).sample(frac=1, random_state=0)[:20_000]
        X, y = standardise_and_mask(table.iloc[:, :-1], rng), table.iloc[:, -1].to_numpy()
        if name == "letter":
            yield "letter, 2 classes", "SVC", X, y < "N"
        if name == "diamonds":
            yield name, "SVR", X, (y - y.mean()) / y.std()
        else:
            yield name, "SVC", X, y
    X, y = make_synthetic_data(20_000, rng)
    yield "synthetic", "SVC", X, y > 0


def time_solver():
    import sklearnex.svm

    fit_columns = "fit seconds", "speed-up over intelex", "speed-up over scikit-learn"
    predict_columns = "predict seconds", "speed-up over intelex"
    print_header("Fitting 20,000 rows", "table", "C", *fit_columns, *predict_columns)
    for name, model_name, X, y in iter_large_tables():
        imputed = np.nan_to_num(X)
        for C in (1, 10):
            options = {"C": C, "gamma": 1 / X.shape[1], "tol": 1e-3}
            model = getattr(kf, model_name)(ExtendedRBF(), n_jobs=THREADS, **options)
            intelex = getattr(sklearnex.svm, model_name)(**options)
            model.fit(X[:3000], y[:3000]).predict(X[:9])  # Warm-up.
            intelex.fit(imputed[:500], y[:500])
            fit_seconds = time_call(model.fit, X, y)[1]
            predict_seconds = time_call(model.predict, X)[1]
            intelex_fit_seconds = time_fit(intelex, imputed, y)
            intelex_predict_seconds = time_call(intelex.predict, imputed, repeats=1)[1]
            measure = partial(time_fit, getattr(sklearn.svm, model_name)(**options), imputed, y)
            key = f"scikit-learn, {name}, C={C}"
            sklearn_seconds = get_cached_result("svm", key, measure, RECOMPUTE_PEERS)
            print_row(
                name,
                C,
                fit_seconds,
                f"{intelex_fit_seconds / fit_seconds:.1f}",
                f"{sklearn_seconds / fit_seconds:.1f}",
                predict_seconds,
                f"{intelex_predict_seconds / predict_seconds:.1f}",
            )


def time_warm_start():
    print_header(
        "50,000 rows, C = 1", "model", "seconds, cold start", "seconds, warm start", "speed-up"
    )
    X, y = make_synthetic_data(50_000, np.random.default_rng(0))
    for model_class, target in [(kf.SVC, y > 0), (kf.SVR, y)]:
        model = model_class(ExtendedRBF(), C=1, gamma=1 / X.shape[1], n_jobs=THREADS)
        model.fit(X[:7000], target[:7000])
        # A cold start is faster with a tighter tolerance for each working set.
        cold_start = {"_MIN_WARM_START_ROWS": np.inf, "_WORKING_SET_TOLERANCE_RATIO": 0.1}
        with mock.patch.multiple(decomposition, **cold_start):
            cold_seconds = time_fit(model, X, target)
        warm_seconds = time_fit(model, X, target)
        print_row(
            model_class.__name__, cold_seconds, warm_seconds, f"{cold_seconds / warm_seconds:.2f}"
        )


def time_search():
    print_header(
        "The default SVC on 5,000 rows", "table", "seconds", "iterative_svc seconds", "speed-up"
    )
    for name in ("magic", "letter", "adult"):
        table = load_table(name).sample(5000, random_state=0)
        y = table.pop(table.columns[-1]).to_numpy(str)
        table = table.mask(np.random.default_rng(0).random(table.shape) < 0.2)
        seconds = time_call(kf.SVC(n_jobs=THREADS).fit, table, y)[1]
        measure = partial(time_fit, run_peers.make_iterative_svc(), table, y)
        peer_seconds = get_cached_result("svm", f"iterative_svc, {name}", measure, RECOMPUTE_PEERS)
        print_row(name, seconds, f"{peer_seconds:.1f}", f"{peer_seconds / seconds:.1f}")


def time_gram_matrix():
    print_header(
        "A 10,000 × 10,000 Gram matrix", "bump", "seconds", "rbf_kernel seconds", "speed-up"
    )
    X = make_synthetic_data(10_000, np.random.default_rng(0))[0]
    peer_seconds = time_call(rbf_kernel, np.nan_to_num(X))[1]
    for bump in ("gaussian", "epanechnikov"):
        seconds = time_call(ExtendedRBF(bump=bump, n_jobs=THREADS).fit_transform, X)[1]
        print_row(bump, seconds, peer_seconds, f"{peer_seconds / seconds:.1f}")


SECTIONS = {
    "gram": time_gram_matrix,
    "search": time_search,
    "solver": time_solver,
    "warm": time_warm_start,
}
SECTIONS |= {task_type: partial(compare_errors, task_type) for task_type in SUITES}

if __name__ == "__main__":
    selected = [name for name in sys.argv[1:] if name != "--peers"]
    if set(selected) - set(SECTIONS):
        sys.exit(__doc__)
    with threadpool_limits(THREADS):
        for name in selected or SECTIONS:
            SECTIONS[name]()
