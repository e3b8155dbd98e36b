"""Exact least squares on the indicators of many categories, in memory that grows with levels."""

from nos_dask.learners.absorbing.index import LevelIndex
from nos_dask.learners.absorbing.indicators import Indicators
from nos_dask.learners.absorbing.rows import add_sums, subtract_effects

__all__ = ["Indicators", "LevelIndex", "add_sums", "subtract_effects"]
