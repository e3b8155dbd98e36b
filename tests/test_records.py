"""Run records, reports, exports and the catalog."""

import csv
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
from html import escape
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from sklearn.linear_model import Ridge
from support import QUICK, ROLES, ROOT, assert_matches, assert_same, cli, cli_json, flags, table

import nos_dask as nos
from nos_dask.results import plots, summary
from nos_dask.stats.allowance import Allowance

HOSTILE = "=<script>alert(1)</script>|a_b & 50% [x](y)\n\\end"


def rich_table():
    frame = table()
    return frame.assign(
        z1=frame.d1 + frame.x4, g=["a", "b"] * 4_000, c=np.arange(8_000) // 50, w=1 + frame.x0**2
    )


@pytest.fixture
def saved():
    table().to_parquet("t.parquet", compression=None, use_dictionary=False)
    result = nos.fit("t.parquet", **QUICK)
    result.save("run")
    return result


@pytest.mark.parametrize(
    "options",
    [
        QUICK,
        QUICK | {"by": "g", "cluster": "c", "weights": "w", "sampling": "poisson"},
        {"y": "y", "d": "d1", "z": "z1", "x": "x*", "method": "full", "repeats": 2, "seed": 1},
        {"y": "g", "d": "d1", "x": "x*", "model": "logistic", "method": "scan", "seed": 1},
    ],
)
def test_a_record_opens_whole_and_verifies(options):
    result = nos.fit(rich_table(), **options)
    result.save("run", probabilities=True)
    loaded = nos.load("run")
    assert_same(loaded, result, tolerance=0)
    assert str(loaded) == str(result)
    assert loaded.report() == Path("run/report.html").read_text()
    assert np.array_equal(loaded.probabilities.compute(), result.probabilities.compute())
    assert nos.verify("run", rich_table())[-2:] == [
        "The fingerprint matches.",
        "The replay agrees.",
    ]


def test_the_first_format_still_opens():
    record = ROOT / "tests" / "records" / "format-1"
    result = nos.load(record)
    assert json.loads((record / "record.json").read_text())["format"] == 1
    assert len(nos.verify(record)) == 2
    assert result.sample["draws"].sum() == 200
    assert result.groups.se.gt(0).all()
    assert result.sensitivity()["rv"].gt(0).all()
    assert result.origin.fitted()["encoding"]["controls"][0]["name"] == "x0"
    assert "Effects by g" in result.report()


def test_a_record_replays_under_the_multiple_that_it_was_made_with(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(Allowance, "slower_if_noisy", lambda own, main: own)
        result = nos.fit(table(), **QUICK | {"r0": 2_000}, refit=False)
    assert (nos.fit(table(), **QUICK | {"r0": 2_000}, refit=False).se > result.se).all()
    assert nos.verify(result.save("run"), table())[-1] == "The replay agrees."


def test_a_record_holds_no_raw_values(saved):
    content = b"".join(path.read_bytes() for path in Path("run").iterdir())
    row = table().iloc[saved.sample.index[0]]
    assert not any(np.float64(value).tobytes() in content for value in row)
    assert saved.evidence.sample.residuals.outcome[0].tobytes() in content


def test_records_are_never_overwritten_or_left_in_part(saved, monkeypatch):
    before = Path("run/record.json").read_bytes()
    with pytest.raises(nos.OptionError, match="already exists"):
        nos.fit("t.parquet", **QUICK | {"seed": 9}).save("run")
    assert Path("run/record.json").read_bytes() == before
    os.remove("t.parquet")
    with pytest.raises(nos.DataError):
        saved.save("other", probabilities=True)
    assert os.listdir() == ["run"]


def reseal(name):
    lines = Path("run/SHA256SUMS").read_text().splitlines()
    fresh = f"{hashlib.sha256(Path('run', name).read_bytes()).hexdigest()}  {name}"
    Path("run/SHA256SUMS").write_text("\n".join(fresh if s.endswith(name) else s for s in lines))


@pytest.mark.parametrize("name", ["record.json", "evidence.npz", "report.html", "SHA256SUMS"])
def test_a_tampered_file_fails_verify(saved, name):
    assert cli("verify", "run").exit_code == 0
    content = Path("run", name).read_bytes()
    Path("run", name).write_bytes(content[:40] + b"!" + content[41:])
    outcome = cli("verify", "run")
    assert outcome.exit_code == 1
    assert "does not match its checksum" in outcome.stderr


@pytest.mark.parametrize("part", ["theta", "data"])
def test_an_edited_estimate_fails_verify_even_with_fresh_checksums(saved, part):
    content = json.loads(Path("run/record.json").read_text())
    stored = content["estimates"]["overall"][part]
    stored["values"] = (np.array(stored["values"]) * 0.99).tolist()
    Path("run/record.json").write_text(json.dumps(content))
    reseal("record.json")
    with pytest.raises(nos.RecordError, match="do not follow"):
        nos.verify("run")


def test_an_edited_summary_fails_verify_even_with_fresh_checksums(saved):
    Path("run/summary.csv").write_text(Path("run/summary.csv").read_text().replace("d1,", "d1,1"))
    reseal("summary.csv")
    with pytest.raises(nos.RecordError, match=r"summary\.csv"):
        nos.verify("run")


def test_a_newer_format_is_refused(saved):
    Path("run/record.json").write_text('{"format": 99}')
    reseal("record.json")
    with pytest.raises(nos.RecordError, match="upgrade"):
        nos.load("run")


def test_verify_with_data_accepts_a_copy_and_rejects_one_edited_value(saved):
    assert "The fingerprint matches" in cli("verify", "run", "--data", "t.parquet").stdout
    shutil.copy("t.parquet", "copy.parquet")
    assert "as it does for a copy" in cli("verify", "run", "--data", "copy.parquet").stdout
    frame = table()
    frame.loc[4_321, "y"] += 1
    frame.to_parquet("t.parquet")
    assert "fingerprint differs" in cli("verify", "run", "--data", "t.parquet").stderr


def test_an_estimator_is_recorded_by_class_and_parameters():
    nos.fit(table(), **QUICK | {"learner": Ridge(alpha=3)}).save("run")
    assert nos.load("run").provenance["options"]["learner"]["parameters"]["alpha"] == "3"
    with pytest.raises(nos.RecordError, match="pass it"):
        nos.verify("run", table())
    assert nos.verify("run", table(), learner=Ridge(alpha=3))[-1] == "The replay agrees."


def test_diff_names_what_changed(saved):
    table(seed=1).to_parquet("t.parquet")
    other = nos.fit("t.parquet", **QUICK | {"r": 900})
    found = nos.diff("run", other.save("second"))
    assert found.options == {"r": (800, 900)}
    assert "fingerprint" in found.data
    assert not found.versions
    np.testing.assert_allclose(found.estimates["change"], other.coef - saved.coef)
    assert "r: 800 -> 900" in cli("diff", "run", "second").stdout


@pytest.fixture(scope="module")
def hostile():
    frame = table().rename(columns={"d1": HOSTILE}).assign(g=[HOSTILE, "b"] * 4_000)
    return nos.fit(frame, **QUICK | {"d": [HOSTILE, "d2"]}, by="g")


def test_users_text_stays_text(hostile):
    for html in (hostile.report(), hostile._repr_html_()):
        assert "<script" not in html
        assert "&lt;script&gt;" in html
    for svg in plots.plots_of(hostile).values():
        assert not [e for e in ElementTree.fromstring(svg).iter() if "script" in e.tag]
    escaped = r"=\<script\>alert(1)\</script\>\|a\_b \& 50% \[x\](y) \\end"
    assert f"| {escaped} |" in hostile.export("markdown")
    assert "<script>" not in summary.as_markdown(hostile)
    assert r"\textbar{}a\_b \& 50\% {[}x{]}(y) \textbackslash{}end &" in hostile.export("latex")
    rows = list(csv.reader(io.StringIO(hostile.export("csv"))))
    assert rows[1][0] == f"'{HOSTILE}"
    assert float(rows[2][1]) == hostile.coef["d2"]


def in_a_browser(path):
    """The page once it has loaded."""
    browser = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    arguments = [
        *quiet.split(),
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={os.getcwd()}/browser",
    ]
    arguments += ["--host-resolver-rules=MAP * ~NOTFOUND", *["--no-sandbox"] * (os.geteuid() == 0)]
    line = [browser, *arguments, "--dump-dom", Path(path).absolute().as_uri()]
    return subprocess.run(line, capture_output=True, text=True, timeout=120, check=True).stdout


MEASURING = """<script>onload = () => {
  const page = frames[0].document, texts = page.createTreeWalker(page.body, NodeFilter.SHOW_TEXT);
  const overflow = page.documentElement.scrollWidth > frames[0].innerWidth;
  const found = {words: 0, broken: [], overflow};
  for (let text; text = texts.nextNode();) for (const word of text.data.matchAll(/\\w+/g)) {
    const range = page.createRange();
    range.setStart(text, word.index), range.setEnd(text, word.index + word[0].length);
    found.words++;
    if (range.getClientRects().length > 1) found.broken.push(word[0]);
  }
  document.title = JSON.stringify(found);
}</script>"""


@pytest.mark.slow
@pytest.mark.parametrize("width", [360, 1_280])
def test_the_report_breaks_no_word_and_fits_the_window(width):
    long = "customer_lifetime_discount_percentage_last_quarter"
    frame = rich_table().rename(columns={"y": long, "d1": f"{long}_1", "g": f"{long}_group"})
    result = nos.fit(frame, **QUICK | {"y": long, "d": [f"{long}_1", "d2"]}, by=f"{long}_group")
    window = f'<iframe width={width} srcdoc="{escape(result.report())}"></iframe>'
    Path("page.html").write_text(window + MEASURING)
    found = json.loads(re.search("<title>({.*})</title>", in_a_browser("page.html"))[1])
    assert found.pop("words") > 300
    assert found == {"broken": [], "overflow": False}


@pytest.mark.slow
def test_the_report_in_a_browser(hostile):
    page = in_a_browser(f"{hostile.save('run')}/report.html")
    assert "<script" not in page
    assert "http" not in page.replace("http-equiv", "").split("Provenance")[0].split("base64")[0]
    for expected in (
        "&lt;script&gt;alert(1)",
        "effective sample size",
        "Time by stage",
        "fingerprint",
    ):
        assert expected in page


def test_report_and_compare_commands(saved):
    assert cli("report", "run", "--format", "latex").stdout == saved.export("latex")
    options = flags(ROLES | {"learners": ["lasso", "gbm"], "seeds": [3], "r0": 500, "r": 800})
    rows = cli_json("compare", "t.parquet", *options, "--direct", "--out", "c")
    assert [row["coef"] for row in rows if row["learner"] == "gbm"] == pytest.approx(
        list(saved.coef)
    )
    assert sorted(p.suffix for p in Path("c").iterdir()) == [".csv", ".md", ".svg", ".tex"]


def test_a_catalog_entry_brings_roles_and_options(saved, monkeypatch):
    entry = {
        "location": "../t.parquet",
        "columns": ROLES,
        "options": {"learner": "gbm", "r0": 500, "r": 50},
    }
    os.mkdir("project")
    Path("project/c.yaml").write_text(yaml.safe_dump({"datasets": {"mine": entry}}))
    printed = cli_json(
        "run", "mine", "--catalog", "project/c.yaml", "--r", 800, "--seed", 3, "--direct"
    )
    assert_matches(printed, saved)
    monkeypatch.setenv("WHERE", os.getcwd())
    entry["location"] = "${WHERE}/t.parquet"
    Path("data_catalog.yaml").write_text(yaml.safe_dump({"datasets": {"mine": entry}}))
    assert_same(nos.fit("mine", r=800, seed=3), saved)
    assert [line.split("\t")[0] for line in cli("catalog").stdout.splitlines()] == ["demo", "mine"]


BOMB = "".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}' if i else 'x'] * 9)}]\n" for i in range(12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "datasets: {a: {locaton: t}}",
            "entry 'a': unknown option 'locaton'; did you mean 'location'",
        ),
        ("datasets: {a: {}}", "entry 'a': give either 'location' or 'simulate'"),
        ("datasets: {a: {location: t, format: orc}}", "entry 'a': option 'format'"),
        ("datasets: {a: {location: t, columns: {outcome: y}}}", "unknown role 'outcome'"),
        ("datasets: {a: {location: t, options: {r0: -1}}}", "entry 'a': option 'r0'"),
        ("datasets: {a: {location: t}, a: {location: u}}", "the key 'a' is repeated"),
        ("datasets: !!python/object/apply:os.mkdir [made]", "could not determine a constructor"),
        ("a: {location: t}", "entries go under 'datasets'"),
        ("version: 3", "has version 3"),
        (BOMB, "more than the limit"),
        ("#" * 1_000_001, "more than the limit"),
    ],
    ids=lambda value: value[:30],
)
def test_catalog_faults_name_the_entry_and_key(content, message):
    Path("data_catalog.yaml").write_text(content)
    (line,) = cli("catalog").stderr.splitlines()
    assert message in line
    assert not os.path.exists("made")


def test_importing_and_help_stay_light():
    code = (
        "import sys, nos_dask.cli; assert not {'numpy', 'pandas'} & set(sys.modules);"
        "import nos_dask as nos; nos.fit; assert 'prefect' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
