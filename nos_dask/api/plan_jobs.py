"""What the command line and the flows run for a plan. Each job returns what is printed."""

from dataclasses import dataclass
from typing import Any, Self

from nos_dask.api.measuring import MeasuringPlan, Setting
from nos_dask.data.catalog import Secrets
from nos_dask.data.storage import new_folder_name
from nos_dask.measuring import chain
from nos_dask.measuring.labels import Labels
from nos_dask.measuring.options import Destination, Extension, Labelling, Selection
from nos_dask.measuring.record import PlanRecord
from nos_dask.pipeline.chain import publish
from nos_dask.pipeline.runner import Run
from nos_dask.spec import Data, Outputs, take

_PLANS = "plans/{time}"


def _written(run: Run, record: PlanRecord, out: str) -> dict[str, Any]:
    plan, where = MeasuringPlan(record), run(chain.write_plan, record, out)
    return {"text": str(plan), "json": plan.to_dict() | {"plan": where}, "where": where}


@dataclass(frozen=True)
class SelectJob:
    setting: Setting
    selection: Selection
    out: str

    @classmethod
    def of(cls, options: dict[str, Any], secrets: Secrets | None = None) -> Self:
        options = dict(options)
        data, selection = take(Data, options).data, take(Selection, options)
        out = new_folder_name(take(Destination, options).out or _PLANS)
        return cls(Setting.of(data, selection, options, secrets), selection, out)

    def run(self, run: Run) -> dict[str, Any]:
        return _written(run, chain.select(run, self.setting.subject, self.selection), self.out)


@dataclass(frozen=True)
class FitJob:
    setting: Setting
    record: PlanRecord
    labels: Labels
    out: str

    @classmethod
    def of(cls, options: dict[str, Any], secrets: Secrets | None = None) -> Self:
        options = dict(options)
        given, out = take(Labelling, options), new_folder_name(take(Destination, options).out)
        plan = MeasuringPlan.open(given.plan)
        labels = plan.labels(given.labels, given.y, options)
        return cls(plan.setting(given.data, options, secrets), plan.record, labels, out)

    def run(self, run: Run) -> dict[str, Any]:
        result = chain.fit(run, self.setting.subject, self.record, self.labels)
        where = publish(run, result, Outputs(out=self.out))
        return {"text": str(result), "json": result.to_dict(), "where": where}


@dataclass(frozen=True)
class ExtendJob:
    so_far: FitJob
    size: Extension

    @classmethod
    def of(cls, options: dict[str, Any], secrets: Secrets | None = None) -> Self:
        options = options | {"out": options.get("out") or _PLANS}
        size = take(Extension, options)
        return cls(FitJob.of(options, secrets), size)

    @property
    def setting(self) -> Setting:
        return self.so_far.setting

    def run(self, run: Run) -> dict[str, Any]:
        job = self.so_far
        record = chain.extend(run, job.setting.subject, job.record, job.labels, self.size)
        return _written(run, record, job.out)


JOBS: dict[str, type[SelectJob | FitJob | ExtendJob]] = {
    "select": SelectJob,
    "fit_plan": FitJob,
    "extend_plan": ExtendJob,
}
