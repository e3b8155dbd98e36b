"""Every nuisance of a model after the refit, as the second read uses them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nos_dask.learners.absorbing import LevelIndex
from nos_dask.learners.crossfit import CrossFit, Given
from nos_dask.learners.refit.formula import Formula


@dataclass(frozen=True)
class Stacked:
    """Cross-fitted predictions that serve as columns, numbered from `first`."""

    fit: CrossFit
    first: int
    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, fit: CrossFit, first: int, given: Given) -> tuple[Self, dict[int, np.ndarray]]:
        predicted = fit.predict(given)
        spread = predicted.std(axis=1)
        own = cls(fit, first, predicted.mean(axis=1), np.where(spread > 0, spread, 1))
        return own, own._as_columns(predicted)

    def columns(self, given: Given) -> dict[int, np.ndarray]:
        return self._as_columns(self.fit.predict(given))

    def _as_columns(self, predicted: np.ndarray) -> dict[int, np.ndarray]:
        standard = (predicted - self.centre[:, None]) / self.spread[:, None]
        return dict(enumerate(standard.astype(np.float32), self.first))

    def describe(self, names: Sequence[str]) -> dict[str, Any]:
        return {
            "first_column": self.first,
            "centre": self.centre.tolist(),
            "spread": self.spread.tolist(),
            "folds": self.fit.describe(names),
        }


@dataclass(frozen=True)
class Refitted:
    formula: Formula  # every target's prediction for fold 0, then for fold 1, and so on
    folds: int
    repeat: int
    stacked: list[Stacked]
    indexes: list[LevelIndex]  # of each absorbed category
    controls: int

    @property
    def used(self) -> np.ndarray:
        used = np.concatenate([self.formula.program.used, *(own.fit.used for own in self.stacked)])
        return np.unique(used[used < self.controls])

    @property
    def chosen(self) -> list[str]:
        """What predicts each target, in words."""
        terms = self.formula.program.terms - 1
        own = [f"{terms:,} term{'s' * (terms > 1)}"] * bool(terms) + ["levels"] * bool(self.indexes)
        learned = [stack.fit.chosen for stack in self.stacked]
        return [
            " + ".join(dict.fromkeys([*(n[j] for n in learned if n[j] != "constant"), *own]))
            or "constant"
            for j in range(len(self.formula.offset) // self.folds)
        ]

    def without_levels(self) -> Self:
        return replace(self, formula=replace(self.formula, effects=[]), indexes=[])

    def predict(self, given: Given) -> np.ndarray:
        columns = {j: given.features[j] for j in self.used.tolist()}
        for own in self.stacked:
            columns |= own.columns(given)
        codes = [index.find(keys) for index, keys in zip(self.indexes, given.level_keys)]
        fitted = self.formula.predict(columns, codes, given.rows)
        by_fold = fitted.reshape(self.folds, len(fitted) // self.folds, given.rows)
        if self.folds > 1:
            for k, rows in enumerate(given.rows_by_fold(self.repeat, self.folds)):
                by_fold[0][:, rows] = by_fold[k][:, rows]
        return by_fold[0]

    def describe(self, names: Sequence[str]) -> list[dict[str, Any]]:
        stacked = [own.describe(names) for own in self.stacked]
        layout = {"columns": list(names), "folds": self.folds, "stacked": stacked}
        return [{"refit": layout | self.formula.describe()}]
