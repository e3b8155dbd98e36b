"""logit P(y = 1) = theta'd + g(x), with m = E[d|y=0,x], t = theta'm + g and w = v = d - m(x).

e = y exp(-theta'v) expit(-t) - (1 - y) expit(t)
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from nos_dask.errors import ConvergenceError, OptionError
from nos_dask.models.base import Estimated, Learned, Model, Section
from nos_dask.spec import Analysis
from nos_dask.stats.logit import Separated, log_loss, logistic_regression
from nos_dask.stats.quality import FitSums
from nos_dask.stats.residuals import Residuals
from nos_dask.stats.solver import solve_rows

if TYPE_CHECKING:
    from nos_dask.learners.predictors import Additive
    from nos_dask.learners.refit.refitter import Refit, Refitter
    from nos_dask.learners.teacher import Teacher

_FEWEST_EVENTS = 20
_SEPARATED = 0.1  # out-of-fold log loss, as a share of a constant's


@dataclass(frozen=True)
class LogisticResiduals(Residuals):
    """`outcome` is y itself."""

    log_odds: np.ndarray = field(kw_only=True)  # t(x)

    def error_and_slope(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        baseline = expit(self.log_odds)
        events = self.outcome * np.exp(np.minimum(-self.effect(theta), 100.0)) * (1 - baseline)
        return events - (1 - self.outcome) * baseline, events * self.v

    def curvature(self, slope: np.ndarray, a: np.ndarray | None) -> np.ndarray:
        weighted = slope if a is None else slope * a
        return np.array([(weighted * row) @ self.v.T for row in self.w])


class Logistic(Model):
    title = "Logistic partially linear model"
    meaning = "the change in the log odds for one more unit of a treatment, given the controls"
    rows = LogisticResiduals
    stored: ClassVar[dict[str, str]] = {"log_odds": "log_odds"}
    binary_outcome = True
    pilot_factor = 3
    slowness = 1.0

    def check_options(self, spec: Analysis) -> None:
        super().check_options(spec)
        if spec.along:
            raise OptionError("along gives a change in probability: leave out model 'logistic'")

    def learn(self, teacher: "Teacher", targets: np.ndarray, p: int) -> Learned:
        y, d = targets[0], targets[1:]
        non_events = teacher.among(y == 0)
        means = non_events.means(dict(enumerate(d[:, y == 0], 1)))
        if teacher.outcome_learner.takes_offset:
            g, theta = _g_and_rough_theta(teacher, y, d, d - teacher.predict(means))
            return Learned([g, *means], theta)
        # Full-model refitting (Liu, Zhang and Zhou 2021): the out-of-fold log odds of y given
        # (d, x) are regressed on x among the rows with y = 0.
        edge = 0.02 * y.var()
        log_odds = logit(np.clip(teacher.held_out_chances(y, d), edge, 1 - edge))
        return Learned([non_events.regression(log_odds[y == 0]), *means])

    def refit(self, refitter: "Refitter", targets: np.ndarray, p: int) -> "Refit":
        return refitter.log_odds(targets)

    def residuals(self, targets: np.ndarray, fitted: np.ndarray, p: int) -> Residuals:
        return LogisticResiduals(targets[0], targets[1:] - fitted[1:], log_odds=fitted[0])

    def pilot_estimate(self, rows: Residuals) -> np.ndarray:
        start = logistic_regression(rows.v, rows.outcome, rows.row_weight, _t(rows))
        try:
            return solve_rows(rows, start)
        except ConvergenceError:  # a small pilot's score may have no root, though the table's has
            return start

    def centred_among(self, targets: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, Any]:
        return np.vstack([np.zeros_like(fitted[0]), targets[1:] - fitted[1:]]), targets[0] == 0

    def fit_sums(
        self, rows: Residuals, targets: np.ndarray, means: np.ndarray, theta: np.ndarray | None
    ) -> FitSums:
        weight, log_odds = rows.row_weight, _t(rows) + (0 if theta is None else theta @ rows.v)
        among_non_events = FitSums.of(rows.v, targets[1:], means[1:], weight * (rows.outcome == 0))
        return among_non_events.after("log loss", log_loss(rows.outcome, log_odds), weight)

    def check_targets(self, targets: np.ndarray, controls: np.ndarray, label: str) -> None:
        y, ones = targets[0], np.ones(targets.shape[1])
        if (events := int(min(y.sum(), len(y) - y.sum()))) < _FEWEST_EVENTS:
            raise ConvergenceError(
                f"only {events} of the {len(y):,} training rows hold the rarer value of {label}, "
                f"and it takes {_FEWEST_EVENTS}: raise r0, or use method 'full'"
            )
        design = np.vstack([ones, targets[1:] - targets[1:].mean(axis=1, keepdims=True)])
        logistic_regression(design, y, ones)
        head = slice(controls.shape[1])
        # With fewer events than this, so many columns could split them by chance.
        if min(y[head].sum(), (1 - y[head]).sum()) >= 3 * (len(design) + len(controls)):
            try:
                wide = np.vstack([design[:, head], np.nan_to_num(controls)])
                logistic_regression(wide, y[head], ones[head])
            except ConvergenceError as failure:  # a rare flag with no events is harmless
                if isinstance(failure, Separated):
                    raise

    def check_residuals(self, rows: Residuals, label: str) -> None:
        y, weight = rows.outcome, rows.row_weight
        design = np.vstack([rows.v, _t(rows), np.ones(len(y))])
        loss = log_loss(y, logistic_regression(design, y, weight) @ design) @ weight
        if loss < _SEPARATED * log_loss(y, logit(np.average(y, weights=weight))) @ weight:
            raise ConvergenceError(
                f"the treatments and controls separate {label}: they predict it almost "
                "perfectly, so the odds ratio has no finite estimate"
            )

    def odds_ratios(self, result: Estimated, level: float) -> pd.DataFrame:
        return np.exp(pd.concat([result.coef.rename("odds ratio"), result.confint(level)], axis=1))

    def sections(self, result: Estimated) -> list[Section]:
        return [Section("Odds ratios", self.odds_ratios(result, 0.95))]


def _t(rows: Residuals) -> np.ndarray:
    assert isinstance(rows, LogisticResiduals)
    return rows.log_odds


def _g_and_rough_theta(
    teacher: "Teacher", y: np.ndarray, d: np.ndarray, v: np.ndarray
) -> tuple["Additive", np.ndarray]:
    """Each is fitted in turn. Learning t directly would leave all of m's noise in the implied g."""
    centre, design = d.mean(axis=1), np.vstack([v, np.ones(len(y))])

    def fit_g(theta: np.ndarray) -> tuple["Additive", np.ndarray]:
        g = teacher.log_odds(y, offset=theta @ (d - centre[:, None]))
        return replace(g, offset=g.offset - float(theta @ centre)), theta

    try:
        first = logistic_regression(design, y, teacher.weight)[: len(v)]
    except ConvergenceError:  # a few rows may be separated where the table is not
        first = np.zeros(len(v))
    g, theta = fit_g(first)
    t = teacher.predict([g])[0] + theta @ (d - v)
    try:  # leaving t out shrank the first theta toward zero
        with_t = np.vstack([design, t - t.mean()])
        return fit_g(logistic_regression(with_t, y, teacher.weight)[: len(v)])
    except ConvergenceError:  # t may separate its own training rows; real separation shows later
        return g, theta
