"""The allowance for the bias B E[(error of h)(error of g)] that the nuisances leave.

After a refit it is measured by the outermost terms: see `remainder`.

Nuisances from the pilot alone are fitted again on fewer rows. The bias's systematic part is read
off the shift that those reduced fits cause. Its chance part has a variance of at most
min(relative error of h, of g) times that of an estimate from the training rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from nos_dask.stats.covariance import Covariance
from nos_dask.stats.moments import Moments, add_cells, independent_covariance, tally
from nos_dask.stats.residuals import Residuals
from nos_dask.stats.solver import solve

SMALL_PILOT = 4_000
FEWEST_TO_LEARN_FROM = 20
_FAINT_SHARE = 0.6
_BIAS_A_PARAMETER = 0.5  # in rows
_UNSEEN_TERM = 8.0  # the same, for one term that falls just short of being noticed


class Edge(NamedTuple):
    """The bias that a refit's last terms removed, as a correlation of e with each w."""

    outer: np.ndarray  # the finest polynomials
    faint: np.ndarray  # terms that barely passed for real
    misplaced: float  # what the thresholds' errors add to the sum of e w, in as many new rows
    curved: int = 0  # parameters under a curved score, each of which biases it a little
    is_open: bool = True  # false if there was no search, as where all controls are categories


def remainder(edge: Edge, parameters: float, rows: float, share_fitted: float, folds: int) -> float:
    """The root mean square bias that a refit on so many rows leaves, as a correlation of e and w.

    What lies beyond its edge is taken to be about as large as the edge. Besides, the errors of
    the two nuisances' parameters correlate by chance on rows that did not fit them.
    """
    missed = np.sqrt(np.mean((edge.outer + _FAINT_SHARE * edge.faint) ** 2))
    missed += (1 - share_fitted) * edge.misplaced / rows
    apart = folds if folds > 1 else 1 - share_fitted
    in_rows = apart * parameters + (_BIAS_A_PARAMETER * edge.curved) ** 2
    return float(np.sqrt(missed**2 + (in_rows + edge.is_open * _UNSEEN_TERM**2) / rows**2))


def in_standard_errors(remainder: float, cell: Moments) -> float:
    """Of the cell's estimate, if its rows were independent."""
    return float(remainder * cell.sums[0] / np.sqrt(np.asarray(cell.gram)[0, 0]))


def choose_reduction(
    rows: int, informative: float, has_levels: Callable[[int], bool]
) -> int | None:
    """How many times fewer rows the reduced fits get; None if even half would be too few.

    A main fit has `informative` rows at which every target varies. `has_levels` says whether so
    many rows hold nearly all levels, without which a reduced fit would overstate the bias.
    """
    reduction = 4 if rows <= SMALL_PILOT else 8
    while reduction > 2 and not has_levels(rows // reduction):
        reduction //= 2
    while reduction > 1 and informative < reduction * FEWEST_TO_LEARN_FROM:
        reduction //= 2
    return reduction if reduction > 1 else None


def shift_multiple(reduction: int, slowness: float) -> float:
    """Turns the shift that training on 1/reduction of the rows causes into a standard error.

    If the bias falls like r0^-alpha, the shift is (reduction^alpha - 1) times the bias, and the
    bias at the slowest plausible rate counts as one standard error. The theory needs 1/2. Learning
    from a binary or noisy outcome is slower at practical sizes, where small fits find no structure
    at all: `slowness` runs from 0 to 1, and takes alpha to 0.4.
    """
    return float(1 / (reduction ** (0.5 - 0.1 * slowness) - 1))


class Reduction(NamedTuple):
    """How the reduced fits differ from the main ones, and how slowly the model learns."""

    training_rows: int
    factor: int
    slowness: float


@dataclass(frozen=True)
class Allowance:
    """What the reduced fits change on some rows. Methods take the main fits' sums of those rows."""

    reduced: list[Moments]  # for each cell
    gap: np.ndarray  # sums of squares of the change in e, and in each w
    training_rows: int
    reduction: int
    multiple: float  # of the shift; kept here so that a record verifies under any later rule

    @classmethod
    def of(cls, main: Residuals, reduced: Residuals, centres: np.ndarray, how: Reduction) -> Self:
        errors = reduced.error_and_slope(centres[0])[0] - main.error_and_slope(centres[0])[0]
        # With an e for each coefficient, their mean square counts, as in the moments.
        errors = np.sqrt(np.mean(np.atleast_2d(errors) ** 2, axis=0))
        gap = np.vstack([errors, reduced.partners - main.partners]) ** 2 @ main.row_weight
        multiple = shift_multiple(how.factor, how.slowness)
        return cls(
            tally(reduced, centres, meat=False), gap, how.training_rows, how.factor, multiple
        )

    def __add__(self, other: Self) -> Self:
        return replace(
            self, reduced=add_cells(self.reduced, other.reduced), gap=self.gap + other.gap
        )

    def covariance(self, main: list[Moments], cells: slice, pilot_share: float) -> Covariance:
        """Of the cells' estimates. `pilot_share` of their rows are cross-fitted pilot rows."""
        shift, noise = self._shift(main, cells)
        shift *= self.multiple + pilot_share  # those rows carry up to one shift more of bias
        # Half is pooled over the coefficients, because one shift can be small by luck.
        pooled = np.mean(shift**2 / noise.diagonal())
        systematic = Covariance.shared(shift[:, None] / np.sqrt(2), len(main[cells]))
        return systematic + noise.scaled(np.sqrt(pooled / 2 + self.chance(main[0])))

    def score_covariance(self, main: Moments, theta: np.ndarray) -> np.ndarray:
        """The systematic part, for the overall score at theta."""
        shift = self.multiple * self.score_shift(main, theta)
        return np.outer(shift, shift)

    def slower_if_noisy(self, main: list[Moments]) -> Self:
        """Learning is slow where the shift is within the noise of the training rows' estimate.

        A learner that stops by held-out error can hardly see what it is missing there.
        """
        shift, noise = self._shift(main, slice(1))
        size = np.sqrt(np.mean(shift**2 / noise.diagonal()) * self.training_rows / main[0].rows)
        multiple = shift_multiple(self.reduction, np.clip(2 - size, 0, 1))
        return replace(self, multiple=max(multiple, self.multiple))

    def score_shift(self, main: Moments, theta: np.ndarray, cell: int = 0) -> np.ndarray:
        return main.error_combination(theta) @ (self.reduced[cell].times_w - main.times_w)

    def chance(self, main: Moments) -> float:
        """The chance part, in variances of an estimate from these rows."""
        relative_e = self.gap[0] / main.sums[main.index[0, 0]]
        relative_w = np.mean(self.gap[1:] / main.times_w[-main.k :].diagonal())
        relative = min(relative_e, relative_w) / (self.reduction - 1)
        return float(relative * main.rows / self.training_rows)

    def _shift(self, main: list[Moments], cells: slice) -> tuple[np.ndarray, Covariance]:
        """The shift of the cells' estimates, and their covariance if rows were independent."""
        solutions = {j: solve(main[j]) for j in range(len(main))[cells]}
        shifts = [s.bread @ self.score_shift(main[j], s.theta, j) for j, s in solutions.items()]
        influences = [s.influence for s in solutions.values()]
        return np.concatenate(shifts), independent_covariance(main[cells], influences)


class Forecast(NamedTuple):
    """The allowance as a few spare rows show it, with their noise taken off or added."""

    clear: np.ndarray
    likely: np.ndarray
    possible: np.ndarray
    per_row: np.ndarray  # each coefficient's variance, times the number of rows used

    @classmethod
    def of(cls, main: Residuals, reduced: Residuals, theta: np.ndarray, how: Reduction) -> Self:
        moments, count = Moments.of(main, theta, meat=False), len(main)
        allowance = Allowance.of(main, replace(reduced, group=None), theta[None], how)
        bread = solve(moments).bread
        own, other = (count * bread @ rows.terms(theta) for rows in (main, reduced))
        shift = bread @ allowance.score_shift(moments, theta)
        noise, per_row = (other - own).var(axis=1) / count, own.var(axis=1)
        chance = allowance.chance(moments) * per_row / count
        clear, likely = (
            allowance.multiple**2 * np.maximum(shift**2 - k * noise, 0) for k in (4, 1)
        )
        possible = (shift_multiple(how.factor, slowness=1) * (np.abs(shift) + noise**0.5)) ** 2
        return cls(clear + chance, likely + chance, possible + chance, per_row)
