"""The JAX head and the torch head behind one interface, so that a test can run on both."""

import jax
import numpy as np
import torch

from jaxregress import blr
from torch_compat.test_time import RecursiveBayesianHead


class JaxHead:
    def __init__(
        self, inputs, outputs=1, forgetting=1.0, forget_prior=False, tune=False, **options
    ):
        self.state, self.tune = blr.init(inputs, outputs, **options), tune
        self.fading = {"forgetting": forgetting, "forget_prior": forget_prior}

    def learn(self, x, y, weights=None):
        self.state = blr.update(self.state, jax.numpy.asarray(x), y, weights, **self.fading)
        self.state = blr.tune(self.state) if self.tune else self.state
        return self

    def learn_singly(self, x, y):
        def step(state, row):
            return blr.update(state, *row, **self.fading), None

        self.state = jax.lax.scan(step, self.state, (x[:, None], y[:, None]))[0]
        return self

    def predict(self, x, weights=None):
        prediction = blr.predict(blr.posterior(self.state), x, weights)
        return np.array(prediction.mean), np.array(prediction.std)

    def epistemic(self, x):
        return np.array(blr.predict(blr.posterior(self.state), x).epistemic_variance)

    def mean(self):
        return np.array(blr.posterior(self.state).mean)

    def count(self):
        return float(self.state.count)

    def sample(self, n):
        return np.array(blr.sample(jax.random.key(0), blr.posterior(self.state), n))

    def functions(self, x, n):
        return np.array(blr.sample_functions(jax.random.key(0), blr.posterior(self.state), x, n))

    def joint(self, x):
        return np.array(blr.joint_covariance(blr.posterior(self.state), x))

    def noise(self):
        return np.array(blr.noise_covariance(self.state))


class TorchHead:
    def __init__(self, inputs, outputs=1, forgetting=1.0, tune=False, **options):
        self.head = RecursiveBayesianHead(
            inputs, outputs, forgetting_factor=forgetting, auto_noise=tune, **options
        )

    def learn(self, x, y, weights=None):
        self.head.partial_fit(x, y, weights)
        return self

    def learn_singly(self, x, y):
        for row in zip(x[:, None], y[:, None], strict=True):
            self.head.partial_fit(*row)
        return self

    def predict(self, x, weights=None):
        prediction = self.head.predict(x, return_std=True, sample_weight=weights)
        return prediction["mean"].numpy(), prediction["std"].numpy()

    def epistemic(self, x):
        return self.head.predictive_batch(x).extra["epistemic_variance"].numpy()

    def mean(self):
        return self.head.posterior_mean.numpy()

    def count(self):
        batch = self.head.predictive_batch(torch.zeros(1, self.head.in_features))
        return batch.extra["n_observations_seen"].max().item()

    def sample(self, n):
        return self.head.sample_weights(n, generator=torch.Generator().manual_seed(0)).numpy()

    def functions(self, x, n):
        return self.head.sample_functions(x, n, generator=torch.Generator().manual_seed(0)).numpy()

    def joint(self, x):
        return self.head.joint_covariance(x).numpy()

    def noise(self):
        return self.head.noise_covariance.numpy()
