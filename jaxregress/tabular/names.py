"""Match the names of columns and categories as people type them."""

import difflib
import unicodedata
from collections.abc import Sequence


def fold(text: str) -> str:
    """One spelling for text that differs only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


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
