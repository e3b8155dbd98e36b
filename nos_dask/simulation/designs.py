"""The paper's designs (its section 5 and A3.4), and harder ones. Every true effect is 1."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import expit, ndtri

from nos_dask.errors import OptionError, suggest
from nos_dask.spec import Simulation

_BLOCK = 50_000
GAMMA = 0.4 * (1 + np.arange(1, 11) / 20)
# Each takes the first ten controls, as rows x[0] to x[9].
Function = Callable[[np.ndarray], np.ndarray]


def _index(x: np.ndarray) -> np.ndarray:
    return GAMMA @ x


def _plm_c(x: np.ndarray) -> np.ndarray:
    products = 0.1 * (x[0] * x[1] + x[2] * x[3] + x[4] ** 2)
    waves = 0.5 * (np.cos(x[6]) - np.sin(x[5]) ** 2)
    return products + waves + 1 / (1 + x[7] ** 2) - expit(-x[8]) + 0.25 * (x[9] > 0)


def _logistic_c(x: np.ndarray) -> np.ndarray:
    products = x[0] + x[1] * x[2] + x[3] * x[4] + x[5] ** 3
    return 0.1 * (products - np.sin(x[6] ** 2) + np.cos(x[7]) + 1 / (1 + x[8] ** 2) - expit(-x[9]))


def _hard(x: np.ndarray) -> np.ndarray:
    """A confounder that no additive model captures."""
    return x[0] * x[1] + np.sin(2 * x[2]) + np.abs(x[3]) * (x[4] > 0)


def _hard_g(x: np.ndarray) -> np.ndarray:
    return 1.5 * _hard(x) + 0.5 * x[5] ** 2 - x[0]


def _paper_m(x: np.ndarray) -> np.ndarray:
    return np.array(
        [0.1 * x[0] * x[1], np.sin(x[2]), np.log1p(np.abs(x[3] + x[4])), 0.1 * np.exp(x[5])]
    )


def _equicorrelated(generator: np.random.Generator, count: int, rows: int) -> np.ndarray:
    """Standard normal rows with correlation 0.5."""
    values = generator.standard_normal((count, rows), np.float32)
    values += generator.standard_normal(rows, np.float32)
    values *= np.float32(np.sqrt(0.5))
    return values


@lru_cache(maxsize=1)  # a replication's designs share their controls, which cost the most
def _controls(seed: int, start: int, q: int, rows: int) -> np.ndarray:
    return _equicorrelated(np.random.default_rng([seed, start]), q, rows)


class Table(NamedTuple):
    """One row of each array a column. `g`, `m` and `h` are the truth, for the oracle."""

    y: np.ndarray
    d: np.ndarray
    z: np.ndarray
    x: np.ndarray
    g: np.ndarray
    m: np.ndarray
    h: np.ndarray

    def columns(self) -> dict[str, np.ndarray]:
        named = {"y": self.y}
        for prefix in "dzx":
            named |= {f"{prefix}{j + 1}": row for j, row in enumerate(getattr(self, prefix))}
        return {name: values.astype(np.float32, copy=False) for name, values in named.items()}


@dataclass(frozen=True)
class Design:
    model: str
    g: Function
    errors: str = "i"
    hard: bool = False  # one treatment, driven by the same confounder as the outcome
    binary: bool = False
    sorted: bool = False
    intercept: float = 0.0

    @property
    def treatments(self) -> int:
        return 1 if self.hard or self.model == "logistic" else 4

    @property
    def roles(self) -> dict[str, Any]:
        numbers = range(1, self.treatments + 1)
        z = [f"z{j}" for j in numbers] if self.model == "pliv" else []
        return {"model": self.model, "y": "y", "d": [f"d{j}" for j in numbers], "z": z, "x": "x*"}

    def generate(self, simulation: Simulation, start: int, rows: int) -> Table:
        generator = np.random.default_rng([simulation.seed, start, 1])
        controls = _controls(simulation.seed, start, simulation.q, rows)
        if self.sorted:  # x1 rises through the table; the others keep their law given x1
            first = ndtri((start + np.arange(rows) + 0.5) / simulation.n)
            controls = controls + (0.5 * (first - controls[0])).astype(np.float32)
            controls[0] = first
        x, p = controls[:10].astype(float), self.treatments
        g, z, h = self.g(x) + self.intercept, np.zeros((0, rows)), np.zeros((0, rows))
        shocks = _equicorrelated(generator, p + 1, rows).astype(float)
        v = shocks[:p] * (1 if p == 1 else 2**-0.25)
        m = _hard(x)[None] if self.hard else _paper_m(x)
        if self.model == "logistic" and not self.hard:
            m = 0.1 * (x[0] * x[1] + x[2] + x[3])[None]
        if self.model == "pliv":
            h = m if self.hard else x[:4]
            z = h + _equicorrelated(generator, p, rows) * 2**-0.25
            m, v = h + x[4 : 4 + p], v + z - h
        d = m + v
        if self.binary:
            m = expit(m)
            d = (generator.random(rows) < m).astype(float)
        signal = d.sum(axis=0) + g
        if self.model == "logistic":
            return Table(generator.random(rows) < expit(signal), d, z, controls, g, m, h)
        # Table 3 of the paper matches an error of SD 4 with correlation 0.5, not its printed one.
        normal = shocks[p] if self.model == "pliv" else generator.standard_normal(rows)
        if self.errors == "ii":
            u = 3 * normal / np.sqrt(generator.chisquare(3, rows) / 3)
        else:
            u = normal * {"i": 4, "iii": 4.5, "iv": 3 + 1.5 * np.abs(d[0]), "low": 0.4}[self.errors]
        return Table(signal + u, d, z, controls, g, m, h)


def _all_designs() -> dict[str, Design]:
    linear = {"a": _index, "b": lambda x: 2 * expit(_index(x)), "c": _plm_c}
    logistic = {"a": _index, "b": lambda x: expit(_index(x)), "c": _logistic_c}
    designs = {}
    for name, g in linear.items():
        designs[f"plm-{name}"] = Design("plm", g)
        designs |= {f"plm-{name}-{e}": Design("plm", g, e) for e in ("ii", "iii", "iv")}
        designs[f"pliv-{name}"] = Design("pliv", g)
        designs[f"logistic-{name}"] = Design("logistic", logistic[name])
    hard = Design("plm", _hard_g, "low", hard=True)
    return designs | {
        "plm-hard": hard,
        "plm-heavy": replace(hard, errors="ii"),
        "plm-binary": replace(hard, binary=True),
        "plm-sorted": replace(hard, sorted=True),
        "plm-binary-heavy": replace(hard, binary=True, errors="ii"),
        "pliv-hard": replace(hard, model="pliv"),
        "logistic-hard": Design("logistic", lambda x: 0.5 * x[5] - 0.7 * _hard(x), hard=True),
        "logistic-rare": Design("logistic", logistic["b"], intercept=-6.4),
    }


DESIGNS = _all_designs()


def design_named(name: str) -> Design:
    if name not in DESIGNS:
        hint = suggest(name, DESIGNS) or f"; the designs are {', '.join(DESIGNS)}"
        raise OptionError(f"unknown design {name!r}{hint}")
    return DESIGNS[name]


def blocks(simulation: Simulation) -> Iterator[pa.Table]:
    """The table, a block at a time, as float32."""
    design, size = design_named(simulation.design), min(_BLOCK, 10_000_000 // simulation.q)
    for start in range(0, simulation.n, size):
        yield pa.table(
            design.generate(simulation, start, min(size, simulation.n - start)).columns()
        )
