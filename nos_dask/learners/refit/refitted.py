"""Every nuisance of a model after the refit, as the second read uses them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

import numpy as np

from nos_dask.learners.absorbing import LevelIndex
from nos_dask.learners.crossfit import CrossFit, Given
from nos_dask.learners.refit.arm_formulas import ArmFormulas
from nos_dask.learners.refit.formula import Formula
from nos_dask.learners.refit.terms import Program

Formulas = TypeVar("Formulas", bound=Formula | ArmFormulas)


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
class Refitted(Generic[Formulas]):
    formula: Formulas  # every nuisance's prediction for fold 0, then for fold 1, and so on
    folds: int
    repeat: int
    stacked: list[Stacked]
    indexes: list[LevelIndex]  # of each absorbed category
    controls: int

    @property
    def _programs(self) -> list[Program]:
        """For each target."""
        if isinstance(self.formula, ArmFormulas):
            return self.formula.programs
        return [self.formula.program] * (len(self.formula.offset) // self.folds)

    @property
    def used(self) -> np.ndarray:
        used = np.concatenate(
            [own.used for own in self._programs] + [f.used for f in self._learned]
        )
        return np.unique(used[used < self.controls])

    @property
    def chosen(self) -> list[str]:
        """What predicts each target, in words."""
        found = []
        for j, program in enumerate(self._programs):
            if isinstance(self.formula, ArmFormulas) and self.formula.is_constant(j):
                found.append("constant")
                continue
            terms = program.terms - 1
            parts = [fit.chosen[j] for fit in self._learned if fit.chosen[j] != "constant"]
            parts += [f"{terms:,} term{'s' * (terms > 1)}"] * bool(terms)
            parts += ["levels"] * bool(self.indexes)
            found.append(" + ".join(dict.fromkeys(parts)) or "constant")
        return found

    @property
    def _learned(self) -> list[CrossFit]:
        return [own.fit for own in self.stacked]

    def without_levels(self: "Refitted[Formula]") -> "Refitted[Formula]":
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
