"""Prepare a `KernelImputer` for `save`."""

from dataclasses import replace

from kernfill.impute.conditional.independent_model import IndependentModel
from kernfill.impute.kernel_imputer import KernelImputer
from kernfill.persistence.serialisation import before_save


@before_save(KernelImputer)
def _calibrate_imputer(imputer: KernelImputer) -> KernelImputer:
    """Fit all lazy distributions, so that a loaded imputer does not fit them with newer code."""
    if hasattr(imputer, "state_"):
        model = imputer.state_.model
        with imputer._use_compute_resources():
            model.independent.calibrate_all()
            if model.dependence and model.dependence.group_model:
                model.dependence.group_model.model.calibrate_all()
    return imputer


@before_save(IndependentModel)
def _sort_distributions(model: IndependentModel) -> IndependentModel:
    """Sort `model.distributions` by key, since threads insert them in arbitrary order."""
    return replace(model, distributions=dict(sorted(model.distributions.items())))
