"""A study's table and plots. As in the paper, bias and MSE are sums over the coefficients."""

from pathlib import Path

import numpy as np
import pandas as pd

from nos_dask.results.tables import export, plain_text
from nos_dask.stats.inference import critical_value


def _measures(runs: pd.DataFrame) -> pd.Series:
    finished = runs[runs["coef"].map(len) > 0]
    found = {"runs": len(finished), "failed": len(runs) - len(finished)}
    if len(finished):
        errors, se = np.array(list(finished["coef"])) - 1, np.array(list(finished["se"]))
        margin = critical_value(0.95, None) * se
        by_replication = {
            "bias": errors.sum(axis=1),
            "MSE": (errors**2).sum(axis=1),
            "estimated MSE": (se**2).sum(axis=1),
            "AL": 2 * margin.mean(axis=1),
            "ACP": (np.abs(errors) <= margin).mean(axis=1),
        }
        for name, values in by_replication.items():
            found |= {name: values.mean(), f"{name} error": pd.Series(values).sem()}
        # The length that an interval would need if the estimates' true spread were known.
        needed = 2 * critical_value(0.95, None) * np.sqrt((errors**2).mean(axis=0))
        found |= {"needed AL": needed.mean(), "r0": finished["r0"].mean()}
    return pd.Series(found)


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """Each measure with its Monte Carlo standard error, by design, estimator and r."""
    return runs.groupby(["design", "estimator", "r"], sort=False).apply(_measures)


def describe_studies(tables: dict[Path, pd.DataFrame]) -> str:
    shown = ["runs", "bias", "MSE", "estimated MSE", "AL", "ACP", "ACP error"]
    return "\n\n".join(f"{path.name}\n{plain_text(table[shown])}" for path, table in tables.items())


def write_outputs(table: pd.DataFrame, folder: Path) -> None:
    from matplotlib.figure import Figure

    folder.mkdir(parents=True, exist_ok=True)
    (folder / "summary.csv").write_text(export(table, "csv"))
    (folder / "summary.md").write_text(export(table, "markdown"))
    designs = list(table.reset_index().groupby("design", sort=False))
    across = min(3, len(designs))
    down = -(-len(designs) // across)
    for name, with_estimate in (("mse.png", False), ("estimated-mse.png", True)):
        figure = Figure(figsize=(4.4 * across + 1.5, 3.6 * down), layout="constrained")
        for i, (design, rows) in enumerate(designs):
            axes = figure.add_subplot(
                down, across, i + 1, title=str(design), xlabel="r", yscale="log"
            )
            for estimator, line in rows.groupby("estimator", sort=False):
                if with_estimate and str(estimator).split()[1:2] in (["L"], ["U"]):
                    continue
                (drawn,) = axes.plot(line["r"], line["MSE"], "o-", markersize=3, label=estimator)
                if with_estimate:
                    axes.plot(line["r"], line["estimated MSE"], "x--", color=drawn.get_color())
            axes.set_xscale("log" if rows["r"].max() > 20 * rows["r"].min() else "linear")
            axes.set_ylabel("MSE (dashed: estimated)" if with_estimate else "MSE")
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
        figure.savefig(folder / name, dpi=100)
