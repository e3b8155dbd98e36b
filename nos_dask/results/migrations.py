"""One step from each record format to the next. A step knows keys, and no classes."""

from collections.abc import Callable
from typing import Any

import numpy as np

Content = dict[str, Any]


def _to_format_2(content: Content) -> None:
    """Format 1 had the plain cluster variance, and counted pools in place of their clusters."""
    facts, evidence = content["facts"], content["evidence"]
    facts["clusters_qualifier"] = "over" if facts["clusters_pooled"] else ""
    measured = {key: evidence[key] for key in ("gap", "training_rows", "reduction", "multiple")}
    evidence["allowance"] = (
        measured | {"reduced": evidence["reduced"]} if evidence["reduced"] else None
    )
    evidence["left_out"] = evidence["pilot"]
    for cells in (*evidence["passes"], evidence["left_out"]):
        for cell in (cell for cell in cells if cell["clusters"]):
            cell["clusters"]["jackknife"] = False
    for name, estimate in content["estimates"].items():
        if isinstance(estimate, dict):
            counts = facts["clusters"] if name == "by_group" else facts["clusters"][:1]
            dof = np.full(len(estimate["theta"]), min(counts) - 1.0) if counts else None
            estimate |= {"dof": dof, "effective_clusters": None}


# From each format to the one after it.
STEPS: dict[int, Callable[[Content], None]] = {1: _to_format_2}


def migrate(content: Content) -> None:
    while content["format"] in STEPS:
        STEPS[content["format"]](content)
        content["format"] += 1
