"""One seed gives one result, wherever the rows are and however they are cut."""

import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from support import QUICK, ROLES, assert_matches, assert_same, cli_json, flags, table

import nos_dask as nos
from nos_dask.data import source
from nos_dask.data.sources import parquet

FRAME = table(12_000)
X = FRAME.filter(like="x")


def parquet_file(rows):
    FRAME.to_parquet("t.parquet", row_group_size=rows)
    return "t.parquet"


def parquet_folder(tmp="parts"):
    dd.from_pandas(FRAME, npartitions=23).to_parquet(tmp)
    FRAME[:0].to_parquet(f"{tmp}/part.5a.parquet")
    open(f"{tmp}/_SUCCESS", "w").close()
    return tmp


def hive():
    FRAME.assign(key=np.arange(len(FRAME)) // 1_000).to_parquet("hive", partition_cols=["key"])
    return "hive"


def zarr_group(version, chunks):
    group = zarr.open_group("t.zarr", mode="w", zarr_format=version)
    for name in ("y", "d1", "d2"):
        group.create_array(name, data=FRAME[name].to_numpy(), chunks=(777,))
    group.create_array("x", data=X.to_numpy(), chunks=chunks)
    return "t.zarr"


def zarr_matrix(**layout):
    zarr.create_array("m", data=FRAME.to_numpy(), attributes={"columns": list(FRAME)}, **layout)
    return "m"


def csv():
    FRAME.to_csv("t.csv.gz", index=False)
    return "t.csv.gz"


def arrays(wrap=np.asarray):
    return {name: wrap(FRAME[name].to_numpy()) for name in ("y", "d1", "d2")} | {
        "x": wrap(np.ascontiguousarray(X))
    }


SOURCES = {
    "arrow": lambda: pa.table(FRAME),
    "polars": lambda: pl.from_pandas(FRAME),
    "dask frame": lambda: dd.from_pandas(FRAME, npartitions=7),
    "numpy": arrays,
    "dask arrays": lambda: arrays(lambda a: da.from_array(a, chunks=(1_700, 2)[: a.ndim])),
    "one row group": lambda: parquet_file(10**6),
    "small row groups": lambda: parquet_file(311),
    "folder": parquet_folder,
    "pattern": lambda: f"{parquet_folder()}/part.*.parquet",
    "hive": hive,
    "zarr 2": lambda: zarr_group(2, (5_000, 5)),
    "zarr 3 by column": lambda: zarr_group(3, (12_000, 1)),
    "zarr matrix": lambda: zarr_matrix(chunks=(900, 3)),
    "zarr shards": lambda: zarr_matrix(chunks=(500, 4), shards=(2_000, 8)),
    "csv": csv,
    "converted to zarr": lambda: nos.convert(csv(), "c.zarr"),
    "converted to parquet": lambda: nos.convert(zarr_matrix(chunks=(900, 3)), "c"),
}


@pytest.fixture(scope="module")
def expected():
    return nos.fit(FRAME, **QUICK)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(source, "_BLOCK_ROWS", 1_300)
    monkeypatch.setattr(source, "_BATCH_ROWS", 450)


@pytest.mark.parametrize("name", SOURCES)
def test_every_source_gives_the_same_rows_and_estimate(name, expected, small_blocks):
    result = nos.fit(SOURCES[name](), **QUICK)
    assert_same(result, expected)
    np.testing.assert_allclose(result.probabilities.compute(), expected.probabilities.compute())


@pytest.mark.parametrize("method", ["optimal", "uniform", "scan", "full"])
def test_threads_and_chunks_change_nothing_under_defaults(method, request):
    options = ROLES | {"method": method, "seed": 2}
    first = nos.fit(FRAME, **options, threads=1)
    request.getfixturevalue("small_blocks")
    assert_same(nos.fit(parquet_file(311), **options, threads=7), first)


def test_the_command_line_matches_python(expected):
    assert_matches(cli_json("run", parquet_file(5_000), *flags(QUICK), "--direct"), expected)


@pytest.mark.parametrize("learner", ["auto", "lasso", "gbm", "rf"])
@pytest.mark.parametrize("factor", [1e-6, 37.0])
def test_rescaling_y_rescales_the_estimate_and_nothing_else(learner, factor):
    options = QUICK | {"learner": learner}
    base, scaled = nos.fit(FRAME, **options), nos.fit(FRAME.assign(y=FRAME.y * factor), **options)
    assert scaled.sample["draws"].equals(base.sample["draws"])
    np.testing.assert_allclose(
        scaled.summary[["coef", "se"]] / factor, base.summary[["coef", "se"]], rtol=1e-9
    )
    np.testing.assert_allclose(scaled.nuisances["value"], base.nuisances["value"], rtol=1e-9)


@pytest.mark.parametrize("method", ["optimal", "uniform", "scan", "full"])
def test_two_reads_and_lazy_probabilities(method, batches_read, small_blocks):
    result = nos.fit(parquet_file(1_000), **ROLES, method=method, learner="lasso")
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too early")):
        probabilities = result.probabilities
    assert sum(batches_read) == 2 * len(FRAME)
    assert isinstance(probabilities, da.Array)
    assert probabilities.chunks == ((1_000,) * 12,)
    assert probabilities.sum().compute() == pytest.approx(1)


def test_a_comparison_shares_its_reads_and_matches_single_runs(batches_read):
    options = {k: v for k, v in QUICK.items() if k not in ("learner", "seed")}
    found = nos.compare(
        FRAME, learners=["lasso", "gbm"], criteria=["A", "uniform"], seeds=[3, 4], **options
    )
    assert sum(batches_read) == 2 * len(FRAME)
    assert len(found.table) == 16
    alone = nos.fit(FRAME, **options, learner="gbm", method="uniform", seed=4)
    assert found.table.loc[("d2", "gbm", "uniform", 4), "coef"] == pytest.approx(alone.coef["d2"])


def test_columns_out_of_use_are_not_read(expected):
    pq.write_table(pa.table(FRAME.assign(unused=1.5 * FRAME.y)), "t.parquet")
    chunk = pq.read_metadata("t.parquet").row_group(0).column(FRAME.shape[1])
    with open("t.parquet", "r+b") as file:
        file.seek(chunk.dictionary_page_offset)
        file.write(b"\xff" * 200)
    assert_same(nos.fit("t.parquet", **QUICK), expected)
    with pytest.raises(nos.DataError, match=r"t\.parquet is damaged"):
        nos.fit("t.parquet", **QUICK | {"x": "*"})


def test_memory_does_not_grow_with_the_rows_of_one_huge_row_group(monkeypatch):
    monkeypatch.setattr(source, "_BATCH_ROWS", 10_000)
    monkeypatch.setattr(parquet, "BATCH_VALUES", 100_000)
    peaks = []
    for rows in (100_000, 100_000, 1_000_000):
        table(rows).to_parquet("t.parquet", row_group_size=rows)
        previous, pool = pa.default_memory_pool(), pa.proxy_memory_pool(pa.default_memory_pool())
        _POOLS.append(pool)
        pa.set_memory_pool(pool)
        tracemalloc.start()
        nos.fit("t.parquet", **QUICK, memory=16)  # which bounds the rows kept to learn from
        peaks.append(tracemalloc.get_traced_memory()[1] + pool.max_memory())
        tracemalloc.stop()
        pa.set_memory_pool(previous)
    assert peaks[2] < 1.5 * peaks[1]


_POOLS = []  # a pool must outlive every buffer that came from it


def test_a_pilot_is_uniform_though_most_blocks_are_unusable(small_blocks):
    frame = FRAME.assign(y=FRAME.y.where(np.arange(len(FRAME)) < 3_000))
    assert_same(nos.fit(frame, **QUICK), nos.fit(FRAME[:3_000], **QUICK))


def test_an_omitted_seed_is_drawn_and_recorded():
    options = QUICK | {"seed": None}
    first, second = nos.fit(FRAME, **options), nos.fit(FRAME, **options)
    assert first.seed != second.seed
    assert_same(nos.fit(FRAME, **options | {"seed": first.seed}), first)
    assert isinstance(first.summary, pd.DataFrame)
