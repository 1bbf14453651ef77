"""The candidate methods of `compare`."""

from collections.abc import Mapping
from typing import Any

from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import ColumnTransformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.pipeline import make_pipeline

from kernfill.diagnostics.panel_index import PanelIndex
from kernfill.evaluation.baselines import BoostingImputer, build_baselines
from kernfill.impute.kernel_imputer import KernelImputer
from kernfill.impute.mixture.imputer import MixtureKernelImputer
from kernfill.impute.mixture.smoother import KERNEL_NAMES
from kernfill.svm.classifier import SVC
from kernfill.svm.regressor import SVR
from kernfill.tabular.estimator import TableEstimator
from kernfill.tabular.parameter_checks import check_choice

try:
    from sklearn.impute import IterativeImputer
except ImportError:  # Before scikit-learn 1.10 it must be enabled. Since then, that warns.
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

_DEFAULT_MIXTURE_KERNELS = ("spherical+rbf", "poly+rbf", "spherical+poly")
_REQUIRED_KEYS = {"interpolation": "time", "group means": "group"}


def _build_default_imputers() -> dict[str, Any]:
    """Return the default imputers by name."""
    return {
        "kernfill": KernelImputer(),
        "mean or mode": SimpleImputer(keep_empty_features=True),
        **{name: MixtureKernelImputer(name) for name in _DEFAULT_MIXTURE_KERNELS},
        "KNNImputer": KNNImputer(keep_empty_features=True),
        "IterativeImputer": IterativeImputer(random_state=0, keep_empty_features=True),
        "boosting": BoostingImputer(),
    }


def _build_default_models(is_classification: bool) -> dict[str, Any]:
    """Return the default models by name."""
    svm_class = SVC if is_classification else SVR
    boosting_class = (
        HistGradientBoostingClassifier if is_classification else HistGradientBoostingRegressor
    )
    default_imputers = _build_default_imputers()
    return {
        "kernfill": svm_class(),
        "extended RBF": svm_class("rbf"),
        **{
            f"{name}, SVM": make_pipeline(default_imputers[name], svm_class("rbf"))
            for name in ("mean or mode", "spherical+rbf", "KNNImputer", "IterativeImputer")
        },
        "boosting": boosting_class(random_state=0),
        "trivial": DummyClassifier() if is_classification else DummyRegressor(),
    }


def resolve_imputers(methods: Any, has_draws: bool, panel_index: PanelIndex) -> dict[str, Any]:
    """Resolve `methods` to imputers by name. A regressor imputes by chained equations."""
    registry = _build_default_imputers() | build_baselines(panel_index)
    if has_draws:
        registry["IterativeImputer"].set_params(sample_posterior=True)
    if methods is None:
        return registry
    registry = {name: MixtureKernelImputer(name) for name in KERNEL_NAMES} | registry

    def resolve_imputer(method: Any) -> Any:
        if isinstance(method, str):
            if method in _REQUIRED_KEYS and method not in registry:
                key = _REQUIRED_KEYS[method]
                raise ValueError(f"{method!r} needs a {key}. Name it with {key}= or --{key}.")
            check_choice("A method", method, list(registry))
            return registry[method]
        if is_regressor(method):
            return IterativeImputer(method, random_state=0, keep_empty_features=True)
        return method

    return {name: resolve_imputer(method) for name, method in _name_methods(methods).items()}


def resolve_models(methods: Any, is_classification: bool) -> dict[str, Any]:
    """Resolve `methods` to models by name. An imputer is followed by an SVM."""
    registry = _build_default_models(is_classification)
    if methods is None:
        return registry

    def resolve_model(method: Any) -> Any:
        if isinstance(method, str):
            check_choice("A method", method, list(registry))
            return registry[method]
        if is_classifier(method) or hasattr(method, "predict"):
            return method
        return make_pipeline(method, SVC("rbf") if is_classification else SVR("rbf"))

    return {name: resolve_model(method) for name, method in _name_methods(methods).items()}


def _name_methods(methods: Any) -> dict[str, Any]:
    """Validate one method, or a list or dict of them, and return them by unique name."""
    if isinstance(methods, str) or hasattr(methods, "fit"):
        methods = [methods]
    if isinstance(methods, Mapping):
        pairs = list(methods.items())
    else:
        pairs = [(_get_method_name(method), method) for method in methods]
    if not pairs:
        raise ValueError("methods is empty. Give at least one.")
    by_name: dict[str, Any] = {}
    for name, method in pairs:
        if not (isinstance(method, str) or hasattr(method, "fit")):
            raise ValueError(f"The method {name!r} has no fit(). Give an estimator or a name.")
        by_name[f"{name} ({len(by_name) + 1})" if name in by_name else str(name)] = method
    return by_name


def _get_method_name(method: Any) -> str:
    if isinstance(method, str):
        return method
    steps = [step for _, step in getattr(method, "steps", [("", method)])]
    return ", ".join(type(step).__name__ for step in steps)


def _get_first_step(method: Any) -> Any:
    while steps := getattr(method, "steps", None):
        method = steps[0][1]
    wrapped = getattr(method, "estimator", None) if hasattr(method, "cv") else None
    return method if wrapped is None else _get_first_step(wrapped)


def accepts_tables(method: Any) -> bool:
    """Return whether the first step of `method` accepts a table, not only a numeric matrix."""
    return isinstance(_get_first_step(method), TableEstimator | ColumnTransformer)


def clone_with_options(method: Any, options: Mapping[str, Any]) -> Any:
    """Clone `method`. If its first step is a `TableEstimator`, `options` replace its defaults."""
    method = clone(method)
    if isinstance(first_step := _get_first_step(method), TableEstimator):
        defaults = type(first_step)().get_params()
        for name in options.keys() & defaults.keys():
            value = getattr(first_step, name)
            if value is defaults[name] or (isinstance(value, str) and value == defaults[name]):
                first_step.set_params(**{name: options[name]})
    return method
