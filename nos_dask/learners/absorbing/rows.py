"""From rows to sums by level, and from effects back to rows."""

import numpy as np

from nos_dask.learners.jit import compiled

_STREAMS = 16  # columns read side by side; more would evict one another from the cache


def add_sums(
    sums: np.ndarray, codes: np.ndarray, values: np.ndarray, weight: np.ndarray | None
) -> None:
    """sums[codes[i], :] += weight[i] * values[:, i], skipping code -1."""
    _require_fit(sums, codes, values)
    if weight is not None and weight.shape != codes.shape:
        raise ValueError(f"{len(weight)} weights do not fit {len(codes)} rows")
    _add_sums(sums, codes, values, weight)


def subtract_effects(values: np.ndarray, codes: np.ndarray, effects: np.ndarray) -> None:
    """values[:, i] -= effects[codes[i], :], skipping code -1."""
    _require_fit(effects, codes, values)
    _subtract_effects(values, codes, effects)


def _require_fit(table: np.ndarray, codes: np.ndarray, values: np.ndarray) -> None:
    """The kernels check no bounds."""
    if values.shape != (table.shape[1], len(codes)) or codes.max(initial=-1) >= len(table):
        raise ValueError(f"values {values.shape} and their codes do not fit levels {table.shape}")


@compiled
def _add_sums(
    sums: np.ndarray, codes: np.ndarray, values: np.ndarray, weight: np.ndarray | None
) -> None:
    for first in range(0, len(values), _STREAMS):
        columns = range(np.uint64(first), np.uint64(min(first + _STREAMS, len(values))))
        for i in range(len(codes)):
            if codes[i] >= 0:
                level, scale = np.uint64(codes[i]), 1.0 if weight is None else np.float64(weight[i])
                for k in columns:
                    sums[level, k] += scale * values[k, i]


@compiled
def _subtract_effects(values: np.ndarray, codes: np.ndarray, effects: np.ndarray) -> None:
    for first in range(0, len(values), _STREAMS):
        columns = range(np.uint64(first), np.uint64(min(first + _STREAMS, len(values))))
        for i in range(len(codes)):
            if codes[i] >= 0:
                level = np.uint64(codes[i])
                for k in columns:
                    values[k, i] -= effects[level, k]
