"""A head fitted at once, and one fitted from chunks that are never in memory together."""

import numpy as np

from jaxregress import blr, metrics

WEIGHTS, NOISE = np.array([1.0, -2.0, 0.5, 0.0, 3.0]), 0.35


def chunk(seed, rows=500):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 5))
    return x, x @ WEIGHTS + NOISE * rng.normal(size=rows)


prior = blr.init(5, noise_variance=NOISE**2)
state = prior
for seed in range(20):
    state = blr.update(state, *chunk(seed))
recursive = blr.posterior(state)

x, y = map(np.concatenate, zip(*map(chunk, range(20)), strict=True))
batch = blr.posterior(blr.update(prior, x, y))

x_new, y_new = chunk(99, 5000)
prediction = blr.predict(recursive, x_new)
lower, upper = metrics.interval(prediction.mean, prediction.std, 0.95)
gap, coverage = (
    abs(batch.mean - recursive.mean).max(),
    metrics.coverage(lower, upper, y_new[:, None]),
)
print(f"the posterior means differ by {gap:.1e}; 95% intervals cover {coverage:.1%}")
