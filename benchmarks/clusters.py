"""Coverage of default intervals with few, unequal or rarely treated clusters.

    python benchmarks/clusters.py OUT.jsonl [--runs 200] [--treatments within half two]

Each run is a line of OUT.jsonl, so a stopped study resumes.
"""

import argparse
import itertools
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import nos_dask as nos

ROWS, EFFECT = 4_000, 0.5
TREATMENTS = ("within", "half", "two")


def table(clusters: int, sizes: str, treatment: str, seed: int) -> pd.DataFrame:
    """Errors and treatments share shocks within a cluster, and within each half of one."""
    rng = np.random.default_rng([seed, clusters])
    share = np.ones(clusters) if sizes == "equal" else 1 / np.arange(1, clusters + 1) ** 1.3
    cluster = np.repeat(np.arange(clusters), np.maximum(ROWS * share // share.sum(), 2).astype(int))
    late, (x1, x2, v, u) = rng.integers(2, size=len(cluster)), rng.normal(size=(4, len(cluster)))
    d = x1 + v + 0.5 * rng.normal(size=clusters)[cluster]
    if treatment != "within":
        treated = rng.permutation(clusters) < (2 if treatment == "two" else clusters // 2)
        d = treated[cluster] * 1.0
    u += 0.5 * rng.normal(size=clusters)[cluster]
    u += 0.5 * rng.normal(size=(2, clusters))[late, cluster]
    y = EFFECT * d + x1 + np.sin(x2) + u
    return pd.DataFrame({"y": y, "d": d, "x1": x1, "x2": x2, "cluster": cluster})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1_000)
    parser.add_argument("--treatments", nargs="+", choices=TREATMENTS, default=TREATMENTS)
    given = parser.parse_args()
    warnings.simplefilter("ignore", nos.NosWarning)
    lines = given.out.read_text().splitlines() if given.out.exists() else []
    done = {tuple(json.loads(line)[:4]) for line in lines}
    cells = (
        (20, 50, 500),
        ("equal", "unequal"),
        given.treatments,
        range(given.seed, given.seed + given.runs),
    )
    with given.out.open("a", buffering=1) as out:
        for key in (key for key in itertools.product(*cells) if key not in done):
            roles = {"y": "y", "d": "d", "x": "x*", "cluster": "cluster"}
            low, high = nos.fit(table(*key), **roles, seed=key[3], threads=1).confint().iloc[0]
            print(json.dumps([*key, low <= EFFECT <= high, high - low]), file=out)
    runs = pd.read_json(given.out, lines=True)
    runs.columns = ["clusters", "sizes", "treatment", "seed", "covers", "length"]
    summary = runs.groupby(["treatment", "sizes", "clusters"]).agg(
        runs=("seed", "size"), coverage=("covers", "mean"), length=("length", "mean")
    )
    print(summary.round(3).to_string())


if __name__ == "__main__":
    main()
