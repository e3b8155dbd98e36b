"""What a run shows on its page in Prefect's UI."""

from prefect.artifacts import create_image_artifact, create_markdown_artifact

from nos_dask.results import plots, summary
from nos_dask.results.result import Result
from nos_dask.results.tables import escape_markdown


def publish(key: str, markdown: str, where: str, charts: dict[str, str]) -> None:
    create_markdown_artifact(f"{markdown}\n\nWritten to {escape_markdown(where)}", key)
    for title, url in charts.items():
        create_image_artifact(url, title.lower().replace(" ", "-"), title)


def publish_result(result: Result, where: str) -> None:
    charts = {title: plots.data_url(svg) for title, svg in plots.plots_of(result).items()}
    publish("summary", summary.as_markdown(result), where, charts)
