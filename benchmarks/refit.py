"""Default estimates against an oracle that knows the nuisances, on tables that are hard to learn.

    python benchmarks/refit.py OUT.jsonl --n 5000 --runs 200 [--designs orders loans] [--from FILE]

FILE is a Python file with more designs, listed in its DESIGNS, like those of tests/hard_tables.py.
Each run is a line of OUT.jsonl, so a stopped study resumes. Errors and lengths are in units of the
oracle's standard error.
"""

import argparse
import itertools
import json
import runpy
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.stats import norm

import nos_dask as nos

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import hard_tables

Z = norm.ppf(0.975)


def run(design, n: int, seed: int) -> dict:
    case, start = design(n, np.random.default_rng(seed)), time.process_time()
    result = nos.fit(case.table, y="y", d="d", x="x*", **case.options, seed=seed, threads=1)
    coef, se = result.coef.item(), result.se.item()
    return {
        "gap": (coef - case.oracle) / case.oracle_se,
        "length": se / case.oracle_se,
        "covers": bool(abs(coef - 1) <= Z * se),
        "seconds": time.process_time() - start,
    }


def chance_to_cover(runs: pd.DataFrame, stretch: float = 1.0) -> float:
    """Given each run's gap, since the oracle's own error is standard normal. A count is noisier."""
    margin = stretch * Z * runs["length"]
    return float(np.mean(norm.cdf(margin - runs["gap"]) - norm.cdf(-margin - runs["gap"])))


def summed_up(runs: pd.DataFrame) -> pd.Series:
    found = {
        "runs": len(runs),
        "RMS gap": np.sqrt(np.mean(runs["gap"] ** 2)),
        "length": runs["length"].mean(),
        "longest": runs["length"].max(),
        "coverage": runs["covers"].mean(),
        "expected": chance_to_cover(runs),
        "over needed": 1 / brentq(lambda k: chance_to_cover(runs, k) - 0.95, 1e-3, 1e3),
        "seconds": runs["seconds"].median(),
    }
    return pd.Series(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--n", type=float, default=5_000)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1_000)
    parser.add_argument("--designs", nargs="+")
    parser.add_argument("--from", dest="file")
    given = parser.parse_args()
    warnings.simplefilter("ignore", nos.NosWarning)
    usual = [*hard_tables.HELD_OUT, hard_tables.logistic_a]
    usual += runpy.run_path(given.file)["DESIGNS"] if given.file else []
    designs = {own.__name__: own for own in usual + hard_tables.DEVELOPMENT}
    names = given.designs or [own.__name__ for own in usual]
    lines = given.out.read_text().splitlines() if given.out.exists() else []
    done = {(own["design"], own["n"], own["seed"]) for own in map(json.loads, lines)}
    with given.out.open("a", buffering=1) as out:
        for seed, name in itertools.product(range(given.seed, given.seed + given.runs), names):
            if (name, n := int(given.n), seed) not in done:
                found = {"design": name, "n": n, "seed": seed} | run(designs[name], n, seed)
                print(json.dumps(found), file=out)
    by_cell = pd.read_json(given.out, lines=True).groupby(["n", "design"], sort=False)
    print(by_cell.apply(summed_up).round(3).sort_index(level="n", sort_remaining=False).to_string())


if __name__ == "__main__":
    main()
