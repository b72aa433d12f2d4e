"""Train one net for each fold, in step, and stop them all when the held-out rows say so."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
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


@dataclass
class Trainer:
    """What the committees of one fit share."""

    net: TabularNet
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    student_t: bool
    beta: float
    steps: int
    batch_size: int
    rng: np.random.Generator
    mesh: Mesh | None
    advance: Callable[[], None]

    def __post_init__(self) -> None:
        objective = Objective(self.net, BalancedLoss(self.student_t))
        self._recipe = Recipe(objective, optimizer, 1, self.batch_size)
        continuous = self.x[:, : self.net.continuous]
        self._range = np.stack([continuous.min(axis=0), continuous.max(axis=0)])
        self._x = self._on_device(self.x)

    def _on_device(self, array: np.ndarray) -> Any:
        array = padding.pad(np.asarray(array, np.float32), _rounded_up(len(array)))
        return jax.device_put(array) if self.mesh is None else array

    def train(
        self, style: Style, target: TargetScale, splits: list[Split], rival: Committee | None = None
    ) -> Committee:
        standard = np.clip(target.standardise(self.y), -1e4, 1e4)
        weights = None if np.ptp(self.weights) == 0 else self._on_device(self.weights[:, None])
        shared = self._recipe, Rows(self._x, self._on_device(standard[:, None]), weights)
        training, held_out = zip(*splits, strict=True)
        batches = [-(-len(rows) // self.batch_size) for rows in training]
        epochs = max(1, round(self.steps / np.mean(batches)))
        subsets = [padded(p, _rounded_up(max(map(len, p)))) for p in (training, held_out)]
        settings = [
            Setting(self.rng.integers(2**31, dtype="u4"), self.beta, (style, 1.0 * epochs * n), *s)
            for n, *s in zip(batches, *subsets, strict=True)
        ]
        states = list(map_jobs(_begin, (*shared, self._range), settings, self.mesh))

        order = np.concatenate(held_out).argsort(kind="stable")
        rows = np.concatenate(held_out)[order]
        stretch = np.average(target.log_stretch(self.y[rows]), weights=self.weights[rows])
        ends = np.unique(np.ceil(epochs * (np.arange(STAGES + 1) / STAGES) ** 2).astype(np.int32))
        losses: list[float] = []
        for stage, count in enumerate(np.diff(ends)):
            jobs = [
                (setting, state, count) for setting, state in zip(settings, states, strict=True)
            ]
            states, members, *moments = zip(
                *map_jobs(_continue, shared, jobs, self.mesh), strict=True
            )  # type: ignore[assignment]
            mean, log_var = (
                np.concatenate([m[: len(r), 0] for m, r in zip(parts, held_out, strict=True)])[
                    order
                ].astype(float)
                for parts in moments
            )
            loss, scale = calibration.rescaled_loss(
                standard[rows] - mean, log_var, self.weights[rows]
            )
            losses.append(float(loss + stretch))
            if losses[-1] == min(losses):
                best = Committee(style, target, list(members), rows, mean, log_var, losses)
            self.advance()
            behind = rival and min(losses) > min(rival.losses[: stage + 1]) + HOPELESS
            # Nets that are not yet overconfident may only be waiting for the rate to decay.
            stalled = stage - np.argmin(losses) >= (PATIENCE if scale > 1 else 2 * PATIENCE)
            if stalled or (behind and 4 * ends[stage + 1] >= epochs):
                break
        return best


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
) -> tuple[TrainState, Variables, Array, Array]:
    """Train for some epochs; return the state, its averaged variables and their predictions."""
    (recipe, rows), (setting, state, epochs) = shared, job
    state = jax.lax.fori_loop(
        0, epochs, lambda _, state: loop.run_epoch(recipe, rows, setting, state)[0], state
    )
    _, unflatten = ravel_pytree(state.variables["params"])
    averaged = state.variables | {"params": unflatten(state.opt_state[-1].weights)}
    held_out = loop.select(rows, setting.validation)
    return state, averaged, *loop.predict(recipe.objective, averaged, held_out.x)
