"""The parser of filters and expressions. They are written as Python, and never run as code."""

import ast
import re
from collections.abc import Callable, Container
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nos_dask.data.types import family

COMPARISONS = {
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
_MIRRORED = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}
UNUSABLE = (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, pa.ArrowException)
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`([^`]*)`""")


class UnknownColumn(ValueError):
    """Its argument is the name."""


class Parser:
    """Makes a tree of tuples: (function, operands...), down to ("column", name) and ("value", v).

    What it cannot use raises one of `UNUSABLE`.
    """

    def __init__(self, names: Container[str], schema: pa.Schema | None) -> None:
        """Without a `schema`, the tree only serves to say which columns are needed."""
        self.columns: list[str] = []
        self.words: dict[str, set[str]] = {}  # the text that each column is compared with
        self._names, self.schema, self._quoted = names, schema, dict[str, str]()

    def syntax(self, text: str) -> ast.expr:
        return ast.parse(_QUOTED.sub(self._alias, text).strip(), mode="eval").body

    def _alias(self, match: re.Match) -> str:
        if match[1] is None:
            return match[0]
        self._quoted[alias := f"__quoted_{len(self._quoted)}"] = match[1]
        return alias

    def column(self, node: ast.expr) -> tuple:
        if not isinstance(node, ast.Name):
            raise ValueError(f"{ast.unparse(node)} is not a column")
        name = self._quoted.get(node.id, node.id)
        if name not in self._names:
            raise UnknownColumn(name)
        if name not in self.columns:
            self.columns.append(name)
        return "column", name

    def _literal(self, value: Any, column: tuple) -> Any:
        if isinstance(value, str):
            self.words.setdefault(column[1], set()).add(value)
        if self.schema is None:
            return value
        kind = self.schema.field(column[1]).type
        if pa.types.is_timestamp(kind) and isinstance(value, str):
            moment = pd.Timestamp(value)
            if moment.tz is not None and kind.tz is None:
                raise ValueError(f"{column[1]} has no time zone, but {value!r} has one")
            return moment.tz_localize(kind.tz) if moment.tz is None else moment
        if family(kind) == "boolean" and value in (0, 1):
            return bool(value)
        if {str: "text", int: "number", float: "number"}.get(type(value)) != family(kind):
            raise ValueError(f"{column[1]} holds {family(kind)} values, and {value!r} is not one")
        # The float32 nearest to 0.1 is not 0.1, yet it is what `== 0.1` means.
        return float(np.float32(value)) if kind == pa.float32() else value

    def condition(self, node: ast.expr) -> tuple:
        if isinstance(node, ast.BoolOp):
            name = "and_kleene" if isinstance(node.op, ast.And) else "or_kleene"
            return name, *map(self.condition, node.values)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return "invert", self.condition(node.operand)
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            return "and_kleene", *map(self.comparison, sides, node.ops, sides[1:])
        column = self.column(node)
        return "equal", column, ("value", self._literal(True, column))

    def comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> tuple:
        kind: Any = type(op)
        if kind in COMPARISONS and not isinstance(left, ast.Name):
            left, right, kind = right, left, _MIRRORED.get(kind, kind)
        column = self.column(left)
        if kind in COMPARISONS and isinstance(right, ast.Name):
            return COMPARISONS[kind], column, self.column(right)
        value = ast.literal_eval(right)
        if kind in COMPARISONS:
            return COMPARISONS[kind], column, ("value", self._literal(value, column))
        if kind in (ast.Is, ast.IsNot) and value is None:
            test: tuple = "is_null", column
        elif kind in (ast.In, ast.NotIn) and isinstance(value, list | tuple | set):
            test = "is_in", column, ("value", [self._literal(v, column) for v in value])
        else:
            raise ValueError("'in' takes a list, and 'is' takes None")
        return ("invert", test) if kind in (ast.IsNot, ast.NotIn) else test


def fold(tree: tuple, leaf: Callable[[tuple, bool], Any], positive: bool = True) -> Any:
    """Join the tests' outcomes. `leaf` is told whether a true one helps a row to pass."""
    name, *rest = tree
    if name == "invert":
        return pc.invert(fold(rest[0], leaf, not positive))
    if not name.endswith("kleene"):
        return leaf(tree, positive)
    if len(rest) == 1:
        return fold(rest[0], leaf, positive)
    half = len(rest) // 2  # Arrow walks an expression by recursion, so it must not be deep
    sides = (fold((name, *side), leaf, positive) for side in (rest[:half], rest[half:]))
    return getattr(pc, name)(*sides)
