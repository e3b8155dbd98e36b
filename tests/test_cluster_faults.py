"""Clusters that start empty, need TLS, or fail under a run."""

import json
import os
import signal
from contextlib import contextmanager

import dask
import pytest
import servers
from distributed import Client, LocalCluster, SchedulerPlugin, Security, WorkerPlugin
from support import QUICK, assert_matches, assert_same, cli, error_line, flags, table

import nos_dask as nos
from nos_dask.pipeline.engine import Engine
from nos_dask.spec import Execution

pytestmark = pytest.mark.slow
FRAME = table()


@contextmanager
def one_worker(folder, protocol="tcp"):
    with (
        servers.dask_scheduler(folder, protocol) as address,
        servers.dask_worker(address, folder / "worker.log"),
    ):
        yield address


def test_a_tasks_own_error_is_raised_as_it_is(tmp_path):
    def fail(kind):
        raise kind("from the task")

    with one_worker(tmp_path) as address, Engine(Execution(scheduler=address)) as engine:
        for kind in (TimeoutError, ConnectionError, ValueError):
            with pytest.raises(kind, match="from the task"):
                engine.compute([dask.delayed(fail)(kind)])


def test_an_adaptive_cluster_starts_from_no_workers():
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=0, **local) as cluster:
        cluster.adapt(minimum=0, maximum=1, interval="100ms")
        result = nos.fit(FRAME, **QUICK, scheduler=cluster.scheduler_address, timeout=120)
    assert_same(result, nos.fit(FRAME, **QUICK))


def test_a_worker_that_joins_late_is_checked_too(tmp_path):
    (other := tmp_path / "other/xgboost-0.1.dist-info").mkdir(parents=True)
    (other / "METADATA").write_text("Name: xgboost\nVersion: 0.1\n")
    with one_worker(tmp_path) as address, Engine(Execution(scheduler=address)) as engine:
        assert engine.compute([dask.delayed(abs)(-1)]) == [1]
        with (
            servers.dask_worker(address, tmp_path / "late.log", PYTHONPATH=str(other.parent)),
            pytest.raises(nos.ClusterError, match=r"has xgboost 0\.1"),
        ):
            engine.compute([dask.delayed(abs)(-2)])


@pytest.mark.parametrize(
    ("arguments", "task", "stop"),
    [
        (["run", "t.parquet", *flags(QUICK)], "reduce", signal.SIGKILL),
        (["run", "t.parquet", *flags(QUICK)], "reduce", signal.SIGSTOP),
        (["study", "scan", "--n", 2_000, "--q", 10], "replicate", signal.SIGKILL),
    ],
    ids=["killed", "frozen", "killed in a study"],
)
def test_a_lost_scheduler_is_one_line(arguments, task, stop, tmp_path):
    class StopAtTask(SchedulerPlugin):
        def transition(self, key, start, finish, *_, **__):
            if finish == "processing" and task in str(key):
                os.kill(os.getpid(), stop)

    FRAME.to_parquet("t.parquet")
    with one_worker(tmp_path) as address:
        with Client(address, set_as_default=False) as client:
            client.register_plugin(StopAtTask())
        there = ["--scheduler", address, "--timeout", 10, "--direct"]
        outcome = servers.run("nos-dask", *arguments, *there)
    assert error_line(outcome) == f"lost the connection to the Dask scheduler at {address}"


def test_a_study_that_loses_every_worker_ends(tmp_path):
    class DieAtWork(WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing" and str(key).startswith("replicate"):
                os.kill(os.getpid(), signal.SIGKILL)

    with one_worker(tmp_path) as address:
        with Client(address, set_as_default=False) as client:
            client.register_plugin(DieAtWork())
        there = ["--scheduler", address, "--timeout", 10, "--direct"]
        outcome = servers.run("nos-dask", "study", "scan", "--n", 2_000, "--q", 10, *there)
    assert error_line(outcome) == "the Dask cluster had no workers for 10 s"


def test_tls(tmp_path, monkeypatch):
    def run(address, **environment):
        there = ["--scheduler", address, "--timeout", 10, "--direct", "--json"]
        line = ["run", "t.parquet", *flags(QUICK), *there]
        return servers.run("nos-dask", *line, env=before | environment)

    def configured(name):
        made = Security.temporary()
        (tmp_path / name).write_text(made.tls_client_key + made.tls_ca_file)
        keys = ("CA_FILE", "CLIENT__CERT", "SCHEDULER__CERT", "WORKER__CERT")
        return {f"DASK_DISTRIBUTED__COMM__TLS__{key}": str(tmp_path / name) for key in keys}

    FRAME.to_parquet("t.parquet")
    before, ours = dict(os.environ), configured("ours.pem")
    for name, value in ours.items():
        monkeypatch.setenv(name, value)
    with one_worker(tmp_path, "tls") as address:
        assert_matches(json.loads(run(address, **ours).stdout), nos.fit(FRAME, **QUICK))
        assert "TLS needs certificates" in error_line(run(address))
        assert "certificate verify failed" in error_line(run(address, **configured("other.pem")))
        absent = dict.fromkeys(ours, "absent.pem")
        assert "cannot load the certificates" in error_line(run(address, **absent))


@pytest.mark.parametrize(
    ("address", "cause"),
    [("htp://127.0.0.1:1", "unknown address scheme"), ("127.0.0.1", "missing port number")],
)
def test_a_malformed_address_is_named(address, cause):
    FRAME.to_parquet("t.parquet")
    outcome = cli("run", "t.parquet", *flags(QUICK), "--scheduler", address, "--direct")
    assert cause in error_line(outcome)
