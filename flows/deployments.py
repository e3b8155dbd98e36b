"""Serving the flows from one process. prefect.yaml declares the same for a work pool."""

from typing import Any

import prefect
from prefect import settings
from prefect.types.entrypoint import EntrypointType

from nos_dask.data.catalog import read_catalog
from nos_dask.errors import OptionError, suggest
from nos_dask.flows import definitions
from nos_dask.flows.server import require_server

FLOWS = (
    definitions.analysis,
    definitions.compare,
    definitions.select,
    definitions.fit_plan,
    definitions.extend_plan,
    definitions.study,
    definitions.convert,
)
_POLL_SECONDS = 1


def serve(schedules: dict[str, str], limit: int) -> None:
    """Serve FLOW/default for each flow, and analysis/ENTRY for each catalog entry's cron line."""
    # By module path: loaded from a file, the flows would get a name that workers cannot import.
    by_module: dict[str, Any] = {"entrypoint_type": EntrypointType.MODULE_PATH}
    deployments: list[Any] = [flow.to_deployment("default", **by_module) for flow in FLOWS]
    entries = read_catalog()
    for entry, cron in schedules.items():
        if entry not in entries:
            raise OptionError(f"{entry!r} is not a catalog entry{suggest(entry, entries)}")
        try:
            scheduled = {"cron": cron, "parameters": {"data": entry}, **by_module}
            deployments.append(definitions.analysis.to_deployment(entry, **scheduled))
        except ValueError:
            raise OptionError(f"{cron!r} is not a cron line, such as '0 6 * * 1'") from None
    require_server()
    polling: dict[Any, Any] = {settings.PREFECT_RUNNER_POLL_FREQUENCY: _POLL_SECONDS}
    with settings.temporary_settings(set_defaults=polling):
        prefect.serve(*deployments, limit=limit)
