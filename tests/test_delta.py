"""Delta tables: the log says which rows and columns there are."""

import datetime
import json
import shutil
import sys
from decimal import Decimal
from pathlib import Path

import fsspec
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from reading import frame, read
from support import QUICK, assert_same, table

import nos_dask as nos

TABLE = frame(x=[1, 2, 3])
MOMENTS = [pd.Timestamp("2020-01-01 03:00", tz="UTC"), pd.Timestamp("2021-01-01", tz="UTC")]


def first_commit(change):
    """Edit the log, for what `deltalake` reads but does not write."""
    path = Path("t/_delta_log", f"{0:020}.json")
    actions = [json.loads(line) for line in path.read_text().splitlines()]
    change({kind: body for action in actions for kind, body in action.items()})
    path.write_text("\n".join(map(json.dumps, actions)))


def test_the_current_version_gives_the_frames_result_and_is_recorded():
    rows = table(3_000)
    write_deltalake("t", table(3_000, seed=1))
    write_deltalake("t", rows[:1_000], mode="overwrite")
    for start in range(1_000, 3_000, 500):
        write_deltalake("t", rows[start : start + 500].reset_index(drop=True), mode="append")
    result = nos.fit("t", **QUICK)
    assert_same(result, nos.fit(rows, **QUICK))
    data = nos.load(result.save("run")).provenance["data"]
    assert (data["format"], data["files"], data["fingerprint"][:3]) == ("delta", 5, "v5:")

    DeltaTable("t").vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert nos.verify("run", "t")[-1] == "The replay agrees."
    DeltaTable("t").delete("x0 > 1")
    with pytest.raises(nos.RecordError, match="fingerprint differs"):
        nos.verify("run", "t")


def test_a_checkpoint_stands_for_the_commits_before_it():
    write_deltalake("t", TABLE)
    DeltaTable("t").delete("x = 2")
    DeltaTable("t").create_checkpoint()
    write_deltalake("t", TABLE, mode="append")
    Path("t/_delta_log", f"{0:020}.json").unlink()
    assert read("t")["x"] == [1, 3] * 20 + [1, 2, 3] * 20


@pytest.mark.parametrize(
    ("stored", "values", "where"),
    [
        (["1", "2"], None, "key == '2'"),
        (["007", "a b/c%20=é[1]*"], None, "key != '007'"),
        ([1, None], None, "key is None"),
        ([False, True], None, "key"),
        (MOMENTS, None, "key > '2020-01-01 03:00'"),
        (
            [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)],
            [datetime.datetime(2020, 1, 1), datetime.datetime(2020, 1, 2)],
            "key >= '2020-01-02'",
        ),
        ([Decimal("0.10"), Decimal("0.35")], [0.1, 0.35], "key == 0.35"),
        (
            [Decimal(10**20), Decimal(10**20 + 1)],
            [str(10**20), str(10**20 + 1)],
            f"key != '{10**20}'",
        ),
    ],
)
def test_partition_values_have_the_logs_types(stored, values, where):
    rows = pa.table(frame(x=[0, 1])).append_column("key", pa.array(stored * 30))
    write_deltalake("t", rows, partition_by="key")
    first, second = values or stored
    found = read("t")
    assert sorted(zip(found["x"], found["key"])) == [(0, first)] * 30 + [(1, second)] * 30
    assert read("t", where=where)["x"] == [1] * 30


def test_a_column_added_later_has_gaps_in_older_rows():
    write_deltalake("t", TABLE)
    write_deltalake("t", TABLE.assign(size=1.5, kind="a"), mode="append", schema_mode="merge")
    found = read("t")
    assert (found["size"], found["kind"]) == ([None] * 60 + [1.5] * 60, [None] * 60 + ["a"] * 60)
    assert read("t", where="size > 1")["kind"] == ["a"] * 60


def test_sparks_times_are_in_utc():
    rows = frame(x=MOMENTS)
    write_deltalake("t", rows)
    pq.write_table(
        pa.table(rows),
        next(Path("t").glob("*.parquet")),
        use_deprecated_int96_timestamps=True,
        store_schema=False,
    )
    assert read("t", where="x > '2020-01-01 04:30+01:00'")["x"] == MOMENTS[1:] * 30


def test_long_ids_stay_apart():
    write_deltalake("t", frame(x=[1], shop=[Decimal(10**20), Decimal(10**20 + 1)]))
    assert read("t", x="x", cluster="shop")["shop"] == [str(10**20), str(10**20 + 1)] * 30


def test_any_store_that_fsspec_reaches(tmp_path):
    write_deltalake("t", TABLE)
    fsspec.filesystem("memory").put("t", f"/{tmp_path.name}", recursive=True)
    shutil.rmtree("t")
    assert read(f"memory://{tmp_path.name}") == TABLE.to_dict("list")


def test_deletion_vectors_are_refused_once_a_file_has_one():
    write_deltalake("t", TABLE, configuration={"delta.enableDeletionVectors": "true"})
    assert read("t") == TABLE.to_dict("list")
    vector = {"storageType": "u", "pathOrInlineDv": "ab^-aqEH.-t@S}K{vb[*k^", "offset": 4}
    sizes = {"sizeInBytes": 40, "cardinality": 6}
    first_commit(lambda log: log["add"].update(deletionVector=vector | sizes))
    with pytest.raises(nos.DataError, match="uses a deletion vector"):
        read("t")


def test_column_mapping_is_refused():
    write_deltalake("t", TABLE, configuration={"delta.columnMapping.mode": "name"})
    with pytest.raises(nos.DataError, match="uses column mapping"):
        read("t")


@pytest.mark.parametrize("feature", ["typeWidening", "ofTheFuture"])
def test_other_features_are_refused_by_name(feature):
    write_deltalake("t", TABLE)
    features = {"readerFeatures": [feature], "writerFeatures": [feature]}
    first_commit(
        lambda log: log["protocol"].update(features, minReaderVersion=3, minWriterVersion=7)
    )
    with pytest.raises(nos.DataError, match=feature) as refusal:
        read("t")
    assert "damaged" not in str(refusal.value)


def test_a_file_that_disagrees_with_the_log():
    write_deltalake("t", TABLE)
    file = next(Path("t").glob("*.parquet"))
    TABLE.rename(columns={"x": "X"}).to_parquet(file)
    with pytest.raises(nos.DataError, match="spells the column 'x' in another case"):
        read("t")
    file.unlink()
    with pytest.raises(nos.DataError, match=f"needs {file.name}"):
        read("t")


def test_a_table_without_rows_or_without_the_extra(monkeypatch):
    write_deltalake("t", TABLE[:0])
    with pytest.raises(nos.DataError, match="has no rows"):
        read("t")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(nos.OptionError, match=r"nos-dask\[delta\]"):
        read("t")
