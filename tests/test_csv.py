import bz2
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reading import frame, read, save
from support import ROLES, assert_same, table

import nos_dask as nos
from nos_dask.data.sources.csv import table as delimited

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
    changed = FRAME.astype({"x1": object})
    changed.loc[row, "x1"] = stray
    changed.to_csv("t.csv", index=False)
    with pytest.raises(
        nos.DataError, match=rf"'x1' looks numeric, but data row {row + 1} .*{stray}"
    ):
        nos.fit("t.csv", **OPTIONS)
    with pytest.raises(nos.DataError, match="'x1' holds numbers as text"):
        nos.fit(changed.astype({"x1": str}), **OPTIONS)
    assert nos.fit("t.csv", **OPTIONS | {"x": ["x0", "x2"]}).n == 400


def test_types_widen_when_later_rows_need_it(monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 2_000)
    changed = FRAME.astype({"x1": object})
    changed.loc[:299, "x1"] = np.arange(300) % 7
    changed.loc[:299, "x3"] = None
    changed.to_csv("t.csv", index=False)
    assert_same(nos.fit("t.csv", **OPTIONS), nos.fit(changed.astype({"x1": float}), **OPTIONS))


def test_codes_stay_labels():
    changed = FRAME.assign(x1=["007", "7", "010", "10"] * 100, x2=["1", "2", "3", "4+"] * 100)
    changed.to_csv("t.csv", index=False)
    result = nos.fit("t.csv", **OPTIONS, categorical="x2")
    assert_same(result, nos.fit(changed, **OPTIONS, categorical="x2"))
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


@pytest.fixture(params=[2**24, 600], ids=["one block", "many blocks"])
def blocks(request, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", request.param)


def cells(values, sep=",", options=None, **others):
    """The column that these cells of text become."""
    frame(x=values, **others).to_csv("t.csv", index=False, sep=sep)
    return read("t.csv", **options or {})["x"]


@pytest.mark.parametrize(
    "pair",
    [("1.1", "1.10"), ("3" + "0" * 19, "3" + "0" * 18 + "1"), ("1E3", "10E2"), ("7", "007")],
)
@pytest.mark.parametrize("role", ["categorical", "cluster"])
def test_labels_that_are_one_number_stay_apart(pair, role, blocks):
    labels = [pair[0]] * 2_100 + [pair[1]] * 9
    frame(len(labels), id=labels, x=[1, 2]).to_csv("t.csv", index=False)
    assert read("t.csv", **{role: "id"})["id"] == labels
    assert read(nos.convert("t.csv", "c", categorical="id"), **{role: "id"})["id"] == labels


def test_long_numbers_are_numbers_unless_they_merge():
    assert cells(["1", "1.0", "2.50"], options={"categorical": "x"}) == [1, 1, 2.5] * 20
    assert cells(["1"] * 59 + [str(2**64 - 1)], options={"where": "x > 1"}) == [2**64 - 1]
    assert cells([str(10**20), str(10**21)]) == [1e20, 1e21] * 30
    with pytest.raises(nos.DataError, match="would be the same number"):
        cells([str(10**20 + k) for k in range(30)])


def test_a_quoted_gap_is_a_label_only_among_labels(blocks):
    table = frame(country=["NA"] * 40 + ["ZA", ""] * 10, size=["NA", "1.5", ""])
    table.to_csv("t.csv", index=False, quoting=1)
    found = read("t.csv")
    assert found["country"] == ["NA"] * 40 + ["ZA", None] * 10
    assert found["size"] == [None, 1.5, None] * 20


def test_a_bare_na_is_a_label_where_the_filter_asks_for_it():
    frame(region=["NA", "EU", "AS"], other=["NA", "b"]).to_csv("t.csv", index=False)
    assert read("t.csv")["region"] == [None, "EU", "AS"] * 20
    found = read("t.csv", where="region == 'NA'")
    assert (found["region"], found["other"]) == (["NA"] * 20, [None, "b"] * 10)


@pytest.mark.parametrize(
    "strays", [{70: "@12"}, {3: "@12"}, {70: "@1", 73: "@2"}, {70: "@", 71: "@"}]
)
@pytest.mark.parametrize("order", [["y", "d", "x", "note"], ["note", "y", "d", "x"]])
def test_a_stray_quote_never_swallows_rows(strays, order, blocks):
    table = frame(200, x=[1, 2], note=[strays.get(row, "plain") for row in range(200)])
    Path("t.csv").write_text(table[order].to_csv(index=False).replace("@", '"'))
    with pytest.raises(nos.DataError, match=f"line {min(strays) + 2} of .* opens a quote"):
        read("t.csv", x="x")


@pytest.mark.parametrize(
    "note", ['one, "two"\nthree, four, five\n\nsix', "a\nb,c", "long " * 100_000], ids=len
)
def test_long_cells_and_cells_of_several_lines(note):
    assert cells([note.strip(), *["plain"] * 29]) == [note.strip(), *["plain"] * 29] * 2


@pytest.mark.parametrize(
    ("spelled", "sep", "values"),
    [
        (["987", "1.234", "1.234.567"], ";", [987, 1234, 1234567]),
        (["9,5", "1.234", "1.234,5"], ";", [9.5, 1234, 1234.5]),
        (["9.5", "1,234", "1,234.5"], ",", [9.5, 1234, 1234.5]),
        (["987", "1.234", "0.125"], ";", [987, 1.234, 0.125]),
        (["1.230", "1.234", "5.678"], "\t", [1.23, 1.234, 5.678]),
        (["987", "1.234", "1.230"], ",", None),
        (["987", "1.234", "1.230"], "\t", None),
        (["9,5", "1.234", "7,25"], ";", None),
    ],
)
def test_marks_for_thousands(spelled, sep, values, blocks):
    if values:
        assert cells(spelled, sep) == values * 20
    else:
        with pytest.raises(nos.DataError, match="'x' looks numeric"):
            cells(spelled, sep)


@pytest.mark.parametrize("spelled", [["987", "1.234"], ["5.678", "1.234"]])
def test_points_are_ambiguous_where_no_column_shows_a_decimal(spelled):
    with pytest.raises(nos.DataError, match=r"'x' looks numeric.*[15]\.[26]"):
        cells(spelled, ";", y=[1, 2], d=[3, 4])


@pytest.mark.parametrize(
    ("spelled", "moment"),
    [
        ("01oct2020", "2020-10-01"),
        ("01oct2020 13:05:09", "2020-10-01 13:05:09"),
        ("01OCT2020:13:05:09", "2020-10-01 13:05:09"),
        ("2020m10", "2020-10-01"),
        ("2020q4", "2020-10-01"),
    ],
)
def test_dates_and_gaps_as_stata_exports_them(spelled, moment):
    assert cells([spelled, ".", ".a"]) == [pd.Timestamp(moment), None, None] * 20


SALES = frame(shop=["a", "b", "c"], year=[2020, 2021], size=[1.5, -2.0, 7.0])
SUMS = SALES.sum(numeric_only=True).round(1).to_frame().T
MEANS = SALES.mean(numeric_only=True).to_frame().T.assign(shop="Average")


@pytest.mark.parametrize(
    "parts",
    [
        [SALES, SUMS.assign(shop="Total")],
        [SALES, SUMS],
        [SALES, SUMS.assign(year="Grand Total")],
        [SALES, SUMS.assign(shop="合計", year=None)],
        [SALES, MEANS.assign(shop="Total", y=SUMS.y)],
        [SALES, SUMS.assign(shop="Sum"), MEANS],
        [SUMS.assign(shop="All shops"), SALES],
    ],
)
def test_rows_of_totals_are_left_out(parts, blocks):
    for name in ("t1.csv", "t2.csv"):
        pd.concat(parts)[SALES.columns].to_csv(name, index=False)
    assert read("t*.csv", categorical="year") == pd.concat([SALES] * 2).to_dict("list")


def test_ordinary_rows_are_no_totals():
    table = SALES.assign(shop=["Shell", "Total"] * 30, rare=[1] + [0] * 58 + [1])
    table.loc[59, "size"] = 1e6
    assert read(save(table, "t.csv")) == table.to_dict("list")


def test_subtotals_are_refused_unless_filtered():
    subtotals = SALES.groupby("shop").sum().assign(shop="Subtotal")
    parts = [SALES[:20], subtotals[:1], SALES[20:40], subtotals[1:2], SALES[40:], subtotals[2:]]
    save(pd.concat([*parts, SUMS.assign(shop="Total")]), "t.csv")
    with pytest.raises(nos.DataError, match=r"row 64 .* is a grand total"):
        read("t.csv")
    assert read("t.csv", where="shop not in ['Total', 'Subtotal']") == SALES.to_dict("list")
