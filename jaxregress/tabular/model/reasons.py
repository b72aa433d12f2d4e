"""Why a model predicts what it does: each column's Shapley value, against typical rows.

A row is reached from each typical row by changing one column at a time, in a random order and, from
the next typical row, in the reverse one. A column's value is its mean step (Strumbelj and Kononenko
2014). The orders are the same for every row, so no row's reasons depend on the rows beside it.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from jaxregress.core import checks, sizes
from jaxregress.tables.names import find, level
from jaxregress.tables.table import Table
from jaxregress.tabular.model import service
from jaxregress.tabular.model.doubt import Relations
from jaxregress.tabular.model.fitted import Model

TYPICAL_ROWS = 8
_PIECE_CELLS = 2**20  # of the rows along the way, at a time
_GRID_POINTS = 40
_MOST_LEVELS = 12


class Effect(NamedTuple):
    """The prediction for typical rows as one column changes, averaged over those rows.

    Attributes:
        values: The column's.
        mean: At each of them.
        lower: The interval's lower end.
        upper: Its upper end.
    """

    values: np.ndarray
    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True, repr=False)
class Explanation:
    """What each column adds to each row's prediction, as `explain` returns it.

    With several targets, each array has a last axis for them.

    Attributes:
        columns: The names of the training columns.
        base: The mean that is predicted for typical rows.
        mean: (rows, columns). `base` plus a row's sum is its predicted mean.
        base_spread: The standard deviation that is predicted for typical rows.
        spread: (rows, columns). `base_spread` plus a row's sum is its standard deviation.
    """

    columns: tuple[str, ...]
    base: np.ndarray
    mean: np.ndarray
    base_spread: np.ndarray
    spread: np.ndarray
    _model: Model = field(kw_only=True)
    _table: Table = field(kw_only=True)

    @property
    def importances(self) -> dict[str, np.ndarray]:
        """Each column's mean absolute share of `mean`, the greatest first."""
        return self._ranked(self.mean)

    @property
    def spread_importances(self) -> dict[str, np.ndarray]:
        """Each column's mean absolute share of `spread`, the greatest first."""
        return self._ranked(self.spread)

    def by_target(self) -> list["Explanation"]:
        """Split several targets.

        Returns:
            Each target's own explanation, with arrays of shape (rows, columns).
        """
        if self.mean.ndim == 2:
            return [self]
        parts = self.base, self.mean, self.base_spread, self.spread
        return [
            Explanation(
                self.columns,
                *(part.take(at, axis=-1) for part in parts),
                _model=self._model._replace(targets=(target,), flat=True),
                _table=self._table,
            )
            for at, target in enumerate(self._model.targets)
        ]

    def effect(self, column: str, coverage: float = 0.9) -> Effect:
        """Follow the prediction over the values that one column has in the explained rows.

        Args:
            column: Its name.
            coverage: Of the interval: 0.9 means 90%.

        Returns:
            An `Effect`, at up to 40 numbers or dates, or at the 12 commonest levels.
        """
        checks.probability("coverage", coverage)
        position = find(str(column), self.columns)
        values = _grid(self._table.columns[position])
        typical = _typical(self._model, self._table)
        rows = typical.take(np.tile(np.arange(typical.rows), len(values)))
        columns = list(rows.columns)
        columns[position] = values.repeat(typical.rows)
        predicted = service.predict(_unwary(self._model), Table(rows.schema, columns), None)
        ends = predicted.quantiles([(1 - coverage) / 2, (1 + coverage) / 2])
        shape = len(values), typical.rows, *predicted.mean.shape[1:]
        return Effect(
            values, *(each.reshape(shape).mean(axis=1) for each in (predicted.mean, *ends))
        )

    def __repr__(self) -> str:
        return f"Explanation(rows={len(self.mean)}, columns={len(self.columns)})"

    def _ranked(self, shares: np.ndarray) -> dict[str, np.ndarray]:
        each = abs(shares).sum(axis=0) / max(len(shares), 1)
        relative = (each / np.maximum(each.sum(axis=0), np.finfo(float).tiny)).reshape(
            len(each), -1
        )
        return {
            self.columns[at]: each[at] for at in np.argsort(-relative.sum(axis=1), kind="stable")
        }


def typical_rows(model: Model, table: Table, order: np.ndarray) -> Table:
    """A few rows that stand for the table, none of them real.

    Each column holds its own evenly spaced quantiles. They are dealt out in the order that they
    have in rows which are evenly spaced along `order`, so columns that move together still do.
    """
    middles = (np.arange(TYPICAL_ROWS) + 0.5) / TYPICAL_ROWS
    anchors = order[(middles * table.rows).astype(int)]
    columns = []
    for position, (column, meaning) in enumerate(
        zip(table.columns, table.schema.columns, strict=True)
    ):
        keys = column
        kept = np.arange(table.rows)
        if categories := model.categories(position):
            keys = categories[0].codes(column)
            kept = np.flatnonzero(keys < len(categories[0].levels))
        if meaning.left_out or not len(kept):
            columns.append(meaning.blank(TYPICAL_ROWS))
            continue
        quantiles = kept[keys[kept].argsort(kind="stable")][(middles * len(kept)).astype(int)]
        columns.append(column[quantiles[keys[anchors].argsort(kind="stable").argsort()]])
    return Table(table.schema, columns)


def explain(model: Model, table: Table) -> Explanation:
    """The reasons for these rows' predictions."""
    typical = _typical(model, table)
    used = np.flatnonzero([not meaning.left_out for meaning in model.schema.columns])
    if model.clock:
        used = np.union1d(used, [model.clock.position])  # it sets the horizon, if nothing else
    rng = np.random.default_rng(0)
    turns = np.array([rng.permutation(len(used)) for _ in range(TYPICAL_ROWS // 2)]).repeat(
        2, axis=0
    )
    turns[1::2] = len(used) - 1 - turns[1::2]

    unwary = _unwary(model)
    base = _moments(unwary, typical)
    ends = _moments(unwary, table)
    shares = np.zeros((table.rows, len(table.columns), *base.shape[1:]))
    piece = max(1, _PIECE_CELLS // (TYPICAL_ROWS * max(len(used), 1) * len(table.columns)))
    for rows in sizes.chunks(table.rows, piece) if len(used) and table.rows else ():
        count = rows.stop - rows.start
        between = _moments(unwary, _along_the_way(table.take(rows), typical, used, turns))
        way = np.empty((count, TYPICAL_ROWS, len(used) + 1, *base.shape[1:]))
        way[:, :, 0] = base
        way[:, :, 1:-1] = between.reshape(way[:, :, 1:-1].shape)
        way[:, :, -1] = ends[rows, None]
        shares[rows, used] = np.diff(way, axis=2)[:, np.arange(TYPICAL_ROWS)[:, None], turns].mean(
            axis=1
        )

    # What a row's own broken relations add goes to the column that is furthest out.
    _, blamed = service.furthest(model, table)
    shares[np.arange(table.rows), blamed] += _moments(model, table) - ends
    (base_mean, base_spread), (mean, spread) = base.mean(axis=0), np.moveaxis(shares, 2, 0)
    return Explanation(
        model.schema.names, base_mean, mean, base_spread, spread, _model=model, _table=table
    )


def _along_the_way(table: Table, typical: Table, used: np.ndarray, turns: np.ndarray) -> Table:
    """For each row and typical row: the mixtures after each column's turn but the last."""
    shape = table.rows, TYPICAL_ROWS, len(used) - 1
    turn_of = dict(zip(used.tolist(), turns.T, strict=True))
    columns = []
    for position, (own, usual) in enumerate(zip(table.columns, typical.columns, strict=True)):
        changed = turn_of.get(position, 0 * turns[:, 0])[:, None] <= np.arange(len(used) - 1)
        columns.append(
            np.broadcast_to(np.where(changed, own[:, None, None], usual[:, None]), shape).ravel()
        )
    return Table(table.schema, columns)


def _moments(model: Model, table: Table) -> np.ndarray:
    """(rows, 2), or (rows, 2, targets): the mean and the standard deviation."""
    predicted = service.predict(model, table, None)
    return np.stack([predicted.mean, predicted.std], axis=1)


def _typical(model: Model, table: Table) -> Table:
    """The training table's typical rows; for a model from a file that lacks them, this table's."""
    if model.typical is not None:
        return model.typical
    if table.rows < TYPICAL_ROWS:
        raise ValueError(
            f"this model was saved without its typical rows; explain {TYPICAL_ROWS} or more rows "
            "at once, or fit it again"
        )
    return typical_rows(
        model, table, _moments(model, table).reshape(table.rows, -1)[:, 0].argsort()
    )


def _unwary(model: Model) -> Model:
    """The model without its doubt about broken relations, which mixed rows are bound to show."""

    def without(relations: Relations) -> Relations:
        return Relations(*(array[..., :0] for array in relations))

    targets = (
        t._replace(
            ensemble=replace(
                t.ensemble,
                doubt=t.ensemble.doubt._replace(relations=without(t.ensemble.doubt.relations)),
            )
        )
        for t in model.targets
    )
    return model._replace(targets=tuple(targets))


def _grid(column: np.ndarray) -> np.ndarray:
    if column.dtype == object:
        _, first, counts = np.unique(
            [level(label) for label in column], return_index=True, return_counts=True
        )
        return column[first[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]]]
    present = np.sort(column[~np.isnan(column)])
    return np.unique(
        present[np.linspace(0, len(present) - 1, min(_GRID_POINTS, len(present))).astype(int)]
    )
