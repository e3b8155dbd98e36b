"""Several analyses in one table, a column each, as a paper shows them."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from nos_dask.errors import OptionError, redact
from nos_dask.results.about import labels
from nos_dask.results.effects import Effects
from nos_dask.results.result import load
from nos_dask.results.tables import Exported, Grid, show, show_fact

Run = Effects | str | os.PathLike
_NOTE = "Standard errors in parentheses."
_DIGITS = 3  # of a standard error
_MOST_PLACES = 10


def table(results: Run | Iterable[Run] | Mapping[Any, Run], format: str = "text") -> Exported:
    """Effects and standard errors side by side, as text, markdown, html, csv or latex.

    `results` are results or paths of run records, in a list or in a dict by heading.
    """
    headings, runs = _columns(results)
    terms = [dict(zip(run.coef.index, zip(run.coef, run.se))) for run in runs]
    effects, facts, values = list[list[str]](), list[list[str]](), list[list[Any]]()
    for key in dict.fromkeys(key for own in terms for key in own):
        name = ", ".join(map(str, key)) if isinstance(key, tuple) else key
        shown = [_rounded(*own[key]) if key in own else ("", "") for own in terms]
        effects += map(list, zip((show(name), ""), *shown))
        exact = [own.get(key, ("", "")) for own in terms]
        values += map(list, zip((name, name), ("coef", "se"), *exact))
    for fact, label in labels(key for run in runs for key in run.about).items():
        own = [run.about.get(fact, "") for run in runs]
        facts.append([show(label), *map(show_fact, own)])
        values.append([label, "", *own])
    grid = Grid(["", *map(show, headings)], [effects, facts], 1, [_NOTE])
    index = pd.MultiIndex.from_tuples([row[:2] for row in values], names=["term", "statistic"])
    frame = pd.DataFrame([row[2:] for row in values], index, headings, dtype=object)
    return Exported.of(format, grid, frame)


def _columns(results: Any) -> tuple[list[str], list[Effects]]:
    if isinstance(results, Mapping):
        pairs = [(str(heading), run) for heading, run in results.items()]
    else:
        several = isinstance(results, Iterable) and not isinstance(results, str | pd.DataFrame)
        pairs = [(_heading(run, i), run) for i, run in enumerate(results if several else [results])]
    if not pairs:
        raise OptionError("a table needs at least one result")
    for _, run in pairs:
        if not isinstance(run, Run):
            raise OptionError(f"a table takes results or records' paths, not {type(run).__name__}")
    runs = [run if isinstance(run, Effects) else load(run) for _, run in pairs]
    return [heading for heading, _ in pairs], runs


def _heading(run: Any, position: int) -> str:
    return redact(os.fspath(run)) if isinstance(run, str | os.PathLike) else f"({position + 1})"


def _rounded(coef: float, se: float) -> tuple[str, str]:
    """Both to the same decimal place, which the standard error sets."""
    places = _DIGITS - 1 - math.floor(math.log10(se)) if 0 < se < math.inf else math.inf
    if places > _MOST_PLACES:
        return show(coef, 6), f"({show(se, _DIGITS)})"
    style = f"z,.{max(places, 0)}f"
    return format(coef, style), f"({se:{style}})"
