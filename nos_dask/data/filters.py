"""Row filters, written as Python comparisons. They are parsed, and never run as code."""

import ast
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nos_dask import limits
from nos_dask.data.comparisons import on_statistics, passes
from nos_dask.data.partitions import Implied
from nos_dask.data.types import family
from nos_dask.errors import OptionError, suggest

_COMPARISONS = {
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
}
_MIRRORED = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}
_UNUSABLE = (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, pa.ArrowException)
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`([^`]*)`""")


class Filter:
    """A tree of tuples: (function, operands...), with ("column", name) and ("value", v) leaves."""

    def __init__(self, text: str, names: list[str], schema: pa.Schema | None = None) -> None:
        """Without a `schema`, the filter can only say which columns it needs."""
        limits.require_at_most(len(text), limits.FILTER_CHARACTERS, "characters in where")
        self.columns: list[str] = []
        self.words: dict[str, set[str]] = {}  # the text that each column is compared with
        self._pruning: dict[tuple, pc.Expression] = {}
        self._names, self._schema, self._quoted = names, schema, dict[str, str]()
        try:
            code = ast.parse(_QUOTED.sub(self._alias, text).strip(), mode="eval")
            self._tree = self._condition(code.body)
            if schema is not None:
                self.mask(schema.empty_table())
        except OptionError:
            raise
        except _UNUSABLE as failure:
            raise OptionError(
                f"where: cannot use {text!r} ({getattr(failure, 'msg', failure)}); write "
                "comparisons such as: age >= 18 and state in ['CA', 'NY'] and `net pay` is not None"
            ) from None

    def _alias(self, match: re.Match) -> str:
        if match[1] is None:
            return match[0]
        self._quoted[alias := f"__quoted_{len(self._quoted)}"] = match[1]
        return alias

    def _column(self, node: ast.expr) -> tuple:
        if not isinstance(node, ast.Name):
            raise ValueError(f"{ast.unparse(node)} is not a column")
        name = self._quoted.get(node.id, node.id)
        if name not in self._names:
            raise OptionError(f"where: unknown column {name!r}{suggest(name, self._names)}")
        if name not in self.columns:
            self.columns.append(name)
        return "column", name

    def _literal(self, value: Any, column: tuple) -> Any:
        if isinstance(value, str):
            self.words.setdefault(column[1], set()).add(value)
        if self._schema is None:
            return value
        kind = self._schema.field(column[1]).type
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

    def _condition(self, node: ast.expr) -> tuple:
        if isinstance(node, ast.BoolOp):
            name = "and_kleene" if isinstance(node.op, ast.And) else "or_kleene"
            return name, *map(self._condition, node.values)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return "invert", self._condition(node.operand)
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
            return "and_kleene", *map(self._comparison, sides, node.ops, sides[1:])
        column = self._column(node)
        return "equal", column, ("value", self._literal(True, column))

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> tuple:
        kind: Any = type(op)
        if kind in _COMPARISONS and not isinstance(left, ast.Name):
            left, right, kind = right, left, _MIRRORED.get(kind, kind)
        column = self._column(left)
        if kind in _COMPARISONS and isinstance(right, ast.Name):
            return _COMPARISONS[kind], column, self._column(right)
        value = ast.literal_eval(right)
        if kind in _COMPARISONS:
            return _COMPARISONS[kind], column, ("value", self._literal(value, column))
        if kind in (ast.Is, ast.IsNot) and value is None:
            test: tuple = "is_null", column
        elif kind in (ast.In, ast.NotIn) and isinstance(value, list | tuple | set):
            test = "is_in", column, ("value", [self._literal(v, column) for v in value])
        else:
            raise ValueError("'in' takes a list, and 'is' takes None")
        return ("invert", test) if kind in (ast.IsNot, ast.NotIn) else test

    def mask(self, table: pa.Table) -> np.ndarray:
        """The rows that pass. As in SQL, a comparison with a missing value never passes."""
        return _fold(self._tree, lambda test, _: passes(test, table)).fill_null(False).to_numpy()

    def for_pruning(self, stored: pa.Schema, schema: pa.Schema, implied: Implied) -> pc.Expression:
        """What pyarrow.dataset may hold against a file's statistics without losing a row.

        The file has the types in `stored`, and is read as those in `schema`.
        """
        keys = {
            name: implied[name]
            for name in self.columns
            if name in implied and not isinstance(implied[name], range)
        }
        types = {name: stored.field(name).type for name in self.columns if name not in implied}
        memo = tuple(keys.items()), tuple(map(str, types.values()))
        if memo not in self._pruning:
            row = pa.table({n: pa.array([key], schema.field(n).type) for n, key in keys.items()})

            def leaf(test: tuple, positive: bool) -> pc.Expression:
                if all(name in keys for kind, name in test[1:] if kind == "column"):
                    return pc.scalar(passes(test, row)[0])
                known = on_statistics(test, types.get(test[1][1]))
                return pc.scalar(positive) if known is None else known

            self._pruning[memo] = _fold(self._tree, leaf)
        return self._pruning[memo]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pruning": {}}  # workers have no use for it


def _fold(tree: tuple, leaf: Callable[[tuple, bool], Any], positive: bool = True) -> Any:
    """Join the tests' outcomes. `leaf` is told whether a true one helps a row to pass."""
    name, *rest = tree
    if name == "invert":
        return pc.invert(_fold(rest[0], leaf, not positive))
    if not name.endswith("kleene"):
        return leaf(tree, positive)
    if len(rest) == 1:
        return _fold(rest[0], leaf, positive)
    half = len(rest) // 2  # Arrow walks an expression by recursion, so it must not be deep
    sides = (_fold((name, *side), leaf, positive) for side in (rest[:half], rest[half:]))
    return getattr(pc, name)(*sides)
