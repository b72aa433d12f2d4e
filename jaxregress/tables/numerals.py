"""Numbers as people write them. Text comes trimmed and in lower case, with null where missing."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MARKS = {"point": (r"\.", ","), "comma": (",", r"\.")}  # the decimal mark, the thousands mark


def pattern(decimal: str) -> str:
    mark, group = _MARKS[decimal]
    whole = rf"(\d+|[1-9]\d{{0,2}}(({group}\d\d)*{group}\d{{3}}|[ '\x{{2019}}]\d{{3}})+)"
    return rf"^[+-]?({whole}({mark}\d*)?|{mark}\d+)(e[+-]?\d+)?$"


def _bare(text: pa.Array) -> pa.Array:
    """Without currency and percent signs, and with any kind of minus in front."""
    for old, new in (
        (r" ?[\p{Sc}%] ?", ""),
        (r"[\x{2212}\x{2013}]", "-"),
        (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
        ("^true$", "1"),
        ("^false$", "0"),
    ):
        text = pc.replace_substring_regex(text, old, new)
    return text


def parse(text: pa.Array) -> dict[str, np.ndarray]:
    """The values under each decimal mark; NaN where the text is missing or not such a number."""
    bare = _bare(text)
    percent = pc.ends_with(text, "%").fill_null(False).to_numpy(False)

    def with_mark(decimal: str) -> np.ndarray:
        valid = pc.if_else(pc.match_substring_regex(bare, pattern(decimal)), bare, None)
        digits = pc.replace_substring_regex(valid, rf"{_MARKS[decimal][1]}|[ '\x{{2019}}+]", "")
        values = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy(False)
        return np.where(np.isinf(values), np.nan, values / np.where(percent, 100, 1))

    return {decimal: with_mark(decimal) for decimal in _MARKS}


def plain(cells: pa.Array) -> np.ndarray | None:
    """The values, if every raw cell is empty or a plain number with a decimal point."""
    try:
        values = pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.float64()).to_numpy(False)
    except pa.ArrowInvalid:
        return None
    return None if np.isinf(values).any() else values
