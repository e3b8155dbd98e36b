"""The ways in which a model may have its nuisances refitted on the reserve."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from nos_dask.learners.refit import ids
from nos_dask.learners.refit.arm_formulas import ArmFormulas
from nos_dask.learners.refit.basis import Judge
from nos_dask.learners.refit.formula import Formula
from nos_dask.learners.refit.inputs import Kind
from nos_dask.learners.refit.leastsquares import LeastSquares
from nos_dask.learners.refit.rows import Rows, is_any_constant
from nos_dask.learners.refit.search import LEVEL_RIDGE, Problem, Search
from nos_dask.stats.allowance import Edge

THIRDS = 3
_FIRST_ROWS = 20_000
_PROBES = 3
# Rows outside a fit's third count for this little. It keeps a term that the third hardly sees,
# such as a rare flag, from running wild.
_OTHER_THIRDS = 0.02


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

    def log_odds(self, targets: np.ndarray, among: np.ndarray) -> Refit:
        """m = E[d | x] `among` some rows, and t = theta'm + g, for logit P(y = 1) = theta'd + g.

        The score is curved, so each third of the rows gets g from a second and m from the last.
        """
        d = targets[1:]
        search = self._search(Problem(targets, len(d), self.table_rows, is_binary=True))
        theta, (working, variance) = search.theta, search.newton_step()
        to_t = np.eye(len(targets))
        to_t[1:, 0] = theta
        parts = []
        for k in range(THIRDS):
            g = self._on_third(search, k + 1, working - theta[None] @ d, variance, LEVEL_RIDGE)
            m = self._on_third(search, k + 2, d, among)
            parts.append(Formula.side_by_side([g, m]).mixed(to_t))
        return _summed_up(search, Formula.side_by_side(parts), THIRDS)

    def _on_third(
        self,
        search: Search,
        third: int,
        responses: np.ndarray,
        weight: np.ndarray,
        ridge: float = 0,
    ) -> Formula:
        weight = weight * np.where(self.folds_of(THIRDS) == third % THIRDS, 1, _OTHER_THIRDS)
        weight *= 1 if self.rows.weight is None else self.rows.weight
        fit = LeastSquares(search.graph, self.rows, responses, weight, ridge)
        fit.fit(search.fit.terms)
        return fit.formula()

    def _search(self, problem: Problem) -> Search:
        return self.run(Search(problem, self.rows, self.kinds), problem.responses[1:])

    def run(self, search: Search, assigned: np.ndarray) -> Search:
        """`assigned` holds the treatments and instruments."""
        searches = self.searches and any(not kind.is_absorbed for kind in self.kinds)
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
    basis, signals = search.basis, search.signals
    nothing = np.zeros_like(signals.contrast)
    outer, faint = (
        signals.bias(sum((own.explained for own in blocks), nothing))
        for blocks in basis.edge(Judge(search.fit, signals))
    )
    edge = Edge(outer, faint, search.tuner.misplaced(search.fit, signals))
    fit = search.fit
    if basis.has_products and (folds > 1 or len(fit.rows) < search.problem.table_rows):
        if fit.levels:  # rows to come will not have their levels' means taken out
            fit = LeastSquares(fit.graph, replace(fit.rows, codes=[]), fit.left[:1], fit.weight)
            fit.fit(search.fit.terms)
        formula = replace(
            formula, probes=fit.probes(_PROBES)[np.argsort(fit.terms)] * np.sqrt(folds)
        )
    return Refit(formula, folds, len(fit.terms) + search.fit.further, basis.between, edge)
