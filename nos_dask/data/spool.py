"""Private Parquet copies of CSV and Stata files, which the passes read instead."""

import filecmp
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from nos_dask.data.faults import writing
from nos_dask.data.sources.common.copied import Reread
from nos_dask.data.storage import Location, digest
from nos_dask.data.writers import write_table

_DRAFT = ".partial"


def discard(folder: str | Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def draft_copy(
    tables: Callable[[], Iterator[pa.Table]], parent: str | None, source: str, version: str
) -> Iterator[str]:
    """A new copy, which only its owner can enter. Any failure or interruption removes it."""
    with writing(f"a copy of {source} in {parent or 'the temporary folder'}"):
        folder = tempfile.mkdtemp(_DRAFT, f"csv-{digest(source)[:16]}-{version[:16]}-", parent)
    try:
        with writing(folder):
            while True:
                try:
                    write_table(tables(), Location(folder), "parquet")
                    break
                except Reread:
                    for part in Path(folder).iterdir():
                        part.unlink()
        yield folder
    except BaseException:
        discard(folder)
        raise


def keep_copy(draft: str) -> str:
    """Keep a copy for later runs, unless an equal one is kept, and drop those of older data."""
    own, kept = Path(draft), None
    _, source, version, _ = own.name.split("-")
    for other in own.parent.glob(f"csv-{source}-*"):
        if other.name.split("-")[2] != version:
            discard(other)
        elif other.suffix != _DRAFT and _equal(own, other):
            kept = other
    with writing(draft):
        if kept is None:
            return str(own.rename(own.with_suffix("")))
        os.utime(kept)  # pruning goes by age
    discard(own)
    return str(kept)


def _equal(own: Path, other: Path) -> bool:
    names = sorted(os.listdir(own))
    same = filecmp.cmpfiles(own, other, names, shallow=False)[0]
    return same == names == sorted(os.listdir(other))
