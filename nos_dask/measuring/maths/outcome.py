"""The prediction f = slopes'(proxy, d, z) + g(x), learned from the labels.

The estimate uses f + weight (y - f) in the place of y, which is unbiased whatever f is. The form
of f spares the pass over the table any prediction: a score that is linear in y turns each of the
proxy, d and z into the residual that it already has, and g(x) into nothing.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nos_dask.learners.base import Learner
from nos_dask.learners.choice import choose_learner
from nos_dask.learners.predictors import Predictor
from nos_dask.measuring.maths.learning import Examples, Folds

_USEFUL_PROXY = 9  # a squared t statistic; a weaker proxy gains little, and may hold wild values
_MANY_LABELS = 1_500  # from here on, further folds gain under a percent


def _least_squares(columns: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slopes, and the residuals after an intercept. Columns may be constant or collinear."""
    centred = columns - columns.mean(axis=1, keepdims=True)
    spread = centred.std(axis=1)
    spread[spread <= 1e-12 * np.abs(columns).max(axis=1)] = np.inf
    left = values - values.mean()
    slopes = np.linalg.lstsq(centred.T / spread, left, rcond=1e-6)[0] / spread
    return slopes, left - slopes @ centred


def _surprises(examples: Examples) -> np.ndarray:
    return examples.varying - examples.expected if len(examples.expected) else examples.varying


def _slopes(examples: Examples, values: np.ndarray) -> np.ndarray:
    """On the surprises and then the expected values. A proxy that adds nothing gets none."""
    columns = np.vstack([_surprises(examples), examples.expected])
    slopes, left = _least_squares(columns, values)
    others, more_left = _least_squares(columns[1:], values)
    gain = (more_left @ more_left - left @ left) * (len(values) - len(columns))
    return slopes if gain > _USEFUL_PROXY * (left @ left) else np.append(0, others)


def _rough_slopes(known: Examples, y: np.ndarray, seed: int) -> np.ndarray:
    def linear_fit(values: np.ndarray) -> np.ndarray:
        return known.predict(known.regress(values, choose_learner("lasso"), seed))

    if not len(known.expected):
        known = replace(known, expected=np.array([linear_fit(own) for own in known.varying]))
    surprises = _surprises(known)
    rough = _slopes(known, y)[: len(surprises)]
    if not rough[0]:
        return rough
    # Of a proxy made from the controls, the surprise is a faint trace of them. It must not be
    # magnified to stand in for the controls themselves.
    return _slopes(known, y - linear_fit(y - rough[1:] @ surprises[1:]))[: len(surprises)]


def _departures(varying: np.ndarray, left: np.ndarray) -> tuple[np.ndarray, float]:
    """One group's own slopes and intercept, shrunk toward none by James and Stein's rule."""
    count = int(np.count_nonzero(varying.any(axis=1))) + 1
    if len(left) < 5 * count:
        return np.zeros(len(varying)), 0.0
    slopes, rest = _least_squares(varying, left)
    by_chance, explained = count * (rest @ rest) / (len(left) - count), left @ left - rest @ rest
    kept = 1 - by_chance / explained if explained > by_chance else 0.0
    return kept * slopes, kept * float(np.mean(left - slopes @ varying))


@dataclass(frozen=True)
class OutcomeFit:
    on_surprises: np.ndarray
    on_expected: np.ndarray
    departures: np.ndarray  # one column of slopes for each group
    intercepts: np.ndarray  # for each group
    rest: Predictor
    bounds: tuple[float, float]  # of the controls' part on the training rows

    @classmethod
    def of(cls, known: Examples, y: np.ndarray, groups: int, learner: Learner, seed: int) -> Self:
        """Rough slopes, then the learner on what they leave, then the slopes on what that does."""
        surprises = _surprises(known)
        rest = known.regress(y - _rough_slopes(known, y, seed) @ surprises, learner, seed)
        learned = known.predict(rest)
        pooled, on_expected = np.split(_slopes(known, y - learned), [len(surprises)])
        part = learned + on_expected @ known.expected
        left = y - pooled @ surprises - part
        departures, intercepts = np.zeros((len(pooled), groups)), np.full(groups, left.mean())
        in_use = known.varying * (pooled != 0)[:, None]
        for g in range(groups if groups > 1 else 0):
            own = known.group == g
            departures[:, g], shift = _departures(in_use[:, own], left[own] - left.mean())
            intercepts[g] += shift
        return cls(pooled, on_expected, departures, intercepts, rest, (part.min(), part.max()))

    def predict(self, examples: Examples) -> np.ndarray:
        part = examples.predict(self.rest) + self.on_expected @ examples.expected
        linear = self.on_surprises @ _surprises(examples)
        linear += np.sum(self.departures[:, examples.group] * examples.varying, axis=0)
        return linear + np.clip(part, *self.bounds) + self.intercepts[examples.group]

    def describe(self) -> dict[str, Any]:
        numbers = {
            name: np.array(own).tolist() for name, own in vars(self).items() if name != "rest"
        }
        return numbers | {"rest": self.rest.describe()}


@dataclass(frozen=True)
class Outcome:
    folds: Folds
    fits: list[OutcomeFit]
    fitted: np.ndarray  # on the labelled rows, out of fold

    @classmethod
    def of(cls, known: Examples, y: np.ndarray, groups: int, learner: Learner, seed: int) -> Self:
        folds = Folds.of(known, 5 if len(y) < _MANY_LABELS else 3, seed, "outcome")
        fits, fitted = [], np.empty(len(y))
        for train, held in folds.splits(known):
            fits.append(OutcomeFit.of(known.take(train), y[train], groups, learner, folds.seed))
            fitted[held] = fits[-1].predict(known.take(held))
        return cls(folds, fits, fitted)

    @property
    def slopes(self) -> np.ndarray:
        """By column, fold and group."""
        return np.stack([fit.on_surprises[:, None] + fit.departures for fit in self.fits], axis=1)
