"""Telling numbers that were saved as text from labels."""

import pyarrow as pa
import pyarrow.compute as pc

NUMBER_LIKE = r"^\s*[-+(\x{2212}]?[$€£]?\s*[0-9.,'\x{a0}\x{202f} ]*[0-9][.,]?([eE][-+]?[0-9]+)?\s*[%$€£)-]?\s*$"  # noqa: E501


def numbers_as_text(column: pa.ChunkedArray) -> str | None:
    """A telling value if a text column is mostly numbers; None if it reads as labels."""
    values = column.drop_null()
    distinct = pc.unique(values)
    like_number = pc.match_substring_regex(distinct, NUMBER_LIKE)
    if not len(values) or pc.mean(pc.is_in(values, distinct.filter(like_number))).as_py() < 0.5:
        return None
    if pc.any(pc.match_substring_regex(distinct, r"^0[0-9]+$")).as_py():
        return None  # leading zeros mark codes, such as postcodes
    strays = distinct.filter(pc.invert(like_number))
    if len(strays):
        return strays[0].as_py()
    broken = distinct.filter(pc.invert(pc.match_substring_regex(distinct, r"^-?[0-9]+$")))
    # A few whole numbers lose nothing as levels.
    return broken[0].as_py() if len(broken) else distinct[0].as_py() if len(distinct) > 20 else None
