import operator
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from nos_dask.stats.draws import Candidates, Draw
from nos_dask.stats.partition import fold_of
from nos_dask.stats.randomness import scramble, uniform
from nos_dask.stats.residuals import Residuals


def drawn(draw, scores, parts=None):
    rows = Residuals(scores, scores[None])
    parts = [np.arange(len(scores))] if parts is None else parts
    candidates = (Candidates.of(draw, part, scores[part], rows.take(part)) for part in parts)
    return reduce(operator.add, candidates).finish()


def counts_over_seeds(r, poisson, scores, seeds):
    counts = np.zeros((seeds, len(scores)))
    for seed, row in enumerate(counts):
        sample = drawn(Draw(r, poisson, seed), scores)
        row[sample.rows] = sample.counts
    return counts


@pytest.mark.parametrize("r", [5, 60])
def test_draws_with_replacement_are_multinomial(r):
    scores = np.geomspace(1, 40, 20)
    pi, counts = scores / scores.sum(), counts_over_seeds(r, False, scores, 2_000)
    assert np.all(counts.sum(axis=1) == r)
    assert stats.chisquare(counts.sum(axis=0), 2_000 * r * pi).pvalue > 1e-3
    assert counts[:, -1].var() == pytest.approx(r * pi[-1] * (1 - pi[-1]), rel=0.12)


def test_poisson_inclusion_frequencies():
    scores = np.geomspace(1, 40, 20)
    chance = np.minimum(8 * scores / scores.sum(), 1)
    share = counts_over_seeds(8, True, scores, 2_000).mean(axis=0)
    assert np.all(np.abs(share - chance) <= 4 * np.sqrt(chance * (1 - chance) / 2_000))


@given(st.integers(0, 2**40), st.integers(1, 400), st.booleans(), st.lists(st.integers(0, 300)))
def test_chunking_and_merge_order_change_nothing(seed, r, poisson, cuts):
    rng, draw = np.random.default_rng(seed), Draw(r, poisson, seed)
    scores, parts = rng.lognormal(size=300), np.split(np.arange(300), sorted(cuts))
    whole = drawn(draw, scores)
    pieced = drawn(draw, scores, [parts[i] for i in rng.permutation(len(parts))])
    assert np.array_equal(whole.rows, pieced.rows)
    assert np.array_equal(whole.counts, pieced.counts)
    assert np.array_equal(pieced.residuals.outcome, scores[pieced.rows])
    np.testing.assert_allclose(whole.a, pieced.a, rtol=1e-12)


def test_streams_are_uniform_and_independent():
    rows = np.arange(200_000)
    first = uniform(1, "pilot", rows)
    assert stats.kstest(first, "uniform").pvalue > 1e-3
    for other in (
        uniform(1, "draw", rows),
        uniform(2, "pilot", rows),
        uniform(1, "pilot", rows + 1),
    ):
        assert abs(np.corrcoef(first, other)[0, 1]) < 4 / np.sqrt(len(rows))


def test_the_generator_is_splitmix64():
    """Its first output from state 0. A change here would change every recorded run's replay."""
    assert scramble(np.array([0x9E3779B97F4A7C15], np.uint64))[0] == 0xE220A8397B1DCDAF


@pytest.mark.parametrize("folds", [2, 3])
def test_finer_folds_nest(folds):
    rows = np.arange(50_000)
    assert np.array_equal(fold_of(7, 0, rows, 2 * folds) // 2, fold_of(7, 0, rows, folds))
