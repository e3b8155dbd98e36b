"""What is known before any label: each row's residuals, and how much its label would tell."""

from dataclasses import dataclass, replace

import numpy as np

from nos_dask.data.encoding import Encoded
from nos_dask.data.usable import Usable
from nos_dask.measuring.maths.learning import Examples
from nos_dask.measuring.table import UnlabelledTable, in_memory, with_stand_in
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.plan import Plan
from nos_dask.pipeline.runner import Product, stage
from nos_dask.pipeline.scoring import ScoredRows, Scorer
from nos_dask.pipeline.stages.nuisances import Nuisances
from nos_dask.pipeline.stages.pilot import Pilot
from nos_dask.pipeline.stages.probabilities import Probabilities
from nos_dask.spec import NO_OUTCOME
from nos_dask.stats.importance import ImportanceRule
from nos_dask.stats.residuals import Residuals

_TRIAL_ROWS = 20_000


@dataclass(frozen=True)
class UnlabelledScorer(Scorer):
    """It scores every row, with the proxy as the outcome."""

    proxy: str | None
    step: float  # on the proxy's scale
    is_plain: bool  # whether the model's e is y less a fit, as the partially linear ones' is

    @property
    def used(self) -> np.ndarray:
        """Any control may matter to the outcome, and every pass must set the same rows aside."""
        return np.arange(len(self.fits.encoder.controls))

    def score(self, usable: Usable, used: np.ndarray) -> ScoredRows:
        return super().score(with_stand_in(self.proxy, 0, usable), used)

    def gains(self, scored: ScoredRows, *, reduced: bool = False) -> np.ndarray:
        """de/dy for each row. It is all that is asked of a model, whose e must be linear in y."""
        if self.is_plain:
            return np.ones(len(scored.rows))
        fits, targets = self.fits, scored.data.targets.copy()
        targets[0] += self.step
        fit, before = fits.main[0], scored.residuals[0]
        if reduced and fits.reduced and scored.reduced is not None:
            fit, before = fits.reduced[0], scored.reduced
        after = fits.residuals(fit, replace(scored.data, targets=targets))
        return (after.outcome - before.outcome) / self.step

    def examples(self, scored: ScoredRows) -> Examples:
        data = scored.data
        expected = data.targets - left_of(scored.residuals[0], data)
        expected[0] *= bool(self.proxy)  # or it is a fit to mere noise
        shape = len(self.used), len(data)
        return Examples(
            data.rows,
            self.fits.partition.units(data.rows, data.cluster),
            np.array([data.features[j] for j in self.used], np.float32).reshape(shape),
            self.fits.encoder.levels,
            data.targets,
            expected if self.is_plain else expected[:0],
            groups_of(data),
            data.frame,
        )


def left_of(residuals: Residuals, data: Encoded) -> np.ndarray:
    """What the model makes of the proxy, of each treatment and of each instrument."""
    return np.array(residuals.left_of_targets[: len(data.targets)])


def groups_of(data: Encoded) -> np.ndarray:
    return np.zeros(len(data), np.intp) if data.group is None else data.group


class Basis(Product):
    """The fits, and a uniform sample of rows on which to scale a rule."""

    def __init__(
        self,
        nuisances: Nuisances,
        plan: Plan,
        scorer: UnlabelledScorer,
        trial: ScoredRows,
        spread: float,
    ) -> None:
        self.nuisances, self.plan, self.scorer, self.trial = nuisances, plan, scorer, trial
        self.spread = spread  # of the stand-in, as the fits saw it

    @property
    def groups(self) -> int:
        return max(len(self.nuisances.start.centres) - 1, 1)

    def rule(self, projection: np.ndarray, noise: np.ndarray | float) -> ImportanceRule:
        """The subsample's rule, for residuals as `with_noise` gives them."""
        groups = self.nuisances.census.groups
        return ImportanceRule.optimal(
            with_noise(self.scorer, self.trial, noise),
            np.zeros_like(self.nuisances.start.centres),
            projection,
            None if groups is None else groups["rows"].to_numpy(),
        )


def with_noise(
    scorer: UnlabelledScorer, scored: ScoredRows, noise: np.ndarray | float
) -> Residuals:
    """Residuals whose e at an effect of zero is the size to expect of it."""
    return replace(scored.residuals[0], outcome=noise * scorer.gains(scored))


@stage("score trial rows", depends_on=lambda *products: ())
def score_trial_rows(
    engine: Engine, table: UnlabelledTable, pilot: Pilot, nuisances: Nuisances, plan: Plan
) -> Basis:
    """Score some of the pilot's rows, by which the chances are scaled."""
    ordinary = replace(
        Probabilities(table, nuisances, plan, ImportanceRule(), None).scorer, rules={}
    )
    assert not ordinary.skips_pilot
    scorer = UnlabelledScorer(
        **vars(ordinary), proxy=table.proxy, step=table.jitter, is_plain=False
    )
    kept = pilot.kept[plan.learning.request].head(_TRIAL_ROWS)
    trial = scorer.score(in_memory(kept.table, kept.rows), scorer.used)
    telling = trial.residuals[0].w.any(axis=0)
    is_plain = bool(np.allclose(scorer.gains(trial)[telling], 1, rtol=0, atol=1e-4))
    spread = float(kept.table[NO_OUTCOME].to_numpy().std())
    return Basis(nuisances, plan, replace(scorer, is_plain=is_plain), trial, spread)
