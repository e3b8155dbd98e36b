"""Least squares of several responses on terms that come and go, with categories absorbed."""

from collections.abc import Iterable

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack, solve_triangular

from nos_dask.learners.absorbing import Indicators, add_sums, subtract_effects
from nos_dask.learners.refit.formula import Formula
from nos_dask.learners.refit.rows import Rows
from nos_dask.learners.refit.terms import Graph

# The Gram matrix is made of float32 products. Each solve starts from the last one's residuals,
# which undoes the shrinkage wherever the rows can tell the terms apart.
_RIDGE = 2e-6
_LEVEL_SUMS_AT_ONCE = 8_000_000
_PRODUCTS_A_VALUE = 30  # what it costs to evaluate a term and to use it
_TOLERANCE = 1e-7


class LeastSquares:
    def __init__(
        self,
        graph: Graph,
        rows: Rows,
        responses: np.ndarray,
        weight: np.ndarray | None,
        level_ridge: float = 0.0,
    ) -> None:
        self.graph, self.rows, self.weight, self.level_ridge = graph, rows, weight, level_ridge
        self._root = None if weight is None else np.sqrt(weight).astype(np.float32)
        self.mass = float(len(rows) if weight is None else weight.sum())
        self.levels = Indicators(len(rows.codes), rows.threads) if rows.codes else None
        if self.levels:
            self.levels.append(rows.codes, weight)
        self.offset = np.average(responses, axis=1, weights=weight)
        self.responses = responses - self.offset[:, None]
        self.scale = np.sqrt(self.weighted(self.responses**2).sum(axis=1) / self.mass)
        self.scale[self.scale == 0] = 1
        # Standardised and rounded, a response is the same in whatever units it came.
        self.responses = (self.responses / self.scale[:, None]).astype(np.float32)
        self.work = 0  # in multiplications
        self.terms, self.further = list[int](), 0  # parameters inside the terms
        self.gram, self.squares = np.zeros((0, 0)), np.zeros(0)  # within levels, and as they come
        self.coefficients, self._cross = np.zeros((2, 0, len(responses)))
        self._leave(self.responses.astype(float))

    @property
    def log_variances(self) -> np.ndarray:
        return np.log(np.einsum("ij,ij->i", self.left, self.left) * self.scale**2 + 1e-300)

    def weighted(self, values: np.ndarray) -> np.ndarray:
        return values if self.weight is None else values * self.weight

    def fit(self, terms: Iterable[int]) -> None:
        """Regress on exactly these terms. Only the new ones' products are computed."""
        wanted = dict.fromkeys(terms)
        self.drop(set(self.terms) - wanted.keys())
        self._add_in_parts(sorted(wanted.keys() - set(self.terms)))
        self.solve()

    def audition(
        self, terms: list[int], others: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The Gram matrix of what the fit leaves of new terms, and their products with `left`.

        Further columns hold their products with `others`, which come weighted.
        """
        old = list(self.terms)
        self._add_in_parts(terms)
        place = {term: j for j, term in enumerate(self.terms)}
        new, known = ([place[term] for term in own] for own in (terms, old))
        shared = self.gram[np.ix_(known, new)]
        through = cho_solve(self._factor, shared, check_finite=False).T
        gram = self.gram[np.ix_(new, new)] - through @ shared
        gram += np.diag(10 * _RIDGE * self.squares[new] + 1e-12 * self.mass)
        products = self._cross - self.gram @ self.coefficients
        if others is not None:
            products = np.hstack([products, self.products_with(others)])
        self.drop(set(terms))
        self.is_stale = False
        return gram, products[new] - through @ products[known]

    def products_with(self, values: np.ndarray) -> np.ndarray:
        """Of what the levels leave of each term, with values that come weighted."""
        if self.levels:
            values = values / (1 if self.weight is None else np.maximum(self.weight, 1e-30))
            for codes, table in zip(
                self.rows.codes, self._level_effects([(slice(None), values)], len(values))
            ):
                subtract_effects(values, codes, table)
            values = self.weighted(values).astype(np.float32, copy=False)
        bound = self.rows.bind(self.graph, self.terms)
        return self.rows.total(lambda tile: bound.values(tile) @ values[:, tile].T, bound.width)

    def on_part(self, terms: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients of a fit on only these terms, and their variances at unit noise."""
        at = [self.terms.index(term) for term in terms]
        inverse = np.linalg.inv(self.gram[np.ix_(at, at)] + np.diag(10 * self.ridge[at]))
        return inverse @ self._cross[at], inverse.diagonal()

    def noise_in_coefficients(self, count: int) -> np.ndarray:
        """Draws of the coefficients' error, if rows of weight 1 had noise of variance 1."""
        noise = np.random.default_rng(0).standard_normal((len(self.terms), count))
        return solve_triangular(self._factor[0], noise)

    def drop(self, terms: set[int]) -> None:
        """The residuals and coefficients are stale until the next `solve`."""
        if terms := terms & set(self.terms):
            keep = np.array([term not in terms for term in self.terms])
            self.terms = [term for term in self.terms if term not in terms]
            self.gram, self.squares = self.gram[np.ix_(keep, keep)], self.squares[keep]
            self.coefficients, self._cross = self.coefficients[keep], self._cross[keep]
            self.is_stale = True

    def solve(self) -> None:
        """One step from the last coefficients, and the residuals that it leaves."""
        ridge = _RIDGE
        while True:
            self.ridge = ridge * self.squares + 1e-12 * self.mass
            try:
                # Rounding may leave an eigenvalue below zero, and the ridge must dwarf it.
                cho_factor(self.gram + np.diag(self.ridge / 4), check_finite=False)
                break
            except np.linalg.LinAlgError:
                ridge *= 10
        self._factor = cho_factor(self.gram + np.diag(self.ridge), check_finite=False)
        for _ in range(3):
            right = self._cross + self.ridge[:, None] * self.coefficients
            self.coefficients = cho_solve(self._factor, right, check_finite=False)
        self._refresh()

    def inverse(self) -> np.ndarray:
        upper = np.triu(lapack.dpotri(self._factor[0])[0])
        return upper + np.triu(upper, 1).T

    def fitted(self, rows: Rows) -> np.ndarray:
        """On any rows, in the responses' own units. A level not seen here has no effect."""
        fitted = -rows.combined(self.graph, self.terms, self.coefficients)
        for codes, effects in zip(rows.codes, self.effects):
            subtract_effects(fitted, np.where(codes < len(effects), codes, -1), effects)
        return self.offset[:, None] - self.scale[:, None] * fitted

    def formula(self) -> Formula:
        """In the responses' own units. Fits of the same terms list them alike."""
        order = np.argsort(self.terms)
        program = self.graph.program([self.terms[j] for j in order])
        effects = [table * self.scale for table in self.effects]
        return Formula(program, self.offset, self.coefficients[order] * self.scale, effects)

    def _refresh(self) -> None:
        self._leave(self.responses - self.rows.combined(self.graph, self.terms, self.coefficients))

    def _leave(self, left: np.ndarray) -> None:
        self.effects = self._level_effects([(slice(None), left)], len(left))
        for codes, effects in zip(self.rows.codes, self.effects):
            subtract_effects(left, codes, effects)
        self.left, self.is_stale = left, False

    def _level_effects(self, parts: Iterable[tuple[slice, np.ndarray]], width: int) -> list:
        if self.levels is None:
            return []
        sums = [np.zeros((len(counts), width)) for counts in self.levels.counts]
        for rows, values in parts:
            for own, codes in zip(sums, self.rows.codes):
                add_sums(
                    own, codes[rows], values, None if self.weight is None else self.weight[rows]
                )
        return self.levels.solve(sums, _TOLERANCE, self.level_ridge)

    def _add_in_parts(self, new: list[int]) -> None:
        levels = sum(map(len, self.levels.counts)) if self.levels else 1
        step = max(_LEVEL_SUMS_AT_ONCE // levels, 1)
        for start in range(0, len(new), step):
            self._add(new[start : start + step])

    def _add(self, new: list[int]) -> None:
        if self.is_stale:
            self._refresh()
        rows, count, width = self.rows, len(new), len(self.left)
        alone, bound = rows.bind(self.graph, new), rows.bind(self.graph, new + self.terms)
        effects = self._level_effects(
            ((tile, alone.values(tile)) for tile in rows.tiles(alone.width)), count
        )

        def products(tile: slice) -> np.ndarray:
            values, left = bound.values(tile), self.left[:, tile].astype(np.float32)
            out = np.zeros((count + width + 1, len(values)), np.float32)
            root, own = 1 if self._root is None else self._root[tile], values[:count]
            before = own * root if effects else own
            for codes, table in zip(rows.codes, effects):
                subtract_effects(own, codes[tile], table)
            if self._root is not None:
                values *= root
                left *= root
            # With shrunken levels, taking their effects out twice is not taking them out once.
            out[:count, :count] = own @ (before if effects and self.level_ridge else own).T
            out[:count, count:] = own @ values[count:].T
            out[count:-1, :count], out[count:-1, count:] = left @ before.T, left @ values[count:].T
            out[-1, :count] = np.einsum("ij,ij->i", before, before)
            return out

        total = rows.total(products, bound.width)
        self.work += len(rows) * bound.width * (count + _PRODUCTS_A_VALUE)
        self.terms = new + self.terms
        self.gram = np.vstack([total[:count], np.hstack([total[:count, count:].T, self.gram])])
        self.squares = np.append(total[-1, :count], self.squares)
        self.coefficients = np.vstack([np.zeros((count, width)), self.coefficients])
        self._cross = total[count:-1].T + self.gram @ self.coefficients
