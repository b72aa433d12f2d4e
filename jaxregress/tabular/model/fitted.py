"""All that fitting and adapting have learnt."""

from typing import NamedTuple

from jaxregress.tables.table import Meaning, Schema, Table
from jaxregress.tabular.model.categories import Category
from jaxregress.tabular.model.clock import Clock, Latest
from jaxregress.tabular.model.ensemble import Ensemble
from jaxregress.tabular.model.tracking import Adaptation


class HeldOut(NamedTuple):
    """Scores on the rows that training held out."""

    folds: str  # how those were chosen
    rows: int
    rmse: float
    nll: float
    coverage: float  # of 90% intervals
    width: float


class Target(NamedTuple):
    """One target's model."""

    meaning: Meaning
    ensemble: Ensemble
    adaptation: Adaptation
    held_out: HeldOut
    latest: Latest | None  # the last times at which it was known, if the model has a clock


class Model(NamedTuple):
    """Never changed, only replaced: a refused call leaves no trace."""

    schema: Schema
    targets: tuple[Target, ...]
    flat: bool  # whether `y` came as one column, of shape (rows,)
    mean_weight: float  # of the training rows; later weights are relative to it
    clock: Clock | None
    typical: Table | None = None  # made-up rows that stand for the training rows

    @property
    def target_schema(self) -> Schema:
        """The meanings of the targets' columns."""
        return Schema(tuple(target.meaning for target in self.targets), True, self.schema.missing)

    @property
    def delay(self) -> int | None:
        """How many further rows are predicted before a target arrives, if the user has said."""
        stated = self.targets[0].adaptation.head.pace.stated
        return int(stated) - 1 if stated else None

    @property
    def rows_seen(self) -> int:
        """The rows learnt since fitting, by the target that had the most."""
        return max(int(target.adaptation.head.rows) for target in self.targets)

    @property
    def calibration_rows(self) -> int:
        """The rows whose errors have shown how wide the intervals must be."""
        return self.rows_seen + min(target.held_out.rows for target in self.targets)

    def categories(self, position: int) -> list[Category]:
        """What each target's ensemble knows of the levels in this column."""
        encoders = (target.ensemble.encoder for target in self.targets)
        return [
            each for encoder in encoders for each in encoder.categories if each.position == position
        ]

    def has_level(self, position: int, label: str) -> bool:
        """Whether training saw this label repeat in this column."""
        return any(each.code(label) < len(each.levels) for each in self.categories(position))
