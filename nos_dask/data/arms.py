"""Treatments whose values are levels. The census counts them, and each gets an indicator."""

from collections import Counter
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nos_dask import limits
from nos_dask.data.roles import Roles
from nos_dask.errors import DataError, OptionError, listed, suggest

_FEWEST_ROWS = 10

Counts = Counter[tuple[str, Any, Any]]  # rows, by column, level and group


def count_levels(roles: Roles, table: pa.Table, keep: Any, group: pa.ChunkedArray | None) -> Counts:
    counts = Counts()
    for name in roles.levelled:
        keys = {"level": table[name]} | ({} if group is None else {"group": group})
        own = pa.table(keys) if len(keep) == len(table) else pa.table(keys).take(keep)
        found = own.group_by(list(keys), use_threads=False).aggregate([([], "count_all")])
        _refuse_many(roles, name, pc.unique(found["level"])[: limits.TREATMENTS + 2].to_pylist())
        for row in found.to_pylist():
            counts[name, row["level"], row.get("group")] = row["count_all"]
    return counts


def merged(roles: Roles, left: Counts, right: Counts) -> Counts:
    counts = left + right
    for name in roles.levelled:
        _refuse_many(roles, name, _levels(counts, name))
    return counts


def _levels(counts: Counts, name: str) -> list[Any]:
    return sorted({level for column, level, _ in counts if column == name})


def _label(roles: Roles, name: str) -> str:
    return roles.labels[roles.targets.index(name)]


def _refuse_many(roles: Roles, name: str, levels: list[Any]) -> None:
    if len(levels) > limits.TREATMENTS + 1:
        advice = "give it as numbers, or merge its levels"
        if not isinstance(levels[0], str):
            advice = f"make arms of it, as in '{name} > 0', or leave out estimand and reference"
        raise DataError(
            f"{_label(roles, name)} is taken as levels, but has over {limits.TREATMENTS + 1} "
            f"of them: {advice}"
        )


def spelled(level: Any) -> str:
    return str(int(level) if isinstance(level, float) and level.is_integer() else level)


def _matches(level: Any, text: str) -> bool:
    if isinstance(level, bool):
        return text.lower() in (str(level).lower(), str(int(level)))
    return text in (str(level), spelled(level), level if isinstance(level, str) else f"{level}.0")


def with_arms(roles: Roles, counts: Counts) -> Roles:
    """A treatment with two levels keeps its name, unless one of them is named as the reference."""
    arms, names, wanted = {}, {}, roles.reference
    indicators: dict[str, tuple[str, Any]] = {}
    for name in roles.levelled:
        place = {level: i for i, level in enumerate(roles.levels.get(name, []))}
        levels = sorted(_levels(counts, name), key=lambda level: place.get(level, len(place)))
        named = [
            v for v in levels if wanted is not None and name in roles.d and _matches(v, wanted)
        ]
        arms[name] = levels = named + [level for level in levels if level not in named]
        is_binary = levels == [0, 1] or (len(levels) == 2 and isinstance(levels[0], str))
        if name not in roles.d and len(levels) > 1 and not is_binary:
            raise DataError(
                f"{_label(roles, name)} must be 0 or 1, or text with two levels, but holds "
                f"{listed(levels, 4)}"
            )
        if len(levels) > 1 and (named or not is_binary):
            own = {f"{name}[{spelled(level)}]": (name, level) for level in levels[1:]}
            names[name], indicators = list(own), indicators | own
            _refuse_rare(roles, counts, name, levels)
    if wanted is not None and not any(_matches(arms[n][0], wanted) for n in arms if n in roles.d):
        known = [spelled(level) for name in arms if name in roles.d for level in arms[name]]
        raise OptionError(
            f"reference {wanted!r} is not among the treatment's levels, {listed(known)}"
            f"{suggest(wanted, known)}"
        )
    effects = tuple(effect for name in roles.d for effect in names.get(name, [name]))
    limits.require_at_most(len(effects), limits.TREATMENTS, "treatments and their levels")
    return replace(roles, d=effects, arms=arms, indicators=indicators)


def _refuse_rare(roles: Roles, counts: Counts, name: str, levels: list[Any]) -> None:
    """Such a level is often a slip of the pen, and its few residuals would give no interval."""
    for group in sorted({group for _, _, group in counts}, key=str):
        rarest = min(levels, key=lambda level: counts[name, level, group])
        if (rows := counts[name, rarest, group]) < _FEWEST_ROWS:
            place = f" where {roles.by!r} is {group!r}" if roles.by else ""
            raise DataError(
                f"treatment {name!r} is {rarest!r} in {rows} of the rows{place}, and a level "
                f"takes {_FEWEST_ROWS}: mend it, or leave such rows out with `where`"
            )
