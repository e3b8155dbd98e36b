"""Weighted sums along which a signal is curved: a link function, or an oblique kink or jump."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nos_dask.learners.refit.axes import Axis
from nos_dask.learners.refit.basis import Axes, Group
from nos_dask.learners.refit.inputs import Inputs
from nos_dask.learners.refit.scouting import breaks
from nos_dask.learners.refit.scouting.audition import Nominee
from nos_dask.learners.refit.scouting.dials import Dial
from nos_dask.learners.refit.scouting.look import Look
from nos_dask.learners.refit.signals import by_chance, whitening

_MOST_PARTS = 120
_CLEAR = 10.0  # a squared t
_MOST_CURVED, _FINEST = 4, 10  # controls, and their degree
_ROWS = 24_000
_STARTS = 12  # shared among the orders and the signals
_STEPS = 10
_SECOND_WEIGHT = 0.15  # of the largest; below it the sum is just one control


class Index(NamedTuple):
    axis: Axis
    dial: Dial


def _index(
    inputs: Inputs, parts: list[int], weights: np.ndarray, spreads: np.ndarray, columns: frozenset
) -> Index | None:
    """The sum of the weighted parts has a standard deviation near 1."""
    order = np.argsort(-np.abs(weights * spreads), kind="stable")
    if len(order) < 2 or abs((weights * spreads)[order[1]]) < _SECOND_WEIGHT * abs(
        (weights * spreads)[order[0]]
    ):
        return None
    parts, weights = [parts[j] for j in order], weights[order]
    sums = inputs.graph.partial_sums(parts, weights)
    axis = inputs.derived(sums[-1], columns)
    dial = Dial(
        sums[0], 1 / weights[0], sums[1:], parts[1:], np.ones(len(order) - 1), spreads[order[1:]]
    )
    return Index(axis, dial) if axis and axis.coordinate else None


def nominees(look: Look, active: list[Axis], least: float) -> Iterator[Nominee]:
    """Ridges count only if they explain over `least`, which is 0 if the nets are empty."""
    plain = look.basis.plain_terms(look.fit)
    found = _links(look, plain)
    for columns in _entangled(look.unsettled):
        alone = ((term, axes) for term, axes in plain.items() if len(axes) == 1)
        found += _links(look, {term: axes for term, axes in alone if axes[0].columns <= columns})
    if least:
        found += _ridges(look, [axis for axis in active if axis in look.inputs.numbers], least)
    for index in found:
        yield from _along(look, index)


def along_pair(look: Look, a: Axis, b: Axis, weights: np.ndarray) -> Iterator[Nominee]:
    parts = [a.degrees[0][0], b.degrees[0][0]]
    return _along(look, _index(look.inputs, parts, weights, np.ones(2), a.columns | b.columns))


def _along(look: Look, index: Index | None) -> Iterator[Nominee]:
    """Curves along a new index, and a break if it has only two parts."""
    if index is None:
        return
    (axis, dial), ones = index, np.ones(len(look.fit.rows), np.float32)
    look.tuner.add_dial(dial)
    threshold = by_chance(1 + len(dial.parts) // 4, 1e-4)
    yield from (Nominee(0, (axis,), 3, axis.factors(k)[-1], threshold, True) for k in (2, 3, 4))
    if len(dial.parts) == 1:
        sums = breaks.bin_sums(bins := look.bins(axis), ones, look.fit, look.signals)
        if (finding := breaks.scan(bins, sums, look.signals, axis.between)) and finding.op:
            yield look.nominee_at(finding, axis, (), axis.graph.one)


def _entangled(groups: list[Group]) -> list[frozenset[int]]:
    """The sets of controls that these groups join, directly or through others."""
    found = list[frozenset[int]]()
    for group in (own for own in groups if len(own.axes) > 1):
        columns = frozenset[int]().union(*(axis.columns for axis in group.axes))
        joined = columns.union(*(own for own in found if own & columns))
        found = [own for own in found if not own & columns] + [joined]
    return found


def _links(look: Look, plain: dict[int, Axes]) -> list[Index | None]:
    """For each signal, its fit on the clearest of the `plain` terms, given with their axes."""
    inputs, fit, signals = look.inputs, look.fit, look.signals
    terms, found = list(plain), list[Index | None]()
    if len(terms) < 2:
        return found
    weights, variances = fit.on_part(terms)
    scores = (weights @ signals.contrast.T) ** 2 / variances[:, None] / signals.noise
    for signal, own in enumerate(scores.T):
        clear = [terms[j] for j in np.argsort(-own)[:_MOST_PARTS] if own[j] > _CLEAR]
        if len(clear) < 2:
            continue
        at = [fit.terms.index(term) for term in clear]
        gram = fit.gram[np.ix_(at, at)] / fit.mass
        weights = fit.on_part(clear)[0] @ signals.contrast[signal]
        if not (variance := weights @ gram @ weights) > 0:  # rounding, where nothing is left
            continue
        weights /= np.sqrt(variance)
        columns = frozenset().union(*(axis.columns for term in clear for axis in plain[term]))
        # A control that is curved within the sum gets finer terms, for tuning to weigh.
        curved = (
            plain[t][0] for t in clear if len(plain[t]) == 1 and t not in plain[t][0].degrees[0][:1]
        )
        finer = (
            t
            for axis in list(dict.fromkeys(curved))[:_MOST_CURVED]
            for k in range(_FINEST)
            for t in axis.factors(k + 1)
        )
        spare = [term for term in finer if term not in clear]
        spreads = np.append(np.sqrt(gram.diagonal()), np.full(len(spare), 0.4))
        found.append(
            _index(inputs, clear + spare, np.pad(weights, (0, len(spare))), spreads, columns)
        )
    return found


def _ridges(look: Look, axes: list[Axis], least: float) -> list[Index | None]:
    """Directions found by power iteration on Hermite moments of orders 2 to 4."""
    inputs, fit, signals = look.inputs, look.fit, look.signals
    rows, parts = fit.rows.take(slice(_ROWS)), [axis.degrees[0][0] for axis in axes]
    if len(parts) < 2:
        return []
    x = np.clip(rows.bind(fit.graph, parts).table(), -5, 5)
    whiten = whitening(np.cov(x), least=1e-3)
    x = whiten.astype(np.float32) @ (x - x.mean(axis=1, keepdims=True))
    each = max(_STARTS // (3 * len(signals.left)), 1)
    signal = np.tile(np.repeat(np.arange(len(signals.left)), each), 3)
    left = signals.left[signal, : len(rows)] / np.sqrt(
        signals.noise[signal, None], dtype=np.float32
    )
    w = np.random.default_rng(len(fit.terms)).standard_normal((len(signal), len(x)))
    for _ in range(_STEPS):
        w /= np.linalg.norm(w, axis=1, keepdims=True)
        z = np.clip(w.astype(np.float32) @ x, -3.5, 3.5)
        pull = (_hermite(z, 1) * left) @ x.T
        pull *= np.sign(np.sum(pull * w, axis=1, keepdims=True))
        w = pull / (np.linalg.norm(pull, axis=1, keepdims=True) + 1e-30) + 0.1 * w
    w /= np.linalg.norm(w, axis=1, keepdims=True)
    curves = _hermite(np.clip(w.astype(np.float32) @ x, -3.5, 3.5), 2)
    gains = np.sum(curves * left, axis=1) ** 2 / np.sum(curves**2, axis=1)
    gains *= len(fit.rows) / signals.mass
    enough = max(least * len(rows) / len(fit.rows), 2 * by_chance(len(x), 1e-3))
    kept: list[int] = []
    for j in np.argsort(-gains):
        if gains[j] > enough and all(abs(w[j] @ w[k]) < 0.8 for k in kept):
            kept.append(j)
    columns = (
        frozenset().union(*(a.columns for a, own in zip(axes, w[j]) if abs(own) > 0.1))
        for j in kept
    )
    ones = np.ones(len(x))
    return [_index(inputs, parts, whiten @ w[j], ones, own) for j, own in zip(kept, columns)]


def _hermite(z: np.ndarray, first: int) -> np.ndarray:
    """Of order `first` in the first third of the rows, and one more in each further third."""
    blocks = z.reshape(3, -1, z.shape[1])
    out, before, now = np.empty_like(blocks), np.ones_like(blocks[:, :, :1]), blocks
    for order in range(1, first + 3):
        if order >= first:
            out[order - first] = now[0]
            blocks, before, now = blocks[1:], before[1:], now[1:]
        before, now = now, blocks * now - order * before
    return out.reshape(z.shape)
