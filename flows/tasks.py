"""Each stage as a Prefect task of its own, cached and retried. A flow of your own may chain them.

Prefect's own result store is not used: it does not write atomically, cannot tell a damaged entry
from a good one, and would need a saved block, credentials included, for an object store.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from prefect import Task
from prefect.blocks.system import Secret
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed, State

from nos_dask.api.analysis import prepare
from nos_dask.data.storage import require_writable
from nos_dask.errors import NosError, OptionError, StorageError
from nos_dask.flows import artifacts
from nos_dask.pipeline.cache import StageCache, spool_folder
from nos_dask.pipeline.cluster import LostWork
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.plan import Plan
from nos_dask.pipeline.runner import Runner, Stage
from nos_dask.pipeline.stages import artifacts as writing
from nos_dask.pipeline.stages import load as loading
from nos_dask.pipeline.stages import nuisances as fitting
from nos_dask.pipeline.stages import pilot as piloting
from nos_dask.pipeline.stages import probabilities as weighing
from nos_dask.pipeline.stages import sample as sampling
from nos_dask.pipeline.stages import solve as solving
from nos_dask.results.comparison import Comparison
from nos_dask.results.result import Result
from nos_dask.spec import Analysis, Caching, Execution, parse, take

RETRY_SECONDS = [1.0, 4.0, 15.0]
_MAY_PASS = "Interrupted"
_runner = ContextVar[Runner | None]("runner", default=None)


def secret(name: str) -> str:
    try:
        block: Any = Secret.load(name)
    except ValueError:
        raise OptionError(f"the Prefect server has no Secret block called {name!r}") from None
    return str(block.get())


def describe(data: Any, **options: Any) -> tuple[loading.Source, Analysis]:
    """What `nos.fit` takes, checked, as the arguments of `load`."""
    for name in sorted(options.keys() & Execution.model_fields.keys() - {"catalog"}):
        raise OptionError(f"{name} says where to run: give it to `session`")
    request = prepare(data, options, secrets=secret)
    return request.source, request.analyses[0]


@contextmanager
def session(**options: Any) -> Iterator[None]:
    """Tasks called inside share one connection, and these options for where to run and cache."""
    caching = take(Caching, options)
    execution, store = parse(Execution, options), StageCache(caching.cache)
    require_writable(store.location, f"the cache {store.location}")
    with Engine(execution) as engine:
        token = _runner.set(Runner(engine, store, caching.refresh))
        try:
            yield
        finally:
            _runner.reset(token)


def _may_pass(task: Any, task_run: Any, state: State) -> bool:
    return _MAY_PASS in (state.name, getattr(state.data, "name", None))


class _ValueTask(Task):
    """Its function returns a state, so as to name it. A caller gets the value or the error."""

    def __call__(self, *arguments: Any, return_state: bool = False, **keywords: Any) -> Any:
        state = super().__call__(*arguments, return_state=True, **keywords)
        return state if return_state else state.result()

    def with_options(self, **options: Any) -> Any:
        copy = super().with_options(**options)
        copy.__class__ = _ValueTask  # Prefect makes the copy a plain Task
        return copy


def retried_task(name: str) -> Callable[[Callable[..., Any]], Task]:
    """A task that is tried again after a fault that may pass, and never after bad input."""

    def decorate(body: Callable[..., Any]) -> Task:
        @wraps(body)
        def attempt(*arguments: Any, **keywords: Any) -> Any:
            try:
                return body(*arguments, **keywords)
            except NosError as failure:  # a state, since an exception is logged with its traceback
                kind = _MAY_PASS if isinstance(failure, StorageError | LostWork) else "Failed"
                return Failed(name=kind, message=str(failure), data=failure)

        return _ValueTask(
            attempt,
            name=name,
            task_run_name=name,
            retries=len(RETRY_SECONDS),
            retry_delay_seconds=RETRY_SECONDS,
            retry_condition_fn=_may_pass,
            cache_policy=NO_CACHE,
            persist_result=False,
        )

    return decorate


def _fetch(stage: Stage, *arguments: Any) -> State:
    with nullcontext() if _runner.get() else session():
        runner = _runner.get()
        assert runner is not None
        value, found = runner.fetch(stage, *arguments)
    return Completed(name="Cached" if found else "Completed", data=value)


@retried_task(loading.load.name)
def load(source: loading.Source, analysis: Analysis) -> Any:
    """Open Parquet, Zarr or another source as Dask arrays."""
    source.spool_folder = spool_folder()
    return _fetch(loading.load, source, analysis)


@retried_task(piloting.draw_pilot.name)
def draw_pilot(table: loading.Table, *analyses: Analysis) -> Any:
    """Read the table once, for its census and the pilot."""
    return _fetch(piloting.draw_pilot, table, *analyses)


@retried_task(fitting.fit_nuisances.name)
def fit_nuisances(pilot: piloting.Pilot, plan: Plan) -> Any:
    """Split the pilot into folds, and fit the cross-fitted nuisances."""
    return _fetch(fitting.fit_nuisances, pilot, plan)


@retried_task(weighing.compute_probabilities.name)
def compute_probabilities(table: loading.Table, nuisances: fitting.Nuisances, plan: Plan) -> Any:
    """Every row's chance of being drawn, as a lazy array."""
    return _fetch(weighing.compute_probabilities, table, nuisances, plan)


@retried_task(sampling.draw_sample.name)
def draw_sample(*probabilities: weighing.Probabilities) -> Any:
    """Read the table again, for the draws and the sums over every row."""
    return _fetch(sampling.draw_sample, *probabilities)


@retried_task(solving.solve.name)
def solve(sample: sampling.Sampled, plan: Plan) -> Any:
    """Solve the score equation, and work out the variance."""
    return _fetch(solving.solve, sample, plan)


@retried_task(writing.write_artifacts.name)
def write_artifacts(
    found: Result | Comparison, out: str | None = None, probabilities: bool = False
) -> Any:
    """Write the record, and show the summary and the charts on the run's page."""
    state = _fetch(writing.write_artifacts, found, out, probabilities)
    artifacts.publish_found(found, str(state.data))
    return state


@cache
def _task_of(stage: Stage) -> Task:
    """For a stage that no flow of the user's own calls, and so has no task by name."""

    def body(*arguments: Any) -> Any:
        for source in (own for own in arguments if isinstance(own, loading.Source)):
            source.spool_folder = spool_folder()
        return _fetch(stage, *arguments)

    body.__name__ = body.__qualname__ = stage.work.__name__
    body.__doc__ = stage.work.__doc__
    return retried_task(stage.name)(body)


class AsTasks:
    """The chain's `run` inside a flow. It notes the state in which each task ended."""

    def __init__(self) -> None:
        self.states: list[tuple[str, str]] = []

    def __call__(self, stage: Stage, *arguments: Any) -> Any:
        task = globals().get(stage.work.__name__) or _task_of(stage)
        state = task(*arguments, return_state=True)
        self.states.append((stage.name, str(state.name)))
        return state.result()
