"""The refit: least squares on the reserve, and then the categories' effects from every row."""

from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from nos_dask.data.encoding import Encoded, Encoder
from nos_dask.learners.crossfit import CrossFit
from nos_dask.learners.refit.ids import UndeclaredIds
from nos_dask.learners.refit.inputs import Kind
from nos_dask.learners.refit.refitted import Refitted, Stacked
from nos_dask.learners.refit.refitter import Refit, Refitter
from nos_dask.learners.refit.rows import Rows, is_any_constant
from nos_dask.learners.refit.scouting.tables import MOST_ENTRIES
from nos_dask.learners.refit.signals import share_between
from nos_dask.models.base import Model
from nos_dask.pipeline.absorption import Absorber, Absorption
from nos_dask.pipeline.crossfitting import given
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.plan import Plan
from nos_dask.pipeline.reserve import Reserve, arrange, without_thin_levels
from nos_dask.pipeline.stages.load import Table
from nos_dask.pipeline.stages.pilot import KeptRows
from nos_dask.stats import allowance, freedom
from nos_dask.stats.partition import Partition, fold_of


@dataclass(frozen=True)
class Refitting:
    """What the refit leaves for the variance and the summary."""

    rows: int | None = None
    remainder: float = 0.0
    inflation: float = 1.0
    absorbed: dict[str, int] = field(default_factory=dict)  # each column's number of levels


@dataclass
class Workshop:
    """`encoder` and `data` change as ids are found, and as thin levels are set aside."""

    engine: Engine
    table: Table
    plan: Plan
    model: Model
    usable: int
    kept: KeptRows
    encoder: Encoder
    data: Encoded
    partition: Partition
    shared: dict[tuple[int, ...], Any] | None = None  # with other outcomes, by what is absorbed

    def refit(self, learned: list[CrossFit]) -> tuple[list[Refitted], Refitting]:
        """One fit for each of the pilot's splits, or one alone if there are none."""
        splits: list[CrossFit | None] = [*learned] or [None]
        with ThreadPoolExecutor(self.engine.own_threads) as pool:
            while True:
                reserve = self._reserve()
                try:
                    fits, found = zip(*(self._fit(reserve, own, pool) for own in splits))
                    break
                except UndeclaredIds as ids:
                    absorbed = tuple(sorted([*self.encoder.absorbed, *ids.controls]))
                    self._encode(replace(self.encoder, absorbed=absorbed))
        if not learned:
            self.encoder = self.encoder.with_common_levels(MOST_ENTRIES)
        levels = self._absorb(list(fits), reserve)
        return levels.fits, self._summed_up(reserve, found[0], levels)

    def _encode(self, encoder: Encoder) -> None:
        self.encoder, self.data = encoder, encoder.encode(self.kept.table, self.kept.rows)

    def _reserve(self) -> Reserve:
        if self.encoder.absorbed and not self.model.absorbs_exactly:
            if self.model.binary_outcome:
                self._encode(without_thin_levels(self.encoder, self.data, self.usable))
            return Reserve.of(self.data)
        return arrange(
            self.engine, self.table, self.encoder, self.data, self.usable, self.plan.seed
        )

    def _fit(
        self, reserve: Reserve, learned: CrossFit | None, pool: Executor
    ) -> tuple[Refitted, Refit]:
        data, controls = reserve.data, self.encoder.controls
        repeat = learned.repeat if learned else 0
        columns, stacked = dict(enumerate(data.features)), []
        if learned:
            stack, predictions = Stacked.of(learned, len(controls), given(data, self.partition))
            columns, stacked = columns | predictions, [stack]
        cluster = None if data.cluster is None else np.unique(data.cluster, return_inverse=True)[1]
        rows = Rows(
            columns, reserve.codes, data.weight, cluster, len(data), pool, self.engine.own_threads
        )
        kinds = list(map(self._kind, range(len(controls))))
        units = self.partition.units(data.rows, data.cluster)
        folds_of = partial(fold_of, self.plan.seed, repeat, units)
        shared = {} if self.shared is None else self.shared.setdefault(self.encoder.absorbed, {})
        refitter = Refitter(rows, kinds, folds_of, self.usable, self.plan.learning.refit, shared)
        found = self.model.refit(refitter, data.targets, len(self.encoder.roles.d))
        fit = Refitted(found.formula, found.folds, repeat, stacked, reserve.indexes, len(controls))
        return fit, found

    def _kind(self, j: int) -> Kind:
        control = self.encoder.controls[j]
        if j in self.encoder.absorbed:
            return Kind.ID if control.levels is None else Kind.CATEGORY
        return Kind.WHOLE if control.is_whole and self.plan.learning.refit else Kind.NUMBER

    def _absorb(self, fits: list[Refitted], reserve: Reserve) -> Absorption:
        if not (self.encoder.absorbed and self.plan.model.absorbs_exactly):
            counts = [np.bincount(own) for own in reserve.codes]
            return Absorption(fits, counts, list(map(len, counts)))
        absorber = Absorber(self.encoder, self.partition, fits)
        if len(self.kept.rows) == self.usable:
            return absorber.from_rows(self.data, self.engine.own_threads)
        return absorber.from_table(self.engine, self.table)

    def _summed_up(self, reserve: Reserve, found: Refit, levels: Absorption) -> Refitting:
        data, share = reserve.data, len(self.kept.rows) / self.usable
        weight, level_count = data.row_weight, sum(map(len, reserve.indexes))
        rows, parameters = weight.sum() ** 2 / (weight @ weight), found.terms
        if self.plan.model.absorbs_exactly:
            rows *= max(1 - level_count / len(data), 0.05)
        else:
            parameters += level_count
        remainder = found.edge
        if isinstance(remainder, allowance.Edge):
            remainder = allowance.remainder(remainder, parameters, rows, share, found.folds)
        inflation = 1.0 if found.folds > 1 else self._inflation(reserve, found, levels, share)
        names = (self.encoder.roles.x[j] for j in self.encoder.absorbed)
        return Refitting(len(data), remainder, inflation, dict(zip(names, map(len, levels.counts))))

    def _inflation(self, reserve: Reserve, found: Refit, levels: Absorption, share: float) -> float:
        data = reserve.data
        ways = np.array(data.cluster_ways)
        nested = [is_any_constant(ways, codes) for codes in reserve.codes]
        categories = list(map(freedom.Category, levels.counts, levels.free, nested))
        # Where there are categories, their effects hold the intercept.
        factor = freedom.inflation(
            self.usable, share * (found.terms - bool(categories)), categories
        )
        if data.cluster is None:
            return factor
        cluster = np.unique(data.cluster, return_inverse=True)[1]
        # Levels that hold whole clusters are counted, as the clusters are, within the reserve.
        coarser = sum(
            free * len(index) / len(counts)
            for free, counts, index, codes in zip(
                levels.free, levels.counts, reserve.indexes, reserve.codes
            )
            if is_any_constant(codes[None], cluster)
        )
        left = (data.targets - levels.fits[0].predict(given(data, self.partition)))[1:]
        between = max(share_between(own, cluster) for own in np.nan_to_num(left))
        terms = found.between + max(coarser, 1)
        return freedom.with_clusters(factor, cluster.max() + 1, terms, between)
