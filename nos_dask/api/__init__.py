"""What `import nos_dask` offers. The command line and the flows are built on the same calls."""

from nos_dask.api.analysis import compare, fit
from nos_dask.api.audit import diff, verify
from nos_dask.api.files import convert, simulate
from nos_dask.results.record import load
from nos_dask.results.result import Result

__all__ = ["Result", "compare", "convert", "diff", "fit", "load", "simulate", "verify"]
