"""Invariants of kernels, and of the densities, forests and neighbour indices that models hold."""

import numpy as np

from kernfill.backend.donor_search import MAX_DONORS
from kernfill.density.column_blocks import ColumnBlock
from kernfill.density.ensemble import MixtureEnsemble
from kernfill.density.marginals import Marginal
from kernfill.kernels.base import Kernel, KernelFunction
from kernfill.kernels.conditional_rbf import ConditionalRBFFunction
from kernfill.kernels.extended_kernel import ExtendedKernelFunction
from kernfill.kernels.extended_polynomial import ExtendedPolynomialFunction
from kernfill.kernels.extended_rbf import ExtendedRBFFunction
from kernfill.kernels.learned_rbf import LearnedRBFFunction
from kernfill.kernels.neighbours import NeighbourSearch
from kernfill.kernels.nystroem import KernelFeatures
from kernfill.persistence.invariants.tabular import check_encoder_levels
from kernfill.persistence.serialisation import register_check, require_fields
from kernfill.solvers.boosting import BoostedForest
from kernfill.solvers.trees import MAX_BINS
from kernfill.tabular.schema import Schema

_MarginalFunction = ExtendedKernelFunction | ExtendedPolynomialFunction | ExtendedRBFFunction


def _check_starts(starts: np.ndarray) -> None:
    require_fields(starts=len(starts) > 1 and starts[0] == 0 and np.diff(starts) > 0)


@register_check(MixtureEnsemble)
def _check_ensemble(ensemble: MixtureEnsemble) -> None:
    _check_starts(ensemble.starts)
    shapes = {components.mean.shape for components in ensemble.all_mixtures}
    require_fields(folds=len(ensemble.fold_mixtures) > 0 and len(shapes) == 1)
    require_fields(starts=ensemble.starts[-1] == shapes.pop()[1])


@register_check(ColumnBlock)
def _check_column_block(block: ColumnBlock) -> None:
    _check_starts(block.starts)
    require_fields(coordinates=len(block.coordinates) == block.starts[-1])
    require_fields(owned=0 < block.target_count < len(block.starts))


@register_check(Marginal)
def _check_marginal(marginal: Marginal) -> None:
    require_fields(values=len(marginal.values) in (0, len(marginal.probabilities)))
    require_fields(values=np.diff(marginal.values) >= 0)
    require_fields(shares=np.isclose(marginal.probabilities.sum(), 1))


@register_check(NeighbourSearch)
def _check_neighbour_search(search: NeighbourSearch) -> None:
    donors, leaves, starts = search.donors, search.partition.leaves, search.donors.starts
    _check_starts(starts)
    require_fields(
        donors=donors.predictions.shape[1] == np.diff(starts)[donors.column],
        weights=len(search.weights) == len(starts) - 1,
        batches=search.exclusion_groups is None or len(search.exclusion_groups) == len(donors.rows),
        partition=search.partition.directions.shape == (len(leaves) - 1, starts[-1]),
    )
    require_fields(partition=0 < leaves.shape[1] <= MAX_DONORS and leaves < len(donors.rows))


@register_check(BoostedForest)
def _check_forest(forest: BoostedForest) -> None:
    require_fields(start=len(forest.base_score) == len(forest.trees))
    require_fields(edges=[len(edges) < MAX_BINS for edges in forest.bin_edges])
    input_count = len(forest.bin_edges)
    require_fields(trees=[(trees.splits[:, :, 0] < input_count).all() for trees in forest.trees])


@register_check(LearnedRBFFunction)
def _check_learned_function(function: LearnedRBFFunction) -> None:
    features = function.features
    input_count = len(features.scalar_coordinates) + len(features.raw_columns)
    input_count += len(features.cycles) + sum(e.effects.shape[1] for e in function.target_encodings)
    require_fields(forest=len(function.forest.bin_edges) == input_count)
    width = function.contrasts.shape[1] + len(function.selected_coordinates)
    require_fields(scales=len(function.scales) == width)


@register_check(ConditionalRBFFunction)
def _check_conditional_function(function: ConditionalRBFFunction) -> None:
    width = function.encoder.offsets[-1]
    target_coordinates = []
    for block, density in zip(function.blocks, function.densities, strict=True):
        require_fields(densities=np.array_equal(block.starts, density.starts))
        target_coordinates += block.coordinates[: block.starts[block.target_count]].tolist()
    require_fields(blocks=np.array_equal(sorted(target_coordinates), np.arange(width)))
    require_fields(weights=len(function.weights) == width + len(function.incomplete_columns))


@register_check(Kernel)
def _check_kernel(kernel: Kernel) -> None:
    _check_embedding(kernel.rows_, kernel.function_, kernel.schema_)


@register_check(KernelFeatures)
def _check_kernel_features(features: KernelFeatures) -> None:
    _check_embedding(features.landmarks_, features.function_, features.schema_)


def _check_embedding(rows: np.ndarray, function: KernelFunction, schema: Schema) -> None:
    """Embed an all-NaN row and a complete one. The stored `rows` must have the same width."""
    base = function.features.base if isinstance(function, LearnedRBFFunction) else function
    if isinstance(base, ConditionalRBFFunction):
        check_encoder_levels(base.encoder, schema)
    if isinstance(function, _MarginalFunction):
        for marginal in function.marginals:
            level_count = len(marginal.probabilities) if marginal.is_categorical else 0
            require_fields(
                marginals=len(schema.columns[marginal.column_index].levels) == level_count
            )
    if isinstance(function, ExtendedKernelFunction):
        require_fields(kernel=isinstance(function.kernel, str))
    else:
        require_fields(rows_=not np.isnan(rows).any())
    embedded = function.embed_rows(np.array([(np.nan, column.low) for column in schema.columns]).T)
    require_fields(rows_=rows.shape[1] == embedded.shape[1])
    require_fields(function_=~np.isnan(function.build_gram(embedded, embedded).to_matrix()))
