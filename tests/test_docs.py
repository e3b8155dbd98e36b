"""The docs' examples run, their links resolve, and they name every option."""

import os
import re
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest
import servers
from reading import frame, read, save
from support import ROOT

from nos_dask import registry, spec
from nos_dask.data.catalog import read_catalog

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNABLE = ("python", "sh", "yaml")
RELEASES = {"0.2.0": "2aaff27"}


def blocks_of(text):
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def examples_of(text):
    """`console` blocks need servers or hours; the deployment and cluster tests cover the first."""
    return [(language, code) for language, code in blocks_of(text) if language in RUNNABLE]


def run(examples):
    names, path = {}, f"{servers.BIN}{os.pathsep}{os.environ['PATH']}"
    for language, code in examples:
        if language == "python":
            exec(code, names)
        elif language == "sh" and "venv" not in code:  # .ci/run runs the install command
            subprocess.run(["bash", "-ec", code], check=True, env=os.environ | {"PATH": path})
        elif language == "yaml":
            Path("example.yaml").write_text(code)
            assert len(read_catalog("example.yaml")) > 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples_of(page.read_text())], ids=lambda page: page.name
)
def test_examples(page, request):
    if "from prefect import" in page.read_text():  # the other pages must do without a server
        request.getfixturevalue("on_server")
    run(examples_of(page.read_text()))


def git(*arguments):
    return subprocess.check_output(["git", "-C", ROOT, *arguments], encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES)
def test_a_releases_examples_still_run(release, subtests, tmp_path_factory, monkeypatch):
    """`test_examples` runs the pages whose examples are as they were."""
    commit = RELEASES[release]
    try:
        files = git("ls-tree", "--name-only", commit, "README.md", "docs/").splitlines()
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"this copy lacks the history of {release}")
    current = [examples_of(page.read_text()) for page in PAGES]
    pages = {f: examples_of(git("show", f"{commit}:{f}")) for f in files if f.endswith(".md")}
    assert any(pages.values())
    for name, examples in pages.items():
        if examples and examples not in current:
            with subtests.test(name):
                monkeypatch.chdir(tmp_path_factory.mktemp("page"))
                run(examples)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_escapes_by_its_language(page):
    assert {language for language, _ in blocks_of(page.read_text())} <= {
        *RUNNABLE,
        "console",
        "text",
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_a_source_takes_one_file_and_one_line(monkeypatch):
    text = (ROOT / "CONTRIBUTING.md").read_text()
    (code,) = (code for _, code in blocks_of(text) if "class OrcTable" in code)
    exec(code, vars(module := ModuleType("nos_dask.data.sources.orc")))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    line = re.search(r"Its line is `(.*)`", text)[1]
    monkeypatch.setattr(registry, "SOURCES", registry.SOURCES | eval(f"{{{line}}}", vars(registry)))
    table = frame(x=["a", "b"])
    save(table, "t/key=1/part.orc")
    assert read("t/key=1/part.orc") == table.to_dict("list")
    assert read("t") == table.assign(key=1).to_dict("list")


def test_every_option_is_documented():
    text = (ROOT / "docs" / "options.md").read_text()
    for kind in (spec.Analysis, spec.Execution, spec.Outputs, spec.Caching):
        assert [name for name in kind.model_fields if f"| `{name}` |" not in text] == []
