"""Opening a file: in place to seek in it, or as a stream that is unpacked."""

import io
import lzma
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from nos_dask.data.faults import reading
from nos_dask.data.formats import (
    ARROW_CODECS,
    HIDDEN,
    endings,
    foreign,
    format_of,
    formats_read,
    refuse_foreign,
    unsupported,
)
from nos_dask.data.stamps import is_http
from nos_dask.data.storage import Location
from nos_dask.errors import DataError, listed


@contextmanager
def binary_file(location: Location, name: str, signature: bytes, what: str) -> Iterator[Any]:
    """A file to seek in. One that lacks its `signature` was never `what`, so is not damaged."""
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
            file.seek(0)
            start = file.read(len(signature))
            if start == b"PARE":
                raise DataError(f"{label} is encrypted Parquet, which is not read") from None
            if not signature.startswith(start):
                raise DataError(
                    f"{label} is not {what}: if it is {formats_read()} under another name, "
                    "rename it or set `format`"
                ) from None
            raise


@contextmanager
def unpacked(location: Location, name: str) -> Iterator[Any]:
    """A file's bytes from its start, decompressed as its name says."""
    label = location.label(name)  # which has no query string, unlike a signed URL
    packing = endings(label)[1]
    # One plain request: not every web server can send a range of bytes.
    streamed = is_http(location.url)
    with reading(label), ExitStack() as stack:
        settings = {"block_size": 0} if streamed else {}
        file = stack.enter_context(location.fs.open(location.path(name), **settings))
        if packing == "zip":
            if streamed:  # its index is at its end
                download = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(file, download)
                file = download
            file = _only_table(stack.enter_context(zipfile.ZipFile(file)), label)
        elif packing in ARROW_CODECS:
            file = pa.CompressedInputStream(file, ARROW_CODECS[packing])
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
    names = [n for n in names if format_of(n) or foreign(n)] or names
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
