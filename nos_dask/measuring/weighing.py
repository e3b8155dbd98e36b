"""From labels to what each adds to the score: its weight times the error of its prediction."""

from collections.abc import Sequence

import numpy as np

from nos_dask.data.encoding import plain_values
from nos_dask.errors import DataError, IdentificationError
from nos_dask.measuring.basis import Basis, groups_of
from nos_dask.measuring.gathering import ListedRows
from nos_dask.measuring.labels import Labels
from nos_dask.measuring.maths.learning import Examples, response_rates
from nos_dask.measuring.maths.outcome import Outcome
from nos_dask.measuring.maths.waves import Wave, by_wave, label_weights, reached
from nos_dask.measuring.options import FEWEST_LABELS
from nos_dask.measuring.table import in_memory
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.notes import Notes
from nos_dask.pipeline.runner import Product, stage
from nos_dask.pipeline.scoring import ScoredRows
from nos_dask.stats.identification import refuse_constant

_FEWEST_LABELS_A_COEFFICIENT = 10
_MANY_GAPS = 0.1


class Weighed(Product):
    """The labelled rows, in the table's order."""

    def __init__(
        self,
        labels: Labels,
        scored: ScoredRows,
        examples: Examples,
        y: np.ndarray,
        weight: np.ndarray,
        outcome: Outcome,
        notes: Notes,
    ) -> None:
        self.labels, self.scored, self.examples, self.notes = labels, scored, examples, notes
        self.y, self.weight, self.outcome, self.errors = y, weight, outcome, y - outcome.fitted


def refuse_too_few(waves: Sequence[Wave], labels: Labels) -> None:
    """What shows without the table."""
    counts = [int(own.sum()) for own in by_wave(waves, labels.present)]
    if sum(counts) < FEWEST_LABELS:
        raise DataError(
            f"{sum(counts)} labels of {labels.name!r} are too few: it takes {FEWEST_LABELS}"
        )
    for number in range(1, len(counts)):
        if not counts[number - 1] and counts[number]:
            raise DataError(f"wave {number} has no labels: give those of every wave together")
    values = labels.values[None, labels.present]
    refuse_constant(values, [f"outcome {labels.name!r}"], f"among the {sum(counts):,} labels")


@stage(
    "weigh labels",
    depends_on=lambda basis, listed, waves, labels: (
        [(wave.keys.tolist(), wave.next_key) for wave in waves],
        (labels.name, labels.checksum, labels.coded_as_one),
    ),
)
def weigh_labels(
    engine: Engine, basis: Basis, listed: ListedRows, waves: list[Wave], labels: Labels
) -> Weighed:
    """Give each label its weight, and learn to predict the outcome."""
    scorer, seed = basis.scorer, basis.plan.seed
    in_plan = np.argsort(np.concatenate([wave.rows for wave in waves]))

    def scored_where(wanted: np.ndarray) -> tuple[ScoredRows, np.ndarray]:
        """Also their places in the plan. Another release may set some of them aside."""
        keep = np.flatnonzero(wanted[in_plan])
        usable = in_memory(listed.table.take(keep), listed.rows[keep])
        scored = scorer.score(usable, scorer.used)
        return scored, in_plan[np.searchsorted(listed.rows, scored.rows)]

    present, response = labels.present, np.ones(len(labels.values))
    if (tried := reached(waves, present)).sum() > present.sum():
        scored, places = scored_where(tried)
        response[places] = response_rates(scorer.examples(scored), present[places], seed)
    weight = label_weights(waves, present, response, basis.nuisances.census.usable)
    scored, places = scored_where(present)
    _refuse_thin_cells(basis, scored)
    examples, y = scorer.examples(scored), labels.values[places]
    outcome = Outcome.of(examples, y, basis.groups, basis.plan.learning.learners["y"], seed)
    return Weighed(labels, scored, examples, y, weight[places], outcome, _notes(present, tried))


def _refuse_thin_cells(basis: Basis, scored: ScoredRows) -> None:
    """The sums over every row would give such a cell a short interval around a mere prediction."""
    encoder, data = basis.scorer.fits.encoder, scored.data
    roles, fewest = encoder.roles, _FEWEST_LABELS_A_COEFFICIENT * len(scored.residuals[0].w)
    places = [""]
    if encoder.groups is not None:
        places = [f" where {roles.by!r} is {own!r}" for own in plain_values(encoder.groups)]
    for g, place in enumerate(places):
        own = data.targets[1:, groups_of(data) == g]
        if own.shape[1] < fewest:
            raise IdentificationError(
                f"only {own.shape[1]} rows have labels{place}: it takes {fewest}, so measure more"
            )
        refuse_constant(own, roles.labels[1:], f"among the labelled rows{place}: measure more")


def _notes(present: np.ndarray, tried: np.ndarray) -> Notes:
    remarks = [f"Labels came for {present.sum():,} of the plan's {len(present):,} rows."]
    if unreached := np.count_nonzero(~tried):
        remarks.append(
            f"{unreached:,} rows lie below the last label of their wave. Stopping there costs "
            "only precision."
        )
    if not (gaps := int(tried.sum() - present.sum())):
        return Notes(tuple(remarks))
    assumption = (
        f"Work skipped {gaps:,} of the {tried.sum():,} rows that it reached. The estimate assumes "
        "that such gaps have nothing to do with the outcome, given the table's columns in use."
    )
    if gaps > _MANY_GAPS * tried.sum():
        return Notes(tuple(remarks), (assumption,))
    return Notes((*remarks, assumption))
