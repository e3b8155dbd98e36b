"""What the command line and the flows run. Each job returns what the command line prints."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from nos_dask.api.analysis import Request, gathered, prepare, variations_of
from nos_dask.data.catalog import Secrets
from nos_dask.data.storage import Location, new_folder_name, require_writable
from nos_dask.errors import OptionError
from nos_dask.pipeline.chain import analyse, publish
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.runner import Run, Runner
from nos_dask.results.comparison import Comparison
from nos_dask.simulation.study import cases_of, run_study
from nos_dask.simulation.summary import describe_studies
from nos_dask.spec import Data, Execution, Outputs, Study, Variations, parse, take


@dataclass(frozen=True)
class Job:
    """An analysis or a comparison, with its options checked and its folder chosen."""

    request: Request
    outputs: Outputs
    compares: bool

    @classmethod
    def of(cls, options: dict[str, Any], compares: bool, secrets: Secrets | None = None) -> Self:
        options, variations = dict(options), [dict[str, Any]()]
        outputs, data = take(Outputs, options), take(Data, options).data
        if compares:
            varied = take(Variations, options)
            variations = variations_of(varied.learners, varied.criteria, varied.seeds)
        outputs = outputs.model_copy(update={"out": new_folder_name(outputs.out)})
        request = prepare(data, options, variations, secrets)
        if compares:
            request.refuse_several_outcomes()
        return cls(request, outputs, compares)

    def run(self, run: Run) -> dict[str, Any]:
        results = analyse(run, self.request.source, self.request.analyses)
        found = (
            Comparison.of(self.request.analyses, results) if self.compares else gathered(results)
        )
        where = publish(run, found, self.outputs)
        return {"text": str(found), "json": found.to_dict(), "where": where}

    def run_directly(self) -> dict[str, Any]:
        with Engine(self.request.execution) as engine:
            return self.run(Runner(engine))


@dataclass(frozen=True)
class StudyJob:
    study: Study
    execution: Execution

    @classmethod
    def of(cls, options: dict[str, Any]) -> Self:
        """A study may resume in a folder that exists, so that need only be on disk and writable."""
        options = dict(options)
        execution, study = take(Execution, options), parse(Study, options)
        cases_of(study)
        if "://" in study.out:
            raise OptionError(f"a study is written to a folder on disk, which {study.out} is not")
        require_writable(Location(study.out))
        return cls(study, execution)

    def run(self) -> dict[Path, pd.DataFrame]:
        return run_study(self.study, self.execution)

    def outcome(self, tables: dict[Path, pd.DataFrame]) -> dict[str, Any]:
        return {"text": describe_studies(tables), "where": self.study.out}
