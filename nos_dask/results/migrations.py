"""One step from each record format to the next. A step knows keys, and no classes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from nos_dask.data.combinations import as_one

Content = dict[str, Any]


def _to_format_2(content: Content) -> None:
    """Format 1 had the plain one-way cluster variance, and counted pools in place of clusters."""
    facts, evidence = content["facts"], content["evidence"]
    options = content["provenance"]["options"]
    facts["clustered_by"] = [":".join(options["cluster"])] if options["cluster"] else []
    facts["second_clusters"], options["cluster"] = [], as_one(options["cluster"])
    facts["clusters_qualifier"] = "over" if facts["clusters_pooled"] else ""
    measured = {key: evidence[key] for key in ("gap", "training_rows", "reduction", "multiple")}
    evidence["allowance"] = (
        measured | {"reduced": evidence["reduced"]} if evidence["reduced"] else None
    )
    evidence |= {"left_out": evidence["pilot"], "beside": False, "remainder": 0.0}
    evidence |= {"overlap": None, "sides": {}, "spline": None}
    facts |= {"refit_rows": None, "absorbed": {}, "arms": {}, "along": None}
    content["estimates"]["subsample"] = None
    for cells in (*evidence["passes"], evidence["left_out"], evidence["reduced"] or []):
        for cell in cells:
            cell |= {"second_clusters": None, "intersections": None, "inflation": 1.0}
            cell["doubt"] = None
            if cell["clusters"]:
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
