"""The facts that go with a table of effects, so that it can be read on its own."""

from collections.abc import Iterable
from typing import Any

from nos_dask.results.facts import Facts
from nos_dask.spec import METHODS

# Keys are a kind of fact, and the column that it concerns, if any.
About = dict[tuple[str, str | None], Any]
_KINDS = (
    "outcome",
    "model",
    "method",
    "N",
    "draws",
    "controls",
    "clusters",
    "absorbed",
    "warnings",
)


def describe(facts: Facts, method: str) -> About:
    """For the estimate that `method` gave, since one run may have two."""
    general = {
        "outcome": facts.outcome,
        "model": facts.model,
        "method": method,
        "N": facts.n,
        "draws": facts.r if METHODS[method].draws else None,
        "controls": facts.controls,
        "warnings": len(facts.warnings) or None,
    }
    about: About = {(kind, None): value for kind, value in general.items() if value is not None}
    for name, count in zip(facts.clustered_by, facts.cluster_counts):
        rough = facts.clusters_qualifier
        about["clusters", name] = f"{rough} {count:,}" if rough else count
    return about | {("absorbed", name): levels for name, levels in facts.absorbed.items()}


def labels(keys: Iterable[tuple[str, str | None]]) -> dict[tuple[str, str | None], str]:
    """What each fact is called, in the order in which they are shown."""
    ordered = sorted(keys, key=lambda key: _KINDS.index(key[0]))
    return {(kind, name): kind if name is None else f"{kind} ({name})" for kind, name in ordered}


def labelled(about: About) -> dict[str, Any]:
    return {label: about[key] for key, label in labels(about).items()}
