"""Writing tables: simulated ones, and copies of others as Parquet or Zarr."""

import os
from typing import Any

import pyarrow as pa

from nos_dask.data.dataset import Dataset
from nos_dask.data.levels import with_levels
from nos_dask.data.source import batches
from nos_dask.data.storage import Location, digest, home, new_folder, refuse_existing
from nos_dask.data.types import AS_TEXT, CATEGORY, FAULT, note, with_note
from nos_dask.data.writers import output_format, write_table
from nos_dask.errors import DataError, OptionError
from nos_dask.simulation.designs import blocks, design_named
from nos_dask.spec import Simulation, parse


def simulate(out: str | os.PathLike, *, format: str | None = None, **options: Any) -> str:
    """Write a simulated table into the new folder `out`. Options: design, n, q and seed."""
    simulation, target = parse(Simulation, options), Location(out)
    kind, _ = output_format(target, format), design_named(simulation.design)
    with new_folder(target, shared=True) as folder:
        write_table(blocks(simulation), folder, kind)
    return str(target)


def generated(options: dict[str, Any]) -> str:
    """The folder of a catalog's simulated table, which is written on first use."""
    simulation = parse(Simulation, options)
    folder = home() / "data" / f"{simulation.design}-{digest(simulation.model_dump())[:12]}"
    if not folder.exists():
        try:
            simulate(folder, **options)
        except OptionError:
            if not folder.exists():  # else another run has just written it
                raise
    return str(folder)


def convert(
    data: str | os.PathLike,
    out: str | os.PathLike,
    *,
    format: str | None = None,
    categorical: Any = (),
    storage_options: dict[str, Any] | None = None,
) -> str:
    """Copy a table into the new folder `out`, with checksums and chunks that suit a pass."""
    target = Location(out, storage_options if "://" in os.fspath(out) else None)
    kind = output_format(target, format)
    refuse_existing(target)
    dataset = Dataset.find(data, storage_options if "://" in os.fspath(data) else None)
    labels = [categorical] if isinstance(categorical, str) else categorical
    opened = dataset.open(None, labels)
    schema = opened.layout.schema
    for field in schema:
        if fault := note(field, FAULT):
            raise DataError(f"column {field.name!r} {fault}")
        if (stray := note(field, AS_TEXT)) and field.name not in labels:
            raise DataError(
                f"column {field.name!r} looks numeric, but {stray}: mend the values, or name the "
                "column in `categorical` to keep it as text"
            )
    noted = pa.schema(
        with_note(field, CATEGORY) if note(field, AS_TEXT) else field
        for field in with_levels(schema, opened.levels)
    )
    rows = batches(opened.layout, dataset.location_to_read(opened))
    with new_folder(target, shared=True) as folder:
        write_table((pa.table(batch.table.columns, schema=noted) for batch in rows), folder, kind)
        dataset.refuse_change()
    return str(target)
