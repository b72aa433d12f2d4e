"""Conjugate Bayesian linear regression as pure functions over pytrees.

    state = blr.update(blr.init(in_features), features, targets)
    prediction = blr.predict(blr.posterior(state), new_features)

A `State` holds a summary of the data, apart from the prior. `posterior` factorises it once;
prediction is then a matrix product. All of it works under `jit`, `vmap`, `scan` and `grad`.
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
