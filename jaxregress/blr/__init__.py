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
from jaxregress.blr.inference import Posterior, posterior, predict
from jaxregress.blr.joint import joint_covariance, noise_covariance, sample, sample_functions
from jaxregress.blr.learning import merge, update
from jaxregress.blr.radial import RadialBasis, radial_basis
from jaxregress.blr.sequential import condition, stream
from jaxregress.blr.state import State, init
from jaxregress.core.head import Prediction

__all__ = [
    "Posterior",
    "Prediction",
    "RadialBasis",
    "State",
    "condition",
    "init",
    "joint_covariance",
    "log_evidence",
    "merge",
    "noise_covariance",
    "posterior",
    "predict",
    "radial_basis",
    "sample",
    "sample_functions",
    "stream",
    "tune",
    "update",
]
