"""Tables side by side, and single exports. Each format is read back by another library's parser."""

import csv
import io
import re
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from support import QUICK, ROLES, cli, error_line, table

import nos_dask as nos

HOSTILE = r"=<script>x</script>|*a_b* & 5% $1$ [x](y) #~^{\end"


@pytest.fixture(scope="module")
def results():
    row = np.arange(8_000)
    frame = table().assign(store=row % 50, week=row // 100, g=row % 2, y=lambda own: own.y * 1e4)
    two_way = ROLES | {"d": "d2", "cluster": ["store", "week"], "learner": "lasso", "seed": 1}
    return {
        "drawn": nos.fit(frame, **QUICK, by="g"),
        "early": nos.fit(frame, **two_way, where="week < 60"),
    }


@pytest.fixture(scope="module")
def hostile():
    frame = table().rename(columns={"d1": HOSTILE, "y": f"{HOSTILE}y"})
    frame[f"{HOSTILE}c"] = frame.index % 50
    roles = {"y": f"{HOSTILE}y", "d": HOSTILE, "cluster": f"{HOSTILE}c", "learner": "lasso"}
    return nos.fit(frame, **QUICK | roles)


def html_rows(text):
    root = ElementTree.fromstring(f"<div>{text}</div>")
    assert all(
        re.fullmatch("div|ul|li|br|table|t(head|body|foot|r|h|d)", e.tag) for e in root.iter()
    )
    rows = [["\n".join(cell.itertext()) for cell in row] for row in root.iter("tr")]
    return rows + [[item.text] for item in root.iter("li")]


def text_rows(text):
    header, *lines = filter(None, text.splitlines())
    ends = [match.end() for match in re.finditer(r"\S+", header)]
    first = min(line.rindex(" ", 0, ends[0]) for line in lines[:-1] if len(line) >= ends[0])
    cuts = list(zip([0, first, *ends], [first, *ends]))
    return [[line[a:b].strip() for a, b in cuts] for line in (header, *lines[:-1])] + [lines[-1:]]


def latex_rows(text):
    lines = (line[:-3] for line in text.splitlines() if line.endswith(r" \\"))
    return [
        re.sub(r"\\multicolumn\{\d+\}\{l\}\{(.*)\}", r"\1", line).split(" & ") for line in lines
    ]


READERS = {
    "text": text_rows,
    "html": html_rows,
    "markdown": lambda text: html_rows(MarkdownIt().enable("table").render(text)),
    "latex": latex_rows,
}


@pytest.mark.parametrize("format", READERS)
def test_side_by_side(results, format):
    drawn, early = results.values()

    def cells(result, name):
        assert 100 <= result.se[name] < 1_000  # so three digits are whole numbers
        return f"{round(result.coef[name]):,}", f"({round(result.se[name])})"

    d1, d2, other = cells(drawn, "d1"), cells(drawn, "d2"), cells(early, "d2")
    assert READERS[format](nos.table(results, format=format)) == [
        ["", "drawn", "early"],
        ["d1", d1[0], ""],
        ["", d1[1], ""],
        ["d2", d2[0], other[0]],
        ["", d2[1], other[1]],
        ["outcome", "y", "y"],
        ["model", "plm", "plm"],
        ["method", "optimal", "full"],
        ["N", "8,000", "6,000"],
        ["draws", "800", ""],
        ["controls", "6", "5"],
        ["clusters (store)", "", "50"],
        ["clusters (week)", "", "60"],
        ["absorbed (g)", "2", ""],
        ["Standard errors in parentheses."],
    ]


@pytest.mark.parametrize("scale", [1e-14, 1e-3, 1])
def test_rounding_follows_the_standard_error(scale):
    frame = table(2_000).assign(y=lambda own: own.y * scale)
    result = nos.fit(frame, **ROLES, learner="lasso", seed=1)
    (_, coef), (_, se) = html_rows(nos.table(result, "html"))[1:3]
    assert float(se.strip("()")) == float(f"{result.se['d1']:.3g}")
    assert abs(float(coef) - result.coef["d1"]) < result.se["d1"] / 200


def test_csv_holds_plain_numbers_in_full(results):
    header, *rows = csv.reader(io.StringIO(nos.table(results, "csv")))
    found = {(term, statistic): values for term, statistic, *values in rows}
    assert header == ["term", "statistic", "drawn", "early"]
    assert list(map(float, found["d2", "coef"])) == [own.coef["d2"] for own in results.values()]
    assert list(map(float, found["d2", "se"])) == [own.se["d2"] for own in results.values()]
    assert found["d1", "coef"][1] == ""
    assert (found["N", ""], found["clusters (week)", ""]) == (["8000", "6000"], ["", "60"])


def test_a_runs_other_estimates_are_columns_too(results):
    drawn = results["drawn"]
    rows = {row[0]: row[1:] for row in html_rows(nos.table([drawn.scan, drawn.groups], "html"))}
    assert (rows["method"], rows["draws"]) == (["scan", "optimal"], ["", "800"])
    assert rows["d1"] == [f"{drawn.scan.coef['d1']:,.0f}", ""]
    assert rows["1, d2"] == ["", f"{drawn.groups.coef[1, 'd2']:,.0f}"]


def test_absorbed_effects_are_listed_with_their_levels(results):
    row = np.arange(8_000)
    frame, x = table().assign(store=row % 400, week=row // 400), ["x*", "store", "week"]
    result = nos.fit(frame, **ROLES | {"x": x}, categorical=x[1:], learner="lasso", seed=1)
    assert result.absorbed == nos.load(result.save("run")).absorbed == {"store": 400, "week": 20}
    assert html_rows(nos.table([results["drawn"], "run"], "html"))[-4:-1] == [
        ["absorbed (g)", "2", ""],
        ["absorbed (store)", "", "400"],
        ["absorbed (week)", "", "20"],
    ]
    assert "absorbed (store): 400" in result.export("latex")


def test_a_table_says_that_a_result_has_warnings():
    with pytest.warns(nos.NosWarning, match="only 8 clusters"):
        result = nos.fit(table(2_000).assign(c=np.arange(2_000) % 8), **QUICK, cluster="c")
    assert ["warnings", "1"] in html_rows(nos.table(result, "html"))


@pytest.mark.parametrize("format", ["text", "markdown", "html", "latex"])
def test_a_single_export_carries_its_facts(results, format):
    exported = results["early"].export(format)
    assert all(fact in exported for fact in ("N: 6,000", "(store): 50", "(week): 60"))


def test_a_single_csv_stays_one_table(results):
    (row,) = csv.DictReader(io.StringIO(results["early"].export("csv")))
    assert (row["treatment"], row["N"], row["clusters (store)"]) == ("d2", "6000", "50")


@pytest.mark.parametrize("format", ["html", "markdown"])
def test_users_text_reads_back_as_it_was(hostile, format):
    rows = READERS[format](nos.table({HOSTILE: hostile}, format))
    assert (rows[0][1], rows[1][0]) == (HOSTILE, HOSTILE)
    assert ["outcome", f"{HOSTILE}y"] in rows
    assert [f"clusters ({HOSTILE}c)", "50"] in rows
    single = READERS[format](hostile.export(format))
    assert f"clusters ({HOSTILE}c): 50" in single[-1][0]


def test_no_csv_cell_starts_a_formula(hostile):
    for text in nos.table({HOSTILE: hostile}, "csv"), hostile.export("csv"):
        cells = [cell for row in csv.reader(io.StringIO(text)) for cell in row]
        assert {f"'{HOSTILE}", f"'{HOSTILE}y"} <= set(cells)
        assert not [cell for cell in cells if cell.startswith("=")]


def test_text_holds_no_control_characters(results):
    assert "\x1b" not in nos.table({"a\x1b[2J": results["drawn"]})


def test_latex_compiles(hostile):
    latex = shutil.which("pdflatex") or pytest.skip("LaTeX is not installed")
    tables = nos.table({HOSTILE: hostile}, "latex") + hostile.export("latex")
    Path("t.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{tables}\end{{document}}"
    )
    subprocess.run([latex, "-halt-on-error", "-no-shell-escape", "t.tex"], check=True, input="")


def test_the_command_takes_records(results):
    for name, result in results.items():
        result.save(name)
    assert cli("table", *results).stdout == f"{nos.table(results)}\n"
    cli("table", *results, "--label", "A", "--label", "B", "--format", "latex", "--out", "t.tex")
    expected = nos.table({"A": Path("drawn"), "B": results["early"]}, "latex")
    assert Path("t.tex").read_text() == expected
    assert "a --label of its own" in error_line(cli("table", *results, "--label", "A"))
    assert "is not a run record" in error_line(cli("table", "drawn", "absent"))


def test_refusals(results):
    for arguments, cause in [
        ([[]], "at least one result"),
        ([results["drawn"].summary], "not DataFrame"),
        ([[results["drawn"].subsample]], "not NoneType"),
        ([results, "word"], "one of text, markdown, html, csv, latex, not 'word'"),
    ]:
        with pytest.raises(nos.OptionError, match=cause):
            nos.table(*arguments)
