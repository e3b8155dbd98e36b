"""The Parquet copy of a CSV file is private, and does not outlive its use."""

import os
import tempfile
from pathlib import Path

import pytest
from reading import frame, save

import nos_dask as nos
from nos_dask.data import spool
from nos_dask.data.dataset import Dataset
from nos_dask.spec import Analysis


@pytest.fixture(autouse=True)
def copies(in_an_empty_folder, monkeypatch):
    os.mkdir("copies")
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("copies"))


def load(path, kept=True, x="*"):
    dataset = Dataset.find(path)
    dataset.spool_folder = os.path.abspath("copies") if kept else None
    return dataset, dataset.open(Analysis(y="y", d="d", x=x))


def test_only_copies_of_current_data_are_kept():
    _, other = load(save(frame(x=[1]), "other.csv"))
    _, old = load(save(frame(x=[1], w=[2]), "t.csv"))
    _, new = load(save(frame(x=[3], w=[4]), "t.csv"))
    _, again = load("t.csv")
    _, narrow = load("t.csv", x="w")
    assert [own.is_intact for own in (old, other, new, again, narrow)] == [False] + [True] * 4
    assert len(os.listdir("copies")) == 3


def test_a_damaged_copy_is_not_reused():
    _, first = load(save(frame(x=[1]), "t.csv"))
    next(Path(first.spool).iterdir()).write_bytes(b"PAR1")
    assert load("t.csv")[1].spool != first.spool


@pytest.mark.parametrize("kept", [True, False])
def test_a_copy_is_private(kept):
    dataset, opened = load(save(frame(x=[1]), "t.csv"), kept)
    assert os.stat(opened.spool).st_mode & 0o077 == 0
    del dataset
    assert os.path.exists(opened.spool) == kept


@pytest.mark.parametrize("kept", [True, False])
def test_a_failed_or_interrupted_load_leaves_nothing(kept, monkeypatch):
    with pytest.raises(nos.DataError, match="looks numeric") as _held:
        load(save(frame(x=[1.5, 2.5, "oops"]), "t.csv"), kept)
    assert not os.listdir("copies")

    def interrupted(*arguments, write=spool.write_table):
        write(*arguments)
        raise SystemExit

    monkeypatch.setattr(spool, "write_table", interrupted)
    with pytest.raises(SystemExit) as _held:
        load(save(frame(x=[1]), "t.csv"), kept)
    assert not os.listdir("copies")
