"""A random forest, on what the effects of levels leave."""

from dataclasses import replace
from typing import ClassVar

from nos_dask.learners.base import Learner, Setting
from nos_dask.learners.lasso import fit_linear
from nos_dask.learners.predictors import Additive, predict
from nos_dask.learners.training import Task, TrainingSet
from nos_dask.learners.trees import forest


class Forest(Learner):
    offers: ClassVar = {
        "trees": Setting(100, 5_000),
        "max_depth": Setting(10, 24),
        "min_leaf": Setting(10, 1_000_000),
        "feature_share": Setting(1 / 3, 1),
    }
    takes_offset = False

    def fit_task(self, data: TrainingSet, task: Task, seed: int) -> Additive:
        plain = fit_linear(data, task, slopes=False)
        trees = forest(data, task, predict(plain, data.features), seed, **self.settings)
        return replace(plain, ensembles=(trees,), chosen="forest")
