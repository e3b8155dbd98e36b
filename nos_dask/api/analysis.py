"""Running analyses: one, or several side by side."""

import itertools
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nos_dask.api.files import generated
from nos_dask.api.keywords import spelled_out
from nos_dask.data.catalog import Secrets, fill_in, read_catalog
from nos_dask.errors import DataError, NosWarning, OptionError, suggest
from nos_dask.pipeline.chain import analyse
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.plan import PilotRequest, check_options
from nos_dask.pipeline.runner import Runner
from nos_dask.pipeline.stages.load import Source, Table
from nos_dask.results.comparison import Comparison
from nos_dask.results.outcomes import Outcomes
from nos_dask.results.result import Result
from nos_dask.spec import Analysis, Execution, parse, take

_MOST_COMPARED = 200
_QUICK_TO_OPEN = 500


@dataclass(frozen=True)
class Request:
    """Checked options, and where the data are."""

    source: Source
    analyses: list[Analysis]
    execution: Execution

    def check(self) -> None:
        """Refuse wrong roles and sizes now, where that takes no more than reading footers."""
        dataset = self.source.find()
        if dataset.needs_copy or len(dataset.files) > _QUICK_TO_OPEN:
            dataset.roles(self.analyses[0])
            return
        table = Table(dataset, dataset.open(self.analyses[0]))
        for analysis in self.analyses:
            PilotRequest.of(analysis, table.layout.rows, len(table.columns), 0)

    def refuse_several_outcomes(self) -> None:
        if len(self.analyses[0].outcomes) > 1:
            raise OptionError("a comparison takes one outcome")

    def run(self) -> list[Result]:
        with Engine(self.execution) as engine:
            return analyse(Runner(engine), self.source, self.analyses)


def prepare(
    data: Any,
    options: dict[str, Any],
    variations: Sequence[dict[str, Any]] = ({},),
    secrets: Secrets | None = None,
) -> Request:
    """Options given here override a catalog entry's, and each variation overrides both."""
    options = {name: value for name, value in options.items() if value is not None}
    execution = take(Execution, options)
    storage, kind, name = options.pop("storage_options", None), options.pop("format", None), None
    entries = read_catalog(execution.catalog) if isinstance(data, str) and "/" not in data else {}
    if isinstance(data, str) and data in entries:
        name, entry = data, entries[data]
        options = entry.columns | entry.options | options
    elif entries and "*" not in data and not os.path.exists(data):
        raise DataError(f"{data} is neither a file nor a catalog entry{suggest(data, entries)}")
    try:
        analyses = [parse(Analysis, options | variation) for variation in variations]
        for analysis in analyses:
            check_options(analysis)
    except OptionError:
        if not name:  # a missing file matters more than a missing role
            Source(data, storage, kind).find()
        raise
    if name:
        data = fill_in(entry.location, secrets) or generated(entry.simulate or {})
        storage, kind = storage or fill_in(entry.storage_options, secrets), kind or entry.format
    each = [own for analysis in analyses for own in analysis.for_each_outcome()]
    return Request(Source(data, storage, kind, name), each, execution)


@spelled_out
def fit(data: Any, **options: Any) -> Result | Outcomes:
    """Estimate the effects of treatments `d` on the outcome `y`, controlling for `x`.

    `data` is a catalog name, a path or URL (Parquet, Zarr, CSV), a pandas, Arrow, polars or Dask
    frame, or a dict of NumPy or Dask arrays. With several outcomes, it gives a result for each.
    """
    results = prepare(data, options).run()
    for warning in dict.fromkeys(line for own in results for line in own.facts.warnings):
        warnings.warn(warning, NosWarning, stacklevel=2)
    return gathered(results)


def gathered(results: list[Result]) -> Result | Outcomes:
    return results[0] if len(results) == 1 else Outcomes.together(results)


def variations_of(learners: Any, criteria: Any, seeds: Any) -> list[dict[str, Any]]:
    """Every combination. A criterion implies method optimal, and 'uniform' that method."""
    given = {"learner": learners, "criterion": criteria, "seed": seeds}
    if not any(given.values()):
        given["learner"] = ("auto", "lasso", "gbm")

    def varied(name: str, value: Any) -> dict[str, Any]:
        if name != "criterion":
            return {name: value}
        return {"method": "uniform"} if value == "uniform" else {"method": "optimal", name: value}

    axes = [
        [varied(name, value) for value in own]
        for name, values in given.items()
        if (own := [values] if isinstance(values, str | int) else values)
    ]
    found = list(itertools.islice(itertools.product(*axes), _MOST_COMPARED + 1))
    if len(found) > _MOST_COMPARED:
        raise OptionError(f"a comparison takes at most {_MOST_COMPARED} combinations")
    return [{key: value for part in parts for key, value in part.items()} for parts in found]


@spelled_out
def compare(
    data: Any, *, learners: Any = (), criteria: Any = (), seeds: Any = (), **options: Any
) -> Comparison:
    """Run one analysis across learners, criteria and seeds, in the same two reads."""
    request = prepare(data, options, variations_of(learners, criteria, seeds))
    request.refuse_several_outcomes()
    return Comparison.of(request.analyses, request.run())
