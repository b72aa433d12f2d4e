"""Made-up data, and reference results in float64 NumPy that share no code with the library."""

import numpy as np
import pandas as pd
from scipy import linalg, signal, stats


class ExactHead:
    """Bayesian linear regression by one QR of the rows stacked on the prior."""

    def __init__(
        self,
        x,
        y,
        weights=None,
        *,
        fit_intercept=True,
        prior_mean=0.0,
        prior_precision=1.0,
        noise_variance=1.0,
    ):
        self.fit_intercept, self.noise = fit_intercept, noise_variance
        phi = self.design(x)
        y = np.asarray(y, float).reshape(len(phi), -1)
        scale = np.sqrt((np.ones(len(y)) if weights is None else weights) / noise_variance)[:, None]
        prior = np.sqrt(prior_precision) * np.eye(phi.shape[1])
        prior_rows = prior @ np.broadcast_to(prior_mean, (y.shape[1], len(prior))).T
        q, self.factor = np.linalg.qr(np.vstack([phi * scale, prior]))
        self.mean = linalg.solve_triangular(self.factor, q.T @ np.vstack([y * scale, prior_rows])).T
        self.precision = self.factor.T @ self.factor

    def design(self, x):
        x = np.asarray(x, float)
        return np.column_stack([x, np.ones(len(x))]) if self.fit_intercept else x

    def predict(self, x):
        phi = self.design(x)
        spread = (linalg.solve_triangular(self.factor, phi.T, trans="T") ** 2).sum(0)
        return phi @ self.mean.T, np.sqrt(spread + self.noise)[:, None]


def log_evidence(phi, y, prior_precision, noise_variance, prior_mean=0.0):
    """The density of y under its marginal, a Gaussian with one dimension for each row."""
    covariance = phi @ phi.T / prior_precision + noise_variance * np.eye(len(phi))
    return stats.multivariate_normal(phi.sum(1) * prior_mean, covariance).logpdf(y)


def assert_predicts_like(got, exact, sds=0.05, std_tolerance=0.01):
    (mean, std), (exact_mean, exact_std) = got, exact
    assert np.shape(mean) == exact_mean.shape
    assert np.max(np.abs(np.asarray(mean) - exact_mean) / exact_std) <= sds
    assert np.max(np.abs(np.asarray(std) / exact_std - 1)) <= std_tolerance


def fan(rows, seed=0):
    """y = 2x with noise that grows with |x|; returns x, y and the true std."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, (rows, 1)).astype(np.float32)
    std = 0.15 + 0.45 * np.abs(x)
    return x, (2 * x + std * rng.normal(size=x.shape)).astype(np.float32), std


def linear(rows, width, outputs=1, noise=0.1, offset=0.0, seed=0):
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(rows, width)) + offset).astype(np.float32)
    y = x @ rng.normal(size=(width, outputs)) + noise * rng.normal(size=(rows, outputs))
    return x, y.astype(np.float32)


def cars(rows, seed=0):
    """A data frame with every kind of column, and a target whose noise has sd 0.5."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "weight": rng.normal(1200, 200, rows).round(1),
            "power": rng.lognormal(4.5, 0.3, rows).round(2),
            "origin": rng.choice(["usa", "japan", "côte d'azur"], rows),
            "turbo": rng.random(rows) < 0.3,
            "sold": np.datetime64("2020-01-01") + rng.integers(0, 200, rows).astype("m8[D]"),
        }
    )
    y = -table.weight / 200 + 2 * (table.origin == "japan") - table.turbo + 5
    table.loc[rng.random(rows) < 0.1, "power"] = np.nan
    return table, (y + 0.5 * rng.normal(size=rows)).round(3).rename("economy")


def kalman_filter(design, y, precisions, covariance, transition, process_noise):
    """The textbook filter, from a mean of 0: each row's one-step mean and its variance."""
    mean, moments = np.zeros(len(covariance)), []
    for h, target, precision in zip(design, y, precisions, strict=True):
        moments.append((h @ mean, h @ covariance @ h))
        gain = covariance @ h / (h @ covariance @ h + 1 / precision)
        mean = transition @ (mean + gain * (target - h @ mean))
        covariance = (np.eye(len(h)) - np.outer(gain, h)) @ covariance
        covariance = transition @ covariance @ transition.T + process_noise
    return np.transpose(moments)


def demand(rows, level=0.0, seed=0):
    """An hourly series with a daily cycle, whose errors run together for a day or so."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"when": pd.date_range("2020", periods=rows, freq="h"), "heat": rng.normal(size=rows)}
    )
    lasting = signal.lfilter([0.3], [1, -0.95], rng.normal(size=rows))
    cycle = 2 * np.sin(np.arange(rows) * 2 * np.pi / 24)
    return table, level + table.heat.to_numpy() + cycle + lasting + 0.1 * rng.normal(size=rows)


def covered(predicted, y):
    """The share of the targets inside the 90% intervals of a distribution, or of a Gaussian."""
    if hasattr(predicted, "interval"):
        lower, upper = predicted.interval(0.9)
        return np.mean((lower <= y) & (y <= upper))
    return np.mean(abs(y - np.asarray(predicted.mean)) < 1.645 * np.asarray(predicted.std))
