"""The reserve: the rows that the refit learns from, arranged so that thin levels stay whole.

A uniform sample of a large panel holds one row of most units, and a unit's effect absorbs that
row entirely. So rows of a thin level are kept or left out together.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from nos_dask.data.encoding import Encoded, Encoder, hashed
from nos_dask.data.streams import reduce_batches
from nos_dask.data.usable import Usable
from nos_dask.errors import IdentificationError
from nos_dask.learners.absorbing import LevelIndex
from nos_dask.learners.refit.ids import share_with_partners
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.stages.load import Table
from nos_dask.pipeline.stages.pilot import KeepSmallestKeys
from nos_dask.stats.partition import pilot_keys
from nos_dask.stats.randomness import uniform

FEWEST_WITH_PARTNERS = 0.2  # of the rows, or else a category is taken for a row's id
_COMMON = 1 / 2_000  # of the rows; a level with so many is sampled row by row
_MOST_ABSORBED = 0.5  # of a sample's rows, or else it is drawn again by level
_MOST_BIAS = 0.3  # in standard errors
_MOST_SET_ASIDE = 0.5  # of the rows


@dataclass(frozen=True)
class ByLevel:
    """Sampling keys that the rows of a thin level share."""

    seed: int
    name: str
    common: np.ndarray

    def keys(self, rows: np.ndarray, level_keys: np.ndarray) -> np.ndarray:
        by_row = pilot_keys(self.seed, rows)
        together = uniform(self.seed, "level", level_keys) * (1 - 1e-9) + 1e-9 * by_row
        return np.where(np.isin(level_keys, self.common), by_row, together)

    def __call__(self, usable: Usable) -> np.ndarray:
        return self.keys(usable.rows, hashed(usable.batch.table[self.name])[usable.keep])


@dataclass(frozen=True)
class Reserve:
    data: Encoded
    indexes: list[LevelIndex]  # of each absorbed control
    codes: list[np.ndarray]

    @classmethod
    def of(cls, data: Encoded) -> Self:
        indexes = [LevelIndex() for _ in data.level_keys]
        return cls(data, indexes, [own.add(keys) for own, keys in zip(indexes, data.level_keys)])


def nearly_unique(name: str) -> IdentificationError:
    return IdentificationError(
        f"the category {name!r} has another value in nearly every row, as a row's id has, so its "
        "effects would absorb the table: leave it out of x"
    )


def arrange(
    engine: Engine, table: Table, encoder: Encoder, data: Encoded, usable: int, seed: int
) -> Reserve:
    """From a uniform sample. It takes another read if the sample's levels are too thin."""
    reserve = Reserve.of(data)
    if not encoder.absorbed:
        return reserve
    names = [encoder.roles.x[j] for j in encoder.absorbed]
    counts = [np.bincount(own) for own in reserve.codes]
    for name, own in zip(names, counts):
        if share_with_partners(own, usable) < FEWEST_WITH_PARTNERS:
            raise nearly_unique(name)
    finest = int(np.argmax([len(own) for own in counts]))
    is_common = counts[finest] > _COMMON * len(data)
    if is_common.all():
        return reserve
    by_level = ByLevel(seed, names[finest], reserve.indexes[finest].keys[is_common])
    if len(counts[finest]) > _MOST_ABSORBED * len(data) and usable > 1.5 * len(data):
        keeper = KeepSmallestKeys(len(data), by_level, None)
        (kept,) = engine.compute([reduce_batches(table.usable_rows(), keeper)])
        kept = kept.head(len(data))
        return Reserve.of(encoder.encode(kept.table, kept.rows))
    return Reserve.of(data.take(np.argsort(by_level.keys(data.rows, data.level_keys[finest]))))


def without_thin_levels(encoder: Encoder, data: Encoded, usable: int) -> Encoder:
    """For a binary outcome, whose estimate is biased by levels with few rows. It sets them aside.

    The bias of a level is about the product of its two effects' variances.
    """
    reserve, controls = Reserve.of(data), encoder.controls.copy()
    share = float(data.targets[0].mean())
    for j, index, codes in zip(encoder.absorbed, reserve.indexes, reserve.codes):
        counts = np.bincount(codes)
        of_m = np.minimum(3 / ((1 - share) * counts), 1)
        of_g = np.minimum(3 / (share * (1 - share) * counts), 1)
        # In standard errors, if the levels up to each were kept, commonest first.
        order = np.argsort(-counts, kind="stable")
        bias = np.cumsum((counts * of_m * of_g)[order]) / len(data) / 4
        bias *= np.sqrt(usable * share * (1 - share))
        fewest = counts[order][bias > _MOST_BIAS].max(initial=0) + 1
        if counts[counts < fewest].sum() > _MOST_SET_ASIDE * len(data):
            raise IdentificationError(
                f"most levels of {controls[j].name!r} have too few rows for a logistic model, "
                "whose estimate they would bias: use a coarser category, or model 'plm'"
            )
        controls[j] = replace(controls[j], kept_keys=index.keys[counts >= fewest])
    return replace(encoder, controls=controls)
