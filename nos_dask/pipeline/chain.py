"""The chain of stages, written once. `run` is a plain call, or that stage's own Prefect task."""

from collections.abc import Sequence

from nos_dask.pipeline.plan import Plan
from nos_dask.pipeline.runner import Run
from nos_dask.pipeline.stages.artifacts import write_artifacts
from nos_dask.pipeline.stages.load import Source, load
from nos_dask.pipeline.stages.nuisances import fit_nuisances
from nos_dask.pipeline.stages.pilot import draw_pilot
from nos_dask.pipeline.stages.probabilities import compute_probabilities
from nos_dask.pipeline.stages.sample import draw_sample
from nos_dask.pipeline.stages.solve import solve
from nos_dask.results.comparison import Comparison
from nos_dask.results.result import Result
from nos_dask.spec import Analysis, Outputs


def analyse(run: Run, source: Source, analyses: Sequence[Analysis]) -> list[Result]:
    """Analyses that give the same roles to the same table share both reads."""
    table = run(load, source, analyses[0])
    pilot = run(draw_pilot, table, *analyses)  # the first read
    plans = [Plan.of(analysis, pilot) for analysis in analyses]
    nuisances = [run(fit_nuisances, pilot, plan) for plan in plans]
    del pilot  # its raw rows may be many
    probabilities = [run(compute_probabilities, table, *pair) for pair in zip(nuisances, plans)]
    sample = run(draw_sample, *probabilities)  # the second read; the all-row sums ride on it
    return [run(solve, sample, plan) for plan in plans]


def publish(run: Run, found: Result | Comparison, outputs: Outputs) -> str:
    return run(write_artifacts, found, outputs.out, outputs.store_probabilities)
