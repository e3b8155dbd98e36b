"""Commands that estimate: through their flow, or with --direct without Prefect."""

import json
import logging
from typing import Any

import click

from nos_dask.cli.options import as_json, direct, flags, given
from nos_dask.errors import OptionError
from nos_dask.spec import Analysis, Caching, Execution, Outputs, Study, Variations, parse, take


def _through_flow(name: str, parameters: dict[str, Any]) -> dict[str, Any]:
    from nos_dask.flows import definitions, server

    return server.run_here(getattr(definitions, name), parameters)


def _show(shown: dict[str, Any], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(shown["json"]))
    else:
        click.echo(f"{shown['text']}\n\nWritten to {shown['where']}")


def _request(data: str, options: dict[str, Any], variations: Any, direct: bool, quiet: bool) -> Any:
    """Everything that can be refused before a server starts is refused here."""
    from nos_dask.api.analysis import prepare
    from nos_dask.data.catalog import NeedsFlow

    if quiet:
        logging.getLogger("nos_dask").handlers = [logging.NullHandler()]
    if take(Caching, options).cache and direct:
        raise OptionError("--direct uses no cache, so --cache does not apply")
    try:
        request = prepare(data, options, variations)
    except NeedsFlow:
        if direct:
            raise
        return None
    if not direct:
        request.check()
    return request


@click.command()
@click.argument("data")
@flags(Analysis, Execution, Outputs, Caching)
@direct
@as_json
def run(data: str, direct: bool, as_json: bool, **typed: Any) -> None:
    """Estimate effects on DATA: a catalog name, a path or a URL."""
    from nos_dask.api.records import new_record_path, outcome

    options = given(typed)
    outputs = take(Outputs, options)
    path = new_record_path(outputs.out)
    request = _request(data, options, [{}], direct, as_json)
    if not direct:
        return _show(_through_flow("analysis", {"data": data} | given(typed)), as_json)
    (result,) = request.run()
    where = result.save(path, probabilities=outputs.store_probabilities)
    _show(outcome(result, where), as_json)


@click.command()
@click.argument("data")
@flags(Variations, Analysis, Execution, Caching)
@direct
@as_json
def compare(data: str, direct: bool, as_json: bool, **typed: Any) -> None:
    """Run one analysis across learners, criteria and seeds."""
    from nos_dask.api.analysis import variations_of
    from nos_dask.api.records import new_record_path, outcome
    from nos_dask.results.comparison import Comparison

    options = given(typed)
    varied = take(Variations, options)
    path = new_record_path(varied.out)
    variations = variations_of(varied.learners, varied.criteria, varied.seeds)
    request = _request(data, options, variations, direct, as_json)
    if not direct:
        return _show(_through_flow("compare", {"data": data} | given(typed)), as_json)
    found = Comparison.of(request.specs, request.run())
    _show(outcome(found, found.save(path)), as_json)


@click.command()
@click.argument("name", nargs=-1, required=True)
@flags(Study, Execution, but=("name", "catalog"))
@direct
def study(direct: bool, **typed: Any) -> None:
    """Run or resume Monte Carlo studies.

    NAME is table-1, table-3, table-s1 to table-s10, allocation, defaults, small or scan.
    """
    from nos_dask.api.records import check_study_folder
    from nos_dask.simulation.study import cases_of, run_study
    from nos_dask.simulation.summary import describe_studies

    options = given(typed)
    execution, wanted = take(Execution, options), parse(Study, options)
    cases_of(wanted)
    check_study_folder(wanted.out)
    if not direct:
        return _show(_through_flow("study", given(typed)), False)
    _show({"text": describe_studies(run_study(wanted, execution)), "where": wanted.out}, False)


@click.command()
@click.option(
    "--schedule", nargs=2, multiple=True, metavar="ENTRY CRON", help="Re-run a catalog entry."
)
@click.option("--limit", type=click.IntRange(1), default=2, show_default=True, help="Runs at once.")
def serve(schedule: tuple[tuple[str, str], ...], limit: int) -> None:
    """Serve the flows as deployments, from this process."""
    from nos_dask.flows import deployments

    deployments.serve(dict(schedule), limit)


COMMANDS = [run, compare, study, serve]
