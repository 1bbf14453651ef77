"""Parse rules such as `bmi = weight / height**2`, `start <= end` and `city -> country`."""

import ast
import keyword
import math
import re
import unicodedata
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernfill.impute.constraints.expressions import Expression
from kernfill.tabular.schema import Schema, resolve_column_indices

MAX_RULE_LENGTH = 20_000
_MAX_RULE_TERMS = 500
_MAX_RULE_DEPTH = 30

_FUNCTIONS = ("log", "exp", "sqrt")
_OPERATORS = {ast.Mult: "times", ast.Div: "over", ast.Pow: "power"}
_NAME = re.compile(r"`((?:[^`]|``)*)`|(?<![\w.])([^\W\d][\w.]*)(?![\w.]|\s*\()")
_RELATION = re.compile(r"(->|<=|>=|==|=|<|>)")
_CANONICAL_RELATIONS = {">": "<", ">=": "<=", "==": "="}
_OPERATOR_ALIASES = str.maketrans({"≤": "<=", "≥": ">=", "→": "->", "×": "*", "−": "-", "^": "**"})
_USAGE = (
    "A rule has one of =, <=, <, >=, > between columns and numbers, with + - * / **, log, exp "
    "and sqrt, or is a lookup such as city -> country. Put unusual names in `backticks`."
)


@dataclass(frozen=True)
class Rule:
    """Two expressions and a relation: "=", "<=", "<", or "->" if `left` determines `right`."""

    text: str
    left: Expression
    relation: str
    right: Expression

    @cached_property
    def columns(self) -> list[int]:
        """The indices of its columns, in order of first occurrence."""
        return list(dict.fromkeys(self.difference.iter_columns()))

    @cached_property
    def difference(self) -> Expression:
        """The left side minus the right."""
        return Expression("sum", (self.left, Expression("minus", (self.right,))))

    @property
    def defined_column(self) -> int | None:
        """A lookup's target, or a column that is one side of an equation, the left one first."""
        if self.relation == "->":
            return self.columns[1]
        bare_columns = [side for side in (self.left, self.right) if side.operation == "column"]
        return int(bare_columns[0].value) if bare_columns and self.relation == "=" else None


def quote_name(name: Any) -> str:
    """Format a column name for a rule, in backticks unless it is an identifier."""
    text = str(name)
    is_identifier = text.isidentifier() and not keyword.iskeyword(text) and _NAME.fullmatch(text)
    return text if is_identifier else f"`{text.replace('`', '``')}`"


def parse_rule(text: Any, schema: Schema) -> Rule:
    """Parse one rule, without evaluating any of it as code."""
    if not isinstance(text, str):
        raise ValueError(f"rules must be a list of strings, but holds {text!r:.60}. {_USAGE}")
    error_prefix = f"The rule {text.strip()!r:.200}"
    if len(text) > MAX_RULE_LENGTH:
        raise ValueError(f"{error_prefix} is over the limit of {MAX_RULE_LENGTH:,} characters.")
    names: list[str] = []

    def replace_name(match: re.Match[str]) -> str:
        names.append(match[2] or match[1].replace("``", "`"))
        return f" _{len(names) - 1} "

    sides = _RELATION.split(_NAME.sub(replace_name, text).translate(_OPERATOR_ALIASES))
    if len(sides) > 3:
        raise ValueError(
            f"{error_prefix} makes several comparisons. Write each as a separate rule."
        )
    try:
        left_text, relation, right_text = (" ".join(side.split()) for side in sides)
        term_count = len(re.findall(r"[-+*/(]+", left_text + right_text))
        if "#" in left_text + right_text or term_count > _MAX_RULE_TERMS:
            raise SyntaxError
        with warnings.catch_warnings(action="ignore"):
            left = _convert_ast(ast.parse(left_text, mode="eval").body, 0)
            right = _convert_ast(ast.parse(right_text, mode="eval").body, 0)
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        raise ValueError(
            f"{error_prefix} cannot be parsed. {_USAGE} It may have {_MAX_RULE_TERMS} terms, "
            f"nested {_MAX_RULE_DEPTH} deep."
        ) from None
    indices = resolve_names(names, schema, error_prefix)
    left, right = _resolve_columns(left, indices), _resolve_columns(right, indices)
    if relation in (">", ">="):
        left, right = right, left
    rule = Rule(text.strip(), left, _CANONICAL_RELATIONS.get(relation, relation), right)
    _check_columns(rule, schema, error_prefix)
    return rule


def resolve_names(names: list[str], schema: Schema, error_prefix: str) -> list[int]:
    """Return the column index of each of a rule's unquoted `names`."""
    schema_names = [_normalise_name(name) for name in schema.names]
    if not schema.has_names:  # An array's columns are x0, x1 and so on.
        schema_names = [f"x{j}" for j in range(len(schema_names))]
        names = [f"x{name}" if name.isdigit() else name for name in names]
    return resolve_column_indices(list(map(_normalise_name, names)), schema_names, error_prefix)


def list_rules(texts: Any) -> list[Any]:
    """Convert the parameter `rules`, which is None, one rule or an iterable, to a list."""
    if isinstance(texts, str) or not np.iterable(texts):
        return [] if texts is None else [texts]
    return list(texts)


def _normalise_name(name: Any) -> str:
    return unicodedata.normalize("NFC", str(name))


def _convert_ast(node: ast.expr, depth: int) -> Expression:
    """Convert allowlisted nodes. A column's `value` is its index among the rule's names."""
    if depth > _MAX_RULE_DEPTH:
        raise SyntaxError
    match node:
        case ast.Constant(int() | float() as number) if math.isfinite(number):
            return Expression("number", value=float(number))
        case ast.Name(name):
            return Expression("column", value=int(name[1:]))
        case ast.UnaryOp(ast.UAdd(), operand):
            return _convert_ast(operand, depth + 1)
        case ast.UnaryOp(ast.USub(), operand):
            return Expression("minus", (_convert_ast(operand, depth + 1),))
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            operands = []
            while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
                last = _convert_ast(node.right, depth + 1)
                is_negated = isinstance(node.op, ast.Sub)
                operands.append(Expression("minus", (last,)) if is_negated else last)
                node = node.left
            return Expression("sum", (_convert_ast(node, depth + 1), *reversed(operands)))
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            operand_pair = _convert_ast(left, depth + 1), _convert_ast(right, depth + 1)
            return Expression(_OPERATORS[type(operator)], operand_pair)
        case ast.Call(ast.Name(name), [operand], []) if name in _FUNCTIONS:
            return Expression(name, (_convert_ast(operand, depth + 1),))
    raise SyntaxError


def _resolve_columns(expression: Expression, indices: list[int]) -> Expression:
    if expression.operation == "column":
        return expression._replace(value=indices[int(expression.value)])
    operands = tuple(_resolve_columns(operand, indices) for operand in expression.operands)
    return expression._replace(operands=operands)


def _check_columns(rule: Rule, schema: Schema, error_prefix: str) -> None:
    if not rule.columns:
        raise ValueError(f"{error_prefix} names no column.")
    is_lookup = rule.relation == "->"
    if is_lookup and (rule.left.operands or rule.right.operands or len(rule.columns) != 2):
        raise ValueError(f"{error_prefix} needs one column on each side, as in city -> country.")
    for column in (schema.columns[j] for j in rule.columns):
        if not column.is_used and column.column_type != "empty":
            raise ValueError(
                f"{error_prefix} names {column.name!r}, which is not used ({column.column_type}). "
                "Remove it from ignore, name it in categorical or numeric, or change rules."
            )
        if not is_lookup and not all(isinstance(level, int | float) for level in column.levels):
            raise ValueError(
                f"{error_prefix} computes with {column.name!r}, which holds category labels, as a "
                "group and categorical or ordinal columns do. In rules, compute only with numbers, "
                "dates and booleans."
            )
