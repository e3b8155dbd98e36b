"""What a run leaves on disk, who can read it, and disks that cannot be written."""

import os
import stat
import subprocess
from pathlib import Path

import pytest
import servers
from support import QUICK, assert_same, cli, error_line, flags, table

import nos_dask as nos
from nos_dask.pipeline.cache import StageCache, spool_folder

RUN = ["run", "t.parquet", *flags(QUICK), "--direct"]


@pytest.fixture(autouse=True)
def data_and_an_open_umask(in_an_empty_folder):
    table(3_000).to_parquet("t.parquet")
    before = os.umask(0o022)
    yield
    os.umask(before)


def modes(folder):
    return {stat.S_IMODE(path.stat().st_mode) for path in (Path(folder), *Path(folder).rglob("*"))}


def test_records_and_comparisons_are_private_and_tables_are_not():
    nos.fit("t.parquet", **QUICK).save("run", probabilities=True)
    nos.compare("t.parquet", **QUICK, seeds=[1, 2]).save("compared")
    assert modes("run") == modes("compared") == {0o700, 0o600}
    nos.convert("t.parquet", "t.zarr")
    nos.simulate("simulated", n=2_000, q=10)
    assert modes("t.zarr") == modes("simulated") == {0o755, 0o644}


def test_the_cache_is_private_even_in_an_open_folder(monkeypatch):
    os.mkdir("open")
    monkeypatch.setenv("NOS_DASK_HOME", "open")
    for cache in (StageCache(None), StageCache("open")):
        cache.put("key", "raw rows")
    spool_folder()
    assert set().union(*map(modes, Path("open").iterdir())) == {0o700, 0o600}


@pytest.mark.parametrize(
    "arguments",
    [
        [*RUN, "--out"],
        ["compare", *RUN[1:], "--out"],
        ["study", "scan", "--n", 2_000, "--q", 10, "--replications", 2, "--direct", "--out"],
        ["convert", "absent.csv"],
    ],
    ids=lambda arguments: arguments[0],
)
@pytest.mark.parametrize(
    ("out", "cause"), [("t.parquet/a/b", "Not a directory"), ("n" * 300, "File name too long")]
)
def test_an_unwritable_out_is_refused_before_any_work(arguments, out, cause):
    outcome = cli(*arguments, out)
    assert outcome.stderr == f"error: cannot write {os.path.abspath(out)}: {cause}\n"
    assert os.listdir() == ["t.parquet"]


def test_out_may_link_to_an_empty_folder():
    os.mkdir("elsewhere")
    os.symlink("elsewhere", "link")
    assert cli(*RUN, "--out", "link").exit_code == 0
    assert nos.load("elsewhere").n == 3_000


def test_a_broken_link_among_the_data_is_named():
    nos.convert("t.parquet", "folder")
    os.symlink("gone", "folder/part-1.parquet")
    with pytest.raises(nos.DataError, match=r"folder/part-1\.parquet does not exist"):
        nos.fit("folder", **QUICK)


@pytest.mark.parametrize("arguments", [["run", "demo", "--direct"], RUN[:-1], ["cache"]])
def test_an_unusable_home_is_named(arguments, monkeypatch):
    monkeypatch.setenv("NOS_DASK_HOME", "t.parquet/home")
    assert "Not a directory; set NOS_DASK_HOME" in error_line(cli(*arguments))


@pytest.mark.slow
def test_a_failed_write_of_a_report():
    nos.fit("t.parquet", **QUICK).save("run")
    outcome = cli("report", "run", "--out", "/dev/full")
    assert error_line(outcome) == "cannot write /dev/full: No space left on device"
    redirected = [
        "sh",
        "-c",
        '"$@" > /dev/full',
        "-",
        *servers.command("nos-dask", "report", "run"),
    ]
    outcome = subprocess.run(redirected, capture_output=True, text=True)
    assert error_line(outcome) == "No space left on device"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "out", "cause"),
    [("ro", "disk/run", "Read-only file system"), ("rw", "disk", "is a mount point")],
)
def test_a_mount_that_cannot_take_the_record_is_refused_at_once(options, out, cause, with_mounts):
    os.mkdir("disk")
    line = servers.command("nos-dask", *RUN, "--out", out)
    outcome = with_mounts(f"mount -t tmpfs -o {options} none disk", line)
    assert cause in error_line(outcome)
    assert "..." not in outcome.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("home", "cause"), [("ro", "Read-only"), ("size=4k", "disk")])
def test_a_read_only_install(home, cause, with_mounts):
    """Numba can then keep its kernels nowhere, and Prefect has no home."""
    os.mkdir("user")
    package = Path(nos.__file__).parent
    mounts = f"mount --bind -o ro '{package}' '{package}' && mount -t tmpfs -o {home} none user"
    user = {"HOME": os.path.abspath("user"), "PATH": os.environ["PATH"], "DO_NOT_TRACK": "1"}
    # These choose the BLAS kernel, and so how the refit's sums are rounded.
    user |= {name: own for name, own in os.environ.items() if name.startswith("OPENBLAS")}
    line = servers.command("nos-dask", *RUN[:-1], "--out", "run")
    refusal = error_line(with_mounts(mounts, line, env=user))
    assert "NOS_DASK_HOME" in refusal
    assert cause in refusal
    outcome = with_mounts(mounts, line, env=user | {"NOS_DASK_HOME": "home"})
    assert all(own.startswith("... ") for own in outcome.stderr.splitlines()), outcome.stderr
    assert_same(nos.load("run"), nos.fit("t.parquet", **QUICK))
