"""Categories as indicators and, where levels are many, as their effect on the target."""

from collections import Counter
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxregress.tables.names import amount, fold, level


class Effects(NamedTuple):
    """What each level adds to the target, in standard deviations of what the numbers leave."""

    means: np.ndarray
    sds: np.ndarray


def own_level(label: str) -> str:
    """The level of a spelling that is kept apart from those that fold alike."""
    return f" {label.strip()}"  # no folded label starts with a space


@dataclass(frozen=True)
class Category:
    """Levels that occur at least twice, commonest first.

    A level is a folded label, "" for a missing one, or the `own_level` of one exact spelling.
    """

    position: int  # in the table
    levels: tuple[str, ...]
    indicators: int  # how many of the levels have one
    effects: Effects | None = None  # for each level, and then for any other

    def code(self, label: str | None) -> int:
        """A label's level; len(levels) if it has none. A number matches in any spelling."""
        folded = fold(label or "")
        for name in (own_level(label or ""), folded):
            if name in self._codes:
                return self._codes[name]
        if not level(label):
            return self._codes.get("", len(self.levels))
        return self._amounts.get(amount(folded), len(self.levels))

    def codes(self, column: np.ndarray) -> np.ndarray:
        """Each row's `code`."""
        labels = column.tolist()
        codes = {label: self.code(label) for label in set(labels)}
        return np.fromiter(map(codes.__getitem__, labels), np.intp, len(labels))

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {name: code for code, name in enumerate(self.levels)}

    @cached_property
    def _amounts(self) -> dict[Decimal | None, int]:
        """The levels that spell a number which no other level does."""
        amounts = list(map(amount, self.levels))
        counts = Counter(amounts)
        return {x: code for code, x in enumerate(amounts) if x is not None and counts[x] == 1}

    @property
    def has_effects(self) -> bool:
        """Whether some levels go without an indicator."""
        return len(self.levels) > self.indicators
