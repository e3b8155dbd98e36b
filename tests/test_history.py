"""How estimates moved over a folder of records."""

import hashlib
import json
from pathlib import Path

import pytest
from support import ROLES, table

import nos_dask as nos
from nos_dask.api.history import history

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
    found = history("runs", plot="history.svg")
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
        assert "april" not in set(history("runs")["run"])
    with pytest.raises(nos.RecordError, match="does not match its checksum"):
        history("runs/april")


def test_refusals():
    Path("empty").mkdir()
    with pytest.raises(nos.RecordError, match="empty holds no run record"):
        history("empty")
    with pytest.raises(nos.DataError, match="absent does not exist"):
        history("absent")
    with pytest.raises(nos.OptionError, match=r"must end in \.svg"):
        history("empty", plot="history.png")
