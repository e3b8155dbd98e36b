"""The run record: a folder of JSON and NumPy arrays, with checksums. schema.py has its keys."""

import gzip
import hashlib
import io
import json
import os
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from nos_dask.data.faults import reading
from nos_dask.data.storage import Location, new_folder
from nos_dask.errors import NosError, RecordError
from nos_dask.results import report, schema
from nos_dask.results.findings import Findings
from nos_dask.results.migrations import migrate

CHECKSUMS = "SHA256SUMS"  # written last: a folder without it is not a record
Opened = TypeVar("Opened", bound=Findings)
_PROBABILITIES = "probabilities.zarr"
_REQUIRED = ("record.json", "evidence.npz", "nuisances.json.gz")


def _pack(tree: Any, path: str, arrays: dict[str, np.ndarray]) -> Any:
    """The tree as JSON. The overall estimates stay in it to be read, and other arrays go aside."""
    if isinstance(tree, dict):
        return {key: _pack(inner, f"{path}.{key}", arrays) for key, inner in tree.items()}
    if isinstance(tree, list):
        return [_pack(item, f"{path}.{i}", arrays) for i, item in enumerate(tree)]
    if not isinstance(tree, np.ndarray):
        return tree
    if path.startswith(("estimates.overall", "estimates.scan")):
        return {"values": tree.tolist()}
    arrays[path] = tree
    return {"array": path}


def _unpack(tree: Any, arrays: Any) -> Any:
    if isinstance(tree, list):
        return [_unpack(item, arrays) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if "array" in tree or "values" in tree:
        return arrays[tree["array"]] if "array" in tree else np.array(tree["values"], float)
    return {key: _unpack(inner, arrays) for key, inner in tree.items()}


def save(
    result: Findings, path: str | os.PathLike, probabilities: bool, options: Any = None
) -> str:
    target, arrays, packed = Location(path, options), dict[str, Any](), io.BytesIO()
    evidence = schema.evidence_of(result.model)
    content = {
        "format": schema.FORMAT,
        "facts": schema.FACTS.store(result.facts),
        "estimates": _pack(schema.ESTIMATES.store(result.estimates), "estimates", arrays),
        "provenance": result.provenance,
        "evidence": _pack(evidence.store(result.evidence), "evidence", arrays),
    }
    np.savez(packed, allow_pickle=False, **arrays)
    files = {
        "record.json": json.dumps(content, indent=1).encode(),
        "evidence.npz": packed.getvalue(),
        "nuisances.json.gz": gzip.compress(json.dumps(result.origin.fitted()).encode(), 1, mtime=0),
        "summary.csv": result.export("csv").encode(),
        "report.html": report.page(result).encode(),
    }
    return write_files(target, files, result.probabilities if probabilities else None)


def write_files(target: Location, files: dict[str, bytes], probabilities: Any = None) -> str:
    """Into a new private folder, with their checksums."""
    with new_folder(target) as folder:
        sums = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
        for name, data in files.items():
            folder.fs.pipe_file(folder.path(name), data)
        if probabilities is not None:
            _store_probabilities(probabilities, folder / _PROBABILITIES)
            names = (f"{_PROBABILITIES}/{name}" for name in (folder / _PROBABILITIES).files())
            sums |= {name: _checksum(folder, name) for name in names}
        lines = "".join(f"{checksum}  {name}\n" for name, checksum in sums.items())
        folder.fs.pipe_file(folder.path(CHECKSUMS), lines.encode())
    return str(target)


def _store_probabilities(values: Any, location: Location) -> None:
    import zarr.codecs

    from nos_dask.data.sources.zarr.table import store_at

    chunk = min(len(values), 2**20)
    array = zarr.create_array(
        store_at(location, read_only=False),
        shape=values.shape,
        chunks=(chunk,),
        dtype=float,
        fill_value=np.nan,
        compressors=zarr.codecs.ZstdCodec(checksum=True),
    )
    # A slab at a time through this process, since workers may not see the record's folder.
    for start in range(0, len(values), 16 * chunk):
        array[start : start + 16 * chunk] = values[start : start + 16 * chunk].compute()


def read_file(folder: Location, name: str) -> bytes:
    with reading(folder.label(name)):
        return folder.fs.cat_file(folder.path(name))


def _checksum(folder: Location, name: str) -> str:
    return hashlib.sha256(read_file(folder, name)).hexdigest()


def check_files(folder: Location, *, everything: bool, required: tuple = _REQUIRED) -> None:
    """Raise unless the files match their checksums. Probabilities count only in `everything`."""
    if not folder.holds(CHECKSUMS):
        raise RecordError(f"{folder} is not a run record: it has no {CHECKSUMS}")
    lines = read_file(folder, CHECKSUMS).decode(errors="replace").splitlines()
    sums = {name: checksum for checksum, _, name in (line.partition("  ") for line in lines)}
    present = folder.files().keys()
    for name in sorted({*required, *sums}):
        if name not in present or name not in sums:
            raise RecordError(f"the record {folder} lacks {name} or its checksum")
        if (everything or "/" not in name) and _checksum(folder, name) != sums[name]:
            raise RecordError(f"{folder.label(name)} does not match its checksum")


@dataclass(frozen=True)
class Recorded:
    folder: Location
    format: int  # as written
    provenance: dict[str, Any]

    def probabilities(self) -> Any:
        import dask.array as da

        from nos_dask.data.sources.zarr.table import store_at

        if not self.folder.holds(_PROBABILITIES):
            raise RecordError(f"{self.folder} was saved without its probabilities")
        return da.from_zarr(store_at(self.folder / _PROBABILITIES))

    def fitted(self) -> dict[str, Any]:
        return json.loads(gzip.decompress(read_file(self.folder, "nuisances.json.gz")))


def read(path: str | os.PathLike, storage_options: Any, kind: type[Opened]) -> Opened:
    folder = Location(path, storage_options)
    check_files(folder, everything=False)
    try:
        content = json.loads(read_file(folder, "record.json"))
        if content["format"] > schema.FORMAT:
            raise RecordError(
                f"{folder} has format {content['format']}: upgrade nos_dask to open it"
            )
        with np.load(io.BytesIO(read_file(folder, "evidence.npz")), allow_pickle=False) as arrays:
            content |= {key: _unpack(content[key], arrays) for key in ("evidence", "estimates")}
        origin = Recorded(folder, content["format"], content["provenance"])
        migrate(content)
        return kind(
            schema.evidence_of(content["facts"]["model"]).restore(content["evidence"]),
            schema.ESTIMATES.restore(content["estimates"]),
            schema.FACTS.restore(content["facts"]),
            origin,
        )
    except NosError:
        raise
    except (KeyError, TypeError, ValueError) as failure:
        raise RecordError(f"the record {folder} is malformed: {failure!r}") from None
