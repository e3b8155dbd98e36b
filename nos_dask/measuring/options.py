"""The options of measuring, declared once for Python, the command line and deployments."""

from typing import Any, Literal, Self

from pydantic import Field, create_model, model_validator

from nos_dask import limits
from nos_dask.errors import OptionError
from nos_dask.spec import Analysis, Names, Options, Structured

FEWEST_LABELS = 50
# Those of an ordinary analysis that keep their meaning.
SHARED = tuple(
    name
    for name in Analysis.model_fields
    if name in ("d", "x", "z", "categorical", "where", "cluster", "weights", "by", "reference")
    or name in ("model", "estimand", "learner", "refit", "r0", "memory", "seed")
)
_FIELDS: dict[str, Any] = {
    name: (field.annotation, field)
    for name, field in Analysis.model_fields.items()
    if name in SHARED
}
Shared = create_model("Shared", __base__=Options, **_FIELDS)


class Selection(Options):
    """Which rows to measure."""

    id: str = Field(description="Column that names each row.")
    r: int = Field(ge=FEWEST_LABELS, le=limits.DRAWS, description="Rows to measure.")
    proxy: str | None = Field(
        default=None, description="Column with a cheap prediction of the outcome."
    )
    method: Literal["optimal", "uniform"] = Field(
        default="optimal", description="uniform gives every row the same chance."
    )
    criterion: Structured = Field(
        default=None, description=Analysis.model_fields["criterion"].description
    )

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.method == "uniform" and self.criterion is not None:
            raise OptionError("method 'uniform' gives rows equal chances, so it has no criterion")
        return self


class Labelling(Options):
    """A saved plan, and what was measured."""

    plan: str = Field(description="Folder of the plan.")
    labels: Names = Field(min_length=1, description="Tables with the id column and the outcome.")
    y: str = Field(description="Outcome column of the labels.")
    data: str | None = Field(
        default=None, description="The plan's table, if it is no longer where it was."
    )


class Extension(Options):
    """The size of a further wave."""

    r: int | None = Field(default=None, ge=1, le=limits.DRAWS, description="Rows to add.")
    target_se: float | None = Field(
        default=None, gt=0, description="Add the rows that this standard error takes."
    )

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if (self.r is None) == (self.target_se is None):
            raise OptionError("give either r or target_se, to set the size of the next wave")
        return self


class Destination(Options):
    out: str | None = Field(
        default=None, description="Folder to write; a new one under plans/ or runs/."
    )


class Unlabelled(Analysis):
    """An analysis of a table that lacks its outcome."""

    id: str
    proxy: str | None = None

    @property
    def carried(self) -> dict[str, tuple[str, ...]]:
        return {"id": (self.id,), "proxy": (self.proxy,) if self.proxy else ()}
