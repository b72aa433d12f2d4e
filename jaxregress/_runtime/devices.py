"""Spread work over the hardware at hand: rows over a mesh, and jobs over cores or devices."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxregress._runtime import xp_jax as xp
from jaxregress._runtime.arrays import is_traced
from jaxregress._runtime.threads import cores
from jaxregress.core import sizes

AXIS = "devices"
MAX_WIDTH = 1024  # jobs under one `vmap` on an accelerator
MEMORY_SHARE = 0.5  # of an accelerator's memory, for one chunk
_SCRATCH_FACTOR = 16  # gradients, the optimiser's state and activations, over a job's results
_KEPT_JOBS = 32  # job functions whose compilations are remembered

with jax.ensure_compile_time_eval():
    _OUTSIDE = get_opaque_trace_state()

Job = Callable[[Any, Any], Any]


def flat_mesh(devices: Mesh | Sequence[Any]) -> Mesh:
    """All the devices along one axis, which the compiler may partition freely."""
    array = devices.devices if isinstance(devices, Mesh) else np.array(devices)
    return Mesh(array.reshape(-1), (AXIS,), axis_types=(AxisType.Auto,))


def is_tracing() -> bool:
    """Whether the caller is inside `jit`, `vmap`, `scan` or `grad`."""
    return get_opaque_trace_state() != _OUTSIDE


@contextmanager
def own_mesh(mesh: Mesh | None) -> Iterator[Mesh | None]:
    """Yield this mesh, or else that of `jax.set_mesh`, made flat; and set the latter aside."""
    if is_tracing() or jax.sharding.get_abstract_mesh().empty:
        yield mesh and flat_mesh(mesh)
        return
    flat = flat_mesh(mesh or jax.sharding.get_mesh())
    with jax.set_mesh(None):
        yield flat


def for_jobs(mesh: Mesh | None) -> Mesh:
    """The mesh, or else the device of `jax.default_device`, or else all the local ones."""
    if mesh is not None:
        return flat_mesh(mesh)
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    return flat_mesh(
        [chosen] if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)
    )


def on_accelerator() -> bool:
    """Whether programs run on anything but a CPU, by default."""
    return for_jobs(None).devices[0].platform != "cpu"


def on_each(tree: Any, mesh: Mesh) -> Any:
    """A copy of each array on every device. Arrays that are there already are not sent again."""
    return _placed(tree, NamedSharding(mesh, PartitionSpec()))


def _placed(tree: Any, sharding: NamedSharding) -> Any:
    def place(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) and (
            is_traced(leaf)
            or leaf.sharding == sharding
            or not leaf.is_fully_addressable
            or sharding.is_fully_addressable
        ):
            return jax.device_put(leaf, sharding)
        if jnp.issubdtype(jnp.result_type(leaf), jax.dtypes.prng_key):
            return leaf
        array = np.asarray(leaf, jnp.result_type(leaf))
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(place, tree)


def repeat(step: Callable[[Any, Any], Any], carry: Any, count: Any, most: int) -> Any:
    """`fori_loop` over `count` trips, which may be traced but is never above `most`.

    An accelerator would wait for the host after each trip of such a loop, so it makes them all.
    """
    if not is_traced(count) or not on_accelerator():
        return jax.lax.fori_loop(0, count, step, carry)

    def masked(trip: Any, carry: Any) -> Any:
        return jax.tree.map(
            lambda new, old: jnp.where(trip < count, new, old), step(trip, carry), carry
        )

    return jax.lax.fori_loop(0, most, masked, carry)


def mesh_of(array: Any) -> Mesh | None:
    """The mesh over which an array is split, if it is. Under `jit`, only Explicit axes show."""
    if not isinstance(array, jax.Array):
        return None
    sharding: Any = (jax.typeof(array) if is_traced(array) else array).sharding
    return sharding.mesh if any(getattr(sharding, "spec", ())) else None


def over_rows(function: Callable[..., Any], mesh: Mesh, out: PartitionSpec, *arguments: Any) -> Any:
    """Inside `jit`: call `function(whole, *rows)` on each device, with its share of the rows.

    The rows are padded with zeros until they divide.
    """
    whole, *arrays = arguments
    split = PartitionSpec(mesh.axis_names)
    if len(arrays[0]) % mesh.size:
        arrays = [xp.pad_rows(a, sizes.round_up(len(a), mesh.size)) for a in arrays]
    if mesh.explicit_axes:
        arrays = jax.sharding.reshard(arrays, NamedSharding(mesh, split))
    specs = PartitionSpec(), *[split] * len(arrays)
    return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=out, check_vma=False)(
        whole, *arrays
    )


def map_jobs(
    job: Job, shared: Any, inputs: Sequence[Any], mesh: Mesh | None = None
) -> Iterator[Any]:
    """Yield `job(shared, input)` for each input, in order, as NumPy arrays.

    One CPU device runs a job on each core, because `vmap` of small nets keeps only one core busy.
    Otherwise each device of the mesh (by default, each local one) takes a chunk under `vmap`.
    """
    if not inputs:
        return iter(())
    mesh = for_jobs(mesh)
    if mesh.size == 1 and mesh.devices[0].platform == "cpu":
        return _on_threads(job, on_each(shared, mesh), inputs)
    return _on_mesh(job, shared, inputs, mesh)


@lru_cache(maxsize=_KEPT_JOBS)
def _jit(job: Job) -> Any:
    return jax.jit(job)


def _on_threads(job: Job, shared: Any, inputs: Sequence[Any]) -> Iterator[Any]:
    compiled = _jit(job).lower(shared, inputs[0]).compile()  # here, or each thread would compile
    x64 = jax.config.read("jax_enable_x64")

    def work(item: Any) -> Any:
        with jax.enable_x64(x64):  # a caller's context does not reach other threads
            return jax.device_get(compiled(shared, item))

    # Only a few jobs wait at a time, so an interrupt takes effect soon.
    waiting: deque[Future[Any]] = deque()
    with ThreadPoolExecutor(cores()) as pool:
        for item in inputs:
            waiting.append(pool.submit(work, item))
            if len(waiting) > 2 * cores():
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()


@lru_cache(maxsize=_KEPT_JOBS)
def _sharded(job: Job, mesh: Mesh) -> Any:
    # With check_vma on, JAX takes a parameter that starts equal on all devices (a zero bias) for a
    # shared one, and silently sums its gradients over different jobs.
    local = jax.shard_map(
        jax.vmap(job, in_axes=(None, 0)),
        mesh=mesh,
        in_specs=(PartitionSpec(), PartitionSpec(AXIS)),
        out_specs=PartitionSpec(AXIS),
        check_vma=False,
    )
    # Every process needs every result, so results are gathered when there are several.
    gathered = PartitionSpec() if mesh.is_multi_process else PartitionSpec(AXIS)
    return jax.jit(local, out_shardings=NamedSharding(mesh, gathered))


def _on_mesh(job: Job, shared: Any, inputs: Sequence[Any], mesh: Mesh) -> Iterator[Any]:
    def chunk(first: int, size: int) -> Any:
        items = [inputs[min(i, len(inputs) - 1)] for i in range(first, first + size)]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *items)
        return _placed(stacked, NamedSharding(mesh, PartitionSpec(AXIS)))

    shared = on_each(shared, mesh)
    per_device = sizes.divide_up(len(inputs), mesh.size)
    widest, budget = capacity(mesh)
    while True:
        rounds = sizes.divide_up(per_device, widest)
        width = sizes.divide_up(per_device, rounds)  # equal chunks waste the least padding
        compiled = _sharded(job, mesh).lower(shared, chunk(0, width * mesh.size)).compile()
        needed = _bytes_needed(compiled, width)
        if width == 1 or needed <= budget:
            break
        widest = max(1, int(width * budget / needed))

    size = width * mesh.size
    for jobs in sizes.chunks(len(inputs), size):
        leaves, tree = jax.tree.flatten(jax.device_get(compiled(shared, chunk(jobs.start, size))))
        for i in range(jobs.stop - jobs.start):
            yield jax.tree.unflatten(tree, [leaf[i] for leaf in leaves])


def _bytes_needed(compiled: Any, width: int) -> float:
    """On each device, for `width` jobs. Where the backend does not say, the results' size hints."""
    if (memory := compiled.memory_analysis()) is not None:
        return memory.temp_size_in_bytes + memory.output_size_in_bytes
    results = jax.tree.leaves(compiled.out_info)
    return _SCRATCH_FACTOR * width * sum(math.prod(r.shape[1:]) * r.dtype.itemsize for r in results)


def capacity(mesh: Mesh) -> tuple[int, float]:
    """The most jobs that one device should take at once, and the bytes that they may use."""
    device = mesh.local_devices[0]
    if device.platform == "cpu":
        return 1, float("inf")
    # The limit, not what is free now: all processes must arrive at the same chunks.
    return MAX_WIDTH, MEMORY_SHARE * (device.memory_stats() or {}).get("bytes_limit", float("inf"))
