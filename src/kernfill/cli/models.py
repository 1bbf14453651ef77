"""Saving and loading of model files. Import it only on demand: it imports most estimators."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

from kernfill.cli.options import HardwareOptions
from kernfill.cli.terminal import format_count, print_message
from kernfill.io.reading.table_file import TableFile
from kernfill.persistence.model_files import load, save
from kernfill.tabular.atomic_files import is_private
from kernfill.tabular.estimator import TableEstimator, copy_with_formats, list_required_columns

Model = TypeVar("Model", bound=TableEstimator)


def save_model(
    model: TableEstimator,
    table: TableFile,
    path: Path,
    stored_row_count: int,
    identifiers: Sequence[str] = (),
) -> None:
    """Save `model` with the formats of its required columns only."""
    formats = table.get_storable_formats(list_required_columns(model))
    save(copy_with_formats(model, formats, identifiers), path)
    stored_rows = format_count(stored_row_count, "row")
    note = "only you can read it" if is_private(path) else "keep it where others cannot read it"
    print_message(f"Saved {path}. It holds {stored_rows} of the table, so {note}.")


def load_model(
    path: Path, model_class: type[Model], expected_description: str, hardware: HardwareOptions
) -> Model:
    """Load a fitted instance of `model_class`, and set its `n_jobs` and `device`."""
    model = load(path)
    if not isinstance(model, model_class) or not hasattr(model, "schema_"):
        raise ValueError(
            f"{path} holds a {type(model).__name__}, not {expected_description}. "
            "Name another model."
        )
    if not model.schema_.has_names:
        raise ValueError(f"{path} was fitted on an array, without column names. Fit it on a frame.")
    return model.set_params(**asdict(hardware))
