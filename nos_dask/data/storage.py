"""Places on disk or in an object store: their listings, and new folders in them."""

import errno
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import fsspec
from fsspec.implementations.local import LocalFileSystem

from nos_dask.data.faults import is_absence, reading, writing
from nos_dask.data.stamps import RemoteStamps, Stamp, is_http, local_stamps
from nos_dask.errors import NosError, OptionError, redact

PRIVATE_FOLDER, PRIVATE_FILE = 0o700, 0o600
_S3_LOGIN = re.compile(r"(s3a?://)([^:/@]+):([^@]+)@(.*)")
_PROBE = "_probe"
_SILENT_SECONDS = 60


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()


def home() -> Path:
    """Where generated data and the stage cache live by default."""
    base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "nos_dask"
    folder = Path(os.environ.get("NOS_DASK_HOME") or base)
    try:
        folder = folder.expanduser().absolute()
        folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
    except (OSError, RuntimeError) as failure:  # the second, for a user who has no home
        cause = getattr(failure, "strerror", failure)
        message = f"cannot create {folder}: {cause}; set NOS_DASK_HOME to a writable folder"
        raise NosError(message) from None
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
            defaults = _http_defaults() if is_http(self.url) else {}
            return fsspec.url_to_fs(self.url, **defaults | self.options)
        except (ImportError, ValueError, TypeError) as failure:
            raise OptionError(f"cannot open {self}: {failure}") from None

    @property
    def fs(self) -> Any:
        return self._opened[0]

    @cached_property
    def _stamps(self) -> RemoteStamps:
        return RemoteStamps(self.fs)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def path(self, name: str = "") -> str:
        return f"{self._opened[1].rstrip('/')}/{name}" if name else self._opened[1]

    def label(self, name: str = "") -> str:
        return f"{str(self).rstrip('/')}/{name}" if name else str(self)

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url.rstrip('/')}/{name}", self.options)

    def holds(self, name: str) -> bool:
        """fsspec's `exists` also says no when it is refused, or gets no answer."""
        with reading(str(self)):
            try:
                self.fs.info(self.path(name))
            except OSError as failure:
                if is_absence(failure):
                    return False
                raise
        return True

    def files(self) -> dict[str, Stamp]:
        """Size and version of each file below, by relative name; a lone file's name is empty."""
        with reading(str(self)):
            self.fs.invalidate_cache()
            if self.is_local:
                found = dict(local_stamps(self.path()))
            elif (own := self.fs.info(self.path()))["type"] == "file":
                found = {"": self._stamps.of(self.path(), own)}
            else:
                root = self.path().rstrip("/")
                listing = self.fs.find(root, detail=True)
                found = {
                    path[len(root) :].lstrip("/"): self._stamps.of(path, info)
                    for path, info in listing.items()
                }
        return dict(sorted(found.items(), key=lambda item: _natural(item[0])))


def _http_defaults() -> dict[str, Any]:
    """aiohttp's own limit is on a whole request: too long for silence, too short for a download."""
    from aiohttp import ClientTimeout

    limits = ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
    return {"client_kwargs": {"timeout": limits}}


def _natural(name: str) -> list[Any]:
    """Sorts part-2 before part-10, which is the order in which writers number their files."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", name))]


@contextmanager
def new_folder(target: Location, *, shared: bool = False) -> Iterator[Location]:
    """A folder to fill, which must not hold anything yet. A failure leaves nothing behind.

    On disk it appears by one rename, and unless `shared` only its owner can open it. An object
    store has no rename, so there the first writer claims the name with a file that is created only
    if it is absent.
    """
    with writing(str(target)):
        _refuse_filled(target)
        if target.is_local:
            path = os.path.realpath(target.path())
            draft = Location(f"{os.path.dirname(path)}/.{os.urandom(6).hex()}.partial")
            os.makedirs(draft.path(), 0o777 if shared else PRIVATE_FOLDER)
        else:
            draft = target
            target.fs.pipe_file(target.path("_claim"), b"", mode="create")
        try:
            yield draft
            if target.is_local:
                if not shared:
                    _make_private(Path(draft.path()))
                os.rename(draft.path(), path)  # fails if another run has filled the name
        except BaseException as failure:
            with suppress(Exception):  # storage that has just failed may again, and hide the cause
                target.fs.rm(draft.path(), recursive=True)
            if getattr(failure, "errno", None) == errno.ENOTEMPTY:
                _refuse_filled(target)
            raise


def _make_private(folder: Path) -> None:
    """The files too, so that they stay private when they are moved or copied."""
    for path in folder.rglob("*"):
        with suppress(OSError):  # some file systems have no modes
            path.chmod(PRIVATE_FOLDER if path.is_dir() else PRIVATE_FILE)


def new_folder_name(out: str | None) -> str:
    """`out` with {time} filled in, or a new name under runs/, checked before any work is done."""
    stamp = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"
    path = (out or "runs/{time}").replace("{time}", stamp)
    refuse_existing(Location(path))
    return path


def refuse_existing(target: Location) -> None:
    """Refuse now, before any work is done, a place that `new_folder` could not fill."""
    _refuse_filled(target)
    if not target.is_local:
        require_writable(target)
    elif os.path.ismount(path := os.path.realpath(target.path())):  # no rename can replace one
        raise OptionError(f"{target} is a mount point: name a new folder inside it")
    else:
        require_writable(Location(os.path.dirname(path)), str(target))


def require_writable(folder: Location, label: str | None = None) -> None:
    """By a trial, since modes tell nothing of read-only disks, full disks and buckets."""
    with writing(label or str(folder)):
        if folder.is_local:
            path = Path(folder.path())
            nearest = next(own for own in (path, *path.parents) if own.exists())
            with tempfile.TemporaryFile(dir=nearest) as file:
                file.write(b"0")
            return
        with suppress(FileExistsError):
            folder.fs.pipe_file(folder.path(_PROBE), b"", mode="create")
        with suppress(OSError):  # a bucket may allow writes but no deletes
            folder.fs.rm_file(folder.path(_PROBE))


def _refuse_filled(target: Location) -> None:
    fs, path = target.fs, target.path()
    if is_http(target.url):
        raise OptionError(f"cannot write {target}: HTTP locations can only be read")
    with writing(str(target)), suppress(FileNotFoundError):
        fs.invalidate_cache()
        names = fs.ls(path, detail=False) if fs.info(path)["type"] == "directory" else [path]
        if set(names) - {target.path(_PROBE)}:
            raise OptionError(f"{target} already exists and is never overwritten: pick a new name")
