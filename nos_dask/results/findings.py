"""What an analysis found. Summaries, charts, reports and records are all made from it."""

from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from nos_dask import registry
from nos_dask.errors import IdentificationError, OptionError, listed
from nos_dask.models import model_named
from nos_dask.results import averages
from nos_dask.results.about import describe
from nos_dask.results.effects import Effects
from nos_dask.results.facts import Facts
from nos_dask.spec import METHODS
from nos_dask.stats import inference
from nos_dask.stats.estimate import Estimates, Evidence
from nos_dask.stats.inference import Test

_ADVICE = {
    "sampling": "Most of the uncertainty comes from the draw: raise r, or use method scan.",
    "data": "Most of the uncertainty comes from the table itself: only more data would help.",
    "pilot": "Most of the uncertainty comes from the pilot: raise r0, or memory for method full.",
    "nuisances": "Most of the uncertainty comes from the nuisances' error: raise folds, or get "
    "more data.",
    "refit": "Most of the uncertainty comes from what the nuisances may have missed: add features "
    "as expressions, or train on more rows by raising memory or r0.",
}


class Origin(Protocol):
    """A live analysis, or its record."""

    @property
    def provenance(self) -> dict[str, Any]: ...
    def probabilities(self) -> Any: ...
    def fitted(self) -> dict[str, Any]: ...


class Findings(Effects):
    def __init__(
        self, evidence: Evidence, estimates: Estimates, facts: Facts, origin: Origin
    ) -> None:
        index = pd.Index(facts.treatments, name="treatment")
        super().__init__(index, estimates.overall, describe(facts, facts.method))
        self.evidence, self.estimates, self.facts, self.origin = evidence, estimates, facts, origin
        self.n, self.r, self.seed = facts.n, facts.r, facts.seed
        self.model, self.method, self.dropped = facts.model, facts.method, facts.dropped
        self.training_rows, self.absorbed = facts.training_rows, facts.absorbed
        self.r0 = facts.training_rows if METHODS[facts.method].has_pilot else None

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
        if cause == "pilot" and self.facts.refit_rows:
            return _ADVICE["refit"]
        return _ADVICE["nuisances" if cause == "pilot" and self.training_rows == self.n else cause]

    @property
    def nuisances(self) -> pd.DataFrame:
        """Each nuisance's learner, and its R2 or log loss."""
        return pd.DataFrame(self.facts.nuisances).set_index("column")

    @property
    def effective_clusters(self) -> pd.Series | None:
        """For each effect, the number of equal clusters that would tell as much about it."""
        if (effective := self._estimate.effective_clusters) is None:
            return None
        counted = np.minimum(effective, min(self.facts.cluster_counts))
        return pd.Series(counted, self._index, name="effective clusters")

    @property
    def scan(self) -> Effects | None:
        """The estimate from every row, where the same read also served a subsample."""
        found = self.estimates.scan
        return Effects(self._index, found, describe(self.facts, "scan")) if found else None

    @property
    def subsample(self) -> Effects | None:
        """The optimal subsample's estimate, where it stands beside the one from every row."""
        found = self.estimates.subsample
        return Effects(self._index, found, describe(self.facts, "optimal")) if found else None

    @property
    def groups(self) -> Effects | None:
        """Effects by (group, treatment)."""
        facts = self.facts
        if self.estimates.by_group is None:
            return None
        labels = ["(missing)" if label is None else label for label in facts.groups]
        pairs = [(label, name) for label in labels for name in facts.treatments]
        index = pd.MultiIndex.from_tuples(pairs, names=[facts.by, "treatment"])
        return Effects(index, self.estimates.by_group, self.about)

    def test_equal_groups(self) -> Test:
        found = self.estimates.by_group
        if found is None or len(self.facts.groups) < 2:
            raise OptionError("a test of equal effects needs `by`, with at least two groups")
        spread = inference.spread_between_cells(found.theta, found.covariance, len(self._index))
        return Test.wald(*spread, inference.fewest(found.dof))

    @property
    def meaning(self) -> str:
        """What the effects are, in words."""
        return f"Each effect is {model_named(self.model).meaning}."

    @property
    def joint_tests(self) -> dict[str, Test]:
        """For each treatment with several levels: does any differ from the reference?"""
        names = self.facts.treatments
        return {
            column: self.test([{n: 1} for n in names if n.startswith(f"{column}[")])
            for column, levels in self.facts.arms.items()
            if len(levels) > 2
        }

    @property
    def overlap(self) -> pd.DataFrame:
        """Each arm's rows, what they are worth once weighted, and their chances of that arm."""
        if self.evidence.overlap is None:
            raise OptionError(f"overlap is for estimand {listed(registry.ESTIMANDS)}")
        return averages.overlap_table(self.evidence.overlap, averages.arms_of(self.facts))

    @property
    def lift(self) -> Effects:
        """Each effect over the mean outcome under the reference, from every row."""
        if "lift" not in self.evidence.sides:
            raise OptionError("lift is for estimand 'ate' or 'att', with every outcome measured")
        if (found := averages.lift_of(self.evidence.sides["lift"])) is None:
            raise IdentificationError(
                "the mean outcome under the reference is too near zero to give a lift"
            )
        return Effects(self._index, found, self.about)

    @cached_property
    def curve(self) -> pd.DataFrame:
        """The effect along a control, from every row, with a 95% band that covers it jointly."""
        return self.band(0.95)

    def band(self, level: float) -> pd.DataFrame:
        """The curve, with a joint band at this level."""
        if self.facts.along is None:
            raise OptionError("a curve needs `along`, the control along which the effect varies")
        return averages.curve_table(self.evidence, self.facts, level)

    @property
    def extras(self) -> dict[str, pd.DataFrame]:
        """Those of the lift, the overlap and the curve that this result has."""
        found, sides = {}, self.evidence.sides
        if "lift" in sides and averages.lift_of(sides["lift"]):
            found["lift"] = self.lift.summary
        if self.evidence.overlap:
            found["overlap"] = self.overlap
        return found | ({"curve": self.curve} if self.facts.along else {})

    def odds_ratios(self, level: float = 0.95) -> pd.DataFrame:
        return self._from_model("odds_ratios", level)

    @property
    def first_stage(self) -> pd.DataFrame:
        """Each treatment's effective F, and whether its instruments are weak."""
        return self._from_model("first_stage")

    def test_overidentification(self) -> Test:
        """Hansen's J over every row: do the instruments agree on the effect?"""
        return self._from_model("test_overidentification")

    def anderson_rubin(self, level: float = 0.95) -> list[tuple[float, float]]:
        """A set that holds however weak the instruments are, as intervals; it may be unbounded."""
        return self._from_model("anderson_rubin", level)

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
        return self._from_model("sensitivity", cf_y, cf_d, rho, level, null)

    def _from_model(self, extra: str, *arguments: Any) -> Any:
        """Inference that only some models have."""
        if own := getattr(model_named(self.model), extra, None):
            return own(self, *arguments)
        having = listed(
            name
            for name in registry.MODELS | registry.ESTIMANDS
            if hasattr(model_named(name), extra)
        )
        raise OptionError(f"{extra} is for model {having}, not {self.model!r}")

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""

        def columns(effects: Effects) -> dict[str, Any]:
            return {name: column.to_dict() for name, column in effects.summary.items()}

        found = columns(self) | vars(self.facts) | {"r0": self.r0}
        found["shares"] = self.shares.to_dict("index")
        for extra in (self.dof, self.effective_clusters):
            if extra is not None:
                found[str(extra.name).replace(" ", "_")] = extra.to_dict()
        for name, effects in {"scan": self.scan, "subsample": self.subsample}.items():
            if effects:
                found[name] = columns(effects)
        for name, extra_table in self.extras.items():
            found[name] = extra_table.reset_index().to_dict("records")
        if self.groups:
            table = self.groups.summary.rename_axis(["group", "treatment"]).reset_index()
            found["group_effects"] = table.to_dict("records")
        return found
