"""The second read: every row's residuals, summed into moments and offered to the draws."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from nos_dask.data.encoding import Encoded
from nos_dask.data.source import Batch, Layout
from nos_dask.data.storage import Location
from nos_dask.data.usable import usable_rows
from nos_dask.pipeline.engine import Engine, Reader, each
from nos_dask.pipeline.fitting import Fits
from nos_dask.pipeline.pilot import pilot_keys
from nos_dask.stats.clusters import COUNTED_CLUSTERS, ClusterCount
from nos_dask.stats.draws import Candidates, Draw, Sample
from nos_dask.stats.estimate import Evidence, gap_between
from nos_dask.stats.importance import ImportanceRule
from nos_dask.stats.moments import Moments, add_cells, add_optional, cells_of, tally
from nos_dask.stats.quality import FitSums


@dataclass(frozen=True)
class Observed:
    """What the pass notes for the summary."""

    quality: FitSums
    clusters: list[ClusterCount]  # overall, then in each group
    set_aside: Counter[str]  # rows, by the control that was out of range

    def __add__(self, other: Self) -> Self:
        clusters = [mine + theirs for mine, theirs in zip(self.clusters, other.clusters)]
        return type(self)(self.quality + other.quality, clusters, self.set_aside + other.set_aside)


@dataclass(frozen=True)
class Totals:
    passes: list[list[Moments]]
    reduced: list[Moments]
    gap: np.ndarray | None
    candidates: list[Candidates]
    observed: Observed

    def __add__(self, other: Self) -> Self:
        return type(self)(
            list(map(add_cells, self.passes, other.passes)),
            add_cells(self.reduced, other.reduced),
            add_optional(self.gap, other.gap),
            [mine + theirs for mine, theirs in zip(self.candidates, other.candidates)],
            self.observed + other.observed,
        )


class Scorer:
    """Scores rows with one set of fits, for any number of draws."""

    def __init__(
        self,
        fits: Fits,
        draws: dict[str, tuple[ImportanceRule, Draw]],
        *,
        include_pilot: bool,
        allowance: bool,
    ) -> None:
        self.fits, self.draws = fits, draws
        self.skips_pilot = not (include_pilot or fits.crossed)
        self.reduced = fits.reduced if allowance else None
        crossfits = [*fits.main, *([self.reduced] if self.reduced else [])]
        self.used = np.unique(np.concatenate([crossfit.used for crossfit in crossfits]))

    @property
    def columns(self) -> list[str]:
        """Controls that no nuisance uses are not read again."""
        roles = self.fits.encoder.roles
        return roles.columns(tuple(roles.x[j] for j in self.used))

    def encode(self, batch: Batch) -> tuple[Encoded, np.ndarray | slice, Counter[str]]:
        """The usable rows, those among them that step two may use, and the rows set aside."""
        encoder = self.fits.encoder
        keep, _ = usable_rows(batch, encoder.roles)
        data, set_aside = encoder.encode(batch.table, batch.rows, keep, self.used)
        if not self.skips_pilot:
            return data, slice(None), set_aside
        keys = pilot_keys(self.fits.main[0].seed, data.rows)
        return data, np.flatnonzero(keys > self.fits.largest_key), set_aside

    def __call__(self, batch: Batch) -> Totals:
        fits, (data, scored, set_aside) = self.fits, self.encode(batch)
        centres = np.asarray(fits.centres)
        repeats = [fits.residuals(crossfit, data).take(scored) for crossfit in fits.main]
        main, reduced, gap = repeats[0], [], None
        if self.reduced:
            other = fits.residuals(self.reduced, data).take(scored)
            reduced, gap = tally(other, centres, meat=False), gap_between(main, other, centres[0])
        drawable, rows = replace(main, cluster=None), data.rows[scored]
        candidates = [
            Candidates.of(draw, rows, rule.scores(main), drawable)
            for rule, draw in self.draws.values()
        ]
        means = np.asarray(fits.target_means)
        targets = data.targets if isinstance(scored, slice) else data.targets.take(scored, axis=1)
        quality = FitSums.of(main, targets, means, centres[0])
        observed = Observed(quality, _count_clusters(data, len(centres) - 1), set_aside)
        return Totals([tally(own, centres) for own in repeats], reduced, gap, candidates, observed)


def _count_clusters(data: Encoded, groups: int) -> list[ClusterCount]:
    if data.cluster is None:
        return []
    capacities = [COUNTED_CLUSTERS] + [COUNTED_CLUSTERS // max(groups, 1)] * groups
    cells = cells_of(data.group, groups)
    return [ClusterCount.of(data.cluster[rows], most) for rows, most in zip(cells, capacities)]


@dataclass(frozen=True)
class Scored:
    evidence: Evidence  # without a sample
    draws: dict[str, tuple[Sample, float]]
    observed: Observed

    def with_draw(self, key: str) -> tuple[Evidence, float]:
        """The evidence with that draw's sample, if there is one, and the sum of its scores."""
        sample, total = self.draws.get(key, (None, float(self.evidence.passes[0][0].rows)))
        return replace(self.evidence, sample=sample), total


def _narrowed(layout: Layout, columns: Sequence[str]) -> pa.Schema:
    wanted = set(columns)
    return pa.schema(field for field in layout.schema if field.name in wanted)


def score_and_sample(
    engine: Engine,
    location: Location | None,
    layout: Layout,
    scorers: Sequence[Scorer],
    verify: bool,
) -> list[Scored]:
    schema = _narrowed(layout, [name for scorer in scorers for name in scorer.columns])
    swept = engine.sweep(Reader(location, schema, partial(each, scorers), verify), layout.blocks)
    scored = []
    for scorer, totals in zip(scorers, swept):
        fits, left_out = scorer.fits, []
        if scorer.skips_pilot and fits.pilot is not None:
            left_out = tally(fits.pilot, np.asarray(fits.centres))
        evidence = Evidence(
            totals.passes,
            left_out,
            totals.reduced,
            totals.gap,
            fits.rows,
            fits.reduction,
            fits.multiple,
        )
        draws = {
            key: (own.finish(), own.total) for key, own in zip(scorer.draws, totals.candidates)
        }
        scored.append(Scored(evidence, draws, totals.observed))
    return scored


def _batch_scores(scorer: Scorer, rule: ImportanceRule, batch: Batch) -> list[np.ndarray]:
    (data, scored, _), scores = scorer.encode(batch), np.zeros(len(batch.rows))
    residuals = scorer.fits.residuals(scorer.fits.main[0], data).take(scored)
    scores[data.rows[scored] - batch.rows[0]] = rule.scores(residuals)
    return [scores]


def score_array(
    location: Location | None, layout: Layout, scorer: Scorer, rule: ImportanceRule
) -> Any:
    """Every row's score as a lazy Dask array: 0 for a row that step two cannot draw."""
    import dask
    import dask.array as da

    schema = _narrowed(layout, scorer.columns)
    reader = Reader(location, schema, partial(_batch_scores, scorer, rule))
    chunks, end = [], 0
    for block, task in zip(layout.blocks, reader.tasks(layout.blocks)):
        if block.start > end:
            chunks.append(da.zeros(block.start - end))
        chunks.append(da.from_delayed(dask.delayed(np.concatenate)(task), (block.rows,), float))
        end = block.start + block.rows
    return da.concatenate(chunks + [da.zeros(layout.rows - end)] * (layout.rows > end))
