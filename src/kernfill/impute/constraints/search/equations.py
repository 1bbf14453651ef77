"""Find sums and products that hold up to rounding. A product is a sum of logarithms."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats, Indices, Mask
from kernfill.impute.constraints.search.formatting import (
    format_product,
    format_sum,
    round_significant,
)
from kernfill.impute.constraints.search.forward_selection import CandidateEquation, find_candidates
from kernfill.impute.constraints.search.significance import (
    MAX_VIOLATION_RATE,
    SearchSample,
    compute_autocorrelation,
    compute_effective_fraction,
    compute_run_effective_fraction,
    is_significant,
)
from kernfill.tabular.columns import Column
from kernfill.tabular.name_heuristics import ColumnName

_MAX_DECIMALS = 7
_FLOAT32_PRECISION = 2e-7  # of a number that may once have been a float32
_INTEGER_PRECISION = 1e-10  # of an integer times a weight that is written with 10 digits
_MAX_NULL_RATE = 0.2  # An inexact equation is rejected if more unrelated rows would satisfy it.
_MIN_SUPPORTING_ROWS = 5  # in which each term must affect the result
_MAX_FACTORS = 4
_LOG_DECIMAL_WEIGHTS = math.log(1000)  # the choices for a weight of three digits
_MIN_UNEXPLAINED = 0.25  # of the variance of rounding errors, after a regression on the terms
_TOTAL_WORDS = {"total", "sum", "net", "balance", "score"}  # words that mark the computed column
_MIN_FACTOR_VALUES = 3  # Any function of two values is a power.


class Equation(NamedTuple):
    """The columns at `members`, times their `weights`, add up to `constant`."""

    members: Indices
    weights: Floats
    constant: float


class _ScaledSample(NamedTuple):
    """Cells or their logarithms, their rounding errors, and each column's relative precision."""

    cells: Floats
    rounding: Floats
    precision: Floats
    row_order: Indices
    is_logarithmic: bool

    def find_complete_rows(self, members: Indices) -> Mask:
        return np.asarray(np.isfinite(self.cells[:, members]).all(axis=1))


def find_equations(columns: Mapping[int, Column], sample: SearchSample) -> dict[str, list[int]]:
    """Map each equation's text to the indices of its columns."""
    numeric = [j for j, c in columns.items() if c.column_type in ("number", "integer")]
    if len(numeric) < 2:
        return {}
    indices = np.array(numeric)
    cells = sample.values[:, indices]
    is_float32 = np.array([columns[j].high > 2**24 for j in numeric])
    large_cells = cells[:, is_float32]
    is_float32[is_float32] = ~(abs(large_cells - np.float32(large_cells)) > 0).any(axis=0)
    is_integer = ~(np.abs(cells - np.rint(cells)) > 0).any(axis=0) & ~is_float32
    precision = np.where(is_integer, _INTEGER_PRECISION, _FLOAT32_PRECISION)
    rounding = _find_half_units(cells) + 3 * precision * np.abs(cells)  # 7 significant digits
    distinct_counts = (np.diff(np.sort(cells[:200], axis=0), axis=0) > 0).sum(axis=0) + 1
    is_positive = (cells > 0).sum(axis=0) > (cells < 0).sum(axis=0) * 20
    is_factor = is_positive & (distinct_counts >= _MIN_FACTOR_VALUES)
    logs = np.where(is_factor & (cells > 0), np.log(cells), np.nan)
    linear = _ScaledSample(cells, rounding, precision, sample.row_order, False)
    logarithmic = _ScaledSample(logs, rounding / np.abs(cells), precision, sample.row_order, True)

    sums = _drop_redundant(_verify_candidates(linear, np.arange(len(indices))), [], len(indices))
    pairs = [e._replace(weights=np.array([1.0, -1])) for e in sums if len(e.members) == 2]
    products = _verify_candidates(logarithmic, np.flatnonzero(is_factor))
    products = _drop_redundant(products, pairs, len(indices))
    products = [equation for equation in products if _holds_at_zero(equation, cells)]

    rules = {}
    names = [sample.names[j] for j in numeric]
    # No column is defined twice, or in terms of a later definition.
    defined_columns: set[int] = set()
    for scaled, equations in ((linear, sums), (logarithmic, products)):
        for equation in equations:
            text = _format_equation(equation, scaled, names, distinct_counts, defined_columns)
            rules[text] = indices[equation.members].tolist()
    return rules


def _find_half_units(cells: Floats) -> Floats:
    """Return half the last decimal unit of each column, or 0 if it is integer or unrounded."""
    head, half_units = cells[:200], np.zeros(cells.shape[1])
    for decimals in range(_MAX_DECIMALS, -1, -1):
        residuals = np.abs(head - head.round(decimals)) > _FLOAT32_PRECISION * np.abs(head)
        half_units[residuals.mean(axis=0) <= 0.01] = 0.5 * 10.0**-decimals * (decimals > 0)
    return half_units


def _verify_candidates(scaled: _ScaledSample, subset: Indices) -> list[Equation]:
    if len(subset) < 2:
        return []
    equations: list[Equation] = []
    visited: set[frozenset[int]] = set()
    for candidate in find_candidates(scaled.cells[:, subset], scaled.rounding[:, subset]):
        members = subset[[candidate.target, *candidate.sources]]
        if (key := frozenset(members.tolist())) in visited:
            continue
        if equation := _simplify_candidate(scaled, members, candidate):
            if (final_key := frozenset(equation.members.tolist())) not in visited:
                equations.append(equation)
            visited |= {key, final_key}
    return equations


def _simplify_candidate(
    scaled: _ScaledSample, members: Indices, candidate: CandidateEquation
) -> Equation | None:
    """Return the equation with the simplest weights that passes the test, if any."""
    fitted_weights = np.append(1.0, -candidate.weights)
    magnitudes = np.abs(fitted_weights) * np.nanstd(scaled.cells[:300, members], axis=0)
    is_relevant = ~(magnitudes < 0.01 * magnitudes.max())  # all, if these rows have no variance
    for weights in _propose_weights(fitted_weights, is_relevant, scaled.is_logarithmic):
        is_nonzero = weights != 0
        if is_nonzero.sum() < 2 or (scaled.is_logarithmic and is_nonzero.sum() > _MAX_FACTORS + 1):
            continue
        if equation := _test_equation(scaled, members[is_nonzero], weights[is_nonzero]):
            return equation
    return None


def _propose_weights(
    fitted_weights: Floats, is_relevant: Mask, is_logarithmic: bool
) -> Iterator[Floats]:
    """Yield integer multiples of one weight, and then decimals with increasingly many digits."""
    visited = set()
    max_multiple = 4 if is_logarithmic else 100
    for unit in (1.0, np.abs(fitted_weights[is_relevant]).min()):
        multiples = np.rint(fitted_weights / unit)
        is_close = np.abs(fitted_weights / unit - multiples)[is_relevant].max() < 0.1
        is_small = np.abs(multiples).max() <= max_multiple
        if is_close and is_small and multiples[0] and tuple(multiples) not in visited:
            visited.add(tuple(multiples))
            yield multiples / multiples[0]
    if is_logarithmic:
        return
    for digits in (1, 2, 3, 4, 6) if is_relevant.sum() == 2 else (1, 2, 3):
        weights = np.array([round_significant(w, digits) for w in fitted_weights]) * is_relevant
        if weights[0] and tuple(weights) not in visited:
            visited.add(tuple(weights))
            yield weights
            if len(fitted_weights) == 2:  # The round factor may be that of the other column.
                yield np.array([round_significant(1 / fitted_weights[1], digits), 1])


def _test_equation(scaled: _ScaledSample, members: Indices, weights: Floats) -> Equation | None:
    is_complete = scaled.find_complete_rows(members)
    rows = np.flatnonzero(is_complete)
    if len(rows) < len(members) + _MIN_SUPPORTING_ROWS:
        return None
    terms = scaled.cells[np.ix_(rows, members)] * weights
    totals = terms.sum(axis=1)
    float_error = (np.abs(terms) + scaled.is_logarithmic) @ scaled.precision[members]
    rounding = scaled.rounding[np.ix_(rows, members)] @ np.abs(weights)
    median = np.sort(totals)[len(totals) // 2]
    if np.mean(np.abs(totals - median) > 2 * rounding + float_error) > 2 * MAX_VIOLATION_RATE:
        return None
    is_exact = np.mean(np.abs(totals - median) <= float_error) > 1 - 2 * MAX_VIOLATION_RATE
    tolerance = float_error if is_exact else rounding + float_error
    constant = _choose_constant(totals, median, tolerance, scaled.is_logarithmic)
    residuals = totals - constant
    is_violated = np.abs(residuals) > tolerance
    violation_count = int(is_violated.sum())
    if is_exact and violation_count and not scaled.is_logarithmic:
        term = _find_rare_term(scaled, members, rows, residuals, is_violated, float_error)
        if term:
            return _test_equation(scaled, np.append(members, term[0]), np.append(weights, term[1]))

    # With any one column's cells taken from other rows, the equation must fail.
    permuted_residuals = residuals[:, None] - terms + np.roll(terms, 1, axis=0)
    failure_counts = (np.abs(permuted_residuals) > tolerance[:, None]).sum(axis=0)
    null_rate = 1 - failure_counts.max() / len(rows)
    if failure_counts.min() < _MIN_SUPPORTING_ROWS + violation_count * (1 if is_exact else 4):
        return None
    if not is_exact and null_rate > _MAX_NULL_RATE:
        return None

    row_hashes = (terms * np.sqrt(np.arange(len(members)) + np.pi)).sum(axis=1)
    _, first_indices = np.unique(row_hashes[~is_violated], return_index=True)
    distinct_rows = np.flatnonzero(~is_violated)[first_indices]
    multiples = np.abs(weights) / np.abs(weights).min()
    if np.ptp(multiples) and len(distinct_rows) <= len(members) + 1:
        return None  # Some plane passes through any few points.
    decimal_count = np.count_nonzero(abs(multiples - multiples.round()) > 1e-9)
    log_candidate_count = len(members) * math.log(2 * scaled.cells.shape[1])
    log_candidate_count += _LOG_DECIMAL_WEIGHTS * decimal_count
    row_order = np.searchsorted(rows, scaled.row_order[is_complete[scaled.row_order]])
    if is_exact:
        effective_fraction = compute_run_effective_fraction(row_hashes[row_order])
    else:  # Rounding errors are white noise, but a repeated row repeats its error.
        coarsest = (scaled.rounding[rows[0], members] * multiples).argmax()
        regressors = np.delete(terms[distinct_rows], coarsest, 1)
        if _is_approximation(regressors, residuals[distinct_rows]):
            return None
        change_count = np.sum(row_hashes != np.roll(row_hashes, 1))
        null_rate = 1 - failure_counts.max() / max(change_count, failure_counts.max())
        autocorrelation = compute_autocorrelation((~is_violated * residuals / tolerance)[row_order])
        free_fraction = max(len(distinct_rows) - len(members), 0) / len(rows)
        effective_fraction = min(compute_effective_fraction(autocorrelation), free_fraction)
    corrections = log_candidate_count, effective_fraction
    if not is_significant(len(rows) - 1, violation_count, null_rate, *corrections):
        return None
    return Equation(members, weights, constant)


def _is_approximation(regressors: Floats, residuals: Floats) -> bool:
    """Return whether a quadratic explains most of `residuals`, which rules out rounding errors."""
    if regressors.shape[1] > _MAX_FACTORS:
        return False
    z = (regressors - regressors.mean(axis=0)) / np.maximum(regressors.std(axis=0), 1e-150)
    z = np.column_stack([np.ones(len(z)), np.nan_to_num(z)])
    design = np.prod(z[:, np.triu_indices(z.shape[1])], axis=1)
    coefficients, _, rank, _ = np.linalg.lstsq(design, residuals, rcond=None)
    unexplained = np.square(residuals - design @ coefficients).sum()
    return bool(unexplained < _MIN_UNEXPLAINED * residuals.var() * (len(z) - rank))


def _choose_constant(
    totals: Floats, median: float, tolerance: Floats, is_logarithmic: bool
) -> float:
    """Choose the number with the fewest digits that fits about as many rows as any."""
    is_near = np.abs(totals - median) <= 2 * tolerance
    centre = float(np.average(totals[is_near], weights=1 / (tolerance[is_near] + 1e-150) ** 2))
    centre = centre if math.isfinite(centre) else median
    candidates = [0.0]
    for digits in range(1, 11):
        if is_logarithmic and abs(centre) < 700:
            for sign in (1, -1):
                factor = round_significant(math.exp(sign * centre), digits)
                candidates.append(sign * math.log(factor))
        else:
            candidates.append(round_significant(centre, digits))
    is_match = np.abs(totals[:500] - np.array(candidates)[:, None]) <= tolerance[:500]
    match_counts = is_match.sum(axis=1)
    return candidates[int(np.argmax(match_counts >= 0.995 * match_counts.max()))]


def _find_rare_term(
    scaled: _ScaledSample,
    members: Indices,
    rows: Indices,
    residuals: Floats,
    is_violated: Mask,
    float_error: Floats,
) -> tuple[int, float] | None:
    """Find the index and sign of a mostly zero column that explains the violations, if any."""
    cells = scaled.cells[rows[is_violated]]
    for sign in (-1.0, 1.0):
        errors = np.abs(residuals[is_violated, None] + sign * cells)
        explained_counts = (errors <= float_error[is_violated, None]).sum(axis=0)
        explained_counts[members] = 0
        best = int(explained_counts.argmax())
        new_violation_count = np.count_nonzero(np.abs(scaled.cells[rows[~is_violated], best]) > 0)
        if explained_counts[best] >= 3 + 2 * new_violation_count:
            return best, sign
    return None


def _holds_at_zero(equation: Equation, cells: Floats) -> bool:
    """Check a product's zeros, which logarithms skip: one on either side needs one on the other."""
    block = cells[:, equation.members]
    is_zero = block[~np.isnan(block).any(axis=1)] == 0
    numerator_zero = is_zero[:, equation.weights > 0].any(axis=1)
    denominator_zero = is_zero[:, equation.weights < 0].any(axis=1)
    return bool(np.mean(numerator_zero != denominator_zero) <= MAX_VIOLATION_RATE)


def _drop_redundant(
    equations: list[Equation], prior_equations: list[Equation], column_count: int
) -> list[Equation]:
    """Keep the shortest equations that do not follow from the others and `prior_equations`."""
    basis = np.empty((0, column_count))
    independent = []
    ordered = [*prior_equations, *sorted(equations, key=lambda e: len(e.members))]
    for k, equation in enumerate(ordered):
        vector = np.zeros(column_count)
        vector[equation.members] = equation.weights / np.linalg.norm(equation.weights)
        vector -= basis.T @ (basis @ vector)
        length = np.linalg.norm(vector)
        if length > 1e-3 or not basis[:, equation.members].any(axis=0).all():
            basis = np.vstack([basis, vector / length])
            if k >= len(prior_equations):
                independent.append(equation)
    return independent


def _format_equation(
    equation: Equation,
    scaled: _ScaledSample,
    names: Sequence[str],
    distinct_counts: Indices,
    defined_columns: set[int],
) -> str:
    """Format the equation, solved for the column most likely computed from the others."""
    members, weights, constant = equation
    magnitudes = np.abs(weights)
    if not scaled.is_logarithmic and (weights == 1).all() and constant:
        return f"{' + '.join(names[j] for j in sorted(members))} = {constant:.10g}"
    rows = np.ix_(np.flatnonzero(scaled.find_complete_rows(members))[:300], members)
    residuals = np.abs(scaled.cells[rows] @ weights - constant)
    tolerances = scaled.rounding[rows] * magnitudes * 1.001
    is_within_rounding = (residuals[:, None] <= tolerances).mean(axis=0) > 0.9

    def rank_target(k: int) -> tuple[bool | int, ...]:
        j = members[k]
        if scaled.is_logarithmic:
            has_lowest_power = magnitudes[k] == magnitudes.min()
            return has_lowest_power, is_within_rounding[k], distinct_counts[j] // 20, j
        is_isolated = np.count_nonzero(weights * weights[k] > 0) == 1
        has_total_name = bool(_TOTAL_WORDS & set(ColumnName.from_name(names[j]).words))
        return is_isolated, has_total_name, is_within_rounding[k], j

    undefined = [k for k in range(len(members)) if members[k] not in defined_columns]
    k = max(undefined or range(len(members)), key=rank_target)
    if undefined:
        defined_columns.add(int(members[k]))
    others = sorted(zip(members.tolist(), (-weights / weights[k]).tolist(), strict=True))
    terms = [(names[j], weight) for j, weight in others if j != members[k]]
    format_terms = format_product if scaled.is_logarithmic else format_sum
    return f"{names[members[k]]} = {format_terms(terms, constant / weights[k])}"
