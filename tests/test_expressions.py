"""Expressions in the roles, against columns that pandas computed beforehand."""

import os
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from reading import frame, save
from support import assert_matches, assert_same, cli, cli_json, error_line, flags

import nos_dask as nos
from nos_dask.data import source
from nos_dask.data.dataset import Dataset
from nos_dask.data.usable import Usable
from nos_dask.spec import Analysis

GAP = np.nan
SMALL = pd.DataFrame(
    {
        "y": 1.0,
        "d": 1.0,
        "a": [4.0, 0.5, GAP, 9.0, 2.5],
        "n": np.array([100, 0, -100, 7, 3], np.int8),
        "net pay": [1.0, 2.0, 3.0, GAP, 5.0],
        "arm": ["drug", "placebo", None, "drug", "a:b"],
        "flag": pd.array([True, False, True, None, False]),
        "day": pd.date_range("2024-02-27", periods=5),
        "id": 2**62 + np.arange(5),
    }
)
A, N, PAY = SMALL["a"], SMALL["n"].astype(float), SMALL["net pay"]


def computed(data, **options):
    """The columns of the usable rows, as a pass sees them."""
    dataset = Dataset.find(data)
    opened = dataset.open(Analysis(**{"y": "y", "d": "d"} | options))
    (batch,) = source.batches(opened.layout, dataset.location_to_read(opened))
    usable = Usable.of(opened.roles, batch)
    return usable.batch.table.take(usable.keep).to_pandas()


def sales(n=3_000):
    rng = np.random.default_rng(0)
    state, year, age = rng.integers(6, size=n), rng.integers(2020, 2024, n), rng.uniform(20, 70, n)
    shock, visits, cost = (
        rng.normal(size=(6, 4))[state, year - 2020],
        rng.integers(1, 9, n),
        rng.random(n),
    )
    price = np.exp(0.3 * shock + cost + 0.3 * rng.normal(size=n))
    units = visits * np.exp(shock + age / 50 - 1.5 * np.log(price) + 0.3 * rng.normal(size=n))
    columns = {"units": units, "price": price, "visits": visits, "cost": cost, "age": age}
    return pd.DataFrame(columns | {"state": np.array(list("ABCDEF"))[state], "year": year})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("log(a)", np.log(A)),
        ("log1p(a) + log2(a) - log10(a)", np.log1p(A) + np.log2(A) - np.log10(A)),
        ("exp(-a) * sqrt(abs(n)) + arcsinh(n)", np.exp(-A) * N.abs() ** 0.5 + np.arcsinh(N)),
        ("floor(a) + 10 * ceil(a)", [44, 10, GAP, 99, 32]),
        ("n * n", N**2),
        ("n / 8", N / 8),
        ("n // 8 + n % 8 / 10", N // 8 + N % 8 / 10),
        ("-a ** 2 - n - 1", -(A**2) - N - 1),
        ("a ** 0", [1, 1, GAP, 1, 1]),
        ("min(a, 3) + max(n, 0)", A.clip(upper=3) + N.clip(lower=0)),
        ("`net pay` / a", PAY / A),
        ("a > 2.5", [1, 0, GAP, 1, 0]),
        ("0 < n <= 7", [0, 0, 0, 1, 1]),
        ("a / `net pay` >= 0.5", [1, 0, GAP, GAP, 1]),
        ("a > 1 or n < 0", [1, 0, 1, 1, 1]),
        ("not flag", [0, 1, 0, GAP, 1]),
        ("a is None", [0, 0, 1, 0, 0]),
        ("arm == 'a:b'", [0, 0, GAP, 0, 1]),
        ("(arm in ['drug']) * a + flag", [5, 0, GAP, GAP, 0]),
        ("day >= '2024-03-01'", [0, 0, 0, 1, 1]),
        (f"id > {2**62 + 1}", [0, 0, 1, 1, 1]),
        ("n != 0 and 1 / n > 0.1", [0, 0, 0, 1, 1]),
        ("log(n) if n > 0 else None", np.log(N.where(N > 0))),
        ("1 if a > 3 else n", [1, 0, GAP, 1, 3]),
    ],
)
def test_values(text, expected):
    found = computed(SMALL, x=text)[text].to_numpy(float, na_value=np.nan)
    np.testing.assert_allclose(found, expected, rtol=1e-14)


@pytest.mark.parametrize(
    "text",
    ["1 / n", "n / n", "1 / (1 / n)", "1 / n > 0", "sqrt(n + 1)", "exp(n * 10)", "id % 2", "a % n"],
)
def test_no_answer_is_never_taken_for_a_gap_or_a_number(text):
    with pytest.raises(nos.DataError, match="is undefined in the table"):
        computed(SMALL, x=text)


@pytest.mark.parametrize(
    "options",
    [
        {"y": "log(units / visits)", "d": "log(price)", "weights": "1 / visits"},
        {"y": "log(units)", "d": "log(price)", "z": "cost > 0.5", "r0": 500, "r": 800},
        {"y": "units > visits", "d": ["price > 2", "sqrt(cost)"], "model": "logistic"},
    ],
    ids=["weighted", "instrument", "logistic"],
)
def test_a_fit_equals_that_on_prepared_columns(options):
    raw = sales()
    texts = [
        text for role in ("y", "d", "z", "weights") for text in np.ravel(options.get(role, []))
    ]
    prepared = raw.assign(**{text: raw.eval(text) for text in [*texts, "floor(age / 10)"]})
    prepared["state:year"] = raw["state"] + ":" + raw["year"].astype(str)
    options = options | {"x": ["state:year", "floor(age / 10)"], "categorical": "floor(age / 10)"}
    result, expected = (nos.fit(own, **options, learner="lasso", seed=1) for own in (raw, prepared))
    assert_same(result, expected)
    assert result.facts.coded_as_one == expected.facts.coded_as_one


QUESTION = {"y": "log(units / visits)", "d": "log(price)", "x": ["state:year", "age ** 2"]}
QUESTION |= {"learner": "lasso", "seed": 1}


@pytest.mark.parametrize(
    "hold",
    [
        lambda table: save(table, "t.csv"),
        lambda table: save(table, "t.dta"),
        lambda table: nos.convert(save(table, "t.parquet"), "t.zarr"),
        lambda table: table.to_parquet("t", partition_cols=["year"]) or "t",
        lambda table: pl.from_pandas(table).lazy(),
        lambda table: dd.from_pandas(table, npartitions=7),
    ],
    ids=["csv", "stata", "zarr", "partitions", "polars", "dask"],
)
def test_every_source_gives_the_same(hold):
    table = sales().sort_values("year", ignore_index=True)
    assert_same(nos.fit(hold(table), **QUESTION), nos.fit(table, **QUESTION))


def test_an_elasticity_within_combined_categories_is_least_squares():
    table = sales()
    result = nos.fit(table, **QUESTION | {"x": "state:year", "learner": "auto"})
    logs = np.log(table.assign(units=table["units"] / table["visits"])[["units", "price"]])
    y, d = (logs - logs.groupby([table["state"], table["year"]]).transform("mean")).T.to_numpy()
    assert result.absorbed == {"state:year": 24}
    assert result.coef.item() == pytest.approx(d @ y / (d @ d), abs=1e-6)


def test_the_command_line_and_a_replay():
    save(sales(), "t.parquet")
    printed = cli_json("run", "t.parquet", *flags(QUESTION), "--direct", "--out", "run")
    assert_matches(printed, nos.fit(sales(), **QUESTION))
    assert abs(printed["coef"]["log(price)"] + 1.5) < 3 * printed["se"]["log(price)"]
    assert nos.verify("run", "t.parquet")[-1] == "The replay agrees."


def test_undefined_rows_are_counted_over_every_batch_and_block(monkeypatch):
    monkeypatch.setattr(source, "_BLOCK_ROWS", 600)
    monkeypatch.setattr(source, "_BATCH_ROWS", 100)
    table = sales(6_000)
    table.loc[777::7, "price"] = 0
    table.loc[5_000, "visits"] = 0
    table.loc[784::70, "units"] = GAP  # these rows are dropped anyway
    table.to_parquet("t.parquet", row_group_size=600)
    count = len(table.dropna().query("price == 0 and year > 2020"))
    first = table.dropna().query("price == 0 and year > 2020").index[0] + 1
    outcome = cli("run", "t.parquet", *flags(QUESTION), "--where", "year > 2020", "--direct")
    assert error_line(outcome).replace(f"{os.getcwd()}/", "") == (
        f"'log(price)' is undefined in {count} rows, first in t.parquet (row {first} of the data); "
        "'log(units / visits)' is undefined in 1 row, first in t.parquet (row 5,001 of the data): "
        "leave such rows out with `where`, or change the expression"
    )
    result = nos.fit("t.parquet", **QUESTION, where="price > 0 and visits > 0")
    assert result.n == len(table.dropna().query("price > 0 and visits > 0"))


def test_a_gap_in_an_input_drops_the_row_and_is_counted():
    table = sales().assign(price=lambda own: own["price"].mask(own.index < 25))
    assert nos.fit(table, **QUESTION).dropped == {"log(price)": 25}


def test_a_column_of_that_very_name_wins():
    table = SMALL.assign(**{"log(a)": 7.0, "arm:n": 8.0})
    assert computed(table, x=["log(a)", "arm:n"]).iloc[0].tolist() == [1, 1, 7, 8]


def test_a_pattern_leaves_out_what_the_other_roles_are_made_from():
    options = {"y": "log(units)", "d": "price / cost", "weights": "1 / visits"}
    roles = Dataset.find(sales()).roles(Analysis(**options, x=["*", "log(age)", "cost"]))
    assert roles.x == ("age", "state", "year", "log(age)", "cost")


def test_a_pattern_keeps_what_a_treatment_is_interacted_with():
    options = {
        "y": "units",
        "d": ["log(price)", "log(price) * age"],
        "z": ["cost", "cost * visits"],
    }
    roles = Dataset.find(sales()).roles(Analysis(**options, x="*"))
    assert roles.x == ("visits", "age", "state", "year")


def test_combinations_are_the_groups_that_pandas_finds():
    left = ["a:b", "a", "a\\", None, "\\N", "", "a"]
    right = ["c", "b:c", ":c", None, "\\N"]
    times = pd.date_range("2024-11-03", periods=4, freq="h", tz="America/New_York")  # 1:00 twice
    table = frame(1_400, s=left, t=right, f=[0.0, -0.0, GAP, 0.1, 1e-9, 2, 2, 2, 2], time=times)
    table["id"] = 2**62 + table.index % 11
    for parts in (["s", "t"], ["f", "time", "id"]):
        labels = computed(table, x=":".join(parts)).iloc[:, -1]
        groups = table.groupby(parts, dropna=False, sort=False).ngroup()
        assert list(pd.factorize(labels)[0]) == list(pd.factorize(groups)[0])


def test_a_text_file_keeps_what_an_expression_needs():
    save(frame(code=["1.1", "1.10"], country=["NA", "US", "FR"]), "t.csv")
    assert computed("t.csv", x="country == 'NA'").iloc[:, -1].tolist() == [True, False, False] * 20
    assert computed("t.csv", x="code:country").iloc[:, -1].nunique() == 6


def test_arithmetic_takes_the_codes_of_a_labelled_stata_variable():
    frame(grade=[1, 2]).to_stata("t.dta", value_labels={"grade": {1: "low", 2: "high"}})
    assert computed("t.dta", x="grade * 10").iloc[:2, -1].tolist() == [10, 20]
    assert computed("t.dta", x="grade == 'high'").iloc[:2, -1].tolist() == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y": "log(ar)"}, "y: unknown column 'ar' in 'log(ar)'; did you mean 'arm'?"),
        ({"y": "net py"}, "y: unknown column 'net py'; did you mean 'net pay'?"),
        ({"y": "lg(a)"}, "unknown function 'lg'; did you mean 'log'?"),
        ({"y": "log(a, 2)"}, "log takes one value"),
        ({"y": "a ^ 2"}, "write ** for a power"),
        ({"y": "log(a"}, "'log(a' is neither a column nor an expression ('(' was never closed)"),
        ({"y": "1 + 2"}, "it names no column"),
        ({"y": "a + 'b'"}, "'b' is not arithmetic"),
        ({"y": "a" + " + a" * 250}, "nests over 200 operations"),
        ({"y": "a" + " + a" * 20_000}, "neither a column nor an expression"),
        ({"y": "open('made', 'w')"}, "unknown function 'open'"),
        ({"y": "__import__('os').mkdir('made')"}, "is not arithmetic"),
        ({"y": "log(arm)"}, "cannot compute 'log(arm)': arm holds text values"),
        ({"y": "day - day"}, "day holds time values"),
        ({"d": "arm > 3"}, "arm holds text values, and 3 is not one"),
        ({"d": "a:n"}, "d: 'a:n' is a category, for x; a product is 'a * n'"),
        ({"x": "arm:dey"}, "x: unknown column 'dey' in 'arm:dey'; did you mean 'day'?"),
        ({"x": "a*n"}, "matches 'a_n': write '(a*n)' for the product"),
        ({"x": "a * m"}, "unknown column 'm' in 'a * m'"),
        ({"y": "log(a)", "x": "log(a)"}, "'log(a)' has two roles"),
        ({"cluster": "n > 0"}, "cluster: unknown column 'n > 0'"),
        ({"weights": "n > 0"}, "weights 'n > 0' must be numeric"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals(options, message):
    with pytest.raises(nos.NosError) as refusal:
        computed(SMALL.assign(a_n=1), **{"x": "flag"} | options)
    assert message in str(refusal.value)
    assert not Path("made").exists()
