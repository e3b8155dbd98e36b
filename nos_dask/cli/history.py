"""The command that shows how estimates moved from run to run."""

import warnings

import click

from nos_dask.errors import NosWarning


@click.command()
@click.argument("folder")
@click.option(
    "--format",
    type=click.Choice(["text", "markdown", "csv", "latex"]),
    default="text",
    show_default=True,
    help="How to print the table.",
)
@click.option("--plot", metavar="FILENAME", help="Also draw the intervals, into this SVG file.")
def history(folder: str, format: str, plot: str | None) -> None:
    """Show how the estimates moved over the run records in FOLDER."""
    from nos_dask.api.history import history as read
    from nos_dask.results.tables import export, plain_text, show

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", NosWarning)
        table = read(folder, plot=plot)
    for warning in caught:
        click.echo(f"warning: {show(warning.message)}", err=True)
    if format != "csv":
        table["created"] = table["created"].dt.strftime("%Y-%m-%d %H:%M")
    table = table.set_index(["run", "created", "outcome", "effect"])
    click.echo(plain_text(table) if format == "text" else export(table, format).rstrip("\n"))


COMMANDS = [history]
