import os
import shutil
import subprocess
import tempfile

import pytest
from hypothesis import settings

# Before anything imports Prefect, and inherited by every process that a test starts.
for name in [name for name in os.environ if name.startswith(("PREFECT_", "NOS_DASK_", "AWS_"))]:
    del os.environ[name]
_HOME = tempfile.TemporaryDirectory(prefix="nos-dask-tests-")
os.environ |= {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_HOME": f"{_HOME.name}/prefect",
    "NOS_DASK_HOME": f"{_HOME.name}/nos_dask",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "test-key-id",
    "AWS_SECRET_ACCESS_KEY": "test-secret-value",
    "AWS_DEFAULT_REGION": "us-east-1",
}
settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def prefect_url(tmp_path_factory):
    from servers import prefect_server

    with prefect_server(tmp_path_factory.mktemp("prefect")) as url:
        yield url


@pytest.fixture
def on_server(prefect_url, monkeypatch, tmp_path):
    """Flows, here and in child processes, use the running server and a cache of their own."""
    from prefect.settings import PREFECT_API_URL, temporary_settings

    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
    monkeypatch.setenv("NOS_DASK_HOME", str(tmp_path / "home"))
    with temporary_settings({PREFECT_API_URL: prefect_url}):
        yield prefect_url


@pytest.fixture
def with_mounts():
    """Runs a command with mounts of its own. Unlike modes, they also bind root."""

    def run(mounts, line, **keywords):
        private = ["unshare", "-rm", "sh", "-c", f'{mounts} && exec "$@"', "-"]
        if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
            pytest.skip("this system cannot make private mounts")
        return subprocess.run(
            [*private, *line], capture_output=True, text=True, timeout=400, **keywords
        )

    return run


@pytest.fixture
def web():
    from servers import http_server

    with http_server() as server:
        yield server


@pytest.fixture
def batches_read(monkeypatch):
    """The row count of every batch that any pass reads."""
    from nos_dask.data import streams

    seen, stream = [], streams.stream

    def counted(*arguments):
        for batch in stream(*arguments):
            seen.append(len(batch.rows))
            yield batch

    monkeypatch.setattr(streams, "stream", counted)
    return seen
