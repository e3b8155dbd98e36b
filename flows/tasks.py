"""A stage as a Prefect task, with its caching and its retries.

Prefect's own result store is not used: it does not write atomically, cannot tell a damaged entry
from a good one, and would need a saved block, credentials included, for an object store.
"""

from collections.abc import Callable
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed, State

from nos_dask.errors import NosError, StorageError
from nos_dask.pipeline.cache import ABSENT, StageCache
from nos_dask.pipeline.cluster import LostWork
from nos_dask.pipeline.engine import log

RETRY_SECONDS = [1.0, 4.0, 15.0]
_MAY_PASS = "Interrupted"


class _Stage:
    """Carries a stage's value past Prefect, which would otherwise walk through all of it."""

    def __init__(self, work: Callable[[], Any], key: str, cache: StageCache | None, refresh: bool):
        self.work, self.key, self.cache, self.refresh = work, key, cache, refresh
        self.value: Any = ABSENT
        self.failure: NosError | None = None


def _may_pass(task: Any, task_run: Any, state: State) -> bool:
    return _MAY_PASS in (state.name, getattr(state.data, "name", None))


@task(
    retries=len(RETRY_SECONDS),
    retry_delay_seconds=RETRY_SECONDS,
    retry_condition_fn=_may_pass,
    cache_policy=NO_CACHE,
    persist_result=False,
)
def _run_stage(stage: _Stage) -> State:
    try:
        if stage.cache and not stage.refresh:
            stage.value = stage.cache.get(stage.key)
            if stage.value is not ABSENT:
                return Completed(name="Cached")
        stage.value = stage.work()
        if stage.cache:
            stage.cache.put(stage.key, stage.value)
    except NosError as failure:  # a state, since an exception would be logged with its traceback
        stage.failure = failure
        name = _MAY_PASS if isinstance(failure, StorageError | LostWork) else "Failed"
        return Failed(name=name, message=str(failure))
    return Completed()


class TaskRunner:
    """The chain's runner inside a flow."""

    def __init__(self, cache: StageCache | None = None, refresh: bool = False) -> None:
        self.cache, self.refresh = cache, refresh
        self.states: list[tuple[str, str]] = []

    def __call__(self, stage: str, key: str, work: Callable[[], Any]) -> Any:
        """An empty key marks a stage whose effect is on disk, which is never cached."""
        carrier = _Stage(work, key, self.cache if key else None, self.refresh)
        named = _run_stage.with_options(name=stage, task_run_name=stage)
        state = named(carrier, return_state=True)
        self.states.append((stage, str(state.name)))
        if not state.is_completed():
            if carrier.failure and state.message == str(carrier.failure):
                raise carrier.failure
            state.result()
        if state.name == "Cached" and stage != "load":
            log.info("%s (cached)", stage)
        return carrier.value
