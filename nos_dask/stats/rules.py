"""Treatments that a rule on several controls sets, such as an eligibility rule or a price formula.

Each check looks for an exact fit that is far too simple to be luck. Rows that repeat the same
values count once, so neither clusters nor a table of a few cells can pass for a rule.
"""

from itertools import combinations

import numpy as np
from scipy.spatial import KDTree
from scipy.special import entr
from scipy.stats import rankdata
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from nos_dask.errors import ConvergenceError
from nos_dask.stats.logit import Separated, logistic_regression

FEW_VALUES = 12
_LEAVES = 24
_TRIAL_ROWS = 400
_FORMULA_ROWS = 3_000
_NEIGHBOURS = 20


def deciding_controls(target: np.ndarray, controls: np.ndarray) -> np.ndarray | None:
    """The controls whose thresholds, or whose score, set a target of few values."""
    _, classes, counts = np.unique(target, return_inverse=True, return_counts=True)
    # Each class gets its share of a small trial, which most targets fail at once.
    trial = [np.flatnonzero(classes == c)[: _TRIAL_ROWS // len(counts)] for c in range(len(counts))]
    rows = np.concatenate(trial)
    tree = DecisionTreeClassifier(max_leaf_nodes=_LEAVES, criterion="entropy", random_state=0)
    tree.fit(controls[:, rows].T, classes[rows])
    leading = _leading(tree, 6)
    if tree.score(controls[:, rows].T, classes[rows]) == 1 and len(leading):
        tree.fit(controls[leading].T, classes)
        used = leading[tree.feature_importances_ > 0]
        exact = tree.score(controls[leading].T, classes) == 1
        if exact and _beyond_chance(
            classes, controls[used], tree.get_n_leaves() - 1, len(controls)
        ):
            return used
    # A score is linear in any controls, or a ratio, a product or a distance of the leading two.
    above = classes >= 1 + np.argmin(np.abs(np.cumsum(counts)[:-1] - len(classes) / 2))
    everything = np.arange(len(controls)) if len(controls) <= 50 else leading
    for used, curved in ((leading[:2], True), (everything, False)):
        terms = _second_order(controls[used]) if curved else controls[used]
        if _splits(above[rows], terms[:, rows]) and _splits(above, terms):
            if not _beyond_chance(above, controls[used], len(terms) + 1, 1):
                continue
            if len(counts) == 2 or all(_splits(classes >= c, terms) for c in range(1, len(counts))):
                return used[np.isin(used, leading)]
    return None


def _leading(tree: DecisionTreeClassifier | DecisionTreeRegressor, most: int) -> np.ndarray:
    order = np.argsort(-tree.feature_importances_, kind="stable")[:most]
    return order[tree.feature_importances_[order] > 0]


def _beyond_chance(classes: np.ndarray, controls: np.ndarray, terms: int, choices: int) -> bool:
    """Whether the rule takes under half as much to write down as the classes that it explains."""
    distinct = np.unique(np.vstack([classes, controls]), axis=1)[0]
    shares = np.unique(distinct, return_counts=True)[1] / len(distinct)
    return bool(terms * np.log(choices * len(distinct)) < len(distinct) * entr(shares).sum() / 2)


def _standardised(values: np.ndarray) -> np.ndarray:
    centred = values - values.mean(axis=1, keepdims=True, dtype=float)
    return centred / np.maximum(centred.std(axis=1, keepdims=True), 1e-30)


def _second_order(values: np.ndarray) -> np.ndarray:
    unit = _standardised(values)
    products = [a * b for i, a in enumerate(unit) for b in unit[i:]]
    return np.vstack([unit, *products, *(np.log(row) for row in values if row.min() > 0)])


def _splits(above: np.ndarray, terms: np.ndarray) -> bool:
    ones = np.ones(len(above))
    try:
        logistic_regression(np.vstack([ones, _standardised(terms)]), above * 1.0, ones, reach=0.5)
    except ConvergenceError as failure:
        return isinstance(failure, Separated)
    return False


def formula_controls(target: np.ndarray, controls: np.ndarray) -> np.ndarray | None:
    """Two controls of which a target of many values is a function, kinks and jumps allowed."""
    trial = slice(2 * _TRIAL_ROWS)
    tree = DecisionTreeRegressor(max_leaf_nodes=_LEAVES, random_state=0)
    tree.fit(controls[:, trial].T, rankdata(target[trial]))
    for pair in map(list, combinations(_leading(tree, 3), 2)):
        rows = np.unique(np.vstack([controls[pair], target])[:, :_FORMULA_ROWS], axis=1)
        if rows.shape[1] >= _TRIAL_ROWS and _is_surface(rows[:2].T, rows[2]):
            return np.array(pair)
    return None


def _is_surface(points: np.ndarray, values: np.ndarray) -> bool:
    """Whether each row's neighbours predict it, except along the thin lines of kinks and jumps."""
    ranks = rankdata(points, axis=0)
    around = KDTree(ranks).query(ranks, 4 * _NEIGHBOURS)[1]
    near = np.where(around == np.arange(len(values))[:, None], around[:, -1:], around)
    near = near[:, :_NEIGHBOURS]
    offsets = points[near] - points[:, None]
    a, b = np.moveaxis(
        offsets / np.maximum(np.abs(offsets).max(axis=1, keepdims=True), 1e-30), 2, 0
    )
    design = np.stack([np.ones_like(a), a, b, a * a, a * b, b * b], axis=2)
    rises = (values[near] - values[:, None])[:, :, None]
    fits = np.linalg.solve(design.mT @ design + 1e-9 * np.eye(6), design.mT @ rises)
    spread = np.ptp(np.quantile(values, [0.1, 0.9])) or values.std()
    errors, roughness = np.abs(fits[:, 0, 0]), (design @ fits - rises).std(axis=(1, 2))
    missed = errors > 0.02 * spread
    # A row that departs alone, or a whole region that does, is real variation.
    alone, region = missed & (roughness < 0.02 * errors), missed[around].mean(axis=1) > 0.8
    tiny = np.median(errors[np.ptp(values[near], axis=1) > 0]) < 5e-4 * spread
    return bool(tiny and missed.mean() < 0.1 and alone.sum() <= 2 and not region.any())
