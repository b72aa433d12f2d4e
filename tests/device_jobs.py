"""Run by test_devices.py: python device_jobs.py OUT DEVICES [PORT PROCESS]"""

import sys

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

out, devices, *cluster = sys.argv[1:]
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", int(devices))
if cluster:
    address = f"127.0.0.1:{cluster[0]}"
    jax.distributed.initialize(
        address,
        num_processes=2,
        process_id=int(cluster[1]),
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        initialization_timeout=60,
    )

from jaxregress import HeteroscedasticMLP, HeteroscedasticRegressor, blr, sweep, train  # noqa: E402
from jaxregress._runtime.devices import for_jobs, on_each  # noqa: E402

mesh = jax.make_mesh((jax.device_count(),), ("rows",))
rng = np.random.default_rng(0)
x = rng.normal(size=(20_000, 3)).astype(np.float32)
y = x @ np.float32([1, -2, 0.5]) + 0.3 * rng.standard_normal(20_000, np.float32)
model, options = HeteroscedasticMLP((16,), activation=jax.nn.tanh), {"epochs": 3, "batch_size": 32}

# Seven runs divide neither four devices nor two. Without `mesh`, the local devices are used.
shared = {"mesh": mesh} if cluster else {}
grid = {"seeds": range(7), "validation": (x[-99:], y[-99:]), "folder": f"{out}.runs"}
runs = sweep(model, x[:203], y[:203], **grid, **options, **shared)
resumed = sweep(model, x[:203], y[:203], **grid, **options, **shared)
run = train(model, x[:203], y[:203], key=jax.random.key(3), mesh=mesh, **options)
estimator = HeteroscedasticRegressor(steps=40, hidden=(8,)).fit(x[:203], y[:203], **shared)

if jax.device_count() == 4:
    with jax.set_mesh(mesh):
        within = [
            sweep(model, x[:203], y[:203], **grid | {"folder": None}, **options).metrics["nll"],
            train(model, x[:203], y[:203], key=jax.random.key(3), mesh=mesh, **options).predict(
                x[:9]
            ),
            HeteroscedasticRegressor(steps=40, hidden=(8,)).fit(x[:203], y[:203]).predict(x[:20]),
        ]
    np.testing.assert_allclose(within[0], runs.metrics["nll"])
    np.testing.assert_allclose(within[1], run.predict(x[:9]))
    np.testing.assert_allclose(within[2], estimator.predict(x[:20]))
    with jax.default_device(jax.devices()[2]):
        assert for_jobs(None).devices.tolist() == [jax.devices()[2]]
    placed = on_each(x, for_jobs(None))
    pointers = [
        each.addressable_data(1).unsafe_buffer_pointer()
        for each in (placed, on_each(placed, for_jobs(None)))
    ]
    assert pointers[0] == pointers[1]  # a table is sent to the devices once

rows = NamedSharding(mesh, PartitionSpec("rows"))
sharded = [jax.make_array_from_callback(a.shape, rows, a.__getitem__) for a in (x, y)]
state = blr.update(blr.init(3), *sharded)
state = blr.update(state, x[:7], y[:7], forgetting=0.5, mesh=mesh)
program = jax.jit(lambda *data: blr.update(blr.init(3), *data, mesh=mesh)).lower(*sharded)
training = jax.jit(lambda: train(model, x[:203], y[:203], key=jax.random.key(3), mesh=mesh))

predicted = blr.predict(blr.posterior(state), sharded[0])
assert predicted.mean.sharding.is_equivalent_to(rows, 2)
assert jax.jit(blr.update)(blr.init(3), *sharded).count == 20_000
from_shards = train(model, *sharded, key=jax.random.key(0), epochs=1, batch_size=2000, mesh=mesh)

np.savez(
    out,
    sweep_loss=runs.history["loss"],
    sweep_nll=runs.metrics["nll"],
    resumed_nll=resumed.metrics["nll"],
    sweep_bias=runs.variables["params"]["Dense_0"]["bias"],
    train_loss=run.history["loss"],
    train_kernel=run.variables["params"]["Dense_0"]["kernel"],
    estimator=estimator.predict(x[:20]),
    head_mean=blr.posterior(state).mean,
    head_std=blr.predict(blr.posterior(state), x[:5]).std,
    head_spread=predicted.mean.std(),
    sharded_loss=from_shards.history["loss"],
    head_count=state.count,
    head_program=program.compile().as_text(),
    train_program=training.lower().compile().as_text(),
)
