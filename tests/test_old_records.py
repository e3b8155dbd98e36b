"""Records that released code wrote open, verify, replay and show what they showed then."""

import json

import numpy as np
import pytest
from released_records import ANALYSES, RECORDS, WITH_PROBABILITIES, analysis, figures

import nos_dask as nos

# Pooled clusters make a large record, and both releases store them alike.
WRITTEN = {"0.1.0": [name for name in ANALYSES if name != "pooled"], "0.2.0": list(ANALYSES)}
each_record = pytest.mark.parametrize(
    ("release", "name"), [(release, name) for release, names in WRITTEN.items() for name in names]
)


@each_record
def test_it_opens_whole_and_verifies(release, name):
    record = RECORDS / release / name
    result = nos.load(record)
    assert len(nos.verify(record)) == 2
    assert result.provenance["versions"]["nos-dask"] == release
    assert result.export("csv").startswith((record / "summary.csv").read_text().split()[0])
    assert "d1" in result.nuisances.index
    assert json.loads(json.dumps(result.to_dict()))["n"] == result.n
    assert result.advice in str(result)
    assert ("Effects by g" in result.report()) == ("by" in ANALYSES[name][1])


@each_record
def test_it_shows_the_figures_that_its_release_showed(release, name):
    then = json.loads((RECORDS / release / f"{name}.json").read_text())
    now = figures(nos.load(RECORDS / release / name))
    assert now.keys() == then.keys()
    for figure, values in then.items():
        # A p-value that was 0 is now 1e-300.
        np.testing.assert_allclose(now[figure], values, rtol=1e-9, atol=1e-300, err_msg=figure)


@each_record
def test_it_replays(release, name):
    table, options = analysis(name)
    learner = {"learner": options["learner"]} if hasattr(options.get("learner"), "fit") else {}
    assert nos.verify(RECORDS / release / name, table, **learner)[-1] == "The replay agrees."


@pytest.mark.parametrize("release", WRITTEN)
def test_stored_probabilities_give_the_samples_weights(release):
    result = nos.load(RECORDS / release / WITH_PROBABILITIES)
    chances, sample = result.probabilities.compute(), result.sample
    assert chances.sum() == pytest.approx(1)
    np.testing.assert_allclose(sample["weight"], sample["draws"] / result.r / chances[sample.index])
