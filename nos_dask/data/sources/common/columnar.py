"""What Parquet and Feather share: files of typed columns, in groups of rows of known length."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from nos_dask.data.filters import Filter
from nos_dask.data.levels import (
    Levels,
    dictionary_order,
    may_declare,
    noted_levels,
    pandas_categories,
)
from nos_dask.data.partitions import Implied, hive_keys, is_unnamed_index, range_index, with_implied
from nos_dask.data.source import Layout, block_rows, into_blocks
from nos_dask.data.sources.base import Listing, StoredTable
from nos_dask.data.storage import Location
from nos_dask.data.types import CATEGORY, FAULT, family, note, plain_field, with_note
from nos_dask.errors import DataError

_FILES_SAMPLED = 3


def lacks(label: str, column: str) -> DataError:
    return DataError(f"{label} lacks the column {column!r}")


@dataclass(frozen=True)
class Contents:
    """What a file says of itself."""

    schema: pa.Schema
    lengths: list[int]  # of its groups of rows
    matching: Callable[[Filter, pa.Schema, Implied], Iterable[int]] | None = None


@dataclass(frozen=True)
class Groups(ABC):
    """Consecutive groups of one file."""

    name: str
    start: int
    rows: int
    groups: range
    before: int  # rows of the file that precede them
    implied: Implied
    stamp: str  # names this file as it was when the layout was made

    @abstractmethod
    def stored(self, location: Location, names: list[str], verify: bool) -> Iterator[pa.Table]: ...

    def tables(self, location: Location, schema: pa.Schema, verify: bool) -> Iterator[pa.Table]:
        names, before = [name for name in schema.names if name not in self.implied], self.before
        for table in self.stored(location, names, verify):
            yield with_implied(table, self.implied, schema, before)
            before += len(table)


class ColumnarTable(StoredTable):
    piece: type[Groups]

    def __init__(self, location: Location, listing: Listing) -> None:
        super().__init__(location, listing)
        self._key_fields, self._keys = hive_keys(self.names)
        self.later_columns: dict[str, None] = {}  # which `layout` found beyond those of `schema`

    @abstractmethod
    def contents(self, name: str) -> AbstractContextManager[Contents]: ...

    @abstractmethod
    def heads(self, name: str, column: str) -> Iterator[pa.DictionaryArray]:
        """The first rows under each dictionary that a file stores for `column`."""

    @cached_property
    def first(self) -> tuple[str, pa.Schema, int]:
        """The name, schema and length of the first file with rows."""
        for name in self.names:
            with self.contents(name) as file:
                if rows := sum(file.lengths):
                    break
        return name, file.schema, rows

    def schema(self) -> pa.Schema:
        _, stored, rows = self.first
        categories = pandas_categories(stored)
        implied = [pa.field(name, pa.int64()) for name in range_index(stored, rows)]
        implied = [f for f in implied + self._key_fields if f.name not in stored.names]
        return pa.schema(
            plain_field(with_note(field, CATEGORY) if field.name in categories else field)
            for field in [*stored, *implied]
            if not is_unnamed_index(field.name)
        )

    def levels(self, names: Sequence[str], exact: Sequence[str]) -> Levels:
        """Every file must agree on a column in `exact`; on the others, a few files."""
        stored, wanted = self.first[1], set(names)
        from_pandas, found = pandas_categories(stored), {}
        sample = self.names[:: -(-len(self.names) // _FILES_SAMPLED)]
        for field in (field for field in stored if field.name in wanted):
            found[field.name] = noted_levels(field)
            if may_declare(field, from_pandas):
                files = self.names if field.name in exact else sample
                heads = (head for name in files for head in self.heads(name, field.name))
                found[field.name] = dictionary_order(field, from_pandas, heads)
        return {name: levels for name, levels in found.items() if levels}

    def layout(self, schema: pa.Schema, row_filter: Filter | None) -> Layout:
        pieces: list[Groups] = []
        columns, start, last_schema = _Columns(schema), 0, None
        known, most = set(self.schema().names), block_rows(len(schema))
        for name, keys in zip(self.names, self._keys):
            label = self.location.label(name)
            with self.contents(name) as file:
                if not sum(file.lengths):
                    continue
                if last_schema is None or not file.schema.equals(last_schema):
                    last_schema, present = file.schema, set(file.schema.names)
                    columns.admit(file.schema, label)
                    later = (n for n in present - known if not is_unnamed_index(n))
                    self.later_columns |= dict.fromkeys(sorted(later))
                implied = {key: value for key, value in keys.items() if key not in present}
                if absent := columns.names - present - implied.keys():
                    implied |= range_index(file.schema, sum(file.lengths))
                    for column in sorted(absent - implied.keys()):
                        raise lacks(label, column)
                kept: Iterable[int] = range(len(file.lengths))
                if row_filter and file.matching:
                    kept = set(file.matching(row_filter, schema, implied))
            joining, first, stamp = False, start, secrets.token_hex(8)
            for g, rows in enumerate(file.lengths):
                if g not in kept:
                    joining = False
                elif joining and pieces[-1].rows + rows <= most:
                    last = pieces[-1]
                    groups = range(last.groups.start, g + 1)
                    pieces[-1] = replace(last, rows=last.rows + rows, groups=groups)
                else:
                    place = start, rows, range(g, g + 1), start - first
                    pieces.append(self.piece(name, *place, implied, stamp))
                    joining = True
                start += rows
        return Layout(columns.schema(), start, into_blocks(pieces, len(schema)))


class _Columns:
    """The columns in use, widened to hold every file's values."""

    def __init__(self, schema: pa.Schema) -> None:
        self.wanted, self.names = schema, set(schema.names)
        self.found: dict[str, tuple[pa.DataType, str]] = {}

    def admit(self, stored: pa.Schema, label: str) -> None:
        for field in stored:
            if field.name not in self.names or pa.types.is_null(field.type):
                continue
            kind, wanted = plain_field(field).type, self.wanted.field(field.name)
            if pa.types.is_decimal(field.type) and family(wanted.type) == "text":
                kind = wanted.type  # long ids
            known, source = self.found.setdefault(field.name, (kind, label))
            if kind == known or note(wanted, FAULT):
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
