"""Tables of what the second read summed beside the effects: overlap, the lift and curves."""

from itertools import pairwise

import numpy as np
import pandas as pd

from nos_dask.results.facts import Facts
from nos_dask.stats import inference
from nos_dask.stats.averages import slope_strength
from nos_dask.stats.estimate import Estimate, Evidence, from_every_row
from nos_dask.stats.overlap import CENTRES, Overlap

_CLEAR_OF_ZERO = 4  # standard errors; nearer than that, a ratio has no short interval
_TAILS = np.array([0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.4])
_EDGES = np.concatenate([[0], _TAILS, [0.5], 1 - _TAILS[::-1], [1]])


def arms_of(facts: Facts) -> pd.Index:
    """Those that were assigned: an instrument's, if there is one."""
    column, levels = list(facts.arms.items())[-1]
    return pd.Index(levels, name=column)


def overlap_table(overlap: Overlap, arms: pd.Index) -> pd.DataFrame:
    quantiles = {f"chance {q:.0%}": overlap.quantile(q) for q in (0.01, 0.5, 0.99)}
    sizes = {"rows": overlap.rows[0], "effective rows": overlap.effective_rows[0]}
    columns = {name: np.rint(own).astype(int) for name, own in sizes.items()} | quantiles
    return pd.DataFrame(
        columns | {"floor": overlap.floors, "unsupported": overlap.unsupported[0]}, arms
    )


def chances_table(overlap: Overlap, arms: pd.Index, arm: int) -> pd.DataFrame:
    """How an arm's chance is distributed, among its own rows and among the others."""
    counts = [np.histogram(CENTRES, _EDGES, weights=own)[0] for own in overlap.histogram[arm, :2]]
    first, last = np.flatnonzero(sum(counts))[[0, -1]]
    others = str(arms[0]) if len(arms) == 2 else "other arms"
    spans = [f"{low:.3g} to {high:.3g}" for low, high in pairwise(_EDGES)]
    shares = {str(arms[arm]): counts[1] / counts[1].sum(), others: counts[0] / counts[0].sum()}
    return pd.DataFrame(shares, spans).iloc[first : last + 1]


def lift_of(evidence: Evidence) -> Estimate | None:
    """None if the mean under the reference might be zero."""
    if slope_strength(evidence.every_row()).min() < _CLEAR_OF_ZERO**2:
        return None
    return from_every_row(evidence, slice(1))


def curve_table(evidence: Evidence, facts: Facts, level: float) -> pd.DataFrame:
    """Each effect's band covers its whole curve at once."""
    spline, tables = evidence.spline, {}
    assert spline is not None
    terms = spline.at(spline.grid)
    for j, name in enumerate(facts.treatments):
        found = from_every_row(evidence.sides[f"curve {j}"], slice(1))
        coef, covariance = found.theta @ terms, terms.T @ (found.covariance @ terms)
        se = np.sqrt(covariance.diagonal())
        margin = inference.joint_critical_value(level, covariance, inference.fewest(found.dof)) * se
        columns = {"coef": coef, "se": se, "lower": coef - margin, "upper": coef + margin}
        tables[name] = pd.DataFrame(columns, pd.Index(spline.grid, name=facts.along))
    return pd.concat(tables, names=["treatment"]) if len(tables) > 1 else tables[name]
