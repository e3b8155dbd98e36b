"""A fitted nuisance as plain data, and a bank that predicts several at once."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

import numpy as np

from nos_dask.learners import kernels

LINEAR_PART = -1  # stands for the model's own linear part among the inputs of curves and trees

# A matrix with one row a feature, or just the features in use, by their position.
Features = np.ndarray | Mapping[int, np.ndarray]


def _no_columns() -> np.ndarray:
    return np.zeros(0, np.intp)


@dataclass(frozen=True)
class Trees:
    """An XGBoost ensemble whose base score is zero, with its nodes in flat arrays."""

    xgboost_json: bytes
    inputs: np.ndarray  # the feature behind each of the ensemble's own columns
    roots: np.ndarray
    left: np.ndarray  # the right child follows the left; a leaf points to itself
    column: np.ndarray
    value: np.ndarray  # a split's threshold or a leaf's value
    missing_goes_left: np.ndarray

    @classmethod
    def from_xgboost(cls, raw: bytes, inputs: np.ndarray) -> Self:
        trees = json.loads(raw)["learner"]["gradient_booster"]["model"]["trees"]

        def gathered(key: str, dtype: type) -> np.ndarray:
            return np.array([entry for tree in trees for entry in tree[key]], dtype)

        sizes = np.array([len(tree["left_children"]) for tree in trees])
        roots = np.cumsum(sizes) - sizes
        left = gathered("left_children", np.intp)
        split = left >= 0
        if not np.array_equal(gathered("right_children", np.intp)[split], left[split] + 1):
            raise ValueError("XGBoost no longer stores sibling nodes side by side")
        return cls(
            raw,
            inputs,
            roots,
            np.where(split, left + np.repeat(roots, sizes), np.arange(len(left))),
            np.where(split, inputs[gathered("split_indices", np.intp) * split], LINEAR_PART),
            gathered("split_conditions", np.float32),
            gathered("default_left", np.bool_) & split,
        )


@dataclass(frozen=True)
class Curves:
    """Weighted products of two factors, each clip(x, low, high) - centre, or 0 if missing."""

    columns: np.ndarray = field(default_factory=lambda: np.zeros((0, 2), np.intp))
    factors: np.ndarray = field(default_factory=lambda: np.zeros((0, 2, 3), np.float32))
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))


@dataclass(frozen=True)
class Additive:
    """offset + scale x (linear part + effects of levels + curves + trees)."""

    offset: float = 0.0
    scale: float = 1.0
    columns: np.ndarray = field(default_factory=_no_columns)
    slopes: np.ndarray = field(default_factory=lambda: np.zeros(0))
    if_missing: np.ndarray = field(default_factory=lambda: np.zeros(0))
    level_effects: dict[int, np.ndarray] = field(default_factory=dict)
    curves: Curves = field(default_factory=Curves)
    ensembles: tuple[Trees, ...] = ()
    chosen: str = "constant"
    hit_cap: bool = False

    @property
    def used(self) -> np.ndarray:
        parts = [
            self.columns,
            self.curves.columns.ravel(),
            np.array(list(self.level_effects), np.intp),
        ]
        used = np.unique(np.concatenate(parts + [trees.column for trees in self.ensembles]))
        return used[used != LINEAR_PART]

    def describe(self) -> dict[str, Any]:
        return {
            "learner": self.chosen,
            "offset": self.offset,
            "scale": self.scale,
            "columns": self.columns.tolist(),
            "slopes": self.slopes.tolist(),
            "if_missing": self.if_missing.tolist(),
            "level_effects": {str(j): table.tolist() for j, table in self.level_effects.items()},
            "curves": {name: values.tolist() for name, values in vars(self.curves).items()},
            "ensembles": [
                {"inputs": trees.inputs.tolist(), "xgboost": trees.xgboost_json.decode()}
                for trees in self.ensembles
            ],
        }


class Opaque(Protocol):
    """A fitted nuisance that predicts by itself."""

    @property
    def chosen(self) -> str: ...
    @property
    def used(self) -> np.ndarray: ...
    def predict(self, features: np.ndarray, frame: Any) -> np.ndarray: ...
    def describe(self) -> dict[str, Any]: ...


Predictor = Additive | Opaque


class Bank:
    """Several fitted nuisances, laid out so that one sweep over the features predicts them all."""

    def __init__(self, models: Sequence[Predictor]) -> None:
        self.models = list(models)
        plain = [m if isinstance(m, Additive) else Additive() for m in models]
        ensembles = [trees for model in plain for trees in model.ensembles]

        def joined(parts: Sequence[np.ndarray], dtype: type) -> np.ndarray:
            return np.concatenate([*parts, np.zeros(0, dtype)]).astype(dtype)

        def starts(sizes: Sequence[int]) -> np.ndarray:
            return np.cumsum([0, *sizes])

        # A slot is a column together with the side that its missing values take.
        column = joined([t.column for t in ensembles], np.intp)
        side = joined([t.missing_goes_left for t in ensembles], np.intp)
        node_keys = np.where(column == LINEAR_PART, -1, 2 * column + side)
        term_keys = 2 * joined([m.columns for m in plain], np.intp)
        curve_keys = np.maximum(2 * np.concatenate([m.curves.columns for m in plain]), -1)
        keys = np.unique(np.concatenate([[-1], node_keys, term_keys, curve_keys.ravel()]))
        self._columns, self._missing_goes_left = (keys[1:] // 2).tolist(), keys[1:] % 2 == 1
        self._linear = (
            starts([len(m.columns) for m in plain]),
            np.searchsorted(keys, term_keys),
            joined([m.slopes for m in plain], np.float64),
            joined([m.if_missing for m in plain], np.float64),
        )
        self._curves = (
            starts([len(m.curves.weights) for m in plain]),
            np.searchsorted(keys, curve_keys),
            np.concatenate([m.curves.factors for m in plain]),
            np.concatenate([m.curves.weights for m in plain]),
        )
        self._ensembles = (
            starts([sum(len(t.roots) for t in m.ensembles) for m in plain]),
            np.array([m.scale for m in plain], np.float64),
        )
        offsets = starts([len(t.left) for t in ensembles])
        self._nodes = (
            joined([t.roots + start for t, start in zip(ensembles, offsets)], np.uint32),
            joined([t.left + start for t, start in zip(ensembles, offsets)], np.uint32),
            np.searchsorted(keys, node_keys).astype(np.uint32),
            joined([t.value for t in ensembles], np.float32),
        )
        self._cells = kernels.cut_into_cells(*self._nodes)

    def predict(
        self, features: Features, rows: np.ndarray | None = None, frame: Any = None
    ) -> np.ndarray:
        """One row of predictions a model, at the ascending `rows` or at all of a matrix's."""
        rows = np.arange(len(features[0])) if rows is None else rows
        out = np.empty((len(self.models), len(rows)))
        if not len(rows):
            return out
        columns = [np.ascontiguousarray(features[j], np.float32) for j in self._columns]
        if rows.min() < 0 or rows.max() >= min(map(len, columns), default=np.inf):
            raise IndexError("the rows to predict lie outside the features")
        for target, model in zip(out, self.models):
            if not isinstance(model, Additive):
                matrix = np.array([features[j][rows] for j in model.used])
                target[:] = model.predict(matrix, None if frame is None else frame.take(rows))
                continue
            target[:] = model.offset
            for column, effects in model.level_effects.items():
                target += model.scale * effects[features[column][rows].astype(np.intp)]
        addresses = np.array([column.ctypes.data for column in columns], np.uintp)
        layout = self._linear, self._curves, self._ensembles, self._cells, self._nodes
        kernels.predict(addresses, rows, self._missing_goes_left, *layout, out)
        return out


def predict(model: Predictor, features: np.ndarray, frame: Any = None) -> np.ndarray:
    return Bank([model]).predict(features, None, frame)[0]
