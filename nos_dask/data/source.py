"""A table as blocks of known length, each of which streams its rows in batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from nos_dask.data.casts import conform
from nos_dask.data.faults import reading
from nos_dask.data.storage import Location

BATCH_VALUES = 8_000_000  # bounds a reader's memory
_BLOCK_VALUES = 10_000_000
_BLOCK_ROWS = 500_000
_BATCH_ROWS = 131_072
_PIECES_PER_BLOCK = 256


class Piece(Protocol):
    """Consecutive rows of one file or array."""

    @property
    def name(self) -> str: ...
    @property
    def start(self) -> int: ...
    @property
    def rows(self) -> int: ...
    def tables(self, location: Any, schema: pa.Schema, verify: bool) -> Iterator[pa.Table]: ...


def batch_rows(columns: int) -> int:
    return min(_BATCH_ROWS, max(1_024, BATCH_VALUES // max(columns, 1)))


def block_rows(columns: int) -> int:
    return min(_BLOCK_ROWS, max(4_096, _BLOCK_VALUES // max(columns, 1)))


@dataclass(frozen=True)
class Batch:
    table: pa.Table
    rows: np.ndarray  # each row's number in the whole table
    origin: Callable[[int], str]  # names the file and row behind a row number


class Block:
    """The work of one Dask task. `pieces` may be a Dask Delayed that yields them."""

    def __init__(self, start: int, rows: int, pieces: Any) -> None:
        self.start, self.rows, self.pieces = start, rows, pieces


def into_blocks(pieces: Iterable[Piece], columns: int) -> list[Block]:
    """Join small pieces, so that ten thousand files do not make ten thousand tasks."""
    blocks: list[Block] = []
    for piece in pieces:
        last = blocks[-1] if blocks else None
        if (
            last
            and last.start + last.rows == piece.start
            and last.rows + piece.rows <= block_rows(columns)
            and len(last.pieces) < _PIECES_PER_BLOCK
        ):
            last.pieces.append(piece)
            last.rows += piece.rows
        elif piece.rows:
            blocks.append(Block(piece.start, piece.rows, [piece]))
    return blocks


@dataclass(frozen=True)
class Layout:
    """Where the rows are. Blocks that a filter rules out are absent, but keep their numbers."""

    schema: pa.Schema
    rows: int
    blocks: list[Block] = field(repr=False)


def stream(
    pieces: Sequence[Piece], location: Location | None, schema: pa.Schema, verify: bool = True
) -> Iterator[Batch]:
    """The pieces' rows, in batches that are neither tiny nor large.

    Without `verify`, a reader may skip its checksums.
    """

    def label(piece: Piece) -> str:
        return location.label(piece.name) if location else "the table"

    def origin(row: int) -> str:
        piece = next(p for p in pieces if p.start <= row < p.start + p.rows)
        return f"{label(piece)} (row {row + 1:,} of the data)"

    def read() -> Iterator[pa.Table]:
        for piece in pieces:
            with reading(label(piece)):
                seen = 0
                for table in piece.tables(location, schema, verify):
                    seen += len(table)
                    yield conform(table, schema)
                if seen != piece.rows:
                    raise ValueError(f"it gave {seen:,} rows where {piece.rows:,} were declared")

    start, most = pieces[0].start, batch_rows(len(schema))
    for table in _at_least(read(), most // 4):
        size = -(-len(table) // max(1, round(len(table) / most)))
        for offset in range(0, len(table), max(size, 1)):
            part = table.slice(offset, size).combine_chunks()
            yield Batch(part, np.arange(start, start + len(part)), origin)
            start += len(part)


def batches(layout: Layout, location: Location | None) -> Iterator[Batch]:
    """Every row, one block at a time and in this process."""
    for block in layout.blocks:
        pieces = block.pieces.compute() if hasattr(block.pieces, "compute") else block.pieces
        yield from stream(pieces, location, layout.schema)


def _at_least(tables: Iterator[pa.Table], rows: int) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    for table in tables:
        waiting.append(table)
        if sum(map(len, waiting)) >= rows:
            yield pa.concat_tables(waiting)
            waiting = []
    if waiting:
        yield pa.concat_tables(waiting)
