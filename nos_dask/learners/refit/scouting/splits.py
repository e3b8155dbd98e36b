"""Where to look for breaks: along each axis alone, within each product, and beside each step."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import numpy as np

from nos_dask.learners.refit.axes import Axis
from nos_dask.learners.refit.basis import Axes, may_join
from nos_dask.learners.refit.scouting import breaks
from nos_dask.learners.refit.scouting.audition import Nominee
from nos_dask.learners.refit.scouting.look import Look

_MOST_NEW_SPLITS = 12

Term = tuple[Axes, int]  # its axes, and its number


class Trial(NamedTuple):
    promise: float  # infinite where the basis has the axis beside the parent already
    along: Axis
    parent: Term
    sums: np.ndarray


def nominees(look: Look, axes: list[Axis]) -> tuple[list[Nominee], list[Nominee]]:
    """Ripples, which ask for deeper polynomials, and breaks."""
    places = _places(look, axes)
    for axis in {axis for own in places.values() for axis in own}:
        look.bins(axis)
    trials = [
        t for own in look.fit.rows.each(partial(_trials, look), list(places.items())) for t in own
    ]
    trials.sort(key=lambda own: -own.promise)
    known = sum(np.isinf(own.promise) for own in trials)
    ripples, found = list[Nominee](), list[Nominee]()
    for _, axis, (others, parent), sums in trials[: known + _MOST_NEW_SPLITS]:
        group, bins = look.basis.group((axis, *others)), look.bins(axis)
        best = breaks.scan(bins, sums, look.signals, group.between)
        if best and best.op is None:
            ripples.append(Nominee(best.score, group.axes, group.depth_for(best.degree), parent, 0))
        findings = [best] if best and best.op else breaks.spike(bins, sums, look.signals)
        found += [look.nominee_at(own, axis, others, parent) for own in findings]
    return ripples, [own for own in found if may_join(own.axes)]


def _places(look: Look, axes: list[Axis]) -> dict[Term, dict[Axis, bool]]:
    """For each term, the axes to scan beside it, and whether each is there already."""
    graph, steps = look.basis.graph, look.tuner.steps
    smooth = dict.fromkeys(own for a in axes if (own := steps.get(a, a)).coordinate is not None)
    places = defaultdict[Term, dict[Axis, bool]](dict)
    places[(), graph.one] = {axis: True for axis in smooth if not axis.is_absorbed}
    for group, factors, _ in look.parents:
        for j, axis in enumerate(group if len(group) > 1 else ()):
            if (along := steps.get(axis, axis)) in smooth:
                rest = graph.product(factors[:j] + factors[j + 1 :])
                places[group[:j] + group[j + 1 :], rest][along] = True
        if all(axis.coordinate is None for axis in group):  # as a tree grows
            for axis in smooth:
                if not axis.is_derived and may_join((axis, *group)):
                    places[group, graph.product(factors)].setdefault(axis, False)
    return places


def _trials(look: Look, place: tuple[Term, dict[Axis, bool]]) -> list[Trial]:
    parent, axes = place
    values, found = look.fit.rows.values(look.basis.graph, parent[1]), []
    for axis, is_there in axes.items():
        sums = breaks.bin_sums(look.bins(axis), values, look.fit, look.signals)
        promise = np.inf if is_there else breaks.best_split(sums, look.signals)
        if promise > breaks.BY_CHANCE:
            found.append(Trial(promise, axis, parent, sums))
    return found
