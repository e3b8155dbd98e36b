"""Which training rows each fit gets."""

from dataclasses import dataclass

import numpy as np

from nos_dask.data.encoding import Encoded, Encoder
from nos_dask.errors import IdentificationError, OptionError, listed
from nos_dask.pipeline.sizes import Learning
from nos_dask.stats.randomness import fold_of, uniform

FEW_UNSEEN = 0.02
_SMALL_PILOT = 4_000
_FEWEST_TRAINING_ROWS = 10
_FEWEST_TO_LEARN_FROM = 20
_NO_ALLOWANCE = (
    "Too few rows vary in some outcome, treatment or instrument to measure the nuisances' error, "
    "so the intervals leave it out."
)

Split = list[np.ndarray]  # for each fit, the positions of its training rows


@dataclass(frozen=True)
class Splits:
    main: list[Split]  # one for each repeat
    halves: Split | None  # cross-fits a small pilot; the reduced fits do that for a large one
    reduced: Split | None
    reduction: int
    by_cluster: bool
    remarks: tuple[str, ...]
    warnings: tuple[str, ...]

    @property
    def every(self) -> list[Split]:
        return [*self.main, *(split for split in (self.halves, self.reduced) if split)]


def split_rows(data: Encoded, encoder: Encoder, learning: Learning) -> Splits:
    seed, folds = learning.seed, learning.folds
    by_cluster, remarks, warnings = _folds_can_follow_clusters(data, encoder, seed, folds)
    units = data.units if by_cluster else data.rows
    # The pilot is in random order already. Clusters are kept together, so hold-outs are fair.
    order = np.arange(len(data))
    if by_cluster:
        order = np.argsort(uniform(seed, "hold-out", units), kind="stable")
    repeats = (fold_of(seed, i, units[order], folds) for i in range(learning.repeats))
    outside = [[order[fold != k] for k in range(folds)] for fold in repeats]

    crossed = learning.training.full or by_cluster or folds > 2
    small = len(data) <= _SMALL_PILOT
    main, halves = (outside, None) if crossed else ([[order]], outside[0] if small else None)
    # Reduced fits that miss many levels altogether would overstate the bias many times.
    reduction, reduced = 4 if small else 8, None
    while reduction > 2 and unseen_share(data, encoder.levels, len(data) // reduction) > FEW_UNSEEN:
        reduction //= 2
    wanted = learning.allowance or not (crossed or small)
    if wanted and learning.training.full:  # a pilot grows until it has enough; a table cannot
        informative = rarest_value(data) * len(main[0][0]) // len(data)
        while reduction > 2 and informative < reduction * _FEWEST_TO_LEARN_FROM:
            reduction //= 2
        if informative < reduction * _FEWEST_TO_LEARN_FROM:
            wanted, remarks = False, (*remarks, _NO_ALLOWANCE)
    if wanted:
        # Four fits where the rows allow, since the shift of one or two is too often small by luck.
        each, size = -(-min(4, reduction) // folds), len(main[0][0]) // reduction
        # Fewer rows of the same clusters may teach just as much, so the clusters go where they can.
        whole = by_cluster and len(np.unique(units)) * size >= _FEWEST_TO_LEARN_FROM * len(data)
        reduced = [
            part[np.isin(part, np.roll(part if whole else np.sort(part), -i * size)[:size])]
            for part in outside[0]
            for i in range(each)
        ]
    splits = Splits(main, halves, reduced, reduction, by_cluster, remarks, warnings)
    if min(len(part) for split in splits.every for part in split) < _FEWEST_TRAINING_ROWS:
        raise OptionError(f"{len(data)} training rows are too few to split into {folds} folds")
    return splits


def rarest_value(data: Encoded) -> int:
    """The fewest training rows at which some target departs from its commonest value."""
    rows = data.targets[:, :100_000]
    differing = np.count_nonzero(rows != np.median(rows, axis=1, keepdims=True), axis=1)
    return int(differing.min() * len(data) / rows.shape[1])


def unseen_share(data: Encoded, levels: np.ndarray, rows: int | None = None) -> float:
    """The largest share of a category's rows whose level occurs once (Good-Turing)."""
    counts = (np.bincount(data.features[j, :rows].astype(np.intp)) for j in np.flatnonzero(levels))
    return max((np.count_nonzero(count == 1) / count.sum() for count in counts), default=0.0)


def _folds_can_follow_clusters(
    data: Encoded, encoder: Encoder, seed: int, folds: int
) -> tuple[bool, tuple[str, ...], tuple[str, ...]]:
    """Folds keep clusters whole, unless that would hide a control's levels from the learners.

    The remarks and the warnings that explain the choice come with it.
    """
    if data.cluster is None:
        return False, (), ()
    roles = encoder.roles
    if data.cluster.min() == data.cluster.max():
        raise IdentificationError(f"cluster {listed(roles.cluster)} has a single value")
    by_cluster, by_row = (fold_of(seed, 0, units, folds) for units in (data.cluster, data.rows))

    def hidden(codes: np.ndarray, fold: np.ndarray) -> float:
        counts = np.bincount(codes * folds + fold, minlength=(codes.max() + 1) * folds)
        counts = counts.reshape(-1, folds)
        return counts[np.count_nonzero(counts, axis=1) == 1].sum() / len(codes)

    nested = list(roles.cluster) if set(roles.cluster) <= set(roles.x) else []
    for j in np.flatnonzero(encoder.levels):
        codes = data.features[j].astype(np.intp)
        if hidden(codes, by_cluster) > hidden(codes, by_row) + 0.02:
            nested.append(roles.x[j])
    filled = np.bincount(by_cluster, minlength=folds).min() >= 0.3 * len(data) / folds
    hiding = f"whole clusters hide levels of {listed(dict.fromkeys(nested))} from the learners"
    if filled and not nested:
        return True, (), ()
    if filled and _could_memorise_clusters(data, encoder.levels):
        return True, (), (f"Folds of {hiding}, so that control is only partly adjusted for.",)
    why = f"folds of {hiding}" if nested else "the clusters are too few to fill them"
    return (
        False,
        (f"Folds are made of rows, since {why}. Standard errors are still clustered.",),
        (),
    )


def _could_memorise_clusters(data: Encoded, levels: np.ndarray) -> bool:
    """Whether a numeric control tells apart the clusters, by which a treatment was assigned."""
    _, first, inverse = np.unique(data.units, return_index=True, return_inverse=True)

    def any_by_cluster(rows: np.ndarray) -> bool:
        return any(np.array_equal(row, row[first][inverse], equal_nan=True) for row in rows)

    return any_by_cluster(data.targets[1:]) and any_by_cluster(data.features[levels == 0])
