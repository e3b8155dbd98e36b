"""Which format a file's name says it has, and opening it as that."""

import io
import lzma
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from nos_dask.data.faults import reading
from nos_dask.data.stamps import is_http
from nos_dask.data.storage import Location
from nos_dask.errors import DataError, listed

# In a folder of several formats, the first of these is the table.
SUFFIXES = {
    "parquet": ("parquet", "parq", "pq"),
    "csv": ("csv", "tsv", "tab", "txt", "psv"),
    "feather": ("feather", "arrow", "ipc", "ftr"),
    "stata": ("dta",),
}
FORMATS = ("zarr", *SUFFIXES)
READ = "Parquet, Zarr, CSV, Feather or Stata"
HIDDEN = re.compile(r"(^|/)[._][^=/]*(/|$)")
_NOT_READ = {
    "an Excel workbook": "xlsx xlsm xlsb xls",
    "an OpenDocument spreadsheet": "ods",
    "a JSON file": "json jsonl ndjson",
    "an SPSS file": "sav zsav por",
    "a SAS file": "sas7bdat xpt",
    "an R file": "rds rda rdata fst",
    "a MATLAB file": "mat",
    "an ORC file": "orc",
    "an Avro file": "avro",
    "an HDF5 or netCDF file": "h5 hdf hdf5 nc",
    "a NumPy file": "npy npz",
    "a pickle": "pkl pickle",
    "a database": "db sqlite sqlite3 duckdb",
    "an XML or HTML file": "xml html htm",
    "an archive other than zip": "tar tgz 7z rar",
}
_ARROW_CODECS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_PACKINGS = (*_ARROW_CODECS, "xz", "lzma", "zip")
_SIGNATURES = {"parquet": (b"PAR1", "a Parquet file"), "feather": (b"ARROW1", "a Feather 2 file")}


def _endings(name: str) -> tuple[str, str]:
    """The suffixes for the format and for the compression: ('csv', 'gz') of a.csv.gz."""
    endings = ["", "", *name.lower().rpartition("/")[2].split(".")[1:]]
    return (endings[-2], endings[-1]) if endings[-1] in _PACKINGS else (endings[-1], "")


def format_of(name: str) -> str | None:
    suffix, packing = _endings(name)
    found = (kind for kind, suffixes in SUFFIXES.items() if suffix in suffixes)
    return next(found, "csv" if packing == "zip" and not _foreign(name) else None)


def _foreign(name: str) -> str | None:
    suffix = _endings(name)[0]
    return next((what for what, suffixes in _NOT_READ.items() if suffix in suffixes.split()), None)


def refuse_foreign(label: str) -> None:
    if what := _foreign(label):
        raise DataError(f"{label} is {what}, which is not read: save the table as {READ}")


def unsupported(label: str, failure: Exception) -> DataError:
    return DataError(f"{label} uses an encoding that is not read: {failure}")


@contextmanager
def binary_file(location: Location, name: str, kind: str) -> Iterator[Any]:
    """A Parquet or Feather file. One that never was such is not called damaged."""
    path, label = location.path(name), location.label(name)
    with (
        reading(label),
        pa.OSFile(path) if location.is_local else location.fs.open(path, cache_type="none") as file,
    ):
        try:
            yield file
        except pa.ArrowNotImplementedError as failure:
            raise unsupported(label, failure) from None
        except (pa.ArrowException, OSError):
            signature, what = _SIGNATURES[kind]
            file.seek(0)
            start = file.read(len(signature))
            if start == b"PARE":
                raise DataError(f"{label} is encrypted Parquet, which is not read") from None
            if not signature.startswith(start):
                raise DataError(
                    f"{label} is not {what}: if it is {READ} under another name, "
                    "rename it or set `format`"
                ) from None
            raise


@contextmanager
def unpacked(location: Location, name: str) -> Iterator[Any]:
    """A file's bytes from its start, decompressed as its name says."""
    label = location.label(name)  # which has no query string, unlike a signed URL
    packing = _endings(label)[1]
    # One plain request: not every web server can send a range of bytes.
    streamed = is_http(location.url) and packing != "zip"
    with reading(label), ExitStack() as stack:
        settings = {"block_size": 0} if streamed else {}
        file = stack.enter_context(location.fs.open(location.path(name), **settings))
        if packing == "zip":
            file = _only_table(stack.enter_context(zipfile.ZipFile(file)), label)
        elif packing in _ARROW_CODECS:
            file = pa.CompressedInputStream(file, _ARROW_CODECS[packing])
        elif packing:
            file = stack.enter_context(lzma.open(file))
        yield stack.enter_context(io.BufferedReader(_Raw(file)) if streamed else file)


class _Raw(io.RawIOBase):
    """A network stream as the io module expects one, so that short reads are filled."""

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        found = self.stream.read(len(buffer))
        buffer[: len(found)] = found
        return len(found)


def _only_table(archive: zipfile.ZipFile, label: str) -> Any:
    names = [n for n in archive.namelist() if not n.endswith("/")]
    names = [n for n in names if not HIDDEN.search(n)] or names
    names = [n for n in names if format_of(n) or _foreign(n)] or names
    if len(names) != 1:
        raise DataError(
            f"{label} holds {len(names)} files ({listed(names)}): "
            "unpack it, and name the file or the folder that is the table"
        )
    refuse_foreign(f"{label}/{names[0]}")
    if format_of(names[0]) not in (None, format_of(label) or "csv"):
        raise DataError(f"{label} holds {names[0]!r}: unpack it first")
    try:
        return archive.open(names[0])
    except RuntimeError as failure:  # a password, or a method such as Deflate64
        raise unsupported(label, failure) from None
