"""Train one model, with the whole loop compiled."""

from typing import Any

import jax
import optax
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxregress._runtime import devices
from jaxregress._runtime.progress import may_show
from jaxregress.core import checks
from jaxregress.losses import beta_nll
from jaxregress.training import adapters, loop, plans
from jaxregress.training import epochs as by_epoch
from jaxregress.training.adapters import Variables
from jaxregress.training.batches import Source
from jaxregress.training.epochs import Callback, Job
from jaxregress.training.optimizers import DEFAULT_LEARNING_RATE, Optimizer, check_learning_rate
from jaxregress.training.plans import BETA, LEARNING_RATE, Plan, Start
from jaxregress.training.rows import check_rows, check_validation
from jaxregress.training.runs import Attached, Run, attach
from jaxregress.training.step import Loss, check_beta


def train(
    model: Any,
    x: Any = None,
    y: ArrayLike | None = None,
    *,
    key: Array,
    beta: ArrayLike | optax.Schedule | None = None,
    learning_rate: ArrayLike | optax.Schedule | None = None,
    epochs: int = 80,
    batch_size: int = 64,
    optimizer: Optimizer = optax.adam,
    loss: Loss = beta_nll,
    weights: ArrayLike | None = None,
    validation: tuple[Any, ...] | None = None,
    patience: int | None = None,
    mesh: Mesh | None = None,
    batches: Any = None,
    variables: Variables | None = None,
    callback: Callback | None = None,
    progress: bool | None = None,
) -> Run:
    """Train `model` on (x, y). Pure, so it also runs inside `jit`, `vmap` and `grad`.

    Args:
        model: A Linen, NNX or Equinox module that maps a batch to `(mean, log_var)`; a function
            from a key to such a module; or a pair `(init(key, x), apply(params, x))`. It is not
            changed.
        x: Inputs: arrays of shape (rows, ...), in any pytree.
        y: Targets, (rows, ...).
        key: Decides the initial variables, the batches and the random streams.
        beta: A number, or a function of the step. By default the loss's own: 0.5 for `beta_nll`.
        learning_rate: A number, or a function of the step; by default 1e-3.
        epochs: Passes over the rows. Each uses every row once.
        batch_size: The most rows in a step.
        optimizer: A function from the learning rate to an optax optimiser, or a built optimiser.
        loss: `loss(mean, log_var, target)`, one value per element. It is passed `beta` if it has
            such an argument.
        weights: One for each row, time step, pixel or element of `y`, or a mask. At weight 0 the
            data may be NaN.
        validation: `(x, y)` or `(x, y, weights)`, scored after each epoch.
        patience: Stop after this many epochs without a better validation loss (taken at beta 0),
            and return the best epoch's variables.
        mesh: Split each batch over these devices; by default over those of `jax.set_mesh`.
        batches: Instead of `x` and `y`: a loader, a list or a generator function that gives
            `(x, y)` or `(x, y, weights)` in each epoch. It sets the batches' size and order.
        variables: Start from these, such as an earlier run's. Any that are left out start afresh.
        callback: Called after each epoch with a dict: "epoch", and its figures as in `history`.
        progress: Show a bar; by default only for long runs in a terminal or notebook.

    Returns:
        A `Run`, with the trained `variables` and each epoch's `history`.

    Example:
        >>> from jaxregress import HeteroscedasticMLP
        >>> model, x = HeteroscedasticMLP(), jax.random.normal(jax.random.key(1), (200, 3))
        >>> run = train(model, x, x.sum(axis=1), key=jax.random.key(0), epochs=20)
        >>> mean, log_var = run.predict(x)
        >>> mean.shape, run.history["loss"].shape
        ((200, 1), (20,))
    """
    if not hasattr(key, "dtype"):
        raise TypeError(f"key must be a JAX key, such as jax.random.key(0); got {key!r}")
    check_beta(loss, beta)
    check_learning_rate(optimizer, learning_rate)
    checks.count("epochs", epochs)
    if patience is not None and validation is None:
        raise ValueError("patience needs validation=(x, y) to stop on")
    if (batches is None) == (x is None) or (batches is not None and not (y is weights is None)):
        raise ValueError("give x and y, or else batches, which hold any weights too")

    rate = DEFAULT_LEARNING_RATE if learning_rate is None else learning_rate
    values = {BETA: beta, LEARNING_RATE: rate}
    traced = devices.is_tracing()
    if traced and (callback or batches is not None):
        raise ValueError("callback and batches run in Python, so not inside jit, vmap or grad")
    with devices.own_mesh(mesh) as mesh:
        source = None if batches is None else Source(batches, epochs)
        rows = source.first if source else check_rows("the training", x, y, weights)  # type: ignore[arg-type]
        held_out = check_validation(None if source else rows, validation)
        adapter, own = adapters.adapt(model(key) if adapters.is_factory(model) else model)
        first = Start(own, variables)
        plan = Plan(adapter, loss, optimizer, epochs, batch_size, patience, mesh)
        plan, names = plans.settle(plan, values, rows, first)
        numbers = {name: plans.as_number(values[name]) for name in names}
        job = _placed(Job(plan, rows, held_out, first, numbers, key))
        if source or callback or (not traced and may_show(progress)):
            run = by_epoch.fit(job, source, callback, progress)
        else:
            run = _fit(job)
    return attach(run, Attached.adapted(adapter, own))


def _placed(job: Job) -> Job:
    """With all arrays on each device of any mesh, since any device may need any row."""
    split = next(filter(None, map(devices.mesh_of, jax.tree.leaves(job.rows))), None)
    if mesh := job.plan.mesh or split:
        return devices.on_each(job, mesh)
    return job


@jax.jit
def _fit(job: Job) -> Run:
    recipe, setting, state = plans.begin(job.plan, job.rows, job.first, job.numbers, job.key)
    return loop.fit(recipe, job.rows, job.validation, setting, state)
