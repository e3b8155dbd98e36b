"""What the models of average effects share: a mean in each arm, and each arm's chance m."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from nos_dask import limits
from nos_dask.errors import IdentificationError, OptionError
from nos_dask.models.base import Learned, Model
from nos_dask.spec import NO_OUTCOME, Analysis
from nos_dask.stats.averages import Contrasts, Layout, arm_of, chances_of
from nos_dask.stats.overlap import Overlap, floors_of, lacking
from nos_dask.stats.quality import FitSums
from nos_dask.stats.residuals import Residuals

if TYPE_CHECKING:
    from nos_dask.learners.refit.refitter import Refit, Refitter
    from nos_dask.learners.teacher import Teacher

_FEWEST_TO_TRAIN = 10


@dataclass(frozen=True)
class Average(Model):
    """The first `responses` targets get means, and the rest are the indicators of the arms."""

    floors: np.ndarray = field(default_factory=lambda: np.zeros(1))  # under each arm's chance
    spread: float = 0.0  # of the outcome

    rows = Contrasts
    stored: ClassVar[dict[str, str]] = {"balance": "balance"}
    takes_arms = True
    slowness = 1.0
    responses: ClassVar[int] = 1

    def check_options(self, spec: Analysis) -> None:
        if spec.z:
            raise OptionError(f"estimand {self.name!r} takes no instruments: with z, use 'late'")
        self._check_one_treatment(spec)

    def _check_one_treatment(self, spec: Analysis) -> None:
        if len(spec.d) > 1:
            raise OptionError(
                f"estimand {self.name!r} takes one treatment, not {len(spec.d)}: for several "
                "arms, give the one column that names each row's arm"
            )

    def check_effects(self, spec: Analysis, effects: Sequence[str]) -> None:
        limits.require_at_most(len(effects) + 1, limits.ARMS, f"arms of {spec.d[0]!r}")
        if len(effects) > 1 and spec.y == NO_OUTCOME:
            raise OptionError(f"select takes two arms with estimand {self.name!r}: use `where`")

    def _layout(self, targets: np.ndarray) -> Layout:
        arms = len(targets) - self.responses + 1
        return Layout(self.responses, arms, arms)

    def _arm(self, targets: np.ndarray) -> np.ndarray:
        return arm_of(targets[self.responses :])

    def check_targets(self, targets: np.ndarray, controls: np.ndarray, label: str) -> None:
        counts = np.bincount(self._arm(targets), minlength=self._layout(targets).arms)
        if counts.min() < _FEWEST_TO_TRAIN:
            raise IdentificationError(
                f"the rarest arm has only {counts.min()} of the {counts.sum():,} training rows, "
                f"and an average effect takes {_FEWEST_TO_TRAIN}"
            )

    def adapted(self, targets: np.ndarray, weight: np.ndarray, table_rows: int) -> Self:
        floors = floors_of(self._arm(targets), weight, self._layout(targets).arms, table_rows)
        return replace(
            self, floors=floors, spread=float(np.sqrt(np.cov(targets[0], aweights=weight)))
        )

    def nuisance_names(self, targets: Sequence[str]) -> list[str]:
        later = range(1, self._layout(np.array(targets)).modelled)
        return [*targets, *(f"{n} in arm {k}" for n in targets[: self.responses] for k in later)]

    def learn(self, teacher: "Teacher", targets: np.ndarray, p: int) -> Learned:
        arm, layout = self._arm(targets), self._layout(targets)
        if not np.bincount(arm, minlength=layout.arms).all():
            raise IdentificationError(
                "an arm is absent from a fold's training rows: its rows or clusters are too few"
            )
        by_arm = [
            teacher.among(arm == k).means(dict(enumerate(targets[: self.responses, arm == k])))
            for k in range(layout.modelled)
        ]
        log_odds = [
            teacher.among(pair).log_odds_of(self.responses + k - 1, 1.0 * (arm[pair] == k))
            for k in range(1, layout.arms)
            for pair in [np.isin(arm, (0, k))]
        ]
        return Learned(layout.join(list(zip(*by_arm)), log_odds))

    def refit(self, refitter: "Refitter", targets: np.ndarray, p: int) -> "Refit":
        from nos_dask.learners.refit.arms import ArmFitter

        fitter = ArmFitter(refitter, self._arm(targets), self._layout(targets))
        return fitter.fit(targets[: self.responses], partial(self.residuals, targets, p=p))

    def residuals(self, targets: np.ndarray, fitted: np.ndarray, p: int) -> Contrasts:
        arm, layout = self._arm(targets), self._layout(targets)
        means, chances = layout.means(fitted), chances_of(fitted[layout.log_odds])
        is_in = arm == np.arange(layout.arms)[:, None]
        weights = is_in / np.maximum(chances, self.floors[:, None] + 1e-300)
        rows = self._scores(targets[: self.responses], means, weights, chances, is_in)
        # The means are extrapolated where the weights are capped, and may miss by a whole spread.
        lack = lacking(chances, self.floors) * self._about(arm)
        y = means[0, np.where(arm < layout.modelled, arm, 0), np.arange(len(arm))]
        # A treatment is judged by the controls alone, since its instrument may well determine it.
        d = [np.sum(own * chances, axis=0) for own in means[1:]]
        return replace(
            rows,
            outcome=rows.outcome[0] if p == 1 else rows.outcome,
            instruments=np.ones((p, len(arm))),
            doubt=self.spread * (lack[1:] + lack[0]),
            arm=arm,
            chances=chances,
            misses=targets - np.vstack([y, *d, chances[1:]]),
        )

    @abstractmethod
    def _scores(
        self,
        responses: np.ndarray,
        means: np.ndarray,
        weights: np.ndarray,
        chances: np.ndarray,
        is_in: np.ndarray,
    ) -> Contrasts:
        """`weights` are `is_in` over the floored `chances`. All three have a row for each arm."""

    def _about(self, arm: np.ndarray) -> np.ndarray:
        """The rows whose effect is averaged."""
        return np.ones(len(arm), bool)

    def overlap_of(self, rows: Residuals, groups: int) -> Overlap:
        assert isinstance(rows, Contrasts)
        return Overlap.of(rows, self.floors, self._about(np.asarray(rows.arm)), groups)

    def centred_among(self, targets: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, Any]:
        return np.zeros_like(fitted), True  # the score corrects each arm's level by itself

    def fit_sums(
        self, rows: Residuals, targets: np.ndarray, means: np.ndarray, theta: np.ndarray | None
    ) -> FitSums:
        return FitSums.of(self.misses(rows), targets, means, rows.row_weight)

    def misses(self, rows: Residuals) -> list[np.ndarray]:
        assert isinstance(rows, Contrasts)
        return list(np.asarray(rows.misses))
