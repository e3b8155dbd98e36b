"""How estimates moved over a folder of records."""

import hashlib
import json
from pathlib import Path

import pytest
from support import ROLES, cli, table

import nos_dask as nos

OPTIONS = ROLES | {"learner": "lasso", "seed": 1}


def save(result, name, month):
    """Runs of one second would tie."""
    result.save(f"runs/{name}")
    path, sums = Path("runs", name, "record.json"), Path("runs", name, "SHA256SUMS")
    old, content = path.read_bytes(), json.loads(path.read_text())
    content["provenance"]["created"] = f"2026-{month:02}-01T06:00:00+00:00"
    path.write_text(json.dumps(content))
    checksums = (hashlib.sha256(own).hexdigest() for own in (old, path.read_bytes()))
    sums.write_text(sums.read_text().replace(*checksums))
    return result


@pytest.fixture
def runs():
    small, large = table(1_000), table(2_000)
    return [
        save(nos.fit(small, **OPTIONS), "march", 3),
        save(nos.fit(large, **OPTIONS), "april", 4),
        save(nos.fit(large.rename(columns={"y": "z"}), **OPTIONS | {"y": "z"}), "other/may", 5),
        save(nos.fit(large, **OPTIONS | {"folds": 3}), "=june", 6),
        save(nos.fit(large.assign(y=-large["y"]), **OPTIONS | {"folds": 3}), "july", 7),
    ]


def test_runs_come_in_order_of_time_with_what_changed(runs):
    found = nos.history("runs", plot="history.svg")
    assert found["coef"].tolist() == [own for run in runs for own in run.coef]
    first = found[found["effect"] == "d1"].set_index("run")
    assert list(first["changed"].items()) == [
        ("march", ""),
        ("april", "rows 1,000 -> 2,000"),
        ("other/may", ""),
        ("=june", "folds 2 -> 3"),
        ("july", "data"),
    ]
    moved = (runs[3].coef - runs[1].coef) / runs[1].se
    assert first.loc["=june", "moved"] == pytest.approx(moved["d1"])
    assert first["moved"].isna().tolist() == [True, False, True, False, False]
    picture = Path("history.svg").read_text()
    assert picture.index("y, d1, march") < picture.index("y, d1, july") < picture.index("y, d2, m")


def test_a_damaged_record_is_left_out_aloud(runs):
    Path("runs/april/evidence.npz").write_bytes(b"")
    with pytest.warns(nos.NosWarning, match=r"Left out .*april/evidence\.npz does not match"):
        assert "april" not in set(nos.history("runs")["run"])
    with pytest.raises(nos.RecordError, match="does not match its checksum"):
        nos.history("runs/april")


def test_refusals():
    Path("empty").mkdir()
    with pytest.raises(nos.RecordError, match="empty holds no run record"):
        nos.history("empty")
    with pytest.raises(nos.DataError, match="absent does not exist"):
        nos.history("absent")
    with pytest.raises(nos.OptionError, match=r"must end in \.svg"):
        nos.history("empty", plot="history.png")


def test_the_command_keeps_names_as_text(runs):
    Path("runs/july/evidence.npz").write_bytes(b"")
    outcome = cli("history", "runs", "--format", "csv")
    assert outcome.stderr.startswith("warning: Left out of the history")
    assert outcome.stdout.splitlines()[-1].startswith("'=june,2026-06-01 06:00:00+00:00,y,d2,")
    assert "rows 1,000 -> 2,000" in cli("history", "runs").stdout
