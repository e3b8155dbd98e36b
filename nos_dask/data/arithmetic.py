"""Arithmetic on columns: what it adds to the parser of conditions, and its values on rows.

Values are floats. NaN marks a row that lacks an input, and infinity one where there is no answer.
"""

import ast
from collections.abc import Callable, Container
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from nos_dask.data.comparisons import passes
from nos_dask.data.conditions import COMPARISONS, Parser, fold
from nos_dask.data.types import family, numbers
from nos_dask.errors import suggest

_OF_ONE = ("log", "log1p", "log2", "log10", "exp", "sqrt", "abs", "floor", "ceil", "arcsinh")
_FUNCTIONS = {name: name for name in _OF_ONE} | {"min": "minimum", "max": "maximum"}
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
}
_LARGEST_EXACT = 2.0**53


class Arithmetic(Parser):
    """Its own nodes are "condition", "computed", "if" and those named after NumPy's functions."""

    def __init__(self, names: Container[str], schema: pa.Schema | None) -> None:
        super().__init__(names, schema)
        self.amounts: set[str] = set()  # the columns that it computes with

    def amount(self, node: ast.expr) -> tuple:
        match node:
            case ast.Name():
                return self._numeric_column(node)
            case ast.Constant(int() | float() | None as value):
                return "value", np.nan if value is None else float(value)
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
                return "condition", self.condition(node)
            case ast.IfExp(test, body, otherwise):
                chooser = "condition", self.condition(test)
                return "if", chooser, self.amount(body), self.amount(otherwise)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)], self.amount(operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)], self.amount(left), self.amount(right)
            case ast.BinOp(op=ast.BitXor()):
                raise ValueError("write ** for a power")
            case ast.Call(ast.Name(name), arguments, []):
                return _function(name, len(arguments)), *map(self.amount, arguments)
        raise ValueError(f"{ast.unparse(node)} is not arithmetic or a comparison")

    def comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> tuple:
        """A column as it stands is compared as a filter does it: in its own type, exactly."""
        kind: Any = type(op)
        if kind not in COMPARISONS or (_is_plain(left) and _is_plain(right)):
            return super().comparison(left, op, right)
        return "computed", (COMPARISONS[kind], self.amount(left), self.amount(right))

    def _numeric_column(self, node: ast.Name) -> tuple:
        _, name = column = self.column(node)
        self.amounts.add(name)
        kind = "number" if self.schema is None else family(self.schema.field(name).type)
        if kind not in ("number", "boolean"):
            raise ValueError(f"{name} holds {kind} values, which can only be compared")
        return column


def _is_plain(node: ast.expr) -> bool:
    unsigned = node.operand if isinstance(node, ast.UnaryOp) else node
    return isinstance(node, ast.Name) or isinstance(unsigned, ast.Constant)


def _function(name: str, arguments: int) -> str:
    if name not in _FUNCTIONS:
        known = suggest(name, _FUNCTIONS) or f"; there are {', '.join(_FUNCTIONS)}"
        raise ValueError(f"unknown function {name!r}{known}")
    if arguments != (1 if name in _OF_ONE else 2):
        raise ValueError(f"{name} takes {'one value' if name in _OF_ONE else 'two values'}")
    return _FUNCTIONS[name]


def evaluate(tree: tuple, table: pa.Table) -> np.ndarray:
    name, *operands = tree
    if name == "value":
        return np.full(len(table), operands[0])
    if name == "column":
        return np.asarray(numbers(table[operands[0]]), float)
    if name == "condition":
        return _truth(operands[0], table)
    values = [evaluate(operand, table) for operand in operands]
    if name == "if":
        chooser, body, otherwise = values
        return np.where(chooser == 1, body, np.where(chooser == 0, otherwise, chooser))
    found = _applied(getattr(np, name), values)
    if name == "remainder":  # a float has lost the last digits of a larger number
        found[(np.abs(values[0]) >= _LARGEST_EXACT) & ~np.isnan(found)] = np.inf
    return found


def _applied(function: Callable, values: list[np.ndarray]) -> np.ndarray:
    with np.errstate(all="ignore"):
        found = np.asarray(function(*values), float)
    if not (sound := reduce(np.logical_and, map(np.isfinite, (found, *values)))).all():
        found[~sound] = np.inf
        found[reduce(np.logical_or, map(np.isnan, values))] = np.nan
    return found


def _truth(tree: tuple, table: pa.Table) -> np.ndarray:
    """One side of `and` or `or` may settle a row where the other has no value."""
    undefined = np.zeros(len(table), bool)

    def outcome(test: tuple, positive: bool) -> pa.ChunkedArray:
        if test[0] != "computed":
            return passes(test, table)
        values = evaluate(test[1], table)
        undefined[np.isinf(values)] = True
        return pa.chunked_array([pa.array(values == 1, mask=~np.isfinite(values))])

    found = np.asarray(numbers(fold(tree, outcome)), float)
    return np.where(undefined & np.isnan(found), np.inf, found)
