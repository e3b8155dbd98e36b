"""Every decision that follows from the options and the census. It is made once, and recorded."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from nos_dask.data.roles import Roles
from nos_dask.data.storage import digest
from nos_dask.errors import OptionError
from nos_dask.learners.base import Learner
from nos_dask.learners.choice import choose_learners
from nos_dask.models import model_named
from nos_dask.models.base import Model
from nos_dask.pipeline.census import Census
from nos_dask.spec import METHODS, SMALLEST_PILOT, Analysis, Method
from nos_dask.stats.importance import contrast_matrix

FEWEST_ROWS = 40
DEFAULT_R = 10_000
SMALL_TABLE = 50_000  # up to here, fitting on every row costs about what a pilot would
PILOT_SHARE_OF_MEMORY = 1 / 16
GROWTH = 3
_RESERVE = 300  # times the root of the rows, so that the refit's error stays a share of the table's
_ROWS_SQUARED_A_CONTROL = 33  # times the rows: a wide table's reserve may take more memory for this
_MOST_SHARE_OF_MEMORY = 1 / 4
# The pilot is sized for the top of r's step, so that a nearby r reuses the pilot and the fits.
_R_STEPS = (20_000, 200_000)


def check_options(analysis: Analysis) -> None:
    """Faults that show without looking at the data."""
    model_named(analysis.kind).check_options(analysis)
    choose_learners(analysis.learner)
    if not _may_be_about_levels(analysis):
        contrast_matrix(analysis.optimality, analysis.d)


def _may_be_about_levels(analysis: Analysis) -> bool:
    """Only the census knows a treatment's levels, so such a criterion is checked after it."""
    criterion = analysis.optimality
    if isinstance(criterion, list | tuple) and len(criterion) > len(analysis.d):
        return len(analysis.d) == 1 or analysis.reference is not None
    return any(f"{name}[" in str(criterion) for name in analysis.d)


class PilotRequest(NamedTuple):
    """The rows that the first read keeps: the training rows, and a reserve to grow into."""

    seed: int
    size: int

    @classmethod
    def of(cls, analysis: Analysis, rows: int, columns: int, spare_seed: int) -> Self:
        _check_sizes(analysis, rows, "rows")
        budget = int(analysis.memory * 2**20 / (4 * columns))
        if analysis.r0 and analysis.r0 > budget:
            raise OptionError(
                f"r0 = {analysis.r0:,} rows do not fit memory = {analysis.memory:g} MB"
            )
        if _method(analysis, rows).has_pilot:
            wanted = max(SMALL_TABLE, GROWTH * _first_pilot(analysis, rows))
            size = analysis.r0 or min(wanted, int(budget * PILOT_SHARE_OF_MEMORY))
            if _refits(analysis):
                size = max(analysis.r0 or 0, _reserve(analysis, rows, columns, budget))
        else:
            size = min(rows, budget)
        return cls(spare_seed if analysis.seed is None else analysis.seed, size)


class Gathered(Protocol):
    """What the first read found."""

    census: Census

    @property
    def usable(self) -> int: ...
    def request_of(self, analysis: Analysis) -> PilotRequest: ...


@dataclass(frozen=True)
class Learning:
    """What the nuisances depend on, besides the table."""

    outcome: str
    request: PilotRequest
    learners: dict[str, Learner]
    folds: int
    repeats: int
    allowance: bool  # whether their error is to be measured
    has_pilot: bool  # else they are cross-fitted on every row that fits in memory
    refit: bool  # whether rows beyond the pilot improve them
    absorbs: bool  # whether categories are absorbed exactly
    rows: int
    most_rows: int  # the pilot grows to this if it proves too weak
    horizon: int = 0  # the number of rows whose precision the pilot must support
    target_se: float | None = None
    record_format: int | None = None  # in a replay, of the record whose rules apply

    @property
    def is_guarded(self) -> bool:
        """Format 1 was written before the guards for wild values, few clusters and estimators."""
        return self.record_format != 1

    @property
    def key(self) -> Any:
        return vars(self) | {"learners": {role: own.key for role, own in self.learners.items()}}

    def learners_of(self, roles: Roles) -> list[Learner]:
        """One for each target."""
        return [self.learners[role] for role in "y" + "d" * len(roles.d) + "z" * len(roles.z)]

    def grown(self, rows: int, factor: float = 0) -> int:
        """The next pilot size. Each step is a new fit, so a last small step is never left."""
        wanted = rows * max(GROWTH, factor)
        return self.most_rows if 2 * wanted > self.most_rows else int(wanted)


@dataclass(frozen=True)
class Sampling:
    """What the second read and the solution depend on, besides the nuisances."""

    method: Method
    is_default: bool  # whether the method was chosen for the user
    beside: bool  # whether an optimal subsample is drawn beside the estimate from every row
    r: int | None  # None if no rows are drawn, or `target_se` decides
    target_se: float | None
    poisson: bool
    contrast: list[list[float]] | None  # None for the L criterion
    include_pilot: bool
    allowance: bool  # whether the variance has one

    @property
    def scheme(self) -> Method:
        """The method by which rows are drawn."""
        return METHODS["optimal"] if self.beside else self.method


class Plan:
    def __init__(self, analysis: Analysis, learning: Learning, sampling: Sampling) -> None:
        self.analysis, self.learning, self.sampling = analysis, learning, sampling
        self.model: Model = model_named(analysis.kind)
        self.seed = learning.request.seed
        self.key = digest(learning.key, vars(sampling))

    @classmethod
    def of(cls, analysis: Analysis, pilot: Gathered) -> Self:
        request, usable = pilot.request_of(analysis), pilot.usable
        method, gathered = _method(analysis, usable), min(request.size, usable)
        sizes = _training_sizes(analysis, method, usable, gathered)
        # Asked for by name, and trained on every row, full is classical DML with its own variance.
        is_default = analysis.method == "auto"
        named_full = not is_default and not method.has_pilot
        classical = named_full and gathered == usable
        allowance = (analysis.variance or ("paper" if classical else "total")) == "total"
        refit = _refits(analysis)
        learning = Learning(
            analysis.outcome,
            request,
            choose_learners(analysis.learner),
            analysis.folds,
            analysis.repeats,
            allowance or sizes["most_rows"] > sizes["rows"],
            method.has_pilot,
            refit=refit,
            absorbs=refit or not (analysis.variance == "paper" or analysis.record_format == 1),
            **sizes,
            record_format=analysis.record_format,
        )
        model_named(analysis.kind).check_effects(analysis, pilot.census.roles.d)
        contrast = contrast_matrix(analysis.optimality, pilot.census.roles.d)
        beside = is_default and method.has_pilot and not method.draws
        fixed_r = (method.draws or beside) and not analysis.target_se
        sampling = Sampling(
            method,
            is_default,
            beside,
            analysis.r or min(DEFAULT_R, usable) if fixed_r else None,
            analysis.target_se,
            analysis.sampling == "poisson",
            None if contrast is None else contrast.tolist(),
            analysis.include_pilot,
            allowance,
        )
        return cls(analysis.model_copy(update={"seed": request.seed}), learning, sampling)

    def describe(self) -> dict[str, Any]:
        """For the record."""
        learning, sampling = self.learning, self.sampling
        return {
            "model": self.model.name,
            "method": sampling.method.name,
            "variance": "total" if sampling.allowance else "paper",
            "refit": learning.refit,
            "absorbs": learning.absorbs,
            "rows_gathered": learning.request.size,
            "first_training_rows": learning.rows,
            "most_training_rows": learning.most_rows,
            "folds": learning.folds,
            "repeats": learning.repeats,
            "r": sampling.r,
        }


def _method(analysis: Analysis, rows: int) -> Method:
    if analysis.method != "auto":
        return METHODS[analysis.method]
    needs_pilot = rows > SMALL_TABLE or analysis.r0 or analysis.target_se
    if analysis.record_format == 1:  # whose default was to draw, and which wrote out every default
        return METHODS["optimal" if needs_pilot or analysis.shapes_the_draw else "full"]
    return METHODS["optimal" if analysis.asks_for_a_sample else "scan" if needs_pilot else "full"]


def _refits(analysis: Analysis) -> bool:
    if analysis.record_format == 1 or analysis.refit is not None:
        return bool(analysis.refit) and analysis.record_format != 1
    named_full = analysis.method != "auto" and not METHODS[analysis.method].has_pilot
    return not (analysis.variance == "paper" or named_full)


def _reserve(analysis: Analysis, rows: int, columns: int, budget: int) -> int:
    wanted = _RESERVE * np.sqrt(rows * model_named(analysis.kind).pilot_factor)
    needed = min(np.sqrt(_ROWS_SQUARED_A_CONTROL * columns * rows), budget * _MOST_SHARE_OF_MEMORY)
    # A little more than the reserve is taken whole, which spares a read if there are categories.
    return int(
        min(rows if rows <= 1.5 * wanted else wanted, max(budget * PILOT_SHARE_OF_MEMORY, needed))
    )


def _horizon(analysis: Analysis, rows: int) -> int:
    if _refits(analysis) or not _method(analysis, rows).draws or analysis.target_se:
        return rows
    return min(rows, next((top for top in _R_STEPS if (analysis.r or DEFAULT_R) <= top), rows))


def _first_pilot(analysis: Analysis, rows: int) -> int:
    # The bias falls like 1/r0 at best, and the standard error like 1/sqrt(rows used).
    start = max(10_000, int(40 * np.sqrt(_horizon(analysis, rows))))
    return model_named(analysis.kind).pilot_factor * start


def _check_sizes(analysis: Analysis, rows: int, what: str) -> None:
    if rows < FEWEST_ROWS:
        raise OptionError(f"{rows} {what} are too few: it takes at least {FEWEST_ROWS}")
    if analysis.r0 and analysis.r0 > rows - FEWEST_ROWS:
        raise OptionError(f"r0 = {analysis.r0:,} leaves too little of the {rows:,} {what}")
    if analysis.r and analysis.r > rows:
        raise OptionError(f"r = {analysis.r:,} exceeds the {rows:,} {what}: use method 'scan'")


def _training_sizes(
    analysis: Analysis, method: Method, usable: int, gathered: int
) -> dict[str, Any]:
    _check_sizes(analysis, usable, "usable rows")
    if gathered < min(usable, SMALLEST_PILOT):
        raise OptionError(f"memory = {analysis.memory:g} MB holds only {gathered} training rows")
    if analysis.r0 or not method.has_pilot:
        return dict.fromkeys(("rows", "most_rows"), analysis.r0 or gathered)
    most = min(gathered, usable // 2)
    first = min(most, max(SMALLEST_PILOT, min(_first_pilot(analysis, usable), usable // 4)))
    if _refits(analysis):  # the pilot need not grow
        return {"rows": first, "most_rows": first}
    horizon = _horizon(analysis, usable)
    return {"rows": first, "most_rows": most, "horizon": horizon, "target_se": analysis.target_se}
