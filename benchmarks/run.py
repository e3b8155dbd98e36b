"""Run the benchmarks, or those named, and plot error against time. See docs/benchmarks.md."""

import argparse
import json
import os
import warnings
from pathlib import Path

os.environ |= {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}

import pandas as pd
import targets
import wide
from harness import Bench
from matplotlib.figure import Figure

SUITE = {
    job.__name__: job
    for job in (
        targets.prediction,
        targets.scoring_pass,
        targets.paper_setting,
        targets.against_peers,
        targets.memory,
        targets.scale,
        targets.merges,
        targets.workers,
        targets.small_files,
        targets.overhead,
        wide.features,
    )
}


def plot(figures: dict, path: Path) -> None:
    figure = Figure(figsize=(7.5, 4.4), layout="constrained")
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="seconds", ylabel="standard error")
    for name, own in figures.items():
        colour = "#1f5fa8" if name.startswith("ours") else "#d97706"
        label = name.replace(", n = 50,000", " (5% of rows)")
        marker = "osD^v"[len([line for line in axes.lines if line.get_color() == colour]) % 5]
        axes.plot(own["seconds"], own["mean se"], marker, color=colour, label=label)
    axes.set_title("Design (b), n = 1,000,000, q = 200: lower left is better")
    axes.legend(fontsize=8)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(SUITE))
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent / "data")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    arguments.folder.mkdir(exist_ok=True)
    for name in arguments.names or SUITE:
        found = SUITE[name](Bench(arguments.folder, arguments.repeats))
        (arguments.folder / f"{name}.json").write_text(json.dumps(found, indent=1, default=float))
        table = pd.DataFrame.from_dict(found, orient="index")
        print(f"\n{name}\n{table.to_string(float_format='{:.3g}'.format, na_rep='')}", flush=True)
        if name == "against_peers":
            plot(found, arguments.folder / "error-against-time.png")
