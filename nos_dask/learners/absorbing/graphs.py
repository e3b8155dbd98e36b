"""A cross table as a graph: its components, and an approximate inverse of its Laplacian.

Eliminating a level joins all its neighbours to one another. A random tree with the same expected
weights stands in for that clique, so that nothing fills in (approximate Cholesky, after Kyng and
Sachdeva). It preconditions well however weakly the levels are connected.
"""

import numpy as np

from nos_dask.learners.absorbing.tables import Cells, Table
from nos_dask.learners.jit import compiled

_ROUNDING = 1e-13  # of a level's mass: a pivot below it is no connection


def components(table: Table) -> int:
    """How many connected sets the levels with any weight form."""
    parents, seen = np.arange(table.shape[1], dtype=np.int32), np.zeros(table.shape[1], bool)
    joins = 0
    for _, cells in table:
        seen[cells[1]] = True
        joins += _join_rows(cells, parents)
    return int(seen.sum()) - joins


class Laplacian:
    """Nearly inverts diag(mass + ridge) - table' diag(inverse) table.

    `mass` is that of the table's columns, and `inverse` is 1 / (mass + ridge) of its rows.
    """

    def __init__(self, table: Table, inverse: np.ndarray, mass: np.ndarray, ridge: float) -> None:
        size, random = len(mass), np.random.default_rng(0)
        degree, excess = np.zeros(size), np.full(size, ridge)
        for levels, cells in table:
            _add_degrees(cells, inverse[levels], ridge, degree, excess)
        per_level = max(2.0, min(8.0, 4e6 / size), 5e4 / size)
        rate = per_level / np.maximum(degree, 1e-300)
        parents = np.arange(size, dtype=np.int32)
        edges = [_edges(cells, inverse[levels], rate, parents, random) for levels, cells in table]
        ends, weights = map(np.concatenate, zip(*edges))
        del edges
        self._factor = _eliminate(ends, weights, excess, _ROUNDING * mass, random)

    def solve(self, x: np.ndarray) -> None:
        """In place."""
        _substitute(*self._factor, x)


@compiled
def _join(parents: np.ndarray, a: int, b: int) -> bool:
    """Unite two levels' sets, and say whether they were apart."""
    while parents[a] != parents[b]:
        if parents[a] < parents[b]:
            a, b = b, a
        above, parents[a] = parents[a], parents[b]
        if above == a:
            return True
        a = above
    return False


@compiled
def _join_rows(cells: Cells, parents: np.ndarray) -> int:
    starts, columns, _ = cells
    joins = 0
    for row in range(len(starts) - 1):
        for entry in range(starts[row] + 1, starts[row + 1]):
            a, b = columns[entry - 1], columns[entry]
            if parents[a] != parents[b]:
                joins += _join(parents, a, b)
    return joins


@compiled
def _add_degrees(
    cells: Cells, inverse: np.ndarray, ridge: float, degree: np.ndarray, excess: np.ndarray
) -> None:
    """The Laplacian's diagonal, and what the ridge adds to it."""
    starts, columns, weights = cells
    for row in range(len(inverse)):
        total = 0.0
        for entry in range(starts[row], starts[row + 1]):
            total += weights[entry]
        for entry in range(starts[row], starts[row + 1]):
            share = weights[entry] * inverse[row]
            degree[columns[entry]] += share * (total - weights[entry])
            excess[columns[entry]] += share * ridge


@compiled
def _tree(
    weights: np.ndarray,
    labels: np.ndarray,
    count: int,
    tails: np.ndarray,
    partners: np.ndarray,
    random: np.random.Generator,
) -> None:
    """Sort a star's arms by weight, and draw for each a heavier one, in proportion to weight.

    `tails` gets the weight of all the heavier arms.
    """
    gap = count
    while gap > 1:  # Shell's sort: in place, and quick on a few
        gap = gap // 3 if gap > 12 else 1
        for i in range(gap, count):
            weight, label, j = weights[i], labels[i], i
            while j >= gap and weights[j - gap] > weight:
                weights[j], labels[j] = weights[j - gap], labels[j - gap]
                j -= gap
            weights[j], labels[j] = weight, label
    tails[count - 1] = 0.0
    for i in range(count - 2, -1, -1):
        tails[i] = tails[i + 1] + weights[i + 1]
        drawn, low, high = random.random() * tails[i], i + 1, count - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if tails[middle] <= drawn else (middle + 1, high)
        partners[i] = low


@compiled
def _edges(
    cells: Cells,
    inverse: np.ndarray,
    rate: np.ndarray,
    parents: np.ndarray,
    random: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The edges left by eliminating the rows, thinned to a few for each level.

    An edge is kept in proportion to its share of its ends' degrees, and always if it is the first
    to connect them, so that no bridge is lost.
    """
    starts, columns, weights = cells[0], cells[1].copy(), cells[2].copy()
    room, count = len(columns), 0
    ends, kept = np.empty(2 * room, np.int32), np.empty(room)
    tails, partners = np.empty(room), np.empty(room, np.int32)
    for row in range(len(inverse)):
        start, arms = starts[row], starts[row + 1] - starts[row]
        if arms > 1:
            _tree(weights[start:], columns[start:], arms, tails, partners, random)
        for i in range(arms - 1):
            a, b = columns[start + i], columns[start + partners[i]]
            weight = weights[start + i] * (tails[i] * inverse[row])
            chance = min(1.0, weight * (rate[a] + rate[b]))
            if parents[a] != parents[b] and _join(parents, a, b):
                chance = 1.0
            if random.random() < chance:
                ends[2 * count], ends[2 * count + 1], kept[count] = a, b, weight / chance
                count += 1
    return ends[: 2 * count].copy(), kept[:count].copy()


@compiled
def _eliminate(
    ends: np.ndarray,
    weights: np.ndarray,
    excess: np.ndarray,
    floor: np.ndarray,
    random: np.random.Generator,
) -> tuple:
    """The order of elimination, the inverse pivots, and each step's neighbours and multipliers.

    Half h of edge h // 2 leads to ends[h], and is listed at the level ends[h ^ 1].
    """
    size = len(excess)
    head, following = np.full(size, -1, np.int32), np.empty(len(ends), np.int32)
    degree, arm_of = np.zeros(size, np.int32), np.full(size, -1, np.int32)
    for half in range(len(ends)):
        level = ends[half ^ 1]
        following[half], head[level] = head[level], half
        degree[level] += 1
    arms, halves = np.empty(size), np.empty(size, np.int32)
    tails, partners = np.empty(size), np.empty(size, np.int32)
    order, inverses = np.arange(size).astype(np.int32), np.zeros(size)
    starts, done = np.zeros(size + 1, np.int64), 0
    neighbours, shares = np.empty(len(ends) + size, np.int32), np.empty(len(ends) + size)
    while done < size:
        # Sweeps over the levels of low degree: nearly the order of least degree, with no queue.
        least, total = len(ends), 0
        for level in order[done:]:
            least, total = min(least, degree[level]), total + degree[level]
        limit = max(2, (least + total // (size - done)) // 2)
        if len(shares) < starts[done] + total:
            room = starts[done] + 2 * total
            neighbours, shares = (
                _grown(neighbours, starts[done], room),
                _grown(shares, starts[done], room),
            )
        for place in range(done, size):
            level, start = order[place], starts[done]
            if degree[level] > limit or start + degree[level] > len(shares):
                continue
            count, half, pivot = 0, head[level], excess[level]
            while half >= 0:
                weight, other = weights[half >> 1], ends[half]
                if weight >= 0:
                    pivot += weight
                    weights[half >> 1] = -1.0  # gone, unless the tree takes it up again
                    degree[other] -= 1
                    if arm_of[other] < 0:
                        arm_of[other], arms[count], halves[count] = count, 0.0, half
                        count += 1
                    arms[arm_of[other]] += weight
                half = following[half]
            inverse = 1 / pivot if pivot > 1e-300 else 0.0
            if count:
                _tree(arms, halves, count, tails, partners, random)
            for i in range(count):
                half = halves[i]
                other, share = ends[half], arms[i] * inverse
                neighbours[start + i], shares[start + i], arm_of[other] = other, share, -1
                excess[other] += share * excess[level]
                if i < count - 1:
                    partner = ends[halves[partners[i]]]
                    ends[half ^ 1], weights[half >> 1] = partner, share * tails[i]
                    following[half], head[partner] = head[partner], half
                    degree[other] += 1
                    degree[partner] += 1
            order[place], order[done] = order[done], level
            inverses[done] = inverse if pivot > floor[level] else 0.0
            starts[done + 1] = start + count
            done += 1
    return order, inverses, starts, neighbours, shares


@compiled
def _grown(array: np.ndarray, used: int, room: int) -> np.ndarray:
    grown = np.empty(room, array.dtype)
    for i in range(used):
        grown[i] = array[i]
    return grown


@compiled
def _substitute(
    order: np.ndarray,
    inverses: np.ndarray,
    starts: np.ndarray,
    neighbours: np.ndarray,
    shares: np.ndarray,
    x: np.ndarray,
) -> None:
    for step in range(len(order)):
        level = np.uint32(order[step])
        for entry in range(np.uint64(starts[step]), np.uint64(starts[step + 1])):
            other, share = np.uint32(neighbours[entry]), shares[entry]
            for k in range(x.shape[1]):
                x[other, k] += share * x[level, k]
        for k in range(x.shape[1]):
            x[level, k] *= inverses[step]
    for step in range(len(order) - 1, -1, -1):
        level = np.uint32(order[step])
        for entry in range(np.uint64(starts[step]), np.uint64(starts[step + 1])):
            other, share = np.uint32(neighbours[entry]), shares[entry]
            for k in range(x.shape[1]):
                x[level, k] += share * x[other, k]
