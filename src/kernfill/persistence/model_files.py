"""The public functions `save` and `load` for model files."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from kernfill.persistence.archive import (
    NOT_A_MODEL_MESSAGE,
    ModelFormatError,
    read_tree,
    write_archive,
)
from kernfill.persistence.migrations import migrate_tree
from kernfill.persistence.refit import ImputerToRefit, mark_for_refit
from kernfill.persistence.serialisation import from_tree, to_node
from kernfill.persistence.tree import to_json
from kernfill.tabular.estimator import TableEstimator


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write any kernfill estimator or kernel to one file.

    A fitted model contains training rows, but never identifiers, free text, ignored columns or the
    index. The values of a "code" column are stored only as salted hashes. A `KernelImputer` first
    fits the predictive distributions for its draws and intervals, so that the file stores those.

    On Linux and macOS the file has mode 600 (owner only). On Windows, and on a file system without
    permissions, anyone who can read its directory can read it.

    Parameters
    ----------
    model : estimator or kernel
        Fitted or unfitted. None of its parameters may be a Python function.
    path : str or path
        The write is atomic: an existing file is replaced only by a complete new one.

    Raises
    ------
    TypeError
        If `model` is not a kernfill estimator or kernel, or contains anything other than data.

    Examples
    --------
    >>> import kernfill as kf
    >>> kf.save(kf.KernelImputer().fit(kf.datasets.penguins()), "imputer.kf")
    """
    if not isinstance(model, TableEstimator):
        raise TypeError(f"save takes a kernfill estimator or kernel, not a {type(model).__name__}.")
    write_archive(*to_json(model, to_node), Path(path))


def load(path: str | os.PathLike[str]) -> Any:
    """Read a file that `save` wrote in this release or an earlier one. No stored code is executed.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    estimator or kernel
        The saved model, with `device="cpu"`.

    Raises
    ------
    ValueError
        If the file is damaged, modified, too large, of a newer format, or not a model file.

    Warns
    -----
    UserWarning
        If the file contains a `KernelImputer` whose algorithm or tuning constants have changed
        since it was saved. The imputer is refitted from its stored rows and parameters.

    Examples
    --------
    >>> import kernfill as kf
    >>> kf.save(kf.SVR(C=2), "svr.kf")
    >>> kf.load("svr.kf")
    SVR(C=2)
    """
    with open(path, "rb") as stream:
        try:
            with np.errstate(all="ignore"):  # The invariant checks detect overflow themselves.
                stored = from_tree(mark_for_refit(migrate_tree(*read_tree(stream))))
            model = stored.refit_imputer() if isinstance(stored, ImputerToRefit) else stored
            if not isinstance(model, TableEstimator):
                raise ModelFormatError(NOT_A_MODEL_MESSAGE)
        except ModelFormatError as error:
            raise ValueError(f"{path} {error}") from None
        except Exception as error:  # Corruption can raise almost any zipfile, JSON or NumPy error.
            reason = str(error) if type(error) is ValueError else f"{type(error).__name__}: {error}"
            raise ValueError(
                f"{path} is damaged ({reason[:120]}). Restore it or save it again."
            ) from error
    if model is not stored:
        warnings.warn(
            f"{path} contains an imputer from an earlier kernfill, whose algorithm has changed. It "
            f"was refitted from its {model.rows_held_:,} stored rows with the same parameters, so "
            "its imputed values and report differ slightly. Save it again to avoid the refit.",
            stacklevel=2,
        )
    return model
