"""Intervals and tests from an estimate and its covariance."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from nos_dask.errors import OptionError
from nos_dask.stats.covariance import Covariance

_SIMULATIONS = 100_000
CORRECTIONS = ("holm", "bonferroni", "bh")


class Test(NamedTuple):
    statistic: float
    df: int
    p: float

    @classmethod
    def wald(cls, statistic: float, rank: int, dof: float | None) -> Self:
        return cls(statistic, rank, wald_p_value(statistic, rank, dof))

    def described(self, name: str) -> str:
        p = f"= {self.p:.3g}" if self.p >= 1e-16 else "< 1e-16"
        return f"{name}: statistic {self.statistic:.3g} on {self.df} df, p {p}."


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise OptionError(f"level must lie between 0 and 1, not {level!r}")


def critical_value(level: float, dof: np.ndarray | float | None) -> Any:
    check_level(level)
    upper = (1 + level) / 2
    return special.ndtri(upper) if dof is None else special.stdtrit(dof, upper)


def fewest(dof: np.ndarray | None) -> float | None:
    """The degrees of freedom of a statement about several coefficients."""
    return None if dof is None else float(dof.min())


def p_values(z: np.ndarray, dof: np.ndarray | None) -> np.ndarray:
    return 2 * (special.ndtr(-np.abs(z)) if dof is None else special.stdtr(dof, -np.abs(z)))


def largest_z_draws(covariance: np.ndarray, dof: float | None) -> np.ndarray:
    """Sorted draws of max |z| under the null, from a fixed stream so that results repeat."""
    scale = np.sqrt(covariance.diagonal())
    spread, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    root = axes * np.sqrt(np.maximum(spread, 0)) @ axes.T
    generator = np.random.default_rng(0)
    largest = np.concatenate(
        [
            np.abs(generator.standard_normal((_SIMULATIONS // 20, len(root))) @ root).max(axis=1)
            for _ in range(20)
        ]
    )
    if dof is not None:
        largest /= np.sqrt(generator.chisquare(dof, len(largest)) / dof)
    return np.sort(largest)


def joint_critical_value(level: float, covariance: np.ndarray, dof: float | None) -> float:
    single = critical_value(level, dof)
    if len(covariance) == 1:
        return single
    return max(single, float(np.quantile(largest_z_draws(covariance, dof), level)))


def adjusted_p_values(
    z: np.ndarray, covariance: Covariance, dof: np.ndarray | None, method: str
) -> np.ndarray:
    raw = p_values(z, dof)
    if method != "max-t":
        return corrected(raw, method)
    draws = largest_z_draws(covariance.dense(), fewest(dof))
    simulated = 1 - np.searchsorted(draws, np.abs(z)) / len(draws)
    # The exact value lies within these bounds, which also cover the far tail.
    return np.clip(np.where(simulated > 0, simulated, 1), raw, np.minimum(raw * len(z), 1))


def corrected(raw: np.ndarray, method: str) -> np.ndarray:
    """By one of the corrections that need no covariance."""
    count = len(raw)
    order, adjusted = np.argsort(raw), np.empty(count)
    if method == "bonferroni":
        adjusted = raw * count
    elif method == "holm":
        adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(count, 0, -1))
    elif method == "bh":
        scaled = raw[order] * count / np.arange(1, count + 1)
        adjusted[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    else:
        raise OptionError(f"adjustment must be max-t, holm, bonferroni or bh, not {method!r}")
    return np.minimum(adjusted, 1)


def quadratic_form(vector: np.ndarray, covariance: np.ndarray) -> tuple[float, int]:
    """vector' covariance^+ vector, and the rank of the covariance."""
    scale = np.sqrt(np.maximum(covariance.diagonal(), np.finfo(float).tiny))
    spread, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    kept = spread > 1e-10
    return float(np.sum(((vector / scale) @ axes[:, kept]) ** 2 / spread[kept])), int(kept.sum())


def spread_between_cells(theta: np.ndarray, covariance: Covariance, p: int) -> tuple[float, int]:
    """The Wald statistic for the same p effects in every cell, and its rank."""
    cells = len(theta) // p
    if covariance.factor.shape[1] < cells and np.all(np.linalg.eigvalsh(covariance.blocks) > 0):
        # Generalised least squares for the common effects needs no matrix of groups by groups.
        common = np.tile(np.eye(p), (cells, 1))
        weighted = covariance.solve(common).T
        left = theta - common @ np.linalg.solve(weighted @ common, weighted @ theta)
        return float(left @ covariance.solve(left[:, None])[:, 0]), len(theta) - p
    steps = covariance.dense()
    steps = steps[p:] - steps[:-p]
    return quadratic_form(theta[p:] - theta[:-p], steps[:, p:] - steps[:, :-p])


def wald_p_value(statistic: float, rank: int, dof: float | None) -> float:
    """Chi-square, or Hotelling's F where the covariance comes from dof + 1 clusters."""
    if dof is None:
        return float(special.chdtrc(rank, statistic))
    left = dof - rank + 1
    return float(special.fdtrc(rank, left, statistic * left / (rank * dof))) if left > 0 else 1.0
