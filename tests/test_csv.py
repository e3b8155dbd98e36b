import bz2
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import ROLES, assert_same, table

import nos_dask as nos
from nos_dask.data import delimited

OPTIONS = ROLES | {"learner": "lasso", "seed": 1}
FRAME = (
    table(400).round(4).assign(x3=["north", "south, east"] * 200, x4=lambda f: f.x4.where(f.x4 < 1))
)


def text(**settings):
    return FRAME.to_csv(index=False, **settings)


def with_lines(content, line, *positions):
    lines = content.splitlines(keepends=True)
    for position in positions:
        lines.insert(position, line)
    return "".join(lines)


SAVED = {
    "tabs": text(sep="\t"),
    "semicolons and decimal commas": text(sep=";", decimal=","),
    "BOM and CRLF": "\ufeff" + text(lineterminator="\r\n"),
    "blank rows": with_lines(text(), "\n", 0, 7, 400),
    "rows of commas": with_lines(text(), ",,,,,,,\n", 7, 400),
    "title": "Trial results, 2024\n\n" + text(),
    "padded title": "Trial results,,,,,,,\n,,,,,,,\n" + text(),
    "NA": text(na_rep="NA"),
    "#N/A": text(na_rep="#N/A"),
    "all quoted": text(quoting=1),
    "spaces": text(sep=";").replace(";", " ; "),
    "row numbers": FRAME.to_csv(),
}


@pytest.fixture(scope="module")
def clean():
    return nos.fit(FRAME, **OPTIONS)


@pytest.mark.parametrize("name", SAVED)
def test_files_as_people_save_them(name, clean):
    Path("t.csv").write_bytes(SAVED[name].encode())
    assert_same(nos.fit("t.csv", **OPTIONS), clean)


def test_compressed_files(clean):
    Path("t.tsv.bz2").write_bytes(bz2.compress(text(sep="\t").encode()))
    with zipfile.ZipFile("t.csv.zip", "w") as archive:
        archive.writestr("t.csv", text())
    for name in ("t.tsv.bz2", "t.csv.zip"):
        assert_same(nos.fit(name, **OPTIONS), clean)


@pytest.mark.parametrize("stray", ["oops", "1,5", "12%", "1.2.3"])
@pytest.mark.parametrize("row", [3, 399])
def test_a_stray_cell_never_makes_a_category(stray, row, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2_000)
    frame = FRAME.astype({"x1": object})
    frame.loc[row, "x1"] = stray
    frame.to_csv("t.csv", index=False)
    with pytest.raises(
        nos.DataError, match=rf"'x1' looks numeric, but data row {row + 1} .*{stray}"
    ):
        nos.fit("t.csv", **OPTIONS)
    with pytest.raises(nos.DataError, match="'x1' holds numbers as text"):
        nos.fit(frame.astype({"x1": str}), **OPTIONS)
    assert nos.fit("t.csv", **OPTIONS | {"x": ["x0", "x2"]}).n == 400


def test_types_widen_when_later_rows_need_it(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2_000)
    frame = FRAME.astype({"x1": object})
    frame.loc[:299, "x1"] = np.arange(300) % 7
    frame.loc[:299, "x3"] = None
    frame.to_csv("t.csv", index=False)
    assert_same(nos.fit("t.csv", **OPTIONS), nos.fit(frame.astype({"x1": float}), **OPTIONS))


def test_codes_stay_labels():
    frame = FRAME.assign(x1=["007", "7", "010", "10"] * 100, x2=["1", "2", "3", "4+"] * 100)
    frame.to_csv("t.csv", index=False)
    result = nos.fit("t.csv", **OPTIONS, categorical="x2")
    assert_same(result, nos.fit(frame, **OPTIONS, categorical="x2"))
    assert len(result.origin.fitted()["encoding"]["controls"][1]["levels"]) == 4


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text().encode("utf-16"), "not UTF-8"),
        (text().encode() + b"1,2\n", "Expected 8 columns, got 2"),
        (text().splitlines()[0].encode() + b"\n", "no rows"),
        (FRAME.assign(x1="1,234").to_csv(sep=";", index=False).encode(), "holds '1,234'"),
        (FRAME.assign(x1="01/02/2024").to_csv(index=False).encode(), "ISO 8601"),
        (FRAME.assign(x1="Feb 1, 2024").to_csv(index=False).encode(), "ISO 8601"),
        (text().replace("x2", "x1", 1).encode(), "2 columns called 'x1'"),
    ],
    ids=[
        "utf-16",
        "short row",
        "header only",
        "thousands",
        "day or month",
        "month name",
        "repeated name",
    ],
)
def test_what_is_ambiguous_or_broken_is_named(content, message):
    Path("t.csv").write_bytes(content)
    with pytest.raises(nos.DataError, match=message):
        nos.fit("t.csv", **OPTIONS)
