"""A CNN that denoises images and predicts each pixel's variance, though a third have no target."""

import flax.linen as nn
import jax
import numpy as np

from jaxregress import metrics, train


class Denoiser(nn.Module):
    @nn.compact
    def __call__(self, x):
        for _ in range(2):
            x = nn.silu(nn.Conv(12, (3, 3))(x))
        out = nn.Conv(2, (1, 1))(x)
        return out[..., :1], out[..., 1:]


rng = np.random.default_rng(0)
across, down = np.meshgrid(*[np.linspace(0, 3, 12)] * 2)
angle, phase = rng.uniform(0, 2 * np.pi, (2, 400, 1, 1))
scene = np.sin(across * np.cos(angle) + down * np.sin(angle) + phase)[..., None]
x = scene + 0.05 * rng.normal(size=scene.shape)
true_std = 0.1 + 0.15 * (scene + 1)  # bright pixels are measured less well
measured = rng.random(scene.shape[:3]) > 1 / 3  # (images, height, width)
y = np.where(measured[..., None], scene + true_std * rng.normal(size=scene.shape), np.nan)

options = {"key": jax.random.key(0), "epochs": 25, "batch_size": 16, "learning_rate": 1e-2}
run = train(Denoiser(), x[:320], y[:320], weights=measured[:320], **options)

mean, log_var = run.predict(x[320:])
std = np.exp(log_var / 2)
coverage = metrics.coverage(*metrics.interval(mean, std), y[320:], weights=measured[320:])
agreement = np.corrcoef(np.ravel(std), true_std[320:].ravel())[0, 1]
print(f"90% intervals cover {coverage:.1%} of the measured pixels.")
print(f"The predicted std and the true one correlate by {agreement:.2f}.")
