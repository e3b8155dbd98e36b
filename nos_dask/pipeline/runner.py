"""What every stage has in common: its key, its cache, its timing and the check for changed data.

A stage's key covers the keys of the products that it is given, and its own slice of the options.
So a new r or criterion reuses the pilot and the fits.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary

from nos_dask.data.dataset import Dataset
from nos_dask.data.storage import digest
from nos_dask.pipeline.cache import ABSENT, StageCache
from nos_dask.pipeline.engine import Engine, log


class Step(NamedTuple):
    stage: str
    seconds: float
    ended: datetime


class Product:
    """What a stage returns. The runner fills these in.

    Products are not dataclasses, since Prefect would search those field by field.
    """

    key: str
    history: dict[str, Step]  # this stage and all that led to it, by key
    cacheable: bool


@dataclass(frozen=True)
class Stage:
    """`work` takes the engine, then the arguments. The other functions take the arguments."""

    name: str
    work: Callable[..., Any]
    depends_on: Callable[..., Any] | None = None  # None: its effect is on disk, so it always runs
    reads: Callable[..., Dataset] | None = None
    prepare: Callable[..., tuple] = lambda *arguments: arguments  # is run even on a cache hit
    quiet: bool = False


def stage(name: str, **traits: Any) -> Callable[[Callable[..., Any]], Stage]:
    return lambda work: Stage(name, work, **traits)


class Run(Protocol):
    """A `Runner` itself, or something that calls it inside a task."""

    def __call__(self, stage: Stage, *arguments: Any) -> Any: ...


class Runner:
    def __init__(self, engine: Engine, cache: StageCache | None = None, refresh: bool = False):
        self.engine, self.cache, self.refresh = engine, cache, refresh
        self._at_hand = WeakValueDictionary[str, Any]()  # what compared analyses may share

    def __call__(self, stage: Stage, *arguments: Any) -> Any:
        return self.fetch(stage, *arguments)[0]

    def fetch(self, stage: Stage, *arguments: Any) -> tuple[Any, bool]:
        """The stage's value, and whether it was there already."""
        if stage.depends_on is None:
            return stage.work(self.engine, *arguments), False
        start, arguments = time.perf_counter(), stage.prepare(*arguments)
        inputs = [own for own in arguments if isinstance(own, Product)]
        key = digest(stage.name, [own.key for own in inputs], stage.depends_on(*arguments))
        if (value := self._at_hand.get(key)) is not None:
            return value, True
        cacheable = all(own.cacheable for own in inputs)
        cacheable &= not (stage.reads and stage.reads(*arguments).location is None)
        cache = self.cache if cacheable else None
        value = cache.get(key, arguments) if cache and not self.refresh else ABSENT
        found = value is not ABSENT
        if not stage.quiet:
            log.info("%s%s", stage.name, " (cached)" * found)
        if not found:
            value = self._compute(stage, arguments)
            if cache:
                cache.put(key, value, arguments)
        product: Any = getattr(value, "origin", value)  # a result's product is its origin
        product.key, product.cacheable = key, cacheable
        product.history = {key: step for own in inputs for key, step in own.history.items()}
        product.history[key] = Step(stage.name, time.perf_counter() - start, datetime.now(UTC))
        self._at_hand[key] = value
        return value, found

    def _compute(self, stage: Stage, arguments: tuple) -> Any:
        """The check comes before the cache, so nothing read from changing data is ever kept."""
        try:
            return stage.work(self.engine, *arguments)
        finally:
            if stage.reads:
                stage.reads(*arguments).refuse_change()
