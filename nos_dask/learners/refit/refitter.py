"""The ways in which a model may have its nuisances refitted on the reserve."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from nos_dask.learners.refit import ids, odds
from nos_dask.learners.refit.arm_formulas import ArmFormulas
from nos_dask.learners.refit.formula import Formula
from nos_dask.learners.refit.inputs import Kind
from nos_dask.learners.refit.rows import Rows, is_any_constant
from nos_dask.learners.refit.search import Problem, Search
from nos_dask.stats.allowance import Edge

_FIRST_ROWS = 20_000


class Refit(NamedTuple):
    formula: Formula | ArmFormulas  # as in `Refitted`
    folds: int
    terms: int
    between: float  # how many of the terms vary only between clusters
    edge: Edge | float  # or else the remainder itself, where it was measured


@dataclass(frozen=True)
class Refitter:
    rows: Rows
    kinds: Sequence[Kind]  # of each control; further columns are other learners' predictions
    folds_of: Callable[[int], np.ndarray]  # each row's fold among so many
    table_rows: int
    searches: bool  # else the terms are those predictions and the controls as they are
    shared: dict[str, Any] = field(default_factory=dict)  # with the fits of other outcomes

    def once(self, name: str, work: Callable[[], Any]) -> Any:
        """For work that the outcome has no part in."""
        if name not in self.shared:
            self.shared[name] = work()
        return self.shared[name]

    def means(self, targets: np.ndarray, p: int) -> Refit:
        """E[target | x] for an outcome, `p` treatments and any instruments, from every row.

        Least squares leaves residuals that are exactly orthogonal to its terms, so rows need
        no cross-fitting.
        """
        search = self._search(Problem(targets, p, self.table_rows))
        return _summed_up(search, search.fit.formula(), 1)

    def log_odds(self, targets: np.ndarray) -> Refit:
        """m = E[d | y = 0, x] and t = theta'm + g, for logit P(y = 1) = theta'd + g.

        The treatments show their structure far better than a binary outcome can, so they go first.
        """
        d = targets[1:]
        problem = Problem(d, 0, self.table_rows, is_sparing=True)
        search = self.run(Search(problem, self.rows, self.kinds), d)
        search.turn_to(replace(problem, responses=targets, treatments=len(d), is_binary=True))
        return _summed_up(self.run(search, d), *odds.formula_of(search, self.folds_of(odds.THIRDS)))

    def _search(self, problem: Problem) -> Search:
        return self.run(Search(problem, self.rows, self.kinds), problem.responses[1:])

    def run(self, search: Search, assigned: np.ndarray) -> Search:
        """`assigned` holds the treatments and instruments."""
        searches = self.searches and any(kind is not Kind.CATEGORY for kind in self.kinds)
        stages = search.stages(_FIRST_ROWS) if searches else [len(search.rows)]
        for count in stages:
            search.begin(count)
            self._look_for_ids(search, assigned, rough=True)
            if searches:
                search.improve()
        if searches:
            self._look_for_ids(search, assigned, rough=False)
        return search

    def _look_for_ids(self, search: Search, assigned: np.ndarray, rough: bool) -> None:
        rows, units = search.fit.rows, None
        whole = [j for j, kind in enumerate(self.kinds) if kind is Kind.WHOLE]
        assigned = assigned[:, : len(rows)]
        if whole and rows.cluster is not None and is_any_constant(assigned, rows.cluster):
            units = rows.cluster  # absorbing what tells clusters apart would absorb the treatment
        found = [
            j
            for j in whole
            if ids.has_own_effects(
                rows.columns[j], search.signals, units, ids.CHANCE / len(whole), rough
            )
        ]
        if found:
            raise ids.UndeclaredIds(found)


def _summed_up(search: Search, formula: Formula, folds: int) -> Refit:
    guarded, terms = replace(formula, probes=search.probes()), len(search.fit.terms)
    return Refit(guarded, folds, terms + search.fit.further, search.basis.between, search.edge())
