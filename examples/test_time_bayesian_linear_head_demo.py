"""torch_compat's Bayesian heads: batch against recursive fitting, and the predictive adapter."""

import argparse

import torch

from torch_compat.test_time import (
    BayesianLinearHead,
    BLRPredictiveAdapter,
    RecursiveBayesianHead,
    SupportsPredictiveBatch,
)


def linear_task(n_train, n_test, dim, noise):
    """True weights, then training and test rows that share them."""
    weights, x = torch.randn(dim, 1), torch.randn(n_train + n_test, dim)
    y = x @ weights + noise * torch.randn(len(x), 1)
    return weights, (x[:n_train], y[:n_train]), (x[n_train:], y[n_train:])


def exactness(n_train=200, n_test=500, dim=5, noise=0.35):
    weights, (x, y), (x_test, y_test) = linear_task(n_train, n_test, dim, noise)
    options = {"fit_intercept": False, "prior_precision": 0.01, "noise_variance": noise**2}
    batch = BayesianLinearHead(dim, **options).fit(x, y)
    recursive = RecursiveBayesianHead(dim, forgetting_factor=1.0, **options)
    for rows in (slice(n_train // 2), slice(n_train // 2, None)):
        recursive.partial_fit(x[rows], y[rows])
    prediction = batch.predict(x_test, return_std=True)
    inside = (y_test - prediction["mean"]).abs() < 1.96 * prediction["std"]
    print(f"batch against recursive: {batch.posterior_mean.dist(recursive.posterior_mean):.1e}")
    print(f"error of the weights: {batch.posterior_mean.dist(weights.T):.3f}")
    print(f"coverage of 95% intervals: {inside.float().mean():.3f}")


def adapter(n_train=96, n_test=24, dim=4, noise=0.35):
    _, training, (x_test, y_test) = linear_task(n_train, n_test, dim, noise)
    model = BLRPredictiveAdapter(BayesianLinearHead(dim, noise_variance=noise**2).fit(*training))
    batch = model.predict_distribution(x_test)
    print(f"is a SupportsPredictiveBatch: {isinstance(model, SupportsPredictiveBatch)}")
    print(f"RMSE: {(batch.mean - y_test).square().mean().sqrt():.3f}")
    print(f"mean std: {batch.std.mean():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--mode", choices=["exactness", "adapter", "all"], default="all")
    parser.add_argument("--seed", type=int, default=0)
    for option, kind in {"--n-train": int, "--n-test": int, "--dim": int, "--noise": float}.items():
        parser.add_argument(option, type=kind)
    sizes = vars(parser.parse_args())
    mode = sizes.pop("mode")
    torch.manual_seed(sizes.pop("seed"))
    for demo in (exactness, adapter):
        if mode in (demo.__name__, "all"):
            demo(**sizes)
