"""Shrinking some terms of a fit, each by as much as the rows fail to show it."""

import numpy as np

from nos_dask.learners.refit.leastsquares import LeastSquares

_ROUNDS = 12
_MOST_PENALTY = 1e6  # times a term's own sum of squares


class Shrunken(LeastSquares):
    """Each doubted term has a normal prior, whose variance is learned (MacKay 1992)."""

    def solve(self) -> None:
        """Rounding gives collinear terms negative eigenvalues, which may cancel the ridge."""
        size = np.sqrt(self.squares + 1e-12 * self.mass)
        spreads, axes = np.linalg.eigh(self.gram / np.outer(size, size))
        self.gram = (axes * np.abs(spreads)) @ axes.T * np.outer(size, size)
        super().solve()

    def shrink(self, doubted: np.ndarray, noise: float) -> None:
        """After `fit`, of one response. `doubted` marks terms, and `noise` is a row's variance."""
        if not doubted.any() or not noise:
            return
        gram, cross = self.gram + np.diag(self.ridge), self.gram @ self.coefficients[:, 0]
        free = ~doubted
        through = np.linalg.solve(gram[np.ix_(free, free)], gram[np.ix_(free, doubted)])
        left = gram[np.ix_(doubted, doubted)] - gram[np.ix_(doubted, free)] @ through
        shown = cross[doubted] - cross[free] @ through
        size = self.squares[doubted] + self.ridge[doubted]
        penalty = 1e-3 * size
        for _ in range(_ROUNDS):
            inverse = np.linalg.inv(left + np.diag(penalty))
            own, determined = inverse @ shown, np.maximum(1 - penalty * inverse.diagonal(), 1e-9)
            penalty = noise * determined / (own**2 + noise * determined / (_MOST_PENALTY * size))
        self.coefficients[free, 0] += through @ (self.coefficients[doubted, 0] - own)
        self.coefficients[doubted, 0] = own
        self._refresh()
