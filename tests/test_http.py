"""Data on a real HTTP server: versions that can be trusted, and the true cause of a failure."""

import time
from email.utils import formatdate
from pathlib import Path

import pytest
import servers
from support import QUICK, assert_matches, assert_same, cli, cli_json, error_line, flags, table

import nos_dask as nos
from nos_dask.data import storage

pytestmark = pytest.mark.slow
FRAME = table(3_000)
SWAPPED = FRAME.rename(columns={"d1": "d2", "d2": "d1"})  # as a file, of the same size
LONG_AGO = formatdate(10**9, usegmt=True)


def as_csv(frame):
    return frame.to_csv(index=False).encode()


def run(url):
    return cli_json("run", url, *flags(QUICK))


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"Last-Modified": lambda: formatdate(usegmt=True)},
        {"Last-Modified": formatdate(time.time() + 86_400, usegmt=True)},
    ],
    ids=["no version", "the time of the request", "a date that has not settled"],
)
def test_a_file_with_no_version_to_trust_is_never_stale(web, on_server, headers, batches_read):
    web.headers, web.body = headers, as_csv(FRAME)
    first = run(f"{web.url}/t.csv")
    batches_read.clear()
    assert (run(f"{web.url}/t.csv"), batches_read) == (first, [])
    web.body = as_csv(SWAPPED)
    assert_matches(run(f"{web.url}/t.csv"), nos.fit(SWAPPED, **QUICK))


@pytest.mark.parametrize(
    ("header", "before", "after"),
    [("ETag", '"1"', '"2"'), ("Last-Modified", LONG_AGO, formatdate(10**9 + 1, usegmt=True))],
)
def test_a_version_spares_the_download(web, header, before, after):
    def stamp(query=""):
        return storage.Location(f"{web.url}/t.csv{query}").files()

    web.headers, web.body = {header: before}, as_csv(FRAME)
    first = stamp()
    assert len(web.paths) == 1
    assert stamp() == first
    assert stamp("?year=1") != stamp("?year=2")
    web.headers = {header: after}
    assert stamp() != first


def test_a_file_of_undeclared_length_is_measured(web):
    web.headers, web.body = {"Content-Length": None, "ETag": '"1"'}, as_csv(FRAME)
    assert storage.Location(f"{web.url}/t.csv").files()[""][0] == len(web.body)


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.csv.zip"])
def test_a_csv_of_undeclared_length_is_read(web, name):
    FRAME.to_csv(name, index=False)
    web.headers, web.body, web.ranges = {"Content-Length": None}, Path(name).read_bytes(), False
    assert_same(nos.fit(f"{web.url}/{name}", **QUICK), nos.fit(FRAME, **QUICK))


@pytest.mark.parametrize(("status", "cause"), [(401, "HTTP 401"), (404, "is not a run record")])
def test_a_record_out_of_reach_is_not_called_absent(web, status, cause):
    web.status = status
    with pytest.raises(nos.NosError, match=cause):
        nos.verify(f"{web.url}/run")


def test_verify_does_not_match_on_size_alone(web):
    url, web.body = f"{web.url}/t.csv", as_csv(FRAME.assign(unused=1))
    record = nos.fit(url, **QUICK).save("run")
    assert "The fingerprint matches." in nos.verify(record, url)
    web.body = as_csv(FRAME.assign(unused=2))
    assert "The fingerprint matches." not in nos.verify(record, url)
    web.body = as_csv(SWAPPED.assign(unused=1))
    with pytest.raises(nos.RecordError, match="fingerprint differs"):
        nos.verify(record, url)


@pytest.mark.parametrize(
    ("status", "kind", "cause"),
    [
        (401, nos.DataError, "cannot be read: the server answered HTTP 401 Unauthorized"),
        (403, nos.DataError, "cannot be read: the server answered HTTP 403 Forbidden"),
        (404, nos.DataError, "does not exist"),
        (429, nos.StorageError, "failed: the server answered HTTP 429 Too Many Requests"),
        (503, nos.StorageError, "failed: the server answered HTTP 503 Service Unavailable"),
    ],
)
def test_a_status_is_named(web, status, kind, cause):
    web.status = status
    with pytest.raises(kind, match=f"t.csv {cause}$"):
        nos.fit(f"{web.url}/t.csv?token=hunter2", **QUICK)


def test_a_server_that_is_down_or_silent(web, monkeypatch):
    with pytest.raises(nos.StorageError, match="Cannot connect to host"):
        nos.fit(f"http://127.0.0.1:{servers.free_port()}/t.csv", **QUICK)
    monkeypatch.setattr(storage, "_SILENT_SECONDS", 0.1)
    web.headers = {"ETag": lambda: time.sleep(3)}
    with pytest.raises(nos.StorageError, match="timed out"):
        nos.fit(f"{web.url}/t.csv", **QUICK)


def test_parquet_on_a_server_without_ranges_is_not_called_damaged(web):
    web.body, web.ranges = FRAME.to_parquet(), False
    with pytest.raises(nos.DataError, match=r"t\.parquet cannot be read: .*range requests"):
        nos.fit(f"{web.url}/t.parquet", **QUICK)


def test_a_folders_page_is_not_taken_for_data(web):
    web.headers, web.body = {"Content-Type": "text/html"}, b"<a href='zarr.json'>zarr.json</a>"
    with pytest.raises(nos.DataError, match="is a web page or a folder"):
        nos.fit(f"{web.url}/t.zarr/", **QUICK)


def test_nothing_is_written_over_http(web):
    FRAME.to_parquet("t.parquet")
    outcome = cli("run", "t.parquet", *flags(QUICK), "--direct", "--out", f"{web.url}/run")
    assert "can only be read" in error_line(outcome)
    assert not web.paths
