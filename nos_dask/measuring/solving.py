"""The ordinary second read and solution, with f + weight (y - f) in the place of the outcome."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nos_dask.data.usable import Usable
from nos_dask.measuring.basis import Basis, UnlabelledScorer, groups_of, left_of
from nos_dask.measuring.maths.budget import LabelErrors
from nos_dask.measuring.maths.learning import Folds
from nos_dask.measuring.maths.outcome import Outcome
from nos_dask.measuring.result import KEY, MeasuredResult
from nos_dask.measuring.table import UnlabelledTable
from nos_dask.measuring.weighing import Weighed
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.notes import Notes
from nos_dask.pipeline.plan import Plan
from nos_dask.pipeline.provenance import Origin
from nos_dask.pipeline.runner import stage
from nos_dask.pipeline.scoring import ScoredRows, Scorer
from nos_dask.pipeline.stages.probabilities import Probabilities
from nos_dask.pipeline.stages.sample import Sampled, draw_sample
from nos_dask.pipeline.stages.solve import solve
from nos_dask.results.facts import Facts
from nos_dask.spec import NO_OUTCOME
from nos_dask.stats import solver
from nos_dask.stats.estimate import Evidence
from nos_dask.stats.importance import ImportanceRule
from nos_dask.stats.moments import Moments, cells_of
from nos_dask.stats.quality import FitSums
from nos_dask.stats.residuals import Residuals

_FEW_EFFECTIVE = 10


@dataclass(frozen=True)
class _LabelledScorer(UnlabelledScorer):
    folds: Folds
    slopes: np.ndarray
    labelled: np.ndarray  # row numbers, ascending
    additions: tuple[np.ndarray, np.ndarray]  # to their e, under the main fits and the reduced

    def score(self, usable: Usable, used: np.ndarray) -> ScoredRows:
        scored = super().score(usable, used)
        data = scored.data
        fold = self.folds.assign(data.rows, self.fits.partition.units(data.rows, data.cluster))
        slopes = self.slopes[:, fold, groups_of(data)]
        here = np.flatnonzero(np.isin(data.rows, self.labelled))
        which = np.searchsorted(self.labelled, data.rows[here])

        def imputed(residuals: Residuals, addition: np.ndarray) -> Residuals:
            outcome = np.sum(slopes * left_of(residuals, data), axis=0)
            outcome[here] += addition[which]
            return replace(residuals, outcome=outcome)

        reduced = None if scored.reduced is None else imputed(scored.reduced, self.additions[1])
        main = imputed(scored.residuals[0], self.additions[0])
        return replace(scored, residuals=[main], reduced=reduced)


class EveryRow(Probabilities):
    """A read that draws nothing."""

    def __init__(self, table: UnlabelledTable, basis: Basis, plan: Plan, scorer: Scorer) -> None:
        super().__init__(table, basis.nuisances, plan, ImportanceRule(), None)
        self._scorer = scorer

    @property
    def scorer(self) -> Scorer:
        return self._scorer


class _Origin(Origin):
    def __init__(
        self, sample: Sampled, plan: Plan, measuring: dict[str, Any], outcome: Outcome
    ) -> None:
        super().__init__(sample, plan)
        self.measuring, self.outcome = measuring, outcome

    def fitted(self) -> dict[str, Any]:
        return super().fitted() | {"outcome": [fit.describe() for fit in self.outcome.fits]}

    @cached_property
    def provenance(self) -> dict[str, Any]:
        found = super().provenance
        return found | {
            "options": found["options"] | self.measuring["selection"],
            KEY: self.measuring,
        }


def label_errors(basis: Basis, weighed: Weighed, evidence: Evidence) -> list[LabelErrors]:
    """Overall, and then in each group."""
    rows, cells = weighed.scored.residuals[0], evidence.every_row()
    terms = rows.w * rows.row_weight * basis.scorer.gains(weighed.scored) * weighed.errors
    return [
        LabelErrors(solver.solve(cell).bread @ terms[:, own], weighed.weight[own])
        for cell, own in zip(cells, cells_of(rows.group, len(cells) - 1))
    ]


@stage(
    "solve",
    depends_on=lambda table, basis, weighed, about: about,
    reads=lambda table, *_: table.dataset,
)
def solve_labelled(
    engine: Engine, table: UnlabelledTable, basis: Basis, weighed: Weighed, about: dict[str, Any]
) -> MeasuredResult:
    """Read the table for the sums over every row, and solve. `about` describes the plan."""
    labels, known, added = weighed.labels, weighed.scored, weighed.weight * weighed.errors
    scorer = _LabelledScorer(
        **vars(basis.scorer),
        folds=weighed.outcome.folds,
        slopes=weighed.outcome.slopes,
        labelled=known.rows,
        additions=(
            added * basis.scorer.gains(known),
            added * basis.scorer.gains(known, reduced=True),
        ),
    )
    plan = Plan(
        basis.plan.analysis.model_copy(update={"y": labels.name}),
        basis.plan.learning,
        replace(basis.plan.sampling, is_default=False, beside=False, r=None),
    )
    read = EveryRow(table, basis, plan, scorer)
    swept = draw_sample.work(engine, read).of(plan)[1]
    errors = label_errors(basis, weighed, swept.evidence)
    evidence = _on_the_outcomes_scale(_for_the_table(swept.evidence, errors), basis, weighed)
    quality = _quality(swept.quality, weighed)
    sample = Sampled((read,), [replace(swept, evidence=evidence, quality=quality)])
    found = solve.work(engine, sample, plan)
    facts = _facts(found.facts, weighed, _on_few(errors) + _on_proxy(table.proxy, weighed))
    measuring = about | {
        "labels": labels.checksum,
        "variance_from_labels": errors[0].variance.tolist(),
    }
    facts = replace(facts, method=about["selection"]["method"])
    origin = _Origin(sample, plan, measuring, weighed.outcome)
    return MeasuredResult(found.evidence, found.estimates, facts, origin)


def _for_the_table(evidence: Evidence, errors: list[LabelErrors]) -> Evidence:
    """The refit's two corrections are multiples of the variance, but concern only the table's part.

    The labels' errors are out of fold, and no bias grows because fewer rows were measured.
    """

    def share(cell: Moments, own: LabelErrors, clustered: bool) -> float:
        plain = replace(cell, inflation=1.0)
        variance = plain.meat(solver.solve(plain).influence, clustered=clustered).diagonal()
        return float(np.clip(1 - own.variance / variance, 0, 1).max())

    pairs = list(zip(evidence.passes[0], errors))
    cells = [
        replace(cell, inflation=1 + (cell.inflation - 1) * share(cell, own, True))
        for cell, own in pairs
    ]
    largest = max(share(cell, own, False) for cell, own in pairs)
    return replace(evidence, passes=[cells], remainder=evidence.remainder * largest**0.5)


def _on_the_outcomes_scale(evidence: Evidence, basis: Basis, weighed: Weighed) -> Evidence:
    """The doubt that poor overlap leaves was reckoned in spreads of the stand-in."""
    weight = weighed.weight * weighed.scored.data.row_weight
    ratio = np.sqrt(np.cov(weighed.y, aweights=weight)) / basis.spread
    cells = [
        cell if cell.doubt is None else replace(cell, doubt=cell.doubt * ratio)
        for cell in evidence.passes[0]
    ]
    return replace(evidence, passes=[cells])


def _quality(quality: FitSums, weighed: Weighed) -> FitSums:
    """The outcome's fit takes the place of the stand-in's."""
    y, weight = weighed.y[None], weighed.weight * weighed.scored.data.row_weight
    own = FitSums.of(weighed.errors[None], y, y.mean(axis=1), weight)
    return FitSums(own.metrics + quality.metrics[1:], np.vstack([own.sums, quality.sums[1:]]))


def _facts(facts: Facts, weighed: Weighed, more: Notes) -> Facts:
    labels, (outcome, *others) = weighed.labels, facts.nuisances
    notes = weighed.notes + more + Notes(tuple(facts.remarks), tuple(facts.warnings))
    outcome = outcome | {"column": labels.name, "learner": weighed.outcome.fits[0].rest.chosen}
    coding = {} if labels.coded_as_one is None else {labels.name: labels.coded_as_one}
    return replace(
        facts,
        r=len(weighed.y),
        coded_as_one=coding | facts.coded_as_one,
        nuisances=[outcome, *others],
        remarks=[line.replace(NO_OUTCOME, labels.name) for line in notes.remarks],
        warnings=[line.replace(NO_OUTCOME, labels.name) for line in notes.warnings],
    )


def _on_few(errors: list[LabelErrors]) -> Notes:
    for cells, within in ((errors[:1], ""), (errors[1:], " in some group")):
        if any(own.effective.min() < _FEW_EFFECTIVE for own in cells):
            warning = (
                f"A few labels make most of the variance{within}, as with a rare event or a long "
                "tail, so the intervals may be too short: measure more rows."
            )
            return Notes(warnings=(warning,))
    return Notes()


def _on_proxy(proxy: str | None, weighed: Weighed) -> Notes:
    if proxy is None or weighed.outcome.slopes[0].any():
        return Notes()
    return Notes((f"The proxy {proxy!r} tells nothing that the controls and treatments do not.",))
