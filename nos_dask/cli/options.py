"""Command-line flags, made from the options that every interface shares."""

from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

import click

from nos_dask.spec import Options, shown_default, takes_several


def _flag(name: str, field: Any) -> Callable:
    kinds = [k for k in (field.annotation, *get_args(field.annotation)) if k is not type(None)]
    settings: dict[str, Any] = {
        "help": f"{field.description}{shown_default(field)}",
        "default": None,
    }
    flag = f"--{name.replace('_', '-')}"
    if takes_several(field):
        settings |= {"multiple": True, "help": settings["help"] + " Repeatable.", "default": ()}
    elif bool in kinds:
        flag += f"/--no-{flag[2:]}"
    elif choices := [get_args(kind) for kind in kinds if get_origin(kind) is Literal]:
        settings["type"] = click.Choice(choices[0])
    if int in kinds or float in kinds:
        settings["type"] = int if int in kinds else float
    return click.option(flag, name, **settings)


def flags(*kinds: type[Options], but: tuple[str, ...] = ()) -> Callable:
    def decorate(command: Callable) -> Callable:
        fields = {name: field for kind in kinds for name, field in kind.model_fields.items()}
        for name, field in reversed(fields.items()):
            command = command if name in but else _flag(name, field)(command)
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The flags that were typed, so that the others are left to the catalog.

    A repeatable flag that is absent says nothing, so an empty list is typed as [].
    """
    typed = {name: value for name, value in options.items() if value not in (None, ())}
    lists = {name: value for name, value in typed.items() if isinstance(value, tuple)}
    return typed | {name: [] if value == ("[]",) else list(value) for name, value in lists.items()}


direct = click.option("--direct", is_flag=True, help="Run without Prefect, and without its cache.")
to_file = click.option("--out", metavar="FILENAME", default="-", help="File to write.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print only the result, as JSON.")
