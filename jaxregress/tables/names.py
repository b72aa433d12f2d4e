"""Match the names of columns and of levels as people type them."""

import difflib
import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

MISSING = frozenset(
    {"", "-", "--", "?", ".", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "missing"}
    | {"<na>", "\\n", "#n/a", "#na", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"}
    | {"\u2013", "\u2014", ".."}
)
"""Folded spellings of a missing value."""

ESCAPED = r"^'([-=+@])"
"""The apostrophe that keeps a spreadsheet from running a cell is no part of its text."""

_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\0\u200b\ufeff", "''\"\"--   ")
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?")
_TRUTH = {"false": "0", "true": "1"}
_NEAREST = 3  # names to suggest,
_LIKENESS = 0.5  # if they are at least this alike;
_FIRST = 12  # otherwise, names to list


def fold(text: str) -> str:
    """One spelling for text that differs only in letter case, spacing or typography."""
    folded = " ".join(unicodedata.normalize("NFKC", text).translate(_PLAIN).casefold().split())
    return re.sub(ESCAPED, r"\1", folded) if folded.startswith("'") else folded


def level(label: str | None) -> str:
    """A category's label, folded; "" if it is missing. Among labels, "none" is one of them."""
    folded = fold(label or "")
    return "" if folded in MISSING and folded != "none" else folded


def amount(folded: str) -> Decimal | None:
    """The exact number that a label spells. So 00501 is 501, and true is 1."""
    folded = _TRUTH.get(folded, folded)
    return Decimal(folded) if _NUMBER.fullmatch(folded) else None


def find(name: str, names: Sequence[str], *, among: str = "table", what: str = "column") -> int:
    """The position of a name: the exact one, or else the only one that folds to it."""
    if name in names:
        return names.index(name)
    folded = [fold(other) for other in names]
    if folded.count(fold(name)) == 1:
        return folded.index(fold(name))
    near = difflib.get_close_matches(fold(name), folded, n=_NEAREST, cutoff=_LIKENESS)
    shown = [other for other, key in zip(names, folded, strict=True) if key in near]
    hint = "the nearest names are" if near else f"its {what}s start with"
    listed = ", ".join(map(repr, shown or names[:_FIRST]))
    raise ValueError(f"the {among} has no {what} {name!r}; {hint} {listed}")
