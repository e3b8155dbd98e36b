"""Print nos_dask/__init__.pyi, from which editors learn the lazy exports and the options.

python .ci/stub.py > nos_dask/__init__.pyi
"""

import inspect
import json
import textwrap
from typing import Any, Literal, get_args, get_origin

import nos_dask as nos
from nos_dask.api.keywords import KEYWORDS


def spelled(kind):
    if kind is type(None):
        return "None"
    if get_origin(kind) is Literal:
        return f"Literal{json.dumps(get_args(kind))}"
    if get_origin(kind) is tuple:
        return "str | Iterable[str]"
    if get_origin(kind) is dict:
        return "dict[str, Any]"
    return " | ".join(map(spelled, get_args(kind))) or kind.__name__


def definitions(function):
    """What `fit` returns depends on whether y is one name or several."""
    results = get_args(inspect.signature(function).return_annotation)
    if not results:
        return definition(function, inspect.signature(function).return_annotation)
    kinds = ("str | None = ...", "Iterable[str]")
    return "\n".join(f"@overload\n{definition(function, *own)}" for own in zip(results, kinds))


def definition(function, result, y="str | None = ..."):
    signature = inspect.signature(function)
    lines = []
    for name, parameter in signature.parameters.items():
        kind = KEYWORDS[name].annotation if name in KEYWORDS else parameter.annotation
        if parameter.default is parameter.empty:
            lines += [f"{name}: {spelled(kind)},", "*,"]
        elif name == "y":
            lines.append(f"y: {y},")
        else:
            optional = "" if kind is Any or type(None) in get_args(kind) else " | None"
            lines.append(f"{name}: {spelled(kind)}{optional} = ...,")
    about = (
        textwrap.fill(line, 96, subsequent_indent="    ") for line in function.__doc__.split("\n")
    )
    parameters = textwrap.indent("\n".join(lines), "    ")
    docstring = textwrap.indent("\n".join(['"""' + next(about), *about, '"""']), "    ")
    return f"def {function.__name__}(\n{parameters}\n) -> {result.__name__}:\n{docstring}\n"


exports = {name: getattr(nos, name) for name in nos.__all__}
with_options = [own for own in exports.values() if "__signature__" in vars(own)]
imports = {(own.__module__, f"{n} as {n}") for n, own in exports.items() if own not in with_options}
returned = {inspect.signature(own).return_annotation for own in with_options}
returned = {kind for own in returned for kind in get_args(own) or [own]}
imports |= {(own.__module__, own.__name__) for own in returned if own.__name__ not in exports}
print("# Made from spec.py by: python .ci/stub.py > nos_dask/__init__.pyi\n")
print("from collections.abc import Iterable\nfrom typing import Any, Literal, overload\n")
print("\n".join(f"from {module} import {name}" for module, name in sorted(imports)))
print("\n__version__: str\n")
print("\n".join(map(definitions, with_options)), end="")
