"""Checking a run record, and comparing two."""

import io
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nos_dask.data.storage import Location
from nos_dask.errors import RecordError
from nos_dask.results.record import Recorded, check_files, read_file
from nos_dask.results.result import Result, load
from nos_dask.results.tables import plain_text, show
from nos_dask.stats.estimate import Estimates, estimate

_TOLERANCE = 1e-6  # in standard errors


def agree(left: Estimates, right: Estimates) -> bool:
    for a, b in zip(vars(left).values(), vars(right).values()):
        if a is None or b is None or a.theta.shape != b.theta.shape:
            if a is not b:
                return False
            continue
        se = np.sqrt(a.covariance.diagonal())
        # Products with a few fixed directions compare covariances without writing them out.
        probes = np.random.default_rng(0).standard_normal((len(se), 4)) / se[:, None]
        gaps = [(a.theta - b.theta) / se]
        gaps += [
            (getattr(a, c) @ probes - getattr(b, c) @ probes) / se[:, None]
            for c in ("sampling", "data", "allowance")
        ]
        if a.dof is not None or b.dof is not None:
            gaps.append(np.array(a.dof, float) / np.array(b.dof, float) - 1)
        if not all(np.all(np.abs(gap) <= _TOLERANCE) for gap in gaps):
            return False
    return True


def _shows(result: Result, summary: bytes) -> bool:
    try:
        shown = pd.read_csv(io.BytesIO(summary))[["coef", "se"]]
        return np.allclose(shown, result.summary[["coef", "se"]], rtol=1e-9, atol=0)
    except (KeyError, TypeError, ValueError):
        return False


def verify(path: str | os.PathLike, data: Any = None, **options: Any) -> list[str]:
    """Check a record, and say what held. Whatever does not hold raises `RecordError`.

    With `data`, the run is replayed too. `options` say where to run it, and bring back a
    scikit-learn `learner`, which a record only describes.
    """
    check_files(Location(path), everything=True)
    recorded = load(path)
    if not agree(recorded.estimates, estimate(recorded.evidence)):
        raise RecordError(f"the estimates in {path} do not follow from its residuals and sums")
    if not _shows(recorded, read_file(Location(path), "summary.csv")):
        raise RecordError(f"summary.csv in {path} does not show the recorded estimates")
    held = ["The checksums match.", "The estimates follow from the recorded residuals and sums."]
    if data is None:
        return held

    from nos_dask.api.analysis import prepare  # the learners take long to import

    assert isinstance(recorded.origin, Recorded)
    was, written_as = recorded.provenance, recorded.origin.format
    if "learner" not in options and "'estimator'" in repr(was["options"]["learner"]):
        raise RecordError(
            "this run used a scikit-learn estimator: pass it to nos.verify as learner"
        )
    learner = {"learner": options.pop("learner")} if "learner" in options else {}
    # The evidence tells whether there was an allowance; 0.1.0 wrote "total" for full without one.
    variance = {"variance": "paper"} if written_as == 1 and not recorded.evidence.allowance else {}
    request = prepare(data, options, [was["options"] | learner | variance])
    (own,) = (a for a in request.analyses if a.outcome == recorded.facts.outcome)
    (replayed,) = replace(request, analyses=[own.replaying(written_as)]).run()
    now = replayed.provenance["data"]
    same_listing = now["fingerprint"] == was["data"]["fingerprint"]
    again = estimate(replayed.evidence.under_rules_of(recorded.evidence))
    if not agree(recorded.estimates, again) or recorded.n != replayed.n:
        changed = _changes(was["versions"], replayed.provenance["versions"])
        cause = f"these versions differ: {', '.join(changed) or 'none'}"
        cause = cause if same_listing else "the data's fingerprint differs from the record's"
        raise RecordError(f"the replay gives other estimates than {path}; {cause}")
    moved = (
        "The fingerprint differs, as it does for a copy, but the rows in use give the same sums."
    )
    return [*held, "The fingerprint matches." if same_listing else moved, "The replay agrees."]


def _changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


@dataclass(frozen=True)
class Difference:
    """What changed between two runs, as (first, second), and how far the estimates moved."""

    data: dict[str, tuple[Any, Any]]
    options: dict[str, tuple[Any, Any]]
    versions: dict[str, tuple[Any, Any]]
    estimates: pd.DataFrame

    def __repr__(self) -> str:
        lines = []
        for title in ("data", "options", "versions"):
            changes = getattr(self, title)
            lines.append(f"{title}: {'changed' if changes else 'the same'}")
            lines += [show(f"  {key}: {a!r} -> {b!r}") for key, (a, b) in changes.items()]
        return "\n".join([*lines, "", plain_text(self.estimates)])


def diff(first: Any, second: Any) -> Difference:
    """Compare two results or records."""
    a, b = (run if isinstance(run, Result) else load(run) for run in (first, second))
    table = pd.DataFrame({"first": a.coef, "second": b.coef, "change": b.coef - a.coef})
    table["in first's se"], table["se ratio"] = table["change"] / a.se, b.se / a.se
    data = _changes(a.provenance["data"] | {"n": a.n}, b.provenance["data"] | {"n": b.n})
    options, versions = (
        _changes(a.provenance[k], b.provenance[k]) for k in ("options", "versions")
    )
    return Difference(data, options, versions, table)
