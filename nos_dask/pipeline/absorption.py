"""The categories' effects from every row. Memory grows with their levels, and not with the rows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from nos_dask import limits
from nos_dask.data.encoding import Encoded, Encoder
from nos_dask.data.streams import reduce_batches
from nos_dask.data.usable import Usable
from nos_dask.learners.absorbing import Indicators, LevelIndex, add_sums
from nos_dask.learners.refit.refitted import Refitted
from nos_dask.pipeline.crossfitting import given
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.reserve import FEWEST_WITH_PARTNERS, nearly_unique
from nos_dask.pipeline.stages.load import Table
from nos_dask.stats.partition import Partition
from nos_dask.stats.reducer import Sum

_ROWS_A_WAVE = 2_000_000


class Left(NamedTuple):
    """What the terms leave of some rows' targets, for one fit after another."""

    level_keys: np.ndarray
    values: np.ndarray
    weight: np.ndarray | None


class Absorption(NamedTuple):
    fits: list[Refitted]
    counts: list[np.ndarray]  # the rows in each level, by category
    free: list[int]


@dataclass(frozen=True)
class Absorber:
    encoder: Encoder
    partition: Partition
    fits: Sequence[Refitted]

    def from_rows(self, data: Encoded, threads: int) -> Absorption:
        return self._absorb([self._left(data)], threads)

    def from_table(self, engine: Engine, table: Table) -> Absorption:
        return self._absorb(self._read(engine, table), engine.own_threads)

    def _left(self, data: Encoded) -> Left:
        known = given(data, self.partition)
        left = [data.targets - fit.without_levels().predict(known) for fit in self.fits]
        values, weight = np.vstack(left) if len(left) > 1 else left[0], data.weight
        if (beyond := np.isnan(values).any(axis=0)).any():
            values[:, beyond], weight = 0, data.row_weight * ~beyond
        return Left(data.level_keys, values, weight)

    def _of_batch(self, used: np.ndarray, usable: Usable) -> list[Left]:
        batch = usable.batch
        return [
            self._left(self.encoder.encode_columns(batch.table, batch.rows, usable.keep, used)[0])
        ]

    def _read(self, engine: Engine, table: Table) -> Iterator[Left]:
        """In the order of the rows, a few blocks at a time."""
        encoder = self.encoder
        used = np.unique(np.concatenate([encoder.watched, *(fit.used for fit in self.fits)]))
        rows = table.usable_rows(tuple(encoder.roles.x[j] for j in (*used, *encoder.absorbed)))
        bare = replace(self, fits=[fit.without_levels() for fit in self.fits])
        reducer = Sum(partial(bare._of_batch, used))
        each = max(_ROWS_A_WAVE // max(rows.chunks[0]), engine.all_threads)
        for start in range(0, rows.npartitions, each):
            wave = reduce_batches(rows.blocks[start : start + each], reducer)
            yield from engine.compute([wave])[0] or ()

    def _absorb(self, parts: Iterable[Left], threads: int) -> Absorption:
        indexes = [LevelIndex() for _ in self.encoder.absorbed]
        width = len(self.encoder.roles.targets)
        sums = [np.zeros((0, width * len(self.fits))) for _ in indexes]
        with Indicators(len(indexes), threads) as indicators:
            for part in parts:
                codes = [index.add(keys) for index, keys in zip(indexes, part.level_keys)]
                limits.require_at_most(
                    sum(map(len, indexes)), limits.ABSORBED_LEVELS, "or more levels of categories"
                )
                indicators.append(codes, part.weight)
                for c, index in enumerate(indexes):
                    if len(index) > len(sums[c]):
                        sums[c] = np.pad(sums[c], ((0, len(index) * 5 // 4 - len(sums[c])), (0, 0)))
                    add_sums(sums[c], codes[c], part.values, part.weight)
            for j, rows in zip(self.encoder.absorbed, indicators.counts):
                if rows[rows > 1].sum() < FEWEST_WITH_PARTNERS * rows.sum():
                    raise nearly_unique(self.encoder.roles.x[j])
            solved = indicators.solve([own[: len(index)] for own, index in zip(sums, indexes)])
            counts, free = indicators.counts, indicators.free_levels()
        fits = []
        for fit, *effects in zip(self.fits, *(np.hsplit(own, len(self.fits)) for own in solved)):
            formula = replace(fit.formula, effects=list(map(np.ascontiguousarray, effects)))
            fits.append(replace(fit, formula=formula, indexes=indexes))
        return Absorption(fits, counts, free)
