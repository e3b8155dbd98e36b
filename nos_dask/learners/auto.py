"""The default learner: linear, boosted, or linear and then boosted, whichever holds out best.

Boosting deepens its trees for as long as that lowers the held-out loss. On a wide table it works
on a set of features that grows until no feature outside the set explains what is left.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri

from nos_dask.learners import kernels
from nos_dask.learners.fitted import Additive, predict
from nos_dask.learners.training import COARSE_BINS, Binned, Task, TrainingSet
from nos_dask.learners.trees import TOLERANCE, boost

DEPTHS = (3, 5)
_NARROW = 16  # so few features are not worth screening
_FIRST_FEATURES = 8
_TRIAL_ROUNDS = 24


@dataclass(frozen=True)
class _State:
    model: Additive
    fit: np.ndarray
    loss: float


def fit_auto(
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
        name = f"{'linear + ' if len(state.model.columns) else ''}boosted, depth {depth}"
        return begin(replace(state.model, ensembles=ensembles, hit_cap=hit_cap, chosen=name))

    def binned_for(model: Additive, active: np.ndarray) -> Binned:
        linear_part = replace(model, offset=0.0, level_effects={}, ensembles=())
        index = predict(linear_part, data.features) if len(model.columns) > 1 else None
        return Binned(data, active, data.train, index)

    state = begin(linear)
    active = _first_features(data, task, state)
    binned = binned_for(linear, active)
    trial = extend(state, binned, DEPTHS[0], min(_TRIAL_ROUNDS, max_rounds))
    if trial is not state and len(linear.columns):
        # Slopes that the trees would have to undo do harm, so trees alone get the same trial.
        alone = extend(begin(plain), binned_for(plain, active), DEPTHS[0], _TRIAL_ROUNDS)
        if alone.loss < trial.loss:
            trial, binned = alone, binned_for(plain, active)
    depths = DEPTHS[trial is state :]
    state = trial
    while True:
        for depth in depths:
            state = extend(state, binned, depth, max_rounds)
        more = _screen(data, task, state.fit, active, max(_FIRST_FEATURES, len(active)))
        if not len(more):
            return state.model
        active = np.union1d(active, more)
        binned = binned_for(state.model, active)
        wider = extend(state, binned, DEPTHS[0], max_rounds)
        if wider is state:
            return state.model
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
    squares = kernels.between_bin_squares(data.coarse_bins, COARSE_BINS, signals.astype(np.float32))
    squares[:, active] = -1
    by_chance = chdtri(COARSE_BINS - 2, 0.05 / count)
    found = []
    for row, quota in zip(squares, (most, most // 2)):
        best = np.argsort(-row)[:quota]
        found.append(best[(row[best] > by_chance) | (np.arange(len(best)) < at_least)])
    return np.union1d(*found)
