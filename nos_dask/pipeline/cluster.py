"""Work on a `distributed` cluster, which may start empty, grow, shrink or die."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from queue import Empty, SimpleQueue
from typing import Any, Self

from nos_dask.errors import ClusterError, NosError
from nos_dask.pipeline.environment import one_blas_thread, versions
from nos_dask.spec import Execution


class LostWork(ClusterError):
    """Workers died or the connection dropped; another attempt may succeed."""


class Cluster:
    def __init__(self, client: Any, timeout: float) -> None:
        self.client, self.timeout, self.is_lost = client, timeout, False
        self._scheduler = f"the Dask scheduler at {client.scheduler.address}"
        self._checked = set[str]()

    @classmethod
    def join(cls, execution: Execution, cleanup: ExitStack) -> Self | None:
        """The cluster at the given address, else the active client's, once it has a worker."""
        from distributed import default_client

        if execution.scheduler:
            client = _connect(execution.scheduler, execution.timeout)
            cleanup.callback(_close, client)
        else:
            try:
                client = default_client()
            except ValueError:
                return None
        cluster = cls(client, execution.timeout)
        with cluster._talking():
            # An adaptive cluster starts a worker only for a task, and keeps one for a held result.
            first = client.submit(os.getpid, pure=False)
            cleanup.callback(first.release)
            cluster._wait_for(first)
            cluster._check_new_workers()
            client.register_plugin(_worker_plugin(), name="nos-dask")
        return cluster

    def threads(self) -> dict[str, int]:
        """Of each worker, by its address."""
        with self._talking():
            return self.client.nthreads(callback_timeout=self.timeout)

    def compute(self, tasks: Sequence[Any]) -> list[Any]:
        with self._talking():
            futures = self.client.compute(list(tasks))
            failure = next((own for own in map(self._wait_for, futures) if own is not None), None)
            self._check_new_workers()
            if failure is None:
                return self.client.gather(futures)
        # Outside the block, so that a task's own TimeoutError is not taken for the cluster's.
        self.raise_if_lost(failure)
        raise failure

    def as_completed(self, futures: Collection[Future]) -> Iterator[Future]:
        """The futures of the client's executor, which alone would wait for workers for ever."""
        done = SimpleQueue[Future]()
        for future in futures:
            future.add_done_callback(done.put)
        for _ in futures:
            yield self._patiently(done.get)

    def raise_if_lost(self, failure: BaseException) -> None:
        """Raise `LostWork` if a task ended in `failure` through no fault of its own."""
        from distributed import KilledWorker

        if isinstance(failure, KilledWorker):
            raise LostWork(
                f"{failure.allowed_failures + 1} Dask workers died in turn on the same task, "
                "perhaps for lack of memory: see their logs"
            ) from None
        if isinstance(failure, CancelledError):
            self.threads()  # fails if the scheduler is gone
            raise LostWork(f"{self._scheduler} cancelled the work") from None

    @contextmanager
    def _talking(self) -> Iterator[None]:
        """A client that has lost its scheduler fails in many ways, by how far it has closed."""
        lost = LostWork(f"lost the connection to {self._scheduler}")
        try:
            if self.client.status != "running":
                raise ConnectionError
            yield
        except NosError:
            raise
        except Exception as failure:
            if self.client.status == "running" and not isinstance(
                failure, OSError | CancelledError
            ):
                raise
            self.is_lost = True
            raise lost from None

    def _wait_for(self, future: Any) -> BaseException | None:
        """What the task raised, if anything."""
        return self._patiently(future.exception)

    def _patiently(self, wait: Callable[..., Any]) -> Any:
        """What `wait` returns. It may take any time while there are workers."""
        last_seen = time.monotonic()
        while True:
            with suppress(TimeoutError, Empty):  # only the wait's: a task's is returned, not raised
                return wait(timeout=1)
            if self.threads():
                last_seen = time.monotonic()
            elif time.monotonic() - last_seen > self.timeout:
                raise ClusterError(f"the Dask cluster had no workers for {self.timeout:g} s")

    def _check_new_workers(self) -> None:
        """No result is accepted while a worker has other versions, even one that joined late."""
        if not (new := list(self.threads().keys() - self._checked)):
            return
        # A function of the standard library, since a worker may lack this package altogether.
        installed = self.client.run(metadata.version, "nos-dask", workers=new, on_error="return")
        for worker, found in installed.items():
            if isinstance(found, metadata.PackageNotFoundError):
                raise ClusterError(f"nos_dask is not installed on the worker {worker}")
        for worker, theirs in self.client.run(_versions, workers=new, on_error="return").items():
            if not isinstance(theirs, OSError):  # else it has left meanwhile
                _require_our_versions(worker, theirs)
        self._checked.update(new)


def _require_our_versions(worker: str, theirs: dict[str, str] | Exception) -> None:
    if isinstance(theirs, Exception):
        raise ClusterError(
            f"the worker {worker} cannot run this release of nos_dask ({theirs}): "
            "install the same versions on both"
        )
    for name, ours in versions().items():
        if theirs.get(name) != ours:
            raise ClusterError(
                f"the worker {worker} has {name} {theirs.get(name)}, and this process has "
                f"{ours}: install the same versions on both"
            )


def _versions() -> dict[str, str]:
    return versions()


def _connect(address: str, timeout: float) -> Any:
    from distributed import Client, Security

    unreachable = f"cannot reach the Dask scheduler at {address}"
    try:
        certificates = Security().get_connection_args("client")["ssl_context"]
    except (OSError, ValueError) as failure:
        message = f"cannot load the certificates that Dask's distributed.comm.tls names: {failure}"
        raise ClusterError(message) from None
    try:
        return Client(address, timeout=timeout, set_as_default=False)
    except TimeoutError:
        raise ClusterError(f"{unreachable} within {timeout:g} s") from None
    except (OSError, ValueError, TypeError, RuntimeError) as failure:
        if isinstance(failure, TypeError) and certificates is None:
            raise ClusterError(
                f"{unreachable}: TLS needs certificates, so set ca-file, client.cert and "
                "client.key under distributed.comm.tls in Dask's configuration"
            ) from None
        waited = f" within {timeout:g} s" if str(failure).startswith("Timed out") else ""
        raise ClusterError(f"{unreachable}{waited}: {_root_cause(failure)}") from None


def _root_cause(failure: BaseException) -> str:
    """Dask wraps the system's error in its own, which speak of its internals."""
    while failure.__cause__:
        failure = failure.__cause__
    failure = getattr(failure, "real_error", None) or failure  # Tornado's wrapper
    return getattr(failure, "strerror", None) or str(failure) or "no answer"


def _close(client: Any) -> None:
    with suppress(OSError, CancelledError):  # a scheduler that is gone cannot say goodbye
        client.close(timeout=2)


def _worker_plugin() -> Any:
    from distributed import WorkerPlugin

    class OneBlasThread(WorkerPlugin):
        """For workers started without Dask's nanny, which would have seen to it."""

        idempotent = True

        def setup(self, worker: Any) -> None:
            one_blas_thread()

    return OneBlasThread()
