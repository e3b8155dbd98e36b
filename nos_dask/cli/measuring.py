"""Commands that choose rows to measure, and estimate from their labels."""

import logging
from contextlib import suppress
from typing import Any

import click

from nos_dask.cli.analysing import print_outcome, through_flow
from nos_dask.cli.options import as_json, direct, flags, given
from nos_dask.errors import OptionError
from nos_dask.measuring.options import Destination, Extension, Labelling, Selection, Shared
from nos_dask.spec import Caching, Execution, take


def _run(flow: str, typed: dict[str, Any], direct: bool, as_json: bool) -> None:
    """Faults in the options, the plan and the labels are refused before a server starts."""
    from nos_dask.api.plan_jobs import JOBS
    from nos_dask.data.catalog import NeedsFlow

    if as_json:
        logging.getLogger("nos_dask").handlers = [logging.NullHandler()]
    options = given(typed)
    if take(Caching, options).cache and direct:
        raise OptionError("--direct uses no cache, so --cache does not apply")
    if direct:
        job = JOBS[flow].of(options)
        with job.setting.running() as run:
            return print_outcome(job.run(run), as_json)
    with suppress(NeedsFlow):
        subject = JOBS[flow].of(options).setting.subject
        subject.source.find().roles(subject.analysis)
    print_outcome(through_flow(flow, given(typed)), as_json)


@click.command()
@click.argument("data")
@flags(Selection, Shared, Execution, Destination, Caching)
@direct
@as_json
def select(direct: bool, as_json: bool, **typed: Any) -> None:
    """Choose the rows of DATA whose outcome is most worth measuring."""
    _run("select", typed, direct, as_json)


@click.group()
def plan() -> None:
    """Use the labels of a plan that select wrote."""


@plan.command()
@click.argument("plan")
@flags(Labelling, Execution, Destination, Caching, but=("plan",))
@direct
@as_json
def fit(direct: bool, as_json: bool, **typed: Any) -> None:
    """Estimate effects from the labels of PLAN's rows."""
    _run("fit_plan", typed, direct, as_json)


@plan.command()
@click.argument("plan")
@flags(Labelling, Extension, Execution, Destination, Caching, but=("plan",))
@direct
@as_json
def extend(direct: bool, as_json: bool, **typed: Any) -> None:
    """Write a new plan: PLAN with a further wave of rows."""
    _run("extend_plan", typed, direct, as_json)


COMMANDS = [select, plan]
