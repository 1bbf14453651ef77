"""The model of independent rows: column models, and their calibrated distributions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from kernfill.backend.arrays import Indices, Range
from kernfill.backend.threads import parallel_map
from kernfill.impute.conditional.block_model import BlockModel
from kernfill.impute.conditional.calibration.base import ColumnCalibration
from kernfill.impute.conditional.calibration.bootstrap import KERNEL_FEATURE_COUNT
from kernfill.impute.conditional.calibration.categorical import CategoricalDistribution
from kernfill.impute.conditional.calibration.exponential_tilt import INTERACTION_FEATURE_COUNT
from kernfill.impute.conditional.calibration.numeric import NumericDistribution
from kernfill.impute.conditional.column_model import select_held_out_rows
from kernfill.impute.conditional.features import CellFeatures
from kernfill.impute.conditional.masking import generate_ood_patterns
from kernfill.impute.conditional.prediction import HeldOutPrediction
from kernfill.impute.conditional.table_model import TableModel
from kernfill.solvers.ridge import LaplaceFeatures
from kernfill.tabular.encoding import CategoricalEncoder

# (column index in the table, index of its model, whether for out-of-distribution rows)
DistributionKey = tuple[int, int, bool]

_MAX_OOD_CELLS = 1024


@dataclass(frozen=True)
class IndependentModel:
    """A `TableModel` with two lazily fitted predictive distributions per column model.

    One is calibrated on the ordinary held-out cells. The other, for out-of-distribution rows, is
    calibrated on held-out cells with between one and all of the row's columns masked.
    `distributions` caches both.
    """

    table_model: TableModel
    supports: Mapping[int, Range]  # the range of draws, by column
    distributions: dict[DistributionKey, NumericDistribution | CategoricalDistribution] = field(
        default_factory=dict
    )

    def get_distribution(self, key: DistributionKey) -> ColumnCalibration:
        """Return the distribution for `key`, fitted if needed. Thread-safe after `calibrate`."""
        return self.distributions.get(key) or self._fit_ood_distribution(key)

    def calibrate(self, positions: Iterable[int]) -> None:
        """Fit the in-distribution calibrations at `positions`, in one density pass per block."""
        uncalibrated = {j for j in positions if (j, 0, False) not in self.distributions}

        def calibrate_block(block: BlockModel) -> None:
            rows = {j: self._get_held_out_rows(j) for j in block.models if j in uncalibrated}
            row_count = max(indices[-1] for indices in rows.values()) + 1
            training = block.build_training_data(self.table_model.rows.take_first(row_count))

            def fit_key(key: DistributionKey) -> None:
                position, model_index, _ = key
                model = block.models[position][model_index]
                plan = model.masking_plan
                hidden_mask = plan.build_mask(len(rows[position])) if plan else None
                features = training.compute_features(model.column, rows[position], hidden_mask)
                self._fit_distribution(key, block, rows[position], features)

            keys = [(j, index, False) for j in rows for index in range(len(block.models[j]))]
            parallel_map(fit_key, keys, "Calibrating columns")

        blocks = [block for block in self.table_model.blocks if uncalibrated & block.models.keys()]
        parallel_map(calibrate_block, blocks, "Calibrating columns")

    def list_keys(self) -> list[DistributionKey]:
        """List the keys of all distributions that a missing value can require."""
        kriging_columns = self.table_model.rows.kriging_predictions
        return [
            (position, index, is_ood)
            for block in self.table_model.blocks
            for position, models in block.models.items()
            for index in range(len(models))
            for is_ood in (False, True)
            if not (is_ood and position in kriging_columns)
        ]

    def calibrate_all(self) -> None:
        """Fit every distribution that is not cached yet."""
        self.calibrate(key[0] for key in self.list_keys())
        remaining_keys = [key for key in self.list_keys() if key not in self.distributions]
        parallel_map(self._fit_ood_distribution, remaining_keys, "Calibrating columns")

    def _get_held_out_rows(self, position: int) -> Indices:
        rows = self.table_model.rows.find_observed_rows(position)
        coder = self.table_model.get_block(position).models[position][0].coder
        return select_held_out_rows(rows, coder)

    def _fit_ood_distribution(self, key: DistributionKey) -> ColumnCalibration:
        position, model_index, _ = key
        block = self.table_model.get_block(position)
        model = block.models[position][model_index]
        rows = self._get_held_out_rows(position)[:_MAX_OOD_CELLS]
        relevance = model.stacking.relevance.copy()
        relevance[model.column] = 0
        hidden_mask = generate_ood_patterns(relevance, len(rows))
        if model.masking_plan:
            hidden_mask |= model.masking_plan.build_mask(len(rows))
        leading_rows = self.table_model.rows.take_first(rows[-1] + 1)
        features = block.density.compute_masked_features(
            leading_rows.encode(block.encoder), leading_rows.folds, model.column, rows, hidden_mask
        )
        return self._fit_distribution(key, block, rows, features)

    def _fit_distribution(
        self, key: DistributionKey, block: BlockModel, rows: Indices, features: CellFeatures
    ) -> ColumnCalibration:
        position, model_index, _ = key
        model = block.models[position][model_index]
        values = self.table_model.rows.values[:, position]
        held_out = HeldOutPrediction(values[rows], model.predict(features, np.arange(len(rows))))
        starts = block.encoder.offsets
        X = features.points[:, : starts[-1]]
        weights = np.repeat(model.stacking.relevance, np.diff(starts))
        kernel = LaplaceFeatures.fit(X, weights, KERNEL_FEATURE_COUNT)
        observed_values = values[~np.isnan(values)]
        if isinstance(model.coder, CategoricalEncoder):
            categorical = CategoricalDistribution.fit(
                model.coder, kernel, held_out, observed_values
            )
            return self.distributions.setdefault(key, categorical)
        ranked_coordinates = np.argsort(-weights * X.std(axis=0), kind="stable")
        ranked_coordinates = ranked_coordinates[ranked_coordinates != starts[model.column]]
        numeric = NumericDistribution.fit(
            model.coder,
            kernel,
            held_out,
            observed_values,
            model.limits,
            self.supports[position],
            ranked_coordinates[:INTERACTION_FEATURE_COUNT],
            model.stacking.shrinkage,
        )
        return self.distributions.setdefault(key, numeric)
