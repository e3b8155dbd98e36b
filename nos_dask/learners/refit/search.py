"""The search for a basis that leaves nothing of the responses for the controls to explain.

It starts on a few rows, where rounds are cheap, and ends on all that it is given.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from nos_dask.learners.refit.basis import Axes, Basis, Family, Judge
from nos_dask.learners.refit.inputs import Inputs, Kind
from nos_dask.learners.refit.leastsquares import LeastSquares
from nos_dask.learners.refit.rows import Rows
from nos_dask.learners.refit.scouting.look import Look
from nos_dask.learners.refit.scouting.scout import NARROW, Catch, Scout
from nos_dask.learners.refit.scouting.tuner import Tuner
from nos_dask.learners.refit.signals import Signals
from nos_dask.learners.refit.terms import Graph, Op
from nos_dask.stats.allowance import Edge

_GROWTH = 10
_MOST_ROUNDS = 24
_MOST_WORK = 1.2e11  # multiplications on one number of rows: a few seconds
_MOST_TURNS = 4
_PROBES = 3
_MOST_NEWTON_STEPS = 9
_ROWS_A_TERM = 8
_CHEAP_FLOPS = 2e8
LEVEL_RIDGE = 1.0  # in log odds, a prior variance of 1 for the effect of a level


@dataclass(frozen=True)
class Problem:
    responses: np.ndarray  # an outcome, then `treatments` treatments, then any instruments
    treatments: int
    table_rows: int
    is_binary: bool = False  # whether the first response is modelled by its log odds
    is_sparing: bool = False  # for a curved score, which every useless term biases a little


class Search:
    def __init__(self, problem: Problem, rows: Rows, kinds: Sequence[Kind]) -> None:
        self.problem, self.rows, self.graph = problem, rows, Graph()
        self.basis = Basis(self.graph)
        self.inputs = Inputs(self.graph, rows, kinds, problem.responses[1:])
        self.basis.fixed += [
            self.graph.node(Op.COLUMN, b=j) for j in rows.columns if j >= len(kinds)
        ]
        self._scout = self._new_scout(problem)
        self.tuner = Tuner(self.graph)
        self._fit: LeastSquares | None = None
        self._has_searched, self._most_work = False, 0.0

    @property
    def fit(self) -> LeastSquares:
        assert self._fit is not None
        return self._fit

    def turn_to(self, problem: Problem) -> None:
        """Go on with other responses, and keep every term that these have called for."""
        self.basis.settle()
        self.tuner.settle()
        self.problem, self._fit, self._scout = problem, None, self._new_scout(problem)

    def _new_scout(self, problem: Problem) -> Scout:
        # A table's entries are fitted on the rows that they score, which a curved score feels.
        return Scout(2 * np.sqrt(len(self.rows)) if problem.is_binary else np.inf)

    def stages(self, first: int) -> list[int]:
        steps = int(np.ceil(np.log(max(len(self.rows) / (1.5 * first), 1)) / np.log(_GROWTH)))
        return [round(size) for size in np.geomspace(len(self.rows), first, steps + 1)[::-1]]

    def begin(self, count: int) -> None:
        """Fit the present basis on the first `count` rows."""
        rows = self.rows.take(slice(count))
        clusters = np.inf if rows.cluster is None else len(np.unique(rows.cluster))
        self._restart(rows, self._fit)
        self.basis.start_afresh(self._room, clusters / 4)
        self._try_every_line()
        self.refit()

    @property
    def _room(self) -> int:
        fit, y = self.fit, self.problem.responses[0, : len(self.fit.rows)]
        rows = len(y) - (sum(fit.levels.free_levels()) if fit.levels else 0)
        if self.problem.is_binary:
            rows = min(rows, 2 * min(y.sum(), len(y) - y.sum()))
        return int(rows // _ROWS_A_TERM)

    def refit(self) -> None:
        problem = self.problem
        for steps_left in reversed(range(_MOST_NEWTON_STEPS if problem.is_binary else 1)):
            self.fit.fit(self.basis.terms)
            self.signals = Signals.of(self.fit, problem.treatments, problem.table_rows)
            if problem.is_binary and problem.is_sparing:
                self.signals = self.signals.first_alone()
            if not steps_left:
                return
            move = self.log_odds(self.fit.rows, self.fit) - self._anchor
            if np.average(move**2, weights=self.fit.weight) < 0.02:
                return
            self._restart(self.fit.rows, self.fit)

    def log_odds(self, rows: Rows, fit: LeastSquares) -> np.ndarray:
        fitted, p = fit.fitted(rows), self.problem.treatments
        v = self.problem.responses[1 : 1 + p, : len(rows)] - fitted[1 : 1 + p]
        return fitted[0] + self.theta @ v

    @property
    def theta(self) -> np.ndarray:
        scale = self.fit.scale
        return self.signals.theta * scale[0] / scale[1 : 1 + self.problem.treatments]

    def newton_step(self) -> tuple[np.ndarray, np.ndarray]:
        y = self.problem.responses[0, : len(self.fit.rows)]
        return newton_step(y, self.log_odds(self.fit.rows, self.fit))

    def _restart(self, rows: Rows, last: LeastSquares | None) -> None:
        responses, weight, ridge = self.problem.responses[:, : len(rows)], rows.weight, 0.0
        if self.problem.is_binary:  # one Newton step is a weighted least-squares fit
            y, ridge = responses[0], LEVEL_RIDGE
            start = np.full(len(y), logit(np.clip(y.mean(), 1e-6, 1 - 1e-6)))
            self._anchor = start if last is None else self.log_odds(rows, last)
            working, variance = newton_step(y, self._anchor)
            responses = np.vstack([working, responses[1:]])
            weight = variance if weight is None else weight * variance
        self._fit = LeastSquares(self.graph, rows, responses, weight, ridge)
        self._fit.work = last.work if last else 0

    def improve(self) -> None:
        """Add and drop terms on the present rows, until nothing more is found."""
        basis, cast_at, self._has_searched = self.basis, None, True
        self._most_work = self.fit.work + _MOST_WORK
        for number in range(_MOST_ROUNDS):
            if number:
                self.refit()
            self._retune()
            judge = Judge(self.fit, self.signals)
            basis.prune(judge)
            # A real table always has more to find. The allowance answers for what is left.
            if self.fit.work > self._most_work:
                break
            verdicts, catch = basis.verdicts(judge), Catch(False, False)
            # A net that has caught nothing is cast again only if the residuals have changed.
            now = self.fit.log_variances
            if cast_at is None or np.max(cast_at - now) > 0.01:
                look = Look(self.inputs, basis, self.tuner, self.fit, judge, verdicts)
                catch = self._scout.cast(look)
                cast_at = None if catch.anything else now
            grown = [*basis.promote(judge), basis.deepen(verdicts, 2 if catch.is_tuned else np.inf)]
            if not (catch.anything or any(grown)):
                break
        if set(basis.terms) != set(self.fit.terms):
            self.refit()

    def edge(self) -> Edge:
        """What borders on all that the basis leaves out."""
        problem, fit = self.problem, self.fit
        signals = Signals.of(fit, problem.treatments, problem.table_rows)
        nothing = np.zeros_like(signals.contrast)
        outer, faint = (
            signals.bias(sum((own.explained for own in blocks), nothing))
            for blocks in self.basis.edge(Judge(fit, signals))
        )
        curved = len(fit.terms) + fit.further if problem.is_binary else 0
        return Edge(outer, faint, self.tuner.misplaced(fit, signals), curved, self._has_searched)

    def probes(self) -> np.ndarray | None:
        """For `Formula`: they mark the rows whose predictions would be wild extrapolations."""
        fit, problem = self.fit, self.problem
        is_every_row = len(fit.rows) == problem.table_rows and not problem.is_binary
        if is_every_row or not self.basis.has_products:
            return None
        if fit.levels:  # rows to come will not have their levels' means taken out
            fit = LeastSquares(fit.graph, replace(fit.rows, codes=[]), fit.left[:1], fit.weight)
            fit.fit(self.fit.terms)
        # The most variance allowed: that of a row's own noise, or of about 1 in the log odds.
        most = (
            max(1, 10 * len(fit.terms) / fit.mass)
            if problem.is_binary
            else len(fit.rows) / fit.mass
        )
        return fit.noise_in_coefficients(_PROBES)[np.argsort(fit.terms)] / np.sqrt(most)

    def _retune(self) -> None:
        for _ in range(_MOST_TURNS):
            if not self.tuner.retune(self.fit, self.signals):
                return
            self.refit()
            if self.fit.work > self._most_work:
                return

    def _try_every_line(self) -> None:
        plain, count = self.inputs.plain, len(self.fit.rows)
        if sum(axis.between for axis in plain) > self.basis.most_between:
            plain = [axis for axis in plain if axis.between < 0.1]
        is_cheap = count * len(plain) ** 2 <= _CHEAP_FLOPS and not self.problem.is_sparing
        if len(plain) <= self._room and (len(plain) <= NARROW or is_cheap):
            members: dict[int, tuple[Axes, int]] = {a.degrees[0][0]: ((a,), 1) for a in plain}
            is_fixed = len(plain) <= min(NARROW, self._room / 2)
            self.basis.families["lines"] = Family(members, is_fixed, is_exhaustive=True)


def newton_step(y: np.ndarray, log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The working response and its weight. Their floor keeps separated rows from running away."""
    chance = expit(log_odds)
    floor = y.var() * np.maximum(0.01, np.abs(y - chance) / 5) + 1e-12
    variance = np.maximum(chance * (1 - chance), floor)
    return log_odds + (y - chance) / variance, variance
