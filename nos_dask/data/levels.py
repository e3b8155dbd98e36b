"""The order of a text column's levels, where its writer chose one.

Many dictionaries merely list values as they first appeared. Taking that for a choice would let
the order of the rows set an effect's sign.
"""

import json
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nos_dask.data.casts import cast
from nos_dask.data.types import LEVELS, family, note, plain_field, with_note

Levels = dict[str, list]


def pandas_categories(schema: pa.Schema) -> set[str]:
    columns = (schema.pandas_metadata or {}).get("columns", [])
    return {c.get("field_name") or c["name"] for c in columns if c["pandas_type"] == "categorical"}


def may_declare(field: pa.Field, from_pandas: set[str]) -> bool:
    """Whether a stored column's dictionary is worth a look."""
    by_polars = any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or {})
    coded = pa.types.is_dictionary(field.type) or field.name in from_pandas
    return coded and not by_polars and family(plain_field(field).type) == "text"


def dictionary_order(
    field: pa.Field, from_pandas: set[str], chunks: Iterable[pa.DictionaryArray]
) -> list | None:
    """The dictionary that all chunks share, unless it may be the order of appearance."""
    chosen = field.name in from_pandas or getattr(field.type, "ordered", False)
    shared = None
    for chunk in filter(len, chunks):
        if shared is None:
            shared, seen = chunk.dictionary, pc.unique(chunk.indices).drop_null().to_numpy()
            if not chosen and np.array_equal(seen, np.arange(len(seen))):
                return None
        elif not chunk.dictionary.equals(shared):
            return None
    return None if shared is None else cast(shared, pa.large_string()).drop_null().to_pylist()


def table_levels(table: pa.Table, names: Sequence[str]) -> Levels:
    from_pandas, found = pandas_categories(table.schema), {}
    for field in map(table.field, names):
        found[field.name] = noted_levels(field)
        if pa.types.is_dictionary(field.type) and may_declare(field, from_pandas):
            found[field.name] = dictionary_order(field, from_pandas, table[field.name].chunks)
    return {name: levels for name, levels in found.items() if levels}


def noted_levels(field: pa.Field) -> list | None:
    return json.loads(note(field, LEVELS) or "null")


def with_levels(schema: pa.Schema, levels: Levels) -> pa.Schema:
    """`schema` with each declared order as a note, which the writers store."""
    return pa.schema(
        with_note(field, LEVELS, json.dumps(levels.get(field.name)))
        if field.name in levels or note(field, LEVELS)
        else field
        for field in schema
    )
