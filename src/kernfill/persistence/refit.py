"""Refit a loaded `KernelImputer` from its stored rows if its algorithm or tuning has changed."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import numpy as np

from kernfill.backend.arrays import ALLOW_NAN, Floats, Shape
from kernfill.impute.censoring.tobit import Tobit
from kernfill.impute.conditional.tuning import TUNING
from kernfill.impute.constraints.bounds import parse_bounds
from kernfill.impute.constraints.conditions import Condition
from kernfill.impute.constraints.row_context import RowContext
from kernfill.impute.distributions.batch import KeyedRows
from kernfill.impute.fitting import fit_state
from kernfill.impute.kernel_imputer import KernelImputer
from kernfill.impute.kernel_model import fit_kernel_model
from kernfill.impute.preparation import TrainingTable, fit_constraints
from kernfill.io.column_format import ColumnFormat
from kernfill.persistence.invariants.imputers import (
    check_constraints,
    check_regressions,
    check_rows,
    check_state,
)
from kernfill.persistence.invariants.tabular import check_estimator
from kernfill.persistence.serialisation import to_node
from kernfill.persistence.tree import Node
from kernfill.tabular.estimator import copy_with_formats
from kernfill.tabular.keys import KeyColumn
from kernfill.tabular.results import ResultTable
from kernfill.tabular.sampling import create_rng
from kernfill.tabular.schema import Schema


@dataclass(frozen=True)
class ImputerToRefit:
    """A stored imputer's training rows, and the fitted results that the refit preserves."""

    imputer: KernelImputer  # with its parameters, but not fitted
    schema: Schema
    column_formats: dict[str, ColumnFormat]
    imputed_columns: tuple[int, ...]
    indicator_columns: tuple[int, ...]
    conditions: tuple[Condition, ...]
    keys: tuple[KeyColumn | None, KeyColumn | None]
    rules: tuple[str, ...]  # declared and discovered
    regressions: dict[int, Tobit]  # The censored cells of `values` hold draws from these.
    report: ResultTable  # of the full table, of which `values` may be a subsample
    values: Annotated[Floats, Shape("rows _"), ALLOW_NAN]
    groups: Annotated[Floats, Shape("rows"), ALLOW_NAN] | None = None
    times: Annotated[Floats, Shape("rows"), ALLOW_NAN] | None = None

    def refit_imputer(self) -> KernelImputer:
        imputer, schema = self.imputer, self.schema
        values = np.asfortranarray(self.values, float)
        imputer._set_schema(schema)
        check_estimator(imputer)
        check_rows(values, schema, self.regressions)
        check_regressions(self.regressions, schema)
        if not any(self.keys):  # Invert the stored shuffle, so that the same seed reproduces it.
            order = create_rng(imputer.random_state).permutation(len(values))
            values = np.asfortranarray(values[np.argsort(order)])
        all_nan = np.full(len(values), np.nan)
        groups, times = (all_nan if key is None else key for key in (self.groups, self.times))
        rows = KeyedRows(values, groups, times)
        # The labels of a filter column that the model does not use are not stored.
        is_unused = [not schema.columns[c.filter_column].is_used for c in self.conditions]
        detection_limits = dict.fromkeys(self.regressions, np.array([all_nan, all_nan]))
        context = RowContext(
            np.isnan(values),
            np.zeros(values.shape, bool),
            np.tile(np.array(is_unused, bool), (len(values), 1)),
            detection_limits,
        )
        all_bounds = parse_bounds(imputer.bounds, schema)
        bounds = {j: all_bounds[j] for j in all_bounds if j in self.imputed_columns}
        constraints = fit_constraints(
            schema,
            rows,
            context,
            self.keys,
            self.imputed_columns,
            bounds,
            self.conditions,
            imputer.rules,
            self.rules,
        )
        check_constraints(constraints)
        table = TrainingTable(rows, context, self.keys, constraints, self.indicator_columns)
        fit_model = partial(fit_kernel_model, imputer.random_state, regressions=self.regressions)
        with imputer._use_compute_resources(values.size):
            state = fit_state(table, fit_model, is_validated=True)[0]
        report: dict[str, Any] = {name: state.report[name] for name in state.report.columns}
        for j in self.regressions:
            for name in ("error", "baseline_error", "caution"):
                report[name][j] = self.report[name][j]
        imputer.state_ = replace(state, report=ResultTable(report | {"gaps": self.report["gaps"]}))
        check_state(imputer.state_)
        return copy_with_formats(imputer, self.column_formats) if self.column_formats else imputer


def _is_current_tuning(stored: Node) -> bool:
    """Compare `stored` with `TUNING` by stored names, which renaming an attribute leaves unchanged.

    A constant that is absent from the file counts as unchanged if `version` is equal.
    """
    current = to_node(TUNING)
    assert current is not None
    return "version" in stored.fields and stored.fields.items() <= current.fields.items()


def mark_for_refit(tree: Node) -> Node:
    """Replace an imputer node with other tuning constants by an `imputer-to-refit` node.

    Call this before any object is built from `tree`.
    """
    if tree.tag != "kernel-imputer" or "state_" not in tree.fields:
        return tree
    state = tree.fields["state_"].fields
    model, constraints = state["model"].fields, state["constraints"].fields
    if _is_current_tuning(model["tuning"]):
        return tree
    rows = model["dependence"] or model["independent"].fields["model"].fields["rows"]
    fields = {
        "imputer": Node(tree.tag, {name: tree.fields[name] for name in ("parameters", "extras")}),
        "spellings": tree.fields.get("spellings_", {}),
        "imputed": tuple(constraints["ranges"]),
        "rules": constraints["rules"].fields["texts"],
        "regressions": model["regressions"],
        **{name: constraints[name] for name in ("schema", "conditions")},
        **{name: state[name] for name in ("indicated", "keys", "report")},
        **{name: rows.fields.get(name) for name in ("values", "groups", "times")},
    }
    return Node("imputer-to-refit", fields)
