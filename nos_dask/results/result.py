"""The result of an analysis: its findings, and the ways to show and keep them."""

import os
from typing import Any

from nos_dask.results import plots, record, report, summary
from nos_dask.results.drawing import Plots
from nos_dask.results.findings import Findings


class Result(Findings):
    """The overall effects, with everything else that the analysis found."""

    def save(
        self,
        path: str | os.PathLike,
        *,
        probabilities: bool = False,
        storage_options: dict[str, Any] | None = None,
    ) -> str:
        """Write a run record into a new folder, and return where it is."""
        return record.save(self, path, probabilities, storage_options)

    def plots(self) -> Plots:
        """Charts by title. Each is SVG text, and its `figure()` draws it with Matplotlib."""
        return plots.plots_of(self)

    def report(self) -> str:
        """A self-contained HTML page."""
        return report.page(self)

    def __repr__(self) -> str:
        return summary.as_text(self)

    def _repr_html_(self) -> str:
        return report.fragment(self)


def load(path: str | os.PathLike, storage_options: dict[str, Any] | None = None) -> Result:
    """Open a run record, after checking its checksums."""
    return record.read(path, storage_options, Result)
