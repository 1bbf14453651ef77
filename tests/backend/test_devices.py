"""The PyTorch backend against the Numba backend, on the CPU and on a GPU if there is one."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import generate_mixed_table, mask_at_random

import kernfill as kf
from kernfill.backend import aligned_arrays, dense_products, devices, donor_search
from kernfill.backend.devices import use_device
from kernfill.density.mixtures import fit_ensembles

torch = pytest.importorskip("torch")
DEVICES = ["torch:cpu", "cuda"] if torch.cuda.is_available() else ["torch:cpu"]
COMPLETE = generate_mixed_table(400)
X = mask_at_random(COMPLETE)


def run_on_both_backends(device, compute):
    """Return the result of `compute` on `device`, and its result with Numba."""
    expected = compute()
    with use_device(device):
        return compute(), expected


@pytest.mark.parametrize("device", DEVICES)
def test_conditional_moments_agree(device):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(300, 5)) @ rng.normal(size=(5, 5)) / 2).astype("f4")
    rows[np.repeat(rng.random((300, 4)) < 0.3, [1, 2, 1, 1], axis=1)] = np.nan

    def compute_moments():
        ensemble = fit_ensembles(rows, None, np.array([0, 1, 3, 4, 5]), np.random.default_rng(0))[0]
        folds = np.arange(len(rows)) % 3
        return *ensemble.impute_rows(rows), *ensemble.predict_held_out_cells(rows, folds)

    for actual, expected in zip(*run_on_both_backends(device, compute_moments), strict=True):
        np.testing.assert_allclose(actual, expected, atol=5e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("row_count", [20, 500])
def test_distances_agree(device, row_count):
    points = np.random.default_rng(0).random((row_count, 5), "f4")
    packed = aligned_arrays.pack_rows(points, dense_products.TILE_BLOCKS)
    metric = donor_search.DonorMetric.from_weights(np.array([0, 2, 3]), np.array([1, 2], "f4"))
    actual, expected = run_on_both_backends(
        device,
        lambda: donor_search.find_nearest_donors(points, np.arange(row_count), packed, metric),
    )
    np.testing.assert_allclose(np.minimum(actual, 1e3), np.minimum(expected, 1e3), rtol=1e-4)
    actual, expected = run_on_both_backends(
        device, lambda: dense_products.compute_laplace_kernel(points, packed)
    )
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_estimators_agree(device):
    actual, expected = (
        kf.KernelImputer(device=name).fit_transform(X)["a"] for name in (device, "cpu")
    )
    assert (actual - expected).abs().mean() < 2e-3
    large_table = generate_mixed_table(2500)
    for estimator_class, y, method in [
        (kf.SVC, large_table["level"], "predict_proba"),
        (kf.SVR, large_table["curve"], "predict"),
    ]:
        models = (
            estimator_class("rbf", C=1, gamma=0.2, device=name).fit(mask_at_random(large_table), y)
            for name in (device, "cpu")
        )
        np.testing.assert_allclose(*(getattr(model, method)(X) for model in models), atol=0.03)


@pytest.mark.parametrize("device", DEVICES)
def test_model_fitted_on_a_device_predicts_without_pytorch(device, tmp_path):
    model = kf.SVC(device=device).fit(X, COMPLETE["level"])
    kf.save(model, tmp_path / "m")
    X.to_parquet(tmp_path / "x")
    program = "import sys, kernfill as kf; print(*kf.load('m').predict(kf.read_table('x')))"
    program += "; print('torch' in sys.modules)"
    stdout = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert stdout.split() == [*model.predict(X), "False"]


@pytest.mark.parametrize("caller_count", [1, 3])
def test_first_linear_algebra_call_is_not_concurrent(caller_count, monkeypatch):
    """Like PyTorch's lazy CUDA loader, the mock fails on a call concurrent with the first one."""
    cholesky = torch.linalg.cholesky_ex
    loader_lock, loaded = threading.Lock(), threading.Event()
    thread_ids = set()

    def run_lazy_cholesky(matrices):
        thread_ids.add(threading.get_ident())
        if not loaded.is_set():
            assert loader_lock.acquire(blocking=False), "lazy wrapper should be called at most once"
            time.sleep(0.3)
            loaded.set()
        return cholesky(matrices)

    monkeypatch.setattr(torch.linalg, "cholesky_ex", run_lazy_cholesky)
    monkeypatch.setattr(devices, "_initialised_devices", set())
    monkeypatch.setattr("kernfill.tabular.estimator._MIN_PARALLEL_CELLS", 0)
    imputers = [kf.KernelImputer(device="torch:cpu", n_jobs=3) for _ in range(caller_count)]
    with ThreadPoolExecutor(caller_count) as pool:
        list(pool.map(lambda imputer: imputer.fit(X), imputers))
    assert len(thread_ids) > 1


@pytest.mark.parametrize(
    "device, message", [("cuda:99", "is not available"), ("tpu", "Expected 'cpu'")]
)
def test_unavailable_device_raises(device, message):
    with pytest.raises(ValueError, match=message):
        kf.KernelImputer(device=device).fit(X)
