"""What is built from the project, and that it works away from the checkout."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import servers
from support import ROOT, assert_same

import nos_dask as nos
from nos_dask.data.catalog import read_catalog

in_a_checkout = pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")


def git(*arguments):
    return subprocess.check_output(["git", "-C", ROOT, *arguments], text=True).splitlines()


@pytest.fixture
def clone(tmp_path):
    """As git makes it on Windows, where a symlink becomes a text file."""
    git("clone", "--quiet", "--config", "core.symlinks=false", ".", tmp_path / "clone")
    return tmp_path / "clone"


@in_a_checkout
def test_no_symlink_is_committed():
    assert [line for line in git("ls-files", "--stage") if line.startswith("120000")] == []


def test_the_projects_catalog_agrees_with_the_built_in_one():
    assert read_catalog(ROOT / "data_catalog.yaml")["demo"] == read_catalog()["demo"]


@pytest.mark.slow
@in_a_checkout
def test_the_sdist_holds_the_project_and_its_wheel_every_module(clone):
    tracked = set(git("ls-tree", "-r", "--name-only", "HEAD"))
    subprocess.run([sys.executable, "-m", "build", "--outdir", ".", clone], check=True)
    with tarfile.open(*Path().glob("*.tar.gz")) as sdist:
        assert tracked - {name.partition("/")[2] for name in sdist.getnames()} == set()
    with zipfile.ZipFile(*Path().glob("*.whl")) as wheel:
        installed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    flows = {f"nos_dask/{name}" for name in tracked if name.startswith("flows/")}
    assert installed == flows | {name for name in tracked if name.startswith("nos_dask/")}


@pytest.mark.slow
@in_a_checkout
@pytest.mark.parametrize("route", ["clone", "editable", "git"])
def test_an_install_runs_the_demo(route, clone, tmp_path):
    source = {"clone": [clone], "editable": ["-e", clone], "git": [f"git+{clone.as_uri()}"]}[route]
    # An environment of its own, which borrows this one's libraries but not its nos_dask.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    python = tmp_path / "env/bin/python"
    pip = [sys.executable, "-m", "pip", "--quiet", "--python", python]
    subprocess.run([*pip, "install", "--no-deps", *source], check=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(str(Path(pytest.__file__).parent.parent))
    folder = clone if route == "clone" else tmp_path  # the README runs it in the clone
    line = [tmp_path / "env/bin/nos-dask", "run", "demo"]
    outcome = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr
    (record,) = (folder / "runs").iterdir()
    assert_same(nos.load(record), nos.fit("demo"))
    asked = [python, "-c", "import nos_dask.flows as f; print(f.__file__); import flows"]
    outcome = subprocess.run(asked, capture_output=True, text=True)
    assert outcome.stdout.startswith(str(clone if route == "editable" else packages))
    assert "No module named 'flows'" in outcome.stderr


@pytest.mark.slow
@in_a_checkout
def test_the_linters_reach_the_flows(clone):
    if not shutil.which("mypy", path=servers.BIN):
        pytest.skip("the lint extra is not installed")
    (clone / "flows/wrong.py").write_text(
        "from nos_dask import cli\nfrom nos_dask.flows.tasks import RETRY_SECONDS\n\n"
        "wrong: str = RETRY_SECONDS\nprint(cli)\n"
    )
    own = {"PATH": f"{servers.BIN}{os.pathsep}{os.environ['PATH']}"}
    own["MYPY_CACHE_DIR"] = str(ROOT / ".mypy_cache")
    outcome = subprocess.run(
        clone / ".ci/lint", env=os.environ | own, capture_output=True, text=True
    )
    assert outcome.returncode == 1
    assert "flows/wrong.py:4: error: Incompatible types" in outcome.stdout
    assert "nos_dask.flows.wrong -> nos_dask.cli" in outcome.stdout
