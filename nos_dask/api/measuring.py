"""Choosing the rows whose outcome to measure, and estimating from their labels."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from nos_dask.api.analysis import prepare
from nos_dask.data.catalog import Secrets, read_catalog
from nos_dask.data.storage import Location
from nos_dask.errors import NosWarning, OptionError
from nos_dask.learners.choice import choose_learners
from nos_dask.measuring import chain
from nos_dask.measuring.labels import Labels
from nos_dask.measuring.options import SHARED, Extension, Selection, Unlabelled
from nos_dask.measuring.record import PlanRecord
from nos_dask.measuring.result import MeasuredResult
from nos_dask.models import model_named
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.plan import check_options
from nos_dask.pipeline.runner import Run, Runner
from nos_dask.results.tables import plain_text, show
from nos_dask.spec import NO_OUTCOME, Access, Analysis, Execution, parse, take

# A catalog entry's choices for its ordinary runs give way to these. With more than two folds no
# row is scored by a fit that trained on it, so the pilot's rows can be measured too.
_FIXED = {"y": NO_OUTCOME, "folds": 3} | dict.fromkeys(
    ("method", "criterion", "sampling", "r", "target_se", "variance", "include_pilot", "repeats")
)
_LEFT_OPEN = {*Execution.model_fields, *Access.model_fields, "learner"}


@dataclass(frozen=True)
class Setting:
    """A table with its roles, and where to run."""

    subject: chain.Subject
    execution: Execution

    @classmethod
    def of(
        cls, data: Any, selection: Selection, options: dict[str, Any], secrets: Secrets | None
    ) -> Self:
        for name in (name for name in Analysis.model_fields if name not in SHARED):
            if options.get(name) is not None:
                hint = ": name the outcome once its labels are in" * (name == "y")
                raise OptionError(f"select does not take {name}{hint}")
        request = prepare(data, options, [_FIXED], secrets)
        (analysis,) = request.analyses
        for name in sorted(analysis.model_fields_set - {*SHARED, *_FIXED}):
            raise OptionError(f"select does not take {name}, which the catalog entry sets")
        if model_named(analysis.kind).binary_outcome:
            raise OptionError(
                f"model {analysis.kind!r} needs every outcome: leave `model` out, and the effect "
                "on a binary outcome is a difference in its probability"
            )
        if choose_learners(analysis.learner)["y"].is_classifier:
            raise OptionError("a classifier can learn only d or z here, as in learner={'d': ...}")
        check_options(analysis.model_copy(update={"criterion": selection.criterion}))
        roles = dict(analysis) | {"id": selection.id, "proxy": selection.proxy}
        return cls(chain.Subject(request.source, parse(Unlabelled, roles)), request.execution)

    @contextmanager
    def running(self) -> Iterator[Run]:
        with Engine(self.execution) as engine:
            yield Runner(engine)


class MeasuringPlan:
    """The rows to measure. `fit` turns their labels into a result, and `extend` adds a wave."""

    def __init__(self, record: PlanRecord, setting: Setting | None = None) -> None:
        self.record, self._setting = record, setting

    @classmethod
    def open(cls, path: str | os.PathLike, storage_options: Any = None) -> Self:
        return cls(PlanRecord.read(Location(path, storage_options)))

    @property
    def rows(self) -> pd.DataFrame:
        """The latest wave's ids and chances, in the order in which to measure."""
        return self.record.rows(self.record.entries[-1])

    @property
    def waves(self) -> list[pd.DataFrame]:
        """The rows of every wave."""
        return [self.record.rows(entry) for entry in self.record.entries]

    @property
    def provenance(self) -> dict[str, Any]:
        return self.record.provenance

    def save(self, path: str | os.PathLike, *, storage_options: Any = None) -> str:
        """Write the plan into a new folder, and return where it is."""
        return self.record.save(path, storage_options)

    def fit(self, labels: Any, *, y: str, data: Any = None, **options: Any) -> MeasuredResult:
        """Estimate the effects on `y`. `labels` is a table with the ids and `y`, or several.

        `data` is the plan's table, if that has moved or was in memory. `options` say where to run
        and how to reach it, and bring back a scikit-learn `learner`.
        """
        known, setting = self.labels(labels, y, options), self.setting(data, options)
        with setting.running() as run:
            result = chain.fit(run, setting.subject, self.record, known)
        for warning in result.facts.warnings:
            warnings.warn(warning, NosWarning, stacklevel=2)
        return result

    def extend(self, labels: Any, *, y: str, data: Any = None, **options: Any) -> Self:
        """A plan with a further wave: of `r` rows, or of as many as `target_se` takes.

        The other arguments are those of `fit`.
        """
        size = take(Extension, options)
        known, setting = self.labels(labels, y, options), self.setting(data, options)
        with setting.running() as run:
            return type(self)(chain.extend(run, setting.subject, self.record, known, size), setting)

    def labels(self, tables: Any, y: str, options: dict[str, Any]) -> Labels:
        record, storage = self.record, options.get("storage_options")
        return Labels.read(tables, record.selection.id, str(y), record.ids, storage)

    def setting(
        self, data: Any, options: dict[str, Any], secrets: Secrets | None = None
    ) -> Setting:
        """The table and the options that the plan was made with, as far as these leave them."""
        options = {name: value for name, value in options.items() if value is not None}
        for name in sorted(options.keys() - _LEFT_OPEN):
            raise OptionError(f"{name} is not an option here: the plan has fixed the analysis")
        kept, was = self._setting, self.provenance
        if kept and data is None:
            options.pop("storage_options", None)  # they serve the labels
            if extra := sorted(options.keys() - Execution.model_fields.keys()):
                raise OptionError(f"{extra[0]} applies only with `data`, or to a loaded plan")
            return Setting(kept.subject, parse(Execution, dict(kept.execution) | options))
        recorded = {name: value for name, value in was["options"].items() if name in SHARED}
        if kept:
            recorded["learner"] = kept.subject.analysis.learner
        elif "learner" not in options and "'estimator'" in repr(recorded["learner"]):
            raise OptionError("this plan used a scikit-learn estimator: pass it again as learner")
        if data is None:
            if was["data"]["format"] == "memory":
                raise OptionError("this plan was made from a table in memory: pass it as data")
            # A catalog entry brings its credentials, but may not be at hand in this folder.
            name = was["data"]["name"]
            is_listed = name is not None and name in read_catalog(options.get("catalog"))
            data = name if is_listed else was["data"]["location"]
            options = {"format": was["data"]["format"]} | options
        return Setting.of(data, self.record.selection, recorded | options, secrets)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        sizes = [len(wave) for wave in self.record.waves]
        return {"n": self.record.contents.rows, "waves": sizes, "rows": self.rows.to_dict("list")}

    def __repr__(self) -> str:
        record, rows = self.record, self.rows
        after, number = record.entries[-1].after or {}, len(record.entries)
        lines = [
            f"Measure {len(rows):,} of {record.contents.rows:,} rows, from the top down"
            if len(rows)
            else "Measure no more rows",
            f"wave {number}, method {record.selection.method}, seed {record.seed}",
        ]
        if target := after.get("target_se"):
            takes = f"takes about {len(rows):,} more labels" if len(rows) else "is met"
            lines.append(f"The standard error is {show(after['se'], 3)}, so {target:g} {takes}.")
        if len(rows):
            lines += ["", plain_text(rows.head(5).set_index(record.selection.id))]
        return "\n".join(lines + ["..."] * (len(rows) > 5))


def select(data: Any, **options: Any) -> MeasuringPlan:
    """Choose the `r` rows of `data` whose outcome is most worth measuring.

    `data`, the roles but for `y`, and the options for the learners and for where to run are those
    of `fit`. The others:
    """
    selection = take(Selection, options)
    setting = Setting.of(data, selection, options, None)
    with setting.running() as run:
        return MeasuringPlan(chain.select(run, setting.subject, selection), setting)


select.__doc__ = (select.__doc__ or "") + "".join(
    f"\n    {name}: {field.description}" for name, field in Selection.model_fields.items()
)
