"""The Bayesian heads beside plain torch: python benchmarks/heads.py"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from harness import header, race, row, speed_header, speed_row
from torch_baselines import PlainHead

from jaxregress import blr
from torch_compat.test_time import BayesianLinearHead, RecursiveBayesianHead

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIZES = (200_000, 16), (200_000, 64), (100_000, 256), (40_000, 768)
rng = np.random.default_rng(0)


def linear_data(rows, width, *, ill_conditioned=False):
    x = rng.standard_normal((rows, width), np.float32)
    if ill_conditioned:  # ReLU features of one input, some of them dead
        x = np.maximum(x[:, :1] * x[0] + x[1], 0)
    y = x @ rng.standard_normal((width, 1), np.float32)
    return x, y + 0.1 * rng.standard_normal((rows, 1), np.float32)


def tensors(*arrays):
    return [torch.tensor(array, device=DEVICE) for array in arrays]


def with_jax(x, y):
    state = blr.update(blr.init(x.shape[1], noise_variance=0.01), x, y)
    return blr.predict(blr.posterior(state), x).std


def with_torch_compat(x, y):
    head = BayesianLinearHead(x.shape[1], noise_variance=0.01).to(DEVICE)
    return head.fit(x, y).predict(x, return_std=True)["std"][0].item()


def with_plain_torch(x, y):
    return PlainHead(x.shape[1], device=DEVICE).partial_fit(x, y).predict(x)[1][0].item()


def fit_then_predict():
    speed_header()
    for ill_conditioned in (False, True):
        for rows, width in SIZES:
            data = linear_data(rows, width, ill_conditioned=ill_conditioned)
            on_torch = tensors(*data)
            ours, compat, plain = race(
                partial(with_jax, *map(jnp.asarray, data)),
                partial(with_torch_compat, *on_torch),
                partial(with_plain_torch, *on_torch),
                rounds=2 if ill_conditioned else 5,
            )
            job = f"{rows:,} x {width}" + ", ill-conditioned" * ill_conditioned
            targets = (None, None) if ill_conditioned else (1.5 if width == 16 else 2, 1.5)
            speed_row(f"`blr`, {job}", ours, plain, targets[0])
            speed_row(f"`torch_compat`, {job}", compat, plain, targets[1])


def few_rows():
    speed_header()
    for width in (64, 256, 768):
        x, y = tensors(*linear_data(2000, width))
        head = BayesianLinearHead(width, noise_variance=0.01).to(DEVICE).fit(x, y)
        plain = PlainHead(width, device=DEVICE).partial_fit(x, y)
        for rows in (1, 64):
            ours = partial(head.predict, x[:rows], return_std=True)
            times = race(ours, partial(plain.predict, x[:rows]))
            speed_row(f"Predict {rows} x {width} on an unchanged head", *times, 2)
    for width in (16, 64, 256, 768):
        x, y = tensors(*linear_data(50, width))
        rows = list(zip(x.split(1), y.split(1), strict=True))
        head = RecursiveBayesianHead(width, noise_variance=0.01).to(DEVICE).fit(x, y)
        plain = PlainHead(width, device=DEVICE).partial_fit(x, y)

        def online(head, rows=rows, **options):
            for x, y in rows:
                head.predict(x, **options)
                head.partial_fit(x, y)

        times = race(partial(online, head, return_std=True), partial(online, plain))
        job = f"Predict a row, then `partial_fit` it, width {width}"
        speed_row(job, *(time / len(rows) for time in times), 1 if width <= 64 else None)


def memory():
    header("Rows x 64", "Working memory of `update`", "Of `predict`")
    state = blr.init(64)
    for rows in (100_000, 1_000_000, 10_000_000):
        x, y = (jax.ShapeDtypeStruct((rows, width), jnp.float32) for width in (64, 1))
        programs = (
            jax.jit(blr.update).lower(state, x, y),
            jax.jit(blr.predict).lower(blr.posterior(state), x),
        )
        sizes = [program.compile().memory_analysis().temp_size_in_bytes for program in programs]
        row(f"{rows:,}", *(f"{size / 1e6:.1f} MB" for size in sizes))


if __name__ == "__main__":
    print(f"JAX on {jax.devices()[0].device_kind}, torch on {DEVICE}")
    few_rows()
    fit_then_predict()
    memory()
