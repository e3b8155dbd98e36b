"""Every model, learner and source, by name. Each is imported only when it is used."""

from pkgutil import resolve_name
from typing import Any, NamedTuple


class Format(NamedTuple):
    """A source's reader, and how its data are known without importing that."""

    place: str
    title: str
    suffixes: str = ""  # of its files
    marks: str = ""  # or what lies at the top of a folder that is one table


MODELS = {
    "plm": "models.plm:PartiallyLinear",
    "pliv": "models.pliv:PartiallyLinearIV",
    "logistic": "models.logistic:Logistic",
}
# The models that `estimand` names. Those above estimate its default, the partial coefficient.
ESTIMANDS = {
    "ate": "models.ate:AverageEffect",
    "att": "models.att:EffectOnTreated",
    "late": "models.late:LocalEffect",
}
LEARNERS = {
    "auto": "learners.auto:Auto",
    "lasso": "learners.lasso:Lasso",
    "gbm": "learners.gbm:Boosting",
    "rf": "learners.forest:Forest",
}
# In a folder of files with several suffixes, the first of these is the table.
SOURCES = {
    "parquet": Format("data.sources.parquet:ParquetTable", "Parquet", "parquet parq pq"),
    "zarr": Format("data.sources.zarr.table:ZarrTable", "Zarr", marks="zarr.json .zgroup .zarray"),
    "csv": Format("data.sources.csv.table:DelimitedTable", "CSV", "csv tsv tab txt psv"),
    "feather": Format("data.sources.feather:FeatherTable", "Feather", "feather arrow ipc ftr"),
    "stata": Format("data.sources.stata:StataTable", "Stata", "dta"),
    "delta": Format("data.sources.delta:DeltaTable", "Delta", marks="_delta_log"),
}


def resolve(place: str) -> Any:
    return resolve_name(f"nos_dask.{place}")
