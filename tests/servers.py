"""Real servers on loopback, each stopped with all its children."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

BIN = Path(sys.executable).parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=180):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if found := condition():
                return found
        time.sleep(0.2)
    raise TimeoutError(f"waited {seconds} s for {what}")


def command(program, *arguments):
    return [str(BIN / program), *map(str, arguments)]


def run(program, *arguments, **keywords):
    line = command(program, *arguments)
    return subprocess.run(line, capture_output=True, text=True, timeout=400, **keywords)


@contextmanager
def background(program, *arguments, log, **environment):
    with open(log, "w") as output:
        process = subprocess.Popen(
            command(program, *arguments),
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | environment,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def prefect_server(folder):
    port = free_port()
    url, arguments = f"http://127.0.0.1:{port}/api", ["--host", "127.0.0.1", "--port", port]
    own = {"PREFECT_HOME": str(folder), "PREFECT_API_URL": url}
    with background("prefect", "server", "start", *arguments, log=folder / "server.log", **own):
        wait_until(lambda: httpx.get(f"{url}/health").is_success, "the Prefect server")
        yield url


@contextmanager
def s3_server(folder):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    with background("moto_server", "-H", "127.0.0.1", "-p", port, log=folder / "s3.log"):
        wait_until(lambda: httpx.put(f"{url}/bucket").is_success, "the S3 server")
        yield url


@contextmanager
def dask_scheduler(folder):
    port = free_port()
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with background("dask", "scheduler", "--port", port, *local, log=folder / "scheduler.log"):
        wait_until(lambda: "Scheduler at" in (folder / "scheduler.log").read_text(), "Dask")
        yield f"tcp://127.0.0.1:{port}"


@contextmanager
def dask_worker(address, log, **environment):
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    arguments = ["worker", address, "--nthreads", 1, "--no-nanny", *local]
    with background("dask", *arguments, log=log, **environment) as process:
        wait_until(lambda: "Registered to" in log.read_text(), "a Dask worker")
        yield process
