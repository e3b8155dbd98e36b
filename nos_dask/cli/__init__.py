"""The `nos-dask` command. Commands import what they need when run, so that --help is quick."""

import atexit
import gc
import logging
import sys

import click

from nos_dask import __version__
from nos_dask.cli import analysing, history, housekeeping, measuring
from nos_dask.cli.exits import OrderlyGroup

_MODULES = analysing, measuring, history, housekeeping


@click.group(cls=OrderlyGroup, commands=[own for module in _MODULES for own in module.COMMANDS])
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
    # Dask's client logs the loss of its scheduler with tracebacks. The error says it in one line.
    for name in ("distributed.client", "distributed.batched", "tornado.application"):
        logging.getLogger(name).disabled = True
