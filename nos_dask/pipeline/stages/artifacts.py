"""Write a run record, or a comparison's tables."""

from nos_dask.data.storage import new_folder_name
from nos_dask.pipeline.engine import Engine
from nos_dask.pipeline.runner import stage
from nos_dask.results.comparison import Comparison
from nos_dask.results.outcomes import Outcomes
from nos_dask.results.result import Result


@stage("write artifacts")
def write_artifacts(
    engine: Engine, found: Result | Comparison, out: str | None = None, probabilities: bool = False
) -> str:
    """Write into the new folder `out`, and return where that is."""
    if isinstance(found, Result | Outcomes):
        return found.save(new_folder_name(out), probabilities=probabilities)
    return found.save(new_folder_name(out))
