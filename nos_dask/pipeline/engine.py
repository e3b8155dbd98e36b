"""Where tasks run: local threads, or a `distributed` cluster."""

import logging
import operator
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cache, reduce
from typing import Any, Self

import dask
import dask.system
import numpy as np
import pyarrow as pa
from dask.callbacks import Callback

from nos_dask.data.source import Batch, Block, stream
from nos_dask.data.storage import Location
from nos_dask.errors import StorageError
from nos_dask.pipeline.cluster import Cluster
from nos_dask.pipeline.environment import one_blas_thread
from nos_dask.spec import Execution

log = logging.getLogger("nos_dask")
_BLOCK_RETRY_SECONDS = (0.2, 1.0)
_PROGRESS_SECONDS = 10
_MERGED_AT_ONCE = 4


class Engine:
    """Runs Dask graphs. It connects on first use, so a run served from a cache needs no cluster."""

    def __init__(self, execution: Execution) -> None:
        self.execution, self._stack = execution, ExitStack()
        self._cluster: Cluster | None = None

    def __enter__(self) -> Self:
        self._stack.enter_context(one_blas_thread())
        self._stack.enter_context(warnings.catch_warnings())  # the learners' filters end here
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        with self._stack:
            if self._cluster and failure:  # of work that was given to `client` itself
                self._cluster.raise_if_lost(failure)

    @property
    def cluster(self) -> Cluster | None:
        may_be_active = "distributed" in sys.modules and not self.execution.threads
        unconnected = self._cluster is None or self._cluster.is_lost
        if unconnected and (self.execution.scheduler or may_be_active):
            self._cluster = Cluster.join(self.execution, self._stack)
        return self._cluster

    @property
    def client(self) -> Any:
        return cluster.client if (cluster := self.cluster) else None

    def threads_for(self, shares: np.ndarray) -> list[int]:
        """Threads for long tasks with these shares of the work, so that they end together."""
        threads = [self.execution.threads or dask.system.CPU_COUNT]
        if cluster := self.cluster:
            threads = list(cluster.threads().values()) or [1]
        # A little over a thread's worth, as random folds have, does not earn another.
        return [int(np.clip(share * sum(threads) + 0.9, 1, min(threads))) for share in shares]

    def compute(self, tasks: Sequence[Any]) -> list[Any]:
        if cluster := self.cluster:
            return cluster.compute(tasks)
        threads = self.execution.threads or dask.system.CPU_COUNT
        options = {"scheduler": "threads" if threads > 1 else "sync", "num_workers": threads}
        return list(dask.compute(*tasks, callbacks=[_Progress()._callback], **options))

    def sweep(self, reader: "Reader", blocks: Sequence[Block]) -> Any:
        """One pass: the sum, by `+`, of what the reader makes of every batch."""
        parts = reader.tasks(blocks)
        while len(parts) > 1:
            starts = range(0, len(parts), _MERGED_AT_ONCE)
            parts = [dask.delayed(_merge)(*parts[i : i + _MERGED_AT_ONCE]) for i in starts]
        return self.compute(parts)[0]


class Reader:
    """Reads blocks and turns each batch into something. It is sent to each worker once."""

    def __init__(
        self,
        location: Location | None,
        schema: pa.Schema,
        work: Callable[[Batch], Any],
        verify: bool = True,
    ) -> None:
        self.location, self.schema, self.work, self.verify = location, schema, work, verify

    def tasks(self, blocks: Sequence[Block]) -> list[Any]:
        """For each block, the lazy sum over its batches."""
        shared = dask.delayed(self, traverse=False)
        # Dask would search a bare list of pieces for collections, so it gets the block instead.
        inputs = (b.pieces if dask.is_dask_collection(b.pieces) else b for b in blocks)
        return [dask.delayed(_read_block)(shared, block) for block in inputs]


@cache
def _keep_freed_pages() -> None:
    """Spare each batch the page faults of its temporary arrays, a quarter of a narrow pass.

    glibc reuses freed blocks up to the largest that it has seen freed, within 32 MiB: mallopt(3).
    """
    np.empty(16 * 2**20, np.uint8)


def _read_block(reader: Reader, block: Any) -> Any:
    _keep_freed_pages()
    pieces = block.pieces if isinstance(block, Block) else block
    for pause in (*_BLOCK_RETRY_SECONDS, None):
        try:
            batches = stream(pieces, reader.location, reader.schema, reader.verify)
            return reduce(operator.add, map(reader.work, batches))
        except StorageError:
            if pause is None:
                raise
            time.sleep(pause)


class Each(tuple):
    """The outcomes of several jobs that share a pass."""

    def __add__(self, other: Any) -> "Each":
        return Each(map(operator.add, self, other))


def each(jobs: Sequence[Callable[[Batch], Any]], batch: Batch) -> Each:
    return Each(job(batch) for job in jobs)


def _merge(*parts: Any) -> Any:
    return reduce(operator.add, parts)


class _Progress(Callback):
    def __init__(self) -> None:
        self.last = time.monotonic()

    def _posttask(self, key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
        if time.monotonic() - self.last > _PROGRESS_SECONDS:
            self.last, done = time.monotonic(), len(state["finished"])
            left = sum(len(state[name]) for name in ("ready", "waiting", "running"))
            log.info("  %d of %d tasks done", done, done + left)
