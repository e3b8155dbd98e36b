"""The speed targets. Each function measures its jobs side by side, and returns named figures."""

import itertools
import os
import pickle
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import pyarrow.parquet as pq
import xgboost as xgb
import zarr
from distributed import Client, get_task_stream
from harness import CORES, PAPER, ROLES, Bench, command, decode, in_a_new_process, timed
from sklearn.ensemble import RandomForestRegressor

import nos_dask as nos
from nos_dask.data.streams import _reduce_chunk
from nos_dask.learners.auto import DEPTHS
from nos_dask.learners.choice import choose_learners
from nos_dask.learners.predictors import Additive, Bank, Trees
from nos_dask.learners.training import TrainingSet
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.scoring import Scorers
from nos_dask.pipeline.stages import sample
from nos_dask.pipeline.stages.probabilities import Probabilities, scored_rows
from nos_dask.spec import Execution
from nos_dask.stats.reducer import Abreast

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import servers  # the tests' helpers for starting real servers


def _in_threads(bank: Bank, features: np.ndarray) -> None:
    with ThreadPoolExecutor(CORES) as pool:
        list(
            pool.map(
                partial(bank.predict, features), np.array_split(np.arange(features.shape[1]), 20)
            )
        )


def prediction(bench: Bench) -> dict:
    """Each side gets the layout that it prefers: XGBoost rows, and the kernel columns."""
    frame = pd.read_parquet(bench.reference())
    targets, columns = (
        frame[["y", *ROLES["d"]]].to_numpy(),
        np.ascontiguousarray(frame.filter(regex="^x").to_numpy().T),
    )
    del frame
    rows, found = np.ascontiguousarray(columns.T), {}
    for depth in DEPTHS:
        settings = {"max_depth": depth, "base_score": 0, "learning_rate": 0.1, "max_bin": 32}
        boosters = [
            xgb.train(settings, xgb.DMatrix(rows[:3_000], t[:3_000]), 100) for t in targets.T
        ]
        ensembles = (
            Trees.from_xgboost(bytes(b.save_raw("json")), np.arange(200)) for b in boosters
        )
        bank = Bank([Additive(ensembles=(trees,)) for trees in ensembles])
        _in_threads(bank, columns[:, :100])
        jobs = {
            "ours": partial(_in_threads, bank, columns),
            "XGBoost": lambda boosters=boosters: [b.inplace_predict(rows) for b in boosters],
        }
        seconds = bench.seconds(jobs, warm=False)
        found[f"depth {depth}"] = seconds | {"ratio": seconds["XGBoost"] / seconds["ours"]}

    train, d2 = slice(5_000), targets[:, 2]
    data = TrainingSet(
        columns[:, train].copy(), np.zeros(200, int), np.ones(5_000), np.arange(5_000)
    )
    ours = choose_learners("rf")["y"].fit_mean(data, d2[train].astype(float), 0, "d2")
    same = xgb.Booster(model_file=bytearray(ours.ensembles[0].xgboost_json))
    same.set_param("nthread", CORES)
    theirs = RandomForestRegressor(
        100, max_depth=10, min_samples_leaf=10, max_features=1 / 3, n_jobs=CORES
    )
    theirs.fit(rows[train], d2[train])
    bank, held = Bank([ours]), slice(-50_000, None)
    jobs = {
        "ours": partial(_in_threads, bank, columns),
        "XGBoost": partial(same.inplace_predict, rows),
        "scikit-learn": partial(theirs.predict, rows),
    }
    seconds = bench.seconds(jobs, warm=False)
    found["forest"] = seconds | {
        "ratio": min(seconds["XGBoost"], seconds["scikit-learn"]) / seconds["ours"],
        "our held-out MSE": np.mean((bank.predict(columns[:, held])[0] - d2[held]) ** 2),
        "scikit-learn's": np.mean((theirs.predict(rows[held]) - d2[held]) ** 2),
    }
    return found


def _decode_zarr(path: str, columns: list[str] | None) -> None:
    array = zarr.open_group(path, mode="r")["float32"]
    wanted = [
        j for j, name in enumerate(array.attrs["columns"]) if columns is None or name in columns
    ]
    strips = sorted({j // array.chunks[1] for j in wanted})
    runs = [
        [s for _, s in run]
        for _, run in itertools.groupby(enumerate(strips), lambda p: p[1] - p[0])
    ]
    parts = [(i, slice(run[0], run[-1] + 1)) for i in range(array.cdata_shape[0]) for run in runs]
    with ThreadPoolExecutor(CORES) as pool:
        list(pool.map(lambda part: len(array.blocks[part]), parts))


def _probabilities(path: str, **options) -> Probabilities:
    """What a fit gave to its second read."""
    origin = nos.fit(path, **ROLES, **options, seed=1).origin
    return origin.sample.of(origin.plan)[0]


def scoring_pass(bench: Bench) -> dict:
    """The second read. It skips controls that no nuisance uses, so there are two yardsticks."""
    found = {}
    learners = {"auto": {}, "gbm": PAPER, "lasso": PAPER | {"learner": "lasso"}}
    stores = {
        "Parquet": (bench.reference(), decode),
        "converted Parquet": (bench.table(), decode),
        "Zarr": (bench.table(kind="zarr"), _decode_zarr),
    }
    for (kind, (path, read)), (name, options) in itertools.product(
        stores.items(), learners.items()
    ):
        chances = _probabilities(path, **options)
        needed = chances.table.roles.columns(Scorers([chances.scorer]).controls)
        with Engine(Execution()) as engine:
            jobs = {
                "pass": partial(sample.draw_sample.work, engine, chances),
                "decode all": partial(read, path, None),
                "decode needed": partial(read, path, needed),
            }
            seconds = bench.seconds(jobs, warm=False)
        found[f"{kind}, {name}"] = seconds | {
            "columns needed": len(needed),
            "ratio to all": seconds["pass"] / seconds["decode all"],
            "ratio to needed": seconds["pass"] / seconds["decode needed"],
        }
    return found


def paper_setting(bench: Bench) -> dict:
    path = bench.reference()
    seconds = bench.seconds(
        {
            "ours": partial(nos.fit, path, **ROLES, **PAPER, seed=1),
            "decode": partial(decode, path),
            "plain": partial(peers.plain_algorithm, path),
        }
    )
    ratios = {
        "times decode": seconds["ours"] / seconds["decode"],
        "plain / ours": seconds["plain"] / seconds["ours"],
    }
    return {"gbm, r0 = 600, r = 1200": seconds | ratios}


def against_peers(bench: Bench) -> dict:
    """All four peers race on a twentieth of the rows, and the winner runs once on all of them.

    Peers start from a frame in memory. Our times include reading the files.
    """
    path, found = bench.reference(), {}
    frame = pd.read_parquet(path)

    def figures(seconds: float, coef, se) -> dict:
        return {
            "seconds": seconds,
            "mean se": np.mean(se),
            "squared error": np.sum((np.array(coef) - 1) ** 2),
        }

    entrants = {
        f"{name} on {library}": partial(peer, library=library)
        for name, peer in {"EconML": peers.econml, "DoubleML": peers.doubleml}.items()
        for library in ("XGBoost", "LightGBM")
    }
    for name, peer in entrants.items():
        peer(frame.iloc[:300, :15])
        seconds, outcome = timed(partial(peer, frame[: len(frame) // 20]))
        found[f"{name}, n = 50,000"] = figures(seconds, *outcome)
    winner = min(entrants, key=lambda name: found[f"{name}, n = 50,000"]["seconds"])
    peer_seconds, outcome = timed(partial(entrants[winner], frame))
    found[winner] = figures(peer_seconds, *outcome)
    del frame

    nos.fit(path, **ROLES, **PAPER)
    jobs = {
        "paper's setting": PAPER,
        "default": {},
        "scan": {"method": "scan"},
        "full": {"method": "full", "learner": {"name": "gbm", "max_rounds": 100, "bins": 64}},
        "full, auto": {"method": "full"},
    }
    for name, options in jobs.items():
        seeds = range(1 if "full" in name else bench.repeats)
        runs = [timed(partial(nos.fit, path, **ROLES, **options, seed=seed)) for seed in seeds]
        own = pd.DataFrame(figures(seconds, r.coef, r.se) for seconds, r in runs).median().to_dict()
        found[f"ours, {name}"] = own | {"peer / ours": peer_seconds / own["seconds"]}
    return found


def memory(bench: Bench) -> dict:
    return {
        "reference, default": in_a_new_process(bench.reference(), **ROLES, seed=1),
        "reference, scan": in_a_new_process(bench.reference(), **ROLES, method="scan", seed=1),
    }


def scale(bench: Bench) -> dict:
    """30 columns, with the same r0 throughout, under a cap of 2 GB."""
    found = {}
    for n in (10**6, 10**7, 10**8):
        fit = partial(in_a_new_process, bench.table(n, 25), 2, **ROLES, method="scan", r0=40_000)
        own = pd.DataFrame(fit(seed=1) for _ in range(bench.repeats)).median().to_dict()
        found[f"n = {n:.0e}"] = own | {
            "ns a row in both reads": (own["draw pilot"] + own["sample"]) / n * 1e9
        }
    return found


def merges(bench: Bench) -> dict:
    """The second read's tasks at n = 1e7, and what one of them hands on to be merged."""
    found = {}
    for method in ("scan", "optimal"):
        chances = _probabilities(bench.table(10**7, 25), method=method, r0=10_000)
        rows = scored_rows(chances.table, [chances.scorer])
        reducer = Abreast({method: sample._reducer([chances])})
        part = _reduce_chunk(reducer, rows.to_delayed()[0].compute())
        found[method] = {"blocks": rows.npartitions, "bytes": len(pickle.dumps(part))}
    return found


def _busiest_share(address: str, job: Callable) -> float:
    with Client(address, set_as_default=False) as client, get_task_stream(client) as tasks:
        job()
    busy = Counter()
    for task in (task for task in tasks.data if "reduce" in str(task["key"])):
        spans = (span for span in task["startstops"] if span["action"] == "compute")
        busy[task["worker"]] += sum(span["stop"] - span["start"] for span in spans)
    return max(busy.values()) / busy.total()


def workers(bench: Bench) -> dict:
    fit = partial(nos.fit, bench.table(10**7, 25), **ROLES, method="scan", r0=10_000, seed=1)
    with tempfile.TemporaryDirectory() as folder, servers.dask_scheduler(Path(folder)) as address:
        job = {"fit": partial(fit, scheduler=address)}
        with servers.dask_worker(address, Path(folder, "1")):
            one = bench.seconds(job)["fit"]
            with servers.dask_worker(address, Path(folder, "2")):
                two = bench.seconds(job)["fit"]
                share = _busiest_share(address, job["fit"])
    seconds = {"one worker": one, "two workers": two, "ratio": one / two}
    return {"n = 1e7, 30 columns": seconds | {"busier one's share of the reads": share}}


def small_files(bench: Bench) -> dict:
    path = bench.folder / "small-files"
    if not path.exists():
        table = pq.read_table(bench.table(10**6, 25))
        path.mkdir()
        for i in range(10_000):
            pq.write_table(table.slice(100 * i, 100), path / f"{i}.parquet")
    stages = nos.fit(path, **ROLES, **PAPER, seed=1).provenance["seconds"]
    reading = stages["draw pilot"] + stages["sample"]
    seconds = {"listing and footers": stages["load"], "both reads": reading}
    return {"10,000 files": seconds | {"one decode": timed(partial(decode, str(path)))[0]}}


def overhead(bench: Bench) -> dict:
    jobs = {
        "--help": partial(command, "nos-dask", "--help"),
        "import pandas": partial(command, "python", "-c", "import pandas"),
    }
    found = {"start": bench.seconds(jobs)}
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NOS_DASK_HOME": folder, "PREFECT_HOME": folder}
        line = [
            "nos-dask",
            "run",
            bench.reference(),
            "--y=y",
            "--x=x*",
            *(f"--d={d}" for d in ROLES["d"]),
            "--seed=1",
        ]
        run = partial(command, *line, cwd=folder, env=environment)
        compiled = run("--direct", env=environment | {"NUMBA_DEBUG_CACHE": "1"}).count("data saved")
        embedded = {
            f"{which} run": timed(partial(run, "--refresh"))[0] for which in ("first", "later")
        }
        with servers.prefect_server(Path(folder)) as url:
            served = partial(run, env=environment | {"PREFECT_API_URL": url})
            jobs = {
                "--direct": partial(run, "--direct"),
                "flow": partial(served, "--refresh"),
                "flow, cached": served,
            }
            seconds = bench.seconds(jobs, warm=False)
    found["reference, default"] = seconds | {
        "ratio": seconds["flow"] / seconds["--direct"],
        "kernels compiled": compiled,
    }
    return found | {"embedded server": embedded}
