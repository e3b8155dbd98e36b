"""Tables with known average effects, for benchmarks/averages.py and the tests."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax

NAMES = ("heterogeneous", "overlap", "rare", "arms", "rough")
CONTROLS = 10


class Design(NamedTuple):
    frame: pd.DataFrame
    means: np.ndarray  # by arm and row
    chances: np.ndarray

    def oracle(self) -> tuple[np.ndarray, np.ndarray]:
        """The doubly robust estimates and their standard errors, with the true nuisances."""
        is_in = self.frame["d"].to_numpy() == np.arange(len(self.means))[:, None]
        scores = self.means + is_in / self.chances * (self.frame["y"].to_numpy() - self.means)
        effects = scores[1:] - scores[0]
        return effects.mean(axis=1), effects.std(axis=1) / np.sqrt(len(self.frame))


def curve(x0: np.ndarray) -> np.ndarray:
    """The mean effect of the first treated arm given x0, in every design but `rough`."""
    return 1 + x0 + np.sin(2 * x0)


def truth(name: str) -> np.ndarray:
    return np.array([1.0, -0.5] if name == "arms" else [1.0])


def design(name: str, n: int, seed: int) -> Design:
    rng = np.random.default_rng([NAMES.index(name), n, seed])
    x = rng.normal(size=(CONTROLS, n))
    columns = {f"x{j}": own for j, own in enumerate(x)}
    base = 5 + x[0] + np.sin(2 * x[1]) + 0.5 * x[2] * x[3] + np.abs(x[4])
    effects = [curve(x[0]) + 1.5 * (x[1] ** 2 - 1) + 2 * ((x[2] > 0) - 0.5)]
    index = 0.6 * x[0] + 0.4 * (np.abs(x[1]) - 0.8) - 0.4 * x[2] + 0.3 * np.tanh(x[3] * x[4])
    log_odds = {"overlap": [2.5 * index], "rare": [index - 4.2]}.get(name, [index])
    if name == "arms":
        effects.append(-0.5 - 2 * x[0] + x[3] * x[4])
        log_odds.append(-0.7 * x[0] + 0.4 * x[3] - 0.3)
    if name == "rough":  # categories, counts, steps and a skewed control
        kind, count, skewed = rng.integers(6, size=n), rng.poisson(2, n), np.exp(x[5])
        columns |= {
            "x5": skewed,
            "x6": count,
            "x7": pd.Categorical.from_codes(kind, list("abcdef")),
        }
        columns |= {"x8": 1.0 * (x[8] > 0.5)}
        base = 5 + 2 * (x[0] > 0.4) * (x[1] < 0.8) + np.log1p(skewed) * (1 + (kind % 3 == 0))
        base += np.minimum(count, 3) * np.cos(2 * x[2]) + (kind == 1) * np.abs(x[3]) + (x[8] > 0.5)
        effects = [
            1 + 3 * ((x[0] > 0) - 0.5) * (1 + (x[1] > 0.5)) + (kind - 2.5) * np.abs(x[2]) / 2
        ]
        log_odds = [
            1.2 * (x[0] > 0.4) * (x[1] < 0.8) + 0.5 * np.cos(2 * x[2]) * (count > 1)
            + 0.7 * (kind % 3 == 0) + 0.5 * np.log1p(skewed) - 1.7
        ]  # fmt: skip
    chances = softmax(np.array([np.zeros(n), *log_odds]), axis=0)
    means = base + np.array([np.zeros(n), *effects])
    arm = np.sum(rng.random(n) > chances.cumsum(axis=0)[:-1], axis=0)
    y = means[arm, np.arange(n)] + rng.normal(size=n) * (0.8 + 0.4 * (arm > 0))
    return Design(pd.DataFrame({"y": y, "d": arm} | columns), means, chances)
