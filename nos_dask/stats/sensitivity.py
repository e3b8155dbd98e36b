"""Bounds under unobserved confounding in the PLM.

Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis, "Long story short": the bias is at most
|rho| sqrt(cf_y cf_d / (1 - cf_d)) sigma nu, with sigma^2 = E e^2 and nu^2 = E alpha^2, where alpha
is the coefficient's Riesz representer.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from nos_dask.stats.moments import Moments
from nos_dask.stats.solver import solve


@dataclass(frozen=True)
class Confounding:
    """One coefficient's exposure to confounding."""

    theta: float
    scale: float  # sigma nu
    covariance: np.ndarray  # of (theta, scale)

    @classmethod
    def of(cls, moments: Moments, j: int, theta: float, variance: float) -> "Confounding":
        """`theta` and `variance` are the reported ones, which may come from a subsample."""
        solution, total = solve(moments), moments.sums[0]
        error = moments.error_combination(solution.theta)
        representer = np.concatenate([[0], solution.bread[j] * total])
        squares = np.array([moments.product_map(c, c) for c in (error, representer)])
        sigma2, nu2 = means = squares @ moments.sums / total
        squares[:, 0] -= means
        scale = np.sqrt(sigma2 * nu2)
        scale_influence = (nu2 * squares[0] - sigma2 * squares[1]) / (2 * scale * total)
        covariance = moments.meat(np.array([solution.influence[j], scale_influence]))
        covariance[0, 0] = max(covariance[0, 0], variance)
        return cls(theta, float(scale), covariance)

    def bound(self, strength: float, side: int, critical: float = 0.0) -> float:
        """The lower (side -1) or upper (side 1) bound, moved out by `critical` standard errors."""
        weights = np.array([1, side * strength])
        se = np.sqrt(weights @ self.covariance @ weights)
        return float(self.theta + side * (strength * self.scale + critical * se))

    def robustness_value(self, null: float, rho: float, critical: float = 0.0) -> float:
        """The share cf_y = cf_d at which the bound reaches `null`."""
        side = -1 if self.theta > null else 1

        def room(share: float) -> float:
            return side * (null - self.bound(strength(share, share, rho), side, critical))

        most = 1 - 1e-12
        return 0.0 if room(0) <= 0 else 1.0 if room(most) > 0 else float(brentq(room, 0, most))


def strength(cf_y: float, cf_d: float, rho: float) -> float:
    return float(abs(rho) * np.sqrt(cf_y * cf_d / (1 - cf_d)))
