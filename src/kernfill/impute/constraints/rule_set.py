"""The declared and found rules of a fitted table, checked against its training rows."""

import graphlib
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kernfill.backend.arrays import Floats, Mask, Range
from kernfill.impute.constraints.bounds import DeclaredBounds, get_limit_columns
from kernfill.impute.constraints.expressions import Expression
from kernfill.impute.constraints.lookups import Lookup
from kernfill.impute.constraints.quantities import Quantity
from kernfill.impute.constraints.relations import FittedRule, Relation
from kernfill.impute.constraints.rule_parser import Rule, list_rules, parse_rule, quote_name
from kernfill.impute.constraints.zeros import ZeroRule, parse_zero_rule
from kernfill.tabular.schema import Schema

# How far a found equation with violations may leave a column's range, as a fraction of that range.
_MAX_EXCESS = 0.25
_POSITIVE_FLOOR_FACTOR = 1e-3  # times the lower limit of a positive column's support
_MIN_EXPLAINED_FRACTION = 0.98  # of the rows that satisfy an equation; the rest are data errors
_NUMERIC_RELATIONS = ("=", "<", "<=")


@dataclass(frozen=True)
class RuleSet:
    """`texts` lists all rules, the declared ones first. Those take precedence."""

    schema: Schema
    texts: tuple[str, ...]
    declared: tuple[str, ...]
    fitted: tuple[FittedRule, ...]
    lookups: dict[str, Lookup]
    quantities: dict[int, Quantity]

    @classmethod
    def fit(
        cls,
        declared_texts: Any,
        found_texts: Iterable[str],
        schema: Schema,
        values: Floats,
        inapplicable: Mask,
        bounds: Mapping[int, DeclaredBounds],
        supports: Mapping[int, Range],
    ) -> "RuleSet":
        """Fit the rules. Found ones keep a column within `supports`, and all within `bounds`."""
        declared_rules = [_parse_any_rule(text, schema) for text in list_rules(declared_texts)]
        _check_acyclic([rule for rule in declared_rules if isinstance(rule, Rule)], schema)
        rules = _merge_rules(declared_rules, [_parse_any_rule(t, schema) for t in found_texts])
        declared_columns = {j for rule in declared_rules for j in rule.columns}
        declared_columns |= {*bounds, *get_limit_columns(bounds)}
        found_supports = {j: pair for j, pair in supports.items() if j not in declared_columns}
        quantities = _fit_quantities(rules, schema, values, bounds, found_supports)

        texts, fitted, lookups = [], [], {}
        violated_columns: set[int] = set()
        for rule in rules:
            is_declared = rule in declared_rules
            result, violation_count, tested_count = _fit_rule(
                rule, is_declared, quantities, values, inapplicable
            )
            if violation_count > tested_count / 2:
                if not is_declared:
                    continue
                raise ValueError(
                    f"The rule {rule.text!r:.200} is violated by {violation_count:,} of the "
                    f"{tested_count:,} rows that can test it. Check its signs and units, or drop "
                    "it from rules."
                )
            texts.append(rule.text)
            if isinstance(result, Lookup):
                lookups[rule.text] = result
            elif result:
                fitted.append(result)
            if violation_count and rule.relation == "=":
                violated_columns.update(rule.columns)

        for j in violated_columns - declared_columns:
            quantities[j] = _narrow_domain(quantities[j])
        fitted.sort(key=lambda rule: (not rule.is_declared, bool(rule.rounded_columns)))
        declared = tuple(rule.text for rule in rules if rule in declared_rules)
        bound_rules = _convert_bounds(bounds, schema)
        return cls(schema, tuple(texts), declared, (*bound_rules, *fitted), lookups, quantities)

    def select(self, texts: Collection[str]) -> "RuleSet":
        """Return a copy with only the rules in `texts` and those that represent `bounds`."""
        parsed = {text: rule for text, rule in self.parsed.items() if text in texts}
        lookups = {text: lookup for text, lookup in self.lookups.items() if text in texts}
        relations = [r for r in self.relations if r.fitted.text in texts or r.is_bound]
        fitted = tuple(relation.fitted for relation in relations)
        selected = replace(self, texts=tuple(parsed), fitted=fitted, lookups=lookups)
        # Set the cached properties, so that the copy parses no rule again.
        vars(selected).update(parsed=parsed, relations=relations)
        return selected

    def __bool__(self) -> bool:
        return bool(self.texts or self.fitted)

    @cached_property
    def parsed(self) -> dict[str, Rule | ZeroRule]:
        return {text: _parse_any_rule(text, self.schema) for text in self.texts}

    @cached_property
    def relations(self) -> list[Relation]:
        """The equations and inequalities, in order of precedence."""
        return [Relation(r, parse_rule(r.text, self.schema), self.quantities) for r in self.fitted]

    @cached_property
    def zero_rules(self) -> list[ZeroRule]:
        return [rule for rule in self.parsed.values() if isinstance(rule, ZeroRule)]

    @cached_property
    def relations_by_column(self) -> dict[int, list[int]]:
        """For each column of any rule, the indices of its `relations`."""
        indices: dict[int, list[int]] = {j: [] for r in self.parsed.values() for j in r.columns}
        for index, relation in enumerate(self.relations):
            for j in relation.columns:
                indices.setdefault(j, []).append(index)
        return indices

    @cached_property
    def declared_columns(self) -> set[int]:
        """The columns of declared equations and inequalities, and of column-valued `bounds`."""
        return {j for r in self.relations if r.fitted.is_declared for j in r.columns}

    @cached_property
    def ordered_columns(self) -> set[int]:
        """The columns of inequalities, other than those that represent `bounds`."""
        return {j for r in self.relations if not (r.is_equation or r.is_bound) for j in r.columns}

    @cached_property
    def columns(self) -> list[int]:
        """All rule columns in assignment order. Later ones absorb the others' rounding errors."""
        depths = dict.fromkeys(self.relations_by_column, 0)
        for rule in [*self.parsed.values()] * min(len(self.texts), 8):
            if (defined_column := rule.defined_column) is not None:
                max_depth = max((depths[j] for j in rule.columns if j != defined_column), default=0)
                depths[defined_column] = max(depths[defined_column], max_depth + 1)
        implicit_columns = {j for r in self.relations for j in r.columns if j not in r.formulas}

        def rank_column(j: int) -> tuple[bool, bool, int, float, float]:
            q = self.quantities[j]
            step, precision = q.column.step, -q.rounding_unit / q.value_range
            return j not in implicit_columns, not step, depths[j], precision, q.value_range

        return sorted(depths, key=rank_column)


def find_computed_columns(texts: Any, schema: Schema) -> set[int]:
    """Return the indices of the columns in the equations and inequalities among `texts`."""
    rules = (_parse_any_rule(text, schema) for text in list_rules(texts))
    return {j for rule in rules if rule.relation in _NUMERIC_RELATIONS for j in rule.columns}


def _parse_any_rule(text: Any, schema: Schema) -> Rule | ZeroRule:
    return parse_zero_rule(text, schema) or parse_rule(text, schema)


def _merge_rules(
    declared: Sequence[Rule | ZeroRule], found: Sequence[Rule | ZeroRule]
) -> list[Rule | ZeroRule]:
    """List the distinct rules, without a found one that overlaps a declared one."""
    rules = {replace(rule, text=""): rule for rule in declared}
    declared_keys = set(map(_get_overlap_key, declared))
    for rule in found:
        if _get_overlap_key(rule) not in declared_keys:
            rules.setdefault(replace(rule, text=""), rule)
    return list(rules.values())


def _get_overlap_key(rule: Rule | ZeroRule) -> Hashable:
    """Return a key that all equations, or all inequalities, over the same columns share."""
    if rule.relation in _NUMERIC_RELATIONS:
        return frozenset(rule.columns), rule.relation == "="
    return replace(rule, text="")


def _convert_bounds(bounds: Mapping[int, DeclaredBounds], schema: Schema) -> Iterator[FittedRule]:
    """Convert each column-valued bound to an inequality that binds only imputed values."""
    for j, limits in bounds.items():
        for relation, other in ((">=", limits.lower_column), ("<=", limits.upper_column)):
            if other is not None:
                text = f"{quote_name(schema.names[j])} {relation} {quote_name(schema.names[other])}"
                yield FittedRule(text, is_declared=True, bounded_column=j)


def _fit_quantities(
    rules: Sequence[Rule | ZeroRule],
    schema: Schema,
    values: Floats,
    bounds: Mapping[int, DeclaredBounds],
    supports: Mapping[int, Range],
) -> dict[int, Quantity]:
    """Fit the columns of `rules` and column-valued `bounds`, within `bounds` or `supports`."""
    domains = {**supports, **{j: limits.constant_limits for j, limits in bounds.items()}}
    equation_columns = {j for rule in rules if rule.relation == "=" for j in rule.columns}
    for j, (low, high) in supports.items():
        # An inequality may leave the support, as long as the sign is unchanged.
        if j not in equation_columns and 0 < low < schema.columns[j].low:
            domains[j] = _POSITIVE_FLOOR_FACTOR * low, high
    indices = {j for rule in rules for j in rule.columns}
    indices |= {j for j, limits in bounds.items() if limits.columns} | get_limit_columns(bounds)
    return {
        j: Quantity.fit(schema.columns[j], values[:, j], domains.get(j)) for j in sorted(indices)
    }


def _narrow_domain(quantity: Quantity) -> Quantity:
    """Limit a number to near its observed range, so that an error in another cell is not copied."""
    column, margin = quantity.column, _MAX_EXCESS * quantity.value_range
    if column.levels:
        return quantity
    low, high = max(quantity.low, column.low - margin), min(quantity.high, column.high + margin)
    return replace(quantity, low=low, high=high)


def _fit_rule(
    rule: Rule | ZeroRule,
    is_declared: bool,
    quantities: Mapping[int, Quantity],
    values: Floats,
    inapplicable: Mask,
) -> tuple[FittedRule | Lookup | None, int, int]:
    """Return the fitted form of `rule`, if it has one, and the violating and tested row counts."""
    block = values[:, rule.columns]
    if isinstance(rule, ZeroRule):
        matched = block[rule.find_matches(block[:, 1]) & ~np.isnan(block[:, 0]), 0]
        return None, int(np.count_nonzero(matched)), len(matched)
    if rule.relation == "->":
        lookup = Lookup.fit(rule.columns[0], rule.columns[1], *block.T)
        return lookup, *lookup.count_violations(*block.T)
    relation = Relation(FittedRule(rule.text, is_declared), rule, quantities)
    return _fit_relation(relation, block, inapplicable[:, rule.columns])


def _find_summands(expression: Expression) -> Iterator[int]:
    """Yield the columns that are linear terms of a sum, such as a and b in `2 * a - b + c*d`."""
    for operand in expression.operands if expression.operation == "sum" else ():
        if len(columns := list(operand.iter_columns())) == 1 and operand.is_linear:
            yield columns[0]
        yield from _find_summands(operand.operands[0] if operand.operation == "minus" else operand)


def _fit_relation(
    relation: Relation, values: Floats, inapplicable: Mask
) -> tuple[FittedRule, int, int]:
    """Fit the precision at which `relation` holds, and count the violating and the tested rows."""
    fitted, rule = relation.fitted, relation.rule

    def count_violations(variant: FittedRule, block: Floats) -> int:
        return int(replace(relation, fitted=variant).find_violations(block).sum())

    block = relation.read_block(values, inapplicable)
    tested_count = int((~np.isnan(block).any(axis=1)).sum())
    variants, counts = [fitted], [count_violations(fitted, block)]
    if relation.is_equation and counts[0]:
        decimal_columns = tuple(j for j in rule.columns if not relation.quantities[j].is_integer)
        variants.append(replace(fitted, rounded_columns=decimal_columns))
        if fitted.is_declared:  # Only a declared equation may round integers.
            variants.append(replace(fitted, rounded_columns=tuple(rule.columns)))
        counts += [count_violations(variant, block) for variant in variants[1:]]
    min_satisfied = _MIN_EXPLAINED_FRACTION * (tested_count - counts[-1])
    best = next(variants[k] for k, n in enumerate(counts) if tested_count - n >= min_satisfied)

    summands = (*_find_summands(rule.left), *_find_summands(rule.right))
    with_summands = replace(best, summands=summands)
    rows = inapplicable.any(axis=1)
    block = replace(relation, fitted=with_summands).read_block(values[rows], inapplicable[rows])
    block = block[~np.isnan(block).any(axis=1)]
    if count_violations(with_summands, block) <= len(block) / 2:
        best = with_summands
    return best, counts[-1], tested_count


def _check_acyclic(rules: Sequence[Rule], schema: Schema) -> None:
    sources: dict[int, set[int]] = {}
    for rule in rules:
        if rule.relation == "=" and rule.left.operation == "column":
            sources.setdefault(int(rule.left.value), set()).update(rule.right.iter_columns())
    try:
        graphlib.TopologicalSorter(sources).prepare()
    except graphlib.CycleError as error:
        cycle = " from ".join(repr(schema.names[j]) for j in reversed(error.args[1]))
        raise ValueError(
            f"rules has a circular dependency: {cycle}. Drop one of those definitions. An "
            "equation is solved for each of its columns, so it need be given only once."
        ) from None
