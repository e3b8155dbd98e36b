"""Nominees compete as single terms. Only a winner gets a group, with its many more."""

from typing import NamedTuple

import numpy as np

from nos_dask.learners.refit.basis import Axes, Basis
from nos_dask.learners.refit.leastsquares import LeastSquares
from nos_dask.learners.refit.signals import Signals, evidence

_MOST_CHOSEN = 16
_FAINT = 0.02  # of the best gain: a smaller one may be an echo of what that term's group will fit


class Nominee(NamedTuple):
    score: float  # a squared z
    axes: Axes
    depth: int
    term: int
    threshold: float
    is_tuned: bool = False  # whether it has a threshold or a direction of its own


def choose(
    nominees: list[Nominee], fit: LeastSquares, signals: Signals, basis: Basis
) -> list[Nominee]:
    """Each in turn explains the most of what the fit and the ones before it leave."""
    present = set(fit.terms)
    nominees = list({own.term: own for own in nominees if own.term not in present}.values())
    if not nominees:
        return []
    gram, products = fit.audition([own.term for own in nominees], signals.decoys)
    count, least = len(fit.left), 1e-9 * gram.diagonal().copy()
    between = np.array([basis.group(own.axes).between for own in nominees])
    noise = signals.noise_given(products[:, count:].T ** 2 / gram.diagonal(), between).T
    products = products[:, :count] @ signals.contrast.T
    thresholds = np.array([own.threshold for own in nominees])
    # Of two that explain nearly the same, the plainer is the likelier.
    plainness = np.array([1 - 0.03 * (len(own.axes) + own.depth) for own in nominees])
    chosen, top = list[Nominee](), 0.0
    while len(chosen) < _MOST_CHOSEN:
        squares = products**2 / np.maximum(gram.diagonal(), least)[:, None]
        gains = evidence(squares / signals.noise) * (gram.diagonal() > least)
        gains *= evidence(squares / noise) > thresholds
        j = int(np.argmax(np.where(gains > 0, gains * plainness - thresholds / 2, -np.inf)))
        if gains[j] <= _FAINT * top:
            break
        if not signals.may_matter(squares[j] / signals.noise):
            thresholds[j] = np.inf
            continue
        chosen.append(nominees[j]._replace(score=gains[j]))
        through, top = gram[j] / gram[j, j], max(top, gains[j])
        products, gram = (
            products - np.outer(through, products[j]),
            gram - np.outer(through, gram[j]),
        )
    return chosen
