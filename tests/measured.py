"""Tables whose outcome is hidden until it is measured."""

import numpy as np
import pandas as pd

ROLES = {"id": "id", "d": "d", "x": "x*", "seed": 1}
QUICK = ROLES | {"learner": "lasso"}
EFFECT = 0.5


def calls(n=6_000, seed=0):
    """Linear, so that least squares is a reference. `u` is the outcome's noise."""
    rng = np.random.default_rng(seed)
    x0, x1, v, u = rng.normal(size=(4, n))
    d = 0.7 * x0 + v
    columns = {"id": np.arange(n) + 100, "x0": x0, "x1": x1, "d": d, "u": u}
    return pd.DataFrame(columns | {"y": EFFECT * d + 2 * x0 - x1 + u})


def hidden(frame):
    return frame.drop(columns=["y", "u"])


def labels_of(plan, frame):
    """Of every wave, in the plan's order."""
    return frame.set_index("id").loc[pd.concat(plan.waves)["id"], ["y"]].reset_index()
