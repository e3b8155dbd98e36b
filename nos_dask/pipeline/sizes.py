"""How the method and the sizes follow from the options and the table."""

from dataclasses import dataclass

import numpy as np

from nos_dask.errors import OptionError
from nos_dask.learners.choice import Learner, choose_learners
from nos_dask.spec import SMALLEST_PILOT, Analysis, Method

FEWEST_ROWS = 40
DEFAULT_R = 10_000
SMALL_TABLE = 50_000  # up to here, fitting on every row costs about what a pilot would
PILOT_SHARE_OF_MEMORY = 1 / 16
GROWTH = 3
# The pilot is sized for the top of r's step, so that a nearby r reuses the pilot and the fits.
_R_STEPS = (20_000, 200_000)


@dataclass(frozen=True)
class Training:
    """What the fits depend on, besides the pilot, the learners and the seed."""

    full: bool
    rows: int
    most_rows: int  # the pilot grows to this if it proves too weak
    horizon: int  # the number of rows whose precision the pilot must support
    target_se: float | None = None

    def grown(self, rows: int, factor: float = 0) -> int:
        """The next pilot size. Each step is a new fit, so a last small step is never left."""
        wanted = rows * max(GROWTH, factor)
        return self.most_rows if 2 * wanted > self.most_rows else int(wanted)


@dataclass(frozen=True)
class Learning:
    """The options that the fits depend on."""

    training: Training
    learners: dict[str, Learner]
    folds: int
    repeats: int
    seed: int
    allowance: bool


def resolve_method(spec: Analysis, rows: int) -> Method:
    if spec.method:
        return spec.method
    asks_for_a_sample = spec.shapes_the_draw or spec.r0 or spec.target_se
    return "full" if rows <= SMALL_TABLE and not asks_for_a_sample else "optimal"


def _rows_within(megabytes: float, columns: int) -> int:
    return int(megabytes * 2**20 / (4 * columns))


def _horizon(spec: Analysis, rows: int) -> int:
    if spec.method == "scan" or spec.target_se:
        return rows
    return min(rows, next((top for top in _R_STEPS if (spec.r or DEFAULT_R) <= top), rows))


def _first_pilot(spec: Analysis, rows: int) -> int:
    # The bias falls like 1/r0 at best, and the standard error like 1/sqrt(rows used).
    start = max(10_000, int(40 * np.sqrt(_horizon(spec, rows))))
    return 3 * start if spec.kind == "logistic" else start  # a binary outcome tells less a row


def rows_to_gather(spec: Analysis, rows: int, columns: int) -> int:
    """How many rows the first read keeps: the training rows, and a reserve to grow into."""
    check_sizes(spec, rows)
    budget = _rows_within(spec.memory, columns)
    if spec.r0 and spec.r0 > budget:
        raise OptionError(f"r0 = {spec.r0:,} rows do not fit memory = {spec.memory:g} MB")
    if spec.r0:
        return spec.r0
    if resolve_method(spec, rows) == "full":
        return min(rows, budget)
    wanted = max(SMALL_TABLE, GROWTH * _first_pilot(spec, rows))
    return min(wanted, _rows_within(spec.memory * PILOT_SHARE_OF_MEMORY, columns))


def check_sizes(spec: Analysis, rows: int, what: str = "rows") -> None:
    if rows < FEWEST_ROWS:
        raise OptionError(f"{rows} {what} are too few: it takes at least {FEWEST_ROWS}")
    if spec.r0 and spec.r0 > rows - FEWEST_ROWS:
        raise OptionError(f"r0 = {spec.r0:,} leaves too little of the {rows:,} {what}")
    if spec.r and spec.r > rows:
        raise OptionError(f"r = {spec.r:,} exceeds the {rows:,} {what}: use method 'scan'")


def plan_learning(spec: Analysis, seed: int, usable: int, gathered: int) -> Learning:
    training = _plan_training(spec, usable, gathered)
    # Asked for by name, and trained on every row, full is classical DML with its usual variance.
    classical = spec.method == "full" and training.rows == usable
    variance = spec.variance or ("paper" if classical else "total")
    allowance = variance == "total" or training.most_rows > training.rows
    return Learning(
        training, choose_learners(spec.learner), spec.folds, spec.repeats, seed, allowance
    )


def _plan_training(spec: Analysis, usable: int, gathered: int) -> Training:
    check_sizes(spec, usable, "usable rows")
    if gathered < min(usable, SMALLEST_PILOT):
        raise OptionError(f"memory = {spec.memory:g} MB holds only {gathered} training rows")
    if resolve_method(spec, usable) == "full":
        return Training(True, gathered, gathered, 0)
    if spec.r0:
        return Training(False, spec.r0, spec.r0, 0)
    most = min(gathered, usable // 2)
    first = min(most, max(SMALLEST_PILOT, min(_first_pilot(spec, usable), usable // 4)))
    return Training(False, first, most, _horizon(spec, usable), spec.target_se)


def default_r(usable: int) -> int:
    return min(DEFAULT_R, usable)
