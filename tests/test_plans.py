"""A plan as a record, labels as people keep them, and what is refused."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from measured import QUICK, calls, hidden, labels_of
from sklearn.linear_model import LinearRegression, LogisticRegression
from support import assert_same

import nos_dask as nos

FRAME = calls(3_000)


@pytest.fixture
def plan():
    hidden(FRAME).to_parquet("t.parquet", row_group_size=700)
    found = nos.select("t.parquet", **QUICK, r=300)
    found.save("plan")
    return found


@pytest.fixture
def labels(plan):
    return labels_of(plan, FRAME)


def resign(folder, name, text):
    """Change a file, and its checksum with it."""
    old = hashlib.sha256(Path(folder, name).read_bytes()).hexdigest()
    Path(folder, name).write_text(text)
    sums = Path(folder, "SHA256SUMS")
    sums.write_text(sums.read_text().replace(old, hashlib.sha256(text.encode()).hexdigest()))


def test_a_loaded_plan_fits_and_extends_as_the_fresh_one(plan, labels):
    loaded = nos.load("plan")
    pd.testing.assert_frame_equal(loaded.rows, plan.rows)
    pd.testing.assert_frame_equal(pd.read_csv("plan/rows.csv"), plan.rows)
    assert_same(loaded.fit(labels, y="y"), plan.fit(labels, y="y"))
    loaded.extend(labels, y="y", r=100).save("more")
    pd.testing.assert_frame_equal(nos.load("more").rows, plan.extend(labels, y="y", r=100).rows)


def test_a_plan_is_private_and_holds_no_data_but_ids():
    frame = hidden(FRAME).assign(x_town=np.where(FRAME["x0"] > 0, "Aberdeen", "Bath"))
    nos.select(frame.assign(x1=FRAME["x1"].round(2) + 777_000), **QUICK, r=300).save("plan")
    files = list(Path("plan").iterdir())
    assert {path.name for path in files} == {"plan.json", "rows.csv", "SHA256SUMS"}
    assert not any(path.stat().st_mode & 0o077 for path in (Path("plan"), *files))
    stored = Path("plan/plan.json").read_text()
    assert "Aberdeen" not in stored
    assert "77700" not in stored.replace("0.", "").split('"waves"')[0]
    assert set(json.loads(stored)["waves"][0]) == {
        *("created", "after", "next_key", "ids", "rows", "importance", "keys")
    }


def test_verifying_a_plan(plan, labels):
    more = plan.extend(labels.head(250), y="y", r=100)
    more.save("more")
    every = labels_of(more, FRAME)
    assert nos.verify("plan", "t.parquet")[-1] == "The replay agrees."
    assert "later ones take `labels`" in nos.verify("more", "t.parquet")[-1]
    assert nos.verify("more", labels=every)[-1] == "The replay agrees."
    with pytest.raises(nos.RecordError, match="wave 2 of more was chosen from other labels"):
        nos.verify("more", labels=every.assign(y=-every["y"]))
    with pytest.raises(nos.RecordError, match="has changed since the plan was made: 'x1'"):
        nos.verify("plan", hidden(FRAME).assign(x1=FRAME["x1"] * 2))


def test_an_edited_plan_fails(plan):
    text = Path("plan/plan.json").read_text()
    shutil.copytree("plan", "swapped")
    content = json.loads(text)
    content["waves"][0]["rows"][0] += 1
    Path("plan/plan.json").write_text(json.dumps(content))
    with pytest.raises(nos.RecordError, match=r"plan\.json does not match its checksum"):
        nos.load("plan")
    Path("plan/plan.json").write_text(text)
    resign("plan", "plan.json", json.dumps(content))
    with pytest.raises(nos.RecordError, match=r"wave 1 of .*plan does not follow from its seed"):
        nos.verify("plan")
    resign("swapped", "rows.csv", plan.rows[::-1].to_csv(index=False))
    with pytest.raises(nos.RecordError, match="does not show the recorded rows"):
        nos.verify("swapped")


def test_labels_typed_into_the_plans_own_sheet_still_fit(plan, labels):
    plan.rows.merge(labels).to_csv("plan/rows.csv", index=False)
    assert_same(nos.load("plan").fit("plan/rows.csv", y="y"), plan.fit(labels, y="y"))
    with pytest.raises(nos.RecordError, match=r"rows\.csv does not match its checksum"):
        nos.verify("plan")


def test_a_result_from_labels_is_a_record_that_replays(plan, labels):
    result = plan.fit(labels, y="y")
    result.save("run")
    loaded = nos.load("run")
    assert repr(loaded) == repr(result)
    assert loaded.shares["sampling"].iloc[0] > 0.5
    assert loaded.provenance["options"]["r"] == 300
    assert "no outcome" not in Path("run/report.html").read_text()
    slopes = [fold["on_surprises"][1] for fold in loaded.origin.fitted()["outcome"]]
    assert slopes == pytest.approx([0.5] * 5, abs=0.15)
    assert len(nos.verify("run")) == 2
    assert nos.verify("run", plan="plan", labels=labels)[-1] == "The replay agrees."
    with pytest.raises(nos.RecordError, match="comes from other labels"):
        nos.verify("run", plan="plan", labels=labels.head(299))
    with pytest.raises(nos.RecordError, match="comes from another plan"):
        nos.verify("run", plan=nos.select("t.parquet", **QUICK, r=301), labels=labels)
    with pytest.raises(nos.OptionError, match="a replay takes `plan` and `labels`"):
        nos.verify("run", "t.parquet")
    with pytest.raises(nos.OptionError, match="sensitivity needs the outcome of every row"):
        loaded.sensitivity()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(d=t["d"].where(t.index != 5, 0.0)), "'d' holds other values"),
        (lambda t: t.assign(x0=t["x0"].where(t.index > 1, -t["x0"])), "'x0' holds other values"),
        (lambda t: t[::-1], "its rows are others, or in another order"),
        (lambda t: t.head(2_000), "it has 2,000 usable rows, and had 3,000"),
        (lambda t: t.assign(x2=1.0), "the columns in use differ by 'x2'"),
    ],
)
def test_a_changed_table_is_refused_by_name(plan, labels, change, message):
    change(hidden(FRAME)).to_parquet("t.parquet", index=False)
    for own in (plan, nos.load("plan")):
        with pytest.raises(nos.DataError, match=rf"t\.parquet has changed since .*: {message}"):
            own.fit(labels, y="y")


def test_the_same_values_may_move_and_gain_columns(plan, labels):
    expected = plan.fit(labels, y="y")
    Path("t.parquet").unlink()
    hidden(FRAME).assign(note="later").to_csv("moved.csv", index=False)
    assert_same(nos.load("plan").fit(labels, y="y", data="moved.csv"), expected)


def test_what_a_record_cannot_hold_is_asked_for(labels):
    plan = nos.select(hidden(FRAME), **QUICK | {"learner": LinearRegression()}, r=300)
    plan.save("own")
    labels, loaded = labels_of(plan, FRAME), nos.load("own")
    with pytest.raises(nos.OptionError, match="pass it again as learner"):
        loaded.fit(labels, y="y", data=hidden(FRAME))
    with pytest.raises(nos.OptionError, match="in memory: pass it as data"):
        loaded.fit(labels, y="y", learner=LinearRegression())
    again = loaded.fit(labels, y="y", data=hidden(FRAME), learner=LinearRegression())
    assert_same(again, plan.fit(labels, y="y"))


def test_a_catalog_entry_gives_the_roles():
    hidden(FRAME).to_parquet("t.parquet")
    entry = {"location": "t.parquet", "columns": {"y": "y", "d": "d", "x": "x*"}}
    entry["options"] = {"learner": "lasso", "r": 2_000, "sampling": "poisson"}
    Path("data_catalog.yaml").write_text(json.dumps({"version": 2, "datasets": {"calls": entry}}))
    nos.select("calls", id="id", r=300).save("plan")  # the seed is drawn, and must be kept
    assert nos.verify("plan", "calls")[-1] == "The replay agrees."
    plan = nos.load("plan")
    expected = plan.fit(labels_of(plan, FRAME), y="y")
    Path("data_catalog.yaml").unlink()
    assert_same(plan.fit(labels_of(plan, FRAME), y="y"), expected)


def test_labels_in_any_order_form_and_number_of_files(plan, labels):
    expected, shuffled = plan.fit(labels, y="y"), labels.sample(frac=1, random_state=0)
    shuffled.assign(note="checked, twice").head(200).to_csv("a.csv", index=False, sep=";")
    as_text = shuffled.assign(id=shuffled["id"].map(" {}.0".format))
    blank = labels.head(5).assign(y=np.nan)
    for given in (as_text, shuffled.set_index("id"), ["a.csv", as_text.tail(150), blank]):
        assert_same(plan.fit(given, y="y"), expected)


def test_labels_at_a_url(plan, labels):
    labels.to_csv("memory://labels/first.csv", index=False)
    found = plan.fit("memory://labels/first.csv", y="y", storage_options={"global_store": True})
    assert_same(found, plan.fit(labels, y="y"))


@pytest.mark.parametrize("spell", ["{:06d}", "={}+1", "-{}", "9007199254740{:04d}", "call {}"])
def test_text_ids_survive_a_csv_file(spell):
    frame = FRAME.assign(id=FRAME["id"].map(spell.format))
    hidden(frame).to_parquet("t.parquet")
    plan = nos.select("t.parquet", **QUICK, r=100)
    plan.save("plan")
    sheet, labels = pd.read_csv("plan/rows.csv", dtype=str), labels_of(plan, frame)
    assert not sheet["id"].str.match("[=-]").any()  # a spreadsheet would run these
    sheet.assign(y=labels["y"]).to_csv("labels.csv", index=False)
    assert_same(nos.load("plan").fit("labels.csv", y="y"), plan.fit(labels, y="y"))


def test_ids_that_lost_their_zeros_match_only_if_that_is_unambiguous():
    frame = calls(200).assign(id=[f"{i:05d}" for i in range(200)])
    hidden(frame).to_csv("t.csv", index=False)
    plan = nos.select("t.csv", **QUICK, r=200)
    assert plan.fit(frame.astype({"id": int}), y="y").r == 200
    frame.loc[0, "id"] = "01"
    with pytest.raises(nos.DataError, match="the id 1 in the labels could be any of several"):
        nos.select(hidden(frame), **QUICK, r=200).fit(frame.astype({"id": int}), y="y")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.assign(id=t["id"].where(t.index > 1, 7)), "does not list: 7"),
        (lambda t: pd.concat([t, t.head(1).assign(y=9.0)]), "the labels disagree on 'y' for 'id'"),
        (
            lambda t: t.assign(id=t["id"].where(t.index != 3)),
            "row 4 of .* has a label, but no 'id'",
        ),
        (lambda t: t.rename(columns={"y": "Y"}), "no column 'y' in .*did you mean 'Y'"),
        (lambda t: t.assign(y=t["y"].where(t.index > 0, np.inf)), "'y' is infinite for 'id'"),
        (lambda t: t.assign(y=t["y"].where(t.index > 0, "lost")), "looks numeric, but .*'lost'"),
        (lambda t: t.assign(y=["yes", "no", "Yes"] * 100), "have two levels, but holds 'Yes'"),
        (lambda t: t.assign(y=1), "outcome 'y' is constant among the 300 labels"),
        (lambda t: t.head(49), "49 labels of 'y' are too few"),
    ],
)
def test_bad_labels_are_refused(plan, labels, spoil, message):
    spoil(labels).to_csv("labels.csv", index=False)
    with pytest.raises(nos.NosError, match=message):
        plan.fit("labels.csv", y="y")


def test_waves_need_all_their_labels_together(plan, labels):
    more = plan.extend(labels, y="y", r=100)
    with pytest.raises(nos.DataError, match="wave 1 has no labels"):
        more.fit(labels_of(more, FRAME).tail(100), y="y")
    with pytest.raises(nos.DataError, match="wave 2 has no labels: measure it before another"):
        more.extend(labels, y="y", r=100)
    with pytest.raises(nos.OptionError, match="exceeds the 2,700 rows that can still be measured"):
        plan.extend(labels, y="y", r=2_701)
    with pytest.raises(nos.OptionError, match="give either r or target_se"):
        plan.extend(labels, y="y")
    with pytest.raises(nos.OptionError, match="by is not an option here"):
        plan.fit(labels, y="y", by="x0")
    with pytest.raises(nos.OptionError, match="'x0' has a role in the plan"):
        plan.fit(labels.rename(columns={"y": "x0"}), y="x0")
    assert_same(more.fit(labels, y="y"), plan.fit(labels, y="y"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"id": "ID"}, "id: unknown column 'ID'; did you mean 'id'"),
        ({"id": "x0", "x": ["x0", "x1"]}, "two roles"),
        ({"id": "twice"}, "id 'twice' must name one row, but repeats"),
        ({"id": "gappy"}, r"id 'gappy' is missing in the table \(row 8 of"),
        ({"id": "day"}, "id 'day' must hold numbers or text"),
        ({"proxy": "gappy"}, "proxy 'gappy' is missing in"),
        ({"proxy": "word"}, "proxy 'word' must be numeric"),
        ({"y": "y"}, "select does not take y"),
        ({"variance": "paper"}, "select does not take variance"),
        ({"r": None}, "option 'r' is required"),
        ({"r": 3_001}, "r = 3,001 exceeds the 3,000 rows"),
        ({"model": "logistic"}, "model 'logistic' needs every outcome"),
        ({"learner": LogisticRegression()}, "a classifier can learn only d or z"),
        ({"method": "uniform", "criterion": "L"}, "so it has no criterion"),
        ({"criterion": "e"}, "'e' is not a treatment"),
    ],
)
def test_select_refuses(options, message):
    ids = FRAME["id"]
    frame = hidden(FRAME).assign(twice=ids // 2, gappy=ids.where(ids != 107), word="a")
    with pytest.raises(nos.NosError, match=message):
        nos.select(frame.assign(day=pd.to_datetime(ids)), **QUICK | {"r": 100} | options)
