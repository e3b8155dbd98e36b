"""Commands for tables, records, the catalog and the cache."""

from typing import Any

import click

import nos_dask as nos
from nos_dask.cli.options import flags, given, to_file
from nos_dask.errors import OptionError, RecordError, redact
from nos_dask.spec import TABLE_FORMATS, Caching, Conversion, Execution, Simulation


@click.command()
@click.argument("out")
@flags(Simulation, Conversion, but=("data", "out", "categorical"))
def simulate(out: str, **typed: Any) -> None:
    """Write a simulated table into the new folder OUT."""
    click.echo(f"Written to {nos.simulate(out, **given(typed))}")


@click.command()
@click.argument("data")
@click.argument("out")
@flags(Conversion, but=("data", "out"))
def convert(**typed: Any) -> None:
    """Copy DATA into the new folder OUT, as Parquet or Zarr with checksums."""
    click.echo(f"Written to {nos.convert(**given(typed))}")


@click.command()
@click.argument("record")
@click.option("--data", help="Also check these data against the record, and replay the run.")
@click.option("--plan", help="To replay a result from labels: its plan.")
@click.option("--labels", multiple=True, help="To replay what came from labels. Repeatable.")
@flags(Execution)
def verify(record: str, **typed: Any) -> None:
    """Check a run record's checksums, and recompute its estimates."""
    click.echo("\n".join(nos.verify(record, **given(typed))))


@click.command()
@click.argument("first")
@click.argument("second")
def diff(first: str, second: str) -> None:
    """Say what changed between two run records."""
    click.echo(nos.diff(first, second))


@click.command()
@click.argument("record")
@click.option(
    "--format",
    type=click.Choice(TABLE_FORMATS),
    default="html",
    show_default=True,
    help="The whole report as html or text, or the table of effects.",
)
@to_file
def report(record: str, format: str, out: str) -> None:
    """Print a run record's report."""
    if isinstance(result := nos.load(record), nos.Outcomes):
        raise RecordError(f"{record} holds several outcomes: name one's folder, as in {record}/1")
    if not isinstance(result, nos.Result):
        raise RecordError(f"{record} is a plan, which has no report: its rows are in rows.csv")
    whole = {"html": result.report, "text": result.__repr__}
    _write(whole[format]() if format in whole else result.export(format), out)


@click.command()
@click.argument("records", nargs=-1, required=True)
@click.option(
    "--label", multiple=True, help="A column's heading, in place of its path. Repeatable."
)
@click.option("--format", type=click.Choice(TABLE_FORMATS), default="text", show_default=True)
@to_file
def table(records: tuple[str, ...], label: tuple[str, ...], format: str, out: str) -> None:
    """Put the effects of run RECORDS side by side."""
    if label and not len(set(label)) == len(label) == len(records):
        raise OptionError(f"give each of the {len(records)} records a --label of its own, or none")
    _write(nos.table(dict(zip(label, records)) or records, format), out)


def _write(text: str, out: str) -> None:
    from nos_dask.data.faults import writing

    text = text.rstrip("\n")
    if out == "-":
        return click.echo(text.encode())
    with writing(out), open(out, "w", encoding="utf-8") as file:
        click.echo(text, file)


@click.command()
@flags(Execution, but=("scheduler", "threads", "timeout"))
def catalog(catalog: str | None) -> None:
    """Check the data catalog, and list its entries."""
    from nos_dask.data.catalog import read_catalog

    for name, entry in read_catalog(catalog).items():
        click.echo(f"{name}\t{redact(entry.location or 'simulated')}\t{entry.description}")


@click.command()
@flags(Caching, but=("refresh",))
@click.option("--prune", is_flag=True, help="Delete entries.")
@click.option(
    "--older-than", type=click.FloatRange(0), default=0.0, help="Prune only past these days."
)
def cache(cache: str | None, prune: bool, older_than: float) -> None:
    """Show the size of the stage cache, or prune it."""
    from nos_dask.pipeline.cache import StageCache

    store = StageCache(cache)
    if prune:
        click.echo(f"Deleted {store.prune(older_than)} entries.")
    sizes = [entry["size"] for entry in store.entries().values()]
    click.echo(f"{store.location} holds {len(sizes)} entries, {sum(sizes) / 2**20:.1f} MB.")


COMMANDS = [simulate, convert, verify, diff, report, table, catalog, cache]
