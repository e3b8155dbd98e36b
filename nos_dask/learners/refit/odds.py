"""The logistic model's nuisances on a basis: m = E[d | y = 0, x] and t = theta'm + g.

Terms are fitted on the rows that they score, which leaves a smaller error than folds do. Levels
can be far more, so each third of the rows gets their g from a second third and m from the last.
"""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from nos_dask.learners.refit.formula import Formula
from nos_dask.learners.refit.leastsquares import LeastSquares
from nos_dask.learners.refit.search import LEVEL_RIDGE, Search

THIRDS = 3
_TRACE = 0.02  # the weight of rows that count only where nothing else does


def formula_of(search: Search, thirds: np.ndarray) -> tuple[Formula, int]:
    """From a finished search for the log odds. Returns the number of folds too."""
    rows, y, d = search.rows, search.problem.responses[0], search.problem.responses[1:]
    theta, (working, variance) = search.theta, search.newton_step()
    weight = 1 if rows.weight is None else rows.weight

    def fitted(responses: np.ndarray, own: np.ndarray, ridge: float) -> LeastSquares:
        fit = LeastSquares(search.graph, rows, responses, own * weight, ridge)
        fit.fit(search.fit.terms)
        return fit

    g = fitted(working - theta[None] @ d, variance, LEVEL_RIDGE)
    # With the score's own weights, what m misses is orthogonal to any error in g.
    rough = g.fitted(rows)[0] + theta @ search.fit.fitted(rows)[1:]
    # A trace of every row keeps it sane where there are only events, whose exp(-theta'v) it sets.
    m = fitted(d, (y == 0) * expit(rough) + _TRACE * y.var(), 0)
    to_t = np.eye(1 + len(d))
    to_t[1:, 0] = theta
    if not rows.codes:
        return Formula.side_by_side([g.formula(), m.formula()]).mixed(to_t), 1
    parts = [
        Formula.side_by_side(
            [
                _levels_from(g, thirds == (k + 1) % THIRDS),
                _levels_from(m, thirds == (k + 2) % THIRDS),
            ]
        )
        for k in range(THIRDS)
    ]
    return Formula.side_by_side([own.mixed(to_t) for own in parts]), THIRDS


def _levels_from(fit: LeastSquares, among: np.ndarray) -> Formula:
    """The same fit, with the levels' effects from some of its rows."""
    assert fit.weight is not None
    formula = fit.formula()
    left = fit.responses - fit.rows.combined(fit.graph, fit.terms, fit.coefficients)
    weight = fit.weight * np.where(among, 1, _TRACE)
    part = LeastSquares(fit.graph, fit.rows, left * fit.scale[:, None], weight, fit.level_ridge)
    effects = [table * part.scale for table in part.effects]
    return replace(formula, offset=formula.offset + part.offset, effects=effects)
