"""Row filters, written as Python comparisons. They are parsed, and never run as code."""

import ast
import operator
import re
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nos_dask import limits
from nos_dask.data.types import family, nan_as_null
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
_QUOTED = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|`([^`]*)`""")

Range = Callable[[str], tuple[Any, Any] | None]


class Filter:
    """A tree of tuples: (function, operands...), with ("column", name) and ("value", v) leaves."""

    def __init__(self, text: str, names: list[str], schema: pa.Schema | None = None) -> None:
        """Without a `schema`, the filter can only say which columns it needs."""
        limits.require_at_most(len(text), limits.FILTER_CHARACTERS, "characters in where")
        self.columns: list[str] = []
        self._names, self._schema, self._quoted = names, schema, dict[str, str]()
        try:
            code = ast.parse(_QUOTED.sub(self._alias, text).strip(), mode="eval")
            self._tree = self._condition(code.body)
            if schema is not None:
                self.mask(schema.empty_table())
        except OptionError:
            raise
        except (SyntaxError, ValueError, TypeError, RecursionError, pa.ArrowException) as failure:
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
        if self._schema is None:
            return value
        kind = self._schema.field(column[1]).type
        if pa.types.is_timestamp(kind) and isinstance(value, str):
            moment = pd.Timestamp(value)
            return moment.tz_localize(kind.tz) if moment.tz is None else moment
        if family(kind) == "boolean" and value in (0, 1):
            return bool(value)
        if value is None or isinstance(value, str) != (family(kind) == "text"):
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
        return "equal", self._column(node), ("value", True)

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

        def value(tree: tuple) -> Any:
            name, *rest = tree
            if name in ("column", "value"):
                return nan_as_null(table[rest[0]]) if name == "column" else rest[0]
            operands = [value(operand) for operand in rest]
            if name == "is_in":
                found = pc.is_in(operands[0], pa.array(operands[1]).cast(operands[0].type))
                return pc.if_else(operands[0].is_null(), None, found)
            function = getattr(pc, name)
            return reduce(function, operands) if name.endswith("kleene") else function(*operands)

        return value(self._tree).fill_null(False).to_numpy()

    def may_match(self, range_of: Range) -> bool:
        """False only if no row whose columns lie within these (min, max) ranges can pass."""

        def possible(tree: tuple) -> bool:
            name, *rest = tree
            if name.endswith("kleene"):
                return (all if name == "and_kleene" else any)(map(possible, rest))
            if len(rest) < 2 or rest[1][0] != "value" or not (span := range_of(rest[0][1])):
                return True
            (low, high), value = span, rest[1][1]
            try:
                if name in ("equal", "is_in"):
                    return any(low <= v <= high for v in (value if name == "is_in" else [value]))
                if name.startswith("less"):
                    return (operator.lt if name == "less" else operator.le)(low, value)
                if name.startswith("greater"):
                    return (operator.gt if name == "greater" else operator.ge)(high, value)
            except TypeError:  # statistics in a type that Python cannot order against the value
                pass
            return True

        return possible(self._tree)
