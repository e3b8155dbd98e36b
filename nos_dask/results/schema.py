"""What a run record stores, under which keys. docs/records.md describes the same.

The keys here are the format. A class or attribute may be renamed freely, so long as its key
stays. Changing a key takes a new format, and a step in migrations.py.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nos_dask.models import model_named
from nos_dask.results.facts import Facts
from nos_dask.stats.allowance import Allowance
from nos_dask.stats.clusters import ClusterSums
from nos_dask.stats.covariance import Covariance
from nos_dask.stats.curve import Spline
from nos_dask.stats.draws import Sample
from nos_dask.stats.estimate import Estimate, Estimates, Evidence
from nos_dask.stats.moments import Moments
from nos_dask.stats.overlap import Overlap

FORMAT = 2


class Codec(NamedTuple):
    """To and from a tree of dicts, lists, arrays and JSON's scalars."""

    store: Callable[[Any], Any]
    restore: Callable[[Any], Any]


AS_IS = Codec(lambda value: value, lambda value: value)


def many(item: Codec) -> Codec:
    return Codec(lambda own: list(map(item.store, own)), lambda own: list(map(item.restore, own)))


def by_name(item: Codec) -> Codec:
    return Codec(
        lambda own: {name: item.store(value) for name, value in own.items()},
        lambda own: {name: item.restore(value) for name, value in own.items()},
    )


def entry(
    make: Callable, plain: str, renamed: dict[str, str] | None = None, **inner: Codec
) -> Codec:
    """An object with the keys in `plain` and `inner`. `renamed` maps a key to its attribute."""
    codecs = dict.fromkeys(plain.split(), AS_IS) | inner
    attributes = {key: key for key in codecs} | (renamed or {})

    def store(value: Any) -> Any:
        if value is None:
            return None
        return {key: codec.store(getattr(value, attributes[key])) for key, codec in codecs.items()}

    def restore(tree: Any) -> Any:
        if tree is None:
            return None
        return make(**{attributes[key]: codec.restore(tree[key]) for key, codec in codecs.items()})

    return Codec(store, restore)


def _store_covariance(covariance: Covariance) -> Any:
    if len(covariance.blocks) == 1:
        return covariance.dense()
    factor = covariance.factor
    rows = {"entries": factor.data, "columns": factor.indices, "row_starts": factor.indptr}
    return {"blocks": covariance.blocks, "width": factor.shape[1], **rows}


def _restore_covariance(tree: Any) -> Covariance:
    if isinstance(tree, np.ndarray):
        return Covariance.of([tree])
    rows = tree["entries"], tree["columns"], tree["row_starts"]
    factor = sparse.csr_array(rows, (len(tree["row_starts"]) - 1, tree["width"]))
    factor.check_format()
    return Covariance(tree["blocks"], factor)


COVARIANCE = Codec(_store_covariance, _restore_covariance)
ESTIMATE = entry(
    Estimate,
    "theta dof effective_clusters",
    {"pilot": "allowance"},
    sampling=COVARIANCE,
    data=COVARIANCE,
    pilot=COVARIANCE,
)
ESTIMATES = entry(
    Estimates, "", overall=ESTIMATE, by_group=ESTIMATE, scan=ESTIMATE, subsample=ESTIMATE
)
CLUSTERS = entry(ClusterSums, "keys sums pooled jackknife")
MOMENTS = entry(
    Moments,
    "centre k w_is_slope rows sums gram curvature inflation doubt",
    clusters=CLUSTERS,
    second_clusters=CLUSTERS,
    intersections=CLUSTERS,
)
CELLS = many(MOMENTS)
ALLOWANCE = entry(Allowance, "gap training_rows reduction multiple", reduced=CELLS)
SIDE = entry(Evidence, "remainder", passes=many(CELLS), left_out=CELLS, allowance=ALLOWANCE)
FACTS = entry(
    Facts,
    "model method outcome treatments controls seed rows n dropped training_rows r by groups "
    "clustered_by clusters second_clusters clusters_pooled clusters_qualifier coded_as_one "
    "nuisances refit_rows absorbed arms along first_stage_f remarks warnings",
)


def evidence_of(model_name: str) -> Codec:
    """A model may keep more about each drawn row, under keys that it declares."""
    model = model_named(model_name)
    keys = " ".join(["outcome v instruments weight group cluster", *model.stored])
    residuals = entry(model.rows, keys, model.stored)
    sample = entry(Sample, "rows counts expansion poisson", residuals=residuals)
    return entry(
        Evidence,
        "beside remainder",
        passes=many(CELLS),
        left_out=CELLS,
        allowance=ALLOWANCE,
        sample=sample,
        overlap=entry(Overlap, "floors histogram sums"),
        sides=by_name(SIDE),
        spline=entry(Spline, "knots degree grid"),
    )
