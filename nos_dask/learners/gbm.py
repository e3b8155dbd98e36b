"""Boosted trees of a fixed depth, stopped early."""

from dataclasses import replace
from typing import ClassVar

from nos_dask.learners.base import Learner, Setting
from nos_dask.learners.lasso import fit_linear
from nos_dask.learners.predictors import Additive, predict
from nos_dask.learners.training import MOST_BINS, Task, TrainingSet
from nos_dask.learners.trees import boost


class Boosting(Learner):
    offers: ClassVar = {
        "max_depth": Setting(3, 24),
        "learning_rate": Setting(0.1, 1),
        "max_rounds": Setting(5_000, 100_000),
        "min_leaf": Setting(10, 1_000_000),
        "bins": Setting(MOST_BINS, MOST_BINS),
    }

    def fit_task(self, data: TrainingSet, task: Task, seed: int) -> Additive:
        # Trees are poor at categories with many levels, so they start from the levels' effects.
        plain, settings = fit_linear(data, task, slopes=False), dict(self.settings)
        binned, start = data.binned(data.train, settings.pop("bins")), predict(plain, data.features)
        found = boost(data, binned, task, start, seed, patience=12, **settings)
        ensembles = () if found.trees is None else (found.trees,)
        return replace(plain, ensembles=ensembles, chosen="boosted", hit_cap=found.hit_cap)
