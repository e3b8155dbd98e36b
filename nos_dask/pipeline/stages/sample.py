"""The second read: draw the sample, and sum every row's moments on the way."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from nos_dask.data.streams import reduce_batches
from nos_dask.models.base import Model
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.plan import Plan
from nos_dask.pipeline.runner import Product, stage
from nos_dask.pipeline.scoring import ScoredRows, Scorer
from nos_dask.pipeline.sides import Side, sides_of
from nos_dask.pipeline.stages.probabilities import Probabilities, scored_rows
from nos_dask.spec import NO_OUTCOME
from nos_dask.stats.allowance import Allowance, Reduction
from nos_dask.stats.clusters import COUNTED_CLUSTERS, ClusterCount
from nos_dask.stats.draws import Candidates, Draw, Sample
from nos_dask.stats.estimate import Evidence
from nos_dask.stats.moments import Moments, add_optional, cells_of, tally
from nos_dask.stats.overlap import Overlap
from nos_dask.stats.quality import FitSums
from nos_dask.stats.reducer import Abreast, ByCell, Reducer, Sum, Together
from nos_dask.stats.residuals import Residuals


@dataclass(frozen=True)
class Swept:
    """What the read found for one plan."""

    evidence: Evidence
    total_importance: float
    quality: FitSums
    clusters: list[list[ClusterCount]]  # for each dimension: overall, then in each group
    set_aside: Counter[str]  # rows, by the control that was out of range
    treated: np.ndarray | None  # see `_treated`


class Sampled(Product):
    def __init__(self, probabilities: tuple[Probabilities, ...], swept: list[Swept]) -> None:
        self._probabilities, self._swept = probabilities, swept

    def of(self, plan: Plan) -> tuple[Probabilities, Swept]:
        position = [own.plan.key for own in self._probabilities].index(plan.key)
        return self._probabilities[position], self._swept[position]


class DrawRows(Reducer):
    def __init__(self, plan_key: str, draw: Draw) -> None:
        self.plan_key, self.draw = plan_key, draw

    def chunk(self, scored: ScoredRows) -> Candidates:
        residuals = scored.residuals[0].unclustered()
        return Candidates.of(self.draw, scored.rows, scored.importance[self.plan_key], residuals)

    def finalize(self, candidates: Candidates) -> tuple[Sample, float]:
        return candidates.finish(), candidates.total


@dataclass(frozen=True)
class Score:
    """The effects' own score around their `centres`, or a `side` of it around zero."""

    centres: np.ndarray | None
    side: Side | None = None

    def _of(self, rows: Residuals) -> tuple[Residuals, np.ndarray]:
        rows = self.side(rows) if self.side else rows
        return rows, np.zeros((1, len(rows.v))) if self.centres is None else self.centres

    def _moments(self, repeat: int, scored: ScoredRows) -> list[Moments]:
        return tally(*self._of(scored.residuals[repeat]))

    def _allowance(self, how: Reduction, scored: ScoredRows) -> Allowance:
        assert scored.reduced is not None
        return Allowance.of(self._of(scored.residuals[0])[0], *self._of(scored.reduced), how)

    def reducer(self, scorer: Scorer) -> Together:
        repeats = range(scorer.fits.partition.repeats)
        members: dict[str, Reducer] = {
            "passes": Together({i: ByCell(partial(self._moments, i)) for i in repeats})
        }
        if scorer.fits.reduced and scorer.with_reduced:
            members["allowance"] = Sum(partial(self._allowance, scorer.fits.reduced[1]))
        return Together(members)

    def evidence(self, own: Probabilities, found: dict[str, Any]) -> Evidence:
        refitting, allows = own.nuisances.refitting, own.plan.sampling.allowance

        def ruled(cells: list[Moments], inflation: float = 1.0) -> list[Moments]:
            return [
                replace(c, inflation=inflation, doubt=c.doubt if allows else None) for c in cells
            ]

        passes = [ruled(cells, refitting.inflation) for cells in found["passes"].values()]
        skipped = _skipped(own)
        left_out = [] if skipped is None else ruled(tally(*self._of(skipped)))
        remainder = refitting.remainder if allows else 0.0
        return Evidence(passes, left_out, found.get("allowance"), remainder=remainder)


def _scores(own: Probabilities) -> dict[str, Score]:
    fits, start = own.nuisances.fits, own.nuisances.start
    roles = fits.encoder.roles
    sides = sides_of(fits.model, len(roles.d), start.spline, roles.y != NO_OUTCOME)
    return {"effects": Score(start.centres)} | {n: Score(None, side) for n, side in sides.items()}


def _skipped(own: Probabilities) -> Residuals | None:
    """The pilot's rows, if the read does not score them."""
    return own.nuisances.start.residuals if own.scorer.skips_pilot else None


def _overlap(model: Model, groups: int, scored: ScoredRows) -> Overlap | None:
    return model.overlap_of(scored.residuals[0], groups)


def _quality(model: Model, means: np.ndarray, theta: np.ndarray, scored: ScoredRows) -> FitSums:
    return model.fit_sums(scored.residuals[0], scored.targets, means, theta)


def _clusters(way: int, groups: int, scored: ScoredRows) -> list[ClusterCount]:
    keys = scored.data.cluster_ways[way]
    capacities = [COUNTED_CLUSTERS] + [COUNTED_CLUSTERS // max(groups, 1)] * groups
    cells = cells_of(scored.data.group, groups)
    return [ClusterCount.of(keys[rows], most) for rows, most in zip(cells, capacities)]


def _set_aside(scored: ScoredRows) -> Counter[str]:
    return scored.set_aside


def _treated(scored: ScoredRows) -> np.ndarray:
    """By treatment: rows that are neither 0 nor 1, treated ones, and those of negative weight."""
    v = scored.residuals[0].v
    d = scored.targets[1 : 1 + len(v)]
    return np.sum([(d != 0) & (d != 1), d == 1, (d == 1) & (v < -1e-6)], axis=2).T


def _reducer(sharing: list[Probabilities]) -> Together:
    """Everything that plans with the same residuals take from the read."""
    fits, start = sharing[0].nuisances.fits, sharing[0].nuisances.start
    centres, scorer = start.centres, sharing[0].scorer
    ways = range(len(fits.encoder.roles.cluster_ways))
    draws = {own.plan.key: DrawRows(own.plan.key, own.draw) for own in sharing if own.draw}
    members: dict[str, Reducer] = {
        "draws": Together(draws),
        "scores": Together({n: own.reducer(scorer) for n, own in _scores(sharing[0]).items()}),
        "quality": Sum(partial(_quality, fits.model, start.target_means, centres[0])),
        "clusters": Together({i: ByCell(partial(_clusters, i, len(centres) - 1)) for i in ways}),
        "set aside": Sum(_set_aside),
    }
    if fits.model.takes_arms:
        members["overlap"] = Sum(partial(_overlap, fits.model, len(centres) - 1))
    if len(fits.encoder.absorbed) > 1 and fits.model.w_is_slope:
        members["treated"] = Sum(_treated)
    return Together(members)


def _job(own: Probabilities) -> tuple:
    return (
        own.nuisances.key,
        own.scorer.skips_pilot,
        own.scorer.spares_pilot,
        own.scorer.with_reduced,
    )


@stage("sample", depends_on=lambda *probabilities: (), reads=lambda own, *_: own.table.dataset)
def draw_sample(engine: Engine, *probabilities: Probabilities) -> Sampled:
    """Read the table once, for the draws and the sums of every analysis."""
    jobs: dict[tuple, list[Probabilities]] = {}
    for own in probabilities:
        jobs.setdefault(_job(own), []).append(own)
    scorers = [reduce(Scorer.sharing, (own.scorer for own in job)) for job in jobs.values()]
    reducer = Abreast({key: _reducer(job) for key, job in jobs.items()})
    (found,) = engine.compute(
        [reduce_batches(scored_rows(probabilities[0].table, scorers), reducer)]
    )
    return Sampled(probabilities, [_swept(own, found[_job(own)]) for own in probabilities])


def _swept(own: Probabilities, found: dict[str, Any]) -> Swept:
    start, overlap = own.nuisances.start, found.get("overlap")
    sides = {
        name: score.evidence(own, found["scores"][name]) for name, score in _scores(own).items()
    }
    evidence = sides.pop("effects")
    if (skipped := _skipped(own)) is not None:
        more = own.nuisances.fits.model.overlap_of(skipped, len(start.centres) - 1)
        overlap = add_optional(overlap, more)
    sample, total = found["draws"].get(own.plan.key, (None, float(evidence.passes[0][0].rows)))
    evidence = replace(evidence, sample=sample, beside=own.plan.sampling.beside)
    evidence = replace(evidence, overlap=overlap, sides=sides, spline=start.spline)
    clusters = list(found["clusters"].values())
    return Swept(
        evidence, total, found["quality"], clusters, found["set aside"], found.get("treated")
    )
