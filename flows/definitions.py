"""The flows. Each returns what the command line prints."""

from typing import Any

from nos_dask.api import files
from nos_dask.api.jobs import Job, StudyJob
from nos_dask.api.plan_jobs import JOBS
from nos_dask.flows import artifacts, tasks
from nos_dask.flows.parameters import options_flow
from nos_dask.measuring.options import Destination, Extension, Labelling, Selection, Shared
from nos_dask.spec import (
    Analysis,
    Caching,
    Conversion,
    Data,
    Execution,
    Outputs,
    Study,
    Variations,
    take,
)


def _through_tasks(options: dict[str, Any], compares: bool) -> dict[str, Any]:
    caching, run = take(Caching, options), tasks.AsTasks()
    job = Job.of(options, compares, tasks.secret)
    with tasks.session(**dict(job.request.execution), **dict(caching)):
        return job.run(run) | {"stages": run.states}


@options_flow(Data, Analysis, Execution, Outputs, Caching)
def analysis(options: dict[str, Any]) -> dict[str, Any]:
    """Estimate treatment effects, and write a run record."""
    return _through_tasks(options, compares=False)


@options_flow(Data, Variations, Analysis, Execution, Caching)
def compare(options: dict[str, Any]) -> dict[str, Any]:
    """Run one analysis across learners, criteria and seeds."""
    return _through_tasks(options, compares=True)


def _for_a_plan(name: str, options: dict[str, Any]) -> dict[str, Any]:
    caching, run = take(Caching, options), tasks.AsTasks()
    job = JOBS[name].of(options, tasks.secret)
    with tasks.session(**dict(job.setting.execution), **dict(caching)):
        return job.run(run) | {"stages": run.states}


@options_flow(Data, Selection, Shared, Execution, Destination, Caching)
def select(options: dict[str, Any]) -> dict[str, Any]:
    """Choose the rows whose outcome is most worth measuring, and write the plan."""
    return artifacts.publish_plan(_for_a_plan("select", options))


@options_flow(Labelling, Execution, Destination, Caching)
def fit_plan(options: dict[str, Any]) -> dict[str, Any]:
    """Estimate treatment effects from a plan's labels, and write a run record."""
    return _for_a_plan("fit_plan", options)


@options_flow(Labelling, Extension, Execution, Destination, Caching)
def extend_plan(options: dict[str, Any]) -> dict[str, Any]:
    """Write a plan with a further wave of rows to measure."""
    return artifacts.publish_plan(_for_a_plan("extend_plan", options))


@tasks.retried_task("replicate")
def replicate(job: StudyJob) -> dict[str, Any]:
    artifacts.publish_studies(tables := job.run())
    return job.outcome(tables)


@options_flow(Study, Execution)
def study(options: dict[str, Any]) -> dict[str, Any]:
    """Run Monte Carlo studies, or resume them."""
    return replicate(StudyJob.of(options))


@tasks.retried_task("convert")
def copy_table(wanted: Conversion) -> str:
    return files.convert(**dict(wanted))


@options_flow(Conversion)
def convert(options: dict[str, Any]) -> dict[str, Any]:
    """Copy a table to Parquet or Zarr."""
    return {"where": copy_table(take(Conversion, options))}
