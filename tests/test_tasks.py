"""The seven tasks: their graph on a real server, and the Dask arrays that pass between them."""

import dask.array as da
import httpx
import numpy as np
import pytest
import servers
from prefect import flow
from prefect.runtime import flow_run
from support import QUICK, assert_same, table

import nos_dask as nos
from nos_dask.flows import definitions, tasks

pytestmark = pytest.mark.usefixtures("on_server")
GRAPH = {
    "load": set(),
    "draw pilot": {"load"},
    "fit nuisances": {"draw pilot"},
    "compute probabilities": {"load", "fit nuisances"},
    "sample": {"compute probabilities"},
    "solve": {"sample"},
    "write artifacts": {"solve"},
}


@pytest.fixture(autouse=True)
def stored(in_an_empty_folder):
    table().assign(spare=0.0).to_parquet("t.parquet", row_group_size=1_000)


def read_back(url, run_id):
    def finished():
        wanted = {"flow_runs": {"id": {"any_": [run_id]}}}
        runs = httpx.post(f"{url}/task_runs/filter", json=wanted).json()
        return len(runs) >= 7 and all(run["state_type"] == "COMPLETED" for run in runs) and runs

    runs = servers.wait_until(finished, "the task runs", 60)
    names = {run["id"]: run["name"] for run in runs}
    parents = {
        run["name"]: {names[own["id"]] for given in run["task_inputs"].values() for own in given}
        for run in runs
    }
    return {run["name"]: run for run in runs}, parents


def test_the_server_knows_the_seven_tasks_their_dependencies_and_their_artifacts(on_server):
    for expected in ("Completed", "Cached"):
        state = definitions.analysis(data="t.parquet", **QUICK, return_state=True)
        runs, parents = read_back(on_server, str(state.state_details.flow_run_id))
        assert parents == GRAPH
        assert [runs[name]["state_name"] for name in GRAPH] == [*[expected] * 6, "Completed"]
        summary = httpx.get(f"{on_server}/artifacts/summary/latest").json()
        assert summary["task_run_id"] == runs["write artifacts"]["id"]
    assert set(runs["compute probabilities"]["task_inputs"]) == {"table", "nuisances", "plan"}


@flow
def own_flow(data, options, look=None):
    source, analysis = tasks.describe(data, **options)
    loaded = tasks.load(source, analysis)
    pilot = tasks.draw_pilot(loaded, analysis)
    plan = tasks.Plan.of(analysis, pilot)
    probabilities = tasks.compute_probabilities(loaded, tasks.fit_nuisances(pilot, plan), plan)
    if look:
        look(loaded, probabilities)
    result = tasks.solve(tasks.draw_sample(probabilities), plan)
    tasks.write_artifacts(result)
    return result, flow_run.id


def test_a_flow_of_ones_own_gives_the_same_result_and_graph(on_server):
    result, run_id = own_flow("t.parquet", QUICK)
    assert_same(result, nos.fit("t.parquet", **QUICK))
    assert read_back(on_server, run_id)[1] == GRAPH


def test_tables_in_memory_are_never_served_from_the_cache():
    frame = table()
    in_memory = flow(lambda: own_flow.fn(frame, QUICK)[0])
    first = in_memory()
    frame["y"] *= -1
    assert in_memory().coef.to_numpy() == pytest.approx(-first.coef.to_numpy())


def test_the_arrays_are_lazy_and_each_read_decodes_a_block_once(batches_read):
    seen = {}

    def look(loaded, probabilities):
        seen.update(y=loaded["y"], chances=probabilities.array, columns=loaded.columns)
        assert sum(batches_read) == 8_000

    result, _ = own_flow("t.parquet", QUICK | {"where": "x0 > -1"}, look)
    assert sum(batches_read) == 16_000
    assert "spare" not in seen["columns"]
    assert isinstance(seen["y"], da.Array)
    assert sum(seen["chances"].chunks[0]) == 8_000
    np.testing.assert_array_equal(seen["y"].compute(), table().y.where(table().x0 > -1))
    np.testing.assert_allclose(seen["chances"].compute(), result.probabilities.compute())
    assert sum(batches_read) == 40_000


def test_an_unwritable_cache_is_refused_before_any_task(monkeypatch):
    monkeypatch.setattr(tasks, "load", lambda *_, **__: pytest.fail("the table was loaded"))
    with pytest.raises(nos.NosError, match=r"cannot write the cache .*: Not a directory"):
        definitions.analysis(data="t.parquet", **QUICK, cache="t.parquet/cache")


def test_bad_input_ends_a_flow_of_ones_own_with_its_cause():
    with pytest.raises(nos.OptionError, match="unknown column 'revenue'"):
        own_flow("t.parquet", QUICK | {"y": "revenue"})
