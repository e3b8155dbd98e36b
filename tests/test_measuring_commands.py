"""Measuring from the command line and as flows, against the same calls in Python."""

from pathlib import Path

import httpx
import pandas as pd
import pytest
import servers
from measured import QUICK, calls, hidden, labels_of
from support import assert_matches, assert_same, cli, cli_json, error_line, flags

import nos_dask as nos

FRAME = calls(3_000).assign(id=lambda t: t["id"].map("call-{}".format))
OPTIONS = QUICK | {"r": 300}


@pytest.fixture
def plan():
    hidden(FRAME).to_csv("t.csv", index=False)
    found = nos.select("t.csv", **OPTIONS)
    labels_of(found, FRAME).to_csv("first.csv", index=False)
    return found


def test_the_commands_from_start_to_end(plan):
    printed = cli_json("select", "t.csv", *flags(OPTIONS), "--direct")
    assert printed["rows"] == plan.rows.to_dict("list")
    assert Path(printed["plan"]).parent.name == "plans"
    known = "--labels", "first.csv", "--y", "y"
    shown = cli("plan", "extend", printed["plan"], *known, "--r", 100, "--out", "more", "--direct")
    assert "Measure 100 of 3,000 rows" in shown.stdout
    more = plan.extend("first.csv", y="y", r=100)
    pd.read_csv("more/rows.csv").merge(FRAME[["id", "y"]]).to_csv("second.csv", index=False)
    known += "--labels", "second.csv"
    printed = cli_json("plan", "fit", "more", *known, "--out", "run", "--direct")
    assert_matches(printed, more.fit(labels_of(more, FRAME), y="y"))
    both = "--labels", "first.csv", "--labels", "second.csv"
    assert "The replay agrees" in cli("verify", "run", "--plan", "more", *both).stdout
    assert "The replay agrees" in cli("verify", "more", *both).stdout
    assert "extend the plan" in cli("report", "run", "--format", "text").stdout
    assert "is a plan" in error_line(cli("report", "more"))
    assert "is not a plan" in error_line(cli("plan", "fit", "run", *known, "--direct"))


def test_faults_are_refused_before_a_server_starts(plan, monkeypatch):
    monkeypatch.setattr("nos_dask.flows.server.run_here", lambda *_: pytest.fail("it started"))
    plan.save("plan")
    Path("stray.csv").write_text("id,y\nnobody,1\n")
    outcome = cli("plan", "fit", "plan", "--labels", "stray.csv", "--y", "y")
    assert "does not list: 'nobody'" in error_line(outcome)
    outcome = cli("select", "t.csv", *flags(OPTIONS | {"id": "name"}))
    assert "id: unknown column 'name'" in error_line(outcome)


def test_the_flows_share_their_fits_and_show_no_ids(plan, on_server):
    from nos_dask.flows import definitions

    definitions.select(data="t.csv", **OPTIONS, out="plan")
    shown = httpx.get(f"{on_server}/artifacts/plan/latest").json()["data"]
    assert "Measure 300 of 3,000 rows" in shown
    assert "call-" not in shown
    known = {"plan": "plan", "labels": "first.csv", "y": "y"}
    found = definitions.fit_plan(**known)
    assert_matches(found["json"], plan.fit("first.csv", y="y"))
    assert dict(found["stages"])["fit nuisances"] == "Cached"
    assert {state for _, state in definitions.fit_plan(**known)["stages"][:-1]} == {"Cached"}

    labels = labels_of(plan, FRAME)
    labels.assign(y=-labels["y"]).to_csv("first.csv", index=False)
    assert definitions.fit_plan(**known)["json"]["coef"]["d"] < 0
    more = definitions.extend_plan(**known, target_se=0.03)
    expected = plan.extend("first.csv", y="y", target_se=0.03)
    pd.testing.assert_frame_equal(nos.load(more["where"]).rows, expected.rows)


def test_a_flows_parameters_hold_no_credentials_of_the_labels():
    from nos_dask.flows.parameters import hide_credentials

    given = {"labels": ["s3://key:secret@bucket/a.csv", "b.csv"]}
    assert hide_credentials(given) == {"labels": ["s3://bucket/a.csv", "b.csv"]}


@pytest.mark.slow
def test_the_deployment_fits_a_plan(plan, on_server, tmp_path):
    def deployed():
        return httpx.get(f"{on_server}/deployments/name/fit_plan/default").is_success

    plan.save("plan")
    given = ["-p", "plan=plan", "-p", "labels=first.csv", "-p", "y=y", "-p", "out=run"]
    with servers.background("nos-dask", "serve", log=tmp_path / "log"):
        servers.wait_until(deployed, "the deployment")
        outcome = servers.run("prefect", "deployment", "run", "fit_plan/default", "--watch", *given)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert_same(nos.load("run"), plan.fit("first.csv", y="y"))
