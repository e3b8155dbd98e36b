"""Several results of one analysis, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from nos_dask.data.storage import Location, new_folder
from nos_dask.results import plots
from nos_dask.results.drawing import Plot
from nos_dask.results.result import Result
from nos_dask.results.tables import SUFFIXES, Grid, export
from nos_dask.spec import METHODS, Analysis


def _short(value: Any) -> str:
    if isinstance(value, dict):
        return " ".join(_short(v) if k == "name" else f"{k}={_short(v)}" for k, v in value.items())
    return type(value).__name__ if hasattr(value, "get_params") else str(value)


@dataclass(frozen=True)
class Comparison:
    results: list[Result]
    table: pd.DataFrame

    @classmethod
    def of(cls, specs: Sequence[Analysis], results: list[Result]) -> Self:
        keys = [
            (
                _short(s.learner),
                _short(s.optimality) if METHODS[r.method].optimises else r.method,
                r.seed,
            )
            for s, r in zip(specs, results)
        ]
        parts = [result.summary[["coef", "se", "lower", "upper"]] for result in results]
        table = pd.concat(parts, keys=keys, names=["learner", "criterion", "seed"])
        p = len(parts[0])
        by_treatment = sorted(range(len(table)), key=lambda i: i % p)
        return cls(results, table.reorder_levels([3, 0, 1, 2]).iloc[by_treatment])

    def export(self, format: str) -> str:
        return export(self.table, format)

    def to_dict(self) -> list[dict[str, Any]]:
        return self.table.reset_index().to_dict("records")

    def plot(self) -> Plot:
        """The intervals, as SVG."""
        return plots.intervals({"95% interval": self.table})

    def save(self, path: Any) -> str:
        """Write the table in each format, and the plot, into a new folder."""
        target = Location(path)
        files = {f"comparison{suffix}": self.export(kind) for suffix, kind in SUFFIXES.items()}
        with new_folder(target) as folder:
            for name, text in (files | {"comparison.svg": self.plot()}).items():
                folder.fs.pipe_file(folder.path(name), text.encode())
        return str(target)

    def _grid(self) -> Grid:
        warnings = dict.fromkeys(w for result in self.results for w in result.facts.warnings)
        return Grid.of(self.table, list(warnings))

    def __repr__(self) -> str:
        return self._grid().text()

    def _repr_html_(self) -> str:
        return self._grid().html()
