"""Cross-fitting on given training rows: every fit as a Dask task, and the residuals they leave."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import dask
import numpy as np

from nos_dask.data.encoding import Encoded, Encoder
from nos_dask.learners.crossfit import CrossFit, Fit, FoldFit, Given
from nos_dask.learners.teacher import Teacher
from nos_dask.learners.training import TrainingSet
from nos_dask.models.base import Model
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.plan import Learning
from nos_dask.stats.allowance import Reduction
from nos_dask.stats.partition import Partition
from nos_dask.stats.randomness import derive_seed
from nos_dask.stats.residuals import Residuals

_DOMINANT_CLUSTER = 1 / 4  # of a fold
_MOST_CENTRED_FOLDS = 3  # more would cost more degrees of freedom than their intercepts gain


@dataclass(frozen=True)
class CrossFits:
    """All that turns a row into its residuals."""

    model: Model
    encoder: Encoder
    partition: Partition
    training_rows: int
    splits: Sequence[Fit]  # in the order of Partition.splits

    @property
    def main(self) -> Sequence[Fit]:
        """One for each repeat."""
        return self.splits[: self.partition.repeats]

    @property
    def out_of_fold(self) -> Fit:
        """The best fits that predict no training row from itself."""
        return self.splits[0 if self.partition.crossed else 1]

    @property
    def reduced(self) -> tuple[Fit, Reduction] | None:
        if not self.partition.reduction:
            return None
        how = Reduction(self.training_rows, self.partition.reduction, self.model.slowness)
        return self.splits[-1], how

    def residuals(self, fit: Fit, data: Encoded) -> Residuals:
        fitted = fit.predict(given(data, self.partition))
        own = fitted[: len(data.targets)]
        np.copyto(own, data.targets, where=np.isnan(own))  # such a row tells nothing
        rows = self.model.residuals(data.targets, fitted, len(self.encoder.roles.d))
        rows = replace(rows, cluster=data.cluster, second_cluster=data.second_cluster)
        return replace(rows, weight=data.weight, group=data.group, along=data.along)


def given(data: Encoded, partition: Partition) -> Given:
    rows_by_fold = partial(partition.scored_by, partition.units(data.rows, data.cluster))
    return Given(len(data), data.features, data.frame, data.level_keys, rows_by_fold)


class _Trainer:
    """Holds the training rows, so that Dask sends them to a worker once."""

    def __init__(self, model: Model, encoder: Encoder, data: Encoded, learning: Learning) -> None:
        self.model, self.data, self.seed = model, data, learning.request.seed
        self.levels, self.roles = encoder.levels, encoder.roles
        self.learners = learning.learners_of(encoder.roles)

    def train(self, positions: np.ndarray, name: str, threads: int) -> FoldFit:
        data, seed = self.data.take(positions), derive_seed(self.seed, name)
        rows = TrainingSet(data.features, self.levels, data.row_weight, data.rows, data.frame)
        teacher = Teacher(rows, self.learners, self.roles.labels, seed, threads)
        return FoldFit(*self.model.learn(teacher, data.targets, len(self.roles.d)))


def cross_fit(
    engine: Engine,
    model: Model,
    encoder: Encoder,
    data: Encoded,
    partition: Partition,
    learning: Learning,
) -> list[CrossFit]:
    splits = partition.splits(partition.units(data.rows, data.cluster))
    trainer = dask.delayed(_Trainer(model, encoder, data, learning), traverse=False)
    sizes = np.array([len(part) for split in splits for part in split.parts])
    threads = iter(engine.threads_for(sizes / sizes.sum()))
    tasks = [
        dask.delayed(_Trainer.train)(trainer, part, f"fit {i} {k}", next(threads))
        for i, split in enumerate(splits)
        for k, part in enumerate(split.parts)
    ]
    trained = iter(engine.compute(tasks))
    fits = [CrossFit([next(trained) for _ in split.parts], split.repeat) for split in splits]
    if partition.by_cluster and partition.folds <= _MOST_CENTRED_FOLDS and learning.is_guarded:
        for fit in fits:
            _centre(fit, model, partition, data)
    return fits


def _centre(fit: CrossFit, model: Model, partition: Partition, data: Encoded) -> None:
    """Give each fold of clusters its own intercepts.

    The other folds' clusters give a poor one, and its error is common to the whole fold, where
    no sum by cluster can see it. A fold that one cluster dominates would do no better itself.
    """
    left, weight = model.centred_among(data.targets, fit.predict(given(data, partition)))
    weight, units = weight * data.row_weight, partition.units(data.rows, data.cluster)
    cluster, nested = np.unique(units, return_inverse=True)[1], len(fit.folds) // partition.folds
    for k, rows in enumerate(partition.scored_by(units, fit.repeat, partition.folds)):
        total = weight[rows].sum()
        if np.bincount(cluster[rows], weight[rows]).max() < _DOMINANT_CLUSTER * total:
            for own in fit.folds[k * nested : (k + 1) * nested]:
                own.centring = left[:, rows] @ weight[rows] / total
