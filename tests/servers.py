"""Real servers on loopback, each stopped with all its children."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import numpy as np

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


def flags(options):
    pairs = ((k, v) for k, values in options.items() for v in np.atleast_1d(values).tolist())
    return [text for key, value in pairs for text in (f"--{key.replace('_', '-')}", str(value))]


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
def prefect_server(folder, **environment):
    port = free_port()
    url, arguments = f"http://127.0.0.1:{port}/api", ["--host", "127.0.0.1", "--port", port]
    own = {"PREFECT_HOME": str(folder), "PREFECT_API_URL": url} | environment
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
def http_server():
    """Sends its `body`, with its `status` and `headers`, and notes the `paths` asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            body, status = server.body, server.status
            if status == 200 and server.ranges and (asked := self.headers["Range"]):
                first, last = map(int, asked.removeprefix("bytes=").split("-"))
                body, status = body[first : last + 1], 206
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | server.headers).items():
                if value is not None:
                    self.send_header(name, value() if callable(value) else value)
            self.end_headers()
            if self.command != "HEAD":
                with suppress(ConnectionError):
                    self.wfile.write(body)

        do_HEAD = do_POST = do_PUT = do_CONNECT = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(body=b"", status=200, headers={}, ranges=True, paths=[])
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def dask_scheduler(folder, protocol="tcp"):
    """Its process's id is in the folder's scheduler.pid."""
    port = free_port()
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    own = ["--port", port, "--protocol", protocol, "--pid-file", folder / "scheduler.pid"]
    with background("dask", "scheduler", *own, *local, log=folder / "scheduler.log"):
        wait_until(lambda: "Scheduler at" in (folder / "scheduler.log").read_text(), "Dask")
        yield f"{protocol}://127.0.0.1:{port}"


@contextmanager
def dask_worker(address, log, **environment):
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    arguments = ["worker", address, "--nthreads", 1, "--no-nanny", *local]
    with background("dask", *arguments, log=log, **environment) as process:
        wait_until(lambda: "Registered to" in log.read_text(), "a Dask worker")
        yield process
