"""Monte Carlo studies. Each replication of a case is one file, so a stopped study resumes."""

import json
import multiprocessing
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import dask.system
import pandas as pd

from nos_dask.data.faults import writing
from nos_dask.data.storage import digest
from nos_dask.errors import ConvergenceError, OptionError
from nos_dask.learners.choice import choose_learners
from nos_dask.pipeline.chain import analyse
from nos_dask.pipeline.engine import Engine, log
from nos_dask.pipeline.runner import Runner
from nos_dask.pipeline.stages.load import Source
from nos_dask.simulation.baselines import baseline
from nos_dask.simulation.designs import design_named
from nos_dask.simulation.plans import BASELINES, PAPER_R, PAPER_R0, Case, cases_named
from nos_dask.simulation.sharing import sharing_fits
from nos_dask.simulation.summary import summarise, write_outputs
from nos_dask.spec import Analysis, Execution, Simulation, Study, parse

Rows = list[dict[str, Any]]


def replicate(cases: list[Case], seed: int) -> list[Rows]:
    """Each case's estimates on a new table."""
    known: dict[Any, Any] = {}
    with Engine(Execution(threads=1)) as engine:
        return [_estimates(case, seed, engine, known) for case in cases]


def _estimates(case: Case, seed: int, engine: Engine, known: dict[Any, Any]) -> Rows:
    def row(estimator: str, r: int, coef: Any = (), se: Any = (), r0: int | None = None) -> Any:
        return {"estimator": estimator, "r": r, "coef": list(coef), "se": list(se), "r0": r0}

    design = design_named(case.design)
    table = design.generate(Simulation(n=case.n, q=case.q, seed=seed), 0, case.n)
    if case.baseline:
        pairs = baseline(case.baseline, design, table, PAPER_R0, PAPER_R, seed)
        return [row(case.baseline, r, *pair, r0=PAPER_R0) for r, pair in zip(PAPER_R, pairs)]

    def attempt(specs: list[Analysis]) -> list[tuple]:
        """An analysis that does not converge is counted as such, and spares the others."""
        try:
            return [
                (r.coef, r.se, r.r0)
                for r in analyse(Runner(engine), Source(table.columns()), specs)
            ]
        except ConvergenceError:
            half = len(specs) // 2
            return attempt(specs[:half]) + attempt(specs[half:]) if half else [()]

    def analysis(options: dict[str, Any]) -> Analysis:
        learner = sharing_fits(options.get("learner", "auto"), known)
        return parse(Analysis, design.roles | options | {"seed": seed, "learner": learner})

    found = attempt([analysis(variant.options) for variant in case.variants])
    return [row(variant.estimator, variant.r, *own) for variant, own in zip(case.variants, found)]


def cases_of(study: Study) -> dict[str, list[Case]]:
    try:
        learners = [json.loads(own) if own.startswith("{") else own for own in study.learners]
    except ValueError as failure:
        raise OptionError(f"learners: {failure}") from None
    for learner in (own for own in learners if own not in BASELINES):
        choose_learners(learner)
    found = {name: cases_named(name, learners, study.n, study.q) for name in study.name}
    for design in set(study.designs) - {case.design for cases in found.values() for case in cases}:
        raise OptionError(f"the study has no design {design!r}")
    for name, cases in found.items():
        cases[:] = [case for case in cases if not study.designs or case.design in study.designs]
        if not cases:
            raise OptionError(f"these designs and learners leave nothing of the study {name!r}")
    return found


@contextmanager
def _workers(execution: Execution) -> Iterator[tuple[Executor, Callable]]:
    """Where to submit work, and how to wait for it."""
    with Engine(execution) as engine:
        if cluster := engine.cluster:
            yield cluster.client.get_executor(pure=False), cluster.as_completed
            return
    # Processes, since small fits spend much of their time holding the GIL.
    count = execution.threads or dask.system.CPU_COUNT
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"))
    try:
        yield pool, as_completed
    finally:
        pool.shutdown(cancel_futures=True)


def run_study(study: Study, execution: Execution) -> dict[Path, pd.DataFrame]:
    """Run the replications that the folder lacks, then write each study's table and plots."""
    folder, named = Path(study.out), cases_of(study)
    seeds = range(study.seed, study.seed + study.replications)

    def home(case: Case) -> Path:
        return folder / "replications" / f"{case.design}-{digest(asdict(case))[:10]}"

    lacking = defaultdict[tuple[int, int], dict[Path, Case]](dict)
    for own, case in {home(case): case for cases in named.values() for case in cases}.items():
        for seed in (seed for seed in seeds if not (own / f"{seed}.json").exists()):
            lacking[seed, case.q][own / f"{seed}.json"] = case
    with _workers(execution) as (pool, finished):
        futures = {
            pool.submit(replicate, list(cases.values()), seed): cases
            for (seed, _), cases in sorted(lacking.items())
        }
        for done, future in enumerate(finished(futures), 1):
            for path, rows in zip(futures[future], future.result()):
                with writing(str(path)):
                    path.parent.mkdir(parents=True, exist_ok=True)
                    draft = path.with_suffix(f".{os.getpid()}.partial")
                    draft.write_text(json.dumps(rows))
                    draft.replace(path)
            if done % max(1, len(futures) // 20) == 0:
                log.info("%d of %d replications done", done, len(futures))

    tables = {}
    for name, cases in named.items():
        runs = [
            {"design": case.design} | row
            for case in cases
            for seed in seeds
            for row in json.loads((home(case) / f"{seed}.json").read_text())
        ]
        tables[folder / name] = summarise(pd.DataFrame(runs))
        with writing(str(folder / name)):
            write_outputs(tables[folder / name], folder / name)
    return tables
