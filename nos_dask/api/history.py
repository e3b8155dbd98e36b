"""How the estimates moved over a folder of run records, and what changed at each step."""

import os
import warnings
from typing import Any

import numpy as np
import pandas as pd

from nos_dask.api.audit import diff
from nos_dask.data.faults import writing
from nos_dask.data.storage import Location
from nos_dask.errors import NosWarning, OptionError, RecordError, listed
from nos_dask.measuring.result import KEY
from nos_dask.results import plots
from nos_dask.results.result import Result, load
from nos_dask.results.tables import show

_RECORD = "record.json"
_MOST_PLOTTED = 60
_LONGEST_VALUE = 40


def history(
    folder: str | os.PathLike,
    *,
    plot: str | os.PathLike | None = None,
    storage_options: dict[str, Any] | None = None,
) -> pd.DataFrame:
    """One row for each run and effect below `folder`, oldest first.

    `moved` is the change since the last run with the same outcome and effect, in that run's
    standard errors, and `changed` says what differs between the two. `plot` names an SVG file.
    """
    if plot is not None and not os.fspath(plot).lower().endswith(".svg"):
        raise OptionError(f"plot {os.fspath(plot)!r} must end in .svg")
    rows, last = [], dict[tuple[str, str], Result]()
    for name, result in _runs(Location(folder, storage_options)):
        for effect, own in result.summary.iterrows():
            key = result.facts.outcome, str(effect)
            moved, changed = np.nan, ""
            if (before := last.get(key)) is not None:
                moved = (own["coef"] - before.coef[effect]) / before.se[effect]
                changed = _changes(before, result)
            rows.append(
                {"run": name, "created": pd.Timestamp(result.provenance["created"])}
                | {"outcome": key[0], "effect": effect}
                | own[["coef", "se", "lower", "upper"]].to_dict()
                | {"n": result.n, "moved": moved, "changed": changed}
            )
            last[key] = result
    table = pd.DataFrame(rows)
    if plot is not None:
        with writing(os.fspath(plot)), open(plot, "w", encoding="utf-8") as file:
            file.write(_chart(table))
    return table


def _runs(folder: Location) -> list[tuple[str, Result]]:
    """A record that cannot be trusted is left out with a warning."""
    places = (name.rpartition("/") for name in folder.files())
    names = [parent for parent, _, file in places if file == _RECORD]
    found, faults = [], []
    # A run that is still being written lies in a hidden folder.
    for name in (name for name in names if "/." not in f"/{name}"):
        place = folder / name if name else folder
        try:
            found.append((name or ".", load(place.url, place.options)))
        except RecordError as failure:
            faults.append(failure)
    if not found:
        raise faults[0] if faults else RecordError(f"{folder} holds no run record")
    for fault in faults:
        warnings.warn(f"Left out of the history: {fault}", NosWarning, stacklevel=3)
    return sorted(found, key=lambda pair: pair[1].provenance["created"])


def _changes(before: Result, after: Result) -> str:
    difference, parts = diff(before, after), []
    if "n" in difference.data:
        parts.append(f"rows {before.n:,} -> {after.n:,}")
    elif "fingerprint" in difference.data:
        parts.append("data")
    if len({own.provenance.get(KEY, {}).get("labels") for own in (before, after)}) > 1:
        parts.append("labels")
    in_both = before.provenance["options"].keys() & after.provenance["options"]
    for name, pair in difference.options.items():
        first, second = ("unset" if own is None else show(own, 6) for own in pair)
        if name in in_both or any(pair):  # an option that one release lacks counts if it is set
            brief = max(len(first), len(second)) <= _LONGEST_VALUE
            parts.append(f"{name} {first} -> {second}" if brief else name)
    if difference.versions:
        parts.append(f"versions of {listed(difference.versions, 3)}")
    return "; ".join(parts) or "nothing"


def _chart(table: pd.DataFrame) -> str:
    """Each effect's runs together. Where they are too many, the latest."""
    keys = ["outcome", "effect"] if table["outcome"].nunique() > 1 else ["effect"]
    effects = table.groupby(keys, sort=False)
    latest = effects.tail(max(_MOST_PLOTTED // effects.ngroups, 1))
    latest = latest.sort_values(keys, kind="stable").set_index([*keys, "run"])
    title = "95% interval" if len(latest) == len(table) else "95% interval, latest runs"
    return plots.intervals({title: latest})
