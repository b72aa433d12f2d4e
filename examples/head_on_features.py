"""Move a trained net to a related task with 40 rows, by a Bayesian head on its features."""

import jax
import numpy as np

from jaxregress import HeteroscedasticMLP, blr, metrics, train

rng = np.random.default_rng(0)


def task(rows, shift):
    x = rng.uniform(-2, 2, (rows, 1))
    return x, np.sin(2 * x) + shift * (1 + x) + 0.1 * rng.normal(size=x.shape)


model = HeteroscedasticMLP()
variables = train(model, *task(2000, shift=0.0), key=jax.random.key(0)).variables
(x_few, y_few), (x_test, y_test) = task(40, shift=0.5), task(2000, shift=0.5)


def features(x):
    return model.apply(variables, x, method="features")


state = blr.tune(blr.update(blr.init(64), features(x_few), y_few))
prediction = blr.predict(blr.posterior(state), features(x_test))

frozen_rmse = metrics.rmse(model.apply(variables, x_test)[0], y_test)
head_rmse = metrics.rmse(prediction.mean, y_test)
coverage = metrics.coverage(*metrics.interval(prediction.mean, prediction.std, 0.9), y_test)
print(f"RMSE {frozen_rmse:.2f} frozen, {head_rmse:.2f} with the head; 90% covers {coverage:.0%}")
