"""The options, declared once for Python, the command line, the catalog and deployments."""

import json
from collections.abc import Mapping
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Literal,
    NamedTuple,
    Self,
    TypeVar,
    get_args,
    get_origin,
)

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    model_validator,
)
from pydantic.fields import FieldInfo

from nos_dask import limits, registry
from nos_dask.errors import NosError, OptionError, suggest


class Method(NamedTuple):
    name: str
    has_pilot: bool = True  # else the nuisances are cross-fitted on the table itself
    draws: bool = False  # else every row is used
    optimises: bool = False  # else rows have equal chances


METHODS = {
    method.name: method
    for method in (
        Method("optimal", draws=True, optimises=True),
        Method("uniform", draws=True),
        Method("scan"),
        Method("full", has_pilot=False),
    )
}
if TYPE_CHECKING:
    ModelName = str
    EstimandName = str
    MethodName = str
    FormatName = str
else:
    ModelName, MethodName = Literal[tuple(registry.MODELS)], Literal[("auto", *METHODS)]
    FormatName = Literal[tuple(registry.SOURCES)]
    EstimandName = Literal[("partial", *registry.ESTIMANDS)]
ROLE_OPTIONS = {"y", "d", "x", "z", "categorical", "where", "cluster", "weights", "by"}
ROLE_OPTIONS |= {"frequency", "reference", "along"}
TABLE_FORMATS = ("text", "markdown", "html", "csv", "latex")
SMALLEST_PILOT = 100
NO_OUTCOME = "(no outcome)"  # as y, it names no stored column: whoever reads the rows adds it


def _as_names(value: Any) -> Any:
    return () if value is None else (value,) if isinstance(value, str | int) else value


def _alone_if_one(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return value[0] if isinstance(value, list | tuple) and len(value) == 1 else value


def _from_json(value: Any) -> Any:
    """Structured values arrive as JSON text from the command line."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        return json.loads(value)
    return value.tolist() if hasattr(value, "tolist") else value


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
OneOrMore = Annotated[str | tuple[str, ...], BeforeValidator(_alone_if_one)]
Level = Annotated[str | None, BeforeValidator(lambda value: None if value is None else str(value))]
Structured = Annotated[Any, BeforeValidator(_from_json)]


class Options(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


class Data(Options):
    data: str = Field(
        description="A catalog name, or a path or URL of Parquet, Zarr, CSV, Feather or Stata."
    )


class Analysis(Options):
    """What to estimate."""

    y: OneOrMore = Field(
        min_length=1,
        description="Outcome: a column, or an expression such as log(units). Several share the "
        "same reads.",
    )
    d: Names = Field(min_length=1, description="Treatments: columns or expressions.")
    x: Names = Field(
        description="Controls: columns, patterns, expressions or a:b. '*' is all the rest, "
        "and [] is none."
    )
    z: Names = Field(
        default=(), description="Instruments: columns or expressions; they imply model pliv."
    )
    categorical: Names = Field(
        default=(), description="Controls to treat as categories, whatever type."
    )
    where: str | None = Field(
        default=None, description="Row filter, such as: year >= 2020 and a == 'b'."
    )
    cluster: Names = Field(
        default=(),
        description="Cluster column, or two for two-way clusters; a:b is a combined value.",
    )
    weights: str | None = Field(default=None, description="Row weights: a column or an expression.")
    frequency: str | None = Field(
        default=None, description="Column that says how many identical rows each row stands for."
    )
    by: str | None = Field(
        default=None, description="Column whose groups each get their own effect."
    )
    estimand: EstimandName = Field(
        default="partial",
        description="partial is the model's coefficient. ate is the average effect, att that on "
        "the treated, and late that on an instrument's compliers.",
    )
    reference: Level = Field(
        default=None, description="The treatment's level that the others are compared with."
    )
    along: str | None = Field(
        default=None, description="Numeric control along which the effect may vary, as a curve."
    )
    model: ModelName | None = Field(
        default=None, description="plm, or pliv when z is given, unless set."
    )
    method: MethodName = Field(
        default="auto",
        description="auto uses every row, with an optimal subsample beside it on a large table; "
        "r, criterion, sampling or include_pilot make it optimal.",
    )
    criterion: Structured = Field(
        default=None,
        description="A (unless set), L, a treatment's name, or contrast weights such as [1, -1].",
    )
    sampling: Literal["replacement", "poisson"] | None = Field(
        default=None, description="How step two draws its rows; with replacement unless set."
    )
    learner: Structured = Field(
        default="auto",
        description="auto, lasso, gbm or rf; JSON gives settings, or one for each role.",
    )
    refit: bool | None = Field(
        default=None,
        description="Let rows beyond the pilot improve the nuisances. On unless variance is paper "
        "or method full is named.",
    )
    r0: int | None = Field(
        default=None, ge=SMALLEST_PILOT, description="Pilot rows; chosen if omitted."
    )
    r: int | None = Field(
        default=None, ge=10, le=limits.DRAWS, description="Step-two draws (10,000)."
    )
    target_se: float | None = Field(
        default=None, gt=0, description="Largest standard error to accept."
    )
    variance: Literal["total", "paper"] | None = Field(
        default=None,
        description="total allows for the nuisances' error, and is the default unless method full "
        "is named; paper leaves that out.",
    )
    include_pilot: bool = Field(default=False, description="Let step two draw pilot rows too.")
    folds: int = Field(default=2, ge=2, le=20, description="Cross-fitting folds.")
    repeats: int = Field(default=1, ge=1, le=100, description="Repeated splits, for method full.")
    memory: float = Field(
        default=2048, gt=0, description="Megabytes of training rows to hold at most."
    )
    seed: int | None = Field(default=None, ge=0, description="Seed; drawn and recorded if omitted.")

    _record_format: int | None = PrivateAttr(default=None)
    _place: int = PrivateAttr(default=0)

    @property
    def outcomes(self) -> tuple[str, ...]:
        return _as_names(self.y)

    @property
    def outcome(self) -> str:
        """The one to estimate. The others only have a say in which rows are complete."""
        return self.outcomes[self._place]

    def for_each_outcome(self) -> list[Self]:
        copies = [self.model_copy() for _ in self.outcomes]
        for place, copy in enumerate(copies):
            copy._place = place
        return copies

    @property
    def record_format(self) -> int | None:
        """In a replay, the format of the record, whose release's rules then apply."""
        return self._record_format

    def replaying(self, record_format: int) -> Self:
        copy = self.model_copy()
        copy._record_format = record_format
        return copy

    @property
    def carried(self) -> dict[str, tuple[str, ...]]:
        """Further columns by role, which are opened as labels and enter no fit."""
        return {}

    @property
    def kind(self) -> str:
        if self.estimand != "partial":
            return self.estimand
        return self.model or ("pliv" if self.z else "plm")

    @property
    def optimality(self) -> Any:
        return "A" if self.criterion is None else self.criterion

    @property
    def asks_for_a_sample(self) -> bool:
        return bool(self.shapes_the_draw or self.criterion or self.sampling)

    @property
    def shapes_the_draw(self) -> list[str]:
        """The options in use that only make sense when step two draws rows."""
        given = {
            "r": self.r is not None,
            "criterion": self.optimality != "A",
            "sampling": self.sampling == "poisson",
            "include_pilot": self.include_pilot,
        }
        return [name for name, used in given.items() if used]

    @model_validator(mode="after")
    def _agree(self) -> Self:
        limits.require_at_most(len(self.outcomes), limits.OUTCOMES, "outcomes")
        limits.require_at_most(len(self.d), limits.TREATMENTS, "treatments")
        limits.require_at_most(len(self.z), limits.INSTRUMENTS, "instruments")
        if len(self.cluster) > 2:
            raise OptionError(
                f"cluster takes one column, or two for two-way clusters, not {len(self.cluster)}: "
                f"for their combined value write a:b, as in {':'.join(self.cluster)!r}"
            )
        if self.model and self.estimand != "partial":
            raise OptionError(
                f"estimand {self.estimand!r} has a model of its own, so leave `model` out: the "
                "effect on a binary outcome is then a difference in its probability"
            )
        name, method = self.method, METHODS.get(self.method, METHODS["optimal"])
        if not method.draws and self.shapes_the_draw:
            option = self.shapes_the_draw[0]
            raise OptionError(f"method {name!r} uses every row, so {option} does not apply")
        if not method.has_pilot and (self.r0 or self.target_se):
            raise OptionError(f"method {name!r} has no pilot, so r0 and target_se do not apply")
        if not method.optimises and self.optimality != "A":
            raise OptionError(f"method {name!r} gives rows equal chances, so it has no criterion")
        if self.repeats > 1 and method.has_pilot:
            raise OptionError("repeats applies to method 'full' alone")
        if self.target_se and self.r:
            raise OptionError("give r or target_se, not both: target_se chooses r")
        if self.r and self.r < 5 * max(len(self.d), len(self.z)):
            raise OptionError(f"r = {self.r} is too small: take at least 5 draws a coefficient")
        return self


class Execution(Options):
    """Where to run, and where to keep what the run makes. None of it changes the estimate."""

    scheduler: str | None = Field(default=None, description="Address of a Dask scheduler.")
    threads: int | None = Field(
        default=None, ge=1, description="Local threads; every core if omitted."
    )
    timeout: float = Field(
        default=30, gt=0, description="Seconds to wait for a scheduler or a worker."
    )
    catalog: str | None = Field(
        default=None, description="Catalog file; ./data_catalog.yaml if omitted."
    )


class Access(Options):
    """How Python opens a path or URL. Elsewhere a catalog entry says it."""

    storage_options: dict[str, Any] | None = Field(
        default=None, repr=False, description="Passed to fsspec."
    )
    format: FormatName | None = Field(
        default=None, description="The files' format, where their names do not tell."
    )


class Outputs(Options):
    """What a run from the command line or a deployment leaves behind."""

    out: str | None = Field(
        default=None, description="Folder for the run record; a new one under runs/."
    )
    store_probabilities: bool = Field(
        default=False, description="Also store the probabilities, as Zarr."
    )


class Variations(Options):
    """What `compare` varies."""

    learners: Names = Field(
        default=(), description="Learners to compare; auto, lasso and gbm if none vary."
    )
    criteria: Names = Field(default=(), description="Criteria to compare; uniform counts as one.")
    seeds: Names = Field(default=(), description="Seeds to compare.")
    out: str | None = Field(
        default=None, description="Folder for the table and plot; new under runs/."
    )


class Conversion(Options):
    data: str = Field(description="Path or URL of the table to copy.")
    out: str = Field(description="New folder or URL to write.")
    format: Literal["parquet", "zarr"] | None = Field(
        default=None,
        description="zarr if the folder's name ends in .zarr, else parquet, unless set.",
    )
    categorical: Names = Field(
        default=(), description="Columns to keep as text, though they look numeric."
    )


class Caching(Options):
    """The stage cache of a flow."""

    cache: str | None = Field(default=None, description="Folder or URL of the stage cache.")
    refresh: bool = Field(default=False, description="Recompute every stage.")


class Simulation(Options):
    """A simulated table."""

    design: str = Field(
        default="plm-b", description="Name of a design, such as plm-b or logistic-a."
    )
    n: int = Field(default=1_000_000, ge=100, description="Rows.")
    q: int = Field(default=200, ge=10, le=limits.CONTROLS, description="Controls.")
    seed: int = Field(default=0, ge=0, description="Seed of the data.")


class Study(Options):
    """Monte Carlo studies. Those named together share their data and fits."""

    name: Names = Field(
        min_length=1,
        description="table-1, table-3, table-s1 to -s10, allocation, defaults, small, scan.",
    )
    replications: int = Field(
        default=200, ge=2, le=100_000, description="Replications of each design."
    )
    learners: Names = Field(
        default=("oracle", "linear", "lasso", "gbm", "rf"),
        description="Baselines and learners to run.",
    )
    designs: Names = Field(default=(), description="Run only these of the study's designs.")
    n: int | None = Field(default=None, ge=2_000, description="Rows, instead of the study's own.")
    q: int | None = Field(
        default=None, ge=10, le=limits.CONTROLS, description="Controls, likewise."
    )
    seed: int = Field(default=0, ge=0, description="Seed of the first replication.")
    out: str = Field(default="studies", description="Folder to fill, or to resume.")


def takes_several(field: FieldInfo) -> bool:
    return any(
        get_origin(kind) is tuple for kind in (field.annotation, *get_args(field.annotation))
    )


def shown_default(field: FieldInfo) -> str:
    """A sentence for help texts."""
    if field.is_required() or field.default in (None, ()) or field.default is False:
        return ""
    shown = ", ".join(field.default) if isinstance(field.default, tuple) else field.default
    return f" Default: {shown}."


AnyOptions = TypeVar("AnyOptions", bound=Options)


def parse(kind: type[AnyOptions], values: Mapping[str, Any]) -> AnyOptions:
    """Check `values`; None stands for the default. The first fault becomes one line."""
    for name in values:
        if name not in kind.model_fields:
            raise OptionError(f"unknown option {name!r}{suggest(str(name), kind.model_fields)}")
    try:
        return kind(**{name: value for name, value in values.items() if value is not None})
    except ValidationError as failure:
        first = failure.errors()[0]
        cause = first.get("ctx", {}).get("error")
        if isinstance(cause, NosError):
            raise cause from None
        name = str(first["loc"][0])
        if first["type"] in ("missing", "too_short"):
            about = kind.model_fields[name].description
            raise OptionError(f"option {name!r} is required. {about}") from None
        raise OptionError(f"option {name!r}: {first['msg']} (got {first['input']!r})") from None


def take(kind: type[AnyOptions], values: dict[str, Any]) -> AnyOptions:
    """Remove from `values` the options that belong to `kind`, and check them."""
    return parse(kind, {name: values.pop(name) for name in kind.model_fields if name in values})
