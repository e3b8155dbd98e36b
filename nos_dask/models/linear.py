"""The nuisances that the partially linear models share: l = E[y|x], m = E[d|x] and h = E[z|x]."""

from typing import TYPE_CHECKING

import numpy as np

from nos_dask.models.base import Learned, Model
from nos_dask.stats.residuals import Residuals

if TYPE_CHECKING:
    from nos_dask.learners.refit.refitter import Refit, Refitter
    from nos_dask.learners.teacher import Teacher


class Linear(Model):
    absorbs_exactly = True

    def learn(self, teacher: "Teacher", targets: np.ndarray, p: int) -> Learned:
        if not teacher.outcome_learner.learns_g:
            return Learned(teacher.means(dict(enumerate(targets))))
        # Learning y directly would learn theta'm a second time, and the gap between the two
        # attempts biases theta toward zero. With a rough theta taken out, only g is left to learn.
        y, d = targets[0], targets[1 : 1 + p]
        others = teacher.means(dict(enumerate(targets[1:], 1)))
        v = d - teacher.predict(others[:p])
        spread = y.std() or 1.0
        left = teacher.linear_residuals(((y - y.mean()) / spread).astype(np.float32).astype(float))
        root, scale = np.sqrt(teacher.weight), np.where(v.any(axis=1), np.abs(v).max(axis=1), 1)
        rough = np.linalg.lstsq((v * root).T / scale, left * root, rcond=1e-8)[0] / scale
        return Learned([*teacher.means({0: y - spread * rough @ d}), *others], spread * rough)

    def refit(self, refitter: "Refitter", targets: np.ndarray, p: int) -> "Refit":
        return refitter.means(targets, p)

    def residuals(self, targets: np.ndarray, fitted: np.ndarray, p: int) -> Residuals:
        left = targets - fitted
        return self.rows(left[0], left[1 : 1 + p], left[1 + p :] if len(left) > 1 + p else None)
