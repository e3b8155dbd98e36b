"""The stage cache. Entries appear whole, and one that is damaged counts as absent.

Entries are pickles and the pilot's holds raw rows, so a cache needs the same trust as the code
and the same protection as the data.
"""

import io
import os
import pickle
import re
import shutil
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from nos_dask.data.faults import reading, writing
from nos_dask.data.storage import PRIVATE_FILE, PRIVATE_FOLDER, Location, digest, home
from nos_dask.pipeline.environment import software

ABSENT = object()
_OURS = re.compile(r"[0-9a-f]{64}\.stage(\.[0-9a-f]+\.partial)?")


def spool_folder() -> str:
    """Where flows keep the Parquet copies of CSV files, between runs too."""
    folder = home() / "csv"
    with writing(str(folder)):
        folder.mkdir(PRIVATE_FOLDER, exist_ok=True)
    return str(folder)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, given: Sequence[Any]) -> None:
        super().__init__(file)
        self._places = {id(own): place for place, own in enumerate(given)}

    def persistent_id(self, value: Any) -> int | None:
        if isinstance(value, Location):
            raise pickle.PicklingError("a location may hold credentials, and is never cached")
        return self._places.get(id(value))


class _Unpickler(pickle.Unpickler):
    def __init__(self, payload: memoryview, given: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(payload))
        self._given = given

    def persistent_load(self, place: int) -> Any:
        return self._given[place]


class StageCache:
    def __init__(self, url: str | None) -> None:
        self.location = Location(url or home() / "stages")

    def _path(self, key: str) -> str:
        return self.location.path(f"{digest(key, software())}.stage")

    def get(self, key: str, given: Sequence[Any] = ()) -> Any:
        with reading(f"the cache {self.location}"):
            try:
                stored = memoryview(self.location.fs.cat_file(self._path(key)))
                if zlib.crc32(stored[:-4]).to_bytes(4) != stored[-4:]:
                    return ABSENT
                value = _Unpickler(stored[:-4], given).load()
            except (OSError, EOFError, pickle.UnpicklingError):
                return ABSENT
        return value if getattr(value, "is_intact", True) else ABSENT

    def put(self, key: str, value: Any, given: Sequence[Any] = ()) -> None:
        """Wherever `value` holds one of the stage's `given` arguments, only its place is kept."""
        fs, path, buffer = self.location.fs, self._path(key), io.BytesIO()
        _Pickler(buffer, given).dump(value)
        payload = buffer.getbuffer()
        with writing(f"the cache {self.location}"):
            draft = path  # an object store shows an object only once it is whole
            if self.location.is_local:
                os.makedirs(self.location.path(), PRIVATE_FOLDER, exist_ok=True)
                draft = f"{path}.{os.urandom(4).hex()}.partial"
                Path(draft).touch(PRIVATE_FILE)  # a folder that the user made may be open to all
            try:
                with fs.open(draft, "wb") as file:
                    file.write(payload)
                    file.write(zlib.crc32(payload).to_bytes(4))
                if draft != path:
                    os.replace(draft, path)
            finally:
                if draft != path and os.path.exists(draft):
                    os.remove(draft)

    def entries(self) -> dict[str, dict[str, Any]]:
        fs, root = self.location.fs, self.location.path()
        with reading(f"the cache {self.location}"):
            fs.invalidate_cache()
            try:
                listing = fs.ls(root, detail=True)
            except FileNotFoundError:
                listing = []
        return {e["name"]: e for e in listing if _OURS.fullmatch(e["name"].rpartition("/")[2])}

    def prune(self, older_than_days: float) -> int:
        """Delete old entries and CSV copies, and nothing else. Returns how many."""
        fs, limit = self.location.fs, time.time() - older_than_days * 86_400
        with writing(f"the cache {self.location}"):
            stale = [path for path in self.entries() if fs.modified(path).timestamp() <= limit]
            for path in stale:
                fs.rm_file(path)
            copies = [e.path for e in os.scandir(spool_folder()) if e.stat().st_mtime <= limit]
            for path in copies:
                shutil.rmtree(path)
        return len(stale) + len(copies)
