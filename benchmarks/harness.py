"""Timing, data and peak memory for the benchmarks."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import dask.system
import psutil
import pyarrow.dataset
import pyarrow.parquet

import nos_dask as nos

CORES = dask.system.CPU_COUNT
BIN = Path(sys.executable).parent
ROLES = {"y": "y", "d": ["d1", "d2", "d3", "d4"], "x": "x*"}
PAPER = {"learner": "gbm", "r0": 600, "r": 1200, "variance": "paper"}


class Bench:
    """Where the data are kept, and how often each job runs."""

    def __init__(self, folder: Path, repeats: int) -> None:
        self.folder, self.repeats = folder.absolute(), repeats

    def table(
        self, n: int = 1_000_000, q: int = 200, design: str = "plm-b", kind: str = "parquet"
    ) -> str:
        path = self.folder / f"{design}-{n}-{q}.{kind}"
        return str(path) if path.exists() else nos.simulate(path, design=design, n=n, q=q)

    def reference(self) -> str:
        """Design (b), with n = 1e6 and q = 200, as pyarrow writes it by default."""
        path = self.folder / "reference"
        if not path.exists():
            table = pyarrow.parquet.read_table(self.table())
            path.mkdir()
            for i in range(10):
                pyarrow.parquet.write_table(
                    table.slice(i * 100_000, 100_000), path / f"{i}.parquet"
                )
        return str(path)

    def seconds(self, jobs: dict[str, Callable[[], Any]], warm: bool = True) -> dict[str, float]:
        """Median times. The jobs take turns, so that a busy moment hits them alike."""
        for job in jobs.values() if warm else ():
            job()
        rounds = [[timed(job)[0] for job in jobs.values()] for _ in range(self.repeats)]
        return dict(zip(jobs, map(statistics.median, zip(*rounds))))


def timed(job: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    outcome = job()
    return time.perf_counter() - start, outcome


def decode(path: str, columns: list[str] | None = None) -> None:
    """Only decode Parquet, as fast as pyarrow can: a row group a thread, and nothing kept."""
    files = pyarrow.dataset.dataset(path).get_fragments()
    groups = [group for file in files for group in file.split_by_row_group()]
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(lambda g: len(g.to_table(columns=columns, use_threads=False)), groups))


def command(*arguments: Any, **keywords: Any) -> str:
    line = [str(BIN / arguments[0]), *map(str, arguments[1:])]
    return subprocess.run(line, check=True, capture_output=True, text=True, **keywords).stdout


_FIT = """
import json, sys, time
import nos_dask as nos
data, options = json.loads(sys.argv[1])
fit, start = nos.fit, time.perf_counter()
stages = fit(data, **options).provenance["seconds"]
print(json.dumps(stages | {"all": time.perf_counter() - start}))
"""


def in_a_new_process(data: str, cap_gb: float | None = None, **options: Any) -> dict[str, float]:
    """A fit's time by stage and its peak resident memory. Beyond the cap, it is killed."""
    line = [sys.executable, "-c", _FIT, json.dumps([data, options])]
    process, peak = psutil.Popen(line, stdout=subprocess.PIPE), 0.0
    while process.poll() is None:
        try:
            family = (process, *process.children(recursive=True))
            peak = max(peak, sum(own.memory_info().rss for own in family) / 1e9)
        except psutil.Error:
            continue
        if cap_gb and peak > cap_gb:
            process.kill()
            raise MemoryError(f"the fit passed {cap_gb} GB")
        time.sleep(0.03)
    return json.loads(process.stdout.read()) | {"peak GB": peak}
