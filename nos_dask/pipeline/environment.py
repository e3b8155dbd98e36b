"""What must agree between processes for their numbers to agree: versions and BLAS threads."""

import hashlib
import platform
from functools import cache
from importlib import metadata
from pathlib import Path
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


@cache
def code_digest() -> str:
    """Of the source that computes, so that an edit changes it even where the version stays."""
    root, hasher = Path(__file__).parent.parent, hashlib.sha256()
    for path in sorted(root.rglob("*.py")):
        if path.relative_to(root).parts[0] not in ("cli", "flows"):
            hasher.update(path.read_bytes())
    return hasher.hexdigest()[:16]


def software() -> dict[str, str]:
    return {"python": platform.python_version(), "source": code_digest(), **versions()}
