"""Charts, and how tables show their numbers."""

import io
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from support import QUICK, table

import nos_dask as nos
from nos_dask.results import plots

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module")
def result():
    return nos.fit(table().assign(g=["a", "b"] * 4_000), **QUICK, by="g")


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def chart(names, centre=0.0, step=1.0):
    coef = centre + step * np.arange(len(names))
    rows = pd.DataFrame({"coef": coef, "lower": coef - step, "upper": coef + step}, names)
    return plots.intervals({"scan": rows})


def test_intervals_stand_where_the_axis_says(result):
    """Positions are read off the chart's own ticks."""
    root = ElementTree.fromstring(result.plots()["Effects by group"])
    labels = {e.text: e for e in root.iter(f"{SVG}text")}
    ticks = {float(t): float(e.get("x")) for t, e in labels.items() if re.fullmatch(r"[-.\d]+", t)}
    scale = np.polyfit(list(ticks.values()), list(ticks), 1)
    lines = root.find(f".//{SVG}g[@id='LineCollection_1']")
    ends = np.array([re.findall(r"[\d.]+", line.get("d")) for line in lines], float)
    dots = np.array([(dot.get("x"), dot.get("y")) for dot in root.iter(f"{SVG}use")], float)
    drawn = np.polyval(scale, np.column_stack([ends[:, 0], dots[:, 0], ends[:, 2]]))
    summary = result.groups.summary
    np.testing.assert_allclose(drawn, summary[["lower", "coef", "upper"]], atol=1e-6)
    names = np.array([labels[", ".join(key)].get("y") for key in summary.index], float)
    assert list(np.abs(dots[:, 1:] - names).argmin(axis=1)) == [0, 1, 2, 3]


def test_bars_are_stacked_to_their_values(result):
    (axes,) = result.plots()["Shares of the variance"].figure(Figure().add_subplot()).axes
    ends = {bars.get_label(): np.array(bars.get_segments())[:, :, 0] for bars in axes.collections}
    for cause, share in result.shares.items():
        end = result.shares.cumsum(axis=1)[cause]
        np.testing.assert_allclose(ends[cause], np.column_stack([end - share, end]), atol=1e-12)


def test_charts_neither_follow_nor_change_a_users_settings_in_any_thread(result):
    expected = result.plots()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "axes.xmargin": 1}):
        before = matplotlib.rcParams.copy()
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(lambda _: result.plots(), range(4))) == [expected] * 4
        assert matplotlib.rcParams.copy() == before


def test_a_new_process_without_a_home_or_a_backend_quietly_draws_the_same_report(result):
    result.save("run")
    Path("file").touch()
    code = """
import sys, nos_dask as nos
result = nos.load("run")
str(result), result._repr_html_()
assert "matplotlib" not in sys.modules
assert result.report() == open("run/report.html", encoding="utf-8").read()
assert "matplotlib.pyplot" not in sys.modules
"""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "MPL"))}
    environment = kept | {"HOME": os.path.abspath("file/home"), "MPLBACKEND": "absent"}
    ran = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, b"", b"")


def test_charts_link_to_nothing(result):
    for svg in result.plots().values():
        assert "http" not in re.sub(r'xmlns(:\w+)?="[^"]*"', "", svg)


@pytest.mark.filterwarnings("error")
def test_names_stay_text():
    names = ["$x^2$", r"$\nothing{$", r"a\$b", "<script>&amp;]]>-->", "価格 हिन्दी 😀", "_hidden"]
    shown = texts(chart([*names, "a\nb\x00c\uffff"]))
    assert {*names, "a b c\ufffd"} <= set(shown)


def test_long_names_keep_both_ends():
    shown = [t for t in texts(chart([f"price{'_' * 500}{k}" for k in "ab"])) if "price" in t]
    assert [(name[-1], "…" in name, len(name) < 40) for name in shown] == [
        ("a", True, True),
        ("b", True, True),
    ]


@pytest.mark.parametrize(("centre", "step"), [(1, 1e-7), (0, 1e-12), (-3e9, 10), (5, 0)])
@pytest.mark.filterwarnings("error")
def test_ticks_tell_close_values_apart(centre, step):
    ticks = [float(t) for t in texts(chart(["a", "b"], centre, step)) if t[-1].isdigit()]
    assert len(set(ticks)) == len(ticks) > 1


def test_a_chart_says_when_it_leaves_rows_out():
    names = [f"g{k}" for k in range(61)]
    shown = texts(chart(names))
    assert "The first 60 of 61 rows" in shown
    assert [name for name in names if name not in shown] == ["g60"]
    assert "first" not in chart(names[:60])


def test_a_p_value_that_underflows_is_shown_as_a_bound():
    result = nos.fit(
        table(), **QUICK | {"d": "d1", "r": None, "method": "scan", "variance": "paper"}
    )
    assert result.pvalues().item() == result.pvalues("holm").item() == 1e-300
    assert " <1e-300 " in str(result)
    assert "<td>&lt;1e-300</td>" in result.report()
    assert pd.read_csv(io.StringIO(result.export("csv")))["p"].item() == 1e-300
