"""Categories as indicators and, where levels are many, as their effect on the target."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxregress.tables.names import fold


class Effects(NamedTuple):
    """What each level adds to the target, in standard deviations of what the numbers leave."""

    means: np.ndarray
    sds: np.ndarray


@dataclass(frozen=True)
class Category:
    """Levels that occur at least twice, commonest first. A missing value is the level ""."""

    position: int  # in the table
    levels: tuple[str, ...]
    indicators: int  # how many of the levels have one
    closed: bool  # training had no other level, so a new one is a surprise
    effects: Effects | None = None  # for each level, and then for any other

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    def codes(self, column: np.ndarray) -> np.ndarray:
        """Each row's level; len(levels) for any other."""
        values = column.tolist()
        codes = {v: self._codes.get(fold(v or ""), len(self.levels)) for v in set(values)}
        return np.fromiter(map(codes.__getitem__, values), np.intp, len(values))

    @property
    def has_effects(self) -> bool:
        """Whether some levels go without an indicator."""
        return len(self.levels) > self.indicators
