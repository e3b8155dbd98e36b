"""The HTML report: one file with no scripts and no outside links."""

from functools import cache
from typing import Any

import jinja2
import pandas as pd

from nos_dask.models.base import Section
from nos_dask.results import plots, summary
from nos_dask.results.findings import Findings
from nos_dask.results.tables import Grid


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("nos_dask.results", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.globals |= {"Grid": Grid, "data_url": plots.data_url}
    return environment.get_template("report.html")


def fragment(result: Findings) -> str:
    """The tables alone, for a notebook."""
    return _template().render(headline=summary.headline(result), sections=summary.sections(result))


def page(result: Findings) -> str:
    provenance, charts = result.provenance, plots.plots_of(result)
    seconds = pd.Series(provenance["seconds"], name="seconds", dtype=float)
    charts["Time by stage"] = plots.bars(seconds.to_frame(), [f"{s:.2f}" for s in seconds])
    sections = summary.sections(result)
    if (sample := result.evidence.sample) is not None:
        line = (
            f"{sample.counts.sum():,} draws of {len(sample.rows):,} distinct rows, with an "
            f"effective sample size of {sample.effective_size:,.0f}."
        )
        sections.append(Section("The sample", None, [line]))

    def listing(values: dict[str, Any]) -> dict[str, Any]:
        shown = {key: value for key, value in values.items() if value not in (None, [], ())}
        return {k: ", ".join(map(str, v)) if isinstance(v, list) else v for k, v in shown.items()}

    return _template().render(
        page=True,
        headline=summary.headline(result),
        sections=sections,
        charts=charts,
        created=provenance["created"],
        provenance={key: listing(provenance[key]) for key in ("data", "options", "versions")},
    )
