"""Doubly robust scores of average effects. Arm 0 is the reference, and each other has its own e."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from nos_dask.stats.moments import Moments
from nos_dask.stats.residuals import Residuals


@dataclass(frozen=True)
class Contrasts(Residuals):
    """e_j = outcome_j - theta_j v_j and w_j = 1. With one effect, `outcome` is a plain vector."""

    is_separate: ClassVar[bool] = True

    balance: np.ndarray | None = None  # de_j/dy, the signed weight of a row's outcome
    baseline: np.ndarray | None = None  # the score of the mean under the reference
    arm: np.ndarray | None = None
    chances: np.ndarray | None = None  # of each arm, before their floors
    misses: np.ndarray | None = None  # each target less its prediction

    @property
    def partners(self) -> np.ndarray:
        assert self.balance is not None
        return self.balance

    def error_and_slope(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        errors = self.outcome - np.reshape(theta, (len(self.v), -1)) * self.v
        return errors.reshape(self.outcome.shape), self.v

    def score_lengths(self, theta: np.ndarray, projection: np.ndarray) -> np.ndarray:
        return np.linalg.norm(projection @ (self.w * self.error_and_slope(theta)[0]), axis=0)

    def one_by_one(self) -> list[Residuals]:
        common = {name: getattr(self, name) for name in ("weight", "cluster", "second_cluster")}
        outcomes, doubts = np.atleast_2d(self.outcome), np.asarray(self.doubt)
        return [
            Residuals(outcome, v[None], self.w[:1], doubt=doubt[None], along=self.along, **common)
            for outcome, v, doubt in zip(outcomes, self.v, doubts)
        ]

    def relative(self) -> Self:
        """Whose root is each effect over the mean under the reference."""
        assert self.baseline is not None
        return replace(self, v=np.broadcast_to(self.baseline, self.v.shape), group=None)


class Layout(NamedTuple):
    """The order of the nuisances: each response in arm 0, the log odds, then the other arms.

    So the first of them line up with the targets.
    """

    responses: int
    arms: int
    modelled: int  # the first arms, whose means are needed

    @property
    def log_odds(self) -> slice:
        return slice(self.responses, self.responses + self.arms - 1)

    def join(self, means: Sequence[Any], log_odds: Sequence[Any]) -> list[Any]:
        """`means` is by response and then by arm."""
        return [*(own[0] for own in means), *log_odds, *(m for own in means for m in own[1:])]

    def means(self, fitted: np.ndarray) -> np.ndarray:
        others = fitted[self.log_odds.stop :]
        others = others.reshape(self.responses, self.modelled - 1, fitted.shape[1])
        return np.concatenate([fitted[: self.responses, None], others], axis=1)


def arm_of(assigned: np.ndarray) -> np.ndarray:
    """From an indicator for each arm but the reference."""
    return (np.arange(1, 1 + len(assigned)) @ assigned).astype(np.intp)


def chances_of(log_odds: np.ndarray) -> np.ndarray:
    """Of every arm, from the others' log odds against the reference."""
    scores = np.vstack([np.zeros(log_odds.shape[1]), log_odds])
    odds = np.exp(scores - scores.max(axis=0))
    return odds / odds.sum(axis=0)


def arm_scores(response: np.ndarray, means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Their averages are the response's means if every row were in each arm."""
    return means + weights * (response - means)


def slope_strength(parts: list[Moments]) -> np.ndarray:
    """The squared t of each mean of v in the first of `parts`, with the noise of them all."""
    first = parts[0]
    places = first.index[1 : 1 + first.p, -first.k :].diagonal()
    totals, weights = first.sums[places], np.zeros((first.p, len(first.sums)))
    weights[np.arange(first.p), places], weights[:, 0] = 1, -totals / first.sums[0]
    noise = sum(part.meat(weights).diagonal() for part in parts)
    return totals**2 / np.maximum(noise, 1e-15 * totals**2 + 1e-300)
