"""What a reader needs to know beside the estimates. A run record stores it as it stands."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Facts:
    model: str
    method: str
    outcome: str
    treatments: list[str]
    controls: int
    seed: int
    rows: int  # in the table
    n: int  # usable
    dropped: dict[str, int]
    training_rows: int
    r: int | None
    by: str | None
    groups: list[Any]
    clustered_by: list[str]  # each dimension
    clusters: list[int]  # overall, then in each group
    second_clusters: list[int]  # the same, for the second of two dimensions
    clusters_pooled: bool
    clusters_qualifier: str  # "about" or "over", where the count is not exact
    coded_as_one: dict[str, Any]
    nuisances: list[dict[str, Any]]
    remarks: list[str]
    warnings: list[str]
    refit_rows: int | None = None  # the rows that fitted the refit's terms
    absorbed: dict[str, int] = field(default_factory=dict)  # each column's number of levels
    arms: dict[str, list[Any]] = field(default_factory=dict)  # levels, the reference first
    along: str | None = None
    first_stage_f: list[float] = field(default_factory=list)

    @property
    def cluster_counts(self) -> list[int]:
        """Overall, for each dimension."""
        return self.clusters[:1] + self.second_clusters[:1]
