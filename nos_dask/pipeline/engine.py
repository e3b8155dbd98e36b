"""Where tasks run: local threads, or a `distributed` cluster."""

import logging
import operator
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack
from functools import cache, reduce
from importlib import metadata
from typing import Any, Self

import dask
import dask.system
import numpy as np
import pyarrow as pa
from dask.callbacks import Callback
from threadpoolctl import ThreadpoolController

from nos_dask.data.source import Batch, Block, stream
from nos_dask.data.storage import Location
from nos_dask.errors import ClusterError, StorageError
from nos_dask.spec import Execution

log = logging.getLogger("nos_dask")
# What must agree between the driver and its workers for their numbers to agree.
PACKAGES = (
    "nos-dask",
    "dask",
    "distributed",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "scikit-learn",
    "scipy",
    "xgboost",
    "zarr",
)
_BLOCK_RETRY_SECONDS = (0.2, 1.0)
_PROGRESS_SECONDS = 10
_MERGED_AT_ONCE = 4


class LostWork(ClusterError):
    """Workers died or the connection dropped; another attempt may succeed."""


@cache
def versions() -> dict[str, str]:
    def version(name: str) -> str:
        found = [*metadata.distributions(name=name), *metadata.distributions(name=f"{name}-cpu")]
        return found[0].version if found else "absent"

    return {name: version(name) for name in PACKAGES}


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the limit reaches it)

    return ThreadpoolController()


def one_blas_thread() -> Any:
    """Dask's threads already fill the cores, and BLAS rounds differently on several."""
    return _thread_pools().limit(limits=1, user_api="blas")


def _worker_plugin() -> Any:
    from distributed import WorkerPlugin

    class OneBlasThread(WorkerPlugin):
        """For workers started without Dask's nanny, which would have seen to it."""

        idempotent = True

        def setup(self, worker: Any) -> None:
            one_blas_thread()

    return OneBlasThread()


class Engine:
    """Runs Dask graphs. It connects on first use, so a run served from a cache needs no cluster."""

    def __init__(self, execution: Execution) -> None:
        self.execution, self._client, self._stack = execution, None, ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(one_blas_thread())
        self._stack.enter_context(warnings.catch_warnings())  # the learners' filters end here
        return self

    def __exit__(self, *failure: object) -> None:
        self._stack.close()

    @property
    def client(self) -> Any:
        may_be_active = "distributed" in sys.modules and not self.execution.threads
        if self._client is None and (self.execution.scheduler or may_be_active):
            self._client = self._connect()
        return self._client

    def _connect(self) -> Any:
        from distributed import Client, default_client

        address, timeout = self.execution.scheduler, self.execution.timeout
        if address is None:
            try:
                client = default_client()
            except ValueError:
                return None
        else:
            try:
                client = Client(address, timeout=timeout, set_as_default=False)
            except (OSError, ValueError):
                message = f"cannot reach the Dask scheduler at {address} within {timeout:g} s"
                raise ClusterError(message) from None
            self._stack.callback(client.close, timeout=2)
        try:
            client.wait_for_workers(1, timeout=timeout)
        except TimeoutError:
            raise ClusterError(f"the Dask cluster had no workers for {timeout:g} s") from None
        _check_versions(client)
        client.register_plugin(_worker_plugin(), name="nos-dask")
        return client

    def threads_for(self, shares: np.ndarray) -> list[int]:
        """Threads for long tasks with these shares of the work, so that they end together."""
        threads = [self.execution.threads or dask.system.CPU_COUNT]
        if self.client:
            threads = list(self.client.nthreads().values()) or [1]
        # A little over a thread's worth, as random folds have, does not earn another.
        return [int(np.clip(share * sum(threads) + 0.9, 1, min(threads))) for share in shares]

    def compute(self, tasks: Sequence[Any]) -> list[Any]:
        if self.client:
            return self._on_cluster(tasks)
        threads = self.execution.threads or dask.system.CPU_COUNT
        options = {"scheduler": "threads" if threads > 1 else "sync", "num_workers": threads}
        return list(dask.compute(*tasks, callbacks=[_Progress()._callback], **options))

    def _on_cluster(self, tasks: Sequence[Any]) -> list[Any]:
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        client, timeout = self.client, self.execution.timeout
        futures, last_seen = client.compute(list(tasks)), time.monotonic()
        try:
            while True:
                try:
                    for future in futures:
                        if future.exception(timeout=1):
                            future.result()
                    return client.gather(futures)
                except TimeoutError:
                    if client.nthreads():
                        last_seen = time.monotonic()
                    elif time.monotonic() - last_seen > timeout:
                        raise ClusterError(
                            f"the Dask cluster had no workers for {timeout:g} s"
                        ) from None
        except (KilledWorker, CommClosedError, CancelledError, ConnectionError) as failure:
            self._client = None
            raise LostWork(f"the Dask cluster lost the work: {failure}") from None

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


def _check_versions(client: Any) -> None:
    # A function of the standard library, since a worker may lack this package altogether.
    for worker, found in client.run(metadata.version, "nos-dask", on_error="return").items():
        if isinstance(found, Exception):
            raise ClusterError(f"nos_dask is not installed on the worker {worker}")
    for worker, theirs in client.run(_worker_versions).items():
        for name, ours in versions().items():
            if theirs.get(name) != ours:
                raise ClusterError(
                    f"the worker {worker} has {name} {theirs.get(name)}, and this process has "
                    f"{ours}: install the same versions on both"
                )


def _worker_versions() -> dict[str, str]:
    return versions()


class _Progress(Callback):
    def __init__(self) -> None:
        self.last = time.monotonic()

    def _posttask(self, key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
        if time.monotonic() - self.last > _PROGRESS_SECONDS:
            self.last, done = time.monotonic(), len(state["finished"])
            left = sum(len(state[name]) for name in ("ready", "waiting", "running"))
            log.info("  %d of %d tasks done", done, done + left)
