"""The paper's baselines: A-optimal subsampling (Ai et al. 2021) of parametric regressions.

The oracle knows g, or with instruments every nuisance. The linear baseline takes g to be linear.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from nos_dask.simulation.designs import Design, Table
from nos_dask.stats.draws import Candidates, Draw
from nos_dask.stats.importance import FLOOR_SHARE
from nos_dask.stats.logit import logistic_regression
from nos_dask.stats.partition import pilot_keys
from nos_dask.stats.randomness import smallest
from nos_dask.stats.residuals import Residuals


def baseline(
    name: str, design: Design, table: Table, r0: int, sizes: Sequence[int], seed: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The treatments' estimates and standard errors at each r. `name` is oracle or linear."""
    y, offset, p = table.y.astype(float), table.g, len(table.d)
    regressors = instruments = table.d
    if name == "linear":
        offset = np.zeros(len(y))
        regressors = instruments = np.vstack([table.d, table.x], dtype=np.float32)
    elif design.model == "pliv":
        offset = table.g + table.m.sum(axis=0)
        regressors, instruments = table.d - table.m, table.z - table.h

    def errors(theta: np.ndarray, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """The residuals, and the derivative of the mean."""
        index = offset[rows] + theta.astype(regressors.dtype) @ regressors[:, rows]
        if design.model != "logistic":
            return y[rows] - index, np.ones(len(index))
        return y[rows] - expit(index), expit(index) * expit(-index)

    def solve(rows: np.ndarray, a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, w = regressors[:, rows].astype(float), instruments[:, rows] * a
        if design.model == "logistic":
            theta = logistic_regression(x, y[rows], a, offset[rows])
        else:
            theta = np.linalg.solve(w @ x.T, w @ (y[rows] - offset[rows]))
        return theta, np.linalg.inv((w * errors(theta, rows)[1]) @ x.T)

    everyone = np.arange(len(y))
    theta, bread = solve(smallest(pilot_keys(seed, everyone), r0), np.ones(r0))
    projected = bread.astype(instruments.dtype) @ instruments
    lengths = np.sqrt(np.einsum("ij,ij->j", projected, projected))
    scores = np.abs(errors(theta, slice(None))[0]) * lengths
    scores = np.maximum(scores, FLOOR_SHARE * scores.mean())
    found = []
    for r in sizes:
        sample = Candidates.of(
            Draw(r, False, seed), everyone, scores, Residuals(y, table.d)
        ).finish()
        theta, bread = solve(sample.rows, sample.a)
        influence = bread[:p] @ (instruments[:, sample.rows] * errors(theta, sample.rows)[0])
        found.append((theta[:p], np.sqrt(influence**2 @ (sample.b_sampling + sample.a))))
    return found
