"""Migrate the tree of an earlier format to the current format, one version at a time.

A migration is a pure function of a node whose children are already migrated. It uses only tags and
stored names, and imports no model class or constant, so that other code cannot change its result.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernfill.persistence.archive import FORMAT_VERSION
from kernfill.persistence.tree import Node, map_nodes

# Format 1 identifies nodes by class name.
_ESTIMATOR_TAGS = {
    "KernelImputer": "kernel-imputer",
    "MixtureKernelImputer": "mixture-imputer",
    "SVC": "svc",
    "SVR": "svr",
    "ConditionalRBF": "conditional-rbf",
    "ExtendedRBF": "extended-rbf",
    "ExtendedPolynomial": "extended-polynomial",
    "ExtendedKernel": "extended-kernel",
    "KernelFeatures": "kernel-features",
}
_COMPONENT_TAGS = {
    "Schema": "schema",
    "Column": "column",
    "Spelling": "spelling",
    "ResultTable": "result-table",
    "Encoder": "encoder",
    "LevelCoder": "level-coder",
    "NumberCoder": "number-coder",
    "Components": "gaussian-mixtures",
    "Ensemble": "mixture-ensemble",
    "Panel": "column-block",
    "Marginal": "marginal",
    "Smoother": "smoother",
    "Machine": "dual-solution",
    "Calibration": "calibration",
    "ConditionalForm": "fitted-conditional-rbf",
    "ExtendedRBFForm": "fitted-extended-rbf",
    "PolynomialForm": "fitted-extended-polynomial",
    "SampledForm": "fitted-extended-kernel",
}
_FORMAT_1_PARAMETERS = """
    C add_indicator bandwidth bounds bump categorical class_weight coef0 degree device draws epsilon
    gamma gap_weight ignore kernel kernel_params lam leave max_iter method mismatch n_components
    n_jobs n_neighbors normalize numeric ordinal radius random_state ranks relevance residuals rho
    scale shape sigma standardize tol variant
"""
_FORMAT_1_ATTRIBUTES = """
    C bounds calibration class_weight classes conditions dual_coef feature_names_in fit_status form
    gamma group indicated intercept kernel landmarks lent machine missing model n_features_in n_iter
    n_support origins points report residuals rows rows_held schema search settings shape_fit
    smoothers spans spellings stop_reason support support_rows target_scale tolerances whitening
"""


def _migrate_format_1(node: Node) -> Node:
    if node.tag in _ESTIMATOR_TAGS:
        return _migrate_format_1_estimator(_ESTIMATOR_TAGS[node.tag], dict(node.fields))
    if node.tag == "Components":
        return Node(_COMPONENT_TAGS[node.tag], _remove_lane_axis(node.fields))
    if node.tag == "Calibration":
        return Node(_COMPONENT_TAGS[node.tag], node.fields | {"least_logit": 0.01})
    # A class without a tag belongs to the format 1 imputer's algorithm, and the refit discards it.
    return Node(_COMPONENT_TAGS.get(node.tag, node.tag), node.fields)


def _migrate_format_1_estimator(tag: str, attributes: dict[str, Any]) -> Node:
    parameters = {n: attributes.pop(n) for n in _FORMAT_1_PARAMETERS.split() if n in attributes}
    if "random_state" not in parameters:  # Format 1 stores every parameter.
        raise ValueError(f"{tag} has no stored parameters")
    names = [name for name in _FORMAT_1_ATTRIBUTES.split() if f"{name}_" in attributes]
    fitted = {name: attributes.pop(f"{name}_") for name in names}
    attributes.pop("_n_features_out", None)
    if (group := fitted.pop("group", None)) is not None:
        fitted["identifiers"] = (group,)
    if conditions := fitted.pop("conditions", None):
        names = [column.fields["name"] for column in fitted["schema"].fields["columns"]]
        parameters["only_if"], nodes = {}, []
        for name, (filter_column, values, is_implied) in conditions.items():
            parameters["only_if"][name] = {filter_column: values}
            columns = {"column": names.index(name), "gate": names.index(filter_column)}
            condition = columns | {"values": tuple(values), "implied": bool(is_implied)}
            nodes.append(Node("condition", condition))
        fitted["conditions"] = tuple(nodes)
    fields = {"parameters": parameters, "extras": attributes}
    if tag == "kernel-imputer" and fitted:  # Nest its rows as format 2 does.
        fitted["model"] = Node("table-model", {"rows": fitted["model"]})
    return Node(tag, fields | fitted)


def _remove_lane_axis(fields: dict[str, Any]) -> dict[str, Any]:
    """Unpack the last axis (4 components of each of 4 mixtures), dropping zero-weight padding."""
    arrays = {}
    for name in ("mean", "precision", "log_scale"):
        lanes_first = np.moveaxis(fields[name], -1, 1)
        arrays[name] = lanes_first.reshape(-1, 4, *lanes_first.shape[2:])
    used_mask = arrays["log_scale"][:, 0] > -1e29
    return fields | {name: array[used_mask] for name, array in arrays.items()}


# Format 3 renames these fields, and groups an imputer's fitted attributes into one state.
_FIELDS_RENAMED_IN_3 = {
    "column": {"form": "template"},
    "fitted-conditional-rbf": {"panels": "blocks"},
}
_ATTRIBUTES_RENAMED_IN_3 = {"form": "function_", "machine": "solution_"}


def _migrate_format_2(node: Node) -> Node:
    if node.tag in _ESTIMATOR_TAGS.values():
        return _migrate_format_2_estimator(node.tag, **node.fields)
    new_names = _FIELDS_RENAMED_IN_3.get(node.tag, {})
    return Node(node.tag, {new_names.get(name, name): value for name, value in node.fields.items()})


def _migrate_format_2_estimator(tag: str, /, parameters: Any, extras: Any, **fitted: Any) -> Node:
    fitted.pop("n_features_out", None)
    if fitted and tag == "svc":
        fitted.setdefault("tempering", None)
    if fitted and tag == "kernel-imputer":
        return _build_refit_node(Node(tag, {"parameters": parameters, "extras": extras}), fitted)
    if fitted and tag == "mixture-imputer":
        common_names = ("schema", "n_features_in", "feature_names_in", "spellings", "identifiers")
        state = _build_mixture_state(parameters, fitted)
        fitted = {name: fitted[name] for name in common_names if name in fitted}
        fitted["state"] = state
    attributes = {_ATTRIBUTES_RENAMED_IN_3.get(n, f"{n}_"): value for n, value in fitted.items()}
    return Node(tag, {"parameters": parameters, "extras": extras, **attributes})


def _build_refit_node(imputer: Node, fitted: dict[str, Any]) -> Node:
    """Mark a format 2 `KernelImputer` for a refit: its sampling and rule handling are obsolete."""
    names = [column.fields["name"] for column in fitted["schema"].fields["columns"]]
    if list(fitted.get("feature_names_in", names)) != names:
        raise ValueError("feature_names_in differs from the names of the columns")
    dependence, rules, censoring = map(fitted.get, ("dependence", "rulebook", "tails"))
    rows = (dependence or fitted["model"].fields["rows"]).fields
    fields = {
        "imputer": imputer,
        "spellings": fitted.get("spellings", {}),
        "imputed": tuple(fitted["bounds"]),
        "conditions": fitted.get("conditions", ()),
        "keys": (rows.get("group"), rows.get("time")),
        "rules": rules.fields["texts"] if rules else (),
        "regressions": censoring.fields["models"] if censoring else {},
        **{name: fitted[name] for name in ("schema", "indicated", "report")},
        **{name: rows.get(name) for name in ("values", "groups", "times")},
    }
    return Node("imputer-to-refit", fields)


def _build_mixture_state(parameters: dict[str, Any], fitted: dict[str, Any]) -> Node:
    schema, ranges = fitted["schema"], fitted["bounds"]
    rules: dict[str, Any] = {"schema": schema, "texts": (), "declared": (), "fitted": ()}
    rules |= {"lookups": {}, "quantities": {}}
    constraints = {"schema": schema, "ranges": ranges, "supports": ranges, "bounds": {}}
    constraints |= {"censored": (), "conditions": fitted.get("conditions", ())}
    constraints["rules"] = Node("rule-set", rules)
    names = "schema points missing origins spans tolerances smoothers settings residuals lent"
    model = {name: fitted[name] for name in names.split()}
    model |= {"iteration_count": fitted["n_iter"], "stop_reason": fitted["stop_reason"]}
    is_single = parameters.get("method") == "single"
    model["max_sweeps"] = 1 if is_single else parameters.get("max_iter") or 10
    state = {"keys": (None, None), "row_count": fitted["rows_held"]}
    state |= {name: fitted[name] for name in ("indicated", "report")}
    state["constraints"] = Node("constraint-set", constraints)
    state["model"] = Node("smoother-model", model)
    return Node("fitted-state", state)


_MIGRATIONS: dict[int, Callable[[Node], Node]] = {1: _migrate_format_1, 2: _migrate_format_2}


def migrate_tree(tree: Any, version: int) -> Any:
    """Convert `tree` from format `version` to `FORMAT_VERSION`."""
    for source_version in range(version, FORMAT_VERSION):
        tree = map_nodes(tree, _MIGRATIONS[source_version])
    return tree
