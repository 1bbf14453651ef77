"""The stacked ensemble of regressors that predicts one column from the rest of its row.

A numeric column is predicted as a z-score, and a categorical one as class probabilities.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Range
from kernfill.impute.conditional.block_density import BlockTrainingData
from kernfill.impute.conditional.calibration.error_model import ErrorModel
from kernfill.impute.conditional.features import CellFeatures
from kernfill.impute.conditional.kriging_stacking import KrigingStackingWeights
from kernfill.impute.conditional.masking import MaskingPlan
from kernfill.impute.conditional.prediction import HeldOutPrediction, StackedPrediction
from kernfill.impute.conditional.regressors import (
    REGRESSOR_CLASSES,
    BasePrediction,
    ColumnRegressor,
    TrainingExamples,
)
from kernfill.impute.conditional.regressors.neighbours import NeighbourRegressor
from kernfill.impute.conditional.stacking import StackingWeights
from kernfill.impute.conditional.tuning import TUNING
from kernfill.kernels.local_averages import KERNEL_PROFILES
from kernfill.tabular.encoding import CategoricalEncoder, ColumnEncoder, merge_rare_categories

# Bounds the fit time. Further rows get no features, and are used only as neighbours.
_MAX_EXAMPLES = 16_384
# An eighth of the observed cells is held out, clipped to this range and to their count.
_MIN_HELD_OUT, _MAX_HELD_OUT = 2048, 4096
# Bounds cells × levels, since each cell holds several probabilities per level.
_MAX_HELD_OUT_PROBABILITIES = 2**23
RELEVANCE_POWER = 0.4  # feature weight = mean squared slope ** this. Measured.
_MIN_PRUNING_CELLS = 768  # held-out cells required to drop a redundant regressor
_MIN_UNMASKED_FRACTION = 0.05  # keeps the weight of an always masked column positive


@dataclass(frozen=True)
class ColumnModel:
    column: int  # index within the block
    coder: ColumnEncoder
    limits: Range  # of base predictions, as z-scores or probabilities
    masking_plan: MaskingPlan | None  # the cells that were masked during training
    regressors: tuple[ColumnRegressor, ...]
    stacking: StackingWeights | KrigingStackingWeights
    error_model: ErrorModel | None = None  # only for a constrained numeric column

    @classmethod
    def fit(
        cls,
        training: BlockTrainingData,
        column: int,
        coder: ColumnEncoder,
        values: Floats,
        bounds: tuple[float, float],
        support: tuple[float, float] | None,
        masking_plan: MaskingPlan | None,
    ) -> tuple["ColumnModel", HeldOutPrediction]:
        """Fit a block's `column` to its `values`. Point estimates stay within `bounds`.

        Only a constrained column has a `support`, and gets an `error_model` for truncation.
        """
        examples = _build_examples(training, column, coder, values, masking_plan)
        lower, upper = 0.0, 1.0
        if not isinstance(coder, CategoricalEncoder):
            lower, upper = coder.standardise(np.array(bounds))[:, 0].tolist()
        fitted = (regressor_class.fit(examples) for regressor_class in REGRESSOR_CLASSES)
        regressors = tuple(filter(None, fitted))
        held_out_rows = slice(examples.held_out_count)
        features = examples.features.take(held_out_rows)
        base_predictions = _compute_base_predictions(
            regressors, features, (lower, upper), np.arange(examples.held_out_count)
        )
        means = _extract_means(base_predictions, coder)
        fit_arguments = (examples.targets[held_out_rows], features, examples.feature_weights)
        stacking: StackingWeights | KrigingStackingWeights
        if kriging_prediction := training.rows.kriging_predictions.get(column):
            stacking = KrigingStackingWeights.fit(means, *fit_arguments, kriging_prediction.run_ids)
        else:
            stacking = StackingWeights.fit(means, *fit_arguments)
            # Drop the k-NN regressor if redundant, unless it is needed to predict rare levels.
            has_rare_levels = isinstance(coder, CategoricalEncoder) and coder.has_merged_levels
            if examples.held_out_count >= _MIN_PRUNING_CELLS and not has_rare_levels:
                stacking = stacking.drop_if_redundant(KERNEL_PROFILES, means, *fit_arguments)
            if KERNEL_PROFILES[0] not in stacking.names:
                regressors = tuple(r for r in regressors if not isinstance(r, NeighbourRegressor))
                base_predictions = {name: base_predictions[name] for name in stacking.names}
        model = cls(column, coder, (lower, upper), masking_plan, regressors, stacking)
        prediction = model._stack_predictions(base_predictions, features)
        held_out = HeldOutPrediction(examples.values[held_out_rows], prediction)
        if support and not isinstance(coder, CategoricalEncoder):
            model = replace(model, error_model=ErrorModel.fit(coder, held_out, support))
        return model, held_out

    def predict(
        self, features: CellFeatures, example_indices: Indices | None = None
    ) -> StackedPrediction:
        """Predict the column. For training rows, pass `example_indices`, with -1 for none."""
        base = _compute_base_predictions(self.regressors, features, self.limits, example_indices)
        return self._stack_predictions(base, features)

    def _stack_predictions(
        self, base_predictions: Mapping[str, BasePrediction], features: CellFeatures
    ) -> StackedPrediction:
        coder = self.coder
        ood_scores = self.stacking.compute_ood_scores(features)
        variance = ood_scores * self.stacking.get_extrapolation_variance(features)
        means = _extract_means(base_predictions, coder)
        values = self.stacking.combine_predictions(means, features, ood_scores)
        if isinstance(coder, CategoricalEncoder):
            if coder.has_merged_levels:
                values = _split_merged_class(values, base_predictions, coder)
            values += 1e-9
            values = values / values.sum(axis=1, keepdims=True)
        else:
            values = coder.centre + coder.scale * values
        return StackedPrediction(values, base_predictions, features, ood_scores, variance)


def select_held_out_rows(observed_rows: Indices, coder: ColumnEncoder) -> Indices:
    """Return the prefix of a column's `observed_rows` that is predicted as if missing."""
    count = min(max(len(observed_rows) // 8, _MIN_HELD_OUT), _MAX_HELD_OUT)
    output_count = len(coder.level_frequencies) if isinstance(coder, CategoricalEncoder) else 1
    return observed_rows[: min(count, _MAX_HELD_OUT_PROBABILITIES // output_count)]


def _split_merged_class(
    stacked: Floats, base_predictions: Mapping[str, BasePrediction], coder: CategoricalEncoder
) -> Floats:
    """Split the last class of `stacked` among the rare levels, by per-level base predictions."""
    rare_levels = slice(coder.width, None)
    means = [base.mean for base in base_predictions.values()]
    rare_means = [mean[:, rare_levels] for mean in means if mean.shape[1] > coder.class_count]
    prior = TUNING.rare_level_prior * coder.level_frequencies[rare_levels]
    probabilities = np.mean(rare_means, axis=0) + prior + 1e-9
    probabilities *= stacked[:, rare_levels] / probabilities.sum(axis=1, keepdims=True)
    return np.hstack([stacked[:, : coder.width], probabilities])


def _build_examples(
    training: BlockTrainingData,
    column: int,
    coder: ColumnEncoder,
    values: Floats,
    masking_plan: MaskingPlan | None,
) -> TrainingExamples:
    rows = np.flatnonzero(~np.isnan(values))
    values = values[rows]
    starts = training.rows.starts
    coordinate_slice = slice(*starts[column : column + 2])
    if isinstance(coder, CategoricalEncoder):
        classes = np.minimum(values[:_MAX_EXAMPLES], coder.class_count - 1).astype(np.intp)
        Y = np.eye(coder.class_count, dtype=np.float32)[classes]
    else:
        Y = coder.standardise(values[:_MAX_EXAMPLES]).astype(np.float32)
    feature_weights = training.relevance[column] ** RELEVANCE_POWER
    if masking_plan:
        features = training.compute_features(column, rows, masking_plan.build_mask(len(rows)))
        mixture_means = features.points[:, coordinate_slice].copy()
        features = features.take(slice(len(Y)))
        # A masked cell's prediction adds no information to its row.
        unmasked_fractions = 1 - masking_plan.patterns.mean(axis=0)
        feature_weights *= np.maximum(unmasked_fractions, _MIN_UNMASKED_FRACTION)
    else:
        mixture_means = training.mixture_moments.mean[rows, coordinate_slice]
        features = training.compute_features(column, rows[: len(Y)])
    held_out_count = len(select_held_out_rows(rows, coder))
    return TrainingExamples(
        column,
        starts,
        coder,
        rows,
        values,
        mixture_means,
        features,
        Y,
        held_out_count,
        feature_weights,
        training.points,
        None if training.batches is None else training.batches[rows],
    )


def _compute_base_predictions(
    regressors: tuple[ColumnRegressor, ...],
    features: CellFeatures,
    limits: tuple[float, float],
    example_indices: Indices | None,
) -> dict[str, BasePrediction]:
    return {
        name: BasePrediction(np.minimum(np.maximum(mean, limits[0]), limits[1]), variance)
        for regressor in regressors
        for name, (mean, variance) in regressor.predict(features, example_indices).items()
    }


def _extract_means(
    base_predictions: Mapping[str, BasePrediction], coder: ColumnEncoder
) -> dict[str, Floats]:
    output_count = coder.class_count if isinstance(coder, CategoricalEncoder) else 1
    return {
        name: merge_rare_categories(prediction.mean, output_count)
        for name, prediction in base_predictions.items()
    }
