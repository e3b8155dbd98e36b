"""Columns that a file's rows do not hold: key=value folders, and a range index from pandas."""

import re
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from nos_dask.data.numerals import Spellings
from nos_dask.data.types import CATEGORY, with_note

_NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
_NUMBER = r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?"

Implied = dict[str, Any]  # for each column its one value, or a range with one for each row


def hive_keys(names: list[str]) -> tuple[list[pa.Field], list[Implied]]:
    """The key columns, and each file's values."""
    folders = [[part.split("=", 1) for part in n.split("/")[:-1] if "=" in part] for n in names]
    keys: list[Implied] = [
        {unquote(key): None if value == _NULL_KEY else unquote(value) for key, value in pairs}
        for pairs in folders
    ]
    fields = []
    for key in dict.fromkeys(key for own in keys for key in own):
        spelled = list({own[key] for own in keys if own.get(key) is not None})
        typed = typed_keys(spelled)
        field, values = pa.field(key, typed.type), dict(zip(spelled, typed.to_pylist()))
        fields.append(with_note(field, CATEGORY) if typed.type == pa.large_string() else field)
        for own in (own for own in keys if key in own):
            own[key] = values.get(own[key])
    return fields, keys


def typed_keys(spelled: list[str]) -> pa.Array:
    """A key is a number only if that loses nothing, unlike 007, or 1.10 beside 1.1."""
    text = pa.array(spelled, pa.large_string())
    if all(re.fullmatch(_NUMBER, value) for value in spelled):
        if not any("." in value for value in spelled):
            return text.cast(pa.int64())
        return text if Spellings().merged(text) else text.cast(pa.float64())
    return text.cast(pa.bool_()) if {v.lower() for v in spelled} <= {"true", "false"} else text


def is_unnamed_index(column: str) -> bool:
    return bool(re.fullmatch(r"__(index_level_\d+|null_dask_index)__", column))


def range_index(stored: pa.Schema, rows: int) -> Implied:
    """pandas saves an evenly spaced index as three numbers, which slicing the rows makes stale."""
    for index in (stored.pandas_metadata or {}).get("index_columns", []):
        if isinstance(index, dict) and index["name"] is not None:
            name, values = str(index["name"]), range(index["start"], index["stop"], index["step"])
            return {name: values} if len(values) == rows and name not in stored.names else {}
    return {}


def with_implied(table: pa.Table, implied: Implied, schema: pa.Schema, before: int) -> pa.Table:
    """Add the implied columns of `schema` to rows that follow `before` others in their file."""
    rows = len(table)
    for name in (name for name in implied if schema.get_field_index(name) >= 0):
        if isinstance(value := implied[name], range):
            column = pa.array(value.start + value.step * np.arange(before, before + rows))
        else:
            column = pa.repeat(pa.scalar(value, schema.field(name).type), rows)
        table = table.append_column(name, column)
    return table
