"""Match the names of columns and categories as people type them."""

import difflib
import unicodedata
from collections.abc import Sequence

_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\0\u200b\ufeff", "''\"\"--   ")


def fold(text: str) -> str:
    """One spelling for text that differs only in letter case, spacing or typography."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PLAIN).casefold().split())


def find(name: str, names: Sequence[str]) -> int:
    """The position of a column: by its exact name, or else by the only name that folds to it."""
    if name in names:
        return names.index(name)
    folded = [fold(other) for other in names]
    if folded.count(fold(name)) == 1:
        return folded.index(fold(name))
    near = difflib.get_close_matches(fold(name), folded, n=3, cutoff=0.5)
    shown = [other for other, key in zip(names, folded, strict=True) if key in near] or names[:12]
    hint = "the nearest names are" if near else "its columns start with"
    raise ValueError(f"the table has no column {name!r}; {hint} {', '.join(map(repr, shown))}")
