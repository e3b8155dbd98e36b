"""Decimal columns that hold ids with more digits than a float keeps apart."""

from collections.abc import Collection
from typing import Any

import pyarrow as pa

from nos_dask.data.numerals import Spellings
from nos_dask.data.source import batches
from nos_dask.data.storage import Location
from nos_dask.data.types import AS_TEXT, LONG_DECIMAL, note, with_note


def keep_ids_apart(
    table: Any, location: Location | None, schema: pa.Schema, labels: Collection[str]
) -> pa.Schema:
    """`schema`, with text for each column whose values would merge.

    Warehouses export every integer as a long decimal, so the type does not tell. Columns in
    `labels` are read in full, and other whole numbers as far as their first batch.
    """
    scales = {field.name: note(field, LONG_DECIMAL) for field in schema}
    in_full = [name for name, scale in scales.items() if scale and name in labels]
    sampled = [name for name, scale in scales.items() if scale == "0" and name not in labels]
    merged: dict[str, str] = {}
    for names in filter(None, (in_full, sampled)):
        layout = table.layout(pa.schema((name, pa.large_string()) for name in names), None)
        seen = {name: Spellings() for name in names}
        for batch in batches(layout, location):
            for name in (name for name in names if name not in merged):
                text = batch.table[name].cast(pa.large_string())
                if reason := seen[name].merged(text):
                    merged[name] = reason
            if names is sampled or merged.keys() >= set(names):
                break
    return pa.schema(
        with_note(field.with_type(pa.large_string()), AS_TEXT, merged[field.name])
        if field.name in merged
        else field
        for field in schema
    )
