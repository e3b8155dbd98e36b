"""The product as it is installed and operated."""

import ipaddress
import os
import shutil
from pathlib import Path

import httpx
import psutil
import pytest
import servers
from support import ROOT, assert_same

import nos_dask as nos

pytestmark = pytest.mark.slow


def check_the_analysis_deployment(url):
    deployment = ["deployment", "run", "analysis/default", "--watch"]
    good = servers.run("prefect", *deployment, "-p", "data=demo", "-p", "r=20000")
    assert good.returncode == 0, good.stdout + good.stderr
    (record,) = Path("runs").iterdir()
    assert_same(nos.load(record), nos.fit("demo", r=20_000))

    wrong = f"absent_{Path.cwd().name}"  # the server's log holds other tests' runs too
    bad = servers.run("prefect", *deployment, "-p", "data=demo", "-p", f"y={wrong}")
    assert bad.returncode != 0
    assert "Failed" in bad.stdout + bad.stderr
    errors = {"logs": {"level": {"ge_": 40}}, "sort": "TIMESTAMP_DESC", "limit": 5}
    servers.wait_until(
        lambda: f"unknown column '{wrong}'" in httpx.post(f"{url}/logs/filter", json=errors).text,
        "the cause in the run's log",
        30,
    )


def deployed(url):
    return {
        d["entrypoint"].rpartition(".")[2] + "/" + d["name"]: d
        for d in httpx.post(f"{url}/deployments/filter").json()
    }


def test_serve(on_server, tmp_path):
    with servers.background(
        "nos-dask", "serve", "--schedule", "demo", "0 6 1 1 *", log=tmp_path / "log"
    ):
        servers.wait_until(lambda: "analysis/demo" in deployed(on_server), "the deployments")
        found = deployed(on_server)
        assert {f"{name}/default" for name in ("compare", "study", "convert")} < found.keys()
        assert found["analysis/demo"]["schedules"][0]["schedule"]["cron"] == "0 6 1 1 *"
        check_the_analysis_deployment(on_server)


def test_a_work_pool(on_server, tmp_path, monkeypatch):
    monkeypatch.setenv("PWD", str(tmp_path))  # as a shell does
    shutil.copy(ROOT / "prefect.yaml", ".")
    for step in (
        ["work-pool", "create", "nos-dask", "--type", "process"],
        ["--no-prompt", "deploy", "--all"],
    ):
        outcome = servers.run("prefect", *step)
        assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert deployed(on_server)["analysis/demo-weekly"]["parameters"] == {"data": "demo"}
    worker = ["worker", "start", "--pool", "nos-dask"]
    shell = {"PREFECT_WORKER_QUERY_SECONDS": "1"}
    with servers.background("prefect", *worker, log=tmp_path / "log", **shell):
        check_the_analysis_deployment(on_server)


# Loaded by every Python process of the run. It records, and blocks all that is not loopback.
WATCHER = """
import os, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto", "socket.getaddrinfo"):
        address = arguments if event == "socket.getaddrinfo" else arguments[1]
        if isinstance(address, tuple):
            host = address[0].decode() if isinstance(address[0], bytes) else str(address[0])
            with open(os.environ["SOCKET_LOG"], "a") as log:
                print(host or "0.0.0.0", file=log)
            if host not in ("127.0.0.1", "::1", "localhost"):
                raise OSError("only loopback is allowed")

sys.addaudithook(watch)
"""


def test_a_default_run_stays_on_loopback(tmp_path):
    Path("sitecustomize.py").write_text(WATCHER)
    # Without the suite's own opt-outs, and without CI, which also turns Prefect's telemetry off.
    environment = {name: os.environ[name] for name in ("PATH", "NOS_DASK_HOME")}
    environment |= {
        "HOME": str(tmp_path),
        "PYTHONPATH": str(tmp_path),
        "SOCKET_LOG": str(tmp_path / "sockets"),
    }
    process, listeners = (
        psutil.Popen(servers.command("nos-dask", "run", "demo"), env=environment),
        set(),
    )

    def finished():
        try:
            for own in (process, *process.children(recursive=True)):
                listeners.update(c.laddr.ip for c in own.net_connections() if c.status == "LISTEN")
        except psutil.Error:
            pass
        return process.poll() is not None

    servers.wait_until(finished, "the run", 400)
    assert process.returncode == 0
    assert listeners
    assert all(ipaddress.ip_address(ip).is_loopback for ip in listeners)
    assert (
        {"127.0.0.1"}
        <= set(Path("sockets").read_text().split())
        <= {"127.0.0.1", "::1", "localhost"}
    )
