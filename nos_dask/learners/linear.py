"""The linear learner: shrunken effects for the levels of categories, then a cross-validated lasso.

All nuisances of a training set share its Gram matrices, so a further one costs little.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg
from sklearn import config_context
from sklearn.linear_model import lasso_path

from nos_dask.learners.predictors import Additive

_FOLDS = 5
_PENALTY_STEP = 0.7
_PENALTIES_AT_ONCE = 3
_MOST_PENALTIES = 36


class LinearDesign:
    """Standardised numeric columns, indicators of their missing values, and category codes."""

    def __init__(self, features: np.ndarray, levels: np.ndarray, weight: np.ndarray) -> None:
        self.root_weight = np.sqrt(weight / weight.sum()).astype(np.float32)
        share = self.root_weight**2
        numeric = np.flatnonzero(levels == 0)
        gappy = [j for j in numeric if np.isnan(features[j].min())]
        self.columns = np.concatenate([numeric, gappy]).astype(np.intp)
        self.numeric = len(numeric)
        self.design = np.empty((len(self.columns), len(weight)), np.float32)
        self.mean, self.spread = np.zeros(len(self.columns)), np.ones(len(self.columns))
        has_gaps = set(gappy)
        for i, (row, column) in enumerate(zip(self.design, self.columns)):
            values = features[column]
            if i >= self.numeric:
                values = np.isnan(values).astype(np.float32)
            elif column in has_gaps:
                present = ~np.isnan(values)
                values = np.where(present, values, values[present].mean() if present.any() else 0)
                self.mean[i] = values[~present][0]
            if values.min() == values.max():
                row[:] = 0
                continue
            if i >= self.numeric or column not in has_gaps:
                self.mean[i] = values @ share
            np.multiply(values - np.float32(self.mean[i]), self.root_weight, out=row)
            self.spread[i] = np.sqrt(row @ row) or 1
            row *= np.float32(1 / self.spread[i])
        ends = np.linspace(0, len(weight), _FOLDS + 1).astype(int)
        self.folds = [slice(a, b) for a, b in pairwise(ends)]
        self.grams = [(self.design[:, f] @ self.design[:, f].T).astype(float) for f in self.folds]
        self.gram = np.sum(self.grams, axis=0)
        self.levels = _Levels(self, features, levels) if levels.any() else None

    def level_effects(self, target: np.ndarray) -> tuple[Additive, np.ndarray]:
        """The mean and the effects of levels as a model, and what they leave of the target."""
        effects, fitted = self.levels.fit(target) if self.levels else ({}, 0.0)
        left = target - fitted
        mean = float(left @ self.root_weight**2)
        return Additive(offset=mean, level_effects=effects), left - mean

    def lasso(self, target: np.ndarray, *, refit: bool = False) -> Additive:
        """With `refit`, least squares on the lasso's choice of columns competes with the lasso."""
        model, left = self.level_effects(target)
        weighted = (left * self.root_weight).astype(np.float32)
        coefficients = self._cross_validated(weighted, refit) / self.spread
        slopes, if_missing = np.zeros((2, self.columns.max(initial=-1) + 1))
        numeric, gaps = slice(self.numeric), slice(self.numeric, None)
        slopes[self.columns[numeric]] = coefficients[numeric]
        if_missing[self.columns[numeric]] = coefficients[numeric] * self.mean[numeric]
        if_missing[self.columns[gaps]] += coefficients[gaps]
        used = np.flatnonzero((slopes != 0) | (if_missing != 0))
        return replace(
            model,
            offset=model.offset - float(coefficients @ self.mean),
            columns=used,
            slopes=slopes[used],
            if_missing=if_missing[used],
            chosen="linear",
        )

    def _cross_validated(self, weighted: np.ndarray, refit: bool) -> np.ndarray:
        """Lower the penalty until the cross-validated error has turned upward."""
        products = [(self.design[:, f] @ weighted[f]).astype(float) for f in self.folds]
        total, norm = np.sum(products, axis=0), float(np.linalg.norm(weighted))
        if not total.any():
            return total
        penalties = np.abs(total).max() * _PENALTY_STEP ** np.arange(1, _MOST_PENALTIES + 1)
        problems = [(self.gram - gram, total - part) for gram, part in zip(self.grams, products)]
        starts = np.zeros((_FOLDS, len(total)))
        errors = np.zeros((1 + refit, 0))  # relative to predicting the mean
        for first in range(0, _MOST_PENALTIES, _PENALTIES_AT_ONCE):
            batch = penalties[first : first + _PENALTIES_AT_ONCE] * (1 - 1 / _FOLDS)
            latest = np.zeros((1 + refit, len(batch)))
            for k, (gram, product) in enumerate(problems):
                path = _path(gram, product, norm, batch, starts[k])
                starts[k] = path[-1]
                fits = [path, [_refit(gram, product, b) for b in path]] if refit else [path]
                for row, fit in zip(latest, np.array(fits)):
                    row += np.sum(fit * (fit @ self.grams[k] - 2 * products[k]), axis=1)
            errors = np.hstack([errors, latest])
            unexplained = norm**2 + errors.min()
            if errors[:, -2:].min() > errors[:, :-2].min() - 1e-5 * unexplained:
                break
        if errors.min() >= 0:
            return np.zeros(len(total))
        refitted, best = np.unravel_index(errors.argmin(), errors.shape)
        chosen = _path(self.gram, total, norm, penalties[: best + 1], np.zeros(len(total)))[-1]
        return _refit(self.gram, total, chosen) if refitted else chosen


def _path(
    gram: np.ndarray, product: np.ndarray, norm: float, penalties: np.ndarray, start: np.ndarray
) -> np.ndarray:
    """Minimisers of b'Gb / 2 - b'product + penalty |b|.

    Given a Gram matrix, scikit-learn takes only the row count from X and the norm from y.
    """
    with config_context(skip_parameter_validation=True):
        _, path, _ = lasso_path(
            np.zeros((1, len(product)), order="F"),
            np.array([norm]),
            alphas=penalties,
            precompute=gram,
            Xy=product,
            coef_init=start.copy(),
            check_input=False,
            max_iter=100,
        )
    return path.T


def _refit(gram: np.ndarray, product: np.ndarray, lasso: np.ndarray) -> np.ndarray:
    chosen, fit = np.flatnonzero(lasso), np.zeros(len(lasso))
    ridge = 1e-6 * np.eye(len(chosen))  # the Gram matrix was summed in float32
    fit[chosen] = np.linalg.solve(gram[np.ix_(chosen, chosen)] + ridge, product[chosen])
    return fit


class _Levels:
    """Random effects for every level, fitted jointly with the numeric columns."""

    def __init__(self, linear: LinearDesign, features: np.ndarray, levels: np.ndarray) -> None:
        self.linear, self.columns = linear, np.flatnonzero(levels)
        self.ends = np.cumsum(levels[self.columns])
        rows = features.shape[1]
        self.codes = features[self.columns].astype(np.intp)
        self.codes += (self.ends - levels[self.columns])[:, None]
        where = self.codes.ravel(), np.tile(np.arange(rows), len(self.columns))
        values = np.tile(linear.root_weight, len(self.columns))
        self.indicators = sparse.csr_array((values, where), shape=(self.ends[-1], rows))
        cross = sparse.csr_array(self.indicators @ linear.design.T)
        own = self.indicators @ self.indicators.T
        self.normal = sparse.block_array([[own, cross], [cross.T, sparse.csr_array(linear.gram)]])
        self.normal = self.normal.tocsr().astype(float)
        self.counts = own.diagonal() * rows

    def fit(self, target: np.ndarray) -> tuple[dict[int, np.ndarray], np.ndarray]:
        root, rows, size = self.linear.root_weight, len(target), self.ends[-1]
        weighted = (target - target @ root**2) * root
        right = np.concatenate([self.indicators @ weighted, self.linear.design @ weighted])
        pseudo_rows, solution = np.ones(len(right)), np.zeros(len(right))
        for _ in range(4):  # MacKay's updates of each category's variance
            system = self.normal + sparse.diags_array(pseudo_rows / rows)
            inverse_diagonal = sparse.diags_array(1 / system.diagonal())
            solution, _ = cg(system, right, solution, rtol=1e-7, maxiter=500, M=inverse_diagonal)
            learned = self.counts / (self.counts + pseudo_rows[:size])
            left = weighted - self.indicators.T @ solution[:size]
            left -= solution[size:] @ self.linear.design
            noise = left @ left * rows / max(rows - learned.sum(), 0.05 * rows)
            for part in np.split(np.arange(size), self.ends[:-1]):
                variance = solution[part] @ solution[part] / max(learned[part].sum() - 1, 1e-3)
                pseudo_rows[part] = np.clip(noise / max(variance, 1e-30), 1e-3, 1e6)
        tables = np.split(solution[:size], self.ends[:-1])
        return dict(zip(self.columns.tolist(), tables)), solution[self.codes].sum(axis=0)
