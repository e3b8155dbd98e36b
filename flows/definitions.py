"""The flows. Each returns what the command line prints."""

import base64
from typing import Any

from prefect.blocks.system import Secret

from nos_dask.api import files
from nos_dask.api.analysis import Request, prepare, variations_of
from nos_dask.api.records import check_study_folder, new_record_path, outcome
from nos_dask.errors import OptionError
from nos_dask.flows.artifacts import publish, publish_result
from nos_dask.flows.parameters import options_flow
from nos_dask.flows.tasks import TaskRunner
from nos_dask.pipeline.cache import StageCache, spool_folder
from nos_dask.results.comparison import Comparison
from nos_dask.results.plots import data_url
from nos_dask.results.tables import export
from nos_dask.simulation.study import run_study
from nos_dask.simulation.summary import describe_studies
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


def _secret(name: str) -> str:
    try:
        block: Any = Secret.load(name)
    except ValueError:
        raise OptionError(f"the Prefect server has no Secret block called {name!r}") from None
    return str(block.get())


def _prepare(options: dict[str, Any], variations: Any = ({},)) -> tuple[Request, TaskRunner]:
    caching = take(Caching, options)
    runner = TaskRunner(StageCache(caching.cache), caching.refresh)
    data = take(Data, options).data
    # Never cached: this listing is what tells every later stage whether the data have changed.
    request = runner("find data", "", lambda: prepare(data, options, variations, _secret))
    request.dataset.spool_folder = spool_folder()
    return request, runner


@options_flow(Data, Analysis, Execution, Outputs, Caching)
def analysis(options: dict[str, Any]) -> dict[str, Any]:
    """Estimate treatment effects, and write a run record."""
    outputs = take(Outputs, options)
    path = new_record_path(outputs.out)
    request, runner = _prepare(options)
    (result,) = request.run(runner)
    where = runner(
        "write artifacts", "", lambda: result.save(path, probabilities=outputs.store_probabilities)
    )
    publish_result(result, where)
    return outcome(result, where) | {"stages": runner.states}


@options_flow(Data, Variations, Analysis, Execution, Caching)
def compare(options: dict[str, Any]) -> dict[str, Any]:
    """Run one analysis across learners, criteria and seeds."""
    varied = take(Variations, options)
    path = new_record_path(varied.out)
    request, runner = _prepare(
        options, variations_of(varied.learners, varied.criteria, varied.seeds)
    )
    comparison = Comparison.of(request.specs, request.run(runner))
    where = runner("write artifacts", "", lambda: comparison.save(path))
    publish(
        "comparison",
        comparison.export("markdown"),
        where,
        {"Intervals": data_url(comparison.plot())},
    )
    return outcome(comparison, where)


@options_flow(Study, Execution)
def study(options: dict[str, Any]) -> dict[str, Any]:
    """Run Monte Carlo studies, or resume them."""
    wanted, execution = take(Study, options), take(Execution, options)
    check_study_folder(wanted.out)
    tables = TaskRunner()("replicate", "", lambda: run_study(wanted, execution))
    for folder, table in tables.items():
        picture = base64.b64encode((folder / "mse.png").read_bytes()).decode()
        charts = {f"{folder.name} MSE": f"data:image/png;base64,{picture}"}
        publish(folder.name, export(table, "markdown"), str(folder), charts)
    return {"text": describe_studies(tables), "where": wanted.out}


@options_flow(Conversion)
def convert(options: dict[str, Any]) -> dict[str, Any]:
    """Copy a table to Parquet or Zarr."""
    wanted = take(Conversion, options)
    return {"where": TaskRunner()("convert", "", lambda: files.convert(**dict(wanted)))}
