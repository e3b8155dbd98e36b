"""Absorbing categories, against dense least squares and pyfixest."""

import pickle
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from nos_dask.errors import ConvergenceError, StorageError
from nos_dask.learners.absorbing import (
    Indicators,
    LevelIndex,
    add_sums,
    indicators,
    schur,
    solver,
    spool,
    subtract_effects,
    tables,
)


def careers(random, rows, workers, firms, moves=0.1):
    """Workers, and firms along a chain that only a few movers hold together."""
    worker = random.integers(workers, size=rows)
    return [
        worker,
        np.minimum(worker * firms // workers + (random.random(rows) < moves), firms - 1),
    ]


def design(name, rows=2_000):
    random = np.random.default_rng(1)
    a, b, c = (random.integers(levels, size=rows) for levels in (250, 90, 7))
    return {
        "one": [a],
        "two": [b, a],
        "four": [c, a, b, random.integers(3, size=rows)],
        "nested": [a // 10, b, a, b // 30, a],
        "only nested": [a // 10, a],
        "islands": [a, b // 5 * 5 + a % 5],
        "islands of the smaller": [a, b, b % 3 * 7 + c],
        "chain": [*careers(random, rows, 300, 100), c],
        "chain of the smaller": [random.integers(300, size=rows), *careers(random, rows, 200, 70)],
        "age, period, cohort": [b, c, b + c],
        "one giant level": [np.where(random.random(rows) < 0.7, 5, a), b],
        "unused codes": [3 * b + 2, 2 * a],
        "singletons": [np.arange(rows) % (rows - 1_700) * (a > 20), b],
    }[name]


DESIGNS = [
    *("one", "two", "four", "nested", "only nested", "islands", "islands of the smaller", "chain"),
    *("chain of the smaller", "age, period, cohort", "one giant level", "unused codes"),
    "singletons",
]


@pytest.fixture(params=["factored", "written out", "streamed"])
def route(request, monkeypatch):
    """Sends small inputs the ways that large ones go."""
    if request.param != "factored":
        monkeypatch.setattr(schur, "DENSE_LEVELS", 0)
        monkeypatch.setattr(schur, "ENTRIES_PER_LEVEL", 0 if request.param == "streamed" else 999)
        monkeypatch.setattr(spool, "MEMORY_BYTES", 3_000)
        monkeypatch.setattr(indicators, "BLOCK_ROWS", 450)
        monkeypatch.setattr(tables, "PIECE_ROWS", 300)


def sums_of(codes, values, weight):
    sums = [np.zeros((own.max() + 1, len(values))) for own in codes]
    for total, own in zip(sums, codes):
        add_sums(total, own.astype(np.int32), values, weight)
    return sums


def effects_of(codes, values, weight=None, parts=1, threads=1, **options):
    with Indicators(len(codes), threads) as matrix:
        for rows in np.array_split(np.arange(len(codes[0])), parts):
            matrix.append([own[rows] for own in codes], None if weight is None else weight[rows])
        return matrix.solve(sums_of(codes, values, weight), **options)


def residuals_of(codes, values, weight=None, **options):
    left = values.copy()
    for own, effects in zip(codes, effects_of(codes, values, weight, **options)):
        subtract_effects(left, own.astype(np.int32), effects)
    return left


def dense(codes):
    return np.hstack([np.eye(own.max() + 1)[own] for own in codes])


def draw(codes, columns=3):
    """Values with large effects, and uneven weights of which some are zero."""
    random, rows = np.random.default_rng(2), len(codes[0])
    values = random.normal(size=(columns, rows))
    for own in codes:
        values += 3 * random.normal(size=(columns, own.max() + 1))[:, own]
    return values, random.lognormal(size=rows) * (random.random(rows) > 0.05) * (codes[0] != 2)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", DESIGNS)
def test_residuals_are_those_of_dense_least_squares(name, weighted, route):
    codes = design(name)
    values, weight = draw(codes)
    values[1], values[2] = 0, np.sin(codes[-1]) + 5  # nothing to fit, and nothing left
    root = np.sqrt(weight) if weighted else np.ones(len(weight))
    matrix, target = dense(codes) * root[:, None], (values * root).T
    expected = target - matrix @ np.linalg.lstsq(matrix, target, rcond=1e-10)[0]
    left = residuals_of(codes, values, weight if weighted else None, parts=3)
    np.testing.assert_allclose(left * root, expected.T, atol=1e-7, rtol=0)


@pytest.mark.parametrize("name", DESIGNS)
def test_one_matrix_serves_several_ridges(name, route):
    codes = design(name)
    values, weight = draw(codes)
    matrix, sums = dense(codes), sums_of(codes, values, weight)
    gram = matrix.T @ (matrix * weight[:, None])
    with Indicators(len(codes)) as own:
        own.append(codes, weight)
        own.solve(sums)
        for ridge in (0.05, 3, 40.0, 0.05):
            expected = np.linalg.solve(gram + ridge * np.eye(len(gram)), np.vstack(sums))
            effects = np.vstack(own.solve(sums, 1e-12, ridge))
            np.testing.assert_allclose(effects, expected, atol=1e-7, rtol=0)


@pytest.mark.parametrize("name", DESIGNS)
def test_residuals_whose_sums_are_only_rounding_stay_as_they_are(name, route):
    codes = design(name)
    left = residuals_of(codes, draw(codes)[0], tolerance=0)
    np.testing.assert_allclose(residuals_of(codes, left), left, atol=1e-9, rtol=0)


@pytest.mark.parametrize("name", ["four", "chain", "one giant level"])
def test_effects_ignore_splits_and_threads(name, route):
    codes = design(name)
    values, weight = draw(codes, columns=70)
    whole = effects_of(codes, values, weight, tolerance=1e-4)
    split = effects_of(codes, values, weight, parts=37, threads=3, tolerance=1e-4)
    np.testing.assert_allclose(np.vstack(split), np.vstack(whole), atol=1e-12, rtol=0)


def test_rows_may_follow_a_solution_and_lack_weights(route):
    codes = design("four")
    values, weight = draw(codes)
    weight[:1_000] = 1
    with Indicators(4) as matrix:
        first = [own[:1_000] for own in codes]
        matrix.append(first, None)
        matrix.solve(sums_of(first, values[:, :1_000].copy(), None))
        matrix.append([own[1_000:] for own in codes], weight[1_000:])
        effects = matrix.solve(sums_of(codes, values, weight))
        for own, counts, masses in zip(codes, matrix.counts, matrix.masses):
            np.testing.assert_array_equal(counts, np.bincount(own))
            np.testing.assert_allclose(masses, np.bincount(own, weight))
    np.testing.assert_allclose(np.vstack(effects), np.vstack(effects_of(codes, values, weight)))


def test_levels_without_weight_have_no_effect(route):
    codes = design("unused codes")
    values, weight = draw(codes)
    sums = [np.pad(own, ((0, 4), (0, 0))) for own in sums_of(codes, values, weight)]
    with Indicators(2) as matrix:
        assert matrix.free_levels() == [0, 0]
        assert not np.vstack(matrix.solve([0 * own for own in sums])).any()
        matrix.append(codes, weight)
        for own, total, effects in zip(codes, sums, matrix.solve(sums)):
            assert effects.shape == total.shape
            assert not effects[np.bincount(own, weight, len(total)) == 0].any()


@pytest.mark.parametrize(
    "name", [name for name in DESIGNS if "smaller" not in name and "cohort" not in name]
)
def test_free_levels_add_up_to_the_rank(name, route):
    codes = design(name)
    weight = draw(codes)[1]
    with Indicators(len(codes)) as matrix:
        matrix.append(codes, weight)
        assert sum(matrix.free_levels()) == np.linalg.matrix_rank(dense(codes)[weight > 0])


def test_free_levels_go_to_the_finest_categories():
    with Indicators(5) as matrix:
        matrix.append(design("nested", 20_000), None)
        assert matrix.free_levels() == [0, 89, 250, 0, 0]


@pytest.mark.parametrize("effects", [1, 2, 3])
def test_coefficients_equal_pyfixests(effects):
    pyfixest = pytest.importorskip("pyfixest")
    random, rows = np.random.default_rng(3), 60_000
    codes = [*careers(random, rows, 9_000, 2_500), random.integers(12, size=rows)][:effects]
    values, weight = draw(codes)
    values[0] += 0.5 * values[1] - values[2]
    weight += 0.1
    frame = pd.DataFrame(dict(zip("yxzwabc", [*values, weight, *codes])))
    fit = pyfixest.feols(
        f"y ~ x + z | {' + '.join('abc'[:effects])}",
        frame,
        weights="w",
        fixef_rm="none",
        demeaner=pyfixest.LsmrDemeaner(),
    )
    left = residuals_of(codes, values, weight) * np.sqrt(weight)
    np.testing.assert_allclose(
        np.linalg.lstsq(left[1:].T, left[0])[0], fit.coef(), atol=1e-6, rtol=0
    )


@pytest.mark.parametrize("shape", ["chain", "dense clumps", "chain of the smaller"])
def test_weak_connections_take_few_steps(shape, monkeypatch):
    monkeypatch.setattr(solver, "MOST_STEPS", 150)
    random, rows = np.random.default_rng(4), 400_000
    codes = careers(random, rows, 20_000, 5_000)
    if shape == "dense clumps":
        region = np.minimum(codes[0] // 200 + (random.random(rows) < 0.001), 99)
        codes[1] = 50 * region + random.integers(50, size=rows)
    if shape == "chain of the smaller":
        codes.append(random.integers(30_000, size=rows))
    noiseless = sum(np.cumsum(random.normal(size=own.max() + 1))[own] for own in codes)
    assert np.abs(residuals_of(codes, noiseless[None])).max() < 1e-6


def test_failure_to_converge_names_its_cause(monkeypatch):
    codes = design("chain")
    values = draw(codes)[0]
    monkeypatch.setattr(schur, "DENSE_LEVELS", 0)
    monkeypatch.setattr(solver, "MOST_STEPS", 1)
    monkeypatch.setattr(solver, "_FEW_LEVELS", 1_000)
    with pytest.raises(ConvergenceError, match="weakly connected"):
        effects_of(codes, values)
    values[0, 0] = np.nan
    with pytest.raises(ConvergenceError, match="not finite"):
        effects_of(codes, values)


def test_memory_does_not_grow_with_rows(monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_BYTES", 100_000)
    monkeypatch.setattr(indicators, "BLOCK_ROWS", 50_000)
    monkeypatch.setattr(tables, "PIECE_ROWS", 20_000)

    def peak(parts):
        random, sums = np.random.default_rng(5), [np.zeros((5_000, 1)), np.zeros((5_000, 1))]
        tracemalloc.start()
        with Indicators(2) as matrix:
            for _ in range(parts):
                codes = random.integers(5_000, size=(2, 50_000), dtype=np.int32)
                codes[:, ::2] = 0  # half of all rows in one level
                matrix.append(codes, None)
                for total, own in zip(sums, codes):
                    add_sums(total, own, np.sin(codes[:1]), None)
            matrix.solve(sums)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(8)  # compiles
    assert peak(40) < 1.5 * peak(8)


def test_a_full_disk_is_a_storage_error(monkeypatch):
    class Full:
        seek = close = staticmethod(lambda *_: None)

        def write(self, _):
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(spool, "MEMORY_BYTES", 0)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full())
    codes = design("two")
    with pytest.raises(StorageError, match="No space left"):
        effects_of(codes, draw(codes)[0])


def test_input_that_would_overrun_an_array_is_refused():
    codes, values = np.array([0, 2], np.int32), np.ones((1, 2))
    with Indicators(1) as matrix:
        matrix.append([codes], None)
        for call in (
            lambda: matrix.append([-codes], None),
            lambda: matrix.append([codes, codes], None),
            lambda: matrix.append([codes], np.ones(1)),
            lambda: matrix.append([codes], np.array([1, np.nan])),
            lambda: matrix.solve([np.zeros((2, 1))]),
            lambda: add_sums(np.zeros((2, 1)), codes, values, None),
            lambda: add_sums(np.zeros((3, 1)), codes, values, np.ones(1)),
            lambda: subtract_effects(values, codes, np.zeros((3, 2))),
        ):
            with pytest.raises(ValueError, match=r"need|not fit"):
                call()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [1, 3, 37])
def test_row_kernels_skip_unseen_levels(columns, dtype):
    random = np.random.default_rng(6)
    codes = random.integers(-1, 9, size=700, dtype=np.int32)
    values, weight = random.normal(size=(columns, 700)).astype(dtype), random.random(700)
    matrix, sums = codes[:, None] == np.arange(9), np.ones((9, columns))
    add_sums(sums, codes, values, weight)
    np.testing.assert_allclose(sums, 1 + matrix.T @ (values * weight).T, atol=1e-12)
    expected = (values - (matrix @ sums).T).astype(dtype)
    subtract_effects(values, codes, sums)
    np.testing.assert_array_equal(values, expected)


def test_index_numbers_keys_as_they_first_appear():
    random = np.random.default_rng(7)
    pool = random.integers(2**64, size=30_000, dtype=np.uint64)
    pool[:3] = 0, 2**64 - 1, 2**63
    keys = np.concatenate([pool[random.integers(20_000, size=90_000)], pool[:3]])
    expected, distinct = pd.factorize(keys)
    index = LevelIndex()
    assert (index.find(pool) == -1).all()
    codes = np.concatenate([index.add(part) for part in np.split(keys, [0, 5, 40_000])])
    np.testing.assert_array_equal(codes, expected)
    np.testing.assert_array_equal(index.keys, distinct)
    packed = pickle.dumps(index)
    assert len(packed) < 8 * len(distinct) + 500
    copy = pickle.loads(packed)
    with ThreadPoolExecutor(2) as threads:
        found = np.concatenate(list(threads.map(copy.find, np.split(pool, 10))))
    np.testing.assert_array_equal(found, pd.Index(distinct).get_indexer(pool))
    assert copy.add(pool[-1:]).tolist() == [len(index)]
    assert len(pickle.loads(pickle.dumps(LevelIndex()))) == 0
