"""Tables and helpers that several test modules use."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from servers import flags as flags

from nos_dask.cli import main

ROOT = Path(__file__).parent.parent
ROLES = {"y": "y", "d": ["d1", "d2"], "x": "x*"}
QUICK = ROLES | {"learner": "gbm", "r0": 500, "r": 800, "seed": 3}
THETA = np.array([1.0, -0.5])


def table(n=8_000, seed=0, q=5):
    """A confounded PLM whose effects are THETA."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(q, n))
    d1 = np.sin(x[0]) + 0.5 * x[1] + rng.normal(size=n)
    d2 = 0.5 * x[0] + 0.3 * d1 + rng.normal(size=n)
    y = THETA @ [d1, d2] + np.cos(x[0]) + x[1] + rng.normal(size=n)
    return pd.DataFrame({"y": y, "d1": d1, "d2": d2} | {f"x{j}": row for j, row in enumerate(x)})


def public(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public data set {name} is not beside the checkout")
    return path


def cli(*arguments):
    return CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)


def cli_json(*arguments):
    outcome = cli(*arguments, "--json")
    assert outcome.exit_code == 0, outcome.stderr
    return json.loads(outcome.stdout)


def error_line(outcome):
    """The cause that a failed command gave, with nothing else on stderr but its progress."""
    code = outcome.exit_code if hasattr(outcome, "exit_code") else outcome.returncode
    lines = [line for line in outcome.stderr.splitlines() if not line.startswith("... ")]
    assert (code, len(lines)) == (1, 1), outcome.stderr
    assert lines[0].startswith("error: ")
    return lines[0].removeprefix("error: ")


def assert_same(left, right, tolerance=1e-9):
    np.testing.assert_allclose(left.coef, right.coef, rtol=0, atol=tolerance)
    np.testing.assert_allclose(left.se, right.se, rtol=0, atol=tolerance)
    if left.sample is not None:
        assert left.sample["draws"].equals(right.sample["draws"])


def assert_matches(printed, result):
    """What --json or a flow gave, against a result from Python."""
    assert printed["n"] == result.n
    assert printed["coef"] == pytest.approx(result.coef.to_dict(), abs=1e-9)
    assert printed["se"] == pytest.approx(result.se.to_dict(), abs=1e-9)


def assert_recovers(effects, truth, largest_se):
    assert np.all(effects.se < largest_se), effects
    assert np.all(np.abs(effects.coef - truth) < 3.5 * effects.se), effects
