"""Commands that estimate: through their flow, or with --direct without Prefect."""

import json
import logging
from contextlib import suppress
from typing import Any

import click

from nos_dask.cli.options import as_json, direct, flags, given
from nos_dask.errors import OptionError
from nos_dask.spec import Analysis, Caching, Execution, Outputs, Study, Variations, take


def through_flow(name: str, parameters: dict[str, Any]) -> dict[str, Any]:
    from nos_dask.flows import definitions, server

    return server.run_here(getattr(definitions, name), parameters)


def print_outcome(shown: dict[str, Any], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(shown["json"]))
    else:
        click.echo(f"{shown['text']}\n\nWritten to {shown['where']}")


def _estimate(flow: str, typed: dict[str, Any], direct: bool, as_json: bool) -> None:
    """Everything that can be refused before a server starts is refused here."""
    from nos_dask.api.jobs import Job
    from nos_dask.data.catalog import NeedsFlow

    if as_json:
        logging.getLogger("nos_dask").handlers = [logging.NullHandler()]
    options = given(typed)
    if take(Caching, options).cache and direct:
        raise OptionError("--direct uses no cache, so --cache does not apply")
    if direct:
        return print_outcome(Job.of(options, flow == "compare").run_directly(), as_json)
    with suppress(NeedsFlow):
        Job.of(options, flow == "compare").request.check()
    print_outcome(through_flow(flow, given(typed)), as_json)


@click.command()
@click.argument("data")
@flags(Analysis, Execution, Outputs, Caching)
@direct
@as_json
def run(direct: bool, as_json: bool, **typed: Any) -> None:
    """Estimate effects on DATA: a catalog name, a path or a URL."""
    _estimate("analysis", typed, direct, as_json)


@click.command()
@click.argument("data")
@flags(Variations, Analysis, Execution, Caching)
@direct
@as_json
def compare(direct: bool, as_json: bool, **typed: Any) -> None:
    """Run one analysis across learners, criteria and seeds."""
    _estimate("compare", typed, direct, as_json)


@click.command()
@click.argument("name", nargs=-1, required=True)
@flags(Study, Execution, but=("name", "catalog"))
@direct
def study(direct: bool, **typed: Any) -> None:
    """Run or resume Monte Carlo studies.

    NAME is table-1, table-3, table-s1 to table-s10, allocation, defaults, small or scan.
    """
    from nos_dask.api.jobs import StudyJob

    job = StudyJob.of(given(typed))
    print_outcome(job.outcome(job.run()) if direct else through_flow("study", given(typed)), False)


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
