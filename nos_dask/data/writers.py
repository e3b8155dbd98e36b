"""Parquet and Zarr writers, with checksums and chunks that suit a pass."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nos_dask.data.levels import noted_levels
from nos_dask.data.source import block_rows
from nos_dask.data.storage import Location
from nos_dask.data.types import CATEGORY, family, note, numbers
from nos_dask.errors import DataError, OptionError

Format = Literal["parquet", "zarr"]
_GROUPS_PER_FILE = 16
_COLUMNS_PER_CHUNK = 8


def output_format(target: Location, given: str | None) -> Format:
    chosen = given or ("zarr" if target.url.rstrip("/").endswith(".zarr") else "parquet")
    if chosen not in ("parquet", "zarr"):
        raise OptionError(f"format must be parquet or zarr, not {given!r}")
    return "zarr" if chosen == "zarr" else "parquet"


def write_table(tables: Iterable[pa.Table], folder: Location, kind: Format) -> int:
    """Stream `tables` into an empty folder, and return the number of rows."""
    return (_write_zarr if kind == "zarr" else _write_parquet)(_even_chunks(tables), folder)


def _even_chunks(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting = None
    for table in tables:
        waiting = table if waiting is None else pa.concat_tables([waiting, table])
        size = block_rows(table.num_columns)
        while len(waiting) >= size:
            yield waiting.slice(0, size)
            waiting = waiting.slice(size)
    if waiting is not None and len(waiting):
        yield waiting


def _write_parquet(chunks: Iterator[pa.Table], folder: Location) -> int:
    rows = 0
    for part, first in enumerate(chunks):
        text = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
        with (
            folder.fs.open(folder.path(f"part-{part:05}.parquet"), "wb") as file,
            pq.ParquetWriter(
                file, first.schema, use_dictionary=text, write_page_checksum=True
            ) as out,
        ):
            out.write_table(first, len(first))
            rows += len(first)
            for _, chunk in zip(range(_GROUPS_PER_FILE - 1), chunks):
                out.write_table(chunk, len(chunk))
                rows += len(chunk)
    return rows


def _write_zarr(chunks: Iterator[pa.Table], folder: Location) -> int:
    """Numbers of one type share a matrix. Text becomes codes, and times are kept as times."""
    import zarr.codecs

    from nos_dask.data.sources.zarr.table import store_at

    group = zarr.open_group(store_at(folder, read_only=False), mode="a")
    arrays: dict[str, Any] = {}
    levels: dict[str, pa.Array] = {}
    rows = 0
    for chunk in chunks:
        parts: dict[str, dict[str, np.ndarray]] = {}
        for j, (name, column) in enumerate(zip(chunk.column_names, chunk.columns)):
            if family(column.type) == "text":
                declared = noted_levels(chunk.field(j))
                key = f"category_{j}" if declared else f"text_{j}"
                known = levels.get(key, pa.array(declared or [], column.type))
                known = pc.unique(pa.chunked_array([known, *column.drop_null().chunks]))
                levels[key] = known
                parts[key] = {name: pc.index_in(column, known).fill_null(-1).to_numpy()}
            else:
                values = _storable(name, column)
                key = values.dtype.name.replace("[", "_").rstrip("]")
                parts.setdefault(key, {})[name] = values
        for key, columns in parts.items():
            block = np.array(list(columns.values())).T
            if key not in arrays:
                arrays[key] = group.create_array(
                    key,
                    shape=(0, len(columns)),
                    chunks=(len(chunk), min(len(columns), _COLUMNS_PER_CHUNK)),
                    dtype=block.dtype,
                    compressors=zarr.codecs.ZstdCodec(level=1, checksum=True),
                    attributes={"columns": list(columns)},
                    config={"write_empty_chunks": True},
                )
            arrays[key].append(block)
        rows += len(chunk)
        group.attrs.update(_attributes(chunk.schema))
    for key, known in levels.items():
        arrays[key].attrs["categories"] = known.to_pylist()
    return rows


def _attributes(schema: pa.Schema) -> dict[str, Any]:
    from nos_dask.data.sources.zarr.table import BOOLEANS, CATEGORICAL, COMPLETE, TIME_ZONES

    return {
        COMPLETE: True,
        "columns": schema.names,
        BOOLEANS: [field.name for field in schema if field.type == pa.bool_()],
        CATEGORICAL: [field.name for field in schema if note(field, CATEGORY) is not None],
        TIME_ZONES: {f.name: f.type.tz for f in schema if getattr(f.type, "tz", None)},
    }


def _storable(name: str, column: pa.ChunkedArray) -> np.ndarray:
    """Zarr has no nulls, so whole numbers and booleans become floats, with NaN for a gap."""
    if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
        return column.to_numpy()
    if pa.types.is_integer(column.type):
        extremes = pc.min_max(column).as_py()
        if max(abs(extremes["min"] or 0), extremes["max"] or 0) > 2**53:
            raise DataError(
                f"column {name!r} has integers too large for Zarr's floats: use Parquet"
            )
    values = numbers(column)
    return values if pa.types.is_floating(column.type) else values.astype(float)
