"""Flows whose flat, typed parameters come from the options that every interface shares."""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, get_origin

from prefect import Flow, flow, get_run_logger
from prefect.states import Failed
from pydantic import Field

from nos_dask.errors import NosError, redact
from nos_dask.pipeline.engine import log
from nos_dask.spec import Options, shown_default

_hidden: dict[str, str] = {}


def hide_credentials(parameters: dict[str, Any]) -> dict[str, Any]:
    """Parameters for a flow in this process. Prefect stores them, so URLs lose their secrets."""

    def hide(text: str) -> str:
        _hidden[clean := redact(text)] = text
        return clean

    return {name: _on_text(hide, value) for name, value in parameters.items()}


def _on_text(change: Callable[[str], str], value: Any) -> Any:
    if isinstance(value, list):
        return [_on_text(change, item) for item in value]
    return change(value) if isinstance(value, str) else value


def _parameters(kinds: tuple[type[Options], ...]) -> Iterator[inspect.Parameter]:
    """Options default to None, which leaves them to the catalog or to their own default."""
    for kind in kinds:
        for name, field in kind.model_fields.items():
            annotation: Any = field.annotation
            if get_origin(annotation) is tuple:
                annotation = list[str | int] | str | int
            elif annotation is Any:
                annotation = str | list | dict
            required = field.is_required() and kind is kinds[0]
            about = Field(description=f"{field.description}{shown_default(field)}")
            yield inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if required else None,
                annotation=Annotated[annotation if required else annotation | None, about],
            )


class _ToPrefect(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.target = get_run_logger()

    def emit(self, record: logging.LogRecord) -> None:
        self.target.log(record.levelno, "%s", record.getMessage())


@contextmanager
def _logging_to_prefect() -> Iterator[None]:
    handler, level, propagate = _ToPrefect(), log.level, log.propagate
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagate


def options_flow(*kinds: type[Options]) -> Callable[[Callable[[dict[str, Any]], Any]], Flow]:
    """Make a flow of a function that takes the given options as one dict."""

    def decorate(body: Callable[[dict[str, Any]], Any]) -> Flow:
        def run(**parameters: Any) -> Any:
            given = {name: value for name, value in parameters.items() if value is not None}
            given = {n: _on_text(lambda text: _hidden.get(text, text), v) for n, v in given.items()}
            with _logging_to_prefect():
                try:
                    return body(given)
                except NosError as failure:
                    get_run_logger().error("%s", failure)
                    return Failed(message=str(failure), data=failure)

        parameters = list(_parameters(kinds))
        for attribute in ("__name__", "__qualname__", "__module__", "__doc__"):
            setattr(run, attribute, getattr(body, attribute))
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return flow(name=body.__name__, persist_result=False)(run)

    return decorate
