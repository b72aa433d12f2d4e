"""Spread work over the hardware at hand: rows over a mesh, and jobs over cores or devices."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxregress._runtime import xp_jax as xp
from jaxregress._runtime.arrays import is_traced
from jaxregress._runtime.threads import cores
from jaxregress.core import sizes

AXIS = "devices"
MAX_WIDTH = 1024  # jobs under one `vmap` on an accelerator
MEMORY_SHARE = 0.5  # of an accelerator's memory, for one chunk
_KEPT_JOBS = 32  # job functions whose compilations are remembered

Job = Callable[[Any, Any], Any]


def flat_mesh(devices: Mesh | Sequence[Any]) -> Mesh:
    """All the devices along one axis, which the compiler may partition freely."""
    array = devices.devices if isinstance(devices, Mesh) else np.array(devices)
    return Mesh(array.reshape(-1), (AXIS,), axis_types=(AxisType.Auto,))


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
    mesh = flat_mesh(mesh or jax.local_devices())
    if mesh.size == 1 and mesh.devices[0].platform == "cpu":
        return _on_threads(job, jax.device_put(shared, mesh.devices[0]), inputs)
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
    def place(tree: Any, spec: PartitionSpec) -> Any:
        sharding = NamedSharding(mesh, spec)
        return jax.tree.map(
            lambda leaf: jax.make_array_from_callback(leaf.shape, sharding, leaf.__getitem__),
            jax.tree.map(np.asarray, tree),
        )

    def chunk(first: int, size: int) -> Any:
        items = [inputs[min(i, len(inputs) - 1)] for i in range(first, first + size)]
        return place(jax.tree.map(lambda *leaves: np.stack(leaves), *items), PartitionSpec(AXIS))

    shared = place(shared, PartitionSpec())
    per_device = sizes.divide_up(len(inputs), mesh.size)
    widest, budget = capacity(mesh)
    while True:
        rounds = sizes.divide_up(per_device, widest)
        width = sizes.divide_up(per_device, rounds)  # equal chunks waste the least padding
        compiled = _sharded(job, mesh).lower(shared, chunk(0, width * mesh.size)).compile()
        memory = compiled.memory_analysis()
        needed = memory.temp_size_in_bytes + memory.output_size_in_bytes
        if width == 1 or needed <= budget:
            break
        widest = max(1, int(width * budget / needed))

    size = width * mesh.size
    for jobs in sizes.chunks(len(inputs), size):
        leaves, tree = jax.tree.flatten(jax.device_get(compiled(shared, chunk(jobs.start, size))))
        for i in range(jobs.stop - jobs.start):
            yield jax.tree.unflatten(tree, [leaf[i] for leaf in leaves])


def capacity(mesh: Mesh) -> tuple[int, float]:
    """The most jobs that one device should take at once, and the bytes that they may use."""
    device = mesh.local_devices[0]
    if device.platform == "cpu":
        return 1, float("inf")
    # The limit, not what is free now: all processes must arrive at the same chunks.
    return MAX_WIDTH, MEMORY_SHARE * (device.memory_stats() or {}).get("bytes_limit", float("inf"))
