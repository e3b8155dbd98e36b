"""A separate scheduler, worker processes and an S3 server."""

import json
import os
import signal
from contextlib import ExitStack
from pathlib import Path

import fsspec
import httpx
import pytest
import servers
import yaml
from deltalake import write_deltalake
from distributed import Client, WorkerPlugin
from prefect.blocks.system import Secret
from support import (
    QUICK,
    ROLES,
    assert_matches,
    assert_same,
    cli,
    cli_json,
    error_line,
    flags,
    table,
)

import nos_dask as nos
from nos_dask.pipeline import environment

pytestmark = pytest.mark.slow
FRAME = table(40_000)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    with servers.s3_server(folder) as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", url)
        FRAME.to_parquet(folder / "t.parquet", row_group_size=4_000)
        fsspec.filesystem("s3").put(str(folder / "t.parquet"), "bucket/parquet/t.parquet")
        nos.convert("s3://bucket/parquet", "s3://bucket/t.zarr")
        yield url


@pytest.fixture(scope="module")
def scheduler(s3, tmp_path_factory):
    with servers.dask_scheduler(tmp_path_factory.mktemp("dask")) as address:
        yield address


@pytest.fixture
def workers(scheduler, tmp_path):
    with ExitStack() as stack:
        logs = (tmp_path / f"worker-{i}.log" for i in range(2))
        yield [stack.enter_context(servers.dask_worker(scheduler, log)) for log in logs]


@pytest.fixture(scope="module")
def expected():
    return nos.fit(FRAME, **QUICK)


def test_two_workers_on_s3_give_the_local_result(
    scheduler, workers, expected, on_server, batches_read
):
    for data in ("s3://bucket/parquet", "s3://bucket/t.zarr", FRAME):
        assert_same(nos.fit(data, **QUICK, scheduler=scheduler), expected)
    stored = ["--cache", "s3://bucket/cache", "--out", "s3://bucket/runs/{time}"]
    for address in (scheduler, "tcp://127.0.0.1:1"):  # the second run is all cached
        printed = cli_json(
            "run", "s3://bucket/t.zarr", *flags(QUICK), "--scheduler", address, *stored
        )
        assert_matches(printed, expected)
    record = f"s3://{fsspec.filesystem('s3').ls('bucket/runs', refresh=True)[0]}"
    assert nos.verify(record, "s3://bucket/t.zarr", scheduler=scheduler)[-1] == "The replay agrees."
    with pytest.raises(nos.OptionError, match="already exists"):
        expected.save(record)
    with Client(scheduler) as client:
        defaults = nos.fit(FRAME, **ROLES, seed=1)
        assert not batches_read  # every read, and with it every fit, ran on the workers
        loaded = client.run(lambda: {"prefect", "xgboost"} & set(__import__("sys").modules))
        assert all(names == {"xgboost"} for names in loaded.values())
    assert_same(defaults, nos.fit(FRAME, **ROLES, seed=1))


def test_a_delta_table_on_s3_is_cached_by_its_version(s3, expected, on_server, batches_read):
    def run():
        fsspec.filesystem("s3").put("delta/", "bucket/delta", recursive=True)
        return cli_json("run", "s3://bucket/delta", *flags(QUICK))

    write_deltalake("delta", FRAME)
    assert_matches(run(), expected)
    batches_read.clear()
    assert_matches(run(), expected)
    assert not batches_read
    write_deltalake("delta", FRAME[:1_000], mode="append")
    assert run()["n"] == len(FRAME) + 1_000


def test_a_worker_killed_in_mid_pass(scheduler, workers, expected, monkeypatch):
    class DieWhileScoring(WorkerPlugin):
        def __init__(self, victim):
            self.victim, self.fitted = victim, False

        def transition(self, key, start, finish, **_):
            self.fitted |= str(key).startswith("train")
            scoring = self.fitted and finish == "memory" and "reduce" in str(key)
            if scoring and os.getpid() == self.victim:
                os.kill(self.victim, signal.SIGKILL)

    monkeypatch.setattr("nos_dask.data.source._BLOCK_ROWS", 4_000)
    with Client(scheduler, set_as_default=False) as client:
        client.register_plugin(DieWhileScoring(workers[0].pid), name="die")
        result = nos.fit("s3://bucket/parquet", **QUICK, scheduler=scheduler)
        client.unregister_worker_plugin("die")
    assert workers[0].wait(5) == -signal.SIGKILL
    assert_same(result, expected)


def test_other_versions_on_a_worker_are_refused(scheduler, workers, monkeypatch):
    monkeypatch.setitem(environment.versions(), "xgboost", "0.1")
    with pytest.raises(nos.ClusterError, match=r"has xgboost .* and this process has 0\.1"):
        nos.fit(FRAME, **QUICK, scheduler=scheduler)


def test_no_scheduler_and_no_workers_are_clear_errors(scheduler):
    FRAME.to_parquet("t.parquet")
    closed = f"tcp://127.0.0.1:{servers.free_port()}"
    for address, message in (
        (closed, "cannot reach the Dask scheduler"),
        (scheduler, "no workers for 2 s"),
    ):
        outcome = cli(
            "run", "t.parquet", *flags(QUICK), "--scheduler", address, "--timeout", 2, "--direct"
        )
        assert outcome.exit_code == 1
        assert message in outcome.stderr.splitlines()[-1]


def test_missing_credentials_are_named(s3):
    FRAME.to_parquet("t.parquet")
    keyless = {k: v for k, v in os.environ.items() if "ACCESS_KEY" not in k} | {"HOME": os.getcwd()}
    for arguments in (
        ["run", "s3://bucket/parquet", *flags(QUICK)],
        ["run", "t.parquet", *flags(QUICK), "--out", "s3://bucket/new"],
        ["cache", "--cache", "s3://bucket/cache"],
        ["verify", "s3://bucket/record"],
    ):
        outcome = servers.run("nos-dask", *arguments, env=keyless)
        assert "no S3 credentials were found" in error_line(outcome)
        assert "..." not in outcome.stderr


def test_a_missing_bucket_is_refused_before_the_run(s3, batches_read):
    FRAME.to_parquet("t.parquet")
    outcome = cli("run", "t.parquet", *flags(QUICK), "--direct", "--out", "s3://absent/run")
    assert "cannot write s3://absent/run: The specified bucket does not" in error_line(outcome)
    assert not batches_read


def test_credentials_reach_no_log_parameter_cache_or_record(s3, expected, on_server):
    secret = "hunter2hunter2"
    Secret(value=secret).save("s3-secret", overwrite=True)
    storage = {"key": "id", "secret": "${secret:s3-secret}"}
    entry = {"location": "s3://bucket/t.zarr", "storage_options": storage}
    Path("data_catalog.yaml").write_text(yaml.safe_dump({"datasets": {"private": entry}}))
    seen = []
    for data, code in (
        ("private", 0),
        (f"s3://id:{secret}@bucket/parquet", 0),
        (f"s3://id:{secret}@bucket/no", 1),
    ):
        outcome = servers.run("nos-dask", "run", data, *flags(QUICK))
        assert outcome.returncode == code, outcome.stderr
        seen += [outcome.stdout, outcome.stderr]
    for kind in ("flow_runs", "task_runs", "logs", "artifacts"):
        seen.append(
            json.dumps(httpx.post(f"{on_server}/{kind}/filter", json={}).raise_for_status().json())
        )
    files = [
        path for folder in ("home", "runs") for path in Path(folder).rglob("*") if path.is_file()
    ]
    seen += [f"{path}{path.read_bytes()}" for path in files]
    assert "s3://bucket/parquet" in "".join(seen)
    assert secret not in "".join(seen)
    for record in Path("runs").iterdir():
        assert_same(nos.load(record), expected)
