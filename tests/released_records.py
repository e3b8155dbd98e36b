"""Small analyses whose records each release leaves in records/, with the figures that it showed.

Run this file with a release's code on the path to write that release's folder. The stored records
replay on these tables, so add analyses and change none.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import nos_dask as nos

RECORDS = Path(__file__).parent / "records"
ROLES = {"y": "y", "d": "d1", "x": ["x0", "x1", "x2", "kind"], "seed": 1}
DRAWS = {"r0": 600, "r": 300}
SMALL_GBM = {"name": "gbm", "max_rounds": 30, "learning_rate": 0.5}
SMALL_FOREST = {"name": "rf", "trees": 5, "max_depth": 4}
EVERY_FEATURE = {"by": "g", "cluster": "c", "weights": "w"}
# Each has its number of rows, and its options.
ANALYSES = {
    "default": (1_000, {}),
    "optimal": (3_000, DRAWS | {"d": ["d1", "d2"]}),
    "poisson": (3_000, DRAWS | EVERY_FEATURE | {"sampling": "poisson", "learner": SMALL_GBM}),
    "groups": (
        2_000,
        DRAWS | {"by": "g", "weights": "w", "sampling": "poisson", "learner": SMALL_GBM},
    ),
    "logistic-repeats": (
        1_000,
        {"y": "event", "model": "logistic", "method": "full", "repeats": 2},
    ),
    "iv-uniform": (3_000, DRAWS | {"z": ["z1", "z2"], "method": "uniform", "learner": Ridge(3)}),
    "iv-repeats": (
        1_000,
        EVERY_FEATURE | {"z": ["z1", "z2"], "method": "full", "repeats": 3, "learner": "lasso"},
    ),
    "logistic-scan": (
        4_000,
        EVERY_FEATURE | {"y": "event", "model": "logistic", "method": "scan", "r0": 1_500},
    ),
    "logistic-optimal": (
        3_000,
        DRAWS | {"y": "event", "model": "logistic", "criterion": "L", "learner": SMALL_FOREST},
    ),
    # Over 2**14 clusters are pooled.
    "pooled": (17_500, {"cluster": "row", "method": "scan", "r0": 600, "learner": "lasso"}),
}
WITH_PROBABILITIES = "optimal"


def analysis(name):
    """The table and the options. NumPy promises never to change RandomState's numbers."""
    n, options = ANALYSES[name]
    rng, row = np.random.RandomState(0), np.arange(n)
    x0, x1, x2, z1, z2, hidden, v1, v2, u = rng.normal(size=(9, n))
    kind, cluster = rng.randint(3, size=n), row % 50
    d1 = np.sin(x0) + 0.5 * x1 + 0.3 * kind + 0.6 * z1 + 0.4 * z2 + 0.5 * hidden + 0.5 * v1
    d2 = 0.5 * x0 + 0.3 * d1 + v2
    y = d1 + np.cos(x0) + x1 + 0.5 * (kind + hidden + rng.normal(size=50)[cluster]) + u
    numbers = {"y": y, "d1": d1, "d2": d2, "z1": z1, "z2": z2, "x0": x0, "x1": x1, "x2": x2}
    # Rounded, since the last bit of a sine depends on the processor.
    table = pd.DataFrame(numbers | {"w": rng.uniform(0.5, 2, n)}).round(4)
    table = table.assign(
        event=0.5 * d1 - 0.5 * x1 > rng.logistic(size=n),
        kind=np.array(["red", "green", "blue"])[kind],
        g=np.where(rng.random_sample(n) < 0.4, "north", "south"),
        c=cluster,
        row=row,
    )
    table.loc[::97, "x2"] = table.loc[::101, "y"] = np.nan
    return table, ROLES | options


def figures(result):
    """Every number that a result offers, as nested lists."""
    found = {"n": result.n}
    parts = {"overall": result, "scan": result.scan, "groups": result.groups}
    for part, effects in parts.items():
        if effects is not None:
            own = {
                "summary": effects.summary[["coef", "se", "z", "p", "lower", "upper"]],
                "vcov": effects.vcov,
                "shares": effects.shares,
                "90% intervals": effects.confint(0.9),
                "joint intervals": effects.confint(joint=True),
                "holm": effects.pvalues("holm"),
                "test": effects.test(np.ones(len(effects.coef)), 1),
            }
            found |= {f"{part} {name}": values for name, values in own.items()}
    if result.groups is not None:
        found["equal groups"] = result.test_equal_groups()
    if result.sample is not None:
        found["sample"] = result.sample.reset_index()[["row", "draws", "weight"]].sum()
    if result.model == "plm":
        found["sensitivity"] = result.sensitivity(cf_y=0.05, cf_d=0.02)
    if result.model == "pliv":
        found["first stage"] = result.first_stage["F"]
        found["over-identification"] = result.test_overidentification()
        found["Anderson-Rubin"] = result.anderson_rubin()
    if result.model == "logistic":
        found["odds ratios"] = result.odds_ratios()
    return {name: np.asarray(values, float).tolist() for name, values in found.items()}


if __name__ == "__main__":
    folder = RECORDS / nos.__version__
    for name in (name for name in ANALYSES if not (folder / name).exists()):
        table, options = analysis(name)
        result = nos.fit(table, **options, threads=1)
        result.save(folder / name, probabilities=name == WITH_PROBABILITIES)
        lines = [f"{json.dumps(k)}: {json.dumps(v)}" for k, v in figures(result).items()]
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
