"""Train one net for each fold, in step, and stop them all when the held-out rows say so."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh

from jaxregress._runtime.devices import for_jobs, map_jobs, on_each
from jaxregress.core import sizes, xp_numpy
from jaxregress.predictive import calibration
from jaxregress.predictive.cells import Cells
from jaxregress.tabular.fitting import trainable
from jaxregress.tabular.fitting.trainable import Fixed, Hyperparameters, Style
from jaxregress.tabular.model.network import Net
from jaxregress.tabular.model.targets import TargetScale
from jaxregress.training import evaluation, loop
from jaxregress.training.adapters.linen import Linen
from jaxregress.training.loop import Recipe, Setting
from jaxregress.training.rows import Rows, Split, Subset, padded, select
from jaxregress.training.step import Objective, TrainState

STAGES = 12  # held-out rows are scored this often, most densely at the start
PATIENCE = 3  # stages without a better score
HOPELESS = 0.15  # this far behind a rival in NLL, a committee stops,
FAIR_TRIAL = 0.25  # once it has taken this share of its steps

SMALL_ROWS = 2000  # below this, a table trains briefly and in the smallest batches
_SMALL_STEPS_PER_ROW = 4
_SMALL_STEPS = 1500, 3000
_LARGE_STEPS = 2000, 10_000  # one more step for each row, between these
_LEAST_EPOCHS = 8
_BATCH_SIZES = {0: 64, SMALL_ROWS: 128, 30_000: 256, 300_000: 512}  # from this many rows on

_MAX_TARGET = 1e4  # standardised; wilder ones would overflow the loss in float32
MAX_SEED = 2**31


class Options(NamedTuple):
    """The estimator's settings, and a function to call after each stage."""

    hidden: tuple[int, ...]
    steps: int | None
    beta: float
    student_t: bool
    transform: str | None
    mesh: Mesh | None
    advance: Callable[[], None]


class Scaled(NamedTuple):
    """The targets on one scale."""

    target: TargetScale
    cells: Cells  # standardised
    values: np.ndarray  # one in each cell, which the nets learn


class Committee(NamedTuple):
    """Nets that each left out one fold, and their predictions for those rows."""

    style: Style
    scaled: Scaled
    nets: list[Net]
    rows: np.ndarray  # the held-out rows, in order
    mean: np.ndarray  # on the standardised scale
    log_var: np.ndarray
    losses: list[float]  # held-out NLL in the target's units, after each stage

    @property
    def loss(self) -> float:
        """The held-out NLL of these nets, which are those of the best stage."""
        return min(self.losses)


class Budget(NamedTuple):
    """How long a net trains."""

    steps: int  # at most
    batch_size: int


class _Stage(NamedTuple):
    """A committee, part of the way through its training."""

    done: float  # the share of the steps
    nets: list[Net]
    mean: np.ndarray  # for each fold's held-out rows in turn
    log_var: np.ndarray


class _Member(NamedTuple):
    """One net, part of the way through its training."""

    state: TrainState
    net: Net  # with the averaged weights
    mean: Array  # for its held-out rows, and their padding
    log_var: Array


def budget(rows: int) -> Budget:
    """What a table of this size is given."""
    batch_size = max(size for least, size in _BATCH_SIZES.items() if rows >= least)
    if rows < SMALL_ROWS:
        return Budget(int(np.clip(_SMALL_STEPS_PER_ROW * rows, *_SMALL_STEPS)), batch_size)
    least, most = _LARGE_STEPS
    return Budget(max(min(least + rows, most), _LEAST_EPOCHS * rows // batch_size), batch_size)


class Trainer:
    """What the committees of one fit share. The first `continuous` inputs get waves."""

    def __init__(
        self,
        x: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        continuous: int,
        options: Options,
        rng: np.random.Generator,
    ) -> None:
        self.x = x
        self.y = y
        self.weights = weights
        self.options = options
        self._rng = rng
        steps, batch_size = budget(len(y))
        self._steps = options.steps or steps
        model = trainable.TabularNet(options.hidden, continuous)
        objective = Objective(Linen(model), trainable.BalancedLoss(options.student_t))
        self._recipe = Recipe(objective, trainable.optimizer, epochs=1, batch_size=batch_size)
        self._range = x[:, :continuous].min(axis=0), x[:, :continuous].max(axis=0)
        self._x = self._on_device(x)

    def on(self, x: np.ndarray) -> "Trainer":
        """A trainer for other inputs of the same rows."""
        return Trainer(x, self.y, self.weights, len(self._range[0]), self.options, self._rng)

    def train(
        self, style: Style, scaled: Scaled, splits: list[Split], rival: Committee | None = None
    ) -> Committee:
        """The committee as it stood at its best stage. It gives up if far behind `rival`."""
        held_out = np.concatenate([split.held_out for split in splits])
        order = held_out.argsort(kind="stable")
        rows = held_out[order]
        weights = self.weights[rows]
        standard = np.clip(scaled.values, -_MAX_TARGET, _MAX_TARGET)
        opened = scaled.target.support.middles(self.y[rows])
        stretch = np.average(scaled.target.log_stretch(opened), weights=weights)
        losses: list[float] = []
        for stage in self._stages(style, standard, splits):
            mean = stage.mean[order]
            log_var = stage.log_var[order]
            score = calibration.rescaled_loss(standard[rows] - mean, log_var, weights)
            losses.append(float(score.loss + stretch))
            if losses[-1] == min(losses):
                best = Committee(style, scaled, stage.nets, rows, mean, log_var, losses)
            self.options.advance()
            if stalled(losses, score.factor > 1) or hopeless(losses, stage.done, rival):
                break
        return best

    def _on_device(self, array: np.ndarray) -> Any:
        array = xp_numpy.pad_rows(np.asarray(array, np.float32), _shared_length(len(array)))
        return on_each(array, for_jobs(self.options.mesh))

    def _stages(self, style: Style, standard: np.ndarray, splits: list[Split]) -> Iterator[_Stage]:
        weights = None if np.ptp(self.weights) == 0 else self._on_device(self.weights[:, None])
        shared = self._recipe, Rows(self._x, self._on_device(standard[:, None]), weights)
        epochs, settings = self._plan(style, splits)
        mesh = self.options.mesh
        fixed = Fixed(style, *self._range)
        states = list(map_jobs(_begin, (*shared, fixed), settings, mesh))
        ends = np.unique(np.ceil(epochs * np.linspace(0, 1, STAGES + 1) ** 2).astype(np.int32))
        for start, end in pairwise(ends):
            jobs = [(*job, end - start) for job in zip(settings, states, strict=True)]
            members: list[_Member] = list(map_jobs(_continue, shared, jobs, mesh))
            states = [member.state for member in members]
            real = [
                (member.mean[: len(split.held_out)], member.log_var[: len(split.held_out)])
                for member, split in zip(members, splits, strict=True)
            ]
            mean, log_var = np.concatenate(real, axis=1, dtype=float)
            yield _Stage(end / epochs, [member.net for member in members], mean, log_var)

    def _plan(self, style: Style, splits: list[Split]) -> tuple[int, list[Setting]]:
        """The epochs that spend the steps, and each net's setting."""
        batches = [sizes.divide_up(len(s.training), self._recipe.batch_size) for s in splits]
        epochs = max(1, round(self._steps / np.mean(batches)))
        training = _subsets([split.training for split in splits])
        held_out = _subsets([split.held_out for split in splits])
        settings = [
            Setting(
                key=self._rng.integers(MAX_SEED, dtype=np.uint32),
                beta=self.options.beta,
                hyperparameters=Hyperparameters(style, float(epochs * batches[fold])),
                training=training[fold],
                validation=held_out[fold],
            )
            for fold in range(len(splits))
        ]
        return epochs, settings


def stalled(losses: list[float], overconfident: bool) -> bool:
    """Whether the best stage lies too far back.

    Nets that are not yet overconfident may only be waiting for the learning rate to decay, so they
    get twice as long.
    """
    since_best = len(losses) - 1 - int(np.argmin(losses))
    return since_best >= (PATIENCE if overconfident else 2 * PATIENCE)


def hopeless(losses: list[float], done: float, rival: Committee | None) -> bool:
    """Whether a committee is far behind where its rival was at the same stage."""
    if rival is None or done < FAIR_TRIAL:
        return False
    return min(losses) > min(rival.losses[: len(losses)]) + HOPELESS


def _shared_length(rows: int) -> int:
    return sizes.padded_length(rows, per_doubling=2)  # padding costs time in every epoch


def _subsets(indices: Sequence[np.ndarray]) -> list[Subset]:
    return padded(indices, _shared_length(max(map(len, indices))))


def _begin(shared: tuple[Recipe, Rows, Fixed], setting: Setting) -> TrainState:
    recipe, rows, fixed = shared
    state = loop.begin(recipe, rows, setting._replace(key=jax.random.PRNGKey(setting.key)))
    return state._replace(variables=state.variables | {"fixed": {"net": fixed}})


def _continue(shared: tuple[Recipe, Rows], job: tuple[Setting, TrainState, Array]) -> _Member:
    """Train for some more epochs, and predict the held-out rows."""
    recipe, rows = shared
    setting, state, epochs = job
    state = jax.lax.fori_loop(
        0, epochs, lambda _, state: loop.run_epoch(recipe, rows, setting, state)[0], state
    )
    _, unflatten = ravel_pytree(state.variables["params"])
    flat_average, _ = ravel_pytree(state.opt_state[-1].weights)
    averaged = state.variables | {"params": unflatten(flat_average)}
    held_out = select(rows, setting.validation)
    mean, log_var = evaluation.predict(recipe.objective.model, averaged, held_out.x)
    net = trainable.as_net(averaged["params"]["net"], averaged["fixed"]["net"])
    return _Member(state, net, mean[:, 0], log_var[:, 0])
