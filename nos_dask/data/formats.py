"""Which format a file's name says it has, and what is said of those that are not read."""

import re

from nos_dask import registry
from nos_dask.errors import DataError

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
ARROW_CODECS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_PACKINGS = (*ARROW_CODECS, "xz", "lzma", "zip")


def formats_read() -> str:
    *others, last = (own.title for own in registry.SOURCES.values())
    return f"{', '.join(others)} or {last}"


def endings(name: str) -> tuple[str, str]:
    """The suffixes for the format and for the compression: ('csv', 'gz') of a.csv.gz."""
    parts = ["", "", *name.lower().rpartition("/")[2].split(".")[1:]]
    return (parts[-2], parts[-1]) if parts[-1] in _PACKINGS else (parts[-1], "")


def format_of(name: str) -> str | None:
    suffix, packing = endings(name)
    return _registered(suffix) or ("csv" if packing == "zip" and not foreign(name) else None)


def _registered(suffix: str) -> str | None:
    found = (kind for kind, own in registry.SOURCES.items() if suffix in own.suffixes.split())
    return next(found, None)


def foreign(name: str) -> str | None:
    """What a file is, if that is well known and has no reader."""
    suffix = endings(name)[0]
    found = (what for what, suffixes in _NOT_READ.items() if suffix in suffixes.split())
    return None if _registered(suffix) else next(found, None)


def refuse_foreign(label: str) -> None:
    if what := foreign(label):
        raise DataError(f"{label} is {what}, which is not read: save the table as {formats_read()}")


def unsupported(label: str, failure: Exception) -> DataError:
    return DataError(f"{label} uses an encoding that is not read: {failure}")
