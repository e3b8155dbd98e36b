"""Linear splines and pairwise products of a few features, chosen by forward selection.

Trees need thousands of rows and hundreds of steps for a curve that a few such terms describe,
and whatever they miss in both nuisances becomes bias.
"""

import itertools
from dataclasses import replace

import numpy as np
from scipy.special import expit

from nos_dask.learners.predictors import LINEAR_PART, Additive, Curves
from nos_dask.learners.training import Task, TrainingSet

MOST_FEATURES = 20
_KNOTS = np.array([0.0, 0.01, 0.04, 0.12, 0.25, 0.38, 0.5, 0.62, 0.75, 0.88, 0.96, 0.99, 1.0])
_MOST_TERMS = 120
_ROWS_AT_ONCE = 4_096
_FEWEST_ROWS_A_PIECE = 10


def add_curves(
    data: TrainingSet,
    task: Task,
    model: Additive,
    fit: np.ndarray,
    active: np.ndarray,
    linear_part: np.ndarray | None,
) -> Additive:
    """`model`, whose predictions are `fit`, plus the terms that explain what it leaves."""
    rows, inputs = data.train, active[data.levels[active] == 0][:MOST_FEATURES]
    values = data.features[inputs, rows]
    if linear_part is not None:
        values = np.vstack([values, linear_part[rows].astype(np.float32)])
        inputs = np.append(inputs, LINEAR_PART)
    source, factors, pairs = _candidates(values, paired=inputs != LINEAR_PART)
    if not len(pairs):
        return model
    table = np.clip(values[source], factors[:, :1], factors[:, 1:2])
    table -= factors[:, 2:]
    if np.isnan(values).any():
        np.nan_to_num(table, copy=False)
    scale = 1 / np.sqrt(np.maximum(np.einsum("ij,ij->i", table, table) / table.shape[1], 1e-30))
    table *= scale[:, None]
    products = pairs[len(table) :]

    def design(part: slice) -> np.ndarray:
        own = table[:, part]
        return np.vstack([np.ones_like(own[:1]), own, own[products[:, 0]] * own[products[:, 1]]])

    parts = [slice(i, i + _ROWS_AT_ONCE) for i in range(0, table.shape[1], _ROWS_AT_ONCE)]
    added = np.zeros(table.shape[1])
    for remaining in range(0 if task.margin is None else 2, -1, -1):
        weight, target = data.weight[rows], task.error(fit[rows] + added, rows)
        if task.margin is not None:  # a Newton step
            chance = expit(task.margin[rows] + fit[rows] + added)
            variance = np.maximum(chance * (1 - chance), 0.01 * task.target.var())
            weight, target = weight * variance, added + target / variance
        root, gram = np.sqrt(weight).astype(np.float32), np.zeros((len(pairs) + 2,) * 2)
        for part in parts:
            block = np.vstack([design(part), target[part].astype(np.float32)])
            if data.weighted or task.margin is not None:
                block *= root[part]
            gram += block @ block.T
        coefficients = _forward_selection(gram, len(weight))
        if remaining:
            added = np.concatenate([coefficients @ design(part) for part in parts])

    chosen = np.flatnonzero(coefficients[1:])
    # A term with one factor has this as its second: clipped to [1, 1], it is always 1.
    factors, scale = np.vstack([factors, [1, 1, 0]]), np.append(scale, 1)
    terms = pairs[chosen]
    curves = Curves(
        np.append(inputs[source], LINEAR_PART)[terms],
        factors[terms].astype(np.float32),
        (coefficients[1:][chosen] * scale[terms].prod(axis=1)).astype(np.float32),
    )
    return replace(model, offset=model.offset + float(coefficients[0]), curves=curves)


def _candidates(values: np.ndarray, paired: np.ndarray) -> tuple[np.ndarray, ...]:
    """Factors, as each one's input and its (low, high, centre), and terms as pairs of factors.

    Every factor is flat beyond the training range, so an outlier cannot blow a product up.
    """
    source, factors, straight = list[int](), list[tuple](), list[int]()
    for j, column in enumerate(values[:, :20_000]):
        ordered = np.sort(column)
        ordered = ordered[: np.searchsorted(ordered, np.nan)]
        if len(ordered) < 2 * _FEWEST_ROWS_A_PIECE or ordered[0] == ordered[-1]:
            continue
        at = np.rint(_KNOTS * (len(ordered) - 1)).astype(int)
        at[1:-1] = np.clip(at[1:-1], _FEWEST_ROWS_A_PIECE, len(ordered) - _FEWEST_ROWS_A_PIECE)
        knots, middle = np.unique(ordered[at]), ordered[len(ordered) // 2]
        straight += [len(factors)] * int(paired[j])
        factors.append((knots[0], knots[-1], middle))
        # Hinges open away from the middle, which keeps them far from collinear.
        factors += [(knots[0], k, k) if k < middle else (k, knots[-1], k) for k in knots[1:-1]]
        source += [j] * (len(factors) - len(source))
    pairs = [(i, len(factors)) for i in range(len(factors))]
    pairs += itertools.combinations_with_replacement(straight, 2)
    return np.array(source, np.intp), np.array(factors, np.float32), np.array(pairs, np.intp)


def _forward_selection(gram: np.ndarray, rows: int) -> np.ndarray:
    """Least squares on the columns that beat chance. The Gram matrix has the target last."""
    left, chosen = gram.copy(), [0]
    threshold = 2 * np.log(len(gram))  # the risk inflation criterion of Foster and George (1994)
    while True:
        left -= np.outer(left[chosen[-1]], left[chosen[-1]] / left[chosen[-1], chosen[-1]])
        free = left.diagonal()[:-1] > 1e-4 * gram.diagonal()[:-1] + 1e-12
        gains = free * left[-1, :-1] ** 2 / np.where(free, left.diagonal()[:-1], 1)
        noise = max(left[-1, -1], 1e-6 * gram[-1, -1]) / rows
        if len(chosen) > min(_MOST_TERMS, rows / 10) or gains.max() <= threshold * noise:
            break
        chosen.append(int(gains.argmax()))
    coefficients = np.zeros(len(gram) - 1)
    coefficients[chosen] = np.linalg.solve(gram[np.ix_(chosen, chosen)], gram[chosen, -1])
    return coefficients
