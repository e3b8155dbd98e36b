"""What must agree between processes for their numbers to agree: versions and BLAS threads."""

from functools import cache
from importlib import metadata
from typing import Any

from threadpoolctl import ThreadpoolController

PACKAGES = (
    "nos-dask",
    "dask",
    "distributed",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "scikit-learn",
    "scipy",
    "xarray",
    "xgboost",
    "zarr",
)


@cache
def versions() -> dict[str, str]:
    def version(name: str) -> str:
        found = [*metadata.distributions(name=name), *metadata.distributions(name=f"{name}-cpu")]
        return found[0].version if found else "absent"

    return {name: version(name) for name in PACKAGES}


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the limit reaches it)

    return ThreadpoolController()


def one_blas_thread() -> Any:
    """Dask's threads already fill the cores, and BLAS rounds differently on several."""
    return _thread_pools().limit(limits=1, user_api="blas")
