"""Numba kernels for prediction, over float32 columns that are read where they lie.

A tree is cut into cells of depth three. A cell is evaluated for a whole tile of rows by
compare-and-select, with no branches, which the compiler vectorises. That visits every node, so
trees with many cells are walked one level at a time instead.
"""

from typing import Any

import numpy as np
from numba import carray, njit, types
from numba.extending import intrinsic

from nos_dask.learners.jit import compiled

TILE = 512
CELL_NODES = 7
# A cell's exit holds a leaf's float32 bits, or this NaN pattern plus the number of the next cell.
_NEXT_CELL = 0x7FC00000
_CELLS_PER_LEVEL = 2.0  # what walking one level costs


@compiled
def cut_into_cells(
    roots: np.ndarray, left: np.ndarray, slot: np.ndarray, value: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each tree's first cell and depth, then each cell's slots, thresholds and exits.

    A node's right child follows its left one. A leaf is its own left child, and `value` holds
    thresholds and leaf values alike. A tree that is quicker to walk gets no cells.
    """
    room = len(left) // 2 + len(roots)
    first, depths = np.zeros(len(roots) + 1, np.int64), np.zeros(len(roots), np.int64)
    slots = np.zeros((room, CELL_NODES), np.uint32)
    thresholds = np.zeros((room, CELL_NODES), np.float32)
    exits = np.zeros((room, CELL_NODES + 1), np.int32)
    tops, level = np.zeros(room, np.int64), np.zeros(len(left), np.int64)
    heap, bits = np.zeros(2 * CELL_NODES + 1, np.int64), value.view(np.int32)
    for node in range(len(left)):
        if left[node] != node:
            level[left[node]] = level[left[node] + 1] = level[node] + 1
    for tree in range(len(roots)):
        last = roots[tree + 1] if tree + 1 < len(roots) else len(left)
        depths[tree] = level[roots[tree] : last].max()
        cell = first[tree]
        tops[cell], end = roots[tree], cell + 1
        while cell < end:
            # The top cell takes the odd levels, so that the many cells below it are full.
            reach = level[tops[cell]] + 3 if cell > first[tree] else (depths[tree] - 1) % 3 + 1
            heap[0] = tops[cell]
            for i in range(CELL_NODES):
                node = heap[i]
                heap[2 * i + 1] = heap[2 * i + 2] = node
                slots[cell, i], thresholds[cell, i] = slot[node], value[node]
                if left[node] != node and level[node] < reach:
                    heap[2 * i + 1], heap[2 * i + 2] = left[node], left[node] + 1
            for i in range(CELL_NODES + 1):
                node = heap[CELL_NODES + i]
                if left[node] == node:
                    exits[cell, i] = bits[node]
                    continue
                if end == cell + 1 or tops[end - 1] != node:
                    tops[end] = node
                    end += 1
                exits[cell, i] = _NEXT_CELL + end - 1 - first[tree]
            cell += 1
        walked = end - first[tree] > 1 + _CELLS_PER_LEVEL * depths[tree]
        first[tree + 1] = first[tree] if walked else end
    used = first[-1]
    return first, depths, slots[:used].copy(), thresholds[:used].copy(), exits[:used].copy()


@njit(inline="always")
def _pick(tile: np.ndarray, s: tuple, t: tuple, e: tuple, i: int) -> float:
    """The exit that row i takes from a cell. NaN fails every test, and so goes right."""
    x0, x1, x2, x3 = tile[s[0], i], tile[s[1], i], tile[s[2], i], tile[s[3], i]
    x4, x5, x6 = tile[s[4], i], tile[s[5], i], tile[s[6], i]
    a, b = e[0] if x3 < t[3] else e[1], e[2] if x4 < t[4] else e[3]
    c, d = e[4] if x5 < t[5] else e[5], e[6] if x6 < t[6] else e[7]
    low, high = a if x1 < t[1] else b, c if x2 < t[2] else d
    return low if x0 < t[0] else high


@njit(inline="always")
def _registers(table: np.ndarray, row: int) -> tuple:
    """A row as a tuple, which the compiler keeps out of the loop; 7 entries repeat the last."""
    head = table[row, 0], table[row, 1], table[row, 2], table[row, 3]
    return head + (table[row, 4], table[row, 5], table[row, 6], table[row, -1])  # noqa: RUF005


@compiled
def _add_trees(
    tile: np.ndarray, count: int, trees: range, cells: tuple, nodes: tuple, total: np.ndarray
) -> None:
    first, depths, slots, thresholds, exits = cells
    roots, left, slot, value = nodes
    leaves, state = exits.view(np.float32), np.empty(TILE, np.int32)
    reached, position = state.view(np.float32), state.view(np.uint32)
    for tree in trees:
        start, stop = first[tree], first[tree + 1]
        if stop == start + 1:
            s, t, e = (
                _registers(slots, start),
                _registers(thresholds, start),
                _registers(leaves, start),
            )
            for i in range(count):
                total[i] += _pick(tile, s, t, e, i)
        elif stop > start:
            state[:] = _NEXT_CELL
            for cell in range(start, stop):
                s, t = _registers(slots, cell), _registers(thresholds, cell)
                ways, here = _registers(exits, cell), np.int32(_NEXT_CELL + cell - start)
                for i in range(count):
                    way, current = _pick(tile, s, t, ways, i), state[i]
                    state[i] = way if current == here else current
            for i in range(count):
                total[i] += reached[i]
        else:
            position[:] = roots[tree]
            for _ in range(depths[tree]):
                for i in range(count):
                    node = position[i]
                    child = left[node]
                    right = (not tile[slot[node], i] < value[node]) & (child != node)
                    position[i] = child + np.uint32(right)
            for i in range(count):
                total[i] += value[position[i]]


@njit(inline="always")
def _factor(x: float, low: float, high: float, centre: float) -> float | np.float32:
    clipped = low if x < low else high if x > high else x
    return clipped - centre if x == x else np.float32(0)


@compiled
def _add_curves(tile: np.ndarray, count: int, model: int, curves: tuple, total: np.ndarray) -> None:
    first, slots, factors, weights = curves
    for term in range(first[model], first[model + 1]):
        a, b, weight = tile[slots[term, 0]], tile[slots[term, 1]], weights[term]
        a0, a1, a2 = factors[term, 0, 0], factors[term, 0, 1], factors[term, 0, 2]
        b0, b1, b2 = factors[term, 1, 0], factors[term, 1, 1], factors[term, 1, 2]
        for i in range(count):
            total[i] += weight * _factor(a[i], a0, a1, a2) * _factor(b[i], b0, b1, b2)


def _address_as_pointer(typing: Any, address: Any) -> Any:
    """Columns come as addresses, since Numba would compile a list of arrays in every process."""
    pointer = types.CPointer(types.float32)

    def cast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(address), cast


floats_at: Any = intrinsic(_address_as_pointer)


@compiled
def predict(
    addresses: np.ndarray,
    rows: np.ndarray,
    missing_goes_left: np.ndarray,
    linear: tuple,
    curves: tuple,
    ensembles: tuple,
    cells: tuple,
    nodes: tuple,
    out: np.ndarray,
) -> None:
    """Add each model's linear part, curves and trees to its row of `out`, for the ascending `rows`.

    Slot 0 of the tile holds the current model's linear part, an input of its curves and trees.
    The other slots' columns start at `addresses`, and the caller vouches that they hold `rows`.
    """
    first_term, term_slot, slope, if_missing = linear
    first_tree, scale = ensembles
    tile = np.zeros((1 + len(addresses), TILE + 16), np.float32)  # padded against cache aliasing
    index, total = np.empty(TILE), np.empty(TILE, np.float32)
    for start in range(0, len(rows), TILE):
        count = min(TILE, len(rows) - start)
        here = rows[start : start + count]
        adjacent = here[-1] - here[0] == count - 1
        for j in range(len(addresses)):
            target, column = tile[1 + j], carray(floats_at(addresses[j]), here[-1] + 1)
            if adjacent:
                source = column[here[0] :]
                for i in range(count):
                    target[i] = source[i]
            else:
                for i in range(count):
                    target[i] = column[np.uint64(here[i])]
            if missing_goes_left[j]:
                for i in range(count):
                    target[i] = target[i] if target[i] == target[i] else -np.inf
        for model in range(len(out)):
            index[:], total[:] = 0, 0
            for term in range(first_term[model], first_term[model + 1]):
                values, weight, otherwise = tile[term_slot[term]], slope[term], if_missing[term]
                for i in range(count):
                    index[i] += weight * values[i] if values[i] == values[i] else otherwise
            for i in range(count):
                tile[0, i] = index[i]
            _add_curves(tile, count, model, curves, total)
            trees = range(first_tree[model], first_tree[model + 1])
            _add_trees(tile, count, trees, cells, nodes, total)
            for i in range(count):
                out[model, start + i] += scale[model] * (index[i] + total[i])


@compiled
def coarse_bins(features: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """How many of its feature's edges each value exceeds; missing values get their own bin."""
    bins = np.zeros(features.shape, np.uint8)
    for j in range(len(features)):
        values, target = features[j], bins[j]
        for edge in edges[j]:
            for i in range(len(values)):
                target[i] += np.uint8(values[i] > edge)
        for i in range(len(values)):
            target[i] = target[i] if values[i] == values[i] else edges.shape[1] + 1
    return bins


@compiled
def bin_sums(bins: np.ndarray, count: int, signal: np.ndarray) -> np.ndarray:
    """For each feature, the signal's sum in each bin. A complex signal sums two at once."""
    sums = np.zeros((len(bins), 2, count), signal.dtype)
    for j in range(len(bins)):
        own, even, odd = bins[j], sums[j, 0], sums[j, 1]  # two tables, so that additions overlap
        for i in range(0, len(signal) - 1, 2):
            even[own[i]] += signal[i]
            odd[own[i + 1]] += signal[i + 1]
    return sums[:, 0] + sums[:, 1]
