"""One score for every model: psi = e(theta) w, a scalar residual times a vector.

plm       w = v = d - m(x)    e = y - l(x) - theta'v
pliv      w = z - h(x)        e = y - l(x) - theta'v
logistic  w = v               e = y exp(-theta'v) expit(-t(x)) - (1 - y) expit(t(x))
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit


@dataclass(frozen=True)
class Residuals:
    """All that the estimators need to know about some rows."""

    outcome: np.ndarray  # y - l(x), or y itself in the logistic model
    v: np.ndarray
    instruments: np.ndarray | None = None
    log_odds: np.ndarray | None = None  # t(x); present in the logistic model alone
    weight: np.ndarray | None = None
    group: np.ndarray | None = None
    cluster: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.outcome)

    @property
    def w(self) -> np.ndarray:
        return self.v if self.instruments is None else self.instruments

    @property
    def row_weight(self) -> np.ndarray:
        return np.ones(len(self)) if self.weight is None else self.weight

    def take(self, rows: np.ndarray | slice) -> Self:
        if isinstance(rows, slice):
            return replace(
                self, **{k: a[..., rows] for k, a in vars(self).items() if a is not None}
            )
        # Indexing would return the rows on the first axis in memory, which slows every later step.
        return replace(
            self, **{k: a.take(rows, -1) for k, a in vars(self).items() if a is not None}
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts))
        joined: list = [None if c[0] is None else np.concatenate(c, axis=-1) for c in columns]
        return cls(*joined)

    def error_and_slope(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """e(theta) and -de/dtheta. `theta` is one vector, or one column for each row."""
        effect = np.zeros(len(self))
        for coefficient, residual in zip(theta, self.v):  # no BLAS: its rounding varies by block
            effect += coefficient * residual
        if self.log_odds is None:
            return self.outcome - effect, self.v
        baseline = expit(self.log_odds)
        events = self.outcome * np.exp(np.minimum(-effect, 100.0)) * (1 - baseline)
        return events - (1 - self.outcome) * baseline, events * self.v
