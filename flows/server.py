"""Running a flow in this process, against the user's Prefect server or a temporary one."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies

import httpx
import prefect
from prefect import Flow, settings
from prefect.logging.configuration import setup_logging

from nos_dask.errors import NosError
from nos_dask.flows.parameters import hide_credentials
from nos_dask.flows.temporary import temporary_server
from nos_dask.pipeline.engine import log

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def _api_url() -> str | None:
    return settings.get_current_settings().api.url


def _bypass_proxies() -> None:
    """A proxy cannot reach this machine's loopback, but Prefect's clients would ask it to."""
    host, proxies = urlsplit(_api_url()).hostname, getproxies()
    if proxies and host in _LOOPBACK and proxies.get("no") != "*":
        exempt = f"{proxies.get('no', '')},{host!s}".lstrip(",")
        os.environ.update(no_proxy=exempt, NO_PROXY=exempt)
        # httpx refuses to start with a SOCKS proxy that it lacks a package for, used or not.
        for name in ("all_proxy", "ALL_PROXY"):
            if os.environ.get(name, "").startswith("socks"):
                del os.environ[name]


@contextmanager
def _server_faults() -> Iterator[None]:
    try:
        yield
    except httpx.HTTPStatusError as failure:
        status, reason = failure.response.status_code, failure.response.reason_phrase
        setting = "_AUTH_STRING or PREFECT_API_KEY" if status in (401, 403) else "_URL"
        raise NosError(
            f"the Prefect server at {_api_url()} answered HTTP {status} {reason}: "
            f"check it, and PREFECT_API{setting}"
        ) from None
    except httpx.TransportError as failure:
        raise NosError(
            f"cannot reach the Prefect server at {_api_url()} ({failure}): "
            "start it, or unset PREFECT_API_URL"
        ) from None


def require_server() -> None:
    if not _api_url():
        raise NosError(
            "this needs a Prefect server: run `prefect server start`, and set PREFECT_API_URL"
        )
    _bypass_proxies()
    with _server_faults(), prefect.get_client(sync_client=True) as client:
        client.hello()  # unlike the health check, it needs the right credentials


def run_here(flow: Flow, parameters: dict[str, Any]) -> dict[str, Any]:
    """Run a flow in this process, leaving the terminal to the caller."""
    setup_logging()
    for logger in (logging.getLogger(), *map(logging.getLogger, logging.root.manager.loggerDict)):
        logger.handlers = [
            h for h in logger.handlers if type(h).__name__ != "PrefectConsoleHandler"
        ]
    # Or Python would print their warnings itself. Some of Prefect's loggers are outside its tree.
    for name in ("prefect", None):
        logging.getLogger(name).addHandler(logging.NullHandler())
    with ExitStack() as stack:
        if not _api_url():
            log.info("start a temporary Prefect server (--direct does without)")
            stack.enter_context(temporary_server())
        require_server()
        with _server_faults():
            return flow(**hide_credentials(parameters))
