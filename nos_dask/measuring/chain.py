"""The chains of measuring: select, fit and extend. `run` is a call, or the stage's Prefect task."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple, cast

import numpy as np

from nos_dask.errors import DataError, OptionError
from nos_dask.measuring.basis import Basis, score_trial_rows
from nos_dask.measuring.choosing import Chosen, choose_rows, compute_chances
from nos_dask.measuring.extending import learn_noise, rows_for
from nos_dask.measuring.gathering import gather_rows
from nos_dask.measuring.labels import Labels
from nos_dask.measuring.maths.waves import Wave
from nos_dask.measuring.options import Extension, Selection, Unlabelled
from nos_dask.measuring.record import Entry, PlanRecord
from nos_dask.measuring.result import MeasuredResult
from nos_dask.measuring.solving import EveryRow, solve_labelled
from nos_dask.measuring.table import UnlabelledTable, load_unlabelled
from nos_dask.measuring.weighing import Weighed, refuse_too_few, weigh_labels
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.plan import Plan
from nos_dask.pipeline.provenance import Origin
from nos_dask.pipeline.runner import Run, stage
from nos_dask.pipeline.stages.load import Source
from nos_dask.pipeline.stages.nuisances import fit_nuisances
from nos_dask.pipeline.stages.pilot import draw_pilot
from nos_dask.pipeline.stages.sample import Sampled, Swept


class Subject:
    """A table and its roles. It keeps the fits, which depend on no label, for the next chain."""

    def __init__(self, source: Source, analysis: Unlabelled) -> None:
        self.source, self.analysis = source, analysis
        self._basis: Basis | None = None

    def basis(self, run: Run, table: UnlabelledTable) -> Basis:
        if self._basis is None:
            pilot = run(draw_pilot, table, self.analysis)
            plan = Plan.of(self.analysis, pilot)
            nuisances = run(fit_nuisances, pilot, plan)
            self._basis = run(score_trial_rows, table, pilot, nuisances, plan)
        return self._basis


class _Labelled(NamedTuple):
    table: UnlabelledTable
    basis: Basis
    weighed: Weighed


def select(run: Run, subject: Subject, selection: Selection) -> PlanRecord:
    table = run(load_unlabelled, subject.source, subject.analysis)
    if selection.r > table.layout.rows:
        raise OptionError(f"r = {selection.r:,} exceeds the {table.layout.rows:,} rows")
    basis = subject.basis(run, table)
    chances = run(compute_chances, basis, selection)
    chosen = run(choose_rows, table, basis, chances, [], selection.r)
    entry = Entry(chosen.wave, chosen.ids, _now())
    return PlanRecord(selection, _provenance(table, basis, chosen), chosen.contents, [entry])


def fit(run: Run, subject: Subject, record: PlanRecord, labels: Labels) -> MeasuredResult:
    return run(solve_labelled, *_weigh(run, subject, record, labels), _about(record))


def extend(
    run: Run, subject: Subject, record: PlanRecord, labels: Labels, size: Extension
) -> PlanRecord:
    record = replace(record, entries=[entry for entry in record.entries if entry.ids])
    if not labels.present[-len(record.waves[-1]) :].any():
        raise DataError(f"wave {len(record.waves)} has no labels: measure it before another")
    table, basis, weighed = _weigh(run, subject, record, labels)
    chances, r = run(learn_noise, basis, weighed, record.selection), size.r
    known = np.flatnonzero(labels.present).tolist()
    after: dict[str, Any] = {"y": labels.name, "labels": labels.checksum, "labelled": known}
    if size.target_se:
        so_far = run(solve_labelled, table, basis, weighed, _about(record))
        r = rows_for(size.target_se, basis, weighed, chances, so_far)
        after |= {"target_se": size.target_se, "se": float(so_far.se.max())}
    wave, ids = Wave(np.zeros(0, np.intp), np.zeros(0), np.zeros(0), np.inf), []
    if r:
        chosen = run(choose_rows, table, basis, chances, record.waves, r)
        wave, ids = chosen.wave, chosen.ids
    return replace(record, entries=[*record.entries, Entry(wave, ids, _now(), after)])


@stage("write plan")
def write_plan(engine: Engine, record: PlanRecord, out: str) -> str:
    """Write into the new folder `out`, and return where that is."""
    return record.save(out)


def _weigh(run: Run, subject: Subject, record: PlanRecord, labels: Labels) -> _Labelled:
    waves = [wave for wave in record.waves if len(wave)]
    refuse_too_few(waves, labels)
    table = run(load_unlabelled, subject.source, subject.analysis)
    if labels.name in table.roles.columns():
        raise OptionError(f"column {labels.name!r} has a role in the plan, so it cannot be y")
    rows = np.concatenate([wave.rows for wave in waves])
    listed = run(gather_rows, table, rows, record.contents)  # first, as it may refuse the table
    basis = subject.basis(run, table)
    return _Labelled(table, basis, run(weigh_labels, basis, listed, waves, labels))


def _about(record: PlanRecord) -> dict[str, Any]:
    """What a result records of its plan."""
    waves = [len(wave) for wave in record.waves if len(wave)]
    selection = record.selection.model_dump() | {"r": sum(waves)}
    return {"plan": record.checksum, "selection": selection, "waves": waves}


def _provenance(table: UnlabelledTable, basis: Basis, chosen: Chosen) -> dict[str, Any]:
    read = EveryRow(table, basis, basis.plan, basis.scorer)
    origin = Origin(Sampled((read,), [cast(Swept, None)]), basis.plan)
    origin.key, origin.history = chosen.key, chosen.history
    return origin.provenance


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
