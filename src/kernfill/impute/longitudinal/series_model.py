"""The kriging models of all columns at all stages."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask, Positive
from kernfill.backend.threads import parallel_map
from kernfill.impute.conditional.kriging_prediction import KrigingPrediction
from kernfill.impute.conditional.tuning import TUNING
from kernfill.impute.longitudinal.group_means import compute_group_means, subtract_group_means
from kernfill.impute.longitudinal.kriging import (
    STAGE_COUNT,
    KrigingModel,
    PanelCompletion,
    PanelData,
    run_stage,
)
from kernfill.impute.longitudinal.time_features import (
    CrossSection,
    TimeBasis,
    interpolate_neighbours,
)
from kernfill.impute.longitudinal.timeline import MIN_GROUPS, Timeline
from kernfill.tabular.columns import Column
from kernfill.tabular.encoding import NumericEncoder, TableEncoder

_MIN_LOG_SCALE_RATIO = 3  # max / min of a positive column, above which a log scale is tried


@dataclass(frozen=True)
class LogScale:
    centre: float
    scale: Positive
    floor: Positive  # smaller values are clipped to it before the logarithm

    @classmethod
    def fit(cls, observed: Floats) -> "LogScale":
        logs = np.log(observed)
        return cls(float(logs.mean()), float(logs.std()), float(observed.min() / 2))

    def encode(self, column_values: Floats) -> Floats:
        logs = np.log(np.maximum(column_values, self.floor))
        return np.asarray((logs - self.centre) / self.scale)

    def invert_moments(
        self, mean: Floats, variance: Floats, coder: NumericEncoder
    ) -> KrigingPrediction:
        """Convert log-scale moments to the log-normal's mean and variance, in z-scores."""
        log_variance = np.minimum(self.scale**2 * variance, TUNING.max_log_variance)
        logs = self.centre + self.scale * mean.astype(float) + log_variance[:, None] / 2
        z = coder.compute_z_scores(np.exp(np.minimum(logs, 700)))
        z_variance = np.square(z[:, 0] + coder.centre / coder.scale) * np.expm1(log_variance)
        return KrigingPrediction.from_moments(z, z_variance)


@dataclass(frozen=True)
class SeriesModel:
    encoder: TableEncoder  # of all columns except the keys
    log_scales: dict[int, LogScale]  # by encoder column
    time_basis: TimeBasis
    uses_group_means: bool  # True if there are enough groups to regress on their means
    cross_section: CrossSection | None
    stages: tuple[tuple[KrigingModel, ...], ...]

    @classmethod
    def fit(
        cls,
        encoder: TableEncoder,
        columns: Sequence[Column],
        timeline: Timeline,
        values: Floats,
        has_dates: bool,
        constant_columns: Sequence[int],
    ) -> tuple["SeriesModel", PanelData, PanelCompletion]:
        """Fit all columns except `constant_columns`. Also return the inputs of the last stage."""
        uses_group_means = bool(timeline.groups[-1] + 1 >= MIN_GROUPS)
        unfitted = cls(encoder, {}, TimeBasis.fit(timeline, has_dates), uses_group_means, None, ())
        panel = unfitted.build_panel(timeline, values, np.ones(len(values), bool))
        log_scales = {}

        def fit_first_stage(column: int) -> KrigingModel:
            position = encoder.column_indices[column]
            coder = encoder.column_encoders[column]
            kriging, log_likelihood = KrigingModel.fit_first_stage(panel, column)
            if not (isinstance(coder, NumericEncoder) and _is_log_candidate(columns[position])):
                return kriging
            column_values = values[:, position]
            log_scale = LogScale.fit(column_values[~np.isnan(column_values)])
            log_Z = log_scale.encode(column_values)[:, None]
            log_panel = panel._replace(starts=np.arange(2), Z=log_Z)
            log_kriging, log_scale_likelihood = KrigingModel.fit_first_stage(log_panel, 0)
            # With the Jacobians, both are likelihoods of the original values.
            log_scale_likelihood = log_scale_likelihood - np.log(log_scale.scale) - log_scale.centre
            if log_scale_likelihood < log_likelihood - np.log(coder.scale):
                return kriging
            log_scales[column] = log_scale
            panel.Z[:, panel.get_slice(column)] = log_Z
            return replace(log_kriging, column=column)

        targets = [c for c, j in enumerate(encoder.column_indices) if j not in constant_columns]
        stages = [tuple(parallel_map(fit_first_stage, targets, "Fitting series"))]
        panel = unfitted.add_local_features(panel)
        cross_section = None
        if CrossSection.is_useful(timeline):
            panel, cross_section = add_cross_section(panel)
        completion = PanelCompletion.from_mean_imputation(panel.Z)
        for _ in range(STAGE_COUNT - 1):
            completion = run_stage(panel, completion, stages[-1])
            fit_stage = partial(KrigingModel.fit_next_stage, panel=panel, completion=completion)
            stages.append(tuple(parallel_map(fit_stage, stages[-1])))
        log_scales = dict(sorted(log_scales.items()))
        fitted = replace(
            unfitted, log_scales=log_scales, cross_section=cross_section, stages=tuple(stages)
        )
        return fitted, panel, completion

    def get_models(self, stage: int) -> dict[int, KrigingModel]:
        """Return the models of `stages[stage]`, by table column."""
        return {self.encoder.column_indices[model.column]: model for model in self.stages[stage]}

    def encode_column(self, column: int, column_values: Floats) -> Floats:
        if column in self.log_scales:
            return self.log_scales[column].encode(column_values)[:, None]
        return self.encoder.column_encoders[column].standardise(column_values)

    def encode_values(self, values: Floats) -> Floats:
        Z = np.empty((len(values), self.encoder.offsets[-1]), "f4", "F")
        starts = self.encoder.offsets
        for column, position in enumerate(self.encoder.column_indices):
            coordinate_slice = slice(*starts[column : column + 2])
            Z[:, coordinate_slice] = self.encode_column(column, values[:, position])
        return Z

    def compute_cross_section(self, timeline: Timeline, values: Floats) -> CrossSection:
        deviations = subtract_group_means(timeline.groups, self.encode_values(values))
        return CrossSection.from_deviations(timeline.times, deviations)

    def build_panel(
        self,
        timeline: Timeline,
        values: Floats,
        is_informative: Mask,
        other_groups: CrossSection | None = None,
    ) -> PanelData:
        """Build a panel. If `other_groups` is given, these rows' cross-section is added to it."""
        Z = self.encode_values(values)
        cross_section_means = None
        if self.cross_section:
            deviations = subtract_group_means(timeline.groups, Z, is_informative)
            cross_section = self.cross_section
            if other_groups:
                own_groups = CrossSection.from_deviations(timeline.times, deviations)
                cross_section = other_groups + own_groups
            cross_section_means = cross_section.compute_other_group_means(timeline, deviations)
        time_features = self.time_basis.build_features(timeline.times)
        panel = PanelData(
            timeline,
            self.encoder.offsets,
            Z,
            is_informative,
            time_features,
            self.time_basis.variances,
            cross_section_means,
        )
        return self.add_local_features(panel) if self.stages else panel

    def add_local_features(self, panel: PanelData) -> PanelData:
        features = []
        if self.uses_group_means:
            features.append(
                compute_group_means(panel.timeline.groups, panel.Z, panel.is_informative)
            )
        if self.time_basis.duration:
            features.append(interpolate_neighbours(panel.timeline, panel.Z, panel.is_informative))
        return panel._replace(local_features=tuple(features))

    def complete_panel(self, panel: PanelData, refit: bool = False) -> PanelCompletion:
        """Run all stages but the last, and return the completion that is the last stage's input."""
        completion = PanelCompletion.from_mean_imputation(panel.Z)
        for stage in self.stages[:-1]:
            models = _refit_stage(stage, panel, completion) if refit else stage
            completion = run_stage(panel, completion, models)
        return completion

    def predict_column(
        self, kriging: KrigingModel, panel: PanelData, completion: PanelCompletion, rows: Indices
    ) -> KrigingPrediction:
        """Predict `rows` of one column, in the coordinates of the density's single Gaussian."""
        mean, variance = (moment[rows] for moment in kriging.predict(panel, completion))
        if log_scale := self.log_scales.get(kriging.column):
            coder = self.encoder.column_encoders[kriging.column]
            assert isinstance(coder, NumericEncoder)
            return log_scale.invert_moments(mean, variance, coder)
        return KrigingPrediction.from_moments(mean, variance * mean.shape[1])

    def predict_columns(
        self, panel: PanelData, completion: PanelCompletion, rows: Indices, positions: Sequence[int]
    ) -> dict[int, KrigingPrediction]:
        """Predict `rows` of the table columns at `positions`. Only missing cells are valid."""
        models = {j: model for j, model in self.get_models(stage=-1).items() if j in positions}
        predict = partial(self.predict_column, panel=panel, completion=completion, rows=rows)
        return dict(zip(models, parallel_map(predict, list(models.values())), strict=True))


def _is_log_candidate(column: Column) -> bool:
    is_number = column.column_type in ("number", "integer")
    return is_number and 0 < _MIN_LOG_SCALE_RATIO * column.low < column.high


def _refit_stage(
    stage: Sequence[KrigingModel], panel: PanelData, completion: PanelCompletion
) -> list[KrigingModel]:
    return parallel_map(lambda kriging: kriging.refit_coefficients(panel, completion), stage)


def add_cross_section(panel: PanelData) -> tuple[PanelData, CrossSection]:
    """Return `panel` with `cross_section_means` from its own rows, and that cross-section."""
    deviations = subtract_group_means(panel.timeline.groups, panel.Z)
    cross_section = CrossSection.from_deviations(panel.timeline.times, deviations)
    means = cross_section.compute_other_group_means(panel.timeline, deviations)
    return panel._replace(cross_section_means=means), cross_section
