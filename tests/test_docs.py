"""The docs' examples run, their links resolve, and they name every option."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import servers
from support import ROOT

from nos_dask import spec
from nos_dask.data.catalog import read_catalog

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = [page for page in PAGES if re.search(r"```(python|sh|yaml)", page.read_text())]


@pytest.mark.slow
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples(page):
    """`console` blocks need servers or hours; the deployment and cluster tests cover the first."""
    names, path = {}, f"{servers.BIN}{os.pathsep}{os.environ['PATH']}"
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    for language, code in blocks:
        assert language in ("python", "sh", "yaml", "console", "text")
        if language == "python":
            exec(code, names)
        elif language == "sh" and "venv" not in code:  # .ci/run runs the install command
            subprocess.run(["bash", "-ec", code], check=True, env=os.environ | {"PATH": path})
        elif language == "yaml":
            Path("example.yaml").write_text(code)
            assert len(read_catalog("example.yaml")) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_option_is_documented():
    text = (ROOT / "docs" / "options.md").read_text()
    for kind in (spec.Analysis, spec.Execution, spec.Outputs, spec.Caching):
        assert [name for name in kind.model_fields if f"| `{name}` |" not in text] == []
