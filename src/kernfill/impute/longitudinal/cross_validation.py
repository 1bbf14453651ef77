"""Kriging predictions of held-out cells, which are masked in runs like the real missing runs."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from kernfill.backend.arrays import Indices, Mask
from kernfill.backend.threads import parallel_map
from kernfill.impute.conditional.kriging_prediction import KrigingPrediction
from kernfill.impute.longitudinal.kriging import PanelData
from kernfill.impute.longitudinal.series_model import SeriesModel, add_cross_section
from kernfill.impute.longitudinal.timeline import Timeline

_MAX_MASKED_FRACTION = 0.2  # of a column per pass. Smaller values take longer. Not tuned.
_MIN_JACCARD_INDEX = 0.5  # of two columns' missing rows, above which they are masked together


def krige_held_out_cells(
    series_model: SeriesModel,
    panel: PanelData,
    held_out: Mapping[int, Indices],
    rng: np.random.Generator,
) -> dict[int, KrigingPrediction]:
    """Predict each column's `held_out` rows, refitting the coefficients in each masking pass."""
    models = {j: model for j, model in series_model.get_models(stage=-1).items() if j in held_out}
    missing = {j: np.isnan(panel.Z[:, panel.starts[model.column]]) for j, model in models.items()}
    pass_indices, run_ids, pass_count = _plan_masking_passes(panel.timeline, missing, held_out, rng)
    predictions = {
        j: KrigingPrediction.create_placeholder(len(held_out[j]), model.coefficients.shape[1])
        for j, model in models.items()
    }

    def run_pass(pass_index: int) -> None:
        masked = panel._replace(Z=panel.Z.copy("F"))
        for j, model in models.items():
            masked.Z[pass_indices[j] == pass_index, panel.get_slice(model.column)] = np.nan
        if series_model.cross_section:
            masked, _ = add_cross_section(masked)
        masked = series_model.add_local_features(masked)
        completion = series_model.complete_panel(masked, refit=True)

        def predict_column(j: int) -> None:
            indices = np.flatnonzero(pass_indices[j][held_out[j]] == pass_index)
            model = models[j].refit_coefficients(masked, completion)
            prediction = series_model.predict_column(
                model, masked, completion, held_out[j][indices]
            )
            predictions[j].assign_rows(indices, prediction)

        parallel_map(predict_column, list(models), "Cross-validating series")

    for pass_index in range(pass_count):
        run_pass(pass_index)
    # Under dropout, a cell has successors only if its value let the series continue. Held-out
    # cells are then biased, so they count as one run, and the weights favour kriging.
    for j in models:
        if panel.timeline.is_dropout(missing[j]):
            run_ids[j] = np.zeros_like(run_ids[j])
    return {j: replace(prediction, run_ids=run_ids[j]) for j, prediction in predictions.items()}


def _plan_masking_passes(
    timeline: Timeline,
    missing: Mapping[int, Mask],
    held_out: Mapping[int, Indices],
    rng: np.random.Generator,
) -> tuple[dict[int, NDArray[np.int8]], dict[int, Indices], int]:
    """Return each cell's masking pass or -1, the held-out cells' run IDs, and the pass count."""
    run_ids: dict[int, Indices] = {}
    is_masked = {}
    reference_columns: list[int] = []
    for j, column_missing in missing.items():
        for k in reference_columns[-8:]:
            union_size = (column_missing | missing[k]).sum()
            if (column_missing & missing[k]).sum() > _MIN_JACCARD_INDEX * union_size:
                run_ids[j] = run_ids[k]
                break
        else:
            run_ids[j] = timeline.sample_run_ids([column_missing], rng) + rng.integers(60)
            reference_columns.append(j)
        is_masked[j] = np.isin(run_ids[j], run_ids[j][held_out[j]], kind="table")
    masked_fraction = max((mask.mean() for mask in is_masked.values()), default=0)
    pass_count = max(1, int(np.ceil(masked_fraction / _MAX_MASKED_FRACTION - 1e-9)))
    pass_indices = {
        j: np.where(is_masked[j], run_ids[j] % pass_count, -1).astype(np.int8) for j in run_ids
    }
    return pass_indices, {j: run_ids[j][held_out[j]] for j in run_ids}, pass_count
