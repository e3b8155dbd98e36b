"""How a command ends: a fault as one line, and a signal to stop as an ordinary exit."""

import errno
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import click

from nos_dask.errors import NosError, redact

_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Stopped(SystemExit):
    pass


def _stop(number: int, frame: object) -> None:
    if not isinstance(sys.exception(), _Stopped):  # a second signal must not cut a cleanup short
        raise _Stopped(128 + number)


@contextmanager
def _signals_as_exits() -> Iterator[None]:
    """By default they end Python at once, with no `finally` blocks and no finalizers."""
    may_handle = threading.current_thread() is threading.main_thread()
    ours = [own for own in _STOPS if may_handle and signal.getsignal(own) == signal.SIG_DFL]
    for number in ours:
        signal.signal(number, _stop)
    try:
        yield
    finally:
        exiting = isinstance(sys.exception(), _Stopped)  # the finalizers have yet to run
        for number in ours:
            signal.signal(number, signal.SIG_IGN if exiting else signal.SIG_DFL)


def _fail(message: str, code: int = 1) -> NoReturn:
    click.echo(f"error: {redact(message)}", err=True)
    raise click.exceptions.Exit(code)


class OrderlyGroup(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            with _signals_as_exits():
                return super().invoke(context)
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as failure:
            _fail(failure.format_message(), 2)
        except NosError as failure:
            _fail(str(failure))
        except MemoryError as failure:
            _fail(f"out of memory: {failure}".removesuffix(": "))
        except OSError as failure:
            if failure.errno == errno.EPIPE:  # as after `| head`, which click ends quietly
                raise
            cause = failure.strerror or str(failure) or type(failure).__name__
            _fail(f"{failure.filename}: {cause}" if failure.filename else cause)
