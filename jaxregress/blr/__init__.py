"""Conjugate Bayesian linear regression as pure functions over pytrees.

A `State` holds a summary of the data, apart from the prior. `posterior` factorises it once;
prediction is then a matrix product. All of it works under `jit`, `vmap`, `scan` and `grad`.

Example:
    >>> import numpy as np
    >>> from jaxregress import blr
    >>> features = np.random.default_rng(0).normal(size=(500, 2))
    >>> state = blr.update(blr.init(2, noise_variance=0.01), features, features @ [2, -1] + 5)
    >>> prediction = blr.predict(blr.posterior(state), [[1.0, 1.0]])
    >>> print(f"{prediction.mean[0, 0]:.1f} +/- {prediction.std[0, 0]:.1f}")
    6.0 +/- 0.1
"""

from jaxregress.blr.evidence import log_evidence, tune
from jaxregress.blr.inference import Posterior, posterior, predict, sample
from jaxregress.blr.sequential import condition, stream
from jaxregress.blr.state import State, init, merge, update
from jaxregress.core.head import Prediction

__all__ = [
    "Posterior",
    "Prediction",
    "State",
    "condition",
    "init",
    "log_evidence",
    "merge",
    "posterior",
    "predict",
    "sample",
    "stream",
    "tune",
    "update",
]
