"""One cast of every net, and what is added to the basis for it."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nos_dask.learners.refit.axes import Axis
from nos_dask.learners.refit.basis import Family
from nos_dask.learners.refit.scouting import pursuit, splits, surfaces, tables, waves
from nos_dask.learners.refit.scouting.audition import Nominee, choose
from nos_dask.learners.refit.scouting.look import Look
from nos_dask.learners.refit.scouting.nets import Factor, Net

NARROW = 24  # so few controls are all kept, and all crossed
_MOST_ACTIVE = 64
_LARGEST_FAMILY = 300
_HEAD, _MOST_TWINS, _CLOSE = 4_000, 4, 0.7  # rows, pairs and their correlation
_CLEAR = 16.0  # a squared z
_CALM, _CHANGED = 0.01, 0.004  # of a residual variance
_MOST_CURVED_VALUES = 12_000_000


class Catch(NamedTuple):
    anything: bool
    is_tuned: bool  # then deeper polynomials would only imitate what tuning will find


class Scout:
    def __init__(self, most_entries: float) -> None:
        self._most_entries = most_entries
        self._wide_cast, self._suspects = (0, np.zeros(1)), list[Axis]()
        self._tried = set[tuple[str, int]]()  # a family is tried once on each number of rows

    def cast(self, look: Look) -> Catch:
        """Add the groups, families and tables that the residuals call for."""
        basis, net = look.basis, Net(look.fit, look.signals, look.basis)
        products = (own for own in look.parents if len(own.axes) > 1)
        parents = [Factor(basis.graph.product(factors), axes, k) for axes, factors, k in products]
        if len(look.inputs.plain) > NARROW:
            self._cast_wide(look, net, parents)
        active, combined = self._active(look), list(_combinations(look))
        net.curves(list(dict.fromkeys(active + combined)))
        net.pairs(active)
        net.products(parents, active)
        nominees = net.best()
        top = nominees[0].score if nominees else 0
        cycles = list(waves.nominees(look, active, top / 2))
        nominees, top = nominees + cycles, max([top, *(own.score for own in cycles)])
        if self._add_table(look, active, (10 if cycles else 3) * top):
            return Catch(True, True)
        nominees += pursuit.nominees(look, active, top / 2)
        ripples, breaks = splits.nominees(look, active + combined)
        nominees += [*breaks, *_of_twins(look, active), *surfaces.nominees(look, nominees)]
        chosen = choose(nominees, look.fit, look.signals, basis)
        added = [own for own in chosen if basis.extend(own.axes, own.depth)]
        top, is_tuned = chosen[0].score if chosen else 0, any(own.is_tuned for own in added)
        if not is_tuned:
            added += [r for r in ripples if r.score > top and basis.extend(r.axes, r.depth)]
        # While large terms are missing, every family echoes them.
        is_calm = top < _CALM * len(look.fit.rows)
        families = self._add_families(
            look,
            {
                n: f
                for n, f in net.families.items()
                if is_calm or (f.is_exhaustive and net.strengths[n] > 2)
            },
        )
        return Catch(bool(added) or families, is_tuned)

    def _cast_wide(self, look: Look, net: Net, parents: list[Factor]) -> None:
        """Over all of many controls. It is costly, so it waits until the residuals change."""
        plain, left = look.inputs.plain, look.fit.log_variances
        rows, before = self._wide_cast
        if rows != len(look.fit.rows) or np.max(before - left) > _CHANGED:
            self._wide_cast, self._suspects = (len(look.fit.rows), left), net.suspects(plain)
            if "lines" not in look.basis.families:
                net.lines(plain, look.inputs.whiten)
            net.curves(plain, _MOST_CURVED_VALUES // len(plain))
            net.plain_products(parents, plain)

    def _active(self, look: Look) -> list[Axis]:
        """The axes worth crossing."""
        plain = look.inputs.plain
        used = [axis for group in look.basis.active for axis in group.axes]
        ordered = self._suspects + used + plain * (len(plain) <= NARROW)
        return list(dict.fromkeys(ordered + look.inputs.absorbed))[:_MOST_ACTIVE]

    def _add_table(self, look: Look, active: list[Axis], least: float) -> bool:
        fit, graph, known = look.fit, look.basis.graph, look.tuner.tables
        room = min(self._most_entries, len(fit.rows) / 4) - fit.further
        offered = tables.candidates(graph, active, look.inputs.rows, known)
        found = [own for own in offered if own not in known and own.size <= room]
        gains = list(fit.rows.each(lambda cells: tables.gain(cells, fit, look.signals), found))
        if max(gains, default=0) <= least:
            return False
        cells = found[int(np.argmax(gains))]
        table = known[cells] = tables.Table.of(cells, graph, len(fit.left))
        table.update(fit, fit.left.copy())
        look.basis.fixed += table.terms
        return True

    def _add_families(self, look: Look, families: dict[str, Family]) -> bool:
        basis, added = look.basis, False
        for name, family in families.items():
            room = basis.room if family.is_exhaustive else min(basis.most_terms, _LARGEST_FAMILY)
            if (
                len(family.members) <= room
                and (key := (name, len(look.fit.rows))) not in self._tried
            ):
                self._tried.add(key)
                if name in basis.families:
                    family.members |= basis.families[name].members
                basis.families[name], added = family, True
        return added


def _of_twins(look: Look, active: list[Axis]) -> Iterator[Nominee]:
    """Functions of two closely correlated numbers. The nets miss them, as each is mostly known."""
    numbers, graph = list(filter(look.is_number, active)), look.basis.graph
    if len(numbers) < 2:
        return
    head = (
        look.fit.rows.take(slice(_HEAD))
        .bind(graph, [axis.polynomial(1) for axis in numbers])
        .table()
    )
    head -= head.mean(axis=1, keepdims=True)
    head /= np.linalg.norm(head, axis=1, keepdims=True) + 1e-30
    closeness = np.abs(np.triu(head @ head.T, 1))
    for place in np.argsort(-closeness, axis=None)[:_MOST_TWINS]:
        if closeness.flat[place] > _CLOSE:
            a, b = (numbers[j] for j in divmod(place, len(numbers)))
            yield Nominee(0, (a, b), 2, graph.product([a.polynomial(1), b.polynomial(1)]), _CLEAR)
            for axis in look.inputs.combinations(a, b):
                yield from (Nominee(0, (axis,), 2, axis.factors(k)[0], _CLEAR) for k in (1, 2))


def _combinations(look: Look) -> Iterator[Axis]:
    for group in look.unsettled:
        if len(group.axes) == 2 and all(map(look.is_number, group.axes)):
            yield from look.inputs.combinations(*group.axes)
