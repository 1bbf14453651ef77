"""Feature importances: the fraction of the variation in an SVM's scores due to each column.

This is Sobol's total effect, by the estimator of Jansen (1999): the mean squared change in the
scores when one column is resampled. The column is resampled in both of the compared rows, since a
training row lies at a peak of the kernel, which would inflate the importance of every column.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.kernels.conditional_rbf import ConditionalRBFFunction

if TYPE_CHECKING:
    from kernfill.svm.base import SupportVectorMachine

SUPPORT_SAMPLE_SIZE = 256  # support vectors whose values a model stores for its importances
_MAX_SCORED_ROWS, _MIN_ROW_PAIRS = 16_384, 16  # bound the time on wide tables
_MAX_SCORES = 2**22  # pairs of classes × rows


def compute_feature_importances(svm: "SupportVectorMachine") -> Floats:
    """Compute the importance of each input column of a fitted SVM, normalised to a sum of 1."""
    if svm._is_precomputed:
        raise AttributeError(
            "feature_importances_ is not available with a precomputed kernel, which has no columns."
        )
    function, solution = svm.kernel_.function_, svm.solution_
    embed: Callable[[Floats], Floats]
    coordinates_by_column: Mapping[int, int | slice]
    if hasattr(svm, "support_sample_"):
        rows = svm.support_sample_
        embed = function.embed_rows
        coordinates_by_column = {j: j for j in svm.schema_.used_indices}
    elif isinstance(function, ConditionalRBFFunction):  # Format 1 has only the embedded rows.
        rows = svm.support_rows_
        embed = np.asarray
        starts = function.encoder.offsets
        coordinates_by_column = {
            j: slice(*starts[k : k + 2]) for k, j in enumerate(function.encoder.column_indices)
        }
    else:
        raise AttributeError("This model was saved without feature_importances_. Fit it again.")
    effects = np.zeros(svm.n_features_in_)
    if not (len(rows) and coordinates_by_column):
        return effects
    max_rows = _MAX_SCORED_ROWS // len(coordinates_by_column)
    max_rows = min(max_rows, _MAX_SCORES // len(solution.intercepts))
    sample_size = int(np.clip(max_rows // 2, _MIN_ROW_PAIRS, 2 * SUPPORT_SAMPLE_SIZE))
    rng = np.random.default_rng(0)
    base_indices, first_donors, second_donors = (
        np.resize(rng.permutation(len(rows)), sample_size) for _ in range(3)
    )
    for j, coordinates in coordinates_by_column.items():
        donor_indices = np.concatenate([first_donors, rng.permutation(second_donors)])
        resampled = np.asfortranarray(rows[np.tile(base_indices, 2)])
        resampled[:, coordinates] = rows[donor_indices, coordinates]
        scores = solution.score_rows(function, svm.support_rows_, embed(resampled))
        effects[j] = np.mean(np.square(scores[:, :sample_size] - scores[:, sample_size:]))
    return effects / (effects.sum() or 1.0)
