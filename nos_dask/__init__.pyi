# Made from spec.py by: python .ci/stub.py > nos_dask/__init__.pyi

from collections.abc import Iterable
from typing import Any, Literal, overload

from nos_dask.api.audit import diff as diff
from nos_dask.api.files import convert as convert
from nos_dask.api.files import simulate as simulate
from nos_dask.api.history import history as history
from nos_dask.api.measuring import MeasuringPlan as MeasuringPlan
from nos_dask.api.measuring import select as select
from nos_dask.api.records import load as load
from nos_dask.api.records import verify as verify
from nos_dask.errors import ClusterError as ClusterError
from nos_dask.errors import ConvergenceError as ConvergenceError
from nos_dask.errors import DataError as DataError
from nos_dask.errors import IdentificationError as IdentificationError
from nos_dask.errors import NosError as NosError
from nos_dask.errors import NosWarning as NosWarning
from nos_dask.errors import OptionError as OptionError
from nos_dask.errors import RecordError as RecordError
from nos_dask.errors import StorageError as StorageError
from nos_dask.results.comparison import Comparison
from nos_dask.results.outcomes import Outcomes as Outcomes
from nos_dask.results.result import Result as Result
from nos_dask.results.side_by_side import table as table

__version__: str

def compare(
    data: Any,
    *,
    learners: Any = ...,
    criteria: Any = ...,
    seeds: Any = ...,
    y: str | None = ...,
    d: str | Iterable[str] | None = ...,
    x: str | Iterable[str] | None = ...,
    z: str | Iterable[str] | None = ...,
    categorical: str | Iterable[str] | None = ...,
    where: str | None = ...,
    cluster: str | Iterable[str] | None = ...,
    weights: str | None = ...,
    frequency: str | None = ...,
    by: str | None = ...,
    estimand: Literal["partial", "ate", "att", "late"] | None = ...,
    reference: str | None = ...,
    along: str | None = ...,
    model: Literal["plm", "pliv", "logistic"] | None = ...,
    method: Literal["auto", "optimal", "uniform", "scan", "full"] | None = ...,
    criterion: Any = ...,
    sampling: Literal["replacement", "poisson"] | None = ...,
    learner: Any = ...,
    refit: bool | None = ...,
    r0: int | None = ...,
    r: int | None = ...,
    target_se: float | None = ...,
    variance: Literal["total", "paper"] | None = ...,
    include_pilot: bool | None = ...,
    folds: int | None = ...,
    repeats: int | None = ...,
    memory: float | None = ...,
    seed: int | None = ...,
    scheduler: str | None = ...,
    threads: int | None = ...,
    timeout: float | None = ...,
    catalog: str | None = ...,
    storage_options: dict[str, Any] | None = ...,
    format: Literal["parquet", "zarr", "csv", "feather", "stata", "delta"] | None = ...,
) -> Comparison:
    """Run one analysis across learners, criteria and seeds, in the same two reads.

    y: Outcome: a column, or an expression such as log(units). Several share the same reads.
    d: Treatments: columns or expressions.
    x: Controls: columns, patterns, expressions or a:b. '*' is all the rest, and [] is none.
    z: Instruments: columns or expressions; they imply model pliv.
    categorical: Controls to treat as categories, whatever type.
    where: Row filter, such as: year >= 2020 and a == 'b'.
    cluster: Cluster column, or two for two-way clusters; a:b is a combined value.
    weights: Row weights: a column or an expression.
    frequency: Column that says how many identical rows each row stands for.
    by: Column whose groups each get their own effect.
    estimand: partial is the model's coefficient. ate is the average effect, att that on the
        treated, and late that on an instrument's compliers. Default: partial.
    reference: The treatment's level that the others are compared with.
    along: Numeric control along which the effect may vary, as a curve.
    model: plm, or pliv when z is given, unless set.
    method: auto uses every row, with an optimal subsample beside it on a large table; r, criterion,
        sampling or include_pilot make it optimal. Default: auto.
    criterion: A (unless set), L, a treatment's name, or contrast weights such as [1, -1].
    sampling: How step two draws its rows; with replacement unless set.
    learner: auto, lasso, gbm or rf; JSON gives settings, or one for each role. Default: auto.
    refit: Let rows beyond the pilot improve the nuisances. On unless variance is paper or method
        full is named.
    r0: Pilot rows; chosen if omitted.
    r: Step-two draws (10,000).
    target_se: Largest standard error to accept.
    variance: total allows for the nuisances' error, and is the default unless method full is named;
        paper leaves that out.
    include_pilot: Let step two draw pilot rows too.
    folds: Cross-fitting folds. Default: 2.
    repeats: Repeated splits, for method full. Default: 1.
    memory: Megabytes of training rows to hold at most. Default: 2048.
    seed: Seed; drawn and recorded if omitted.
    scheduler: Address of a Dask scheduler.
    threads: Local threads; every core if omitted.
    timeout: Seconds to wait for a scheduler or a worker. Default: 30.
    catalog: Catalog file; ./data_catalog.yaml if omitted.
    storage_options: Passed to fsspec.
    format: The files' format, where their names do not tell.
    """

@overload
def fit(
    data: Any,
    *,
    y: str | None = ...,
    d: str | Iterable[str] | None = ...,
    x: str | Iterable[str] | None = ...,
    z: str | Iterable[str] | None = ...,
    categorical: str | Iterable[str] | None = ...,
    where: str | None = ...,
    cluster: str | Iterable[str] | None = ...,
    weights: str | None = ...,
    frequency: str | None = ...,
    by: str | None = ...,
    estimand: Literal["partial", "ate", "att", "late"] | None = ...,
    reference: str | None = ...,
    along: str | None = ...,
    model: Literal["plm", "pliv", "logistic"] | None = ...,
    method: Literal["auto", "optimal", "uniform", "scan", "full"] | None = ...,
    criterion: Any = ...,
    sampling: Literal["replacement", "poisson"] | None = ...,
    learner: Any = ...,
    refit: bool | None = ...,
    r0: int | None = ...,
    r: int | None = ...,
    target_se: float | None = ...,
    variance: Literal["total", "paper"] | None = ...,
    include_pilot: bool | None = ...,
    folds: int | None = ...,
    repeats: int | None = ...,
    memory: float | None = ...,
    seed: int | None = ...,
    scheduler: str | None = ...,
    threads: int | None = ...,
    timeout: float | None = ...,
    catalog: str | None = ...,
    storage_options: dict[str, Any] | None = ...,
    format: Literal["parquet", "zarr", "csv", "feather", "stata", "delta"] | None = ...,
) -> Result:
    """Estimate the effects of treatments `d` on the outcome `y`, controlling for `x`.

    `data` is a catalog name, a path or URL (Parquet, Zarr, CSV), a pandas, Arrow, polars or Dask
    frame, or a dict of NumPy or Dask arrays. With several outcomes, it gives a result for each.

    y: Outcome: a column, or an expression such as log(units). Several share the same reads.
    d: Treatments: columns or expressions.
    x: Controls: columns, patterns, expressions or a:b. '*' is all the rest, and [] is none.
    z: Instruments: columns or expressions; they imply model pliv.
    categorical: Controls to treat as categories, whatever type.
    where: Row filter, such as: year >= 2020 and a == 'b'.
    cluster: Cluster column, or two for two-way clusters; a:b is a combined value.
    weights: Row weights: a column or an expression.
    frequency: Column that says how many identical rows each row stands for.
    by: Column whose groups each get their own effect.
    estimand: partial is the model's coefficient. ate is the average effect, att that on the
        treated, and late that on an instrument's compliers. Default: partial.
    reference: The treatment's level that the others are compared with.
    along: Numeric control along which the effect may vary, as a curve.
    model: plm, or pliv when z is given, unless set.
    method: auto uses every row, with an optimal subsample beside it on a large table; r, criterion,
        sampling or include_pilot make it optimal. Default: auto.
    criterion: A (unless set), L, a treatment's name, or contrast weights such as [1, -1].
    sampling: How step two draws its rows; with replacement unless set.
    learner: auto, lasso, gbm or rf; JSON gives settings, or one for each role. Default: auto.
    refit: Let rows beyond the pilot improve the nuisances. On unless variance is paper or method
        full is named.
    r0: Pilot rows; chosen if omitted.
    r: Step-two draws (10,000).
    target_se: Largest standard error to accept.
    variance: total allows for the nuisances' error, and is the default unless method full is named;
        paper leaves that out.
    include_pilot: Let step two draw pilot rows too.
    folds: Cross-fitting folds. Default: 2.
    repeats: Repeated splits, for method full. Default: 1.
    memory: Megabytes of training rows to hold at most. Default: 2048.
    seed: Seed; drawn and recorded if omitted.
    scheduler: Address of a Dask scheduler.
    threads: Local threads; every core if omitted.
    timeout: Seconds to wait for a scheduler or a worker. Default: 30.
    catalog: Catalog file; ./data_catalog.yaml if omitted.
    storage_options: Passed to fsspec.
    format: The files' format, where their names do not tell.
    """

@overload
def fit(
    data: Any,
    *,
    y: Iterable[str],
    d: str | Iterable[str] | None = ...,
    x: str | Iterable[str] | None = ...,
    z: str | Iterable[str] | None = ...,
    categorical: str | Iterable[str] | None = ...,
    where: str | None = ...,
    cluster: str | Iterable[str] | None = ...,
    weights: str | None = ...,
    frequency: str | None = ...,
    by: str | None = ...,
    estimand: Literal["partial", "ate", "att", "late"] | None = ...,
    reference: str | None = ...,
    along: str | None = ...,
    model: Literal["plm", "pliv", "logistic"] | None = ...,
    method: Literal["auto", "optimal", "uniform", "scan", "full"] | None = ...,
    criterion: Any = ...,
    sampling: Literal["replacement", "poisson"] | None = ...,
    learner: Any = ...,
    refit: bool | None = ...,
    r0: int | None = ...,
    r: int | None = ...,
    target_se: float | None = ...,
    variance: Literal["total", "paper"] | None = ...,
    include_pilot: bool | None = ...,
    folds: int | None = ...,
    repeats: int | None = ...,
    memory: float | None = ...,
    seed: int | None = ...,
    scheduler: str | None = ...,
    threads: int | None = ...,
    timeout: float | None = ...,
    catalog: str | None = ...,
    storage_options: dict[str, Any] | None = ...,
    format: Literal["parquet", "zarr", "csv", "feather", "stata", "delta"] | None = ...,
) -> Outcomes:
    """Estimate the effects of treatments `d` on the outcome `y`, controlling for `x`.

    `data` is a catalog name, a path or URL (Parquet, Zarr, CSV), a pandas, Arrow, polars or Dask
    frame, or a dict of NumPy or Dask arrays. With several outcomes, it gives a result for each.

    y: Outcome: a column, or an expression such as log(units). Several share the same reads.
    d: Treatments: columns or expressions.
    x: Controls: columns, patterns, expressions or a:b. '*' is all the rest, and [] is none.
    z: Instruments: columns or expressions; they imply model pliv.
    categorical: Controls to treat as categories, whatever type.
    where: Row filter, such as: year >= 2020 and a == 'b'.
    cluster: Cluster column, or two for two-way clusters; a:b is a combined value.
    weights: Row weights: a column or an expression.
    frequency: Column that says how many identical rows each row stands for.
    by: Column whose groups each get their own effect.
    estimand: partial is the model's coefficient. ate is the average effect, att that on the
        treated, and late that on an instrument's compliers. Default: partial.
    reference: The treatment's level that the others are compared with.
    along: Numeric control along which the effect may vary, as a curve.
    model: plm, or pliv when z is given, unless set.
    method: auto uses every row, with an optimal subsample beside it on a large table; r, criterion,
        sampling or include_pilot make it optimal. Default: auto.
    criterion: A (unless set), L, a treatment's name, or contrast weights such as [1, -1].
    sampling: How step two draws its rows; with replacement unless set.
    learner: auto, lasso, gbm or rf; JSON gives settings, or one for each role. Default: auto.
    refit: Let rows beyond the pilot improve the nuisances. On unless variance is paper or method
        full is named.
    r0: Pilot rows; chosen if omitted.
    r: Step-two draws (10,000).
    target_se: Largest standard error to accept.
    variance: total allows for the nuisances' error, and is the default unless method full is named;
        paper leaves that out.
    include_pilot: Let step two draw pilot rows too.
    folds: Cross-fitting folds. Default: 2.
    repeats: Repeated splits, for method full. Default: 1.
    memory: Megabytes of training rows to hold at most. Default: 2048.
    seed: Seed; drawn and recorded if omitted.
    scheduler: Address of a Dask scheduler.
    threads: Local threads; every core if omitted.
    timeout: Seconds to wait for a scheduler or a worker. Default: 30.
    catalog: Catalog file; ./data_catalog.yaml if omitted.
    storage_options: Passed to fsspec.
    format: The files' format, where their names do not tell.
    """
