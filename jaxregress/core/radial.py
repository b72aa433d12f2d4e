"""Radial basis features, exp(-gamma |x - centre|^2), centred on some of the rows."""

from jaxregress.core import Array, Namespace

MEDIAN_ROWS = 1000  # half a million distances settle their median
_LEAST_SQUARED_WIDTH = 1e-12  # for rows that are mostly the same


def squared_distances(xp: Namespace, rows: Array, centres: Array) -> Array:
    """From each row to each centre, (rows, centres)."""
    rows = rows - centres[0]  # the square is expanded, which would cancel far from the origin
    centres = centres - centres[0]
    squares = xp.squared_norm(rows)[:, None] + xp.squared_norm(centres)
    return xp.clip(squares - 2 * rows @ centres.T, 0.0, None)


def expand(xp: Namespace, rows: Array, centres: Array, gamma: Array) -> Array:
    """The features, (rows, centres)."""
    return xp.exp(-gamma * squared_distances(xp, rows, centres))


def gamma_for(xp: Namespace, median_squared_distance: Array) -> Array:
    """The inverse squared width at which a typical pair of rows is one width apart."""
    return 1 / xp.clip(2 * median_squared_distance, _LEAST_SQUARED_WIDTH, None)
