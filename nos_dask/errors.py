"""Faults that a user can mend. Each message is one line that names the cause."""

import difflib
import re
from collections.abc import Iterable

_URL_USER = re.compile(r"(?<=://)[^\s'\"]*:[^\s'\"]*@|(?<=://)[^/\s'\"]+@")
_URL_QUERY = re.compile(r"(://[^\s'\"?]+)\?[^\s'\"]*")


def redact(text: str) -> str:
    """Remove the user, password and query string from every URL in `text`."""
    return _URL_QUERY.sub(r"\1", _URL_USER.sub("", text))


def suggest(name: str, known: Iterable[str]) -> str:
    """A clause that offers the known name nearest to `name`, or nothing."""
    by_lower = {option.lower(): option for option in known}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    return f"; did you mean {by_lower[close[0]]!r}?" if close else ""


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quoted names for a message, cut short after `most`."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


class NosError(Exception):
    """Base of every fault that a user can mend."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(redact(message).splitlines()))


class OptionError(NosError, ValueError):
    """An option, a catalog entry or a size is wrong."""


class DataError(NosError, ValueError):
    """The data are missing, damaged or of the wrong type."""


class IdentificationError(NosError, ValueError):
    """The data cannot tell the effect apart from something else."""


class ConvergenceError(NosError, ArithmeticError):
    """The estimating equation has no usable root."""


class StorageError(NosError):
    """Reading or writing failed for a reason that may pass."""


class ClusterError(NosError):
    """The Dask cluster cannot be reached or cannot do the work."""


class RecordError(NosError):
    """A run record cannot be written, opened or trusted."""


class NosWarning(UserWarning):
    """The result stands, with a caveat that its summary repeats."""
