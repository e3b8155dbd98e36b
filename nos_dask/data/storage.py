"""Places on disk or in an object store, their listings, and what their failures mean."""

import errno
import hashlib
import json
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from nos_dask.errors import DataError, NosError, OptionError, StorageError, redact

_S3_LOGIN = re.compile(r"(s3a?://)([^:/@]+):([^@]+)@(.*)")
_FULL = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT, errno.EROFS)
_WRONG_PATH = (errno.ENOTDIR, errno.EEXIST, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def home() -> Path:
    """Where generated data and the stage cache live by default."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nos_dask"
    folder = Path(os.environ.get("NOS_DASK_HOME") or base)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


class Location:
    """A path or URL. It may hold credentials, so it is never cached, logged or recorded."""

    def __init__(self, url: str | os.PathLike, options: Mapping[str, Any] | None = None) -> None:
        self.url, self.options = os.fspath(url), dict(options or {})
        if login := _S3_LOGIN.fullmatch(self.url):
            self.url = login[1] + login[4]
            self.options |= {"key": unquote(login[2]), "secret": unquote(login[3])}
        elif "://" not in self.url:
            self.url = os.path.abspath(os.path.expanduser(self.url))

    def __repr__(self) -> str:
        return redact(self.url)

    def __reduce__(self) -> tuple:
        return Location, (self.url, self.options)

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        try:
            return fsspec.url_to_fs(self.url, **self.options)
        except (ImportError, ValueError, TypeError) as failure:
            raise OptionError(f"cannot open {self}: {failure}") from None

    @property
    def fs(self) -> Any:
        return self._opened[0]

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def path(self, name: str = "") -> str:
        return f"{self._opened[1].rstrip('/')}/{name}" if name else self._opened[1]

    def label(self, name: str = "") -> str:
        return f"{str(self).rstrip('/')}/{name}" if name else str(self)

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url.rstrip('/')}/{name}", self.options)

    def files(self) -> dict[str, tuple[int, str]]:
        """Size and version of each file below, by relative name; a lone file's name is empty."""
        with reading(str(self)):
            self.fs.invalidate_cache()
            if self.is_local:
                found = dict(_walk(self.path(), ""))
            elif (own := self.fs.info(self.path()))["type"] == "file":
                found = {"": _remote_version(own)}
            else:
                root = self.path().rstrip("/")
                listing = self.fs.find(root, detail=True)
                found = {
                    path[len(root) :].lstrip("/"): _remote_version(info)
                    for path, info in listing.items()
                }
        return dict(sorted(found.items(), key=lambda item: _natural(item[0])))


def _walk(path: str, name: str) -> Iterator[tuple[str, tuple[int, str]]]:
    status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        for child in os.listdir(path):
            yield from _walk(f"{path}/{child}", f"{name}/{child}" if name else child)
    else:
        # The change time catches a rewrite that keeps the size and restores the modified time.
        yield name, (status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns}")


def _remote_version(info: Mapping[str, Any]) -> tuple[int, str]:
    keys = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created")
    return info["size"], next((str(info[key]) for key in keys if key in info), "")


def _natural(name: str) -> list[Any]:
    """Sorts part-2 before part-10, which is the order in which writers number their files."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", name))]


def may_pass(failure: BaseException) -> bool:
    """Whether a failure is worth another attempt. Arrow reports damage as OSError with no errno."""
    if isinstance(failure, FileNotFoundError | PermissionError):
        return False
    if isinstance(failure, OSError) and failure.errno is not None:
        return failure.errno not in (*_FULL, *_WRONG_PATH)
    from_network = type(failure).__module__.split(".")[0] in ("botocore", "aiohttp")
    return from_network or isinstance(failure, ConnectionError | TimeoutError)


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Turn whatever a reader raises into one line that names the file."""
    try:
        yield
    except (NosError, MemoryError):
        raise
    except FileNotFoundError:
        raise DataError(f"{label} does not exist") from None
    except Exception as failure:
        if may_pass(failure):
            raise StorageError(f"reading {label} failed: {failure}") from None
        state = "" if isinstance(failure, PermissionError) else " is damaged or"
        raise DataError(f"{label}{state} cannot be read: {failure}") from None


@contextmanager
def writing(label: str) -> Iterator[None]:
    try:
        yield
    except Exception as failure:
        if may_pass(failure):
            raise StorageError(f"writing {label} failed: {failure}") from None
        if isinstance(failure, OSError):
            raise NosError(f"cannot write {label}: {failure.strerror or failure}") from None
        raise


@contextmanager
def new_folder(target: Location) -> Iterator[Location]:
    """A folder to fill, which must not hold anything yet. A failure leaves nothing behind.

    On disk it appears by one rename. An object store has no rename, so there the first writer
    claims the name with a file that is created only if it is absent.
    """
    fs, path = target.fs, target.path().rstrip("/")
    with writing(str(target)):
        refuse_existing(target)
        if target.is_local:
            parent, name = os.path.split(path)
            draft = Location(f"{parent}/.{name}.{os.urandom(4).hex()}.partial")
            os.makedirs(draft.path())
        else:
            draft = target
            fs.pipe_file(target.path("_claim"), b"", mode="create")
        try:
            yield draft
            if target.is_local:
                os.rename(draft.path(), path)  # fails if another run has filled the name
        except BaseException as failure:
            fs.rm(draft.path(), recursive=True)
            if getattr(failure, "errno", None) == errno.ENOTEMPTY:
                refuse_existing(target)
            raise


def refuse_existing(target: Location) -> None:
    with writing(str(target)):
        target.fs.invalidate_cache()
        path = target.path()
        if target.fs.exists(path) and (target.fs.isfile(path) or target.fs.ls(path)):
            raise OptionError(f"{target} already exists and is never overwritten: pick a new name")
