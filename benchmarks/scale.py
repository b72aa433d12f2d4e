"""Time and memory as jobs grow, each in a new process: python benchmarks/scale.py [JOB ...]"""

import os
import resource
import subprocess
import sys
import time
from functools import partial

import numpy as np


def sweep_job(runs, cores):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    from jaxregress import HeteroscedasticMLP, sweep

    x = np.random.default_rng(0).uniform(-2, 2, (1500, 1))
    job = partial(sweep, HeteroscedasticMLP(), x, 2 * x + np.sin(1000 * x) * abs(x))
    job(seeds=range(4))
    start = time.perf_counter()
    job(seeds=range(runs))
    return f"{(time.perf_counter() - start) / runs * 1000:.1f} ms a run"


def head_job(rows, chunk=100_000):
    """The chunks are made as they are needed; a float64 Gram matrix of them is the reference."""
    from jaxregress import blr

    rng, state = np.random.default_rng(0), blr.init(64, noise_variance=0.01)
    weights, gram, seconds = rng.standard_normal(64, np.float32), 0.0, 0.0
    for _ in range(rows // chunk):
        x = rng.random((chunk, 64), np.float32)
        y = x @ weights + 0.1 * rng.standard_normal(chunk, np.float32)
        start = time.perf_counter()
        state = blr.update(state, x, y)
        state.count.block_until_ready()
        seconds += time.perf_counter() - start
        joint = np.column_stack([x, np.ones(chunk), y])
        gram = gram + joint.T @ joint / 0.01
    exact = joint[:, :-1] @ np.linalg.solve(gram[:-1, :-1] + np.eye(65), gram[:-1, -1])
    error = abs(blr.predict(blr.posterior(state), x).mean[:, 0] - exact).max() / 0.1
    return f"{seconds:.1f} s in `update`; {error:.4f} sd from float64"


def estimator_job(rows):
    from jaxregress import HeteroscedasticRegressor

    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 50))
    y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + 0.3 * rng.normal(size=rows)
    start = time.perf_counter()
    model = HeteroscedasticRegressor().fit(x, y)
    return f"{time.perf_counter() - start:.0f} s; held-out RMSE {model.held_out_[0]['rmse']:.3f}"


def stream_job(rows, chunk=10_000):
    from jaxregress import HeteroscedasticRegressor

    rng = np.random.default_rng(0)
    model = HeteroscedasticRegressor().fit(
        x := rng.normal(size=(1000, 10)), x[:, 0] + np.sin(99 * x[:, 1])
    )
    start = time.perf_counter()
    for _ in range(rows // chunk):
        model.stream(x := rng.normal(size=(chunk, 10)), x[:, 0] + rng.normal(size=chunk))
    return f"{(time.perf_counter() - start) / rows * 1e6:.0f} µs a row"


JOBS = {
    "sweep, 64 runs, 1 core": partial(sweep_job, 64, 1),
    "sweep, 64 runs, 2 cores": partial(sweep_job, 64, 2),
    "sweep, 1,024 runs, 2 cores": partial(sweep_job, 1024, 2),
    "head, 10,000,000 rows x 64": partial(head_job, 10_000_000),
    "head, 100,000,000 rows x 64": partial(head_job, 100_000_000),
    "fit, 100,000 rows x 50": partial(estimator_job, 100_000),
    "fit, 1,000,000 rows x 50": partial(estimator_job, 1_000_000),
    "stream, 50,000 rows": partial(stream_job, 50_000),
    "stream, 500,000 rows": partial(stream_job, 500_000),
}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        result = JOBS[sys.argv[2]]()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"| {sys.argv[2]} | {result} | {peak:,.0f} MB |")
    else:
        print("| Job | Result | Peak memory |\n|---|---|---|", flush=True)
        for name in JOBS:
            if name.startswith(tuple(sys.argv[1:]) or ""):
                subprocess.run([sys.executable, __file__, "--here", name], check=True)
