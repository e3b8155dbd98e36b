"""A table's rows as Dask arrays with known chunks, and reductions over them.

A chunk is a `Stream`, which decodes its rows in batches as it is consumed. So a chunk that is
larger than memory does no harm, and each batch passes through every step while it is in cache.
"""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial, reduce
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
import pyarrow as pa
from dask.highlevelgraph import HighLevelGraph

from nos_dask.data.source import Block, Layout, stream
from nos_dask.data.storage import Location
from nos_dask.data.undefined import Tally, UndefinedRows
from nos_dask.errors import StorageError
from nos_dask.stats.reducer import Reducer

_RETRY_SECONDS = (0.2, 1.0)
_MERGED_AT_ONCE = 4
_OF_OBJECTS = np.empty(0, object)


class Reading(NamedTuple):
    location: Location | None
    schema: pa.Schema
    verify: bool


class Stream:
    def __init__(self, block: Block, reading: Reading, steps: tuple[Callable, ...] = ()) -> None:
        self.block, self.reading, self.steps = block, reading, steps

    def then(self, step: Callable) -> "Stream":
        return Stream(self.block, self.reading, (*self.steps, step))

    def consume(self, consumer: Callable[[Iterator[Any]], Any]) -> Any:
        """Give the batches to `consumer`, and start again if a read fails for a passing reason."""
        _keep_freed_pages()
        for pause in (*_RETRY_SECONDS, None):
            try:
                batches = (
                    stream(self.block.pieces, *self.reading) if self.block.pieces else iter(())
                )
                return consumer(reduce(lambda done, step: map(step, done), self.steps, batches))
            except StorageError:
                if pause is None:
                    raise
                time.sleep(pause)


@cache
def _keep_freed_pages() -> None:
    """Spare each batch the page faults of its temporary arrays, a quarter of a narrow pass.

    glibc reuses freed blocks up to the largest that it has seen freed, within 32 MiB: mallopt(3).
    """
    np.empty(16 * 2**20, np.uint8)


def read_columns(
    location: Location | None, layout: Layout, names: Sequence[str], verify: bool = True
) -> da.Array:
    """Every row, with only these columns decoded. Chunks that a filter rules out are not read."""
    blocks, end, wanted = list[Block](), 0, set(names)
    for block in (*layout.blocks, Block(layout.rows, 0, [])):
        blocks += [own for own in (Block(end, block.start - end, []), block) if own.rows]
        end = block.start + block.rows
    name = _unique("blocks")
    lazy = {i: own.pieces for i, own in enumerate(blocks) if dask.is_dask_collection(own.pieces)}
    layer: dict[Any, Any] = {
        (name, i): (Block, own.start, own.rows, lazy[i].key) if i in lazy else own
        for i, own in enumerate(blocks)
    }
    graph = HighLevelGraph.from_collections(name, layer, list(lazy.values()))
    array = da.Array(graph, name, (tuple(own.rows for own in blocks),), meta=_OF_OBJECTS)
    schema = pa.schema(field for field in layout.schema if field.name in wanted)
    return _by_chunk("read", Stream, array, Reading(location, schema, verify))


def map_batches(array: da.Array, step: Callable[[Any], Any], label: str) -> da.Array:
    return _by_chunk(label, Stream.then, array, step)


def to_values(array: da.Array, values_of: Callable, fill: Any, dtype: type) -> da.Array:
    """An ordinary array. `values_of` gives a batch's row numbers and their values."""
    meta: np.ndarray = np.empty(0, dtype)
    return _by_chunk("values", _values, array, (values_of, np.array(fill, dtype)), meta)


def _values(chunk: Stream, how: tuple[Callable, np.ndarray]) -> np.ndarray:
    def gather(batches: Iterator[Any]) -> np.ndarray:
        found = np.full(chunk.block.rows, how[1])
        for rows, values in map(how[0], batches):
            found[rows - chunk.block.start] = values
        return found

    return chunk.consume(gather)


def reduce_batches(array: da.Array, reducer: Reducer) -> Any:
    """The reducer's result as a Delayed. Computing it is one read of the table."""
    reduced = da.reduction(
        array,
        partial(_reduce_chunk, reducer),
        partial(_finalize, reducer),
        combine=partial(_combine, reducer),
        split_every=_MERGED_AT_ONCE,
        concatenate=False,
        keepdims=True,
        dtype=object,
        meta=_OF_OBJECTS,
        name=_unique("reduce"),
    )
    return reduced.to_delayed()[0]


def _reduce_chunk(reducer: Reducer, chunk: Any, **axes: Any) -> Any:
    if not isinstance(chunk, Stream):  # Dask tries each function on an empty array first
        return chunk
    if not chunk.block.pieces:
        return None

    def reduced(batches: Iterator[Any]) -> Any:
        try:
            return reduce(reducer.combine, map(reducer.chunk, batches))
        except UndefinedRows as failure:  # the read goes on, so that the error can count them all
            return failure.tally + Tally.of(batches)

    return chunk.consume(reduced)


def _combine(reducer: Reducer, parts: Any, **axes: Any) -> Any:
    present = [part for part in (parts if isinstance(parts, list) else [parts]) if part is not None]
    if tallies := [part for part in present if isinstance(part, Tally)]:
        return sum(tallies, Tally())
    return reduce(reducer.combine, present) if present else None


def _finalize(reducer: Reducer, parts: Any, **axes: Any) -> Any:
    if isinstance(whole := _combine(reducer, parts), Tally):
        raise whole.error()
    return reducer.finalize(whole)


def _by_chunk(
    label: str, function: Callable, array: da.Array, shared: Any, meta: np.ndarray = _OF_OBJECTS
) -> da.Array:
    """`shared` may hold fitted models, so it is a node of the graph, sent to each worker once."""
    node = dask.delayed(_Shared(shared), name=_unique("shared"), traverse=False)
    arguments = array, "i", node, None
    return da.blockwise(partial(_apply, function), "i", *arguments, name=_unique(label), meta=meta)


class _Shared:
    """Hides a value from Dask, which would search a tuple and call a function."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _apply(function: Callable, chunk: Any, shared: _Shared) -> Any:
    return function(chunk, shared.value)


def _unique(label: str) -> str:
    """Dask would otherwise hash the data, or take changed files for the same ones."""
    return f"{label}-{uuid.uuid4().hex}"
