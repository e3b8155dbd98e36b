"""Roles that are computed from stored columns: an expression, or the combined category `a:b`."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nos_dask import limits
from nos_dask.data.arithmetic import Arithmetic, evaluate
from nos_dask.data.combinations import combined, parts_of
from nos_dask.data.conditions import UNUSABLE, UnknownColumn
from nos_dask.data.types import CATEGORY, with_note
from nos_dask.errors import OptionError, suggest

_MAY_BE_DERIVED = ("y", "d", "z", "x", "weights", "along")
_TAKE_PATTERNS = ("x", "categorical")
_PATTERN = re.compile(r"[^( ]*[*?\[][^( ]*")
_OPERATOR = re.compile(r"[-+*/%^<>=(`]|\b(and|or|not|in|is|if)\b")
_DEEPEST = 200  # evaluating and pickling a tree both recurse


class Computed(NamedTuple):
    values: pa.Array
    undefined: np.ndarray  # for each row


class Derived(ABC):
    field: pa.Field
    columns: Collection[str]  # the stored ones that it needs
    amounts: Collection[str] = ()  # those that it computes with
    labels: Collection[str] = ()  # those whose values only name things
    words: dict[str, set[str]]  # the text that it compares each with

    def typed(self, schema: pa.Schema) -> "Derived":
        """Checked against its columns' types, and ready to compute."""
        return self

    @abstractmethod
    def compute(self, table: pa.Table) -> Computed: ...


class Combination(Derived):
    def __init__(self, text: str, parts: tuple[str, ...]) -> None:
        self.field = with_note(pa.field(text, pa.large_string()), CATEGORY)
        self.columns, self.labels, self.words = parts, parts, {}

    def compute(self, table: pa.Table) -> Computed:
        values = combined([table[name] for name in self.columns])
        return Computed(values, np.zeros(len(table), bool))


class Expression(Derived):
    def __init__(self, text: str, names: Collection[str], schema: pa.Schema | None = None) -> None:
        parser = Arithmetic(names, schema)
        self._tree = parser.amount(parser.syntax(text))
        self.columns, self.amounts, self.words = parser.columns, parser.amounts, parser.words
        self.field = pa.field(text, pa.bool_() if self._tree[0] == "condition" else pa.float64())
        if not self.columns:
            raise ValueError("it names no column")
        if _depth(self._tree) > _DEEPEST:
            raise ValueError(f"it nests over {_DEEPEST} operations")

    def typed(self, schema: pa.Schema) -> "Expression":
        try:
            checked = Expression(self.field.name, self.columns, schema)
            checked.compute(schema.empty_table())
        except UNUSABLE as failure:
            raise OptionError(f"cannot compute {self.field.name!r}: {failure}") from None
        return checked

    def compute(self, table: pa.Table) -> Computed:
        values = evaluate(self._tree, table)
        is_boolean = self.field.type == pa.bool_()
        column = pa.array(values == 1, mask=np.isnan(values)) if is_boolean else pa.array(values)
        return Computed(column, np.isinf(values))


def _depth(tree: tuple) -> int:
    return 1 + max([_depth(part) for part in tree if isinstance(part, tuple)], default=0)


def derive(role: str, text: str, names: Collection[str]) -> Derived:
    """What `text` stands for, given that it is no column and matches none."""
    limits.require_at_most(len(text), limits.FILTER_CHARACTERS, f"characters in {role}")
    parts = parts_of(text, names)
    if role in _MAY_BE_DERIVED and len(parts) > 1 and all(part in names for part in parts):
        if role != "x":
            product = " * ".join(parts)
            raise OptionError(f"{role}: {text!r} is a category, for x; a product is {product!r}")
        return Combination(text, parts)
    failure = None
    if role in _MAY_BE_DERIVED and _OPERATOR.search(text):
        try:
            return Expression(text, names)
        except UNUSABLE as raised:
            failure = raised
    raise OptionError(f"{role}: {_fault(role, text, names, failure)}")


def _fault(role: str, text: str, names: Collection[str], failure: Exception | None) -> str:
    """Told as the mistake that the text most looks like."""
    if role in _TAKE_PATTERNS and _PATTERN.fullmatch(text):
        return f"the pattern {text!r} matches no free column"
    if isinstance(failure, UnknownColumn):
        (unknown,) = failure.args
    elif failure:
        cause = getattr(failure, "msg", failure)
        spelling = suggest(text, names) if isinstance(failure, SyntaxError) else ""
        return f"{text!r} is neither a column nor an expression ({cause}){spelling}"
    else:
        parts = parts_of(text, names) if role == "x" else (text,)
        unknown = next(part for part in parts if part not in names)
    within = f" in {text!r}" * (unknown != text)
    return f"unknown column {unknown!r}{within}{suggest(unknown, names)}"


def refuse_ambiguous(pattern: str, match: str, names: Collection[str]) -> None:
    """`a*b` may be meant as a product, yet match a column such as `a_b`."""
    try:
        Expression(pattern, names)
    except UNUSABLE:
        return
    raise OptionError(
        f"x: {pattern!r} is both a product and a pattern that matches {match!r}: write "
        f"{f'({pattern})'!r} for the product, or name the columns"
    )
