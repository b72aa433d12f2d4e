"""Train one net for each fold, in step, and stop them all when the held-out rows say so."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh

from jaxregress import loop, padding
from jaxregress.devices import map_jobs
from jaxregress.loop import Recipe, Setting
from jaxregress.step import Objective, Rows, TrainState, Variables
from jaxregress.sweeps import padded
from jaxregress.tabular import calibration
from jaxregress.tabular.folds import Split
from jaxregress.tabular.network import BalancedLoss, Style, TabularNet, optimizer
from jaxregress.tabular.targets import TargetScale

STAGES = 12  # held-out rows are scored this often, most densely at the start
PATIENCE = 3
HOPELESS = 0.15  # this far behind a rival in NLL, after a quarter of the steps, a committee stops


class Options(NamedTuple):
    """The estimator's settings, and a function to call after each stage."""

    hidden: tuple[int, ...]
    steps: int | None
    beta: float
    student_t: bool
    transform: str | None
    mesh: Mesh | None
    advance: Callable[[], None]


class Committee(NamedTuple):
    """Nets that each left out one fold, and their predictions for those rows."""

    style: Style
    target: TargetScale
    members: list[Variables]
    rows: np.ndarray  # the held-out rows, in order
    mean: np.ndarray  # on the standardised scale
    log_var: np.ndarray
    losses: list[float]  # held-out NLL in the target's units, after each stage

    @property
    def loss(self) -> float:
        return min(self.losses)


def _rounded_up(rows: int) -> int:
    """The next of a few lengths, so that tables of about one size share a compilation."""
    step = max(64, 2 ** (rows.bit_length() - 2))
    return -(-rows // step) * step


def _budget(rows: int) -> tuple[int, int]:
    """The most steps that a net takes, and the rows in each."""
    if rows < 2000:
        return min(max(4 * rows, 1500), 3000), 64
    batch_size = 128 if rows < 30_000 else 256 if rows < 300_000 else 512
    return max(min(rows, 8000) + 2000, 8 * rows // batch_size), batch_size


class Trainer:
    """What the committees of one fit share. The first `continuous` inputs get periodic features."""

    def __init__(
        self,
        x: np.ndarray,
        y: np.ndarray,
        weights: np.ndarray,
        continuous: int,
        options: Options,
        rng: np.random.Generator,
    ) -> None:
        self.x, self.y, self.weights, self.options, self.rng = x, y, weights, options, rng
        steps, batch_size = _budget(len(y))
        objective = Objective(
            TabularNet(options.hidden, continuous), BalancedLoss(options.student_t)
        )
        self._steps, self._recipe = (
            options.steps or steps,
            Recipe(objective, optimizer, 1, batch_size),
        )
        self._range = np.stack([x[:, :continuous].min(axis=0), x[:, :continuous].max(axis=0)])
        self._x = self._on_device(x)

    def _on_device(self, array: np.ndarray) -> Any:
        array = padding.pad(np.asarray(array, np.float32), _rounded_up(len(array)))
        return jax.device_put(array) if self.options.mesh is None else array

    def train(
        self, style: Style, target: TargetScale, splits: list[Split], rival: Committee | None = None
    ) -> Committee:
        """The committee as it stood at its best stage."""
        held_out = np.concatenate([rows for _, rows in splits])
        order = held_out.argsort(kind="stable")
        rows = held_out[order]
        standard, weights = np.clip(target.standardise(self.y), -1e4, 1e4), self.weights[rows]
        stretch = np.average(target.log_stretch(self.y[rows]), weights=weights)
        losses: list[float] = []
        for stage, (done, members, moments) in enumerate(self._stages(style, standard, splits)):
            mean, log_var = moments[order].T.astype(float)
            loss, scale = calibration.rescaled_loss(standard[rows] - mean, log_var, weights)
            losses.append(float(loss + stretch))
            if losses[-1] == min(losses):
                best = Committee(style, target, members, rows, mean, log_var, losses)
            self.options.advance()
            behind = rival and min(losses) > min(rival.losses[: stage + 1]) + HOPELESS
            # Nets that are not yet overconfident may only be waiting for the rate to decay.
            stalled = stage - np.argmin(losses) >= (PATIENCE if scale > 1 else 2 * PATIENCE)
            if stalled or (behind and done >= 0.25):
                break
        return best

    def _stages(
        self, style: Style, standard: np.ndarray, splits: list[Split]
    ) -> Iterator[tuple[float, list[Variables], np.ndarray]]:
        """Yield the share of the steps taken, the nets, and their held-out (mean, log_var)."""
        weights = None if np.ptp(self.weights) == 0 else self._on_device(self.weights[:, None])
        shared = self._recipe, Rows(self._x, self._on_device(standard[:, None]), weights)
        training, held_out = zip(*splits, strict=True)
        batches = [-(-len(rows) // self._recipe.batch_size) for rows in training]
        epochs = max(1, round(self._steps / np.mean(batches)))
        subsets = [padded(p, _rounded_up(max(map(len, p)))) for p in (training, held_out)]
        beta, mesh = self.options.beta, self.options.mesh
        settings = [
            Setting(self.rng.integers(2**31, dtype="u4"), beta, (style, 1.0 * epochs * n), *pair)
            for n, *pair in zip(batches, *subsets, strict=True)
        ]
        states: Sequence[Any] = list(map_jobs(_begin, (*shared, self._range), settings, mesh))
        ends = np.unique(np.ceil(epochs * (np.arange(STAGES + 1) / STAGES) ** 2).astype(np.int32))
        for start, end in pairwise(ends):
            jobs = [(*job, end - start) for job in zip(settings, states, strict=True)]
            states, members, moments = zip(*map_jobs(_continue, shared, jobs, mesh), strict=True)
            real = [each[: len(rows)] for each, rows in zip(moments, held_out, strict=True)]
            yield end / epochs, list(members), np.concatenate(real)


def _begin(shared: tuple[Recipe, Rows, Array], setting: Setting) -> TrainState:
    recipe, rows, input_range = shared
    state = loop.begin(recipe, rows, setting._replace(key=jax.random.PRNGKey(setting.key)))
    style = setting.learning_rate[0]
    if "fixed" in state.variables:
        fixed = {"range": input_range, "frequency": style.frequency, "amplitude": style.amplitude}
        state.variables["fixed"] = fixed
    return state


def _continue(
    shared: tuple[Recipe, Rows], job: tuple[Setting, TrainState, Array]
) -> tuple[TrainState, Variables, Array]:
    """Train for some epochs; return the state, its averaged variables and their predictions."""
    (recipe, rows), (setting, state, epochs) = shared, job
    state = jax.lax.fori_loop(
        0, epochs, lambda _, state: loop.run_epoch(recipe, rows, setting, state)[0], state
    )
    _, unflatten = ravel_pytree(state.variables["params"])
    averaged = state.variables | {"params": unflatten(ravel_pytree(state.opt_state[-1].weights)[0])}
    held_out = loop.select(rows, setting.validation)
    return state, averaged, jnp.hstack(loop.predict(recipe.objective, averaged, held_out.x))
