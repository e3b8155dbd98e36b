"""Types, gaps, filters and damage, as real files have them."""

import datetime
import decimal
import os
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from support import QUICK, ROLES, THETA, assert_recovers, assert_same, public, table

import nos_dask as nos
from nos_dask.data.dataset import Dataset
from nos_dask.data.encoding import Encoder
from nos_dask.data.source import stream
from nos_dask.spec import Analysis

SIMPLE = {"y": "y", "d": "d", "x": "c", "seed": 1}


def confounded_by(effect, seed=0):
    """The effect of d is 1; leaving the control out would give about 2."""
    rng = np.random.default_rng(seed)
    d = effect + rng.normal(size=len(effect))
    return {"y": d + 2 * effect + rng.normal(size=len(effect)), "d": d}


STEP = np.random.default_rng(1).integers(40, size=6_000)
EPOCH = datetime.datetime(2024, 1, 1)
CONTROLS = {
    "string": pa.array([f"level {k}" for k in STEP]),
    "category": pa.array(STEP).dictionary_encode(),
    "null level": pa.array([None if k == 39 else f"k{k}" for k in STEP]),
    "decimal": pa.array([decimal.Decimal(int(k)) / 100 for k in STEP]),
    "date": pa.array([EPOCH.date() + datetime.timedelta(int(k)) for k in STEP]),
    "seconds apart": pa.array([EPOCH + datetime.timedelta(seconds=int(k)) for k in STEP]),
    "nanoseconds apart": pa.array(1_700_000_000 * 10**9 + STEP, pa.timestamp("ns", "Asia/Tokyo")),
    "time of day": pa.array([datetime.time(3, k) for k in STEP]),
    "duration": pa.array(STEP, pa.duration("s")),
    "large offset": pa.array(1e12 + STEP / 10),
    "large integers": pa.array((2**62 + STEP).astype(np.uint64)),
    "huge": pa.array(1e200 * STEP),
    "tiny": pa.array(1e-200 * STEP),
    "half precision": pa.array(STEP.astype(np.float16)),
    "nullable integers": pa.array(STEP, mask=STEP == 39),
}


@pytest.mark.parametrize("kind", CONTROLS)
def test_a_control_of_any_type_removes_its_confounding(kind):
    data = pa.table(confounded_by((STEP - 20) / 12) | {"c": CONTROLS[kind]})
    result = nos.fit(data, **SIMPLE)
    assert_recovers(result, 1, 0.02)
    if kind != "category":  # Parquet itself keeps no dictionary type for integers
        pq.write_table(data, "t.parquet", row_group_size=700)
        assert_same(nos.fit("t.parquet", **SIMPLE), result)


@pytest.mark.parametrize("learner", ["auto", "lasso", "gbm", "rf"])
def test_missingness_itself_may_confound(learner):
    gap, values = STEP < 12, np.random.default_rng(4).normal(size=len(STEP))
    frame = pd.DataFrame(
        confounded_by(2.0 * gap) | {"c": pd.array(values, "Float64"), "b": STEP % 2 == 0}
    )
    frame.loc[gap, "c"] = pd.NA
    result = nos.fit(frame, **SIMPLE | {"x": ["c", "b"]}, learner=learner)
    assert result.n == len(frame)
    assert_recovers(result, 1, 0.02)


def test_a_level_that_the_pilot_lacks():
    codes = np.append(np.arange(59_999) % 8, 8)
    frame = pd.DataFrame(confounded_by(np.cos(codes)) | {"c": [f"s{k}" for k in codes]})
    result = nos.fit(frame, **SIMPLE, r0=1_000, r=5_000, variance="paper")
    assert "s8" not in result.origin.fitted()["encoding"]["controls"][0]["levels"]
    assert result.n == 60_000
    assert_recovers(result, 1, 0.02)


def test_hive_keys_and_dictionaries_that_differ_between_files():
    names = np.array(["007", "a/b", None, "é"], object)[STEP % 4]
    frame = pd.DataFrame(confounded_by(STEP % 4 + np.sin(STEP)) | {"c": names})
    frame["k"] = [f"k{k}" for k in STEP]
    for key, folder in (
        ("007", "007"),
        ("a/b", "a%2Fb"),
        ("é", "é"),
        (None, "__HIVE_DEFAULT_PARTITION__"),
    ):
        part = frame[frame.c.isna() if key is None else frame.c == key].drop(columns="c")
        os.makedirs(f"t/c={folder}")
        part.astype({"k": "category"}).to_parquet(f"t/c={folder}/0.parquet")
    result = nos.fit("t", **SIMPLE | {"x": "*"}, by="c")
    assert result.facts.groups == ["007", "a/b", "é", None]
    assert_recovers(result, 1, 0.02)


def test_two_level_treatments_agree_however_stored():
    frame = table().assign(d1=lambda f: f.d1 > 0)
    as_numbers = nos.fit(frame.astype({"d1": int}), **QUICK)
    for values, one in ((frame.d1, True), (np.where(frame.d1, "treated", "control"), "treated")):
        result = nos.fit(frame.assign(d1=values), **QUICK)
        assert_same(result, as_numbers)
        assert f"In d1, {one!r} counts as 1" in str(result)


def test_a_stray_level_is_an_error_even_outside_the_pilot():
    frame = table().assign(d1=lambda f: np.where(f.d1 > 0, "b", "a"))
    frame.loc[7_999, "d1"] = "typo"
    with pytest.raises(nos.DataError, match="is 'typo' in 1 of the rows"):
        nos.fit(frame, **QUICK)
    assert nos.fit(frame, **QUICK, where="d1 != 'typo'").n == 7_999


@pytest.mark.parametrize("method", ["optimal", "scan", "full"])
def test_incomplete_rows_are_dropped_and_counted(method):
    frame = table()
    frame.loc[:99, "y"], frame.loc[50:249, "d2"] = np.nan, np.nan
    result = nos.fit(frame, **ROLES, method=method, seed=1)
    assert (result.n, result.dropped) == (7_750, {"y": 100, "d2": 200})
    assert not result.probabilities[:250].compute().any()
    assert_recovers(result, THETA, 0.04)


@pytest.mark.parametrize("column", ["y", "d1", "x4"])
def test_an_infinite_value_names_its_column_and_file(column):
    frame = table()
    frame.loc[7_000, column] = -np.inf
    os.mkdir("t")
    frame[:4_000].to_parquet("t/a.parquet")
    frame[4_000:].to_parquet("t/b.parquet")
    with pytest.raises(nos.DataError, match=rf"'{column}' holds an infinite value in .*b\.parquet"):
        nos.fit("t", **QUICK)


@pytest.mark.parametrize(
    ("where", "query"),
    [
        ("x1 > 0 and not x2 > 1", None),
        ("-1 < x0 <= 1.5 or x1 < x2", None),
        ("`the kind` in ['a', \"it's `b`\"]", "`the kind` != 'c'"),
        ("when >= '2024-03-01' and flag", None),
        ("gappy is None or gappy != 1", "gappy != 1"),
        ("gappy != 1", "gappy != 1 and gappy == gappy"),
    ],
)
def test_filters_select_what_pandas_selects(where, query):
    frame = table(3_000).assign(
        when=pd.date_range("2024-01-01", periods=3_000, freq="2h"),
        flag=[True, True, False] * 1_000,
        gappy=[1, 2, np.nan] * 1_000,
        **{"the kind": ["a", "it's `b`", "c"] * 1_000},
    )
    frame.to_parquet("t.parquet", row_group_size=200)
    result = nos.fit("t.parquet", **ROLES, where=where, learner="lasso", seed=1)
    assert list(np.flatnonzero(result.probabilities.compute())) == list(
        frame.query(query or where).index
    )
    assert_same(result, nos.fit(frame, **ROLES, where=where, learner="lasso", seed=1))


def test_filters_skip_row_groups_and_partitions(batches_read):
    frame = table().assign(year=np.arange(8_000) // 4_000, day=np.arange(8_000) % 4_000)
    frame.to_parquet("t", partition_cols=["year"], row_group_size=500)
    assert nos.fit("t", **ROLES, where="year == 1 and day < 1400", learner="lasso").n == 1_400
    assert sum(batches_read) == 2 * 1_500


def test_sorted_rows():
    assert_recovers(nos.fit(table(60_000).sort_values("x1"), **ROLES, seed=1), THETA, 0.015)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f.drop(columns="x2"), r"b\.parquet lacks the column 'x2'"),
        (lambda f: f.astype({"x2": str}), r"'x2' has type \w+ in .*b\.parquet"),
    ],
)
def test_files_that_disagree(spoil, message):
    os.mkdir("t")
    table().to_parquet("t/a.parquet")
    spoil(table()).to_parquet("t/b.parquet")
    with pytest.raises(nos.DataError, match=message):
        nos.fit("t", **QUICK)


def test_files_may_differ_in_order_width_and_emptiness_of_columns():
    frame = table().assign(x2=lambda f: f.x2.round())
    frame.loc[:999, "x3"] = np.nan
    os.mkdir("t")
    frame[:1_000].astype({"x2": "int8"}).assign(x3=None).to_parquet("t/a.parquet")
    frame[1_000:].iloc[:, ::-1].to_parquet("t/b.parquet")
    assert_same(nos.fit("t", **QUICK), nos.fit(frame, **QUICK))


@pytest.mark.parametrize(
    ("kind", "name"), [("parquet", "part-00000.parquet"), ("zarr", "float64/c/0/0")]
)
@pytest.mark.parametrize("damage", ["flip", "truncate"])
def test_damage_to_converted_data_is_an_error(kind, name, damage):
    table().to_parquet("t.parquet")
    nos.convert("t.parquet", "c", format=kind)
    with open(f"c/{name}", "r+b") as file:
        file.seek(5_000)
        byte = file.read(1)[0]
        file.seek(5_000)
        file.write(bytes([byte ^ 1])) if damage == "flip" else file.truncate()
    with pytest.raises(nos.DataError, match=f"c/{name.split('/')[0]} is damaged"):
        nos.fit("c", **QUICK)


@pytest.mark.parametrize("version", [2, 3])
def test_lost_zarr_chunks_are_told_from_omitted_ones(version):
    frame = table().assign(
        x2=np.arange(8_000) // 4_000 * 1.0,  # sorted
        x3=(np.arange(8_000) % 1_700 == 0) * 1.0,  # rare
        x4=np.arange(8_000) % 2 * 1.0,
    )
    group = zarr.open_group("t", mode="w", zarr_format=version)
    for name in frame:
        group.create_array(name, data=frame[name].to_numpy(), chunks=(500,), fill_value=0)
    assert group["x2"].nchunks_initialized == 8
    assert_same(nos.fit("t", **QUICK), nos.fit(frame, **QUICK))
    for name in ("y", "x4"):
        shutil.copytree("t", name)
        os.remove(lost := f"{name}/{name}/{'3' if version == 2 else 'c/3'}")
        with pytest.raises(nos.DataError, match=f"{lost} is missing"):
            nos.fit(name, **QUICK)


def test_conversion_to_zarr_keeps_text_times_and_gaps():
    frame = table().assign(x2=["a", "b", None, "c"] * 2_000, x3=pd.array([1, None] * 4_000))
    frame["x4"] = pd.date_range("2024-01-01", periods=8_000, freq="s")
    frame.to_parquet("t.parquet")
    assert_same(nos.fit(nos.convert("t.parquet", "t.zarr"), **QUICK), nos.fit(frame, **QUICK))


def test_every_file_of_the_parquet_test_suite_is_read_as_arrow_reads_it():
    files = sorted(public("parquet-testing").glob("*.parquet"))
    assert files
    for path in files:
        reference = pq.read_table(path, coerce_int96_timestamp_unit="us")
        flat = [
            field.name
            for field in reference.schema
            if not (pa.types.is_nested(field.type) or pa.types.is_fixed_size_binary(field.type))
            or field.type == pa.binary(16)
        ]
        if len(flat) < reference.num_columns:
            with pytest.raises(nos.DataError, match="cannot enter a model"):
                nos.convert(path, "nested")
        if not flat:
            continue
        made = pa.table({"Y": np.ones(len(reference)), "D": np.ones(len(reference))})
        dataset = Dataset.find(path)
        layout = dataset.open(None).layout
        schema = pa.schema(layout.schema.field(name) for name in flat)
        ours = pa.concat_tables(
            b.table for k in layout.blocks for b in stream(k.pieces, dataset.location, schema)
        )
        for name in flat:
            assert ours[name].null_count == reference[name].null_count, (path.name, name)
            made = made.append_column(name, ours[name])
        spec = Analysis(
            y="Y", d="D", x="*", categorical=[f.name for f in schema if f.type == pa.large_string()]
        )
        roles = Dataset.find(made).open(spec).roles
        encoder = Encoder.fit(made, roles, None, screen=True, frame=False)
        encoded = encoder.encode(made, np.arange(len(made)))
        assert encoded.features.shape == (len(flat), len(reference))
        assert not np.isinf(encoded.features).any()
