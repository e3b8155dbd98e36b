"""Stata's .dta files, as pandas reads them."""

import io
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nos_dask.data.casts import conform
from nos_dask.data.levels import with_levels
from nos_dask.data.partitions import with_implied
from nos_dask.data.roles import Roles
from nos_dask.data.source import batch_rows
from nos_dask.data.sources.common.copied import CopiedTable
from nos_dask.data.sources.common.opening import unpacked
from nos_dask.data.types import CATEGORY, plain_field, with_note
from nos_dask.errors import DataError

ValueLabels = dict[int, str]


class StataTable(CopiedTable):
    @contextmanager
    def _reader(self, name: str) -> Iterator[Any]:
        with unpacked(self.location, name) as file:
            source = file if file.seekable() else io.BytesIO(file.read())
            try:
                with pd.read_stata(source, convert_categoricals=False, iterator=True) as reader:
                    yield reader
            except ValueError as failure:
                if "version" not in str(failure).lower():
                    raise
                label = self.location.label(name)
                raise DataError(f"{label} is not a Stata file of a version that is read") from None

    def header(self, name: str) -> list[str]:
        with self._reader(name) as reader:
            return list(reader.variable_labels())

    def tables(
        self, columns: list[str], roles: Roles | None, labels: Collection[str]
    ) -> Iterator[pa.Table]:
        """A variable is a category if all its values have labels, and its role allows one."""
        files = [self._file(name, columns) for name in self.names]
        numeric = roles.amounts if roles else ()
        tables, fields, levels = [table for table, _ in files], [], {}
        for name in columns:
            named = [(table[name], own.get(name, {})) for table, own in files]
            category = name not in numeric and all(_labelled(*pair) for pair in named)
            # Two codes that share a label must not merge.
            if category and all(len(set(own.values())) == len(own) for _, own in named):
                tables = [
                    table.set_column(table.column_names.index(name), name, _text(*pair))
                    for table, pair in zip(tables, named)
                ]
                orders = [[own[code] for code in sorted(own)] for _, own in named]
                if all(order == orders[0] for order in orders):
                    levels[name] = orders[0]
            field = plain_field(self._common_field(name, tables))
            fields.append(with_note(field, CATEGORY) if category else field)
        schema = with_levels(pa.schema(fields), levels)
        for table in tables:
            yield pa.Table.from_arrays(conform(table, schema).columns, schema=schema)

    def _common_field(self, name: str, tables: list[pa.Table]) -> pa.Field:
        try:
            own = [pa.schema([table.field(name)]) for table in tables]
            return pa.unify_schemas(own, promote_options="permissive").field(name)
        except pa.ArrowException:
            raise DataError(
                f"column {name!r} differs in type or in value labels between the files of "
                f"{self.location}"
            ) from None

    def _file(self, name: str, columns: list[str]) -> tuple[pa.Table, dict[str, ValueLabels]]:
        stored, parts = self.stored(name, columns), list[pa.Table]()
        with self._reader(name) as reader:
            # pandas has no public way to ask which set of labels a variable uses.
            label_sets = dict(zip(reader.variable_labels(), reader._lbllist))
            value_labels = reader.value_labels()
        # A reader that has been asked for its labels no longer resolves long strings.
        with self._reader(name) as reader, suppress(StopIteration):
            while True:
                frame = reader.read(batch_rows(len(label_sets)))[stored]
                parts.append(pa.Table.from_pandas(frame.replace("", None), preserve_index=False))
        if not parts:
            raise DataError(f"{self.location.label(name)} has no rows")
        table = pa.concat_tables(parts, promote_options="permissive")
        table = with_implied(table, self.keys[name], self.key_schema(columns), 0)
        return table, {column: value_labels.get(label_sets[column], {}) for column in stored}


def _positions(codes: pa.ChunkedArray, labels: ValueLabels) -> pa.ChunkedArray:
    return pc.index_in(codes.cast(pa.float64()), pa.array(map(float, labels), pa.float64()))


def _labelled(codes: pa.ChunkedArray, labels: ValueLabels) -> bool:
    if not labels or pa.types.is_temporal(codes.type):
        return False
    return _positions(codes, labels).null_count == codes.null_count


def _text(codes: pa.ChunkedArray, labels: ValueLabels) -> pa.ChunkedArray:
    return pc.take(pa.array(labels.values(), pa.large_string()), _positions(codes, labels))
