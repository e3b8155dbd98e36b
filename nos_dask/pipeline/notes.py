"""Sentences for the summary, gathered as the stages run."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Notes:
    remarks: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __add__(self, other: Self) -> Self:
        return type(self)(self.remarks + other.remarks, self.warnings + other.warnings)
