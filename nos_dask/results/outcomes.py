"""The results of several outcomes from the same rows, with p-values adjusted across them."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, Self

import pandas as pd

from nos_dask.data.storage import Location, new_folder
from nos_dask.errors import OptionError, RecordError, suggest
from nos_dask.results.comparison import Comparison
from nos_dask.results.result import Result, load
from nos_dask.results.tables import SMALLEST_P, Grid
from nos_dask.stats import inference

TABLE = "outcomes.csv"  # beside it, each outcome's record lies in a folder numbered from 1
_ADJUSTED = "p adjusted"


class Outcomes(Comparison, Mapping[str, Result]):
    """A result for each outcome, by its name."""

    @classmethod
    def together(cls, results: list[Result]) -> Self:
        table = pd.concat({r.facts.outcome: r.summary for r in results}, names=["outcome"])
        adjusted = inference.corrected(table["p"].to_numpy(), "holm")
        table.insert(list(table).index("p") + 1, _ADJUSTED, adjusted)
        return cls(results, table)

    def __getitem__(self, outcome: str) -> Result:
        for result in self.results:
            if result.facts.outcome == outcome:
                return result
        raise KeyError(f"{outcome!r} is not an outcome{suggest(str(outcome), list(self))}")

    def __iter__(self) -> Iterator[str]:
        return (result.facts.outcome for result in self.results)

    def __len__(self) -> int:
        return len(self.results)

    @property
    def summary(self) -> pd.DataFrame:
        """Every effect by outcome and treatment, with Holm's p-values across them all."""
        return self.table.copy()

    def pvalues(self, adjust: str = "holm") -> pd.Series:
        """Across every outcome and treatment, by holm, bonferroni or bh."""
        if adjust not in inference.CORRECTIONS:
            raise OptionError(f"across outcomes, adjust is holm, bonferroni or bh, not {adjust!r}")
        adjusted = inference.corrected(self.table["p"].to_numpy(), adjust)
        return pd.Series(adjusted, self.table.index, name="p").clip(SMALLEST_P)

    def save(
        self,
        path: str | os.PathLike,
        *,
        probabilities: bool = False,
        storage_options: dict[str, Any] | None = None,
    ) -> str:
        """Write each outcome's record, and the table, into a new folder."""
        target = Location(path, storage_options)
        with new_folder(target) as folder:
            for number, result in enumerate(self.results, 1):
                place = (folder / str(number)).url
                result.save(place, probabilities=probabilities, storage_options=storage_options)
            folder.fs.pipe_file(folder.path(TABLE), self.export("csv").encode())
        return str(target)

    @classmethod
    def open(cls, folder: Location) -> Self:
        """The first record names them all, so none can go missing from the adjustment."""
        names = load((folder / "1").url, folder.options).provenance["options"]["y"]
        results = [load((folder / str(k + 1)).url, folder.options) for k in range(len(names))]
        if [result.facts.outcome for result in results] != names:
            raise RecordError(f"the records in {folder} are not those of one run")
        return cls.together(results)

    def _grid(self) -> Grid:
        first = self.results[0]
        notes = [first.meaning, f"{_ADJUSTED} is Holm's, across these effects. n = {first.n:,}."]
        notes += [f"{name}: {line}" for name, own in self.items() for line in own.facts.warnings]
        return Grid.of(self.table, notes)
