"""A Prefect server for one run, for users who have configured none."""

import logging
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import httpx
import prefect
from prefect import Flow, settings
from prefect.logging.configuration import setup_logging

from nos_dask.data.storage import home
from nos_dask.errors import NosError
from nos_dask.flows.parameters import hide_credentials
from nos_dask.pipeline.engine import log

_STARTUP_SECONDS = 180  # a first start also compiles Prefect's bytecode


def require_server() -> None:
    url = settings.get_current_settings().api.url
    if not url:
        raise NosError(
            "this needs a Prefect server: run `prefect server start`, and set PREFECT_API_URL"
        )
    with prefect.get_client(sync_client=True) as client:
        failure = client.api_healthcheck()
    if isinstance(failure, httpx.TransportError):
        raise NosError(
            f"cannot reach the Prefect server at {url}: start it, or unset PREFECT_API_URL"
        )


@contextmanager
def _embedded_server() -> Iterator[None]:
    """Listens on loopback, with a private database that goes when the run ends.

    Creating the tables is much of a start, so an empty database is kept as a template.
    """
    from prefect.server.api.server import SubprocessASGIServer

    template = home() / f"prefect-{prefect.__version__}.db"
    with tempfile.TemporaryDirectory(dir=home()) as folder:
        database = Path(folder) / "prefect.db"
        if migrated := template.exists():
            shutil.copy(template, database)
        own: dict[Any, Any] = {
            settings.PREFECT_SERVER_DATABASE_CONNECTION_URL: f"sqlite+aiosqlite:///{database}",
            settings.PREFECT_SERVER_DATABASE_MIGRATE_ON_START: not migrated,
            settings.PREFECT_SERVER_REGISTER_BLOCKS_ON_START: False,
            settings.PREFECT_SERVER_ANALYTICS_ENABLED: False,
            settings.PREFECT_SERVER_LOGGING_LEVEL: "CRITICAL",
        }
        server = SubprocessASGIServer()
        try:
            with settings.temporary_settings(own):
                server.start(_STARTUP_SECONDS)
            if not migrated:
                draft = Path(folder) / "template.db"
                with (
                    closing(sqlite3.connect(database)) as live,
                    closing(sqlite3.connect(draft)) as copy,
                ):
                    live.backup(copy)
                os.replace(draft, template)
            # Nobody will read this server's logs, so none are sent to it.
            quiet: dict[Any, Any] = {
                settings.PREFECT_API_URL: server.api_url,
                settings.PREFECT_LOGGING_TO_API_ENABLED: False,
            }
            with settings.temporary_settings(quiet):
                yield
                _flush_events()
        finally:
            if server.server_process:
                server.server_process.kill()  # its database is thrown away, so nothing is lost
            server.stop()


def _flush_events() -> None:
    from prefect.events.worker import EventsWorker

    EventsWorker.drain_all(timeout=5)


def run_here(flow: Flow, parameters: dict[str, Any]) -> dict[str, Any]:
    """Run a flow in this process, leaving the terminal to the caller."""
    setup_logging()
    for logger in (logging.getLogger(), *map(logging.getLogger, logging.root.manager.loggerDict)):
        logger.handlers = [
            h for h in logger.handlers if type(h).__name__ != "PrefectConsoleHandler"
        ]
    logging.getLogger("prefect").addHandler(logging.NullHandler())
    if settings.get_current_settings().api.url:
        require_server()
        return flow(**hide_credentials(parameters))
    log.info("start a temporary Prefect server (--direct does without)")
    with _embedded_server():
        return flow(**hide_credentials(parameters))
