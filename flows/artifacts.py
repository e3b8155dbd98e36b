"""What a run shows on its page in Prefect's UI."""

import base64
from pathlib import Path
from typing import Any

import pandas as pd
from prefect.artifacts import create_image_artifact, create_markdown_artifact

from nos_dask.results import plots, summary
from nos_dask.results.comparison import Comparison
from nos_dask.results.result import Result
from nos_dask.results.tables import escape_markdown, export


def _publish(key: str, markdown: str, where: str, charts: dict[str, str]) -> None:
    create_markdown_artifact(f"{markdown}\n\nWritten to {escape_markdown(where)}", key)
    for title, url in charts.items():
        create_image_artifact(url, title.lower().replace(" ", "-"), title)


def publish_found(found: Result | Comparison, where: str) -> None:
    if isinstance(found, Comparison):
        key, text, charts = "comparison", found.export("markdown"), {"Intervals": found.plot()}
    else:
        key, text, charts = "summary", summary.as_markdown(found), found.plots()
    _publish(key, text, where, {title: plots.data_url(svg) for title, svg in charts.items()})


def publish_plan(shown: dict[str, Any]) -> dict[str, Any]:
    """Its heading alone: the ids stay in the plan's private folder."""
    heading = shown["text"].partition("\n\n")[0].splitlines()
    _publish("plan", "\n\n".join(map(escape_markdown, heading)), shown["where"], {})
    return shown


def publish_studies(tables: dict[Path, pd.DataFrame]) -> None:
    for folder, table in tables.items():
        picture = base64.b64encode((folder / "mse.png").read_bytes()).decode()
        charts = {f"{folder.name} MSE": f"data:image/png;base64,{picture}"}
        _publish(folder.name, export(table, "markdown"), str(folder), charts)
