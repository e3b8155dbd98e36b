"""The spelling `a:b`, for the combined value of several columns."""

import re
from collections.abc import Container, Sequence

# Backquotes keep a name whole, and one within them is doubled.
_PART = re.compile(r"(?:^|:)(?:`((?:[^`]|``)+)`(?=:|$)|([^:]*))")


def parts_of(text: str, columns: Container[str]) -> tuple[str, ...]:
    """The columns that `text` names. A column of that very name wins."""
    if text in columns:
        return (text,)
    if text.startswith(":"):
        return "", *parts_of(text[1:], columns)
    return tuple(quoted.replace("``", "`") or plain for quoted, plain in _PART.findall(text))


def as_one(names: Sequence[str]) -> list[str]:
    """An older list of cluster columns, which meant their combined value, as it is spelled now.

    It is quoted because the table may also have a column called a:b.
    """
    if len(names) < 2:
        return list(names)
    return [":".join(f"`{str(name).replace('`', '``')}`" for name in names)]
