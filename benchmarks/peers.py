"""DoubleML, EconML and a plain Algorithm 1, on a table already in memory.

Each gets two folds, 100 trees of depth 3 and every core. Each returns estimates and errors.
"""

import numpy as np
import pandas as pd
from harness import CORES, ROLES
from sklearn.multioutput import MultiOutputRegressor

# 64 bins are much faster than the libraries' default of 255, and no less accurate here.
TREES = {"n_estimators": 100, "max_depth": 3, "learning_rate": 0.1, "max_bin": 64}


def learner(library: str, threads: int = CORES):
    if library == "LightGBM":
        from lightgbm import LGBMRegressor

        return LGBMRegressor(**TREES, num_leaves=8, n_jobs=threads, verbose=-1, force_col_wise=True)
    from xgboost import XGBRegressor

    return XGBRegressor(**TREES, n_jobs=threads)


def _arrays(frame: pd.DataFrame):
    x = np.ascontiguousarray(frame.filter(regex="^x"))
    return frame["y"].to_numpy(), frame[ROLES["d"]].to_numpy(), x


def econml(frame: pd.DataFrame, library: str):
    from econml.dml import LinearDML

    y, d, x = _arrays(frame)
    # XGBoost fits several targets on one binning by itself.
    treatments = (
        learner(library) if library == "XGBoost" else MultiOutputRegressor(learner(library))
    )
    model = LinearDML(model_y=learner(library), model_t=treatments, cv=2, random_state=0).fit(
        y, d, W=x
    )
    inference = model.const_marginal_effect_inference()
    return inference.point_estimate.ravel(), inference.stderr.ravel()


def doubleml(frame: pd.DataFrame, library: str):
    from doubleml import DoubleMLData, DoubleMLPLR

    data = DoubleMLData(frame, "y", ROLES["d"])
    model = DoubleMLPLR(data, learner(library), learner(library), n_folds=2).fit()
    return model.coef, model.se


def plain_algorithm(path: str, r0: int = 600, r: int = 1200):
    """The paper's Algorithm 1 as one would first write it, reading included."""
    y, d, x = _arrays(pd.read_parquet(path))
    generator, targets = np.random.default_rng(0), np.column_stack([y, d])

    def residuals(train, rows):
        return targets[rows] - learner("XGBoost").fit(x[train], targets[train]).predict(x[rows])

    first, second = np.split(pilot := generator.choice(len(y), r0, replace=False), 2)
    crossed = np.vstack([residuals(first, second), residuals(second, first)])
    bread = np.linalg.inv(crossed[:, 1:].T @ crossed[:, 1:])
    left = residuals(pilot, slice(None))
    error = left[:, 0] - left[:, 1:] @ (bread @ crossed[:, 1:].T @ crossed[:, 0])
    scores = np.abs(error) * np.linalg.norm(left[:, 1:] @ bread, axis=1).astype(float)
    scores = np.maximum(scores, 0.2 * scores.mean())
    rows = generator.choice(len(y), r, p=scores / scores.sum())
    v, a = left[rows, 1:], scores.sum() / (r * scores[rows])
    bread = np.linalg.inv((v.T * a) @ v)
    theta = bread @ (v.T * a) @ left[rows, 0]
    meat = (v.T * (a**2 + a) * (left[rows, 0] - v @ theta) ** 2) @ v
    return theta, np.sqrt(np.diag(bread @ meat @ bread))
