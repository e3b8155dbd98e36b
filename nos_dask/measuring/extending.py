"""The rule and the size of a further wave, from the labels so far."""

import numpy as np

from nos_dask.measuring.basis import Basis, with_noise
from nos_dask.measuring.choosing import Chances
from nos_dask.measuring.maths.budget import labels_for
from nos_dask.measuring.maths.noise import Noise
from nos_dask.measuring.options import Selection
from nos_dask.measuring.solving import label_errors
from nos_dask.measuring.weighing import Weighed
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.runner import stage
from nos_dask.results.result import Result


def _importance(basis: Basis, weighed: Weighed, chances: Chances) -> np.ndarray:
    """Of the labelled rows, by a fit of the noise that did not see their own."""
    sizes = chances.noise.fitted if chances.noise else 1.0
    return chances.rule.importance(with_noise(basis.scorer, weighed.scored, sizes))


@stage(
    "learn noise",
    depends_on=lambda basis, weighed, selection: (selection.method, selection.criterion),
)
def learn_noise(engine: Engine, basis: Basis, weighed: Weighed, selection: Selection) -> Chances:
    """The rule for a later wave, which favours rows whose outcome is hard to predict."""
    flat = Chances.of(basis, selection)
    if selection.method == "uniform":
        return flat
    importance, seed = _importance(basis, weighed, flat), basis.plan.seed
    noise = Noise.of(
        weighed.examples, weighed.errors, weighed.outcome, importance, weighed.weight, seed
    )
    return Chances.of(basis, selection, noise)


def rows_for(
    target: float, basis: Basis, weighed: Weighed, chances: Chances, so_far: Result
) -> int:
    return labels_for(
        target,
        so_far.se.to_numpy() ** 2,
        label_errors(basis, weighed, so_far.evidence)[0],
        _importance(basis, weighed, chances),
        len(weighed.labels.values),
        so_far.n,
    )
