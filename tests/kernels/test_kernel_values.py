"""Closed-form kernels compared with quadrature, R and brute-force definitions."""

import itertools

import numpy as np
import pandas as pd
import pytest
from conftest import load_benchmark_table, load_reference_values
from scipy.special import logsumexp

from kernfill.density.bandwidths import compute_nrd0_bandwidth, compute_sj_bandwidth
from kernfill.density.kde import SmoothedRBF
from kernfill.density.smoothing_kernels import BUMPS, compute_log_smoothed_rbf
from kernfill.kernels import ExtendedKernel, ExtendedPolynomial, ExtendedRBF
from kernfill.kernels.sigest import compute_sigest

QUADRATURE = load_reference_values("kernel_reference")
R_REFERENCE = load_reference_values("r_reference")
TRAIN, TEST, OUTLIERS = (
    np.array(QUADRATURE[f"X_{name}"], float) for name in ("train", "test", "far")
)
REGIMES = QUADRATURE["regimes"]
CASES = [(regime, name) for regime in REGIMES for name in REGIMES[regime]["kernels"]]


@pytest.mark.parametrize("regime, name", CASES)
def test_gram_matrices_match_quadrature(regime, name):
    settings = REGIMES[regime]
    expected = settings["kernels"][name]
    bump = "epanechnikov" if "epanechnikov" in name else "gaussian"
    options = {"bandwidth": settings["bandwidths"], "bump": bump, "standardize": False}
    if name.startswith("rbf"):
        kernel = ExtendedRBF(settings["gamma"], **options).fit(TRAIN)
        expected_logs = np.array(expected["log_far"])
        np.testing.assert_allclose(
            kernel(OUTLIERS, TRAIN), np.exp(expected_logs), rtol=1e-9, atol=1e-300
        )
    else:
        kernel = ExtendedPolynomial(int(name[-1]), variant=name.split("_")[1], **options).fit(TRAIN)
    np.testing.assert_allclose(kernel(TRAIN), expected["train"], rtol=1e-10)
    np.testing.assert_allclose(kernel.transform(TEST), expected["test"], rtol=1e-10)
    np.testing.assert_allclose(kernel.diag(TEST), expected["test_diag"], rtol=1e-10)


@pytest.mark.parametrize("bump", BUMPS)
@pytest.mark.parametrize("scale, bandwidth", [(0.3, 0.02), (3, 0.3), (30, 5)])
def test_grid_approximation_matches_direct_sum(bump, scale, bandwidth):
    rng = np.random.default_rng(0)
    values = np.sort(np.append(scale * rng.lognormal(size=19_997), [-40, 300, 1e4]))
    smoother = SmoothedRBF(values, np.full(20_000, 1 / 20_000), bandwidth, bump)
    points = np.concatenate([values[::4000], values[-6:] + 0.1, -np.geomspace(0.01, 60, 14)])
    expected = [logsumexp(compute_log_smoothed_rbf(y - values, bandwidth, bump, 1)) for y in points]
    actual = smoother.compute_log_one_missing(points)
    np.testing.assert_allclose(actual, expected - np.log(20_000), rtol=0, atol=1e-7)
    subsample = SmoothedRBF(values[99::100], np.full(200, 1 / 200), bandwidth, bump)
    differences = subsample.values[:, None] - subsample.values
    expected = np.exp(compute_log_smoothed_rbf(differences, bandwidth, bump, 2)).mean()
    assert np.exp(subsample.log_both_missing) == pytest.approx(expected, rel=1e-8)


def test_categorical_kernel_matches_worked_example():
    kernel = ExtendedRBF(1.0, mismatch=0.2).fit(pd.DataFrame({"c": list("aaaaabbbcc")}))
    rows = pd.DataFrame({"c": [None, "a", "b", "c"]})
    np.testing.assert_allclose(kernel(rows)[:2], [[0.504, 0.6, 0.44, 0.36], [0.6, 1, 0.2, 0.2]])
    kernel.set_params(mismatch=0).fit(pd.DataFrame({"c": list("aaaaabbbcc")}))
    expected = [[0.38, 0.5, 0.3, 0.2], [0.5, 1, 0, 0]]
    np.testing.assert_allclose(kernel(rows)[:2], expected, atol=1e-12)


@pytest.mark.parametrize(
    "kernel",
    [
        ExtendedRBF([0.3, 1.1, 0.2], bandwidth=0, standardize=False),
        *(ExtendedPolynomial(degree, bandwidth=0, standardize=False) for degree in (1, 4, 7)),
    ],
    ids=str,
)
def test_zero_bandwidth_kernel_averages_over_all_completions(kernel):
    table = pd.DataFrame(
        {"a": [0.5, None, -1, None], "b": [None, 2, 0.3, None], "c": ["u", "v", None, "u"]}
    )

    def list_completions(row):
        choices = [table[c].dropna() if pd.isna(row[c]) else [row[c]] for c in table]
        return np.array([(a, b, c == "u", c == "v") for a, b, c in itertools.product(*choices)])

    def compute_base_kernel(A, B):
        if isinstance(kernel, ExtendedRBF):
            return np.exp(-np.square(A[:, None] - B) @ [0.3, 1.1, 0.2, 0.2])
        return (1 + A @ B.T) ** kernel.degree

    rows = [list_completions(row) for _, row in table.iterrows()]
    expected = [[compute_base_kernel(A, B).mean() for B in rows] for A in rows]
    np.testing.assert_allclose(kernel.fit_transform(table), expected, rtol=1e-10)


@pytest.mark.parametrize("bump", BUMPS)
def test_sampled_kernel_approximates_closed_form(bump):
    sampled = ExtendedKernel("rbf", gamma=0.3, draws=512, bump=bump).fit_transform(TRAIN)
    np.testing.assert_allclose(sampled, ExtendedRBF(0.3, bump=bump).fit_transform(TRAIN), atol=0.02)


@pytest.mark.parametrize("kernel_class", [ExtendedRBF, ExtendedPolynomial])
def test_normalize_divides_by_root_of_diagonal_product(kernel_class):
    K = kernel_class().fit_transform(TRAIN)
    expected = K / np.sqrt(np.outer(K.diagonal(), K.diagonal()))
    np.testing.assert_allclose(
        kernel_class(normalize=True).fit_transform(TRAIN), expected, rtol=1e-10
    )


@pytest.mark.parametrize("draws", [0, 0.5, 2.5])
def test_draws_must_be_a_positive_integer(draws):
    with pytest.raises(ValueError, match=f"draws is {draws}. Give an integer >= 1"):
        ExtendedKernel(draws=draws).fit(TRAIN)


def test_bandwidths_match_r():
    pima, bandwidths = load_benchmark_table("pima"), R_REFERENCE["bandwidth"]
    cases = [(entry["x"], entry) for entry in bandwidths["columns"].values() if np.ptp(entry["x"])]
    cases += [(pima[name].dropna(), entry) for name, entry in bandwidths["pima"].items()]
    for x, entry in cases:
        x = np.array(x, float)
        assert compute_nrd0_bandwidth(x) == pytest.approx(entry["bw_nrd0"], rel=1e-12)
        expected = entry["bw_SJ_ste_fine"] or compute_nrd0_bandwidth(x)
        assert compute_sj_bandwidth(x) == pytest.approx(expected, rel=1e-3)


def test_sigest_matches_r():
    pima = load_benchmark_table("pima").iloc[:, :-1].dropna()
    scaled = (pima - pima.mean()) / pima.std()
    expected = R_REFERENCE["sigest"]["pima"]["all_pairs_scaled"]
    np.testing.assert_allclose(compute_sigest(scaled.to_numpy()), expected, rtol=1e-10)
    kernel = ExtendedRBF(standardize=False).fit(scaled)
    assert kernel.gamma_ == pytest.approx(np.mean(expected[::2]))
