"""Search for the rules that a table satisfies."""

import numpy as np

from kernfill.backend.arrays import Floats
from kernfill.impute.constraints.rule_parser import quote_name
from kernfill.impute.constraints.search.equations import find_equations
from kernfill.impute.constraints.search.inequalities import find_inequalities
from kernfill.impute.constraints.search.lookups import find_lookups
from kernfill.impute.constraints.search.one_hot import find_one_hot_groups
from kernfill.impute.constraints.search.significance import SearchSample
from kernfill.impute.constraints.search.zeros import find_zero_rules
from kernfill.tabular.schema import Schema

_MIN_ROWS, _MAX_ROWS = 12, 4000
_MAX_LOOKUP_ROWS = 50_000  # among which keys must repeat


def find_rules(
    schema: Schema, values: Floats, groups: Floats | None = None, times: Floats | None = None
) -> list[str]:
    """Return the texts of the statistically significant rules, with the structural zeros last.

    Rows count as dependent in the order of `groups` and then `times`, or else in their own order.
    """
    names = [quote_name(name) for name in schema.names]
    if len(values) < _MIN_ROWS or len(set(names)) < len(names):  # 1 and "1" have the same text.
        return []
    columns = {j: c for j, c in enumerate(schema.columns) if c.is_used and c.low < c.high}
    keys = [key for key in (times, groups) if key is not None]
    order = np.lexsort(keys) if keys else np.arange(len(values))
    ranks = np.random.default_rng(0).permutation(len(values))[:_MAX_ROWS]
    sample = SearchSample(np.asfortranarray(values[order[ranks]]), np.argsort(ranks), names)
    counts = (~np.isnan(sample.values)).sum(axis=0)
    linear_columns = {j: c for j, c in columns.items() if counts[j] >= _MIN_ROWS and not c.period}
    related = np.eye(len(names), dtype=bool)  # pairs of columns that a rule already covers

    def record_related(rules: dict[str, list[int]]) -> list[str]:
        for members in rules.values():
            related[np.ix_(members, members)] = True
        return list(rules)

    with np.errstate(all="ignore"):
        one_hot_groups = find_one_hot_groups(linear_columns, sample)
        grouped = {j for members in one_hot_groups.values() for j in members}
        ungrouped = {j: c for j, c in linear_columns.items() if j not in grouped}
        texts = record_related(find_equations(ungrouped, sample) | one_hot_groups)
        inequalities, is_below = find_inequalities(ungrouped, sample, related)
        lookup_rows = values[order[:_MAX_LOOKUP_ROWS]] if keys else values[:_MAX_LOOKUP_ROWS]
        texts += inequalities + record_related(find_lookups(columns, lookup_rows, names, related))
        return texts + find_zero_rules(columns, sample, values, order, groups, related | is_below)
