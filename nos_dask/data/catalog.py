"""data_catalog.yaml: named data sets. It is read as plain YAML, and runs no code."""

import os
import re
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field

from nos_dask import limits
from nos_dask.data.combinations import as_one
from nos_dask.errors import OptionError, suggest
from nos_dask.spec import Analysis, FormatName, Options, Simulation, parse

FILE_NAME = "data_catalog.yaml"
VERSION = 2
ROLE_KEYS = ("y", "d", "x", "z", "categorical", "cluster", "weights", "frequency", "by")
Secrets = Callable[[str], str]


class NeedsFlow(OptionError):
    """The entry names a Prefect secret."""


class Entry(Options):
    description: str = ""
    location: str | None = None
    format: FormatName | None = None
    storage_options: dict[str, Any] = Field(default_factory=dict, repr=False)
    simulate: dict[str, Any] | None = None
    columns: dict[str, Any] = Field(default_factory=dict)
    options: dict[str, Any] = Field(default_factory=dict)


def read_catalog(path: str | None = None) -> dict[str, Entry]:
    """The built-in entries, then those of `path`, $NOS_DASK_CATALOG or ./data_catalog.yaml."""
    entries = _read(Path(str(files("nos_dask") / FILE_NAME)))
    path = path or os.environ.get("NOS_DASK_CATALOG")
    if path or os.path.exists(FILE_NAME):
        entries |= _read(Path(path or FILE_NAME))
    return entries


def _read(path: Path) -> dict[str, Entry]:
    try:
        limits.require_at_most(path.stat().st_size, limits.CATALOG_BYTES, f"bytes in {path}")
        text = path.read_bytes()
        size = _expanded_size(yaml.compose(text, yaml.SafeLoader), {})
        limits.require_at_most(size, limits.CATALOG_BYTES, f"values in {path}")
        content = yaml.safe_load(text) or {}
    except (OSError, RecursionError, yaml.YAMLError) as failure:
        mark = getattr(failure, "problem_mark", None)  # YAML's own text would quote a secret's line
        cause = f"line {mark.line + 1}: {getattr(failure, 'problem', '')}" if mark else failure
        raise OptionError(f"cannot read the catalog {path}: {cause}") from None
    if not isinstance(content, dict) or not isinstance(content.get("datasets") or {}, dict):
        raise OptionError(f"{path} must map 'datasets' to named entries")
    for key in content.keys() - {"version", "datasets"}:
        raise OptionError(f"{path}: unknown key {key!r}; entries go under 'datasets'")
    if (version := content.get("version", 1)) not in range(1, VERSION + 1):
        raise OptionError(f"{path} has version {version!r}; this release reads up to {VERSION}")
    entries = {}
    for name, values in (content.get("datasets") or {}).items():
        try:
            entries[str(name)] = _entry(values, path.absolute().parent, version)
        except OptionError as failure:
            raise OptionError(f"{path}, entry {name!r}: {failure}") from None
    return entries


def _expanded_size(node: Any, known: dict[int, int]) -> int:
    """Values below `node` once aliases are expanded. A repeated key is an error."""
    if id(node) not in known:
        children = node.value if isinstance(node, yaml.CollectionNode) else []
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key in (key for key, _ in children if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    problem = f"the key {key.value!r} is repeated"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
            children = [child for pair in children for child in pair]
        known[id(node)] = 1 + sum(_expanded_size(child, known) for child in children)
    return known[id(node)]


def _from_version_1(options: dict[str, Any]) -> dict[str, Any]:
    """Several cluster columns meant their combined value."""
    cluster = options.get("cluster")
    return options | {"cluster": as_one(cluster)} if isinstance(cluster, list) else options


def _entry(values: Any, folder: Path, version: int) -> Entry:
    if not isinstance(values, dict):
        raise OptionError("it must be a mapping with a 'location'")
    if not isinstance(values.get("storage_options") or {}, dict):
        raise OptionError("'storage_options' must be a mapping")
    entry = parse(Entry, values)
    if version == 1:
        older = {"columns": entry.columns, "options": entry.options}
        entry = entry.model_copy(update={key: _from_version_1(own) for key, own in older.items()})
    if (entry.location is None) == (entry.simulate is None):
        raise OptionError("give either 'location' or 'simulate'")
    if entry.simulate is not None:
        parse(Simulation, entry.simulate)
    for key in entry.columns.keys() - ROLE_KEYS:
        raise OptionError(f"columns: unknown role {key!r}{suggest(key, ROLE_KEYS)}")
    # Roles that the entry leaves out may come with the run, so stand-ins complete the check.
    given = entry.columns | entry.options
    parse(Analysis, {"y": "y", "d": "d", "x": "x"} | given)
    if entry.location and "://" not in entry.location and entry.location[0] not in "$~":
        return entry.model_copy(update={"location": str(folder / entry.location)})
    return entry


def fill_in(value: Any, secrets: Secrets | None) -> Any:
    """Replace ${NAME} from the environment, and ${secret:name} from a Prefect Secret block."""

    def replacement(match: re.Match) -> str:
        if match[1] and secrets:
            return secrets(match[2])
        if match[1]:
            raise NeedsFlow(f"the Prefect secret {match[2]!r} is at hand only in a flow")
        if match[2] not in os.environ:
            raise OptionError(f"the catalog needs the environment variable {match[2]}")
        return os.environ[match[2]]

    if isinstance(value, dict):
        return {key: fill_in(inner, secrets) for key, inner in value.items()}
    return (
        re.sub(r"\$\{(secret:)?([\w-]+)\}", replacement, value) if isinstance(value, str) else value
    )
