"""Hyperparameters that a fitted `KernelImputer` reads at prediction time."""

from dataclasses import dataclass

from kernfill.impute.conditional.calibration.exponential_tilt import DEGREE, MAX_Z_SCORE
from kernfill.kernels.local_averages import KERNEL_PROFILES
from kernfill.kernels.neighbours import CANDIDATE_COUNT


@dataclass(frozen=True)
class Tuning:
    """A model file stores these. `load` refits an imputer whose values differ from `TUNING`."""

    version: int = 1  # Increment it when a value, or the code that reads one, changes.

    # Point estimates
    prediction_variance_penalty: float = 1e-4  # Two predictions never count as an exact match.
    rare_level_prior: float = 0.02  # weight of a rare level's frequency, beside neighbours' votes

    # Groups and time
    group_mean_prior_rows: float = 0.5  # weight of the overall mean in each group's mean
    group_model_prior_rows: float = 1  # the same, for the predictors of group-level variables
    max_log_variance: float = 2.0  # above which the mean of a log-normal is unstable
    max_context_shift: float = 2.5  # from a kriging prediction, in its standard deviations
    context_log_variance_ratio: float = 1.0  # above which the density outweighs kriging
    context_prior_runs: float = 6  # weight of the kriging variance, beside the held-out runs

    # Predictive distributions
    min_interval_cells: int = 150  # held-out cells per prediction interval. Measured.
    donor_count_range: tuple[int, int] = 5, 48  # clips 2 * sqrt(held-out cells). Measured.
    averaged_replicates: int = 16  # bootstrap replicates averaged for level probabilities
    uniform_probability: float = 0.002  # spread over all levels, so that none is impossible
    # The next six are not tuned.
    out_of_distribution_threshold: float = 0.1  # scores above it use the OOD calibration
    extrapolation_scale: float = 0.05  # added to the error scale beyond the observed range
    donor_tolerances: tuple[float, float] = 0.25, 0.15  # in prediction and scale, over the scale
    spike_scale_discount: float = 0.9  # A point mass is not shifted, so predictions must match.
    linear_gain: float = 3  # scales the linear prediction, to reduce its ridge penalty
    max_probability_shift: float = 0.9  # relative, so that a probability stays positive

    # Compiled loops read these, so each is defined and changed in its loop's module.
    neighbour_profiles: tuple[str, ...] = KERNEL_PROFILES
    neighbour_candidates: int = CANDIDATE_COUNT
    tilt_degree: int = DEGREE
    tilt_reach: float = MAX_Z_SCORE


TUNING = Tuning()
