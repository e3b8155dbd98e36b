"""The result of an analysis."""

import os
from typing import Any, Protocol

import numpy as np
import pandas as pd

from nos_dask.errors import OptionError
from nos_dask.results.effects import Effects, Test
from nos_dask.results.facts import Facts
from nos_dask.stats import inference, instruments
from nos_dask.stats.estimate import Estimates, Evidence
from nos_dask.stats.sensitivity import Confounding, strength

_ADVICE = {
    "sampling": "Most of the uncertainty comes from the draw: raise r, or use method scan.",
    "data": "Most of the uncertainty comes from the table itself: only more data would help.",
    "pilot": "Most of the uncertainty comes from the pilot: raise r0, or memory for method full.",
    "nuisances": "Most of the uncertainty comes from the nuisances' error: raise folds, or get "
    "more data.",
}


class Origin(Protocol):
    """A live analysis, or its record."""

    @property
    def provenance(self) -> dict[str, Any]: ...
    def probabilities(self) -> Any: ...
    def fitted(self) -> dict[str, Any]: ...


class Result(Effects):
    """The overall effects, with everything else that the analysis found."""

    def __init__(
        self, evidence: Evidence, estimates: Estimates, facts: Facts, origin: Origin
    ) -> None:
        super().__init__(pd.Index(facts.treatments, name="treatment"), estimates.overall)
        self.evidence, self.estimates, self.facts, self.origin = evidence, estimates, facts, origin
        self.n, self.r, self.seed = facts.n, facts.r, facts.seed
        self.model, self.method, self.dropped = facts.model, facts.method, facts.dropped
        self.training_rows = facts.training_rows
        self.r0 = None if facts.method == "full" else facts.training_rows

    @property
    def provenance(self) -> dict[str, Any]:
        """The options, the data's fingerprint, library versions and time by stage."""
        return self.origin.provenance

    @property
    def probabilities(self) -> Any:
        """Each row's chance in one draw, as a lazy Dask array; 0 for pilot and dropped rows."""
        return self.origin.probabilities()

    @property
    def sample(self) -> pd.DataFrame | None:
        """The drawn rows by row number, with how often each was drawn and its weight."""
        if (drawn := self.evidence.sample) is None:
            return None
        return pd.DataFrame(
            {"draws": drawn.counts, "weight": drawn.a}, pd.Index(drawn.rows, name="row")
        )

    @property
    def advice(self) -> str:
        cause = str(self.shares.mean().idxmax())
        return _ADVICE["nuisances" if cause == "pilot" and self.training_rows == self.n else cause]

    @property
    def nuisances(self) -> pd.DataFrame:
        """Each nuisance's learner, and its out-of-fold R2 or log loss."""
        return pd.DataFrame(self.facts.nuisances).set_index("column")

    @property
    def effective_clusters(self) -> pd.Series | None:
        """For each effect, the number of equal clusters that would tell as much about it."""
        if (effective := self._estimate.effective_clusters) is None:
            return None
        counted = np.minimum(effective, self.facts.clusters[0])
        return pd.Series(counted, self._index, name="effective clusters")

    @property
    def scan(self) -> Effects | None:
        """The estimate from every row, which a subsample's pass gives for nothing."""
        found = self.estimates.scan
        return Effects(self._index, found) if found else None

    @property
    def groups(self) -> Effects | None:
        """Effects by (group, treatment)."""
        facts = self.facts
        if self.estimates.by_group is None:
            return None
        labels = ["(missing)" if label is None else label for label in facts.groups]
        pairs = [(label, name) for label in labels for name in facts.treatments]
        index = pd.MultiIndex.from_tuples(pairs, names=[facts.by, "treatment"])
        return Effects(index, self.estimates.by_group)

    def test_equal_groups(self) -> Test:
        found = self.estimates.by_group
        if found is None or len(self.facts.groups) < 2:
            raise OptionError("a test of equal effects needs `by`, with at least two groups")
        spread = inference.spread_between_cells(found.theta, found.covariance, len(self._index))
        return Test(*spread, inference.wald_p_value(*spread, inference.fewest(found.dof)))

    def odds_ratios(self, level: float = 0.95) -> pd.DataFrame:
        self._require("logistic", "odds ratios")
        return np.exp(pd.concat([self.coef.rename("odds ratio"), self.confint(level)], axis=1))

    @property
    def first_stage(self) -> pd.DataFrame:
        self._require("pliv", "first-stage statistics")
        strengths = np.array(self.facts.first_stage_f)
        return pd.DataFrame({"F": strengths, "weak": strengths < instruments.WEAK_F}, self._index)

    def test_overidentification(self) -> Test:
        """Hansen's J over every row: do the instruments agree on the effect?"""
        self._require("pliv", "over-identification tests")
        if self.evidence.passes[0][0].k == len(self._index):
            raise OptionError("an over-identification test needs more instruments than treatments")
        return Test(*instruments.overidentification(self.evidence, inference.fewest(self._dof)))

    def anderson_rubin(self, level: float = 0.95) -> list[tuple[float, float]]:
        """A set that holds however weak the instruments are, as intervals; it may be unbounded."""
        self._require("pliv", "Anderson-Rubin sets")
        if len(self._index) > 1:
            raise OptionError("Anderson-Rubin sets are for one treatment")
        return instruments.anderson_rubin(self.evidence, level, inference.fewest(self._dof))

    def sensitivity(
        self,
        cf_y: float = 0.03,
        cf_d: float = 0.03,
        rho: float = 1.0,
        level: float = 0.95,
        null: float = 0.0,
    ) -> pd.DataFrame:
        """Bounds if a confounder explains shares cf_y and cf_d of what the controls leave.

        `rv` is the equal share that would move the estimate to `null`, and `rva` the share that
        would move its one-sided confidence bound there.
        """
        self._require("plm", "sensitivity bounds")
        if not (0 <= cf_y < 1 and 0 <= cf_d < 1 and abs(rho) <= 1 and 0.5 < level < 1):
            raise OptionError("cf_y and cf_d lie in [0, 1), rho in [-1, 1] and level in (0.5, 1)")
        size = strength(cf_y, cf_d, rho)
        moments, rows = self.evidence.every_row()[0], []
        for j, (theta, se) in enumerate(zip(self.coef, self.se)):
            risk = Confounding.of(moments, j, theta, se**2)
            dof = None if self._dof is None else self._dof[j]
            critical = inference.critical_value(2 * level - 1, dof)
            rows.append(
                {
                    "ci_lower": risk.bound(size, -1, critical),
                    "lower": risk.bound(size, -1),
                    "coef": theta,
                    "upper": risk.bound(size, 1),
                    "ci_upper": risk.bound(size, 1, critical),
                    "rv": risk.robustness_value(null, rho),
                    "rva": risk.robustness_value(null, rho, critical),
                }
            )
        return pd.DataFrame(rows, self._index)

    def _require(self, model: str, what: str) -> None:
        if self.model != model:
            raise OptionError(f"{what} are for model {model!r}, not {self.model!r}")

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""

        def columns(effects: Effects) -> dict[str, Any]:
            return {name: column.to_dict() for name, column in effects.summary.items()}

        found = columns(self) | vars(self.facts) | {"r0": self.r0}
        found["shares"] = self.shares.to_dict("index")
        for extra in (self.dof, self.effective_clusters):
            if extra is not None:
                found[str(extra.name).replace(" ", "_")] = extra.to_dict()
        if self.scan:
            found["scan"] = columns(self.scan)
        if self.groups:
            table = self.groups.summary.rename_axis(["group", "treatment"]).reset_index()
            found["group_effects"] = table.to_dict("records")
        return found

    def save(
        self,
        path: str | os.PathLike,
        *,
        probabilities: bool = False,
        storage_options: dict[str, Any] | None = None,
    ) -> str:
        """Write a run record into a new folder, and return where it is."""
        from nos_dask.results.record import save

        return save(self, path, probabilities, storage_options)

    def plots(self) -> dict[str, str]:
        """Charts as SVG, by title."""
        from nos_dask.results.plots import plots_of

        return plots_of(self)

    def report(self) -> str:
        """A self-contained HTML page."""
        from nos_dask.results.report import page

        return page(self)

    def __repr__(self) -> str:
        from nos_dask.results.summary import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from nos_dask.results.report import fragment

        return fragment(self)
