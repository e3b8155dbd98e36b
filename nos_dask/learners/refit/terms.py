"""Functions of the controls as a graph of small operations, and the kernels that evaluate it.

A term is a node's number. Operands come before the nodes that use them, and equal nodes are one.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numba import carray

from nos_dask.learners.jit import compiled
from nos_dask.learners.kernels import floats_at

Columns = Mapping[int, np.ndarray]
_TILE = 512
_TABLE_VALUES = 200_000
_NONE = -1
_SINE_SERIES = tuple(np.float32(1 / (k * (k + 1))) for k in (10, 8, 6, 4, 2))


class Op(IntEnum):
    """x, y and z are a node's operands, and a and b its constants."""

    ONE = 0
    COLUMN = 1  # column number b, with a where it is missing
    MISSING = 2  # whether column number b is missing, less a
    AFFINE = 3  # (x - a) b
    PRODUCT = 4  # x y - a
    ADD = 5  # x + a y
    RATIO = 6  # x / y
    CLIP = 7  # x, held between a and b
    ROOT = 8  # sign(x) sqrt|x|
    SOFT_LOG = 9  # 16 sinh(asinh(x) / 16): near a signed logarithm, and takes only square roots
    SQUASH = 10  # x / sqrt(x^2 + a)
    LEGENDRE = 11  # a x y - b z
    STEP = 12  # (x > a) - b
    EQUALS = 13  # (x = a) - b
    HINGE = 14  # max((x - a) b, 0)
    LOOKUP = 15  # entry x of table number b, whose last entry is number a
    WAVE = 16  # cos(2 pi (x - a))


class Graph:
    def __init__(self) -> None:
        self._numbers: dict[tuple, int] = {}
        self._codes = np.zeros((1024, 4), np.intp)  # the operation, then its operands
        self.constants = np.zeros((1024, 2), np.float32)
        self.tables = list[np.ndarray]()
        self.one = self.node(Op.ONE)

    def node(self, op: Op, *operands: int, a: float = 0.0, b: float = 0.0) -> int:
        key = op, operands, a, b
        if (number := self._numbers.get(key)) is None:
            number = self._numbers[key] = len(self._numbers)
            if number == len(self._codes):
                self._codes = np.vstack([self._codes, self._codes])
                self.constants = np.vstack([self.constants, self.constants])
            self._codes[number] = (op, *operands, _NONE, _NONE, _NONE)[:4]
            self.constants[number] = a, b
        return number

    def lookup(self, code: int, size: int) -> tuple[int, np.ndarray]:
        """A node that reads a new table of zeros, and that table."""
        self.tables.append(np.zeros(size, np.float32))
        return self.node(Op.LOOKUP, code, a=size - 1, b=len(self.tables) - 1), self.tables[-1]

    def product(self, factors: Sequence[int]) -> int:
        factors = [own for own in factors if own != self.one]
        term = factors[0] if factors else self.one
        for factor in factors[1:]:
            term = self.node(Op.PRODUCT, term, factor)
        return term

    def partial_sums(self, terms: Sequence[int], weights: np.ndarray) -> list[int]:
        sums = [self.node(Op.AFFINE, terms[0], b=weights[0])]
        for term, weight in zip(terms[1:], weights[1:]):
            sums.append(self.node(Op.ADD, sums[-1], term, a=weight))
        return sums

    def program(self, terms: Sequence[int]) -> "Program":
        """What evaluates these distinct terms."""
        codes = self._codes[: max(terms) + 1]
        needed = np.flatnonzero(_needed(codes, np.array(terms)))
        slot = np.full(len(codes) + 1, _NONE)
        slot[terms] = np.arange(len(terms))
        helpers = needed[slot[needed] == _NONE]
        slot[helpers] = len(terms) + np.arange(len(helpers))
        steps = np.column_stack([codes[needed, 0], slot[needed], slot[codes[needed, 1:]]])
        read = self.constants[needed[steps[:, 0] == Op.LOOKUP], 1].astype(int).tolist()
        return Program(steps, self.constants[needed], len(terms), {j: self.tables[j] for j in read})

    def built_on(self, nodes: Sequence[int]) -> np.ndarray:
        """For every node, whether it changes with one of these."""
        marked = np.zeros(len(self._numbers), bool)
        marked[list(nodes)] = True
        _mark_users(self._codes, marked)
        return marked


@dataclass(frozen=True)
class Program:
    """Steps that each fill one row of a table. The terms are its first rows."""

    steps: np.ndarray  # the operation, the row to fill, and the operands' rows
    constants: np.ndarray
    terms: int
    tables: dict[int, np.ndarray]  # in the order of the steps that read them

    @property
    def _reads(self) -> np.ndarray:
        return np.flatnonzero((self.steps[:, 0] == Op.COLUMN) | (self.steps[:, 0] == Op.MISSING))

    @property
    def used(self) -> np.ndarray:
        return np.unique(self.constants[self._reads, 1]).astype(np.intp)

    def on(self, columns: Columns, rows: int) -> "Bound":
        reads = self._reads
        held = [np.ascontiguousarray(columns[int(j)], np.float32) for j in self.constants[reads, 1]]
        if rows > min(map(len, held), default=rows):
            raise IndexError("the rows to evaluate lie outside the columns")
        addresses = np.zeros(len(self.steps), np.uintp)
        addresses[reads] = [column.ctypes.data for column in held]
        addresses[self.steps[:, 0] == Op.LOOKUP] = [own.ctypes.data for own in self.tables.values()]
        return Bound(self, addresses, rows, held)

    def describe(self) -> dict[str, Any]:
        return {
            "terms": self.terms,
            "operations": [Op(op).name.lower() for op in self.steps[:, 0]],
            "rows": self.steps[:, 1:].tolist(),
            "constants": self.constants.tolist(),
            "tables": {str(j): own.tolist() for j, own in self.tables.items()},
        }


@dataclass(frozen=True)
class Bound:
    """A program with its columns. It keeps them alive, since the kernels hold only addresses."""

    program: Program
    addresses: np.ndarray
    rows: int
    held: list[np.ndarray]

    @property
    def width(self) -> int:
        """The values that it holds for each row."""
        return len(self.program.steps)

    def values(self, rows: slice = slice(None)) -> np.ndarray:
        """One row a term."""
        (start, stop, _), program = rows.indices(self.rows), self.program
        table = np.empty((len(program.steps), stop - start), np.float32)
        _fill(self.addresses, program.steps, program.constants, start, stop - start, table)
        return table[: program.terms]

    def table(self) -> np.ndarray:
        """The same for every row, without holding the steps on the way."""
        out = np.empty((self.program.terms, self.rows), np.float32)
        size = max(_TABLE_VALUES // self.width, _TILE)
        for start in range(0, self.rows, size):
            out[:, start : start + size] = self.values(slice(start, start + size))
        return out

    def combined(self, coefficients: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """One row for each column of coefficients. No BLAS: its rounding varies by block."""
        (start, stop, _), program = rows.indices(self.rows), self.program
        out = np.empty((coefficients.shape[1], stop - start))
        weights = np.ascontiguousarray(coefficients.T, np.float32)
        _combine(self.addresses, program.steps, program.constants, start, weights, out)
        return out


@compiled
def _needed(codes: np.ndarray, terms: np.ndarray) -> np.ndarray:
    needed = np.zeros(len(codes), np.bool_)
    for term in terms:
        needed[term] = True
    for node in range(len(codes) - 1, -1, -1):
        for operand in codes[node, 1:]:
            if needed[node] and operand != _NONE:
                needed[operand] = True
    return needed


@compiled
def _mark_users(codes: np.ndarray, marked: np.ndarray) -> None:
    for node in range(len(marked)):
        for operand in codes[node, 1:]:
            if operand != _NONE and marked[operand]:
                marked[node] = True


@compiled
def _fill(
    addresses: np.ndarray,
    steps: np.ndarray,
    constants: np.ndarray,
    start: int,
    count: int,
    table: np.ndarray,
) -> None:
    zero, one = np.float32(0), np.float32(1)
    for step in range(len(steps)):
        op, a, b = steps[step, 0], constants[step, 0], constants[step, 1]
        out, x = table[steps[step, 1]], table[steps[step, 2]]
        y, z = table[steps[step, 3]], table[steps[step, 4]]
        if op == Op.PRODUCT:
            for i in range(count):
                out[i] = x[i] * y[i] - a
        elif op == Op.LEGENDRE:
            for i in range(count):
                out[i] = a * x[i] * y[i] - b * z[i]
        elif op == Op.AFFINE:
            for i in range(count):
                out[i] = (x[i] - a) * b
        elif op == Op.COLUMN:
            column = carray(floats_at(addresses[step]), start + count)[start:]
            for i in range(count):
                out[i] = column[i] if column[i] == column[i] else a
        elif op == Op.MISSING:
            column = carray(floats_at(addresses[step]), start + count)[start:]
            for i in range(count):
                out[i] = -a if column[i] == column[i] else one - a
        elif op == Op.ADD:
            for i in range(count):
                out[i] = x[i] + a * y[i]
        elif op == Op.RATIO:
            for i in range(count):
                out[i] = x[i] / y[i]
        elif op == Op.CLIP:
            for i in range(count):
                out[i] = a if not x[i] > a else b if x[i] > b else x[i]
        elif op == Op.ROOT:
            for i in range(count):
                out[i] = np.copysign(np.sqrt(np.abs(x[i])), x[i])
        elif op == Op.SOFT_LOG:
            for i in range(count):
                grown = np.abs(x[i]) + np.sqrt(x[i] * x[i] + one)
                grown = np.sqrt(np.sqrt(np.sqrt(np.sqrt(grown))))
                out[i] = np.copysign(np.float32(8) * (grown - one / grown), x[i])
        elif op == Op.SQUASH:
            for i in range(count):
                out[i] = x[i] / np.sqrt(x[i] * x[i] + a)
        elif op == Op.STEP:
            for i in range(count):
                out[i] = one - b if x[i] > a else -b
        elif op == Op.EQUALS:
            for i in range(count):
                out[i] = one - b if x[i] == a else -b
        elif op == Op.HINGE:
            for i in range(count):
                value = (x[i] - a) * b
                out[i] = value if value > zero else zero
        elif op == Op.WAVE:
            for i in range(count):  # a polynomial, which unlike the library's cosine is vectorised
                turns = x[i] - a
                angle = np.float32(2 * np.pi) * (np.float32(0.25) - np.abs(turns - np.rint(turns)))
                total = one
                for divisor in _SINE_SERIES:
                    total = one - total * angle * angle * divisor
                out[i] = angle * total
        elif op == Op.LOOKUP:
            entries = carray(floats_at(addresses[step]), int(a) + 1)
            for i in range(count):
                out[i] = entries[int(zero if not x[i] > zero else a if x[i] > a else x[i])]
        else:
            for i in range(count):
                out[i] = one


@compiled
def _combine(
    addresses: np.ndarray,
    steps: np.ndarray,
    constants: np.ndarray,
    start: int,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    table = np.empty((len(steps), _TILE + 16), np.float32)  # padded against cache aliasing
    total = np.empty(_TILE, np.float32)
    for first in range(0, out.shape[1], _TILE):
        count = min(_TILE, out.shape[1] - first)
        _fill(addresses, steps, constants, start + first, count, table)
        for j in range(len(weights)):
            total[:] = 0
            for term in range(weights.shape[1]):
                weight, values = weights[j, term], table[term]
                for i in range(count):
                    total[i] += weight * values[i]
            for i in range(count):
                out[j, first + i] = total[i]
