"""What a model owns: its nuisances, its score, the form of its bias, and its extra inference."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from nos_dask.errors import OptionError
from nos_dask.spec import Analysis
from nos_dask.stats.estimate import Evidence
from nos_dask.stats.overlap import Overlap
from nos_dask.stats.quality import FitSums
from nos_dask.stats.residuals import Residuals
from nos_dask.stats.solver import solve_rows

if TYPE_CHECKING:  # the learners are slow to import, and opening a record needs none
    from nos_dask.learners.predictors import Predictor
    from nos_dask.learners.refit.refitter import Refit, Refitter
    from nos_dask.learners.teacher import Teacher


class Learned(NamedTuple):
    """A predictor for each target: y, then each d, then each z. A model may add more."""

    predictors: Sequence["Predictor"]
    # A rough theta. The first predictor is then g, and the outcome's nuisance is g + theta'm.
    carried: np.ndarray = np.zeros(0)


class Diagnosis(NamedTuple):
    facts: dict[str, Any]
    warnings: list[str]


class Section(NamedTuple):
    """A part of a summary."""

    title: str
    table: pd.DataFrame | None = None
    lines: Sequence[str] = ()


class Estimated(Protocol):
    """A result, as a model's extra inference sees it."""

    evidence: Evidence
    facts: Any

    @property
    def coef(self) -> pd.Series: ...
    @property
    def se(self) -> pd.Series: ...
    @property
    def dof(self) -> pd.Series | None: ...
    def confint(self, level: float) -> pd.DataFrame: ...


@dataclass(frozen=True)
class Model(ABC):
    """A score psi = e(theta) w. The defaults suit an e that is linear in theta."""

    name: str

    title: ClassVar[str]
    meaning: ClassVar[str]  # what an effect is, in words
    rows: ClassVar[type[Residuals]] = Residuals  # gives w and e(theta)
    stored: ClassVar[dict[str, str]] = {}  # a record's key for each further field of `rows`
    w_is_slope: ClassVar[bool] = False  # whether w is -de/dtheta, which halves the sums to keep
    binary_outcome: ClassVar[bool] = False
    takes_arms: ClassVar[bool] = False  # whether d and z are levels, whatever their type
    has_lift: ClassVar[bool] = False
    absorbs_exactly: ClassVar[bool] = False  # whether levels' effects can come from every row
    pilot_factor: ClassVar[int] = 1  # how many rows tell as much as one of a numeric outcome
    slowness: ClassVar[float] = 0.0  # of the bias's fall; see allowance.shift_multiple

    def check_options(self, spec: Analysis) -> None:
        if spec.z:
            raise OptionError(f"model {self.name!r} takes no instruments, but z is given")

    def check_effects(self, spec: Analysis, effects: Sequence[str]) -> None:
        """The same, once a treatment's levels are known."""
        if spec.along and max(len(effects), len(spec.z)) > 1:
            raise OptionError(
                "along takes one treatment and at most one instrument, or else arms with "
                "estimand 'ate' or 'att'"
            )

    def adapted(self, targets: np.ndarray, weight: np.ndarray, table_rows: int) -> Self:
        """With the constants that its score takes from a sample of the table."""
        return self

    def nuisance_names(self, targets: Sequence[str]) -> list[str]:
        return list(targets)

    @abstractmethod
    def learn(self, teacher: "Teacher", targets: np.ndarray, p: int) -> Learned:
        """Fit the nuisances on one training set. `p` of the targets are treatments."""

    @abstractmethod
    def refit(self, refitter: "Refitter", targets: np.ndarray, p: int) -> "Refit":
        """Fit the same nuisances by least squares, on many more rows."""

    @abstractmethod
    def residuals(self, targets: np.ndarray, fitted: np.ndarray, p: int) -> Residuals:
        """What the predictions `fitted` leave."""

    def pilot_estimate(self, rows: Residuals) -> np.ndarray:
        return solve_rows(rows, np.zeros(len(rows.v)))

    def centred_among(self, targets: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, Any]:
        """What each nuisance leaves that should average zero, and among which rows."""
        return targets - fitted, True

    def fit_sums(
        self, rows: Residuals, targets: np.ndarray, means: np.ndarray, theta: np.ndarray | None
    ) -> FitSums:
        return FitSums.of(rows.left_of_targets, targets, means, rows.row_weight)

    def misses(self, rows: Residuals) -> list[np.ndarray]:
        """What the nuisances leave of each target."""
        return rows.left_of_targets

    def overlap_of(self, rows: Residuals, groups: int) -> Overlap | None:
        return None

    def check_targets(self, targets: np.ndarray, controls: np.ndarray, label: str) -> None:
        """Refuse training rows that cannot support the model. `label` names the outcome."""
        return

    def check_residuals(self, rows: Residuals, label: str) -> None:
        """The same, once their out-of-fold residuals are known."""
        return

    def diagnose(self, evidence: Evidence, spec: Analysis, groups: list[Any]) -> Diagnosis:
        return Diagnosis({}, [])

    def sections(self, result: Estimated) -> list[Section]:
        """What the summary shows after the effects."""
        return []
