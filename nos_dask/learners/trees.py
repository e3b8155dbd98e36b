"""Boosted trees and forests, trained by XGBoost on one thread so that results repeat anywhere."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xgboost as xgb

from nos_dask.learners.predictors import Trees
from nos_dask.learners.training import Binned, Task, TrainingSet

_ROUNDS_BETWEEN_CHECKS = 4
# Progress is a fall in held-out loss by at least this share.
TOLERANCE = 1e-4


@dataclass(frozen=True)
class Boosted:
    trees: Trees | None  # None where no tree lowered the held-out loss
    loss: float
    rounds: int
    hit_cap: bool


def _booster(binned: Binned, task: Task, start: np.ndarray, seed: int, **settings: Any) -> Any:
    """A booster whose trees add to `start`."""
    margin = start if task.margin is None else start + task.margin
    binned.train.set_label(task.target[binned.rows])
    binned.train.set_base_margin(margin[binned.rows])
    parameters = {
        "objective": "reg:squarederror" if task.margin is None else "binary:logistic",
        "base_score": 0.0 if task.margin is None else 0.5,  # a margin of zero in both cases
        "max_bin": binned.bins + 1,
        "nthread": 1,
        "seed": seed % 2**31,
        "validate_parameters": False,
    }
    return xgb.Booster(parameters | settings, [binned.train, binned.held_out])


def _as_data(booster: Any, binned: Binned) -> Trees:
    return Trees.from_xgboost(bytes(booster.save_raw("json")), binned.inputs)


def boost(
    data: TrainingSet,
    binned: Binned,
    task: Task,
    start: np.ndarray,
    seed: int,
    *,
    max_rounds: int,
    patience: int,
    min_leaf: float,
    **settings: Any,
) -> Boosted:
    """Add trees to the fit `start` until the held-out loss stops falling.

    The trees grown after the best round are kept too. Underfitting is shared
    between nuisances and biases the estimate, while overfitting is independent noise.
    """
    if task.margin is not None:  # XGBoost weighs a logistic leaf by its sum of p (1 - p)
        min_leaf = max(1.0, min_leaf * float(task.target.var()))
        settings["max_delta_step"] = 2.0
    booster = _booster(binned, task, start, seed, min_child_weight=min_leaf, **settings)
    held = data.held_out
    best = mark = task.loss(start[held], data.weight, held)
    best_rounds = progressed = rounds = 0
    while rounds < max_rounds and rounds - progressed < max(patience, progressed // 5):
        for _ in range(min(_ROUNDS_BETWEEN_CHECKS, max_rounds - rounds)):
            booster.update(binned.train, rounds)
            rounds += 1
        added = booster.predict(binned.held_out, output_margin=True, validate_features=False)
        loss = task.loss(start[held] + added, data.weight, held)
        if loss < best:
            best, best_rounds = loss, rounds
        if loss < mark * (1 - TOLERANCE) - 1e-8:
            mark, progressed = loss, rounds
    trees = _as_data(booster, binned) if best_rounds else None
    return Boosted(
        trees, best, best_rounds, rounds >= max_rounds and rounds - progressed < patience
    )


def forest(
    data: TrainingSet,
    task: Task,
    start: np.ndarray,
    seed: int,
    *,
    trees: int,
    max_depth: int,
    min_leaf: float,
    feature_share: float,
) -> Trees:
    """A regression forest for what the fit `start` leaves."""
    binned = data.binned(slice(len(start)))
    booster = _booster(
        binned,
        task,
        start,
        seed,
        num_parallel_tree=trees,
        learning_rate=1.0,
        reg_lambda=0.0,
        subsample=0.632,  # the share of distinct rows in a bootstrap sample
        # A node whose few candidates are all useless stops growing, and the forest underfits.
        colsample_bynode=min(1.0, max(feature_share, 5 / len(data.features))),
        max_depth=max_depth,
        min_child_weight=min_leaf,
    )
    booster.update(binned.train, 0)
    return _as_data(booster, binned)
