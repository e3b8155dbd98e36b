"""The keywords behind `**options`, spelled out for help(), notebooks and editors."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from nos_dask.spec import Access, Analysis, Execution, shown_default

Function = TypeVar("Function", bound=Callable[..., Any])
KEYWORDS = Analysis.model_fields | Execution.model_fields | Access.model_fields


def spelled_out(function: Function) -> Function:
    """Put every option in the signature and the docstring. None leaves one to its default."""
    signature = inspect.signature(function)
    own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
    more = [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=None) for n in KEYWORDS]
    function.__signature__ = signature.replace(parameters=own + more)  # type: ignore[attr-defined]
    lines = (f"{name}: {f.description}{shown_default(f)}" for name, f in KEYWORDS.items())
    function.__doc__ = "\n".join([inspect.cleandoc(function.__doc__ or ""), "", *lines])
    return function
