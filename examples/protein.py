"""The paper's protein example (its section 6), made from the UCI file.

    python examples/protein.py CASP.csv protein

CASP.csv is UCI data set 265, Physicochemical Properties of Protein Tertiary Structure (Rana 2013,
CC BY 4.0). This writes protein/table.parquet, protein/table.zarr and protein/data_catalog.yaml.
With --table, it also prints our counterpart of the paper's Table 4.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import nos_dask as nos

ROLES = {"y": "RMSD", "d": ["F2", "F4"], "x": ["*"]}
OPTIONS = {"learner": "gbm", "refit": False, "r0": 500, "r": 1000}  # the paper's


def prepare(source: Path) -> pd.DataFrame:
    """Logs of everything, and the controls' products up to order four: 56 controls."""
    raw = pd.read_csv(source).drop(columns="F3")
    logs = np.log(raw[(raw > 0).all(axis=1)]).reset_index(drop=True)
    controls = ["F1", "F5", "F6", "F7", "F8", "F9"]
    products = {
        "_".join(names): logs[list(names)].prod(axis=1)
        for order in (2, 3, 4)
        for names in itertools.combinations(controls, order)
    }
    return logs.assign(**products)


def write(source: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    prepare(source).to_parquet(folder / "table.parquet")
    nos.convert(folder / "table.parquet", folder / "table.zarr")
    entries = {
        f"protein-{kind}": {"location": f"table.{kind}", "columns": ROLES, "options": OPTIONS}
        for kind in ("parquet", "zarr")
    }
    (folder / "data_catalog.yaml").write_text(yaml.safe_dump({"version": 1, "datasets": entries}))


def table(folder: Path, seeds: int = 20) -> pd.DataFrame:
    """Means over seeds of the estimates and their standard errors, and the estimates' spread."""
    data, parts = folder / "table.parquet", {}
    for r, variance in ((500, "paper"), (1000, "paper"), (1000, "total")):
        options = ROLES | OPTIONS | {"r": r, "variance": variance}
        found = nos.compare(data, criteria=["A", "L", "uniform"], seeds=range(seeds), **options)
        runs = found.table.groupby(["criterion", "treatment"])
        parts[r, variance] = runs[["coef", "se"]].mean().assign(spread=runs["coef"].std())
    for rounds in (100, 5_000):  # the estimate depends on how closely the controls are fitted
        learner = {"name": "gbm", "max_rounds": rounds}
        full = nos.fit(data, **ROLES, learner=learner, method="full", seed=0)
        parts[f"{rounds} rounds", "paper"] = pd.concat({"full": full.summary[["coef", "se"]]})
    return pd.concat(parts, names=["r", "variance", "criterion", "treatment"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--table", action="store_true")
    arguments = parser.parse_args()
    write(arguments.source, arguments.folder)
    if arguments.table:
        print(table(arguments.folder).round(3).to_string())
