"""A column of text, reduced to its distinct cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxregress.tables.names import ESCAPED, MISSING

_SHOWN_CHARACTERS = 60


def as_arrow(text: Any) -> pa.Array:
    """Text from a frame or a file, as Arrow strings."""
    return text if isinstance(text, pa.Array) else pa.array(text, pa.string())


def mask(condition: pa.Array) -> np.ndarray:
    """Arrow's booleans in NumPy, with null as false."""
    return condition.fill_null(False).to_numpy(False)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Which cells hold this regular expression."""
    return mask(pc.match_substring_regex(text, pattern))


def rewritten(text: pa.Array, rules: Sequence[tuple[str, str]]) -> pa.Array:
    """The text after each (pattern, replacement) in turn."""
    for pattern, replacement in rules:
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


class Cells:
    """Most columns repeat their values, so each is worked out once; `codes` leads back to rows.

    Attributes:
        text: The distinct cells, trimmed and in lower case, with null for those that are missing.
        known: Which of them are not missing.
        counts: How many rows hold each; 0 for those that are missing.
        marked: Whether any missing cell has a mark such as NA, and is not just blank.
    """

    def __init__(self, column: pa.Array, missing: Sequence[str]) -> None:
        encoded = column.fill_null("").dictionary_encode()
        self._raw = encoded.dictionary
        self.codes = encoded.indices.to_numpy()
        plain = pc.utf8_trim_whitespace(pc.utf8_normalize(self._raw, "NFKC"))
        folded = rewritten(pc.utf8_lower(plain), [(ESCAPED, r"\1")])
        words = pa.array([*MISSING, *(word.strip().lower() for word in missing)])
        self.text = pc.if_else(pc.is_in(folded, words), None, folded)
        self.known = mask(self.text.is_valid())
        self.marked = bool((~self.known & mask(pc.not_equal(folded, ""))).any())
        self.counts = np.bincount(self.codes, minlength=len(folded)) * self.known

    def share(self, which: np.ndarray) -> float:
        """The share of the rows that hold these cells, among those that are not missing."""
        return self.counts[which].sum() / self.counts.sum() if self.known.any() else 1.0

    def first(self, which: np.ndarray) -> tuple[str, int]:
        """The first such cell that is not missing, and its row."""
        row = int((which & self.known)[self.codes].argmax())
        return self._raw[self.codes[row]].as_py()[:_SHOWN_CHARACTERS], row
