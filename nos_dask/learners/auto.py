"""The default learner: a linear fit, then splines, then trees, each kept if it holds out better.

Boosting deepens its trees for as long as that lowers the held-out loss. On a wide table it works
on a set of features that grows until no feature outside the set explains what is left.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.special import chdtri

from nos_dask.learners.base import Learner, Setting
from nos_dask.learners.lasso import fit_linear
from nos_dask.learners.predictors import Additive, predict
from nos_dask.learners.smooth import MOST_FEATURES, add_curves
from nos_dask.learners.training import COARSE_BINS, Binned, Task, TrainingSet
from nos_dask.learners.trees import TOLERANCE, boost

DEPTHS = (3, 5)
_NARROW = 12  # so few features are not worth screening
_FIRST_FEATURES = 8
_TRIAL_ROUNDS = 24


class Auto(Learner):
    offers: ClassVar = {"learning_rate": Setting(0.2, 1), "max_rounds": Setting(5_000, 100_000)}
    learns_g = True

    def fit_task(self, data: TrainingSet, task: Task, seed: int) -> Additive:
        plain = fit_linear(data, task, slopes=False)
        linear = fit_linear(data, task, slopes=True, refit=True)
        return _improve(data, task, linear, plain, seed, **self.settings)


@dataclass(frozen=True)
class _State:
    model: Additive
    fit: np.ndarray
    loss: float
    depth: int = 0

    def named(self) -> Additive:
        model = self.model
        parts = ["linear"] * bool(len(model.columns) or model.level_effects)
        parts += ["splines"] * bool(len(model.curves.weights))
        parts += [f"trees of depth {self.depth}"] * bool(self.depth)
        return replace(model, chosen=" + ".join(parts) or "constant")


def _improve(
    data: TrainingSet,
    task: Task,
    linear: Additive,
    plain: Additive,
    seed: int,
    *,
    learning_rate: float,
    max_rounds: int,
) -> Additive:
    """Improve on the `linear` model, or on the `plain` one that has no slopes."""

    def begin(model: Additive) -> _State:
        fit = predict(model, data.features)
        return _State(model, fit, task.loss(fit[data.held_out], data.weight, data.held_out))

    def extend(state: _State, binned: Binned, depth: int, rounds: int) -> _State:
        found = boost(
            data,
            binned,
            task,
            state.fit,
            seed,
            max_rounds=rounds,
            patience=12,
            min_leaf=4,
            max_depth=depth,
            learning_rate=learning_rate,
            reg_lambda=4.0 if task.margin is None else 2.0,
        )
        if found.trees is None or found.loss > state.loss * (1 - TOLERANCE):
            return state
        ensembles = (*state.model.ensembles, found.trees)
        hit_cap = found.hit_cap and rounds == max_rounds
        model = replace(state.model, ensembles=ensembles, hit_cap=hit_cap)
        return replace(begin(model), depth=max(depth, state.depth))

    index = None
    if len(linear.columns) > 1:
        index = predict(replace(linear, offset=0.0, level_effects={}), data.features)

    def binned_for(model: Additive, active: np.ndarray) -> Binned:
        return Binned(data, np.sort(active), data.train, index if len(model.columns) else None)

    state = straight = begin(linear)
    active = _first_features(data, task, state)
    while True:
        curved = begin(add_curves(data, task, linear, straight.fit, active, index))
        if curved.loss > state.loss * (1 - TOLERANCE):
            break
        state = curved
        # Strong curves hide weaker ones from the first screening.
        more = _screen(data, task, state.fit, active, _FIRST_FEATURES)
        if len(active) >= MOST_FEATURES or not len(more):
            break
        active = np.append(active, more)

    binned = binned_for(linear, active)
    trial_rounds = min(_TRIAL_ROUNDS, max_rounds)
    trial = extend(state, binned, DEPTHS[0], trial_rounds)
    if trial.loss < 0.97 * state.loss:
        # The target has steps, perhaps, which trees find more easily with no slopes to undo.
        binned_alone = binned if index is None else binned_for(plain, active)
        alone = extend(begin(plain), binned_alone, DEPTHS[0], trial_rounds)
        if alone.loss < trial.loss:
            trial, binned = alone, binned_alone
    depths = DEPTHS[trial is state :]
    state = trial
    while True:
        for depth in depths:
            state = extend(state, binned, depth, max_rounds)
        more = _screen(data, task, state.fit, active, max(_FIRST_FEATURES, len(active)))
        if not len(more):
            return state.named()
        active = np.union1d(active, more)
        binned = binned_for(state.model, active)
        wider = extend(state, binned, DEPTHS[0], max_rounds)
        if wider is state:
            return state.named()
        state, depths = wider, DEPTHS[1:]


def _first_features(data: TrainingSet, task: Task, state: _State) -> np.ndarray:
    if len(data.features) <= _NARROW:
        return np.arange(len(data.features))
    model = state.model
    spread = np.nanstd(np.nan_to_num(data.features[model.columns, :1_000]), axis=1)
    steepest = model.columns[np.argsort(-np.abs(model.slopes) * spread)[: _FIRST_FEATURES // 2]]
    found = _screen(data, task, state.fit, np.zeros(0, np.intp), _FIRST_FEATURES, at_least=2)
    return np.union1d(found, steepest)


def _screen(
    data: TrainingSet, task: Task, fit: np.ndarray, active: np.ndarray, most: int, at_least: int = 0
) -> np.ndarray:
    """Features outside `active` along which the errors' mean or size varies beyond chance.

    The size reveals a pure interaction such as x1 x2, which leaves no trace in either's mean.
    """
    count = len(data.features)
    if len(active) == count:
        return active[:0]
    errors = (task.error(fit) * data.weight)[data.train]
    signals = np.array([errors, np.abs(errors)])
    signals -= signals.mean(axis=1, keepdims=True)
    signals /= np.maximum(signals.std(axis=1, keepdims=True), 1e-30)
    squares = data.between_bin_squares(signals)
    squares[:, active] = -1
    by_chance = chdtri(COARSE_BINS - 2, 0.05 / count)
    found = []
    for row, quota in zip(squares, (most, most // 2)):
        best = np.argsort(-row)[:quota]
        found.append(best[(row[best] > by_chance) | (np.arange(len(best)) < at_least)])
    return np.union1d(*found)
