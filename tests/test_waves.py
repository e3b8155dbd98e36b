"""The weights of labels, and the size of a further wave, against simulation and algebra."""

import numpy as np
import pytest

from nos_dask import OptionError
from nos_dask.measuring.maths.budget import LabelErrors, labels_for
from nos_dask.measuring.maths.waves import Wave, label_weights, wave_keys


def draw(seed, earlier, importance, r):
    taken = np.concatenate([[], *(wave.rows for wave in earlier)])
    rows = np.setdiff1d(np.arange(len(importance)), taken)
    keys = wave_keys(seed, len(earlier), rows, importance[rows])
    order = np.argsort(keys)
    return Wave(rows[order], importance[rows[order]], keys[order], np.inf).head(r)


@pytest.mark.parametrize("measured", [(12, 12, 12), (7, 12, 4), (12, 0, 0)])
def test_every_row_weighs_one_on_average_however_later_waves_react(measured):
    rng, count, runs = np.random.default_rng(0), 60, 3_000
    first, y = np.exp(rng.normal(size=count)), rng.normal(size=count)
    labelled = np.concatenate([np.arange(12) < own for own in measured])
    weights = np.zeros((runs, count))
    for seed, own in enumerate(weights):
        waves = [draw(seed, [], first, 12)]
        for _ in range(2):  # the chances swing with the last wave's top label
            waves.append(draw(seed, waves, first ** np.sign(y[waves[-1].rows[0]]), 12))
        rows = np.concatenate([wave.rows for wave in waves])
        own[rows] = label_weights(waves, labelled, np.ones(36), count)
    z = (weights.mean(axis=0) - 1) / np.maximum(weights.std(axis=0) / np.sqrt(runs), 1e-9)
    assert np.abs(z).max() < 4.5
    totals = weights @ y
    assert abs(totals.mean() - y.sum()) < 3.5 * totals.std() / np.sqrt(runs)
    assert np.mean((weights * (weights - 1)) @ y**2) == pytest.approx(totals.var(), rel=0.15)


def test_under_equal_chances_all_labels_weigh_alike():
    waves, ones = [], np.ones(40_000)
    for r in (4_000, 20_000, 8_000):
        waves.append(draw(1, waves, ones, r))
    weights = label_weights(waves, np.ones(32_000, bool), np.ones(32_000), len(ones))
    np.testing.assert_allclose(weights, 40 / 32, rtol=0.01)
    waves.append(draw(1, waves, ones, 8_000))
    np.testing.assert_allclose(label_weights(waves, ones > 0, ones, len(ones)), 1)


def test_a_target_takes_the_labels_that_simple_random_sampling_says():
    n, m = 100_000, 2_500
    errors = LabelErrors(np.full((1, m), 1 / n), np.full(m, n / m))  # a mean of unit noise

    def more(target):
        return labels_for(target, np.array([1 / m]), errors, np.ones(m), m, n)

    assert more(0.021) == 0
    for total in (5_000, 40_000):
        assert total <= m + more(total**-0.5) <= 1.02 * total
    with pytest.raises(OptionError, match=r"out of reach: .* 97,500 rows .* about 0.0032"):
        more(0.003)
