"""A Prefect server for one run, for users who have configured none.

Prefect's own temporary server takes the user's server settings, outlives a killed run, and is
restarted without end when it cannot start.
"""

import os
import secrets
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, Any

import httpx
import prefect
from prefect import settings

from nos_dask.data.faults import writing
from nos_dask.data.storage import home
from nos_dask.errors import NosError
from nos_dask.flows import server_process

_STARTUP_SECONDS = 180  # a first start also compiles Prefect's bytecode


@contextmanager
def temporary_server() -> Iterator[None]:
    """Listens on loopback, with its own password and a database that goes when the run ends.

    Creating the tables is much of a start, so an empty database is kept as a template.
    """
    from prefect.events.worker import EventsWorker

    template, password = home() / f"prefect-{prefect.__version__}.db", secrets.token_hex()
    with ExitStack() as stack:
        with writing(f"in {home()} (NOS_DASK_HOME)"):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=home())))
        database, draft = folder / "prefect.db", folder / "template.db"
        migrated = template.exists() and _copied(template, database)
        url = stack.enter_context(_serving(database, migrated, f"run:{password}"))
        if not migrated and _copied(database, draft):
            os.replace(draft, template)
        client: dict[Any, Any] = {
            settings.PREFECT_API_URL: url,
            settings.PREFECT_API_AUTH_STRING: f"run:{password}",
            settings.PREFECT_LOGGING_TO_API_ENABLED: False,  # nobody would read them
        }
        stack.enter_context(settings.temporary_settings(client))
        # While the server is up, or at exit the events would be retried against a closed port.
        stack.callback(EventsWorker.drain_all, timeout=5)
        yield


@contextmanager
def _serving(database: Path, migrated: bool, auth_string: str) -> Iterator[str]:
    """The API's URL. With its own home and working folder, it reads none of the user's settings."""
    folder = database.parent
    inherited = {k: v for k, v in os.environ.items() if not k.upper().startswith("PREFECT_")}
    own = {
        "PREFECT_HOME": str(folder),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_API_AUTH_STRING": auth_string,
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{database}",
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": str(not migrated),
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_UI_ENABLED": "false",
    }
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            [sys.executable, "-P", server_process.__file__, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd=folder,
            env=inherited | own,
            start_new_session=True,  # spared a Ctrl-C, so that the run can still report its end
        ) as process,
    ):
        try:
            yield _url_when_ready(process, log)
        finally:
            process.kill()  # its database is thrown away, so nothing is lost


def _url_when_ready(process: Any, log: IO[str]) -> str:
    try:
        url = f"http://127.0.0.1:{int(process.stdout.readline())}/api"
        httpx.get(f"{url}/health", timeout=_STARTUP_SECONDS, trust_env=False).raise_for_status()
    except (ValueError, httpx.HTTPError) as failure:
        log.seek(0)
        errors = [line.strip() for line in log if "Error:" in line]
        raise NosError(
            f"the temporary Prefect server did not start in {home()} (NOS_DASK_HOME): "
            f"{errors[0] if errors else failure}; --direct does without"
        ) from None
    return url


def _copied(source: Path, target: Path) -> bool:
    """Whether a whole database could be copied. If not, the server creates its tables anew."""
    try:
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
            old.backup(new)
            new.execute("select * from alembic_version")
    except sqlite3.Error:
        target.unlink(missing_ok=True)
        return False
    return True
