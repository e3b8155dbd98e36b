"""Coverage, error and speed of average effects, beside DoubleML on tuned LightGBM.

    python benchmarks/averages.py ours 5000 200      # rows and runs; designs may follow
    python benchmarks/averages.py doubleml 5000 40
    python benchmarks/averages.py report

Each run adds a line to averages.jsonl, so a study resumes. Both sides get one thread.
"""

import json
import sys
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from average_designs import NAMES, curve, design, truth
from scipy.stats import norm

import nos_dask as nos

LOG = Path("averages.jsonl")
SMALL = 50_000
LIGHTGBM = {"n_jobs": 1, "verbose": -1}


def timed(work):
    start = time.process_time()
    return work(), time.process_time() - start


def ours(name, frame, seed):
    options = {"y": "y", "d": "d", "x": "x*", "estimand": "ate", "seed": seed, "threads": 1}
    # A curve costs time, so on a large table every other run goes without, and is timed.
    along = "x0" if name != "rough" and (len(frame) <= SMALL or seed % 2) else None
    result, seconds = timed(lambda: nos.fit(frame, **options, method="optimal", along=along))
    if seed % 100 == 0:  # one run serves both methods, since they share their nuisances
        default = nos.fit(frame, **options)
        np.testing.assert_allclose(default.summary, result.scan.summary, rtol=1e-6)
    more = {} if along else {"seconds": seconds}
    if along:
        own = result.curve.loc["d[1]"] if name == "arms" else result.curve
        expected = curve(own.index.to_numpy())
        more["band"] = bool(np.all((own["lower"] <= expected) & (expected <= own["upper"])))
    yield "auto", result.scan.coef, result.scan.se, more
    yield "optimal", result.coef, result.se, {}


@cache
def tuned(name, n):
    """Settings for the two means and the propensity, by held-out loss on a table of their own."""
    import lightgbm as lgb

    frame = as_numbers(design(name, n, 0).frame)
    x, found = frame.filter(like="x"), []
    grid = [(4, 5), (8, 5), (8, 20), (31, 20)] if n <= SMALL else [(15, 50), (63, 50)]
    tasks = [(x[frame.d == k], frame.y[frame.d == k], "l2") for k in (0, 1)]
    for inputs, target, loss in [*tasks, (x, 1 * (frame.d == 1), "binary")]:
        split, trials = int(0.75 * len(target)), []
        for leaves, least in grid:
            settings = {"num_leaves": leaves, "min_child_samples": least, "learning_rate": 0.1}
            model = lgb.train(
                settings | LIGHTGBM | {"objective": loss},
                lgb.Dataset(inputs[:split], target[:split]),
                2_000,
                [lgb.Dataset(inputs[split:], target[split:])],
                callbacks=[lgb.early_stopping(20, verbose=False, min_delta=1e-4)],
            )
            (score,) = model.best_score["valid_0"].values()
            trials.append((score, settings | LIGHTGBM | {"n_estimators": model.best_iteration}))
        found.append(min(trials, key=lambda trial: trial[0])[1])
    return found


def as_numbers(frame):
    return pd.get_dummies(frame, dtype=float)


def doubleml(name, frame, seed):
    import doubleml as dml
    from lightgbm import LGBMClassifier, LGBMRegressor

    g0, g1, m = tuned(name, len(frame))
    data = dml.DoubleMLData(as_numbers(frame), "y", "d")
    learners = LGBMRegressor(**g1), LGBMClassifier(**m)
    np.random.seed(seed)  # noqa: NPY002
    if name == "arms":
        model, seconds = timed(dml.DoubleMLAPOS(data, *learners, [0, 1, 2]).fit)
        contrast = model.causal_contrast(reference_levels=0)
        yield "doubleml", contrast.thetas, contrast.ses, {"seconds": seconds}
    else:
        model = dml.DoubleMLIRM(data, *learners).set_ml_nuisance_params("ml_g0", "d", g0)
        model, seconds = timed(model.fit)
        yield "doubleml", model.coef, model.se, {"seconds": seconds}


def logged():
    lines = LOG.read_text().splitlines() if LOG.exists() else []
    return [json.loads(line) for line in lines]


def study(side, n, runs, names):
    done = {
        (own["design"], own["seed"]) for own in logged() if (own["side"], own["n"]) == (side, n)
    }
    run = {"ours": ours, "doubleml": doubleml}[side]
    if side == "ours":  # so that no run is timed with the imports
        list(run("rough", design("rough", 2_000, 0).frame, 1))
    first = 2_000 if n <= SMALL else 1_000  # lower seeds were seen before the rules were fixed
    for seed in range(first, first + runs):
        for name in (name for name in names if (name, seed) not in done):
            known, key = design(name, n, seed), {"side": side, "design": name, "n": n, "seed": seed}
            try:
                lines = [
                    key | {"method": method, "error": error, "se": se} | more
                    | {"oracle": oracle - true, "oracle se": oracle_se}
                    for method, coefs, ses, more in run(name, known.frame, seed)
                    for error, se, true, oracle, oracle_se in zip(
                        coefs - truth(name), ses, truth(name), *known.oracle()
                    )
                ]  # fmt: skip
            except nos.IdentificationError:
                lines = [key | {"method": "auto", "refused": 1}]
            with LOG.open("a") as file:
                file.writelines(json.dumps(line) + "\n" for line in lines)


def rms(values):
    return np.sqrt(np.mean(values**2))


def summed_up(runs):
    """`implied` is the coverage if the oracle's normal error were added to each run's gap to it."""
    refused, runs = runs["refused"].sum(), runs.dropna(subset="error")
    gap, reach = runs["error"] - runs["oracle"], norm.ppf(0.975) * runs["se"]
    implied = norm.cdf((reach - gap) / runs["oracle se"]) - norm.cdf(
        (-reach - gap) / runs["oracle se"]
    )
    paired = runs[runs["paired"]]
    return pd.Series(
        {
            "runs": runs["seed"].nunique(),
            "refused": refused,
            "covered": np.mean(runs["error"].abs() <= reach),
            "implied": implied.mean(),
            "band": runs["band"].astype(float).mean(),
            "se": rms(runs["se"]),
            "rmse": rms(runs["error"]),
            "paired rmse": rms(paired["error"]),  # on the tables that DoubleML got too
            "paired oracle": rms(paired["oracle"]),
            "paired gap": rms(gap[runs["paired"]]),
            "seconds": runs["seconds"].median(),
        }
    )


def report():
    runs = pd.DataFrame(logged())
    runs = runs.reindex(columns=runs.columns.union(["refused", "band"]))
    by_table = runs.groupby(["n", "design", "seed"])["side"]
    runs["paired"] = by_table.transform("nunique") == 2
    print(runs.groupby(["n", "design", "method"]).apply(summed_up).round(4).to_string())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1] == "report":
        report()
    else:
        study(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:] or NAMES)
