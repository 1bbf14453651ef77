"""Invariants of the imputers' conditional, longitudinal and kernel smoother models."""

import numpy as np

from kernfill.impute.conditional.block_model import BlockModel
from kernfill.impute.conditional.calibration.categorical import CategoricalDistribution
from kernfill.impute.conditional.calibration.exponential_tilt import ExponentialTilt
from kernfill.impute.conditional.calibration.numeric import NumericDistribution
from kernfill.impute.conditional.column_model import ColumnModel
from kernfill.impute.conditional.independent_model import IndependentModel
from kernfill.impute.conditional.regressors.density import DensityRegressor
from kernfill.impute.conditional.regressors.level_effects import LevelEffectRegressor
from kernfill.impute.conditional.regressors.neighbours import NeighbourRegressor
from kernfill.impute.longitudinal.model import LongitudinalModel
from kernfill.impute.longitudinal.series_model import SeriesModel
from kernfill.impute.mixture.smoother import KERNEL_NAMES, KernelSmoother, list_kernel_parameters
from kernfill.impute.mixture.smoother_model import SmootherModel
from kernfill.persistence.serialisation import register_check, require_fields
from kernfill.persistence.validators import has_type
from kernfill.tabular.encoding import CategoricalEncoder, NumericEncoder


@register_check(BlockModel)
def _check_block_model(block: BlockModel) -> None:
    encoder, density, starts = block.encoder, block.density, block.encoder.offsets
    column_count = len(encoder.column_encoders)
    for ensemble in (density.mixtures, density.gaussians):
        require_fields(density=np.array_equal(ensemble.starts, starts))
    require_fields(density=len(density.variance_penalties) == column_count)
    require_fields(points=block.points.shape[1] == starts[-1] + column_count)
    for column_index, models in block.models.items():
        require_fields(models=len(models) == 1 + bool(models[-1].masking_plan))
        for model in models:
            masking_plan = model.masking_plan
            require_fields(
                column=encoder.column_indices[model.column] == column_index,
                coder=encoder.column_encoders[model.column] is model.coder,
                rehearsal=not masking_plan or len(masking_plan.observed_nll) == column_count,
                weights=model.stacking.weights.shape[1] == len(model.stacking.names),
                relevance=len(model.stacking.relevance) == column_count,
            )
            _check_regressors(model, block)


def _check_regressors(model: ColumnModel, block: BlockModel) -> None:
    encoder, starts = model.coder, block.encoder.offsets
    level_count = class_count = 1
    if isinstance(encoder, CategoricalEncoder):
        level_count, class_count = len(encoder.level_frequencies), encoder.class_count
    coordinate_range = tuple(starts[model.column : model.column + 2])

    def check_density(regressor: DensityRegressor) -> None:
        require_fields(coder=regressor.coder is encoder)
        require_fields(span=regressor.coordinate_range == coordinate_range)

    for regressor in model.regressors:
        match regressor:
            case DensityRegressor():
                check_density(regressor)
            case LevelEffectRegressor(density, effects, influence):
                check_density(density)
                for array in (influence, *effects.tables):
                    require_fields(effects=array.shape[1] == class_count)
            case NeighbourRegressor(points, search, output_count):
                require_fields(points=points is block.points, outputs=output_count == level_count)
                require_fields(starts=np.array_equal(search.donors.starts, starts))
                require_fields(rows=search.donors.rows < len(points))
                require_fields(slots=search.donors.output_indices < output_count)
            case _:
                require_fields(predictors=False)


@register_check(NumericDistribution)
def _check_numeric_distribution(distribution: NumericDistribution) -> None:
    tilt = distribution.tilt
    require_fields(tilt=tilt.interaction_features < len(distribution.bootstrap.kernel.scales))
    uniform_tilt = ExponentialTilt.create_uniform(tilt.interaction_features)
    require_fields(tilt=len(tilt.coefficients) == len(uniform_tilt.coefficients))


@register_check(IndependentModel)
def _check_independent_model(model: IndependentModel) -> None:
    require_fields(distributions=model.distributions.keys() == set(model.list_keys()))
    require_fields(supports=model.supports.keys() >= model.table_model.block_indices.keys())
    for (column, index, _), distribution in model.distributions.items():
        block = model.table_model.get_block(column)
        encoder = block.models[column][index].coder
        if isinstance(distribution, CategoricalDistribution):
            class_count = encoder.class_count if isinstance(encoder, CategoricalEncoder) else None
            require_fields(distributions=distribution.class_count == class_count)
        else:
            require_fields(distributions=not isinstance(encoder, CategoricalEncoder))
        width = len(distribution.bootstrap.kernel.scales)
        require_fields(distributions=width == block.encoder.offsets[-1])


@register_check(SeriesModel)
def _check_series_model(model: SeriesModel) -> None:
    starts, cross_section = model.encoder.offsets, model.cross_section
    require_fields(cross_section=not cross_section or cross_section.sums.shape[1] == starts[-1])
    log_encoders = [model.encoder.column_encoders[column] for column in model.log_scales]
    require_fields(logs=[isinstance(encoder, NumericEncoder) for encoder in log_encoders])
    stage_columns = {tuple(kriging.column for kriging in stage) for stage in model.stages}
    require_fields(stages=len(stage_columns) == 1)
    regressor_set_count = 1 + model.uses_group_means + bool(model.time_basis.duration)
    for kriging in (kriging for stage in model.stages for kriging in stage):
        width = np.diff(starts)[kriging.column]
        regressor_count = (
            regressor_set_count * len(kriging.regressor_indices)
            + kriging.uses_cross_section * width
            + model.time_basis.term_count
        )
        require_fields(
            coefficients=kriging.coefficients.shape == (regressor_count, width),
            partners=kriging.regressor_indices < starts[-1],
            process=np.abs(kriging.process_parameters) < 20,
            cross_section=bool(cross_section) or not kriging.uses_cross_section,
        )


@register_check(LongitudinalModel)
def _check_longitudinal_model(model: LongitudinalModel) -> None:
    columns, encoder = model.group_level_columns, model.series_model.encoder
    require_fields(traits=set(columns) <= set(encoder.column_indices))
    if group_model := model.group_model:
        width = group_model.model.table_model.rows.values.shape[1]
        require_fields(traits=group_model.positions == columns)
        require_fields(group_model=group_model.mean_coordinates < encoder.offsets[-1])
        require_fields(group_model=width == len(columns) + len(group_model.mean_coordinates))


@register_check(KernelSmoother)
def _check_smoother(smoother: KernelSmoother) -> None:
    parameters, level_counts = smoother.parameters, smoother.level_counts
    require_fields(kernel=isinstance(smoother.kernel, str) and smoother.kernel in KERNEL_NAMES)
    require_fields(ordered=len(smoother.is_ordinal) == len(level_counts))
    require_fields(fallback=len(smoother.fallback) == max(level_counts[smoother.column], 1))
    require_fields(n_neighbors=has_type(parameters["n_neighbors"], int))
    for name in parameters.keys() - {"n_neighbors"}:
        require_fields(settings=name in list_kernel_parameters(smoother.kernel, has_discrete=True))
        require_fields(settings=name in ("sigma", "lam") or has_type(parameters[name], float))
        values = np.broadcast_to(np.array(parameters[name], float), len(level_counts))
        in_range = (values >= 0) & (values <= 1) if name in ("lam", "rho") else values > 0
        require_fields(settings=in_range)


@register_check(SmootherModel)
def _check_smoother_model(model: SmootherModel) -> None:
    level_counts = tuple(len(model.schema.columns[j].levels) for j in model.schema.used_indices)
    require_fields(points=model.points.shape[1] == len(level_counts), spans=model.scales > 0)
    require_fields(missing=~model.missing.all(axis=0))
    require_fields(smoothers=list(model.smoothers) == list(range(len(level_counts))))
    for k, smoother in model.smoothers.items():
        require_fields(smoothers=smoother.column == k and smoother.level_counts == level_counts)
        if level_counts[k]:
            require_fields(points=np.isin(model.points[:, k], range(level_counts[k])))
    for k, targets in model.donor_targets.items():
        require_fields(lent=targets.shape[1] == max(level_counts[k], 1))
    for k, residuals in model.residuals.items():
        require_fields(residuals=len(residuals) > 0 and not level_counts[k])
