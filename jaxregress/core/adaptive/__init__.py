"""A linear head that tracks drift: a bank of Kalman filters, weighted by their recent record.

Each filter takes one output, in rows of relative precision w, to be

    y = slopes . (x - anchor) + intercept + (swing + noise) / sqrt(w)

The slopes and the intercept follow a random walk: the faster it is, the sooner the filter forgets.
The swing is a short-lived level, which decays at each row. Covariances are in units of the noise
variance, so the gains need no knowledge of it; it is estimated beside them, at several speeds.

`state` has the records, `filters` the equations for one row, `ladder` the horizons at which they
are judged, `screening` the accidents that they are spared, `sequence` the rules for many rows and
late targets, and `stored` the form in which a state is saved.
"""

from jaxregress.core.adaptive.filters import TILE_ROWS, predict
from jaxregress.core.adaptive.ladder import nearest_rung, paced, usual_horizon
from jaxregress.core.adaptive.sequence import stream, update
from jaxregress.core.adaptive.state import MAX_DELAY, Observations, Questions, State, init

__all__ = [
    "MAX_DELAY",
    "TILE_ROWS",
    "Observations",
    "Questions",
    "State",
    "init",
    "nearest_rung",
    "paced",
    "predict",
    "stream",
    "update",
    "usual_horizon",
]
