"""The inference that every model with instruments has."""

from typing import Any

import numpy as np
import pandas as pd

from nos_dask.errors import OptionError, listed
from nos_dask.models.base import Diagnosis, Estimated, Model, Section
from nos_dask.spec import Analysis
from nos_dask.stats import instruments
from nos_dask.stats.estimate import Evidence
from nos_dask.stats.inference import Test, fewest
from nos_dask.stats.instruments import WEAK_F
from nos_dask.stats.moments import Moments


class Instrumented(Model):
    def strength(self, parts: list[Moments]) -> np.ndarray:
        """Each treatment's F from the first of `parts`, with the noise of them all."""
        return instruments.effective_f(parts)

    def diagnose(self, evidence: Evidence, spec: Analysis, groups: list[Any]) -> Diagnosis:
        strengths = instruments.first_stage_f(evidence, self.strength)
        weak, place, advice = strengths < WEAK_F, "", "do not trust the intervals"
        if names := [name for name, own in zip(spec.d, weak[0]) if own]:
            place = f"for {listed(names)}"
            advice = "use the Anderson-Rubin set" if len(spec.d) == 1 else advice
        elif labels := [label for label, own in zip(groups, weak[1:]) if own.any()]:
            place, advice = f"where {spec.by!r} is {listed(labels)}", f"{advice} there"
        warning = f"The instruments are weak {place} (effective F < {WEAK_F}): {advice}."
        return Diagnosis({"first_stage_f": strengths[0].tolist()}, [warning] if place else [])

    def first_stage(self, result: Estimated) -> pd.DataFrame:
        strengths = np.array(result.facts.first_stage_f)
        return pd.DataFrame({"F": strengths, "weak": strengths < WEAK_F}, result.coef.index)

    def test_overidentification(self, result: Estimated) -> Test:
        if not _is_overidentified(result):
            raise OptionError("an over-identification test needs more instruments than treatments")
        return instruments.overidentification(result.evidence, fewest(result.dof))

    def anderson_rubin(self, result: Estimated, level: float) -> list[tuple[float, float]]:
        if len(result.coef) > 1:
            raise OptionError("Anderson-Rubin sets are for one treatment")
        return instruments.anderson_rubin(result.evidence, level, fewest(result.dof))

    def sections(self, result: Estimated) -> list[Section]:
        table, lines = self.first_stage(result), []
        if _is_overidentified(result):
            lines.append(self.test_overidentification(result).described("Over-identification"))
        if len(table) == 1 and table["weak"].any():
            parts = [f"[{low:.4g}, {high:.4g}]" for low, high in self.anderson_rubin(result, 0.95)]
            lines.append(f"Anderson-Rubin 95% set: {' and '.join(parts) or 'empty'}.")
        return [Section("First stage", table, lines)]


def _is_overidentified(result: Estimated) -> bool:
    return result.evidence.passes[0][0].k > len(result.coef)
