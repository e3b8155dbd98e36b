"""Where tasks run: local threads, or a `distributed` cluster."""

import logging
import sys
import time
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, Self

import dask
import dask.system
import numpy as np
from dask.callbacks import Callback

from nos_dask.pipeline.cluster import Cluster
from nos_dask.pipeline.environment import one_blas_thread
from nos_dask.spec import Execution

log = logging.getLogger("nos_dask")
_PROGRESS_SECONDS = 10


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

    @property
    def own_threads(self) -> int:
        """For work in this process."""
        return self.execution.threads or dask.system.CPU_COUNT

    @property
    def all_threads(self) -> int:
        return sum(self._threads_by_worker())

    def _threads_by_worker(self) -> list[int]:
        if cluster := self.cluster:
            return list(cluster.threads().values()) or [1]
        return [self.own_threads]

    def threads_for(self, shares: np.ndarray) -> list[int]:
        """Threads for long tasks with these shares of the work, so that they end together."""
        threads = self._threads_by_worker()
        # A little over a thread's worth, as random folds have, does not earn another.
        return [int(np.clip(share * sum(threads) + 0.9, 1, min(threads))) for share in shares]

    def compute(self, tasks: Sequence[Any]) -> list[Any]:
        if cluster := self.cluster:
            return cluster.compute(tasks)
        threads = self.own_threads
        options = {"scheduler": "threads" if threads > 1 else "sync", "num_workers": threads}
        return list(dask.compute(*tasks, callbacks=[_Progress()._callback], **options))


class _Progress(Callback):
    def __init__(self) -> None:
        self.last = time.monotonic()

    def _posttask(self, key: Any, result: Any, graph: Any, state: Any, worker: Any) -> None:
        if time.monotonic() - self.last > _PROGRESS_SECONDS:
            self.last, done = time.monotonic(), len(state["finished"])
            left = sum(len(state[name]) for name in ("ready", "waiting", "running"))
            log.info("  %d of %d tasks done", done, done + left)
