"""Convert between objects and trees of nodes. A class's annotations define its stored fields."""

import inspect
import pkgutil
from collections.abc import Callable
from functools import cache, partial
from typing import Annotated, Any, NamedTuple, get_args, get_origin, get_type_hints

import numpy as np

from kernfill.backend.arrays import MAY_BE_UNSET
from kernfill.io.column_format import ColumnFormat
from kernfill.persistence.field_names import STORED_NAMES
from kernfill.persistence.tags import CLASS_PATHS
from kernfill.persistence.tree import Node, map_nodes
from kernfill.persistence.validators import Validator, has_type, is_all_true, make_validator
from kernfill.tabular.estimator import TableEstimator
from kernfill.tabular.schema import Schema

Fields = dict[str, Any]
Hook = Callable[[Any], Any]

_TAGS_BY_CLASS_PATH = {f"kernfill.{path}": tag for tag, path in CLASS_PATHS.items()}
_CHECKS: dict[type, Hook] = {}
_BEFORE_SAVE_HOOKS: dict[type, Hook] = {}
_AFTER_LOAD_HOOKS: dict[type, Hook] = {}
# `tabular` is a lower layer than `io`, so `TableEstimator` cannot import `ColumnFormat` itself.
ESTIMATOR_ANNOTATIONS: Fields = {
    "schema_": Schema,
    "n_features_in_": int,
    "feature_names_in_": Annotated[np.ndarray, MAY_BE_UNSET],
    "spellings_": Annotated[dict[str, ColumnFormat], MAY_BE_UNSET],
    "identifiers_": Annotated[tuple[str, ...], MAY_BE_UNSET],
}


def _register_hook(hooks: dict[type, Hook], cls: type) -> Callable[[Hook], Hook]:
    return lambda hook: hooks.setdefault(cls, hook)


# Decorators that take a class. A check runs on each loaded instance, after the checks of its fields
# and of its base classes. The other two hooks return the object that replaces the instance.
register_check = partial(_register_hook, _CHECKS)
before_save = partial(_register_hook, _BEFORE_SAVE_HOOKS)
after_load = partial(_register_hook, _AFTER_LOAD_HOOKS)


class FieldError(ValueError):
    """An invalid field. The message starts with the field's name."""


def require_fields(**conditions: Any) -> None:
    """Raise `FieldError` unless all elements of each condition are true.

    Each keyword is the stored name of the field that its condition tests.
    """
    for name, condition in conditions.items():
        if not is_all_true(condition):
            raise FieldError(f"{name} is inconsistent with the rest of the model")


class StoredField(NamedTuple):
    attribute: str
    is_valid: Validator
    is_tuple: bool
    is_required: bool


def _get_tag(cls: type) -> str:
    """Return the tag of `cls`, or "" if it has none."""
    return _TAGS_BY_CLASS_PATH.get(f"{cls.__module__}:{cls.__qualname__}", "")


@cache
def get_stored_fields(cls: Any) -> dict[str, StoredField]:
    """Return the fields of a dataclass or named tuple, or an estimator's fitted attributes.

    The keys are the names in a model file.
    """
    annotations = get_type_hints(cls, include_extras=True)
    if issubclass(cls, TableEstimator):
        annotations = ESTIMATOR_ANNOTATIONS | annotations
        is_required = {
            name: MAY_BE_UNSET not in get_args(annotation)
            for name, annotation in annotations.items()
            if name.endswith("_")
        }
    else:  # The constructor supplies defaults, and raises if a required field is absent.
        is_required = dict.fromkeys(inspect.signature(cls).parameters, False)
    stored_names = STORED_NAMES.get(_get_tag(cls), {})
    return {
        stored_names.get(name, name): StoredField(
            name,
            make_validator(annotations[name]),
            get_origin(annotations[name]) is tuple,
            required,
        )
        for name, required in is_required.items()
    }


def validate_fields(cls: type, fields: Fields) -> Fields:
    """Raise `FieldError` for an invalid field. Return `fields`, with lists as annotated tuples."""
    stored_fields = get_stored_fields(cls)
    if unknown_names := fields.keys() - stored_fields.keys():
        raise FieldError(f"{min(unknown_names)} is not a known field")
    axis_sizes, validated = dict[str, int](), {}
    for name, field in stored_fields.items():
        try:
            if name in fields:
                if not field.is_valid(value := fields[name], axis_sizes):
                    raise ValueError(f"has an invalid value of type {type(value).__name__}")
                validated[name] = tuple(value) if field.is_tuple else value
            elif field.is_required:
                raise ValueError("is absent")
        except ValueError as error:
            raise FieldError(f"{name} {error}") from None
    return validated


def to_node(instance: Any) -> Node | None:
    """Return the tag and fields of `instance`, or None if its class has no tag.

    An estimator's node also has its `parameters`, and all its other attributes as `extras`.
    """
    if hook := _BEFORE_SAVE_HOOKS.get(type(instance)):
        instance = hook(instance)
    cls: Any = type(instance)
    if not (tag := _get_tag(cls)):
        return None
    stored_fields = get_stored_fields(cls)
    fields = {
        name: getattr(instance, field.attribute)
        for name, field in stored_fields.items()
        if hasattr(instance, field.attribute)
    }
    if not isinstance(instance, TableEstimator):
        return Node(tag, validate_fields(cls, fields))  # Reject what `load` would reject.
    parameters = instance.get_params(deep=False)
    extra_names = vars(instance).keys() - parameters.keys() - stored_fields.keys()
    extras = {name: getattr(instance, name) for name in sorted(extra_names)}
    fitted = validate_fields(cls, fields) if hasattr(instance, "n_features_in_") else {}
    return Node(tag, {"parameters": parameters, "extras": extras, **fitted})


def _build_estimator(cls: type, /, parameters: Fields, extras: Fields, **fitted: Any) -> Any:
    estimator = cls(**parameters | {"device": "cpu"})  # The fitted device may be unavailable.
    stored_fields = get_stored_fields(cls)
    require_fields(extras=not any(n in stored_fields or hasattr(estimator, n) for n in extras))
    require_fields(extras=has_type(extras.get("_sklearn_output_config", {}), dict[str, str]))
    vars(estimator).update(extras)
    if fitted:
        vars(estimator).update(validate_fields(cls, fitted))
        _run_checks(estimator)
    return estimator


def _run_checks(instance: Any) -> None:
    for cls in reversed(type(instance).__mro__):
        if cls in _CHECKS:
            _CHECKS[cls](instance)


@cache
def resolve_class(tag: str) -> type:
    return pkgutil.resolve_name(f"kernfill.{CLASS_PATHS[tag]}")


def _build_object(node: Node) -> Any:
    cls: Any = resolve_class(node.tag)
    try:
        if issubclass(cls, TableEstimator):
            return _build_estimator(cls, **node.fields)
        fields, stored_fields = validate_fields(cls, node.fields), get_stored_fields(cls)
        instance = cls(**{stored_fields[name].attribute: value for name, value in fields.items()})
        _run_checks(instance)
        return _AFTER_LOAD_HOOKS[cls](instance) if cls in _AFTER_LOAD_HOOKS else instance
    except FieldError as error:
        raise ValueError(f"{node.tag}.{error}") from None


def from_tree(tree: Node) -> Any:
    """Build and check the objects of a tree of the current format."""
    return map_nodes(tree, _build_object)
