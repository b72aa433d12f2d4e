"""Training speed beside torch, on whatever device is present: python benchmarks/training.py"""

import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import torch
import torch_baselines as baseline
from harness import process, race, speed_header, speed_row

from jaxregress import HeteroscedasticMLP, sweep, train


def new_process():
    with tempfile.TemporaryDirectory() as empty:
        command = sys.executable, "-m", "jaxregress", "compare", "--seeds", "1"
        return process(*command, env={"JAXREGRESS_CACHE": empty})[0]


def main():
    device = "cuda" if torch.cuda.is_available() else "cpu"
    print(f"JAX on {jax.devices()[0].device_kind}, torch on {device}")
    x, y = (array[:1500].to(device) for array in baseline.fan_data())
    data = jnp.asarray(x.cpu().numpy()), jnp.asarray(y.cpu().numpy())
    model, key = HeteroscedasticMLP(), jax.random.key(0)

    speed_header()
    ours, plain, tuned = race(
        lambda: train(model, *data, key=key),
        lambda: baseline.loader_loop(x.cpu(), y.cpu()),
        lambda: baseline.tuned_loop(x, y),
        rounds=3,
    )
    speed_row("One run, against a DataLoader loop", ours, plain, 30)
    speed_row("One run, against a tuned loop", ours, tuned, 15)
    ours, stacked = race(
        lambda: sweep(model, *data, seeds=range(32)),
        lambda: baseline.stacked_loop(x, y, 32),
        rounds=2,
    )
    speed_row("32 seeds, against nets stacked in `baddbmm`", ours, stacked, 6)
    script = Path(__file__).with_name("torch_baselines.py")
    speed_row(
        "Two runs as a new process with no cache, against a torch script",
        min(new_process() for _ in range(3)),
        min(process(sys.executable, script)[0] for _ in range(3)),
        2,
    )

    square = jnp.ones((2048, 2048))
    peak = 2 * len(square) ** 3 / race(lambda: square @ square)[0]
    flops = 6 * (64 + 64 * 64 + 64 * 2) * len(x) * baseline.EPOCHS * 32 / ours
    print(f"\nThe sweep does {flops / 1e9:.0f} GFLOP/s: {flops / peak:.0%} of the", end=" ")
    print(f"{peak / 1e9:.0f} that a large matrix product reaches (target: 55%).")


if __name__ == "__main__":
    main()
