"""Choosing the partition that suits the training rows: their size, levels and clusters."""

from dataclasses import replace

import numpy as np

from nos_dask.data.encoding import Encoded, Encoder
from nos_dask.errors import IdentificationError, OptionError, listed
from nos_dask.pipeline.notes import Notes
from nos_dask.pipeline.plan import Learning
from nos_dask.stats.allowance import FEWEST_TO_LEARN_FROM, SMALL_PILOT, choose_reduction
from nos_dask.stats.partition import Partition, fold_of

FEW_UNSEEN = 0.02
_FEWEST_TRAINING_ROWS = 10
_NO_ALLOWANCE = (
    "Too few rows vary in some outcome, treatment or instrument to measure the nuisances' error, "
    "so the intervals leave it out."
)


def choose_partition(
    data: Encoded, encoder: Encoder, learning: Learning, last_pilot_key: float
) -> tuple[Partition, Notes]:
    """For learners on the pilot."""
    seed, folds = learning.request.seed, learning.folds
    by_cluster, notes = _folds_can_follow_clusters(data, encoder, learning)
    # Least squares on the pilot's predictions needs them out of fold on the pilot too.
    is_stacked = learning.refit or bool(encoder.absorbed)
    crossed = not learning.has_pilot or by_cluster or folds > 2 or is_stacked
    halves = not crossed and len(data) <= SMALL_PILOT
    partition = Partition(
        seed, folds, learning.repeats, last_pilot_key, by_cluster, crossed, halves
    )
    units = partition.units(data.rows, data.cluster)
    if not learning.refit and (learning.allowance or not (crossed or halves)):
        size = len(partition.splits(units)[0].parts[0])
        # A pilot grows until it has enough rows that vary; a table cannot.
        informative = np.inf if learning.has_pilot else rarest_value(data) * size // len(data)
        reduction = choose_reduction(
            len(data), informative, lambda n: unseen_share(data, encoder.levels, n) <= FEW_UNSEEN
        )
        if reduction is None:
            notes += Notes(remarks=(_NO_ALLOWANCE,))
        else:
            # Fewer rows of the same clusters may teach as much, so clusters go too where they can.
            clusters = len(np.unique(units)) * (size // reduction) / len(data) if by_cluster else 0
            whole = clusters >= FEWEST_TO_LEARN_FROM and learning.is_guarded
            partition = replace(partition, reduction=reduction, reduce_clusters=whole)
    smallest = min(len(part) for split in partition.splits(units) for part in split.parts)
    if smallest < _FEWEST_TRAINING_ROWS:
        raise OptionError(f"{len(data)} training rows are too few to split into {folds} folds")
    return partition, notes


def refit_partition(
    data: Encoded, encoder: Encoder, learning: Learning, last_pilot_key: float
) -> Partition:
    """Where there is no learner on the pilot, and so no split to repeat."""
    by_cluster = _folds_can_follow_clusters(data, encoder, learning)[0]
    return Partition(learning.request.seed, learning.folds, 1, last_pilot_key, by_cluster, True)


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
    data: Encoded, encoder: Encoder, learning: Learning
) -> tuple[bool, Notes]:
    """Folds keep clusters whole, unless that would hide a control's levels from the learners."""
    if data.cluster is None:
        return False, Notes()
    seed, folds = learning.request.seed, learning.folds
    roles = encoder.roles
    for name, keys in zip(roles.cluster_names, data.cluster_ways):
        if keys.min() == keys.max():
            raise IdentificationError(f"cluster {name!r} has a single value")
    by_cluster, by_row = (fold_of(seed, 0, units, folds) for units in (data.cluster, data.rows))

    def hidden(codes: np.ndarray, fold: np.ndarray) -> float:
        counts = np.bincount(codes * folds + fold, minlength=(codes.max() + 1) * folds)
        counts = counts.reshape(-1, folds)
        return counts[np.count_nonzero(counts, axis=1) == 1].sum() / len(codes)

    first = roles.cluster_ways[0]
    nested = list(first) if set(first) <= set(roles.x) else []
    for j in np.flatnonzero(encoder.levels):
        codes = data.features[j].astype(np.intp)
        if hidden(codes, by_cluster) > hidden(codes, by_row) + 0.02:
            nested.append(roles.x[j])
    filled = np.bincount(by_cluster, minlength=folds).min() >= 0.3 * len(data) / folds
    hiding = f"whole clusters hide levels of {listed(dict.fromkeys(nested))} from the learners"
    if filled and not nested:
        return True, Notes()
    if filled and learning.is_guarded and _could_memorise_clusters(data, encoder.levels):
        warning = f"Folds of {hiding}, so that control is only partly adjusted for."
        return True, Notes(warnings=(warning,))
    why = f"folds of {hiding}" if nested else "the clusters are too few to fill them"
    remark = f"Folds are made of rows, since {why}. Standard errors are still clustered."
    return False, Notes((remark,))


def _could_memorise_clusters(data: Encoded, levels: np.ndarray) -> bool:
    """Whether a numeric control tells apart the clusters, by which a treatment was assigned."""
    _, first, inverse = np.unique(np.asarray(data.cluster), return_index=True, return_inverse=True)

    def any_by_cluster(rows: np.ndarray) -> bool:
        return any(np.array_equal(row, row[first][inverse], equal_nan=True) for row in rows)

    return any_by_cluster(data.targets[1:]) and any_by_cluster(data.features[levels == 0])
