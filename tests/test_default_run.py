"""A run from the command line: the user's proxy and Prefect settings, and signals to stop."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

import httpx
import psutil
import pytest
import servers
from support import QUICK, assert_matches, error_line, flags, table

import nos_dask as nos

pytestmark = pytest.mark.slow
RUN = ["run", "t.csv", *flags(QUICK)]
# Marks the moment when a function has returned, and stays there until a signal comes.
PAUSED_AFTER = """
import pathlib, pkgutil, sys, time
from nos_dask.cli import main

module, name = sys.argv.pop(1).split(":")
function = getattr(owner := pkgutil.resolve_name(module), name)
def pausing(*arguments, **keywords):
    function(*arguments, **keywords)
    pathlib.Path("paused").touch()
    time.sleep(600)
setattr(owner, name, pausing)
main()
"""
COPYING, SAVING = "nos_dask.data.spool:write_table", "nos_dask.data.storage:_make_private"


@pytest.fixture(autouse=True)
def expected(in_an_empty_folder):
    table(3_000).to_csv("t.csv", index=False)
    return nos.fit("t.csv", **QUICK)


def run(**environment):
    return servers.run("nos-dask", *RUN, "--json", env=os.environ | environment)


def assert_quietly_matches(outcome, expected):
    assert outcome.stderr == ""
    assert_matches(json.loads(outcome.stdout), expected)


@pytest.mark.parametrize("server", ["temporary", "the user's"])
def test_a_proxy_is_not_asked_for_loopback(server, web, expected, request):
    if server != "temporary":
        request.getfixturevalue("on_server")
    web.status, socks = 502, web.url.replace("http", "socks5")
    outcome = run(HTTP_PROXY=web.url, https_proxy=web.url, ALL_PROXY=socks, no_proxy="intranet")
    assert_quietly_matches(outcome, expected)
    assert not web.paths


def test_the_users_server_settings_do_not_reach_the_temporary_one(expected):
    Path("prefect.toml").write_text('[server.api]\nbase_path = "/elsewhere"\n')
    outcome = run(
        PREFECT_SERVER_API_AUTH_STRING="admin:one",
        PREFECT_API_AUTH_STRING="admin:two",
        PREFECT_API_DATABASE_CONNECTION_URL=f"sqlite+aiosqlite:///{os.getcwd()}/theirs.db",
    )
    assert_quietly_matches(outcome, expected)
    assert not os.path.exists("theirs.db")


def test_a_damaged_template_of_the_database_is_replaced(tmp_path, expected):
    template = tmp_path / f"prefect-{metadata.version('prefect')}.db"
    template.write_text("damaged")
    assert_quietly_matches(run(NOS_DASK_HOME=str(tmp_path)), expected)
    assert template.read_bytes().startswith(b"SQLite")


def test_a_run_that_fails_prints_one_line():
    outcome = servers.run("nos-dask", *RUN, "--cache", "t.csv/cache")
    assert error_line(outcome).endswith("t.csv/cache: Not a directory")


def test_a_server_that_refuses_or_is_down(tmp_path):
    with servers.prefect_server(tmp_path, PREFECT_SERVER_API_AUTH_STRING="admin:one") as url:
        refused = run(PREFECT_API_URL=url, PREFECT_API_AUTH_STRING="admin:two")
    assert "HTTP 401 Unauthorized: check it, and PREFECT_API_AUTH_STRING" in error_line(refused)
    assert "cannot reach the Prefect server" in error_line(run(PREFECT_API_URL=url))


@contextmanager
def paused(after, *arguments):
    os.mkdir("tmp")
    own = {"TMPDIR": os.path.abspath("tmp"), "NOS_DASK_HOME": os.path.abspath("home")}
    line = [sys.executable, "-c", PAUSED_AFTER, after, *RUN, *arguments]
    process = psutil.Popen(line, env=os.environ | own, stderr=subprocess.PIPE, text=True)
    try:
        servers.wait_until(lambda: os.path.exists("paused") or process.poll(), "the pause")
        yield process
    finally:
        if process.poll() is None:
            process.kill()


def litter():
    """Copies of the CSV file, drafts of the record and folders of the temporary server."""
    patterns = ("tmp/**/*.parquet", "home/**/*.parquet", "runs/*", "home/tmp*")
    return [path for pattern in patterns for path in Path().glob(pattern)]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("stop", "after", "arguments"),
    [
        (signal.SIGTERM, COPYING, []),
        (signal.SIGTERM, SAVING, ["--direct"]),
        (signal.SIGHUP, COPYING, []),
    ],
)
def test_a_signal_to_stop_leaves_nothing_behind(stop, after, arguments):
    with paused(after, *arguments) as process:
        children = process.children(recursive=True)
        assert litter()
        assert children or arguments
        process.send_signal(stop)
        printed = process.communicate(timeout=180)[1]
    assert process.returncode == 128 + stop
    assert "Traceback" not in printed
    assert all(map(has_ended, children))
    assert litter() == []


def test_the_temporary_server_is_locked_and_ends_with_a_killed_run():
    with paused(COPYING) as process:
        (server,) = process.children()
        (port,) = (c.laddr.port for c in server.net_connections() if c.status == "LISTEN")
        assert httpx.post(f"http://127.0.0.1:{port}/api/flow_runs/filter").status_code == 401
        assert list(Path("home").glob("tmp*"))
    servers.wait_until(lambda: has_ended(server), "the server's end")
    assert not list(Path("home").glob("tmp*"))
