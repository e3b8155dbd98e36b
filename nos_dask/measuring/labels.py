"""Labels as people keep them: in any order, in several tables, with ids that were retyped."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from typing import Any, Self

import numpy as np

from nos_dask.data.dataset import Dataset
from nos_dask.data.source import batches
from nos_dask.data.types import AS_TEXT, FAULT, family, nan_as_null, note
from nos_dask.errors import DataError, OptionError, listed, suggest

_SEVERAL = -1


@dataclass(frozen=True)
class Labels:
    name: str
    values: np.ndarray  # for each listed row; NaN where it has no label
    coded_as_one: Any = None

    @property
    def present(self) -> np.ndarray:
        return ~np.isnan(self.values)

    @property
    def checksum(self) -> str:
        places = np.flatnonzero(self.present).astype("<i8")
        return hashlib.sha256(places.tobytes() + self.values[places].tobytes()).hexdigest()

    def only(self, places: Sequence[int], listed: int) -> Self:
        """As they were when the plan listed so many rows, and these had labels."""
        values = np.full(listed, np.nan)
        values[places] = self.values[places]
        return replace(self, values=values)

    @classmethod
    def read(cls, tables: Any, id: str, y: str, ids: Sequence[Any], storage: Any = None) -> Self:
        """`tables` is one table or several, and `ids` are those of the plan's rows."""
        if y == id:
            raise OptionError(f"column {y!r} has two roles: id and y")
        index, found = _Index(ids), dict[int, Any]()
        unknown, conflicting = dict[Any, None](), dict[Any, None]()
        for table in tables if isinstance(tables, list | tuple) else [tables]:
            for given, value in _pairs(table, id, y, storage):
                if (place := index.find(given)) is None:
                    unknown[given] = None
                elif value is not None and found.setdefault(place, value) != value:
                    conflicting[given] = None
        if unknown:
            raise DataError(
                f"the labels have {len(unknown):,} {id!r} that the plan does not list: "
                f"{listed(unknown, 4)}; after `extend`, use the plan that it returned"
            )
        if conflicting:
            raise DataError(f"the labels disagree on {y!r} for {id!r} {listed(conflicting, 4)}")
        values, (numbers, one) = np.full(len(ids), np.nan), _as_numbers(list(found.values()), y)
        values[list(found)] = numbers
        for place in np.flatnonzero(np.isinf(values))[:1]:
            raise DataError(f"the label {y!r} is infinite for {id!r} {ids[place]!r}")
        return cls(y, values, one)


def _pairs(table: Any, id: str, y: str, storage: Any) -> Iterator[tuple[Any, Any]]:
    """Each id with its label, or None where that is blank."""
    if getattr(table, "empty", None) is True:  # as for a wave that needed no rows
        return
    is_remote = isinstance(table, str | os.PathLike) and "://" in os.fspath(table)
    dataset = Dataset.find(table, storage if is_remote else None)
    opened, label = dataset.open(None, [id]), str(dataset) if dataset.location else "the labels"
    schema = opened.layout.schema
    for name in (id, y):
        if name not in schema.names:
            raise DataError(f"there is no column {name!r} in {label}{suggest(name, schema.names)}")
        if fault := note(schema.field(name), FAULT):
            raise DataError(f"column {name!r} of {label} {fault}")
    if stray := note(schema.field(y), AS_TEXT):
        raise DataError(f"the label {y!r} looks numeric, but {stray}: leave a gap blank")
    if family(schema.field(y).type) == "time":
        raise DataError(f"the label {y!r} must be numeric, but holds time values")
    for batch in batches(opened.layout, dataset.location_to_read(opened)):
        columns = (nan_as_null(batch.table[name]).to_pylist() for name in (id, y))
        for row, given, value in zip(batch.rows, *columns):
            value = value.strip() or None if isinstance(value, str) else value
            if given is not None:
                yield given, value
            elif value is not None:
                raise DataError(f"row {row + 1:,} of {label} has a label, but no {id!r}")


def _as_numbers(values: list[Any], y: str) -> tuple[list[Any], Any]:
    """Also the level that counts as 1, if they are not numbers."""
    texts = sorted({value for value in values if isinstance(value, str)})
    if not texts:
        return values, True if values and all(type(own) is bool for own in values) else None
    if all(_number(text) is not None for text in texts):
        return list(map(float, values)), None
    levels = [*texts, *{value for value in values if not isinstance(value, str)}]
    if len(levels) > 2 or len(levels) > len(texts):
        raise DataError(
            f"the label {y!r} must be numeric or have two levels, but holds {listed(levels, 4)}"
        )
    return [value == texts[-1] for value in values], texts[-1]


def _number(text: str) -> Decimal | None:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


class _Index:
    """Finds an id as it was written, or else as a spreadsheet may have respelled it."""

    def __init__(self, ids: Sequence[Any]) -> None:
        self._exact = {own: place for place, own in enumerate(ids) if isinstance(own, str)}
        self._loose: dict[Any, int] = {}
        for place, key in enumerate(map(self._key, ids)):
            self._loose[key] = _SEVERAL if key in self._loose else place

    @staticmethod
    def _key(given: Any) -> Any:
        # rows.csv puts an apostrophe before text that a spreadsheet would run.
        text = str(given).strip().removeprefix("'").strip()
        number = _number(text)
        return text if number is None else number

    def find(self, given: Any) -> int | None:
        if given in self._exact:
            return self._exact[given]
        place = self._loose.get(self._key(given))
        if place == _SEVERAL or (isinstance(given, float) and abs(given) > 2**53):
            raise DataError(
                f"the id {given!r} in the labels could be any of several: keep ids as text, "
                "exactly as the plan has them"
            )
        return place
