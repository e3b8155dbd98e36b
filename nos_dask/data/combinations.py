"""The combined value of several columns, and its spelling `a:b`."""

import re
from collections.abc import Container, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from nos_dask.data.types import nan_as_null

# Backquotes keep a name whole, and one within them is doubled.
_PART = re.compile(r"(?:^|:)(?:`((?:[^`]|``)+)`(?=:|$)|([^:]*))")


def parts_of(text: str, columns: Container[str]) -> tuple[str, ...]:
    """The columns that `text` names. A column of that very name wins."""
    if text in columns:
        return (text,)
    if text.startswith(":"):
        return "", *parts_of(text[1:], columns)
    return tuple(quoted.replace("``", "`") or plain for quoted, plain in _PART.findall(text))


def combined(columns: Sequence[pa.ChunkedArray]) -> pa.Array:
    """Each row's values as one label, such as `CA:2024`. No two combinations share a label."""
    return pc.binary_join_element_wise(*map(_labels, columns), pa.scalar(":", pa.large_string()))


def _labels(column: pa.ChunkedArray) -> pa.Array:
    """Only the distinct values are spelled out. A gap is a level too."""
    if pa.types.is_floating(column.type):
        column = nan_as_null(pc.add(column, pa.scalar(0, column.type)))  # -0.0 becomes 0.0
    coded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    text = coded.dictionary.cast(pa.large_string())
    escaped = pc.replace_substring_regex(text, r"[\\:]", r"\\\0")
    return escaped.fill_null(r"\N").take(coded.indices)


def as_one(names: Sequence[str]) -> list[str]:
    """An older list of cluster columns, which meant their combined value, as it is spelled now.

    It is quoted because the table may also have a column called a:b.
    """
    if len(names) < 2:
        return list(names)
    return [":".join(f"`{str(name).replace('`', '``')}`" for name in names)]
