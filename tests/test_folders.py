"""Which files make a table, what their folders add, and what is not read."""

import functools
import gzip
import http.server
import lzma
import threading
import zipfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from reading import frame, read, save

import nos_dask as nos

SUFFIXES = ["parquet", "csv", "feather", "dta"]
TABLE = frame(x=[1, 2, 3])
CSV = TABLE.to_csv(index=False).encode()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_column_that_the_first_file_lacks_is_named(suffix):
    save(TABLE, f"t/1.{suffix}")
    save(TABLE.assign(size=1.5), f"t/2.{suffix}")
    for x in ("*", "s*", ["x", "size"]):
        with pytest.raises(nos.DataError, match=rf"1\.{suffix} lacks the column 'size'"):
            read("t", x=x)
    with pytest.raises(nos.DataError, match="lacks the column 'size'"):
        nos.convert("t", "c")
    assert read("t", x="x")["x"] == [1, 2, 3] * 40


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("folders", "values", "where"),
    [
        (["1", "2"], [1, 2], "key > 1"),
        (["1.5", "2.50"], [1.5, 2.5], "key == 2.5"),
        (["1.1", "1.10"], ["1.1", "1.10"], "key == '1.10'"),
        (["3" + "0" * 19, "3" + "0" * 18 + "1"], None, f"key != '3{'0' * 19}'"),
        (["False", "true"], [False, True], "key"),
        (["EU", "NA"], None, "key in ['NA']"),
        (["1", "__HIVE_DEFAULT_PARTITION__"], [1, None], "key is None"),
    ],
)
def test_partition_keys(suffix, folders, values, where):
    for folder in folders:
        save(TABLE, f"t/key={folder}/part.{suffix}")
    first, second = values or folders
    assert read("t")["key"] == [first] * 60 + [second] * 60
    assert read("t", where=where)["key"] == [second] * 60


@pytest.mark.parametrize(
    ("pattern", "taken"),
    [
        ("t/*.parquet", ["a", "spark"]),
        ("t/a*", ["a"]),
        ("t/*/a.parquet", ["archive"]),
        ("t/arch*", ["archive", "deep"]),
        ("t/**/a.parquet", ["a", "archive", "deep"]),
    ],
)
def test_a_star_stays_in_its_folder(pattern, taken):
    paths = {"a": "a", "archive": "archive/a", "deep": "archive/old/a", "spark": "b.parquet/0"}
    for name, path in paths.items():
        save(frame(x=[name]), f"t/{path}.parquet")
    assert read(pattern)["x"][::60] == taken


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        (".hoodie/hoodie.properties", "Hudi"),
        ("day=1/.hoodie_partition_metadata", "Hudi"),
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ],
)
def test_tables_with_a_log_are_refused_from_any_height(log, kind):
    save(TABLE, "lake/t/day=1/a.parquet")
    save(TABLE, "lake/plain.parquet")
    Path("lake/t", log).parent.mkdir(exist_ok=True)
    Path("lake/t", log).write_text("{}")
    for data in ("lake", "lake/t/*/*.parquet", *["lake/t"] * (kind != "Delta")):
        with pytest.raises(nos.DataError, match=f"is an? {kind} table"):
            read(data)
    assert len(read("lake/*.parquet")["x"]) == 60


def zipped(members):
    with zipfile.ZipFile("t.zip", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return "t.zip"


def test_a_zip_must_hold_one_table():
    litter = {"README.md": "a,b", "t/": "", "__MACOSX/t/._a.csv": "x"}
    assert read(zipped(litter | {"t/a.csv": CSV})) == TABLE.to_dict("list")
    with pytest.raises(nos.DataError, match=r"holds 2 files \('a.csv', 'b.csv'\)"):
        read(zipped({"a.csv": CSV, "b.csv": CSV}))
    with pytest.raises(nos.DataError, match="Excel"):
        read(zipped({"a.xlsx": "x"}))


def test_every_compression_in_a_folder_is_read():
    Path("t").mkdir()
    Path("t/a.CSV.GZ").write_bytes(gzip.compress(CSV[:99]) + gzip.compress(CSV[99:]))
    Path("t/b.csv.xz").write_bytes(lzma.compress(CSV))
    Path("t/c.csv.zst").write_bytes(pa.compress(CSV, "zstd", asbytes=True))
    assert read("t")["y"] == TABLE.y.tolist() * 3
    Path("t/a.CSV.GZ").write_bytes(gzip.compress(CSV)[:-30])
    with pytest.raises(nos.DataError, match=r"a\.CSV\.GZ is damaged"):
        read("t")


@pytest.mark.parametrize("name", ["t.csv.gz", "t.csv", "t.dta"])
def test_a_signed_url(name):
    table = frame(20_000, x=[1, 2, 3])
    table.to_stata(name, write_index=False) if "dta" in name else table.to_csv(name, index=False)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path.cwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            found = read(f"http://127.0.0.1:{server.server_port}/{name}?sig=a/b*c.d&expires=1")
        finally:
            server.shutdown()
    assert found == table.to_dict("list")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.xlsx", b"PK\x03\x04", "is an Excel workbook"),
        ("t.jsonl.gz", b"{}", "is a JSON file"),
        ("t.csv.tar.gz", b"x", "is an archive"),
        ("folder/t.sav", b"$FL2", "is an SPSS file"),
        ("t.dat", CSV, "is not a Parquet file.*set `format`"),
        ("t.parquet", CSV, "is not a Parquet file"),
        ("t.parquet", b"PARE" + bytes(20) + b"PARE", "is encrypted"),
        ("t.feather", b"FEA1" + bytes(20) + b"FEA1", "is not a Feather 2 file"),
        ("t.dta", CSV, "is not a Stata file"),
        ("t.csv", CSV.decode().encode("utf-16-le"), "is not UTF-8"),
        ("t.csv", CSV + "1,2,café\n".encode("latin-1"), "is not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_named_and_not_called_damaged(name, content, message):
    Path("folder").mkdir()
    Path(name).write_bytes(content)
    with pytest.raises(nos.DataError, match=message) as refusal:
        read(name.partition("/")[0])
    assert "is damaged" not in str(refusal.value)


@pytest.mark.parametrize("suffix", ["parquet", "feather", "dta"])
def test_a_truncated_file_is_damaged(suffix):
    path = Path(save(TABLE, f"t.{suffix}"))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(nos.DataError, match="is damaged"):
        read(path)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_of_no_bytes_may_have_lost_its_rows(suffix):
    save(TABLE, f"t/1.{suffix}")
    for marker in ("_SUCCESS", "000001_0", "day_$folder$", f".2.{suffix}"):
        Path("t", marker).touch()
    assert read("t") == TABLE.to_dict("list")
    Path(f"t/2.{suffix}").touch()
    for data in ("t", "t/*", f"t/2.{suffix}"):
        with pytest.raises(nos.DataError, match=rf"2\.{suffix} is an empty file"):
            read(data)
    assert read("t/1*") == TABLE.to_dict("list")


def test_an_empty_file_of_another_format_does_not_matter():
    save(TABLE, "t/1.csv")
    Path("t/old.parquet").touch()
    Path("t/done.txt").touch()
    assert read("t") == TABLE.to_dict("list")


def test_a_stated_format_covers_files_with_another_suffix():
    Path("t").mkdir()
    for name in ("0.part", "1.part", "README"):
        Path("t", name).write_bytes(CSV)
    assert nos.fit("t", y="y", d="d", x="x", format="csv", learner="lasso").n == 120


def test_a_stata_file_without_rows():
    with pytest.raises(nos.DataError, match="has no rows"):
        read(save(TABLE[:0], "t.dta"))


def test_feather_in_many_batches_and_files():
    table = frame(x=["a", None, "b"], unused=[[1], [2]]).astype({"x": "category"})
    Path("t").mkdir()
    table.to_feather("t/1.arrow", chunksize=7)
    table.iloc[:, ::-1].to_feather("t/2.arrow", compression="zstd")
    assert read("t", x="x") == {
        "y": [*table.y] * 2,
        "d": [*table.d] * 2,
        "x": ["a", None, "b"] * 40,
    }


def test_stata_dates_labels_and_gaps():
    days = [pd.Timestamp("2020-03-01"), None, pd.Timestamp("1950-07-01")]
    table = frame(day=days, month=days, moment=days, note=["a", ""], arm=[2, 1], age=[30, 99, None])
    table["y"] = [0, 1] * 30
    table.to_stata(
        "t.dta",
        write_index=False,
        version=118,
        convert_strl=["note"],
        convert_dates={"day": "td", "month": "tm", "moment": "tc"},
        value_labels={
            "arm": {1: "placebo", 2: "drug"},
            "age": {99: "refused"},
            "y": {0: "no", 1: "yes"},
        },
    )
    found = read("t.dta")
    assert found["day"] == found["month"] == found["moment"] == days * 20
    assert found["note"] == ["a", None] * 30
    assert found["arm"] == ["drug", "placebo"] * 30
    assert found["age"] == [30, 99, None] * 20
    assert found["y"] == [0, 1] * 30
    assert read("t.dta", model="logistic")["y"] == ["no", "yes"] * 30
