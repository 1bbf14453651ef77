"""The Kalman filter and smoother against a Gaussian process with a dense covariance matrix."""

from typing import NamedTuple

import numpy as np
import pytest
from scipy.linalg import solve_triangular
from scipy.stats import multivariate_normal

from kernfill.solvers.kalman import NEW_GROUP, KalmanFilter, fit_process

# The variances of noise, group, exponential and Matérn kernels, and the last two's length scales.
PROCESSES = {
    "mixed": [0.2, 0.7, 0.5, 1.3, 3.0, 2.0],
    "smooth": [1e-4, 1e-7, 1e-7, 5.0, 1.0, 20.0],
    "exponential": [0.01, 1e-7, 2.0, 1e-7, 8.0, 1.0],
    "group": [0.5, 2.0, 1e-7, 1e-7, 1.0, 1.0],
}


class Panel(NamedTuple):
    groups: np.ndarray
    times: np.ndarray
    steps: np.ndarray
    noise: np.ndarray  # each row's extra variance, or NaN if the row is missing


def make_panel(rng, group_sizes=(25, 1, 14, 3, 20), missing_fraction=0.35):
    """Irregular steps, with a repeated time, a very long step and a group with no observed row."""
    groups = np.repeat(np.arange(len(group_sizes)), group_sizes)
    steps = rng.exponential(1.5, len(groups))
    steps[[3, 4, 5, 9]] = 0.0, 1.0, 1.0, 5000.0
    noise = rng.uniform(0, 0.3, len(groups)) * (rng.random(len(groups)) < 0.5)
    if missing_fraction:
        noise[(rng.random(len(groups)) < missing_fraction) | (groups == 3)] = np.nan
        noise[[0, -1]] = np.nan
    is_first = np.diff(groups, prepend=-1) > 0
    return Panel(groups, steps.cumsum(), np.where(is_first, NEW_GROUP, steps), noise)


def compute_covariance(process, panel):
    nugget, group, exponential, matern, exponential_length, matern_length = np.exp(process)
    lags = np.abs(panel.times[:, None] - panel.times)
    kernel = group + exponential * np.exp(-lags / exponential_length)
    kernel += matern * (1 + lags / matern_length) * np.exp(-lags / matern_length)
    same_group = panel.groups[:, None] == panel.groups
    return kernel * same_group + np.diag(nugget + np.nan_to_num(panel.noise))


def condition_on_observed(covariance, observed):
    """Return the weights of the observed rows in the conditional mean, and the error covariance."""
    cross_covariance = covariance[np.ix_(observed, ~observed)]
    weights = np.linalg.solve(covariance[np.ix_(observed, observed)], cross_covariance).T
    return weights, covariance[np.ix_(~observed, ~observed)] - weights @ cross_covariance


@pytest.fixture(params=PROCESSES)
def process(request):
    return np.log(PROCESSES[request.param])


@pytest.mark.parametrize("seed", range(3))
def test_smoother_matches_the_dense_posterior(process, seed):
    rng = np.random.default_rng(seed)
    panel = make_panel(rng)
    observed = ~np.isnan(panel.noise)
    Y = np.where(observed[:, None], rng.normal(size=(len(observed), 3)), np.nan)
    weights, error_covariance = condition_on_observed(compute_covariance(process, panel), observed)
    means, variances = KalmanFilter.from_parameters(process, panel.steps, panel.noise).smooth(Y)
    np.testing.assert_allclose(means[~observed], weights @ Y[observed], atol=1e-7)
    np.testing.assert_allclose(variances[~observed], np.diag(error_covariance), rtol=1e-7)


def test_whitening_inverts_the_cholesky_factor(process):
    rng = np.random.default_rng(0)
    panel = make_panel(rng)
    observed, Y = ~np.isnan(panel.noise), rng.normal(size=(len(panel.noise), 2))
    factor = np.linalg.cholesky(compute_covariance(process, panel)[np.ix_(observed, observed)])
    whitened = KalmanFilter.from_parameters(process, panel.steps, panel.noise).whiten(Y)
    expected = solve_triangular(factor, Y[observed], lower=True)
    np.testing.assert_allclose(whitened[observed], expected, atol=1e-7)
    assert not whitened[~observed].any()


def check_sampled_errors(process, noise_scale):
    rng, draw_count = np.random.default_rng(0), 20_000
    panel = make_panel(rng)
    panel = panel._replace(noise=noise_scale * panel.noise)
    observed = ~np.isnan(panel.noise)
    expected = condition_on_observed(compute_covariance(process, panel), observed)[1]
    kalman_filter = KalmanFilter.from_parameters(process, panel.steps, panel.noise)
    errors, variances = kalman_filter.sample_errors(draw_count, rng)
    np.testing.assert_allclose(variances[~observed], np.diag(expected), rtol=1e-7)
    whitened = solve_triangular(np.linalg.cholesky(expected), errors[~observed], lower=True)
    tolerance = 5 / np.sqrt(draw_count)
    np.testing.assert_allclose(whitened.mean(axis=1), 0, atol=tolerance)
    np.testing.assert_allclose(np.cov(whitened), np.eye(len(expected)), atol=tolerance * 2**0.5)


def test_sampled_errors_have_the_posterior_covariance(process):
    check_sampled_errors(process, noise_scale=0)


def test_sampled_errors_include_per_row_noise():
    check_sampled_errors(np.log(PROCESSES["exponential"]), noise_scale=1)


@pytest.mark.parametrize("series_count", [1, 3])
def test_fitted_log_likelihood_matches_the_dense_density(process, series_count):
    rng = np.random.default_rng(0)
    panel = make_panel(rng, (60, 1, 45, 30, 7, 58), missing_fraction=0)
    row_count = len(panel.steps)
    factor = np.linalg.cholesky(compute_covariance(process, panel))
    Y = factor @ rng.normal(size=(row_count, series_count))

    def compute_log_likelihood(parameters):
        """Return the mean over the series, without the constant term."""
        density = multivariate_normal(cov=compute_covariance(parameters, panel))
        return np.mean(density.logpdf(Y.T)) + row_count * np.log(2 * np.pi) / 2

    fitted, log_likelihood = fit_process(panel.steps, panel.noise, Y)
    assert log_likelihood == pytest.approx(compute_log_likelihood(fitted), abs=1e-5)
    refitted, refitted_log_likelihood = fit_process(panel.steps, panel.noise, Y, process)
    assert refitted_log_likelihood == pytest.approx(compute_log_likelihood(refitted), abs=1e-5)
    assert refitted_log_likelihood >= compute_log_likelihood(process) - 3  # _MIN_TEMPORAL_GAIN
