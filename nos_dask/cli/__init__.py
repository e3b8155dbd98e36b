"""The `nos-dask` command. Commands import what they need when run, so that --help is quick."""

import atexit
import gc
import logging
import sys
from typing import Any

import click

from nos_dask import __version__
from nos_dask.cli import analysing, housekeeping
from nos_dask.errors import NosError, redact


class _OneLineErrors(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (NosError, click.UsageError) as failure:
            if isinstance(failure, click.exceptions.NoArgsIsHelpError):
                raise
            usage = isinstance(failure, click.UsageError)
            message = (
                failure.format_message() if isinstance(failure, click.UsageError) else str(failure)
            )
            click.echo(f"error: {redact(message)}", err=True)
            context.exit(2 if usage else 1)


@click.group(cls=_OneLineErrors, commands=[*analysing.COMMANDS, *housekeeping.COMMANDS])
@click.version_option(__version__, prog_name="nos-dask")
def main() -> None:
    """Treatment effects with machine-learned controls on very large tables."""
    # Collecting garbage among the libraries' many objects, as they load and at exit, would take
    # a quarter of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    log = logging.getLogger("nos_dask")
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    log.handlers[0].setFormatter(logging.Formatter("... %(message)s"))
    log.setLevel(logging.INFO)
