"""Expression trees: evaluation, differentiation, inversion and interval arithmetic."""

from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from kernfill.backend.arrays import Floats

NumbersByColumn = Mapping[int, Floats]  # by column index


class Expression(NamedTuple):
    """A "number", a "column" with its index as `value`, or an operation on `operands`."""

    operation: str
    operands: tuple["Expression", ...] = ()
    value: float = 0.0

    @property
    def is_linear(self) -> bool:
        """Whether it is a multiple of its column, given that it has only one."""
        is_scaled = self.operation == "over" and not list(self.operands[1].iter_columns())
        is_linear_operation = is_scaled or self.operation in ("number", "column", "minus", "times")
        return is_linear_operation and all(operand.is_linear for operand in self.operands)

    def iter_columns(self) -> Iterator[int]:
        """Yield the index of each column, once per occurrence."""
        if self.operation == "column":
            yield int(self.value)
        for operand in self.operands:
            yield from operand.iter_columns()


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "sum": lambda *operands: sum(operands),
    "minus": np.negative,
    "times": np.multiply,
    "over": np.divide,
    "power": np.power,
    "log": np.log,
    "exp": np.exp,
    "sqrt": np.sqrt,
    # Only `isolate_column` creates a root. An odd one keeps the sign, and an even one is positive.
    "root": lambda x, n: np.where((x < 0) & (n % 2 == 1), -(np.abs(x) ** (1 / n)), x ** (1 / n)),
}
_INVERSE_OPERATIONS = {"minus": "minus", "log": "exp", "exp": "log"}


def evaluate_expression(expression: Expression, numbers: NumbersByColumn) -> Any:
    """Evaluate it in each row. The result is NaN or infinite where unknown or undefined."""
    if expression.operation == "number":
        return np.float64(expression.value)
    if expression.operation == "column":
        return numbers[int(expression.value)]
    operands = [evaluate_expression(operand, numbers) for operand in expression.operands]
    with np.errstate(all="ignore"):
        return _OPERATIONS[expression.operation](*operands)


def differentiate_expression(
    expression: Expression, numbers: NumbersByColumn
) -> tuple[Any, dict[int, Any]]:
    """Return the value in each row, and its complex-step derivative by each column."""
    if not expression.operands:
        unit_gradient = dict.fromkeys(expression.iter_columns(), 1.0)
        return evaluate_expression(expression, numbers), unit_gradient
    results = [differentiate_expression(operand, numbers) for operand in expression.operands]
    values, gradients = zip(*results, strict=True)
    operation = _OPERATIONS[expression.operation]
    total: dict[int, Any] = {}
    with np.errstate(all="ignore"):
        for k, gradient in enumerate(gradients):
            slope: Any = 1.0
            if expression.operation != "sum" and gradient:
                step = 1e-20 * np.abs(values[k]) + 1e-150
                slope = operation(*values[:k], values[k] + 1j * step, *values[k + 1 :]).imag / step
            total |= {j: total.get(j, 0) + slope * inner for j, inner in gradient.items()}
        return operation(*values), total


def isolate_column(
    expression: Expression,
    result: Expression,
    column: int,
    lower: NumbersByColumn,
    upper: NumbersByColumn,
) -> Expression | None:
    """Solve `expression = result` for `column`.

    Return None if the solution is not unique: if the column appears twice, or under an even power
    of an operand that can be negative for columns between `lower` and `upper`.
    """
    if list(expression.iter_columns()).count(column) != 1:
        return None
    while expression.operands:
        operands = expression.operands
        index = next(k for k, operand in enumerate(operands) if column in operand.iter_columns())
        others = operands[:index] + operands[index + 1 :]
        match expression.operation, index:
            case "sum", _:
                result = _apply("sum", result, _apply("minus", _apply("sum", *others)))
            case "times", _:
                result = _apply("over", result, *others)
            case "over", 0:
                result = _apply("times", result, *others)
            case "over", _:
                result = _apply("over", *others, result)
            case "power", 0:
                is_odd = np.all(evaluate_expression(others[0], lower) % 2 == 1)
                if not is_odd and np.any(compute_range(operands[0], lower, upper)[0] < 0):
                    return None
                result = _apply("root", result, *others)
            case "power", _:
                result = _apply("over", _apply("log", result), _apply("log", *others))
            case "sqrt", _:
                result = _apply("power", result, Expression("number", value=2.0))
            case operation, _:
                result = _apply(_INVERSE_OPERATIONS[operation], result)
        expression = operands[index]
    return result


def _apply(operation: str, *operands: Expression) -> Expression:
    return Expression(operation, operands)


def compute_range(
    expression: Expression, lower: NumbersByColumn, upper: NumbersByColumn
) -> tuple[Any, Any]:
    """Bound the value by interval arithmetic, for columns between `lower` and `upper`."""
    if not expression.operands:
        return evaluate_expression(expression, lower), evaluate_expression(expression, upper)
    ranges = [compute_range(operand, lower, upper) for operand in expression.operands]
    operation = _OPERATIONS[expression.operation]
    low, high = ranges[0]
    with np.errstate(all="ignore"):
        if expression.operation == "sum":
            return sum(limits[0] for limits in ranges), sum(limits[1] for limits in ranges)
        left_points = [low, high]
        if expression.operation in ("power", "log", "sqrt", "root"):
            # For these, 0 is an extremum or the limit of the domain.
            left_points.append(np.clip(0.0, low, high))
        if len(ranges) == 1:
            corners = [operation(left) for left in left_points]
        else:  # A zero limit gets the sign of the interval's interior.
            right_points = ranges[1][0] + 0.0, -(0.0 - ranges[1][1])
            corners = [operation(left, right) for left in left_points for right in right_points]
    minimum, maximum = reduce(np.fmin, corners), reduce(np.fmax, corners)
    if expression.operation != "over":
        return minimum, maximum
    has_pole = (ranges[1][0] < 0) & (ranges[1][1] > 0)
    return np.where(has_pole, -np.inf, minimum), np.where(has_pole, np.inf, maximum)
