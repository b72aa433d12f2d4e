"""Numbers as people write them. Text comes trimmed and in lower case, with null where missing."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxregress.tables.cells import mask, rewritten


class Marks(NamedTuple):
    """As regular expressions."""

    decimal: str
    thousands: str


MARKS = {"point": Marks(r"\.", ","), "comma": Marks(",", r"\.")}

_CURRENCIES = "usd|eur|gbp|chf|jpy|cny|inr|cad|aud|sek|nok|dkk|pln|brl"
_TO_BARE = (
    (rf" ?(?:(?:us|r)?\p{{Sc}}|%) ?|^(?:{_CURRENCIES}) ", ""),
    (r"[\x{2212}\x{2013}]", "-"),
    (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),  # as accountants write them
    ("^true$", "1"),
    ("^false$", "0"),
)
_SPACERS = r"[ '\x{2019}]"
_WITH_UNIT = r"^(?P<number>[-+\x{2212}]?\p{Sc}?[\d.,' ]*\d) ?(?P<unit>[\pL°][\pL°/.]{0,11}[23]?)$"

QUALIFIED = r"^(?:[<>≤≥~≈]=?|ca?\.|approx\.?) ?-?[\d.,]*\d|^-?[\d.,]*\d ?(?:[*+†]+|\(\w\))$"
"""A number that is only a bound or an estimate, or carries a footnote."""


def pattern(style: str) -> str:
    """What a number looks like under this decimal mark. Thousands may be grouped the Indian way."""
    mark, group = MARKS[style]
    whole = rf"(\d+|[1-9]\d{{0,2}}(({group}\d\d)*{group}\d{{3}}|{_SPACERS}\d{{3}})+)"
    return rf"^[+-]?({whole}({mark}\d*)?|{mark}\d+)(e[+-]?\d+)?$"


def parse(text: pa.Array) -> dict[str, np.ndarray]:
    """The values under each decimal mark; NaN where the text is missing or not such a number."""
    bare = rewritten(text, _TO_BARE)
    divisor = np.where(mask(pc.ends_with(text, "%")), 100, 1)

    def with_mark(style: str) -> np.ndarray:
        valid = pc.if_else(pc.match_substring_regex(bare, pattern(style)), bare, None)
        digits = rewritten(valid, [(rf"{MARKS[style].thousands}|{_SPACERS}|\+", ""), (",", ".")])
        values = digits.cast(pa.float64()).to_numpy(False)
        return np.where(np.isinf(values), np.nan, values / divisor)

    return {style: with_mark(style) for style in MARKS}


def split_units(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The number and the unit of cells such as "1.5 kg"; null for any other."""
    parts = pc.extract_regex(text, _WITH_UNIT)
    return pc.struct_field(parts, "number"), pc.struct_field(parts, "unit")


def plain(cells: pa.Array) -> np.ndarray | None:
    """The values, if every raw cell is empty or a plain number with a decimal point."""
    try:
        values = pc.if_else(pc.equal(cells, ""), None, cells).cast(pa.float64()).to_numpy(False)
    except pa.ArrowInvalid:
        return None
    return None if np.isinf(values).any() else values
