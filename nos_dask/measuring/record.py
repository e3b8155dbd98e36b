"""A plan as it is kept: its options, its waves and its table's checksums. Its only data are ids."""

import hashlib
import json
import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from nos_dask.data.storage import Location, digest
from nos_dask.errors import RecordError
from nos_dask.measuring.contents import Contents
from nos_dask.measuring.maths.waves import Wave, wave_keys
from nos_dask.measuring.options import Selection
from nos_dask.results.record import CHECKSUMS, check_files, read_file, write_files
from nos_dask.results.tables import export
from nos_dask.spec import parse

FORMAT = 1
PLAN, ROWS = "plan.json", "rows.csv"


@dataclass(frozen=True)
class Entry:
    """A wave, with its ids and what it was chosen from."""

    wave: Wave
    ids: list[Any]
    created: str
    # For a later wave: y, the labels' checksum, the places in the plan that had one, and any
    # target_se with the largest standard error at the time.
    after: dict[str, Any] | None = None

    def store(self) -> dict[str, Any]:
        wave = self.wave
        return {
            "created": self.created,
            "after": self.after,
            "next_key": wave.next_key if np.isfinite(wave.next_key) else None,
            "ids": self.ids,
            "rows": wave.rows.tolist(),
            "importance": wave.importance.tolist(),
            "keys": wave.keys.tolist(),
        }

    @classmethod
    def restore(cls, tree: dict[str, Any]) -> Self:
        rows = np.array(tree["rows"], np.intp)
        importance, keys = (np.array(tree[key], float) for key in ("importance", "keys"))
        if not len(tree["ids"]) == len(rows) == len(importance) == len(keys):
            raise ValueError("a wave's lists differ in length")
        wave = Wave(rows, importance, keys, float(tree["next_key"] or np.inf))
        return cls(wave, tree["ids"], tree["created"], tree["after"])


@dataclass(frozen=True)
class PlanRecord:
    selection: Selection
    provenance: dict[str, Any]  # as a run record's
    contents: Contents
    entries: list[Entry]

    @property
    def waves(self) -> list[Wave]:
        return [entry.wave for entry in self.entries]

    @property
    def ids(self) -> list[Any]:
        return [own for entry in self.entries for own in entry.ids]

    @property
    def seed(self) -> int:
        return self.provenance["options"]["seed"]

    @property
    def checksum(self) -> str:
        """Of the rows, their chances and their table."""
        waves = [(wave.rows.tolist(), wave.keys.tolist(), wave.next_key) for wave in self.waves]
        return digest([own for own in waves if own[0]], vars(self.contents))

    def rows(self, entry: Entry) -> pd.DataFrame:
        name = self.selection.id
        columns = {name: entry.ids, "chance" + "_" * (name == "chance"): entry.wave.chances}
        return pd.DataFrame(columns)

    def _sheet(self) -> bytes:
        return export(self.rows(self.entries[-1]).set_index(self.selection.id), "csv").encode()

    def save(self, path: str | os.PathLike, storage_options: Any = None) -> str:
        content = {
            "format": FORMAT,
            "selection": self.selection.model_dump(),
            "provenance": self.provenance,
            "contents": vars(self.contents),
            "waves": [entry.store() for entry in self.entries],
        }
        files = {PLAN: json.dumps(content).encode(), ROWS: self._sheet()}
        return write_files(Location(path, storage_options), files)

    @classmethod
    def read(cls, folder: Location) -> Self:
        if not folder.holds(PLAN):
            raise RecordError(f"{folder} is not a plan: it has no {PLAN}")
        # People type their labels into rows.csv, which must not lock them out of the plan.
        stored = read_file(folder, PLAN)
        line = f"{hashlib.sha256(stored).hexdigest()}  {PLAN}".encode()
        if not folder.holds(CHECKSUMS) or line not in read_file(folder, CHECKSUMS).splitlines():
            raise RecordError(f"{folder.label(PLAN)} does not match its checksum")
        try:
            content = json.loads(stored)
            if content["format"] > FORMAT:
                raise RecordError(
                    f"{folder} has format {content['format']}: upgrade nos_dask to open it"
                )
            return cls(
                parse(Selection, content["selection"]),
                content["provenance"],
                Contents(**content["contents"]),
                list(map(Entry.restore, content["waves"])),
            )
        except (KeyError, TypeError, ValueError) as failure:
            raise RecordError(f"the plan {folder} is malformed: {failure!r}") from None

    def check(self, folder: Location) -> None:
        """Raise unless the order and the chances follow from the seed, and rows.csv shows them."""
        check_files(folder, everything=True, required=(PLAN, ROWS))
        for number, wave in enumerate(self.waves):
            keys = wave_keys(self.seed, number, wave.rows, wave.importance)
            ordered = np.all(np.diff([*keys, wave.next_key]) >= 0)
            if not ordered or not np.allclose(keys, wave.keys, rtol=1e-12, atol=0):
                raise RecordError(f"wave {number + 1} of {folder} does not follow from its seed")
        if read_file(folder, ROWS) != self._sheet():
            raise RecordError(f"{ROWS} in {folder} does not show the recorded rows")
