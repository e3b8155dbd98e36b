"""What a summary says. The terminal, Markdown and HTML all show these same sections."""

import pandas as pd

from nos_dask.models import model_named
from nos_dask.models.base import Section
from nos_dask.results.findings import Findings
from nos_dask.results.tables import escape_markdown, export, plain_text, show

_TITLES = {
    "lift": "Lift: each effect over the mean under the reference",
    "overlap": "Overlap: each arm's rows, and their chances of that arm",
    "curve": "The effect along {}, with a joint 95% band",
}
_FEWEST_POINTS = 8  # a summary shows only some of a curve's


def headline(result: Findings) -> tuple[str, str]:
    facts = result.facts
    sizes = [f"method {facts.method}", f"n = {facts.n:,}"]
    sizes += [f"r0 = {result.r0:,}"] if result.r0 else []
    if facts.refit_rows or not result.r0:
        sizes.append(f"trained on {facts.refit_rows or facts.training_rows:,} rows")
    sizes += [f"r = {facts.r:,}"] if facts.r and not result.evidence.beside else []
    if facts.clusters:
        count = " by ".join(f"{own:,}" for own in facts.cluster_counts)
        count = f"{facts.clusters_qualifier} {count} clusters".lstrip()
        if facts.second_clusters:
            count += f" of {' and '.join(map(show, facts.clustered_by))}"
        if (effective := result.effective_clusters) is not None:
            count += f" ({effective.min():,.{1 if effective.min() < 10 else 0}f} effective)"
        sizes.append(count)
    sizes += [f"{facts.controls:,} control{'s' * (facts.controls != 1)}", f"seed {facts.seed}"]
    return f"{model_named(facts.model).title} for {show(facts.outcome)}", ", ".join(sizes)


def _equality(result: Findings) -> list[str]:
    groups, differences = result.groups, (len(result.facts.groups) - 1) * len(result.coef)
    if groups is None or not differences:
        return []
    if groups.dof is not None and groups.dof.min() <= differences - 1:
        return ["Some group has too few effective clusters to test that all effects are equal."]
    return [result.test_equal_groups().described("Equal effects")]


def _on_levels(result: Findings) -> list[str]:
    facts, tests, lines = result.facts, result.joint_tests, []
    for column, levels in facts.arms.items():
        if any(name.startswith(f"{column}[") for name in facts.treatments):
            lines.append(f"In {column}, the reference is {levels[0]!r}.")
        if column in tests:
            lines.append(tests[column].described(f"No level of {column} has an effect"))
    if tests and facts.controls and not result.evidence.overlap:
        lines.append(
            "Where effects differ between rows, a level's coefficient takes in some of the other "
            "levels' effects. Estimand ate keeps them apart."
        )
    return lines


def _thinned(curve: pd.DataFrame) -> pd.DataFrame:
    along = curve.index.get_level_values(-1)
    points = along.unique()
    return curve[along.isin(points[:: max(len(points) // _FEWEST_POINTS, 1)])]


def sections(result: Findings) -> list[Section]:
    facts = result.facts
    coding = [f"In {name}, {level!r} counts as 1." for name, level in facts.coded_as_one.items()]
    lines = [result.meaning, *coding, *_on_levels(result), *facts.remarks]
    found = [Section("Effects, with 95% intervals", result.summary, lines)]
    if facts.warnings:
        found.append(Section("Warnings", None, facts.warnings))
    found += model_named(facts.model).sections(result)
    for name, table in result.extras.items():
        shown = _thinned(table) if name == "curve" else table
        found.append(Section(_TITLES[name].format(facts.along), shown))
    if result.groups:
        found.append(Section(f"Effects by {facts.by}", result.groups.summary, _equality(result)))
    if result.subsample:
        title = f"From an optimal subsample (r = {facts.r:,})"
        found.append(Section(title, result.subsample.summary))
    if result.scan and not result.evidence.beside:
        found.append(Section("From every row (method scan)", result.scan.summary))
    found.append(
        Section("Shares of the variance", result.shares.map("{:.0%}".format), [result.advice])
    )
    found.append(Section("Nuisance fit", result.nuisances))
    if facts.absorbed:
        levels = pd.Series(facts.absorbed, name="levels").rename_axis("column")
        found.append(Section("Absorbed categories", levels.to_frame()))
    if facts.n < facts.rows:
        lacking = pd.Series(facts.dropped, name="rows lacking it", dtype=int).rename_axis("column")
        line = f"{facts.rows - facts.n:,} of {facts.rows:,} rows were filtered out or incomplete."
        found.append(
            Section("Rows left out", lacking.to_frame() if facts.dropped else None, [line])
        )
    return found


def as_text(result: Findings) -> str:
    blocks = ["\n".join(headline(result))]
    for section in sections(result):
        table = [] if section.table is None else [plain_text(section.table)]
        blocks.append("\n".join([show(section.title), *table, *map(show, section.lines)]))
    return "\n\n".join(blocks)


def as_markdown(result: Findings) -> str:
    title, sizes = map(escape_markdown, headline(result))
    blocks = [f"## {title}", sizes]
    for section in sections(result):
        table = [] if section.table is None else [export(section.table, "markdown")]
        blocks += [f"### {escape_markdown(section.title)}", *table]
        blocks += map(escape_markdown, section.lines)
    return "\n\n".join(blocks)
