"""Which column plays which role, checked against the schema before any row is read."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa

from nos_dask import limits
from nos_dask.data.combinations import parts_of
from nos_dask.data.derived import Derived, derive, refuse_ambiguous
from nos_dask.data.filters import Filter
from nos_dask.data.levels import Levels
from nos_dask.data.types import AS_TEXT, CATEGORY, FAULT, family, note
from nos_dask.errors import DataError, OptionError
from nos_dask.models import model_named
from nos_dask.spec import NO_OUTCOME, Analysis

CATEGORICAL_ADVICE = "mend the values, or name the column in `categorical` if they are labels"


@dataclass(frozen=True)
class Roles:
    y: str
    d: tuple[str, ...]
    z: tuple[str, ...]
    x: tuple[str, ...]
    categorical: tuple[str, ...]  # declared so, by the user or by the data's writer
    cluster_ways: tuple[tuple[str, ...], ...]  # for each dimension, the columns that it combines
    weights: str | None
    by: str | None
    binary_outcome: bool
    where: str | None
    filter: Filter | None = field(repr=False, compare=False)
    # The levels of text targets and controls in their declared order. Some may have no rows, and
    # a control's come from a few of its files, so others may hold more.
    levels: Levels = field(default_factory=dict, repr=False, compare=False)
    carried: tuple[str, ...] = ()  # opened as labels, and in no fit
    derived: dict[str, Derived] = field(default_factory=dict, repr=False, compare=False)
    outcomes: tuple[str, ...] = ()  # y, and those estimated beside it
    frequency: str | None = None
    along: str | None = None
    reference: str | None = None
    levelled: tuple[str, ...] = ()  # treatments and instruments whose values are levels
    # After the census: their levels with the reference first, and what each new name in d marks.
    arms: dict[str, list[Any]] = field(default_factory=dict, repr=False, compare=False)
    indicators: dict[str, tuple[str, Any]] = field(default_factory=dict, repr=False, compare=False)

    @property
    def targets(self) -> tuple[str, ...]:
        return self.y, *self.d, *self.z

    @property
    def labels(self) -> tuple[str, ...]:
        kinds = ["outcome"] + ["treatment"] * len(self.d) + ["instrument"] * len(self.z)
        return tuple(f"{kind} {name!r}" for kind, name in zip(kinds, self.targets))

    @property
    def cluster(self) -> tuple[str, ...]:
        return _columns_of(self.cluster_ways)

    @property
    def cluster_names(self) -> list[str]:
        return [":".join(way) for way in self.cluster_ways]

    @property
    def required(self) -> list[str]:
        """A row that lacks one of these is dropped."""
        weights = [self.weights] if self.weights else []
        targets = [name for name in (*self.outcomes, *self.targets) if name != NO_OUTCOME]
        return list(dict.fromkeys([*targets, *weights, *self.cluster]))

    @property
    def identifying(self) -> tuple[str, ...]:
        """Columns whose values only name things, so that no two may be confused."""
        parts = (name for own in self.derived.values() for name in own.labels)
        return *self.categorical, *self.cluster, *self.carried, *parts

    @property
    def amounts(self) -> set[str]:
        """Columns that can only be numbers."""
        found = {name for own in self.derived.values() for name in own.amounts}
        outcomes = () if self.binary_outcome else (self.y, *self.outcomes)
        return found | set(filter(None, (self.weights, self.frequency, *outcomes)))

    @property
    def words(self) -> dict[str, set[str]]:
        """The text that each column is compared with."""
        found: dict[str, set[str]] = {}
        for own in filter(None, (self.filter, *self.derived.values())):
            found |= {name: words | found.get(name, set()) for name, words in own.words.items()}
        return found

    def columns(self, controls: tuple[str, ...] | None = None) -> list[str]:
        """What a pass's batches hold, given the controls that it needs."""
        by = [name for name in (self.by, self.along, self.frequency) if name]
        filtered = self.filter.columns if self.filter else []
        x = (*self.x, *self.carried) if controls is None else controls
        return list(dict.fromkeys([*self.required, *by, *filtered, *x]))

    def stored(self, controls: tuple[str, ...] | None = None) -> list[str]:
        """What that pass reads."""
        return _sources(self.columns(controls), self.derived)

    def schema(self, stored: pa.Schema) -> pa.Schema:
        """Of `columns`, from that of `stored`."""
        return pa.schema(
            self.derived[name].field if name in self.derived else stored.field(name)
            for name in self.columns()
        )


def _sources(names: Iterable[str], derived: dict[str, Derived]) -> list[str]:
    found = (derived[name].columns if name in derived else [name] for name in names)
    return list(dict.fromkeys(name for own in found for name in own))


def _interactions(names: tuple[str, ...], derived: dict[str, Derived]) -> set[str]:
    """Those that join the only column of one of the others with further columns."""
    sources = {name: set(_sources([name], derived)) for name in names}
    single = [own for own in sources.values() if len(own) == 1]
    return {name for name, own in sources.items() if any(one < own for one in single)}


def _columns_of(ways: tuple[tuple[str, ...], ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for way in ways for name in way))


def _cluster_ways(given: tuple[str, ...], known: Counter[str]) -> tuple[tuple[str, ...], ...]:
    ways = tuple(parts_of(text, known) for text in given)
    for way in ways:
        for name in (name for name in way if way.count(name) > 1):
            raise OptionError(f"column {name!r} is given twice in cluster")
    if len(set(map(frozenset, ways))) < len(ways):
        raise OptionError(f"{given[0]!r} is given twice in cluster")
    return ways


def assign_roles(spec: Analysis, schema: pa.Schema) -> Roles:
    names, known = schema.names, Counter(schema.names)
    cluster_ways = _cluster_ways(spec.cluster, known)
    named = {
        "y": () if spec.y == NO_OUTCOME else spec.outcomes,
        "d": spec.d,
        "z": spec.z,
        "weights": (spec.weights,) if spec.weights else (),
        "frequency": (spec.frequency,) if spec.frequency else (),
        "cluster": _columns_of(cluster_ways),
        "by": (spec.by,) if spec.by else (),
        **spec.carried,
    }
    derived: dict[str, Derived] = {}

    def resolve(role: str, text: str) -> str:
        if text not in known:
            derived[text] = derive(role, text, known)
        return text

    def expand(role: str, patterns: tuple[str, ...], among: list[str]) -> list[str]:
        found: list[str] = []
        for text in patterns:
            if text in known or (role == "categorical" and text in among):
                found.append(text)
            elif matches := [name for name in among if fnmatchcase(name, text)]:
                if role == "x":
                    refuse_ambiguous(text, matches[0], known)
                found += matches
            else:
                found.append(resolve(role, text))
        return list(dict.fromkeys(found))

    given = [resolve(role, text) for role, texts in named.items() for text in texts]
    # With y = log(units), a pattern must not make `units` a control. But with the treatments
    # `treated` and `treated * age`, leaving out `age` would confound the second.
    interactions = _interactions((*spec.d, *spec.z), derived)
    taken = set(_sources((n for n in given if n not in interactions), derived)) - set(named["by"])
    controls = expand("x", spec.x, [name for name in names if name not in taken])
    # Group effects are confounded by the groups' own levels unless `by` is a control too.
    along = expand("along", (spec.along,), []) if spec.along else []
    x = list(dict.fromkeys([*controls, *named["by"], *along]))
    limits.require_at_most(len(x), limits.CONTROLS, "controls")
    _refuse_two_roles({**named, "x": tuple(x)}, several_treatments=len(spec.d) > 1)
    declared = {*expand("categorical", spec.categorical, x), *named["by"]}
    for name in sorted(declared - set(x)):
        raise OptionError(f"categorical: {name!r} is not one of the controls")
    for name in (name for name in _sources([*given, *x], derived) if known[name] > 1):
        raise DataError(f"the data have {known[name]} columns called {name!r}")
    model = model_named(spec.kind)
    one_with_reference = spec.reference is not None and len(spec.d) == 1
    return Roles(
        spec.outcomes[0],
        spec.d,
        spec.z,
        tuple(x),
        tuple(name for name in x if name in declared),
        cluster_ways,
        spec.weights,
        spec.by,
        model.binary_outcome,
        spec.where,
        Filter(spec.where, names) if spec.where else None,
        carried=sum(spec.carried.values(), ()),
        derived=derived,
        outcomes=spec.outcomes,
        frequency=spec.frequency,
        along=spec.along,
        reference=spec.reference,
        levelled=(*spec.d, *spec.z) if model.takes_arms else spec.d * one_with_reference,
    )


def _refuse_two_roles(roles: dict[str, tuple[str, ...]], several_treatments: bool) -> None:
    # Fixed effects may be clustered, and an exogenous treatment is its own instrument.
    allowed = [{"cluster", "x"}, {"by", "x"}, {"by", "cluster"}, {"weights", "x"}]
    allowed += [{"d", "z"}] * several_treatments
    seen: dict[str, list[str]] = {}
    for role, columns in roles.items():
        for name in columns:
            for other in seen.setdefault(name, []):
                if other == role:
                    raise OptionError(f"column {name!r} is given twice in {role}")
                if {role, other} not in allowed:
                    raise OptionError(f"column {name!r} has two roles: {other} and {role}")
            seen[name].append(role)


def check_types(roles: Roles, stored: pa.Schema, levels: Levels) -> Roles:
    """Refuse types that do not suit their roles, and complete what depends on types."""
    schema = roles.schema(stored)
    marked = {name for name in roles.x if note(schema.field(name), CATEGORY) is not None}
    declared = tuple(name for name in roles.x if name in marked or name in roles.categorical)
    roles = replace(roles, categorical=declared, levels=levels)
    for name in roles.stored():
        column = stored.field(name)
        if fault := note(column, FAULT):
            raise DataError(f"column {name!r} {fault}")
        stray = note(column, AS_TEXT)
        if stray and name not in roles.identifying:
            advice = f": {CATEGORICAL_ADVICE}" if name in roles.x else ""
            raise DataError(f"column {name!r} looks numeric, but {stray}{advice}")
    outcomes = {name: f"outcome {name!r}" for name in roles.outcomes}
    for name, label in (outcomes | dict(zip(roles.targets, roles.labels))).items():
        kind = None if name == NO_OUTCOME else family(schema.field(name).type)
        if kind == "time" or (kind == "text" and name in outcomes and not roles.binary_outcome):
            hint = "; for a two-level outcome use model 'logistic'" * (kind == "text")
            raise DataError(f"{label} must be numeric, but holds {kind} values{hint}")
    if roles.weights and family(schema.field(roles.weights).type) != "number":
        raise DataError(f"weights {roles.weights!r} must be numeric")
    if roles.along and (
        roles.along in declared or family(schema.field(roles.along).type) != "number"
    ):
        raise DataError(f"along {roles.along!r} must be numeric: for a category, use `by`")
    texts = [name for name in roles.d if family(schema.field(name).type) == "text"]
    roles = replace(roles, levelled=tuple(dict.fromkeys([*texts, *roles.levelled])))
    row_filter = Filter(roles.where, stored.names, stored) if roles.where else None
    derived = {name: own.typed(stored) for name, own in roles.derived.items()}
    return replace(roles, filter=row_filter, derived=derived)
