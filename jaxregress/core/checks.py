"""Checks of shapes and of plain Python arguments, which are known even while tracing."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

from jaxregress.core import Array


def same_shape(name: str, array: Array, mean: Array) -> None:
    if array.shape != mean.shape:
        raise ValueError(
            f"{name} has shape {tuple(array.shape)} but the mean has shape {tuple(mean.shape)}; "
            "reshape one to match the other"
        )


def broadcasts(name: str, array: Array, mean: Array) -> None:
    """Allow `array` to broadcast to the mean's shape, but never the mean to a larger one."""
    if array.shape == mean.shape:
        return
    aligned = zip(array.shape[::-1], mean.shape[::-1], strict=False)
    if array.ndim > mean.ndim or any(have != 1 and have != want for have, want in aligned):
        same_shape(name, array, mean)


def count(name: str, value: object, minimum: int = 1, maximum: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be a whole number of at least {minimum}, got {value!r}")
    if int(value) > maximum:
        raise ValueError(f"{name} must be at most {maximum:,}, got {value}")


def one_of(name: str, value: object, allowed: tuple[object, ...]) -> None:
    if value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}")


def positive(name: str, value: object) -> None:
    """Check a number. Arrays and tracers pass, here and in the checks below."""
    if isinstance(value, Real) and not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, got {value}")


def non_negative(name: str, value: object) -> None:
    if isinstance(value, (float, int, Real)) and not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, got {value}")


def forgetting(name: str, value: object) -> None:
    if isinstance(value, Real) and not 0 < float(value) <= 1:
        raise ValueError(f"{name} must be in (0, 1], got {value}")


def probability(name: str, value: object) -> None:
    if isinstance(value, Real) and not 0 < float(value) < 1:
        raise ValueError(f"{name} must be between 0 and 1 (0.9 means 90%), got {value}")


def feature_matrix(features: Array, width: int) -> None:
    if features.ndim != 2 or features.shape[1] != width:
        raise ValueError(f"features must have shape (rows, {width}), got {tuple(features.shape)}")


def target_matrix(name: str, targets: Array, rows: int, outputs: int) -> None:
    """Allow (rows, outputs), and (rows,) for a single output."""
    if targets.shape != (rows, outputs) and (targets.shape, outputs) != ((rows,), 1):
        raise ValueError(
            f"{name} must have shape ({rows}, {outputs}), a row for each row of features and a "
            f"column for each output; got {tuple(targets.shape)}"
        )


def row_weights(name: str, weights: Array, rows: int) -> Array:
    """Return `weights` with shape (rows,); they may come as a column."""
    if weights.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"{name} must have shape ({rows},), got {tuple(weights.shape)}")
    return weights.reshape(rows)


def target_order(labels: Sequence[str], names: Sequence[str]) -> list[int]:
    """Where each of a model's targets is among a frame's columns: by label, else by position."""
    given, wanted = ([text.strip().casefold() for text in each] for each in (labels, names))
    if sorted(labels) == sorted(names):
        return [labels.index(name) for name in names]
    if sorted(given) == sorted(wanted):
        return [given.index(name) for name in wanted]
    if any(label in wanted and wanted.index(label) != at for at, label in enumerate(given)):
        raise ValueError(f"y has the columns {list(labels)}, but the targets are {list(names)}")
    return list(range(len(names)))


def horizons(values: Array, rows: int, *, known: bool = True) -> None:
    """Check the shape of horizons, and their values too if those are `known`."""
    if tuple(values.shape) not in ((), (rows,)):
        raise ValueError(
            f"horizon must be one number, or have shape ({rows},); got {tuple(values.shape)}"
        )
    if known and not ((values >= 0) & (values < math.inf)).all():
        raise ValueError(
            f"horizon counts rows ahead, so it must be finite and not negative; got {values}"
        )
