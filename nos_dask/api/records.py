"""Where a run from the command line or a deployment leaves its record, and what it prints."""

import os
from datetime import UTC, datetime
from typing import Any

from nos_dask.data.storage import Location, refuse_existing, require_writable
from nos_dask.errors import OptionError


def new_record_path(out: str | None) -> str:
    """`out`, checked before any work is done, or a new folder under runs/. {time} is filled in."""
    stamp = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{os.urandom(3).hex()}"
    path = (out or "runs/{time}").replace("{time}", stamp)
    refuse_existing(Location(path))
    return path


def check_study_folder(out: str) -> None:
    """A study may resume in a folder that exists, so it need only be on disk and writable."""
    if "://" in out:
        raise OptionError(f"a study is written to a folder on disk, which {out} is not")
    require_writable(Location(out))


def outcome(found: Any, where: str) -> dict[str, Any]:
    """A result or a comparison, as a flow returns it and the command line prints it."""
    return {"text": str(found), "json": found.to_dict(), "where": where}
