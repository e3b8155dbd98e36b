"""Opening and checking a record of any kind: a run, a plan, or a result from a plan's labels."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nos_dask.api import audit
from nos_dask.data.storage import Location
from nos_dask.errors import DataError, OptionError, RecordError
from nos_dask.measuring.options import Extension
from nos_dask.measuring.record import PLAN, Entry, PlanRecord
from nos_dask.measuring.result import KEY, MeasuredResult
from nos_dask.results import result as run_records
from nos_dask.results.outcomes import TABLE, Outcomes
from nos_dask.results.result import Result

if TYPE_CHECKING:  # it brings the learners, which take long to import
    from nos_dask.api.measuring import MeasuringPlan


def _open_plan(path: Any, storage_options: Any = None) -> "MeasuringPlan":
    from nos_dask.api.measuring import MeasuringPlan

    return MeasuringPlan.open(path, storage_options)


def load(path: str | os.PathLike, storage_options: dict[str, Any] | None = None) -> Any:
    """Open a run record or a plan, after checking its checksums."""
    if Location(path, storage_options).holds(PLAN):
        return _open_plan(path, storage_options)
    if Location(path, storage_options).holds(TABLE):
        return Outcomes.open(Location(path, storage_options))
    found = run_records.load(path, storage_options)
    if KEY not in found.provenance:
        return found
    return MeasuredResult(found.evidence, found.estimates, found.facts, found.origin)


def verify(
    path: str | os.PathLike,
    data: Any = None,
    *,
    plan: Any = None,
    labels: Any = None,
    **options: Any,
) -> list[str]:
    """Check a record, and say what held. Whatever does not hold raises `RecordError`.

    With `data`, the run or the plan is replayed too. `options` say where to run it, and bring back
    a scikit-learn `learner`, which a record only describes. A plan's later waves take its `labels`
    to replay, and a result from labels takes those and its `plan`.
    """
    found = load(path)
    if isinstance(found, Outcomes):
        places = (Location(path) / str(k + 1) for k in range(len(found)))
        each = (verify(own.url, data, plan=plan, labels=labels, **options) for own in places)
        return list(dict.fromkeys(line for own in each for line in own))
    if isinstance(found, MeasuredResult):
        held = audit.verify(path)
        if data is None and plan is None and labels is None:
            return held
        if plan is None or labels is None:
            raise OptionError(f"{path} comes from labels, so a replay takes `plan` and `labels`")
        return held + _replay_fit(found, path, plan, labels, data, options)
    if plan is not None or (labels is not None and isinstance(found, Result)):
        given = "labels" if plan is None else "plan"
        raise OptionError(f"{path} is not a result from labels, so `{given}` does not apply")
    if isinstance(found, Result):
        return audit.verify(path, data, **options)
    found.record.check(Location(path))
    held = ["The checksums match.", "The order and the chances follow from the seed."]
    if data is None and labels is None:
        return held
    return held + _replay_plan(found, path, labels, data, options)


def _replay_fit(
    recorded: Result, path: Any, plan: Any, labels: Any, data: Any, options: dict[str, Any]
) -> list[str]:
    plan = _open_plan(plan) if isinstance(plan, str | os.PathLike) else plan
    was, y = recorded.provenance[KEY], recorded.facts.outcome
    if plan.record.checksum != was["plan"]:
        raise RecordError(f"{path} comes from another plan, or from other waves of it")
    if plan.labels(labels, y, options).checksum != was["labels"]:
        raise RecordError(f"{path} comes from other labels")
    replayed = plan.fit(labels, y=y, data=data, **options)
    if not audit.agree(recorded.estimates, replayed.estimates):
        changed = ", ".join(audit.diff(recorded, replayed).versions) or "none"
        raise RecordError(
            f"the replay gives other estimates than {path}; these versions differ: {changed}"
        )
    return ["The plan, its table and the labels match.", "The replay agrees."]


def _replay_plan(
    plan: "MeasuringPlan", path: Any, labels: Any, data: Any, options: dict[str, Any]
) -> list[str]:
    from nos_dask.measuring import chain

    record, setting = plan.record, plan.setting(data, options)
    entries = [entry for entry in record.entries if entry.ids]

    def compare(replayed: PlanRecord) -> None:
        number = len(replayed.entries)
        if not _same(entries[number - 1], replayed.entries[-1]):
            was, now = record.provenance["versions"], first.provenance["versions"]
            changed = ", ".join(name for name in now if was.get(name) != now[name]) or "none"
            raise RecordError(
                f"the replay gives another wave {number} than {path}; "
                f"these versions differ: {changed}"
            )

    with setting.running() as run:
        first = chain.select(run, setting.subject, record.selection)
        try:
            record.contents.refuse_change(first.contents, first.provenance["data"]["location"])
        except DataError as failure:
            raise RecordError(str(failure)) from None
        compare(first)
        if labels is None and len(entries) > 1:
            return ["The table's values match.", "Wave 1 replays; later ones take `labels`."]
        for number, entry in enumerate(entries[1:], 1):
            before, after = replace(record, entries=entries[:number]), entry.after or {}
            known = plan.labels(labels, after["y"], options).only(
                after["labelled"], len(before.ids)
            )
            if known.checksum != after["labels"]:
                raise RecordError(f"wave {number + 1} of {path} was chosen from other labels")
            compare(chain.extend(run, setting.subject, before, known, Extension(r=len(entry.ids))))
    return ["The table's values match.", "The replay agrees."]


def _same(left: Entry, right: Entry) -> bool:
    return left.ids == right.ids and np.allclose(left.wave.chances, right.wave.chances, 1e-6, 0)
