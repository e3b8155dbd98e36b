"""Stores that xarray wrote, and stores that have lost a part."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from reading import frame, read, save

import nos_dask as nos

DAYS = [pd.Timestamp("2020-01-01"), None, pd.Timestamp("2021-05-03 12:00")]
SPANS = [pd.Timedelta(days=1), None, pd.Timedelta(days=3)]


@pytest.mark.parametrize("version", [2, 3])
def test_xarray_packing_gaps_and_times(version):
    table = frame(packed=[100.25, None, 99.5], filled=[1.5, None], day=DAYS, span=SPANS, n=[0, 1])
    data = xr.Dataset({name: ("row", table[name].to_numpy()) for name in table})
    data["wide"] = ("row", "side"), np.tile([0.5, np.nan], (60, 1))
    data["wait"] = ("row", table.n.to_numpy(), {"units": "days since admission"})
    data["stay"] = ("row", table.n.to_numpy(), {"units": "days"})
    packing = {"dtype": "int16", "scale_factor": 0.25, "add_offset": 100, "_FillValue": -32768}
    encoding = {"packed": packing, "wide": packing, "filled": {"_FillValue": -999.0}}
    data = data.assign_coords(side=["left", "right"], version=1)
    data.to_zarr("t.zarr", encoding=encoding, zarr_format=version, consolidated=False)
    found = read("t.zarr")
    np.testing.assert_array_equal(found["packed"], table.packed)
    np.testing.assert_array_equal(found["filled"], table.filled)
    np.testing.assert_array_equal([found["wide_0"], found["wide_1"]], data["wide"].T)
    assert (found["day"], found["span"]) == (DAYS * 20, SPANS * 20)
    assert found["n"] == found["wait"] == found["stay"] == [0, 1] * 30


def store(**layout):
    group = zarr.open_group("t.zarr", mode="w")
    for name, column in frame(x=[1.5, 2.5]).items():
        group.create_array(name, data=column.to_numpy(), **layout)
    return group


def test_the_only_chunk_of_a_column_is_lost():
    group = store(chunks=(60,))
    Path("t.zarr/x/c/0").unlink()
    with pytest.raises(nos.DataError, match=r"x/c/0 is missing.*all_chunks_written=false"):
        read("t.zarr")
    group["x"].attrs["all_chunks_written"] = False
    assert read("t.zarr")["x"] == [0] * 60


@pytest.mark.parametrize("shards", [None, (20,)])
def test_a_chunk_or_shard_of_no_bytes(shards):
    store(chunks=(10,), shards=shards).attrs["all_chunks_written"] = False
    Path("t.zarr/x/c/1").write_bytes(b"")
    with pytest.raises(nos.DataError, match="x/c/1 is an empty file"):
        read("t.zarr")


@pytest.mark.filterwarnings("error")
def test_the_file_that_claims_a_name_in_a_bucket_is_passed_over():
    store()
    expected = read("t.zarr")
    Path("t.zarr/_claim").touch()
    assert read("t.zarr") == expected


def test_a_lost_array_is_named():
    store()
    Path("t.zarr/x/zarr.json").unlink()
    with pytest.raises(nos.DataError, match="x has lost its metadata"):
        read("t.zarr")
    nos.convert(save(frame(x=[1, 2], shop=["a", "b"]), "t.parquet"), "c.zarr")
    shutil.rmtree("c.zarr/text_3")
    with pytest.raises(nos.DataError, match="lacks the column 'shop'"):
        read("c.zarr")


def test_an_unknown_codec_is_no_damage():
    store()
    path = Path("t.zarr/x/zarr.json")
    metadata = json.loads(path.read_text())
    metadata["codecs"][-1] = {"name": "homemade", "configuration": {}}
    path.write_text(json.dumps(metadata))
    with pytest.raises(nos.DataError, match=r"uses an encoding that is not read.*homemade"):
        read("t.zarr")
