"""A training set, with the preparations that its nuisances share, and the task to learn on it."""

import threading
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xgboost as xgb
from scipy.special import expit

from nos_dask.learners import kernels
from nos_dask.learners.linear import LinearDesign
from nos_dask.learners.predictors import LINEAR_PART
from nos_dask.stats.logit import log_loss

MOST_BINS = 255  # with one more for the smallest value, a bin's number fits a byte
# Coarse bins for screening, as quantiles. The tails are finer: nonlinearity often lives there.
_COARSE = np.array([0.01, 0.04, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.96, 0.99])
COARSE_BINS = len(_COARSE) + 2


@dataclass(frozen=True)
class Task:
    """Least squares, or with a `margin` a logistic regression that adds to that margin."""

    target: np.ndarray
    margin: np.ndarray | None = None

    def error(self, fit: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        mean = fit if self.margin is None else expit(self.margin[rows] + fit)
        return self.target[rows] - mean

    def loss(self, fit: np.ndarray, weight: np.ndarray, rows: slice = slice(None)) -> float:
        if self.margin is None:
            losses = (self.target[rows] - fit) ** 2
        else:
            losses = log_loss(self.target[rows], self.margin[rows] + fit)
        return float(losses @ weight[rows] / weight[rows].sum())


class TrainingSet:
    """Rows in random order with each cluster together, so that any slice is a fair hold-out."""

    def __init__(
        self,
        features: np.ndarray,
        levels: np.ndarray,
        weight: np.ndarray,
        rows: np.ndarray,
        frame: pd.DataFrame | None = None,
    ) -> None:
        """`frame` starts with the same features, as the user gave them."""
        self.features, self.levels, self.rows, self.frame = features, levels, rows, frame
        self.weight = (weight / weight.mean()).astype(np.float32).astype(float)
        self.weighted = bool(np.ptp(self.weight) > 0)
        count = len(weight)
        split = count - max(min(count // 5, 2_000), count // 10)
        self.train, self.held_out = slice(split), slice(split, count)
        self._lock, self._local = threading.Lock(), threading.local()
        self._linear: LinearDesign | None = None
        self._coarse: tuple[np.ndarray, np.ndarray] | None = None

    def subset(self, keep: np.ndarray) -> Self:
        features = np.compress(keep, self.features, axis=1)
        frame = None if self.frame is None else self.frame[keep]
        return type(self)(features, self.levels, self.weight[keep], self.rows[keep], frame)

    @property
    def linear(self) -> LinearDesign:
        with self._lock:
            if self._linear is None:
                self._linear = LinearDesign(self.features, self.levels, self.weight)
            return self._linear

    def between_bin_squares(self, signals: np.ndarray) -> np.ndarray:
        """How much of two centred signals on the training rows each feature's bins explain."""
        with self._lock:
            if self._coarse is None:
                edges = _order_statistics(self.features[:, :2_000], _COARSE)
                bins = kernels.coarse_bins(self.features, edges)
                ones = np.ones(signals.shape[1], np.complex64)
                self._coarse = bins, np.maximum(kernels.bin_sums(bins, COARSE_BINS, ones).real, 1)
        bins, counts = self._coarse
        sums = kernels.bin_sums(
            bins, COARSE_BINS, (signals[0] + 1j * signals[1]).astype(np.complex64)
        )
        return np.sum(np.array([sums.real, sums.imag]) ** 2 / counts, axis=2)

    def binned(self, rows: slice, bins: int = MOST_BINS) -> "Binned":
        """Every feature, binned once for all the nuisances that this thread fits."""
        made, key = vars(self._local), f"{rows} {bins}"
        if key not in made:
            made[key] = Binned(self, np.arange(len(self.features)), rows, most_bins=bins)
        return made[key]


class Binned:
    """XGBoost's view of some columns: `rows` to train on, and the remaining rows to stop on."""

    def __init__(
        self,
        data: TrainingSet,
        inputs: np.ndarray,
        rows: slice,
        linear_part: np.ndarray | None = None,
        most_bins: int = MOST_BINS,
    ) -> None:
        self.inputs, self.rows, values = inputs, rows, data.features
        if linear_part is not None:
            self.inputs = np.append(inputs, LINEAR_PART)
            values = np.vstack([values[inputs], linear_part.astype(np.float32)])
        elif len(inputs) < len(values):
            values = values[inputs]
        self.bins = min(max(values.shape[1] // 20, 24), most_bins)
        # Cosine spacing narrows the outer bins. With equal counts, the error of a steep tail
        # would stay in both nuisances however large the pilot grew, and bias the estimate.
        positions = (1 - np.cos(np.linspace(0, np.pi, self.bins))) / 2
        cuts = _order_statistics(values[:, :100_000], positions)
        reference = xgb.QuantileDMatrix(cuts.T, max_bin=self.bins + 1, nthread=1)
        self.train = xgb.QuantileDMatrix(
            values[:, rows].T, ref=reference, max_bin=self.bins + 1, nthread=1
        )
        if data.weighted:
            self.train.set_weight(data.weight[rows])
        self.held_out = xgb.DMatrix(np.ascontiguousarray(values[:, rows.stop :].T), nthread=1)


def _order_statistics(features: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Each feature's present values at relative `positions`; all of them where they are few."""
    picked = np.zeros((len(features), len(positions)), np.float32)
    for target, values in zip(picked, features):
        ordered = np.sort(values)
        ordered = ordered[: np.searchsorted(ordered, np.nan)]
        rises = ordered[1:] != ordered[:-1]
        if np.count_nonzero(rises) >= len(positions):
            target[:] = ordered[np.rint(positions * (len(ordered) - 1)).astype(np.intp)]
        elif len(ordered):
            target[:] = np.resize(np.append(ordered[0], ordered[1:][rises]), len(positions))
    return picked
