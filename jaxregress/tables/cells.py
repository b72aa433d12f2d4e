"""A column of text, reduced to its distinct cells."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MAX_INDICATORS = 32

MISSING = [
    *("", "-", "--", "?", ".", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "missing"),
    *("<na>", "\\n", "#n/a", "#na", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"),
]


class Cells:
    """Most columns repeat their values, so each is worked out once; `codes` leads back to rows."""

    def __init__(self, name: str, column: pa.Array, missing: Sequence[str]) -> None:
        encoded = column.fill_null("").dictionary_encode()
        self.name = name
        self.raw = encoded.dictionary
        self.codes = encoded.indices.to_numpy()
        self.folded = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(self.raw, "NFKC")))
        words = pa.array([*MISSING, *(word.strip().lower() for word in missing)])
        self.text = pc.if_else(pc.is_in(self.folded, words), None, self.folded)
        self.known = self.text.is_valid().to_numpy(False)
        self.counts = np.bincount(self.codes, minlength=len(self.raw)) * self.known

    def share(self, values: np.ndarray) -> float:
        """The share of the rows that are not missing, to which this reading gives a value."""
        return self.counts[~np.isnan(values)].sum() / self.counts.sum() if self.known.any() else 1.0

    def mostly(self, values: np.ndarray) -> bool:
        """Whether the cells that this reading fails on are mistakes, not labels among labels."""
        return self.share(values) >= (0.5 if (~np.isnan(values)).sum() > MAX_INDICATORS else 0.8)

    def first(self, which: np.ndarray) -> tuple[str, int]:
        """The first such cell that is not missing, and its row."""
        row = int((which & self.known)[self.codes].argmax())
        return self.raw[self.codes[row]].as_py()[:60], row

    def are_codes(self) -> bool:
        """Whether these are digits with leading zeros, such as 007."""
        padded = pc.any(pc.match_substring_regex(self.text, r"^0\d\d+$")).as_py()
        return bool(padded and pc.all(pc.match_substring_regex(self.text, r"^\w+$")).as_py())

    def have_a_unit(self) -> bool:
        unit = pc.replace_substring_regex(self.text, r"^[+-]?[\d.,]*\d ?(\D{1,8})$", r"\1")
        return self.known.sum() > MAX_INDICATORS and pc.count_distinct(unit).as_py() == 1

    def labels(self) -> np.ndarray:
        named = self.known | pc.equal(self.folded, "none").to_numpy(False)  # a level like any other
        return pc.if_else(named, self.raw, None).to_numpy(False)
