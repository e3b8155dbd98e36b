"""Telling numbers that were saved as text from labels."""

import pyarrow as pa
import pyarrow.compute as pc

PLAIN_NUMBER = r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?"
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


class Spellings:
    """The distinct cells of a column of numbers that may be labels."""

    def __init__(self) -> None:
        self._seen = pa.array([], pa.large_string())

    def merged(self, cells: pa.Array | pa.ChunkedArray) -> str | None:
        """Add `cells`, and name two that floats would confuse. 1 and 1.0 are one spelling."""
        fresh = pc.replace_substring_regex(pc.unique(cells).drop_null(), r"^\+|\.0*$", "")
        self._seen = pc.unique(pa.concat_arrays([self._seen, fresh]))
        values = self._seen.cast(pa.float64())
        counts = pc.value_counts(values)
        for shared in counts.field("values").filter(pc.greater(counts.field("counts"), 1))[:1]:
            pair = sorted(self._seen.filter(pc.equal(values, shared)).to_pylist())[:2]
            return f"{' and '.join(map(repr, pair))} would be the same number" if pair else None
        return None
