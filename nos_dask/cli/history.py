"""The command that shows how estimates moved from run to run."""

import warnings

import click

from nos_dask.errors import NosWarning
from nos_dask.spec import TABLE_FORMATS


@click.command()
@click.argument("folder")
@click.option(
    "--format",
    type=click.Choice(TABLE_FORMATS),
    default="text",
    show_default=True,
    help="How to print the table.",
)
@click.option("--plot", metavar="FILENAME", help="Also draw the intervals, into this SVG file.")
def history(folder: str, format: str, plot: str | None) -> None:
    """Show how the estimates moved over the run records in FOLDER."""
    from nos_dask.api.history import history as read
    from nos_dask.results.tables import export, show

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", NosWarning)
        table = read(folder, plot=plot)
    for warning in caught:
        click.echo(f"warning: {show(warning.message)}", err=True)
    if format != "csv":
        table["created"] = table["created"].dt.strftime("%Y-%m-%d %H:%M")
    if format == "text":  # cells are set flush right, which suits only numbers
        width = table["changed"].str.len().max()
        table["changed".ljust(width)] = table.pop("changed").str.ljust(width)
    table = table.set_index(["run", "created", "outcome", "effect"])
    click.echo(export(table, format).rstrip("\n"))


COMMANDS = [history]
