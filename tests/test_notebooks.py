"""What notebooks and editors see, asked of IPython, Jedi and mypy themselves."""

import base64
import inspect
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from support import ROLES, ROOT, table

import nos_dask as nos
from nos_dask.spec import Analysis, Execution

OPTIONS = ROLES | {"learner": "lasso", "r0": 500, "seed": 1}
KEYWORDS = {*Analysis.model_fields, *Execution.model_fields, "storage_options", "format"}


@pytest.fixture(scope="module")
def result():
    return nos.fit(table(2_000).assign(g=["$a$", r"$\nothing{$"] * 1_000), **OPTIONS, by="g")


@pytest.fixture
def displayed():
    formatter = pytest.importorskip("IPython.core.formatters").DisplayFormatter()
    return lambda value: formatter.format(value)[0]


def test_results_and_tables_display_as_tables(result, displayed):
    comparison = nos.compare(table(2_000), **OPTIONS, seeds=[1])
    for value, coef in [
        (result, result.coef["d1"]),
        (result.subsample, result.subsample.coef["d1"]),
        (result.groups, result.groups.coef.iloc[0]),
        (result.export("markdown"), result.coef["d1"]),
        (nos.table([result]), result.coef["d1"]),
        (comparison, comparison.table["coef"].iloc[0]),
    ]:
        shown = displayed(value)
        first = re.search(r"<td>([-.\d]+)</td>", shown["text/html"])[1]
        assert float(first) == pytest.approx(coef, abs=1e-4)
        assert first in shown["text/plain"]


def test_latex_displays_as_source_to_copy(result, displayed):
    source = nos.table(result, "latex")
    assert displayed(source) == {"text/plain": source.rstrip("\n")}


def test_plots_display_as_pictures(result, displayed):
    plots = result.plots()
    assert displayed(plots["Effects"])["image/svg+xml"] == plots["Effects"]
    pictures = re.findall(r'base64,([^"]*)', displayed(plots)["text/html"])
    assert [base64.b64decode(own).decode() for own in pictures] == list(plots.values())


def test_a_figure_takes_the_users_style(result):
    plot = pickle.loads(pickle.dumps(result.plots()["Effects"]))
    with matplotlib.rc_context({"axes.prop_cycle": "cycler(color=['#112233', '#445566'])"}):
        figure = plot.figure()
    pyplot.close(figure)
    (axes,) = figure.axes
    dots = {line.get_label(): line for line in axes.lines}
    assert to_hex(dots["subsample"].get_color()) == "#445566"
    np.testing.assert_array_equal(dots["scan"].get_xdata(), result.coef)
    np.testing.assert_array_equal(dots["subsample"].get_xdata(), result.subsample.coef)
    assert [own.get_text() for own in axes.get_yticklabels()] == ["d1", "d2"]
    assert [own.get_text() for own in axes.get_legend().get_texts()] == ["scan", "subsample"]


def test_every_plot_draws_into_given_axes_with_names_as_text(result):
    plots = result.plots()
    figure, panels = pyplot.subplots(len(plots))
    assert {plot.figure(ax) for plot, ax in zip(plots.values(), panels)} == {figure}
    figure.savefig("all.png")
    pyplot.close(figure)
    assert all(ax.collections for ax in panels)


def test_the_stub_follows_the_options():
    made = subprocess.check_output([sys.executable, ROOT / ".ci" / "stub.py"], text=True)
    stub = ROOT / "nos_dask" / "__init__.pyi"
    assert stub.read_text() == made, "run: python .ci/stub.py > nos_dask/__init__.pyi"


def test_help_shows_every_keyword():
    assert set(inspect.signature(nos.fit).parameters) == {"data", *KEYWORDS}
    assert "folds: Cross-fitting folds. Default: 2." in nos.fit.__doc__


@pytest.mark.slow
def test_an_editor_and_a_notebook_complete_the_keywords():
    jedi = pytest.importorskip("jedi")
    project = jedi.Project(os.getcwd(), sys_path=[str(ROOT)])
    in_editor = jedi.Script("import nos_dask as nos\nnos.fit('t', ", path="a.py", project=project)
    for script in in_editor, jedi.Interpreter("nos.fit('t', ", [{"nos": nos}]):
        assert {own.name[:-1] for own in script.complete() if own.name[-1] == "="} == KEYWORDS


@pytest.mark.slow
def test_a_type_checker_accepts_good_calls_and_rejects_bad_ones():
    pytest.importorskip("mypy")
    good = [
        "nos.fit('demo').coef",
        "nos.fit('t', y='y', d=['a', 'b'], x=[], cluster='c', method='scan', r0=None, memory=8)",
        "nos.table({'all': nos.load('run')}, format='latex').upper()",
        "nos.compare('demo', seeds=range(3), refit=False).plot().figure()",
    ]
    bad = ["clusters='c'", "method='fast'", "r='many'", "y=1", "format='xlsx'"]
    bad = [*(f"nos.fit('t', {keyword})" for keyword in bad), "nos.fit('t').coeff", "nos.fitt"]
    Path("use.py").write_text("\n".join(["import nos_dask as nos", *good, *bad]))
    line = [sys.executable, "-m", "mypy", "--follow-imports=silent", "--no-site-packages", "use.py"]
    found = subprocess.run(line, env=os.environ | {"MYPYPATH": str(ROOT)}, capture_output=True)
    faulty = set(map(int, re.findall(rb"use.py:(\d+): error", found.stdout)))
    assert faulty == set(range(2 + len(good), 2 + len(good) + len(bad))), found.stdout
