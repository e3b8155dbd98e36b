"""A statistic that one read of the table can compute, a batch of rows at a time."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any


class Reducer:
    """`combine` must not depend on how the rows were split or in which order the parts meet."""

    def chunk(self, batch: Any) -> Any:
        raise NotImplementedError

    def combine(self, left: Any, right: Any) -> Any:
        return left + right

    def finalize(self, total: Any) -> Any:
        return total


class Sum(Reducer):
    """The sum, by `+`, of what a function makes of each batch."""

    def __init__(self, of_batch: Callable[[Any], Any]) -> None:
        self.of_batch = of_batch

    def chunk(self, batch: Any) -> Any:
        return self.of_batch(batch)


class ByCell(Sum):
    """The same, for a function that gives a list with one entry a cell."""

    def combine(self, left: list[Any], right: list[Any]) -> list[Any]:
        return [mine + theirs for mine, theirs in zip(left, right)]


class Together(Reducer):
    """Several reducers that ride on one read. Its results have their names."""

    def __init__(self, members: Mapping[Any, Reducer]) -> None:
        self.members = members

    def chunk(self, batch: Any) -> dict[Hashable, Any]:
        return {name: own.chunk(batch) for name, own in self.members.items()}

    def combine(self, left: Any, right: Any) -> dict[Hashable, Any]:
        return {name: own.combine(left[name], right[name]) for name, own in self.members.items()}

    def finalize(self, total: Any) -> dict[Hashable, Any]:
        return {name: own.finalize(total[name]) for name, own in self.members.items()}


class Abreast(Together):
    """The same, for a batch that yields a part for each member in turn."""

    def chunk(self, batch: Any) -> dict[Hashable, Any]:
        return {name: own.chunk(part) for (name, own), part in zip(self.members.items(), batch)}
