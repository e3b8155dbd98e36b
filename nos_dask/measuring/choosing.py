"""The read that chooses a wave, and the check that each chosen id names one row."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nos_dask.data.streams import reduce_batches
from nos_dask.data.usable import Usable
from nos_dask.errors import DataError, OptionError, listed
from nos_dask.measuring.basis import Basis, UnlabelledScorer, with_noise
from nos_dask.measuring.contents import Contents
from nos_dask.measuring.maths.noise import Noise
from nos_dask.measuring.maths.waves import Wave, wave_keys
from nos_dask.measuring.options import Selection
from nos_dask.measuring.table import UnlabelledTable, refuse_gaps
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.runner import Product, stage
from nos_dask.stats.importance import ImportanceRule, contrast_matrix
from nos_dask.stats.moments import Moments
from nos_dask.stats.randomness import smallest
from nos_dask.stats.reducer import Reducer, Sum, Together
from nos_dask.stats.solver import solve


class Chances(Product):
    """The rule that gives each row its importance."""

    def __init__(self, rule: ImportanceRule, noise: Noise | None = None) -> None:
        self.rule, self.noise = rule, noise

    @classmethod
    def of(cls, basis: Basis, selection: Selection, noise: Noise | None = None) -> Self:
        if selection.method == "uniform":
            return cls(ImportanceRule())
        trial = basis.trial.residuals[0]
        bread = solve(Moments.of(trial, np.zeros(len(trial.v)), meat=False)).bread * len(trial)
        criterion = "A" if selection.criterion is None else selection.criterion
        contrast = contrast_matrix(criterion, basis.scorer.fits.encoder.roles.d)
        projection = np.eye(bread.shape[1]) if contrast is None else contrast @ bread
        sizes = noise.predict(basis.scorer.examples(basis.trial)) if noise else 1.0
        return cls(basis.rule(projection, sizes), noise)


@stage(
    "compute chances",
    depends_on=lambda basis, selection: (selection.method, selection.criterion),
)
def compute_chances(engine: Engine, basis: Basis, selection: Selection) -> Chances:
    """The rule for a first wave, which takes the outcome's noise as constant."""
    return Chances.of(basis, selection)


@dataclass(frozen=True)
class _SmallestKeys(Reducer):
    scorer: UnlabelledScorer
    rule: ImportanceRule
    noise: Noise | None
    id: str
    seed: int
    number: int  # of the wave
    taken: np.ndarray  # rows that earlier waves listed
    count: int

    def chunk(self, usable: Usable) -> pa.Table:
        refuse_gaps(usable, self.id, "id")
        scorer, batch = self.scorer, usable.batch
        scored = scorer.score(usable, scorer.used)
        sizes = self.noise.predict(scorer.examples(scored)) if self.noise else 1.0
        importance = self.rule.importance(with_noise(scorer, scored, sizes))
        free = ~np.isin(scored.rows, self.taken)
        rows, importance = scored.rows[free], importance[free]
        keys = wave_keys(self.seed, self.number, rows, importance)
        best = smallest(keys, self.count)
        ids = batch.table[self.id].take(np.searchsorted(batch.rows, rows[best]))
        columns = {"rows": rows, "importance": importance, "keys": keys}
        return pa.table({"ids": ids} | {name: own[best] for name, own in columns.items()})

    def combine(self, left: pa.Table, right: pa.Table) -> pa.Table:
        both = pa.concat_tables([left, right])
        return both.take(smallest(both["keys"].to_numpy(), self.count))


def _count_ids(name: str, wanted: pa.Array, usable: Usable) -> Counter[Any]:
    ids = usable.batch.table[name].take(usable.keep)
    return Counter(ids.filter(pc.is_in(ids, wanted)).to_pylist())


class Chosen(Product):
    def __init__(self, wave: Wave, ids: list[Any], contents: Contents) -> None:
        self.wave, self.ids, self.contents = wave, ids, contents


@stage(
    "choose rows",
    depends_on=lambda table, basis, chances, earlier, r: ([w.rows.tolist() for w in earlier], r),
    reads=lambda table, *_: table.dataset,
)
def choose_rows(
    engine: Engine,
    table: UnlabelledTable,
    basis: Basis,
    chances: Chances,
    earlier: list[Wave],
    r: int,
) -> Chosen:
    """Read the table for the r rows to measure next."""
    taken = np.concatenate([np.zeros(0, np.intp), *(wave.rows for wave in earlier)])
    scorer, seed = replace(basis.scorer, with_reduced=False), basis.plan.seed
    keeper = _SmallestKeys(
        scorer, chances.rule, chances.noise, table.id, seed, len(earlier), taken, r + 1
    )
    reducer = Together({"best": keeper, "contents": Sum(Contents.of)})
    (found,) = engine.compute([reduce_batches(table.usable_rows(), reducer)])
    best = found["best"].sort_by([("keys", "ascending"), ("rows", "ascending")])
    if len(best) < r:
        raise OptionError(f"r = {r:,} exceeds the {len(best):,} rows that can still be measured")
    ids = best["ids"][:r].combine_chunks()
    counter = Sum(partial(_count_ids, table.id, ids))
    (counts,) = engine.compute([reduce_batches(table.usable_rows((table.id,)), counter)])
    if repeated := sorted(own for own, count in counts.items() if count > 1):
        raise DataError(f"id {table.id!r} must name one row, but repeats {listed(repeated, 4)}")
    rows, importance, keys = (best[name].to_numpy() for name in ("rows", "importance", "keys"))
    return Chosen(Wave(rows, importance, keys, np.inf).head(r), ids.to_pylist(), found["contents"])
