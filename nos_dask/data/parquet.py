"""Parquet files, folders and Hive partitions. The footers alone give every block's length."""

import itertools
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from nos_dask.data.filters import Filter
from nos_dask.data.levels import (
    Levels,
    dictionary_order,
    may_declare,
    noted_levels,
    pandas_categories,
)
from nos_dask.data.source import BATCH_VALUES, Layout, batch_rows, block_rows, into_blocks
from nos_dask.data.storage import Location, reading
from nos_dask.data.types import CATEGORY, family, plain_field, with_note
from nos_dask.errors import DataError

_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_FILES_SAMPLED = 3


def _raw(location: Location, name: str) -> Any:
    path = location.path(name)
    return pa.OSFile(path) if location.is_local else location.fs.open(path, cache_type="none")


@contextmanager
def _opened(location: Location, name: str, **settings: Any) -> Iterator[pq.ParquetFile]:
    with _raw(location, name) as file:
        # As nanoseconds, int96 timestamps overflow outside 1677 to 2262.
        yield pq.ParquetFile(file, coerce_int96_timestamp_unit="us", **settings)


@lru_cache(maxsize=4)
def _footer_slot(stamp: str) -> list[Any]:
    """Where a file's blocks share its parsed footer, which may be larger than a block."""
    return [None]


@dataclass(frozen=True)
class RowGroups:
    name: str
    start: int
    rows: int
    groups: range
    keys: dict[str, Any]
    stamp: str  # names this file as it was when the layout was made

    def tables(self, location: Location, schema: pa.Schema, verify: bool) -> Iterator[pa.Table]:
        stored = [name for name in schema.names if name not in self.keys]
        streaming, footer = self.rows * len(stored) > 4 * BATCH_VALUES, _footer_slot(self.stamp)
        with _opened(
            location,
            self.name,
            metadata=footer[0],
            pre_buffer=not location.is_local and not streaming,
            buffer_size=2**16 if streaming else 0,
            page_checksum_verification=verify,
        ) as file:
            footer[0] = file.metadata
            if streaming:
                # One task holds a huge row group, so Arrow's own threads share out its columns.
                batches = file.iter_batches(batch_rows(len(stored)), self.groups, stored)
                tables: Any = (pa.Table.from_batches([batch]) for batch in batches)
            else:
                tables = [file.read_row_groups(self.groups, stored, use_threads=False)]
            for table in tables:
                for key in self.keys.keys() & set(schema.names):
                    value = pa.scalar(self.keys[key], schema.field(key).type)
                    table = table.append_column(key, pa.repeat(value, len(table)))
                yield table


class ParquetTable:
    def __init__(self, location: Location, names: list[str]) -> None:
        self.location, self.names = location, names
        self._key_fields, self._keys = _hive_keys(names)

    def schema(self) -> pa.Schema:
        """The first file with rows sets the columns."""
        for name in self.names:
            with reading(self.location.label(name)), _opened(self.location, name) as file:
                stored, rows = file.schema_arrow, file.metadata.num_rows
            if rows:
                break
        self._stored, categories = stored, pandas_categories(stored)
        fields = [
            plain_field(with_note(field, CATEGORY) if field.name in categories else field)
            for field in stored
            if not re.fullmatch(r"__(index_level_\d+|null_dask_index)__", field.name)
        ]
        return pa.schema(fields + [key for key in self._key_fields if key.name not in stored.names])

    def levels(self, names: Sequence[str], exact: Sequence[str]) -> Levels:
        """Every row group must agree on a column in `exact`; for the others, a few files'."""
        from_pandas, found = pandas_categories(self._stored), {}
        sample = self.names[:: -(-len(self.names) // _FILES_SAMPLED)]
        wanted = set(names)
        for field in (field for field in self._stored if field.name in wanted):
            found[field.name] = noted_levels(field)
            if may_declare(field, from_pandas):
                chunks = self._heads(field.name, self.names if field.name in exact else sample)
                found[field.name] = dictionary_order(field, from_pandas, chunks)
        return {name: levels for name, levels in found.items() if levels}

    def _heads(self, column: str, names: list[str]) -> Iterator[pa.DictionaryArray]:
        """The first rows of each row group, with its dictionary."""
        for name in names:
            with reading(self.location.label(name)), _raw(self.location, name) as raw:
                footer = pq.read_metadata(raw)
                paths = [footer.schema.column(j).path for j in range(footer.num_columns)]
                if column not in paths:
                    continue
                file = pq.ParquetFile(
                    raw, metadata=footer, read_dictionary=[column], buffer_size=2**16
                )
                for g in range(footer.num_row_groups):
                    stored = footer.row_group(g).column(paths.index(column))
                    batches = file.iter_batches(1_024, [g], [column], use_threads=False)
                    for batch in itertools.islice(batches, 1):
                        # Without a stored dictionary, Arrow makes one up from the rows.
                        if stored.has_dictionary_page and pa.types.is_dictionary(batch[0].type):
                            yield batch[0]

    def layout(self, schema: pa.Schema, row_filter: Filter | None) -> Layout:
        pieces: list[RowGroups] = []
        columns, start, last_schema = _Columns(schema), 0, None
        for name, keys in zip(self.names, self._keys):
            label = self.location.label(name)
            with reading(label), _opened(self.location, name) as file:
                footer = file.metadata
                if not footer.num_rows:
                    continue
                if last_schema is None or not footer.schema.equals(last_schema):
                    last_schema, stored = footer.schema, file.schema_arrow
                    present = set(stored.names)
                    columns.admit(stored, label)
                keys = {key: value for key, value in keys.items() if key not in present}
                columns.require(present, keys, label)
            joining, stamp = False, secrets.token_hex(8)
            for g in range(footer.num_row_groups):
                group = footer.row_group(g)
                rows = group.num_rows
                if row_filter and not row_filter.may_match(partial(_span, group, keys)):
                    joining = False
                elif joining and pieces[-1].rows + rows <= block_rows(len(schema)):
                    last = pieces[-1]
                    groups = range(last.groups.start, g + 1)
                    pieces[-1] = replace(last, rows=last.rows + rows, groups=groups)
                else:
                    pieces.append(RowGroups(name, start, rows, range(g, g + 1), keys, stamp))
                    joining = True
                start += rows
        return Layout(columns.schema(), start, into_blocks(pieces, len(schema)))


class _Columns:
    """The columns in use, widened to hold every file's values."""

    def __init__(self, schema: pa.Schema) -> None:
        self.wanted, self.names = schema, set(schema.names)
        self.found: dict[str, tuple[pa.DataType, str]] = {}

    def require(self, present: set[str], keys: dict[str, Any], label: str) -> None:
        for name in sorted(self.names - present - keys.keys()):
            raise DataError(f"{label} lacks the column {name!r}")

    def admit(self, stored: pa.Schema, label: str) -> None:
        for field in stored:
            if field.name not in self.names or pa.types.is_null(field.type):
                continue
            kind = plain_field(field).type
            known, source = self.found.setdefault(field.name, (kind, label))
            if kind == known:
                continue
            if family(kind) == family(known) == "number":
                whole = pa.types.is_integer(kind) and pa.types.is_integer(known)
                self.found[field.name] = pa.int64() if whole else pa.float64(), source
            elif pa.types.is_timestamp(kind) and pa.types.is_timestamp(known):
                self.found[field.name] = pa.timestamp("ns", known.tz), source
            else:
                raise DataError(
                    f"column {field.name!r} has type {field.type} in {label}, "
                    f"but holds {family(known)} values in {source}"
                )

    def schema(self) -> pa.Schema:
        return pa.schema(
            field.with_type(self.found[field.name][0]) if field.name in self.found else field
            for field in self.wanted
        )


def _span(group: Any, keys: dict[str, Any], name: str) -> tuple[Any, Any] | None:
    if name in keys:
        return None if keys[name] is None else (keys[name], keys[name])
    for j in range(group.num_columns):
        if (chunk := group.column(j)).path_in_schema == name:
            known = chunk.statistics
            if known is None or not known.has_min_max or known.logical_type.type == "DECIMAL":
                return None
            return known.min, known.max
    return None


def _hive_keys(names: list[str]) -> tuple[list[pa.Field], list[dict[str, Any]]]:
    """Each file's key=value folders. A key is a number only if that loses nothing, unlike 007."""
    folders = [[part.split("=", 1) for part in n.split("/")[:-1] if "=" in part] for n in names]
    keys: list[dict[str, Any]] = [
        {unquote(key): None if value == _NULL_KEY else unquote(value) for key, value in pairs}
        for pairs in folders
    ]
    fields = []
    for key in dict.fromkeys(key for own in keys for key in own):
        values = {own[key] for own in keys if own.get(key) is not None}
        field = with_note(pa.field(key, pa.large_string()), CATEGORY)
        if all(re.fullmatch(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?", value) for value in values):
            whole = not any("." in value for value in values)
            field = pa.field(key, pa.int64() if whole else pa.float64())
            for own in (own for own in keys if own.get(key) is not None):
                own[key] = int(own[key]) if whole else float(own[key])
        fields.append(field)
    return fields, keys
