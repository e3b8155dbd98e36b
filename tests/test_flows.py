"""The flows against a running Prefect server: caching, retries, faults and secrets."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import fsspec
import httpx
import numpy as np
import pytest
import servers
import zarr
from fsspec.implementations.dirfs import DirFileSystem
from support import QUICK, ROLES, assert_matches, cli, cli_json, error_line, flags, table

import nos_dask as nos
from nos_dask.data import streams
from nos_dask.flows import definitions, tasks
from nos_dask.pipeline import cache
from nos_dask.pipeline.stages import probabilities

pytestmark = pytest.mark.usefixtures("on_server")
STAGES = ["load", "draw pilot", "fit nuisances", "compute probabilities", "sample", "solve"]


@pytest.fixture(autouse=True)
def expected(in_an_empty_folder):
    table().to_parquet("t.parquet", compression=None, use_dictionary=False, write_statistics=False)
    return nos.fit("t.parquet", **QUICK)


def flow(data="t.parquet", **changes):
    outcome = definitions.analysis(data=data, **QUICK | changes)
    outcome["computed"] = [s for s, state in outcome["stages"] if s in STAGES and state != "Cached"]
    return outcome


def test_the_flow_matches_python_and_leaves_a_record_and_artifacts(expected, on_server):
    assert_matches(cli_json("run", "t.parquet", *flags(QUICK), "--out", "run"), expected)
    assert nos.load("run").sample["draws"].equals(expected.sample["draws"])
    latest = httpx.get(f"{on_server}/artifacts/summary/latest").json()
    assert f"{expected.coef['d1']:.6g}" in latest["data"]
    assert httpx.get(f"{on_server}/artifacts/effects/latest").json()["type"] == "image"


def test_average_effects_on_several_outcomes_are_cached_and_recorded():
    frame = table(2_000).assign(arm=lambda t: np.digitize(t.d1, [-0.5, 0.5]), count=2)
    frame.to_parquet("arms.parquet")
    options = {"y": ["y", "d2"], "d": "arm", "x": "x[01]", "estimand": "ate", "reference": "1"}
    options |= {"along": "x0", "frequency": "count", "seed": 0}
    first, again = (definitions.analysis(data="arms.parquet", **options) for _ in range(2))
    assert first["json"] == again["json"] == nos.fit(frame, **options).to_dict()
    assert {state for stage, state in again["stages"] if stage in STAGES} == {"Cached"}
    assert nos.load(again["where"])["d2"].curve.index.names == ["treatment", "x0"]


def test_each_change_recomputes_exactly_what_depends_on_it(batches_read, monkeypatch):
    first = flow()
    assert first["computed"] == STAGES
    batches_read.clear()
    again = flow(threads=1)
    assert (again["computed"], batches_read, again["json"]) == ([], [], first["json"])
    assert again["where"] != first["where"]
    assert flow(r=900)["computed"] == flow(criterion="L")["computed"] == STAGES[3:]
    assert flow(learner="lasso")["computed"] == STAGES[2:]
    assert flow(seed=4)["computed"] == STAGES[1:]
    assert flow(x=["x0", "x1"])["computed"] == flow(refresh=True)["computed"] == STAGES
    monkeypatch.setattr(cache, "software", lambda: {"source": "edited"})
    assert flow()["computed"] == STAGES


def test_a_new_r_reuses_a_default_pilot_and_an_omitted_seed():
    table(60_000).to_parquet("big.parquet")
    first = flow("big.parquet", method="optimal", r0=None, r=None, seed=None)
    second = flow("big.parquet", r0=None, r=3_000, seed=None)
    assert second["computed"] == STAGES[3:]
    assert second["json"]["seed"] == first["json"]["seed"]


@pytest.mark.parametrize("data", ["t.parquet", "t.zarr"])
def test_overwriting_the_data_in_place_flips_the_estimate(data):
    frame = table()
    matrix = zarr.create_array(
        "t.zarr", data=frame.to_numpy(), compressors=None, attributes={"columns": list(frame)}
    )
    before, status = flow(data)["json"], os.stat("t.parquet")
    frame["y"] *= -1
    matrix[:] = frame.to_numpy()
    frame.to_parquet("t.parquet", compression=None, use_dictionary=False, write_statistics=False)
    os.utime("t.parquet", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert os.path.getsize("t.parquet") == status.st_size
    assert flow(data)["json"]["coef"] == pytest.approx({k: -v for k, v in before["coef"].items()})


def test_data_that_change_between_the_reads_are_an_error(monkeypatch):
    draw = probabilities.Draw

    def meddling(*arguments):
        table(seed=1).to_parquet("t.parquet")
        return draw(*arguments)

    monkeypatch.setattr(probabilities, "Draw", meddling)
    with pytest.raises(nos.DataError, match="changed while it was being read"):
        flow()
    assert not os.path.exists("runs")


def test_damaged_and_deleted_entries_are_recomputed(expected):
    table().to_csv("t.csv", index=False)
    flow("t.csv")
    entries = sorted(Path("home/stages").iterdir())
    entries[0].unlink()
    entries[1].write_bytes(b"")
    for entry in entries[2:]:
        entry.write_bytes(entry.read_bytes()[:-9])
    outcome = flow("t.csv")
    assert outcome["computed"] == STAGES
    assert_matches(outcome["json"], expected)
    shutil.rmtree("home/csv")
    assert flow("t.csv", r=900)["computed"] == ["load", *STAGES[3:]]


def test_pruning_deletes_old_entries_and_nothing_else():
    flow()
    Path("home/stages/mine.txt").write_text("keep")
    assert "Deleted 0" in cli("cache", "--prune", "--older-than", 1).stdout
    assert "Deleted 6" in cli("cache", "--prune").stdout
    assert os.listdir("home/stages") == ["mine.txt"]


class Flaky(DirFileSystem):
    """The working folder, with reads that fail while `failures` lasts."""

    protocol, cachable, failures = "flaky", False, iter(())

    def __init__(self, **options):
        super().__init__(os.getcwd(), fsspec.filesystem("file"))

    def open(self, *arguments, cache_type=None, **options):
        if next(self.failures, False):
            raise OSError(errno.EIO, "the line dropped")
        return super().open(*arguments, **options)


@pytest.fixture
def flaky(monkeypatch):
    fsspec.register_implementation("flaky", Flaky, clobber=True)
    monkeypatch.setattr(streams, "_RETRY_SECONDS", (0, 0))
    for own in (tasks.load, tasks.draw_pilot, tasks.draw_sample):
        monkeypatch.setattr(own, "retry_delay_seconds", [0.01])
    return lambda failures: monkeypatch.setattr(Flaky, "failures", iter(failures))


def test_passing_read_errors_are_retried(flaky, expected):
    flaky([True, False, False, *[True] * 4, False, True])  # in the load, the pilot and the pass
    assert_matches(flow("flaky://t.parquet")["json"], expected)
    assert next(Flaky.failures, None) is None


def test_lasting_read_errors_end_the_run(flaky):
    flaky([True] * 100)
    with pytest.raises(nos.StorageError, match="the line dropped"):
        flow("flaky://t.parquet")
    assert len(list(Flaky.failures)) == 96


def test_bad_input_is_not_retried(batches_read):
    table().assign(y=np.inf).to_parquet("t.parquet")
    batches_read.clear()
    outcome = cli("run", "t.parquet", *flags(QUICK))
    assert outcome.exit_code == 1
    assert outcome.stderr.splitlines()[-1].startswith("error: column 'y' holds an infinite value")
    assert "Traceback" not in outcome.stderr
    assert batches_read == [8_000]


def test_the_other_flows(expected):
    assert definitions.convert(data="t.parquet", out="t.zarr")["where"].endswith("t.zarr")
    options = ROLES | {"r0": 500, "r": 800, "learner": "gbm"}
    rows = definitions.compare(data="t.zarr", seeds=[3, 4], **options)["json"]
    assert [row["coef"] for row in rows if row["seed"] == 3] == pytest.approx(list(expected.coef))
    found = definitions.study(
        name="table-1", replications=2, n=3_000, q=10, learners="oracle", threads=1
    )
    assert "oracle" in found["text"]


def test_the_run_form_is_flat_typed_and_described():
    for name in ("analysis", "compare", "study", "convert"):
        schema = getattr(definitions, name).parameters
        assert not schema.definitions
        assert all(field.get("description") for field in schema.properties.values())
    schema = definitions.analysis.parameters
    assert schema.required == ["data"]
    assert {"type": "integer"} in schema.properties["r"]["anyOf"]


KILLED_IN = """
import os, signal, sys
from nos_dask.cli import main
from nos_dask.pipeline.runner import Runner
from fsspec.implementations.local import LocalFileSystem

stage, call, write = sys.argv.pop(1), Runner._compute, LocalFileSystem.pipe_file
def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)
def run(self, own, arguments):
    value = call(self, own, arguments)
    return die() if own.name == stage else value
def write_part(self, path, data):
    write(self, path, data) if stage != "halfway" or "evidence" not in path else die()
Runner._compute, LocalFileSystem.pipe_file = run, write_part
main()
"""


@pytest.mark.slow
@pytest.mark.parametrize("stage", [*STAGES, "halfway"])
def test_a_killed_driver_resumes_from_its_last_finished_stage(stage, expected):
    line = [
        sys.executable,
        "-c",
        KILLED_IN,
        stage,
        "run",
        "t.parquet",
        *flags(QUICK),
        "--out",
        "run",
    ]
    assert subprocess.run(line, capture_output=True).returncode == -signal.SIGKILL
    assert not os.path.exists("run")
    outcome = flow(out="run")
    assert outcome["computed"] == (STAGES[STAGES.index(stage) :] if stage in STAGES else [])
    assert_matches(outcome["json"], expected)


@pytest.mark.slow
def test_two_identical_runs_at_once(expected):
    line = servers.command("nos-dask", "run", "t.parquet", *flags(QUICK))
    assert [p.wait() for p in [subprocess.Popen(line), subprocess.Popen(line)]] == [0, 0]
    first, second = Path("runs").iterdir()
    for record in (first, second):
        assert_matches(nos.load(record).to_dict(), expected)


@pytest.mark.slow
@pytest.mark.parametrize("option", ["--out", "--cache"])
def test_a_full_disk_is_a_clear_error(option, with_mounts):
    os.mkdir("small")
    line = servers.command("nos-dask", "run", "t.parquet", *flags(QUICK), option, "small/run")
    outcome = with_mounts("mount -t tmpfs -o size=16k none small", line)
    assert error_line(outcome).endswith("No space left on device")
