"""What every way of scouting sees in one round of the search."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nos_dask.learners.refit.axes import Axis
from nos_dask.learners.refit.basis import Axes, Basis, Group, Judge, Verdict
from nos_dask.learners.refit.inputs import Inputs
from nos_dask.learners.refit.leastsquares import LeastSquares
from nos_dask.learners.refit.scouting.audition import Nominee
from nos_dask.learners.refit.scouting.breaks import BY_CHANCE, Bins, Finding
from nos_dask.learners.refit.scouting.tuner import Tuner
from nos_dask.learners.refit.signals import Signals

_MOST_PARENTS = 48


class Parent(NamedTuple):
    """A group's strongest term among its first shells."""

    axes: Axes
    factors: tuple[int, ...]
    excess: int


@dataclass(frozen=True)
class Look:
    inputs: Inputs
    basis: Basis
    tuner: Tuner
    fit: LeastSquares
    judge: Judge
    verdicts: dict[Group, Verdict]

    @property
    def signals(self) -> Signals:
        return self.judge.signals

    @property
    def unsettled(self) -> list[Group]:
        """Groups that ask for ever finer polynomials, which may imitate something simpler."""
        return [group for group, own in self.verdicts.items() if own.counts and group.depth > 1]

    @cached_property
    def parents(self) -> list[Parent]:
        """The strongest products, and the strongest flags and steps."""
        scored = []
        for group in self.basis.active:
            shells = ((k, term) for k in range(min(group.depth, 2)) for term in group.shell(k))
            if known := [own for own in shells if self.judge.knows(own[1])]:
                scores = self.judge.each([term for _, term in known])
                k, term = known[int(np.argmax(scores))]
                scored.append((scores.max(), Parent(group.axes, group.shell(k)[term], k)))
        ranked = [parent for _, parent in sorted(scored, key=lambda own: -own[0])]
        products = [own for own in ranked if len(own.axes) > 1]
        flags = [own for own in ranked if len(own.axes) == 1 and not own.axes[0].coordinate]
        return products[:_MOST_PARENTS] + flags[: _MOST_PARENTS // 2]

    def is_number(self, axis: Axis) -> bool:
        """Whether it is a control itself, with many values."""
        return axis.coordinate is not None and axis in self.inputs.numbers

    def bins(self, axis: Axis) -> Bins:
        return self.tuner.bins(axis, self.fit.rows)

    def nominee_at(self, finding: Finding, along: Axis, others: Axes, parent: int) -> Nominee:
        """A break in the coefficient of `parent`, which is a term in the `others`."""
        new = self.tuner.break_at(finding, along)
        term = self.basis.graph.product(sorted([new.input, parent]))
        return Nominee(finding.score, (new, *others), 1, term, BY_CHANCE, is_tuned=True)
