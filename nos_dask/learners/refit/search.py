"""The search for a basis that leaves nothing of the responses for the controls to explain.

It starts on a few rows, where rounds are cheap, and ends on all that it is given.
"""

from collections.abc import Sequence
from dataclasses import dataclass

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

_GROWTH = 6
_MOST_ROUNDS = 24
_MOST_TURNS = 4
_MOST_TERMS = 900
_ROWS_A_TERM = 8
_MOST_LINEAR_FLOPS = 1e11
LEVEL_RIDGE = 1.0  # in log odds, a prior variance of 1 for the effect of a level


@dataclass(frozen=True)
class Problem:
    responses: np.ndarray  # an outcome, then `treatments` treatments, then any instruments
    treatments: int
    table_rows: int
    is_binary: bool = False  # whether the first response is modelled by its log odds


class Search:
    def __init__(self, problem: Problem, rows: Rows, kinds: Sequence[Kind]) -> None:
        self.problem, self.rows, self.graph = problem, rows, Graph()
        self.basis = Basis(self.graph)
        self.inputs = Inputs(self.graph, rows, kinds, problem.responses[1:])
        self.basis.fixed += [
            self.graph.node(Op.COLUMN, b=j) for j in rows.columns if j >= len(kinds)
        ]
        # A table's entries are fitted on the rows that they score, which a curved score feels.
        self._scout = Scout(2 * np.sqrt(len(rows)) if problem.is_binary else np.inf)
        self.tuner = Tuner(self.graph)
        self._fit: LeastSquares | None = None

    @property
    def fit(self) -> LeastSquares:
        assert self._fit is not None
        return self._fit

    def stages(self, first: int) -> list[int]:
        steps = int(np.ceil(np.log(max(len(self.rows) / (1.5 * first), 1)) / np.log(_GROWTH)))
        return [round(size) for size in np.geomspace(len(self.rows), first, steps + 1)[::-1]]

    def begin(self, count: int) -> None:
        """Fit the present basis on the first `count` rows."""
        rows = self.rows.take(slice(count))
        clusters = np.inf if rows.cluster is None else len(np.unique(rows.cluster))
        self._restart(rows, self._fit)
        self.basis.start_afresh(min(self._room, _MOST_TERMS), clusters / 4)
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
        for _ in range(8 if self.problem.is_binary else 1):
            self.fit.fit(self.basis.terms)
            self.signals = Signals.of(self.fit, self.problem.treatments, self.problem.table_rows)
            if not self.problem.is_binary:
                return
            move = self.log_odds(self.fit.rows, self.fit) - self._anchor
            if np.average(move**2, weights=self.fit.weight) < 0.02:
                return
            self._restart(self.fit.rows, self.fit)
        self.fit.fit(self.basis.terms)
        self.signals = Signals.of(self.fit, self.problem.treatments, self.problem.table_rows)

    def log_odds(self, rows: Rows, fit: LeastSquares) -> np.ndarray:
        fitted, p = fit.fitted(rows), self.problem.treatments
        v = self.problem.responses[1 : 1 + p, : len(rows)] - fitted[1 : 1 + p]
        return np.clip(fitted[0] + self.theta @ v, -20, 20)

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

    def improve(self) -> None:
        """Add and drop terms on the present rows, until nothing more is found."""
        basis, cast_at = self.basis, None
        for number in range(_MOST_ROUNDS):
            if number:
                self.refit()
            self._retune()
            judge = Judge(self.fit, self.signals)
            basis.prune(judge)
            verdicts, catch = basis.verdicts(judge), Catch(False, False)
            # A net that has caught nothing is cast again only if the residuals have changed.
            now = np.log(np.sum(self.fit.left**2, axis=1) * self.fit.scale**2 + 1e-300)
            if cast_at is None or np.max(cast_at - now) > 0.01:
                look = Look(self.inputs, basis, self.tuner, self.fit, judge, verdicts)
                catch = self._scout.cast(look)
                cast_at = None if catch.anything else now
            grown = [*basis.promote(judge), basis.deepen(verdicts, 2 if catch.is_tuned else np.inf)]
            if not (catch.anything or any(grown)):
                break
        if set(basis.terms) != set(self.fit.terms):
            self.refit()

    def _retune(self) -> None:
        for _ in range(_MOST_TURNS):
            if not self.tuner.retune(self.fit, self.signals):
                return
            self.refit()

    def _try_every_line(self) -> None:
        plain, count = self.inputs.plain, len(self.fit.rows)
        if sum(axis.between for axis in plain) > self.basis.most_between:
            plain = [axis for axis in plain if axis.between < 0.1]
        if len(plain) <= self._room and count * len(plain) ** 2 <= _MOST_LINEAR_FLOPS:
            members: dict[int, tuple[Axes, int]] = {a.degrees[0][0]: ((a,), 1) for a in plain}
            is_fixed = len(plain) <= min(NARROW, self._room / 2)
            self.basis.families["lines"] = Family(members, is_fixed, is_exhaustive=True)


def newton_step(y: np.ndarray, log_odds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The working response and its weight. Their floor keeps separated rows from running away."""
    chance = expit(log_odds)
    variance = np.maximum(chance * (1 - chance), 0.01 * y.var() + 1e-12)
    return log_odds + (y - chance) / variance, variance
