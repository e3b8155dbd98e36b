"""What a failure to read or write means: its cause in one line, and whether it may pass."""

import errno
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from nos_dask.errors import DataError, NosError, StorageError

_FULL = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT, errno.EROFS)
_WRONG_PATH = (errno.ENOTDIR, errno.EEXIST, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)
_PASSING_STATUSES = (408, 425, 429, *range(500, 600))
_NO_RANGES = re.compile("support range requests|Cannot seek streaming HTTP")  # fsspec's words


def _is_a(failure: BaseException, *names: str) -> bool:
    """By the names of classes, since botocore and aiohttp are slow to import, and optional."""
    return any(kind.__name__ in names for kind in type(failure).__mro__)


def _http_status(failure: BaseException) -> int | None:
    return getattr(failure, "status", None) if _is_a(failure, "ClientResponseError") else None


def _from_network(failure: BaseException) -> bool:
    networking = _is_a(failure, "ClientError", "BotoCoreError")
    return networking or isinstance(failure, ConnectionError | TimeoutError)


def _unmasked(failure: BaseException) -> BaseException:
    """fsspec raises FileNotFoundError from whatever went wrong when it asked about a URL."""
    cause = failure.__cause__
    if isinstance(failure, FileNotFoundError) and cause and _from_network(cause):
        from_s3 = type(cause).__module__.startswith("botocore")  # s3fs translates truly
        return failure if from_s3 or _http_status(cause) in (404, 410) else cause
    return failure


def is_absence(failure: BaseException) -> bool:
    return isinstance(_unmasked(failure), FileNotFoundError | NotADirectoryError)


def _may_pass(failure: BaseException) -> bool:
    """Whether a failure is worth another attempt. Arrow reports damage as OSError with no errno."""
    if isinstance(failure, FileNotFoundError | PermissionError | ssl.CertificateError):
        return False
    if status := _http_status(failure):
        return status in _PASSING_STATUSES
    if _is_a(failure, "BotoCoreError"):  # its other errors are of credentials and configuration
        return _is_a(failure, "ConnectionError", "HTTPClientError", "IncompleteReadError")
    if isinstance(failure, OSError) and failure.errno is not None:
        return failure.errno not in (*_FULL, *_WRONG_PATH)
    return _from_network(failure) and not _is_a(failure, "InvalidURL")


def _cause(failure: BaseException) -> str:
    if status := _http_status(failure):
        return f"the server answered HTTP {status} {getattr(failure, 'message', '')}"
    if _is_a(failure, "NoCredentialsError"):
        return (
            "no S3 credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
            "for a public bucket the storage option anon"
        )
    if _is_a(failure, "InvalidURL"):
        return "it is not a valid URL"
    if isinstance(failure, NotImplementedError) and not str(failure):
        return "this kind of storage does not allow it"
    if _NO_RANGES.search(str(failure)):
        return "its server does not send parts of a file (range requests): download it first"
    if isinstance(failure, TimeoutError):
        return "it timed out"
    plain = None if _is_a(failure, "ClientError") else getattr(failure, "strerror", None)
    return plain or str(failure) or type(failure).__name__


def _is_out_of_reach(failure: BaseException) -> bool:
    """Whether a failure says nothing about the content of the file."""
    from_system = isinstance(failure, OSError) and failure.errno is not None
    refused = isinstance(failure, PermissionError) or _NO_RANGES.search(str(failure))
    return bool(from_system or refused or _from_network(failure))


@contextmanager
def reading(label: str) -> Iterator[None]:
    """Turn whatever a reader raises into one line that names the file."""
    try:
        yield
    except (NosError, MemoryError):
        raise
    except Exception as raised:
        failure = _unmasked(raised)
        if isinstance(failure, FileNotFoundError):
            raise DataError(f"{label} does not exist") from None
        if _may_pass(failure):
            raise StorageError(f"reading {label} failed: {_cause(failure)}") from None
        state = "" if _is_out_of_reach(failure) else " is damaged or"
        raise DataError(f"{label}{state} cannot be read: {_cause(failure)}") from None


@contextmanager
def writing(label: str) -> Iterator[None]:
    """Turn a failure of the storage into one line that names the place."""
    try:
        yield
    except Exception as raised:
        failure = _unmasked(raised)
        if _may_pass(failure):
            raise StorageError(f"writing {label} failed: {_cause(failure)}") from None
        if isinstance(failure, OSError | NotImplementedError) or _from_network(failure):
            raise NosError(f"cannot write {label}: {_cause(failure)}") from None
        raise
