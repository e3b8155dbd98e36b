"""A file's stamp: its size and a version that changes whenever its content does."""

import hashlib
import os
import stat
import time
from collections.abc import Iterator, Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from urllib.parse import urlsplit

from nos_dask.data.faults import reading
from nos_dask.errors import DataError

Stamp = tuple[int, str]
Files = dict[str, Stamp]  # by their names below a location
_VERSION_KEYS = (
    *("ETag", "etag", "generation", "Content-MD5", "Digest"),
    *("LastModified", "last_modified", "mtime", "modificationTime"),
)
_SETTLED_SECONDS = 60


def is_http(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def local_stamps(path: str, name: str = "") -> Iterator[tuple[str, Stamp]]:
    with reading(path):
        status = os.stat(path)
        children = os.listdir(path) if stat.S_ISDIR(status.st_mode) else None
    if children is None:
        # The change time catches a rewrite that keeps the size and restores the modified time.
        yield name, (status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}")
    for child in children or ():
        yield from local_stamps(f"{path}/{child}", f"{name}/{child}" if name else child)


class RemoteStamps:
    """Stamps from a store's own versions, or from the content where it has none to trust."""

    def __init__(self, fs: Any) -> None:
        self.fs = fs
        # Fixed now, so that a file is stamped in the same way for the whole of a run.
        self.settled = time.time() - _SETTLED_SECONDS

    def of(self, path: str, info: Mapping[str, Any]) -> Stamp:
        if info.get("mimetype") == "text/html" and info.get("url", "").endswith("/"):
            # Its stamp would say nothing of the files below it.
            raise DataError(f"{path} is a web page or a folder: over HTTP, name one file")
        version = next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None)
        version = version or self._if_settled(info.get("Last-Modified", ""))
        if version is None or info["size"] is None:
            return self._of_content(path)
        if is_http(path) and (query := urlsplit(path).query):
            # A version holds for one URL, and labels drop the query, which may pick the file.
            version += hashlib.sha256(query.encode()).hexdigest()
        return info["size"], version

    def _if_settled(self, date: str) -> str | None:
        """HTTP's dates count whole seconds, and some servers give the time of the request."""
        parsed = parsedate_tz(date)
        return date if parsed and mktime_tz(parsed) < self.settled else None

    def _of_content(self, path: str) -> Stamp:
        hasher, size = hashlib.sha256(), 0
        in_one_request = {"block_size": 0} if is_http(path) else {}
        with self.fs.open(path, "rb", **in_one_request) as file:
            while chunk := file.read(2**22):
                hasher.update(chunk)
                size += len(chunk)
        return size, hasher.hexdigest()
