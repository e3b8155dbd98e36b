"""From Arrow columns to the numbers that learners and scores use. The pilot fixes the rules."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nos_dask import limits
from nos_dask.data.numerals import numbers_as_text
from nos_dask.data.roles import CATEGORICAL_ADVICE, Roles
from nos_dask.data.types import family, missing, nan_as_null, numbers
from nos_dask.errors import DataError, IdentificationError, listed
from nos_dask.stats import extremes
from nos_dask.stats.clusters import combined_keys
from nos_dask.stats.randomness import scramble

_LARGEST_FEATURE = 1e18  # its square still fits float32
_KEY_OF_A_GAP = np.uint64(0x6A09E667F3BCC908)  # any number that is unlike a real key


@dataclass(frozen=True)
class Encoded:
    """Rows as numbers, one row of each array a column of the table."""

    rows: np.ndarray
    features: Any  # a matrix to train on; in a pass, the columns in use by their position
    targets: np.ndarray
    weight: np.ndarray | None
    group: np.ndarray | None
    cluster: np.ndarray | None = None  # keys of the first dimension, which the folds follow
    second_cluster: np.ndarray | None = None
    level_keys: Any = ()  # one row for each absorbed control
    frame: pd.DataFrame | None = None  # controls, then treatments, for the user's own estimator
    along: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def row_weight(self) -> np.ndarray:
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def cluster_ways(self) -> list[np.ndarray]:
        return [keys for keys in (self.cluster, self.second_cluster) if keys is not None]

    def head(self, count: int) -> Self:
        """Of rows to train on. It shares their memory."""
        arrays: dict[str, Any] = {
            name: a[..., :count] for name, a in vars(self).items() if isinstance(a, np.ndarray)
        }
        return replace(self, **arrays, frame=None if self.frame is None else self.frame[:count])

    def take(self, positions: np.ndarray) -> Self:
        arrays = {name: a for name, a in vars(self).items() if isinstance(a, np.ndarray)}
        taken: dict[str, Any] = {name: a.take(positions, axis=-1) for name, a in arrays.items()}
        if isinstance(self.features, dict):
            taken["features"] = {j: a[positions] for j, a in self.features.items()}
        return replace(
            self, **taken, frame=None if self.frame is None else self.frame.take(positions)
        )


@dataclass(frozen=True)
class Control:
    """A category's levels, commonest first, or a number's shift and scale into float32."""

    name: str
    levels: pa.Array | None = None
    shift: Any = 0
    scale: float = 1.0
    codes: tuple[Any, ...] = ()  # numbers that count as missing
    fences: tuple[float, float] | None = None  # a row with a value beyond them is set aside
    is_whole: bool = False
    is_constant: bool = False
    is_hidden: bool = False  # from the learners, who see its commonest level in every row
    kept_keys: np.ndarray | None = None  # of an absorbed control: other levels' rows are set aside

    def encode(self, column: pa.ChunkedArray) -> np.ndarray:
        """The column as float32. One that is so already stays in Arrow's memory."""
        if self.is_hidden:
            return np.zeros(len(column), np.float32)
        if self.levels is not None:
            codes = pc.index_in(nan_as_null(column), self.levels).fill_null(len(self.levels))
            return np.asarray(codes, np.float32)
        values = numbers(column)
        if self.codes:
            return np.where(np.isin(values, self.codes), np.float32("nan"), self._scaled(values))
        return self._scaled(values)

    def strays(self, encoded: np.ndarray) -> np.ndarray | None:
        """Which of the encoded values lie beyond the fences; None if none do."""
        if self.fences is None or not len(encoded):
            return None
        low, high = ((fence - self.shift) * self.scale for fence in self.fences)
        ends = np.array([np.fmin.reduce(encoded), np.fmax.reduce(encoded)])
        if not extremes.outside(ends, (low, high)).any():
            return None
        return extremes.outside(encoded, (low, high))

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        if self.shift:
            if values.dtype.kind == "u":  # the difference wraps around, and reads back as signed
                values = (values.astype(np.uint64) - np.uint64(self.shift)).view(np.int64)
            else:
                values = values - self.shift
        if values.dtype == np.float64 or self.scale != 1:
            scaled = values if self.scale == 1 else values * self.scale
            out = np.empty(len(values), np.float32)
            return np.clip(scaled, -_LARGEST_FEATURE, _LARGEST_FEATURE, out=out)
        return np.asarray(values, np.float32)


@dataclass(frozen=True)
class Encoder:
    roles: Roles
    controls: list[Control]
    two_levels: dict[str, list[Any]]  # a binary target's values for 0 and for 1
    groups: pa.Array | None
    weight_scale: float
    with_frame: bool
    absorbed: tuple[int, ...] = ()  # the controls whose levels get keys

    @classmethod
    def fit(
        cls,
        table: pa.Table,
        roles: Roles,
        groups: pa.Array | None,
        *,
        screen: bool = False,
        frame: bool = False,
        absorb: bool = False,
    ) -> Self:
        """`screen` guards against extreme values, and `frame` keeps the columns as they came."""
        made = [_control(n, table[n], n in roles.categorical, screen) for n in roles.x]
        categories = {j: own.levels for j, (own, _) in enumerate(made) if own.levels is not None}
        for j, levels in () if absorb else categories.items():
            limits.require_at_most(len(levels), limits.LEVELS, f"levels of {roles.x[j]!r}")
        fences = iter(extremes.joint_fences([tails for _, tails in made if tails], len(table)))
        controls = [replace(own, fences=next(fences)) if tails else own for own, tails in made]
        two_levels: dict[str, list[Any]] = {}
        for name, label in zip(roles.targets, roles.labels):
            if name in roles.indicators:
                continue
            if family(table[name].type) == "boolean":
                two_levels[name] = [False, True]
            elif family(table[name].type) == "text":
                two_levels[name] = _two_levels(table[name], label, roles.levels.get(name, []))
        scale = float(numbers(table[roles.weights]).mean(dtype=float)) if roles.weights else 1.0
        return cls(roles, controls, two_levels, groups, scale, frame, tuple(categories) * absorb)

    def with_common_levels(self, most: int) -> Self:
        """Rarer levels get one code, which makes them quicker to look up. Keys are unchanged."""
        controls = [
            c if c.levels is None else replace(c, levels=c.levels[:most]) for c in self.controls
        ]
        return replace(self, controls=controls)

    def hiding_levels(self, most: int) -> Self:
        """Categories with more levels than this are left to be absorbed."""
        controls = [
            c
            if c.levels is None or len(c.levels) <= most
            else replace(c, levels=c.levels[:1], is_hidden=True)
            for c in self.controls
        ]
        return replace(self, controls=controls)

    @property
    def watched(self) -> np.ndarray:
        """Controls that were constant. Nothing is known of rows where they are not."""
        return np.flatnonzero([own.is_constant for own in self.controls])

    @property
    def levels(self) -> np.ndarray:
        """Codes of each control: 0 for a number, else its levels and one for those unseen."""
        return np.array([0 if c.levels is None else len(c.levels) + 1 for c in self.controls])

    def encode(self, table: pa.Table, rows: np.ndarray) -> Encoded:
        """Rows to train on, with every feature in one matrix."""
        # Arrow's pool has pages to spare, where NumPy would ask the system anew.
        memory = pa.allocate_buffer(4 * len(self.controls) * len(rows))
        matrix = np.frombuffer(memory, np.float32).reshape(len(self.controls), len(rows))
        return self._encode(table, rows, np.arange(len(rows)), range(len(matrix)), matrix)[0]

    def encode_columns(
        self, table: pa.Table, rows: np.ndarray, keep: np.ndarray, used: np.ndarray
    ) -> tuple[Encoded, Counter[str]]:
        """The rows at `keep` to predict, with the features in `used` left where they lie."""
        return self._encode(table, rows, keep, used.tolist(), {})

    def _encode(
        self,
        table: pa.Table,
        rows: np.ndarray,
        keep: np.ndarray,
        used: Sequence[int],
        features: Any,
    ) -> tuple[Encoded, Counter[str]]:
        """Rows with a value beyond a control's fences are left out, and counted by control."""
        roles, subset = self.roles, len(keep) < len(table)

        def column(name: str) -> pa.ChunkedArray:
            return table[name].take(keep) if subset else table[name]

        rows = rows[keep] if subset else rows
        set_aside, inside = Counter[str](), np.ones(len(rows), bool)
        for j in used:
            control = self.controls[j]
            features[j] = control.encode(column(control.name))
            if (strays := control.strays(features[j])) is not None:
                set_aside[control.name] = int(np.count_nonzero(strays & inside))
                inside &= ~strays
        level_keys = np.empty((len(self.absorbed), len(rows)), np.uint64)
        for keys, j in zip(level_keys, self.absorbed):
            control = self.controls[j]
            keys[:] = hashed(column(control.name))
            if control.kept_keys is not None:
                kept = np.isin(keys, control.kept_keys)
                set_aside[control.name] += int(np.count_nonzero(inside & ~kept))
                inside &= kept
        targets = np.empty((len(roles.targets), len(rows)))
        for target, name, label in zip(targets, roles.targets, roles.labels):
            if name in roles.indicators:
                source, level = roles.indicators[name]
                target[:] = pc.equal(
                    column(source), pa.scalar(level, table[source].type)
                ).to_numpy()
            else:
                target[:] = self._target(column(name), name, label)
        if roles.binary_outcome:
            for value in targets[0][(targets[0] != 0) & (targets[0] != 1)][:1]:
                raise DataError(
                    f"in this model the {roles.labels[0]} must be 0 or 1, but holds {value:g}"
                )
        weight = group = None
        if roles.weights:
            weight = numbers(column(roles.weights)).astype(float) / self.weight_scale
        if roles.by:
            group = pc.index_in(nan_as_null(column(roles.by)), self.groups).to_numpy()
        ways = [reduce(combined_keys, map(hashed, map(column, way))) for way in roles.cluster_ways]
        first, second, *_ = *ways, None, None
        frame = None
        # An estimator whose target was constant is never fitted, and then its columns go unread.
        if self.with_frame and len(used) == len(self.controls):
            columns = {c.name: self._as_it_came(c, column(c.name)) for c in self.controls}
            frame = pd.DataFrame(columns | dict(zip(roles.d, targets[1:])), copy=False)
        along = numbers(column(roles.along)).astype(float) if roles.along else None
        data = Encoded(
            rows, features, targets, weight, group, first, second, level_keys, frame, along
        )
        return data.take(np.flatnonzero(inside)) if set_aside else data, +set_aside

    def _as_it_came(self, control: Control, column: pa.ChunkedArray) -> pd.Series:
        """A category has the same levels in every batch, and any new ones after them."""
        if control.is_hidden and control.levels is not None:
            column = pa.repeat(control.levels[0], len(column))
        series, declared = column.to_pandas(), self.roles.levels.get(control.name)
        if control.levels is None or control.name not in self.roles.categorical:
            return series
        known = pd.Index(declared or control.levels.drop_null().sort().to_pandas())
        new = pd.Index(series.dropna().unique()).difference(known)
        return series.astype(pd.CategoricalDtype(known.append(new) if len(new) else known))

    def _target(self, column: pa.ChunkedArray, name: str, label: str) -> np.ndarray:
        if family(column.type) != "text":
            return numbers(column)
        codes = pc.index_in(column, pa.array(self.two_levels[name], column.type))
        if codes.null_count:
            _two_levels(
                pa.chunked_array([*column.chunks, self.two_levels[name]], column.type), label
            )
        return codes.to_numpy()

    def describe(self) -> dict[str, Any]:
        return {
            "controls": [
                {"name": c.name, "shift": c.shift, "scale": c.scale}
                | {"missing_codes": list(c.codes), "fences": c.fences}
                if c.levels is None
                else {"name": c.name, "levels": plain_values(c.levels)}
                for c in self.controls
            ],
            "two_levels": self.two_levels,
        }


def plain_values(values: pa.Array) -> list[Any]:
    return [v if isinstance(v, str | int | float | None) else str(v) for v in values.to_pylist()]


def _two_levels(column: pa.ChunkedArray, label: str, declared: Sequence[str] = ()) -> list[str]:
    place = {level: i for i, level in enumerate(declared)}
    levels = sorted(pc.unique(column).to_pylist(), key=lambda v: (place.get(v, len(place)), v))
    if len(levels) == 1:
        raise IdentificationError(f"{label} is constant among the training rows")
    if len(levels) > 2:
        raise DataError(
            f"{label} must be numeric or have two levels, but holds {listed(levels, 4)}"
        )
    return levels


def _control(
    name: str, column: pa.ChunkedArray, declared: bool, screen: bool
) -> tuple[Control, extremes.Tails | None]:
    if declared or family(column.type) == "text":
        counts = pa.Table.from_struct_array(pc.value_counts(nan_as_null(column)))
        if not declared and (stray := numbers_as_text(column)):
            raise DataError(
                f"control {name!r} holds numbers as text, such as {stray!r}: {CATEGORICAL_ADVICE}"
            )
        ranked = counts.sort_by([("counts", "descending"), ("values", "ascending")])
        return Control(name, ranked["values"].combine_chunks()), None
    values = numbers(column)
    ordered = np.sort(values)
    ordered = ordered[: np.searchsorted(ordered, np.nan)] if values.dtype.kind == "f" else ordered
    if not len(ordered):
        return Control(name), None
    if screen and ordered[0] == ordered[-1]:
        shift, scale = _shift_and_scale(ordered[:1])
        fences = shift - 1e-6 * abs(shift), shift + 1e-6 * abs(shift)
        return Control(name, None, shift, scale, fences=fences, is_constant=True), None
    tails = extremes.Tails.of(ordered)
    fences = tails.fences()
    codes = extremes.missing_codes(extremes.within(ordered, fences)) if screen else ordered[:0]
    if len(codes):
        tails = extremes.Tails.of(ordered[~np.isin(ordered, codes)])
        fences = tails.fences()
    head = values[:4_000]
    head = head[(head == head) & ~np.isin(head, codes) & ~extremes.outside(head, fences)]
    is_whole = bool(np.all(head == np.rint(head)))
    control = Control(
        name, None, *_shift_and_scale(np.sort(head)), tuple(codes.tolist()), is_whole=is_whole
    )
    return control, tails if screen else None


def _shift_and_scale(values: np.ndarray) -> tuple[Any, float]:
    if not len(values):
        return 0, 1.0
    # The rules depend on the values alone, so a column encodes alike in any type that holds it.
    low, middle, high = (values[int(share * (len(values) - 1))].item() for share in (0.1, 0.5, 0.9))
    spread = high - low or values[-1].item() - values[0].item()
    size = spread or abs(middle) or 1
    scale = 1.0 if 1e-9 < size < 1e9 else 2.0 ** -round(np.log2(float(size)))
    return middle if abs(middle) > 30 * spread else 0, scale


def hashed(column: pa.ChunkedArray) -> np.ndarray:
    """A key for each value, the same in every batch. Missing values share one."""
    if (gaps := missing(column)) is not None:  # they would turn whole numbers into floats
        keys = np.full(len(column), _KEY_OF_A_GAP)
        keys[~gaps] = hashed(column.filter(~gaps))
        return keys
    if family(column.type) == "text":
        coded = column.combine_chunks().dictionary_encode()
        keys = pd.util.hash_array(coded.dictionary.to_numpy(zero_copy_only=False), categorize=False)
        return keys[coded.indices.to_numpy()]
    values = numbers(column)
    if values.dtype.kind == "f":
        whole = (values == np.rint(values)) & (np.abs(values) < 2.0**62)
        integers = np.where(whole, values, 0).astype(np.int64)
        values = np.where(whole, integers, values.astype(float).view(np.int64))
    return scramble(values.astype(np.uint64))
