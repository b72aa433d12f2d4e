"""Give each row a shape of its own: a small net tilts the weights of the errors' mixture.

So one row can be skewed, and another have two modes. The net is fitted to held-out errors, and is
kept only if it describes unseen ones clearly better than one shape does.
"""

from typing import NamedTuple

import numpy as np
import scipy  # its submodules load on first use
from scipy import special

from jaxregress.predictive.shapes import Family, Shape

WIDTH = 16
LEAST_ROWS = 200
GAIN = 5.0  # in log-likelihood on the unseen errors: in all,
GAIN_PER_ROW = 0.015  # and for each of them

_MOST_ROWS = 6000
_UNSEEN_SHARE = 0.3
_MOST_STEPS = 200
_PATIENCE = 12  # steps without a better score on the unseen errors
_DECAY = 0.1  # the prior precision of the net's weights,
_BIAS_DECAY = 0.5  # and of the components' own
_EVEN_START = 0.05  # of the first weights, spread evenly, so that any component can grow
_REACH = 4.0  # inputs are held within this
_BUMPS = np.linspace(-2, 2, 9)  # a tilt is smooth in a component's mean, on about this grid
_TINY = 1e-300


class Tilt(NamedTuple):
    """What is added to the logarithms of a row's weights: tanh(inputs @ first + bias) @ second."""

    first: np.ndarray  # (inputs, WIDTH)
    bias: np.ndarray
    second: np.ndarray  # (WIDTH, components)
    reach: float

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """(rows, components)."""
        return self.hidden(inputs) @ self.second

    def hidden(self, inputs: np.ndarray) -> np.ndarray:
        """(rows, WIDTH)."""
        return np.tanh(np.clip(inputs, -self.reach, self.reach) @ self.first + self.bias)


def tilted(weights: np.ndarray, tilts: np.ndarray) -> np.ndarray:
    """Each row's weights, (rows, components). None is 0, so that no error is impossible."""
    return special.softmax(np.log(weights) + tilts, axis=-1) + _TINY


class Errors(NamedTuple):
    """Held-out rows."""

    inputs: np.ndarray  # (rows, inputs), each of a size of about 1
    likelihoods: np.ndarray  # (rows, components)
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> "Errors":
        return Errors(*(array[rows] for array in self))

    def score(self, mixtures: np.ndarray) -> float:
        """The log-likelihood under one mixture, or under one for each row."""
        return float(self.weights @ np.log(np.vecdot(self.likelihoods, mixtures) + _TINY))


def fit_tilt(
    shape: Shape, errors: Errors, order: np.ndarray, rng: np.random.Generator
) -> tuple[Shape, Tilt | None]:
    """A shape and its tilt; or the given shape alone, if no tilt helps.

    Args:
        shape: The one shape that suits all the errors best.
        errors: The held-out rows.
        order: Their numbers, of which the first are kept unseen. Related rows lie together.
        rng: Starts the net.
    """
    if len(order) < LEAST_ROWS:
        return shape, None
    order = order[:: 1 + len(order) // _MOST_ROWS]
    unseen, seen = map(errors.take, np.split(order, [int(_UNSEEN_SHARE * len(order))]))
    net = _Net(shape, errors.inputs.shape[1], rng)
    scores: list[float] = []
    found: list[np.ndarray] = []

    def judge(parameters: np.ndarray) -> None:
        own, tilt = net.unpack(parameters)
        scores.append(unseen.score(tilted(own.weights, tilt(unseen.inputs))))
        found.append(parameters.copy())
        if len(scores) - np.argmax(scores) > _PATIENCE:
            raise StopIteration

    net.train(seen, _MOST_STEPS, judge)
    needed = unseen.score(shape.weights) + max(GAIN, GAIN_PER_ROW * unseen.weights.sum())
    if not scores or max(scores) < needed:
        return shape, None
    return net.unpack(net.train(errors.take(order), int(np.argmax(scores)) + 1))


class _Net:
    """The parameters as one vector, and their loss."""

    def __init__(self, shape: Shape, inputs: int, rng: np.random.Generator) -> None:
        self.family = shape.family
        self.basis = _basis(shape.family)
        self.logits = np.log(
            (1 - _EVEN_START) * shape.weights + _EVEN_START * _narrow(shape.family)
        )
        self.shapes = [(inputs, WIDTH), (WIDTH,), (WIDTH, len(self.basis)), self.logits.shape]
        first = rng.normal(size=self.shapes[0]) / np.sqrt(inputs)
        self.start = np.r_[
            first.ravel(),
            rng.normal(size=WIDTH) / 2,
            np.zeros(WIDTH * len(self.basis) + len(self.logits)),
        ]
        self.decay = np.full(len(self.start), _DECAY)
        self.decay[-len(self.logits) :] = _BIAS_DECAY

    def unpack(self, parameters: np.ndarray) -> tuple[Shape, Tilt]:
        parts = np.split(parameters, np.cumsum([np.prod(shape) for shape in self.shapes])[:-1])
        first, bias, second, own = map(np.reshape, parts, self.shapes)
        shape = Shape(self.family, special.softmax(self.logits + own))
        return shape, Tilt(first, bias, second @ self.basis, _REACH)

    def train(self, errors: Errors, steps: int, callback: object = None) -> np.ndarray:
        inputs = np.clip(errors.inputs, -_REACH, _REACH)

        def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            shape, tilt = self.unpack(parameters)
            hidden = tilt.hidden(inputs)
            mixtures = tilted(shape.weights, hidden @ tilt.second)
            joint = mixtures * errors.likelihoods
            total = joint.sum(axis=1, keepdims=True) + _TINY
            by_logits = errors.weights[:, None] * (mixtures - joint / total)
            by_hidden = (by_logits @ tilt.second.T) * (1 - hidden**2)
            parts = inputs.T @ by_hidden, by_hidden.sum(axis=0), hidden.T @ by_logits @ self.basis.T
            gradient = np.concatenate([*map(np.ravel, parts), by_logits.sum(axis=0)])
            pull = self.decay * parameters
            loss = pull @ parameters / 2 - errors.weights @ np.log(total[:, 0])
            return loss / len(inputs), (gradient + pull) / len(inputs)

        options = {"method": "L-BFGS-B", "callback": callback, "options": {"maxiter": steps}}
        return scipy.optimize.minimize(loss_and_gradient, self.start, jac=True, **options).x


def _narrow(family: Family) -> np.ndarray:
    """Even weights on the components that are no wider than the errors."""
    return (family.sds <= 1) / np.sum(family.sds <= 1)


def _basis(family: Family) -> np.ndarray:
    """The ways in which a tilt can vary over the components: (ways, components)."""
    means = np.clip(family.means, _BUMPS[0], _BUMPS[-1])
    bumps = np.exp(-(((means - _BUMPS[:, None]) / (_BUMPS[1] - _BUMPS[0])) ** 2))
    widths = np.tanh(np.log(family.sds))
    return np.vstack([bumps, means, widths, widths * np.sign(means)])
