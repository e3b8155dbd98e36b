"""The nuisances of average effects: each arm's chance, and a response's mean in each arm.

Terms are searched for on every row, and their coefficients are fitted by folds, since a row with
a large weight must not have shaped its own prediction.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from nos_dask.errors import ConvergenceError
from nos_dask.learners.refit.arm_formulas import ArmFormulas, Bounded
from nos_dask.learners.refit.axes import Axis
from nos_dask.learners.refit.formula import Formula
from nos_dask.learners.refit.inputs import Kind
from nos_dask.learners.refit.refitter import Refit, Refitter
from nos_dask.learners.refit.rows import Rows
from nos_dask.learners.refit.scouting.look import Look
from nos_dask.learners.refit.scouting.scout import Scout
from nos_dask.learners.refit.search import LEVEL_RIDGE, Problem, Search, newton_step
from nos_dask.learners.refit.shrinking import Shrunken
from nos_dask.learners.refit.terms import Graph
from nos_dask.stats.averages import Layout
from nos_dask.stats.logit import logistic_regression
from nos_dask.stats.residuals import Residuals

_FOLDS, _FOLDS_IF_RARE, _RARE = 5, 10, 1_000  # rows of the smallest arm
_NEWTON_STEPS = 2
_SUREST = 20  # in log odds
_T_OVER_Z = 2.5  # at 95%, the squared ratio of their quantiles is about 1 + this / dof
_SEEN = 0.01  # of an arm's rows
# Of the out-of-fold slope. Folds train on each other, so under chance it spreads by about root 2.
_CLEAR_Z = 4.0
_MEAN_RIDGE = 0.01  # in rows. Shrinking the levels in both nuisances would leave them confounded.


class _ArmScout(Scout):
    """On a wide table, the arms are crossed with the other axes even if they do nothing alone."""

    def __init__(self, most_entries: float, arms: list[Axis]) -> None:
        super().__init__(most_entries)
        self._arms = arms

    def _active(self, look: Look) -> list[Axis]:
        return list(dict.fromkeys(self._arms + super()._active(look)))


class _MeanSearch(Search):
    """The arms, and their slopes on other fits' predictions, are never dropped."""

    def __init__(
        self, problem: Problem, rows: Rows, kinds: Sequence[Kind], arms: range, smallest: int
    ) -> None:
        further = [j for j in rows.columns if j >= len(kinds)]
        super().__init__(problem, rows, [*kinds, *[Kind.NUMBER] * len(further)])
        # A column's first axis is its own value, and any others are its flags.
        axes = {min(own.columns): own for own in reversed(self.inputs.plain)}
        nodes = {j: axes[j].degrees[0][0] for j in further if j in axes}
        self.basis.fixed += nodes.values()
        self.basis.fixed += [
            self.graph.product([nodes[j], nodes[k]])
            for j, k in product(nodes, nodes)
            if j in arms and k not in arms
        ]
        # A table's entries are fitted on the rows that they score, so they must be few.
        own = [axes[j] for j in arms if j in axes]
        self._scout, self._arms = _ArmScout(2 * np.sqrt(smallest), own), set(arms)

    def crossed_with_arms(self) -> list[int]:
        reads = {term: set(self.graph.program([term]).used.tolist()) for term in self.fit.terms}
        return [term for term, own in reads.items() if own & self._arms and own - self._arms]


class ArmFitter:
    def __init__(self, refitter: Refitter, arm: np.ndarray, layout: Layout) -> None:
        self.refitter, self.rows, self.arm, self.layout = refitter, refitter.rows, arm, layout
        self.weight = np.ones(len(arm)) if self.rows.weight is None else self.rows.weight
        # Plain means need no folds, but a cluster's residuals must not have its own mean taken out.
        folds = _FOLDS if np.bincount(arm).min() >= _RARE else _FOLDS_IF_RARE
        self.folds = folds if refitter.kinds or self.rows.cluster is not None else 1
        self.fold = refitter.folds_of(self.folds)

    def fit(self, responses: np.ndarray, left_by: Callable[[np.ndarray], Residuals]) -> Refit:
        """`left_by` gives the score's residuals for some predictions."""
        rows, others = self.rows, range(1, self.layout.arms)
        chances = self.refitter.once("chances", lambda: [self._log_odds(k) for k in others])
        scores = [score for _, score in chances if score]
        further = [self.arm == k for k in others]
        further += [self._on_rows(own.formula)[0].clip(*own.bounds) for own in scores]
        first = len(rows.columns)
        columns = {j: own.astype(np.float32) for j, own in enumerate(further, first)}
        wider = replace(rows, columns=rows.columns | columns)
        means = [self._mean(wider, own, range(first, first + len(others))) for own in responses]
        log_odds, plain = [own for own, _ in chances], list(map(self._plain, others))
        formulas = ArmFormulas(self.layout, self.folds, log_odds, plain, scores, means, first)
        fitted = self._on_rows(formulas).reshape(self.folds, -1, len(rows))
        remainder = self._remainder(fitted, left_by, means[0].formula if scores else None)
        return Refit(formulas, self.folds, self.layout.arms, 0, remainder)

    def _on_rows(self, formula: Formula | ArmFormulas) -> np.ndarray:
        return formula.predict(self.rows.columns, self.rows.codes, len(self.rows))

    def _out_of_fold(self, by_fold: np.ndarray) -> np.ndarray:
        return np.moveaxis(by_fold[self.fold, ..., np.arange(len(self.fold))], 0, -1)

    def _trained_on(self, among: np.ndarray) -> list[np.ndarray]:
        """Each fold's weights. Rows are kept at zero weight, so that every fit has every level."""
        if self.folds == 1:
            return [self.weight * among]
        return [self.weight * (among & (self.fold != k)) for k in range(self.folds)]

    def _constant(self, value: float) -> Formula:
        graph = Graph()
        offset = np.full(self.folds, value)
        return Formula(graph.program([graph.one]), offset, np.zeros((1, self.folds)), [])

    def _plain(self, arm: int) -> float:
        return float(np.log(self.weight[self.arm == arm].sum() / self.weight[self.arm == 0].sum()))

    def _log_odds(self, arm: int) -> tuple[Formula, Bounded | None]:
        """Against the reference, by fold and calibrated; and as a score, unless it is constant."""
        among, d = np.isin(self.arm, (0, arm)), 1.0 * (self.arm == arm)
        constant = self._constant(self._plain(arm))
        if not self.refitter.kinds:
            return constant, None
        pair = np.flatnonzero(among)
        problem = Problem(d[None, pair], 0, self.refitter.table_rows, is_binary=True)
        search = Search(problem, self.rows.take(pair), self.refitter.kinds)
        self.refitter.run(search, problem.responses)

        def fitted(weight: np.ndarray, start: np.ndarray) -> tuple[Formula, np.ndarray]:
            for _ in range(_NEWTON_STEPS):
                working, variance = newton_step(d, start)
                fit = Shrunken(
                    search.graph, self.rows, working[None], weight * variance, LEVEL_RIDGE
                )
                fit.fit(search.fit.terms)
                start = np.clip(working - fit.left[0] * fit.scale[0], -_SUREST, _SUREST)
            return fit.formula(), start

        start = np.zeros(len(d))
        start[pair] = search.log_odds(search.rows, search.fit).clip(-_SUREST, _SUREST)
        whole, values = fitted(self.weight * among, start)
        parts = [fitted(own, values) for own in self._trained_on(among)]
        held_out = self._out_of_fold(np.array([own for _, own in parts]))
        cluster = None if self.rows.cluster is None else self.rows.cluster[pair]
        line = _calibration(d[pair], held_out[pair], self.weight[pair], cluster)
        if line is None:
            return constant, None
        by_fold = Formula.side_by_side([own for own, _ in parts])
        # The means must not follow the score to where one of the two arms is never seen.
        ends = [np.quantile(values[self.arm == k], [_SEEN, 1 - _SEEN]) for k in (0, arm)]
        bounds = np.sort([max(low for low, _ in ends), min(high for _, high in ends)])
        centre, spread = bounds.mean(), values.std()
        score = Bounded(_affine(whole, -centre / spread, 1 / spread), (bounds - centre) / spread)
        return _affine(by_fold, *line), score

    def _mean(self, rows: Rows, response: np.ndarray, arms: range) -> Bounded:
        """An arm in which the response is constant, as where nobody can defy, is left out."""
        bounds = np.tile([response.min(), response.max()], (self.layout.modelled, 1))
        among = np.zeros(len(response), bool)
        for k, own in enumerate(bounds):
            if np.ptp(values := response[self.arm == k]):
                among |= self.arm == k
            else:
                own[:] = values[0]
        if not among.any():
            return Bounded(self._constant(0.0), bounds)
        used, counts = np.flatnonzero(among), np.bincount(self.arm[among])
        problem = Problem(response[None, used], 0, self.refitter.table_rows)
        smallest = counts[counts > 0].min()
        search = _MeanSearch(problem, rows.take(used), self.refitter.kinds, arms, smallest)
        self.refitter.run(search, self.arm[None, used])
        parts, crossed = [], search.crossed_with_arms()
        for weight in self._trained_on(among):
            fit = Shrunken(search.graph, rows, response[None], weight, _MEAN_RIDGE)
            fit.fit(search.fit.terms)
            # These rest on one arm's rows, and are carried to where that arm is rare.
            noise = np.mean((weight * fit.left[0])[weight > 0] ** 2) / weight[weight > 0].mean()
            fit.shrink(np.isin(fit.terms, crossed), float(noise))
            parts.append(fit.formula())
        return Bounded(Formula.side_by_side(parts), bounds)

    def _remainder(
        self,
        by_fold: np.ndarray,
        left_by: Callable[[np.ndarray], Residuals],
        confounded: Formula | None,
    ) -> float:
        """The error that the means' own noise leaves, over the standard deviation of e.

        It enters as far as the weights fail to balance the arms, and the folds are its jackknife.
        """
        fitted = self._out_of_fold(by_fold)
        rows, weight = left_by(fitted), self.weight / self.weight.sum()
        theta = np.atleast_2d(rows.outcome) @ weight / (rows.v @ weight)
        by_fold[:, self.layout.log_odds] = fitted[self.layout.log_odds]
        totals = [left_by(own).terms(theta) @ weight for own in by_fold]
        error = (self.folds - 1) * np.var(totals, axis=0)
        if confounded:
            error += self._unseen_effects(confounded) ** 2
        squares = rows.terms(theta) ** 2
        variance = squares @ weight + 1e-300
        # Where few rows make the variance, this widens the interval as Student's t would.
        dof = 2 * self.refitter.table_rows / ((squares / variance[:, None]) ** 2 @ weight + 1e-300)
        for_t = _T_OVER_Z / dof / self.refitter.table_rows * (self.folds > 1)
        return float(np.sqrt(np.max(error / variance + for_t)))

    def _unseen_effects(self, formula: Formula) -> float:
        """Nothing adjusts for a level that the other folds lack, so its effect may be all bias."""
        total = 0.0
        for codes, effects in zip(self.rows.codes, formula.effects):
            counts = np.bincount(codes * self.folds + self.fold, minlength=effects.size)
            counts = counts.reshape(effects.shape)
            unseen = np.count_nonzero(counts, axis=1) == 1
            if not unseen.all():
                spread = effects[codes[~unseen[codes]]].mean(axis=1).std()
                total += counts[unseen].sum() / len(codes) * spread
        return total


def _affine(formula: Formula, intercept: float, slope: float) -> Formula:
    scaled = formula.mixed(slope * np.eye(len(formula.offset)))
    return replace(scaled, offset=scaled.offset + intercept)


def _calibration(
    d: np.ndarray, log_odds: np.ndarray, weight: np.ndarray, cluster: np.ndarray | None
) -> tuple[float, float] | None:
    """The line that turns held-out log odds into true ones; None if they predict nothing."""
    centre, share = (np.average(own, weights=weight) for own in (log_odds, d))
    moves = weight * (log_odds - centre)
    by_chance = share * (1 - share) * moves @ moves
    if cluster is not None:
        totals = np.bincount(cluster, moves * (d - share))
        by_chance = max(by_chance, len(totals) * totals.var())
    if not moves @ d > _CLEAR_Z * np.sqrt(by_chance):
        return None
    try:
        design = np.array([np.ones(len(d)), log_odds - centre])
        intercept, slope = logistic_regression(design, d, weight)
    except ConvergenceError:  # the arms are separated, which the check of overlap will say
        return 0.0, 1.0
    return intercept - slope * centre, slope
