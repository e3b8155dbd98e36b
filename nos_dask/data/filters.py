"""Row filters: which rows pass, and which files and row groups need not be read."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nos_dask import limits
from nos_dask.data.comparisons import on_statistics, passes
from nos_dask.data.conditions import UNUSABLE, Parser, UnknownColumn, fold
from nos_dask.data.partitions import Implied
from nos_dask.errors import OptionError, suggest


class Filter:
    def __init__(self, text: str, names: list[str], schema: pa.Schema | None = None) -> None:
        """Without a `schema`, the filter can only say which columns it needs."""
        limits.require_at_most(len(text), limits.FILTER_CHARACTERS, "characters in where")
        parser = Parser(names, schema)
        self.columns, self.words = parser.columns, parser.words
        self._pruning: dict[tuple, pc.Expression] = {}
        try:
            self._tree = parser.condition(parser.syntax(text))
            if schema is not None:
                self.mask(schema.empty_table())
        except UnknownColumn as failure:
            (name,) = failure.args
            raise OptionError(f"where: unknown column {name!r}{suggest(name, names)}") from None
        except UNUSABLE as failure:
            raise OptionError(
                f"where: cannot use {text!r} ({getattr(failure, 'msg', failure)}); write "
                "comparisons such as: age >= 18 and state in ['CA', 'NY'] and `net pay` is not None"
            ) from None

    def mask(self, table: pa.Table) -> np.ndarray:
        """The rows that pass. As in SQL, a comparison with a missing value never passes."""
        return fold(self._tree, lambda test, _: passes(test, table)).fill_null(False).to_numpy()

    def for_pruning(self, stored: pa.Schema, schema: pa.Schema, implied: Implied) -> pc.Expression:
        """What pyarrow.dataset may hold against a file's statistics without losing a row.

        The file has the types in `stored`, and is read as those in `schema`.
        """
        keys = {
            name: implied[name]
            for name in self.columns
            if name in implied and not isinstance(implied[name], range)
        }
        types = {name: stored.field(name).type for name in self.columns if name not in implied}
        memo = tuple(keys.items()), tuple(map(str, types.values()))
        if memo not in self._pruning:
            row = pa.table({n: pa.array([key], schema.field(n).type) for n, key in keys.items()})

            def leaf(test: tuple, positive: bool) -> pc.Expression:
                if all(name in keys for kind, name in test[1:] if kind == "column"):
                    return pc.scalar(passes(test, row)[0])
                known = on_statistics(test, types.get(test[1][1]))
                return pc.scalar(positive) if known is None else known

            self._pruning[memo] = fold(self._tree, leaf)
        return self._pruning[memo]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_pruning": {}}  # workers have no use for it
