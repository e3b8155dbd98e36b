"""Which of the files at a location make up the table."""

import os
import re

from fsspec.utils import glob_translate

from nos_dask import registry
from nos_dask.data.formats import HIDDEN, endings, format_of, refuse_foreign
from nos_dask.data.sources.base import Listing, StoredTable
from nos_dask.data.stamps import Files, is_http
from nos_dask.data.storage import Location
from nos_dask.errors import DataError, OptionError

_LOGS = re.compile(
    r"(?:^|(?<=/))(?:(?P<Delta>_delta_log/)|(?P<Hudi>\.hoodie(/|_partition_metadata))"
    r"|(?P<Iceberg>metadata/(snap-|[^/]*\.metadata\.json$)))"
)


def split_pattern(url: str) -> tuple[str, str]:
    """The folder to list, and the pattern that names below it must match."""
    path = url.partition("?")[0] if is_http(url) else url
    if "*" not in path or os.path.exists(url):
        return url, ""
    folder, slash, _ = url[: url.index("*")].rpartition("/")
    return folder or slash or ".", url[len(folder + slash) :]


def reader_of(kind: str) -> type[StoredTable]:
    return registry.resolve(registry.SOURCES[kind].place)


def list_table(location: Location, pattern: str, kind: str | None) -> tuple[str | None, Listing]:
    """The table's format, unless `kind` gives it, and its files."""
    files = location.files()
    kind = kind or _marked(files)
    if kind is None or not registry.SOURCES[kind].marks:
        kind, files = _by_suffix(location, files, pattern, kind)
    elif pattern and files:
        title = registry.SOURCES[kind].title
        raise DataError(f"{location} is a {title} table, which is read whole: drop the pattern")
    return kind, reader_of(kind).listing(location, files) if kind else Listing({})


def _marked(everything: Files) -> str | None:
    """The format of a folder that is one table as a whole."""
    top = {name.partition("/")[0] for name in everything}
    found = (kind for kind, own in registry.SOURCES.items() if top.intersection(own.marks.split()))
    return next(found, None)


def _by_suffix(
    location: Location, everything: Files, pattern: str, kind: str | None
) -> tuple[str | None, Files]:
    names = [name for name in everything if not HIDDEN.search(name)]
    if pattern:
        names = _matching(names, pattern)
    empty = [name for name in names if everything[name][0] == 0]
    names = [name for name in names if everything[name][0] != 0]
    if "" in names:
        if kind is None:
            refuse_foreign(str(location))
        return kind or format_of(str(location)) or "parquet", everything
    kinds = {name: format_of(name) for name in names}
    found = set(kinds.values())
    # Hive writes files with no suffix; a lone LICENSE or README beside the data is not one.
    numbered = [name for name in names if re.search(r"[0-9][^/]*$", name) and not kinds[name]]
    if kind in (None, "parquet") and "csv" not in found:
        kinds |= {name: "parquet" for name in numbered if "." not in name.rpartition("/")[2]}
    elif kind and kind not in found:  # such as Dask's 0.part
        kinds |= dict.fromkeys(numbered, kind)
    kind = kind or next((own for own in registry.SOURCES if own in kinds.values()), None)
    files = {name: everything[name] for name in names if kind and kinds[name] == kind}
    _refuse_logged_tables(location, everything, files)
    _refuse_empty_files(location, empty, files)
    for name in () if files else names:
        refuse_foreign(location.label(name))
    return kind, files


def _matching(names: list[str], pattern: str) -> list[str]:
    """As in a shell, `*` stays in its folder, and `**` is any depth of folders.

    A folder that matches stands for its files if it is a partition, is named as a table is, or
    if no file matches.
    """
    try:
        matches = re.compile(glob_translate(pattern.rstrip("/"))).match
    except ValueError:
        raise OptionError(f"in {pattern!r}, ** must stand alone, as in **/*.parquet") from None
    any_file = any(matches(name) and format_of(name) for name in names)

    def in_matching_folder(name: str) -> bool:
        folders = (name[: slash.start()] for slash in re.finditer("/", name))
        return any(
            matches(folder)
            and (not any_file or format_of(folder) or "=" in folder.rpartition("/")[2])
            for folder in folders
        )

    return [name for name in names if matches(name) or in_matching_folder(name)]


def _refuse_empty_files(location: Location, empty: list[str], chosen: Files) -> None:
    """A failed write leaves one that is named as its neighbours are. The others are markers."""
    suffixes = {endings(name)[0] for name in chosen}
    for label in map(location.label, empty):
        if format_of(label) and (not chosen or endings(label)[0] in suffixes):
            raise DataError(f"{label} is an empty file: restore it, or delete it if it had no rows")


def _refuse_logged_tables(location: Location, everything: Files, chosen: Files) -> None:
    """Only their logs say which of these tables' files are current."""
    roots = {n[: log.start()]: log.lastgroup for n in everything if (log := _LOGS.search(n))}
    for root, kind in roots.items():
        if any(name.startswith(root) for name in chosen):
            advice = "name that folder itself" if kind == "Delta" else "export it as plain Parquet"
            raise DataError(
                f"{location.label(root.rstrip('/'))} is {'an' if kind == 'Iceberg' else 'a'} "
                f"{kind} table, whose old files would be read too: {advice}"
            )
