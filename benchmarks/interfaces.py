"""Every public interface beside a baseline, on shapes that nothing was tuned to.

    python benchmarks/interfaces.py [GROUP ...]

Each group yields (job, ours, the baseline's name, the baseline).
"""

import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import torch
import torch_baselines as plain
from harness import duration, header, race, row, seconds
from ngboost import NGBRegressor
from river.linear_model import BayesianLinearRegression
from scipy import stats
from sklearn.linear_model import BayesianRidge
from streams import river_loop

import jaxregress as jr
from jaxregress import blr, metrics, streaming
from torch_compat.losses import BetaNLLLoss, GaussianNLLLoss
from torch_compat.test_time import AdaptiveBayesianHead, RecursiveBayesianHead

rng, KEY = np.random.default_rng(0), jax.random.key(0)
LENGTHS = rng.integers(1, 3000, 50).tolist()


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def tensors(*arrays):
    return [torch.tensor(array) for array in arrays]


def changing(function, *arrays):
    """One call for each of 50 lengths."""
    return lambda: [function(*(array[:n] for array in arrays)) for n in LENGTHS]


def losses():
    def student_t(mean, log_var, y):
        return -torch.distributions.StudentT(4.0, mean, (log_var / 2).exp()).log_prob(y)

    gaussian = partial(plain.beta_nll, beta=0.0)
    for shape in ((37, 1), (100_003, 5)):
        data = normal(3, *shape)
        on_jax, on_torch, size = list(jnp.asarray(data)), tensors(*data), "{:,} x {}".format(*shape)
        for ours, bare in (
            (jr.beta_nll, plain.beta_nll),
            (jr.gaussian_nll, gaussian),
            (jr.student_t_nll, student_t),
        ):
            yield (
                f"`{ours.__name__}`, {size}",
                partial(ours, *on_jax),
                "torch",
                partial(bare, *on_torch),
            )
        for ours, bare in ((BetaNLLLoss(), plain.beta_nll), (GaussianNLLLoss(), gaussian)):
            job = f"`{type(ours).__name__}`, {size}"
            yield (
                job,
                partial(ours, tuple(on_torch[:2]), on_torch[2]),
                "torch",
                partial(bare, *on_torch),
            )
    data = normal(3, 3000, 1)
    yield (
        "`beta_nll`, NumPy, 50 lengths",
        changing(jr.beta_nll, *data),
        "torch",
        changing(plain.beta_nll, *tensors(*data)),
    )


def scores():
    def ours(mean, std, y):
        bounds = metrics.interval(mean, std)
        gaussian = [f(mean, std, y) for f in (metrics.nll, metrics.crps, metrics.calibration_error)]
        return (
            gaussian,
            metrics.rmse(mean, y),
            metrics.coverage(*bounds, y),
            metrics.interval_width(*bounds),
        )

    def scipy(mean, std, y):
        z, (lower, upper) = (y - mean) / std, stats.norm.interval(0.9, mean, std)
        crps = std * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
        observed = [np.mean(abs(z) < limit) for limit in stats.norm.ppf(np.arange(21, 40) / 40)]
        means = (
            crps,
            stats.norm.logpdf(y, mean, std),
            (y - mean) ** 2,
            (lower < y) & (y < upper),
            upper - lower,
        )
        return observed, [values.mean() for values in means]

    for rows in (37, 100_003):
        data = abs(normal(3, rows)) + 0.1
        for kind, arrays in (("NumPy", data), ("JAX", list(jnp.asarray(data)))):
            yield (
                f"All `metrics`, {kind}, {rows:,} rows",
                partial(ours, *arrays),
                "SciPy",
                partial(scipy, *data),
            )


def training():
    for rows, hidden, batch, epochs in ((37, (64, 64), 64, 80), (10_007, (256,) * 3, 512, 3)):
        x, y, model = normal(rows, 7), normal(rows, 1), jr.HeteroscedasticMLP(hidden)
        size, options = (
            f"{rows:,} rows, {len(hidden)} x {hidden[0]}",
            {"epochs": epochs, "batch_size": batch},
        )
        loop = partial(plain.tuned_loop, *tensors(x, y), hidden, epochs, batch)
        yield f"`train`, {size}", partial(jr.train, model, x, y, key=KEY, **options), "torch", loop
        ours = partial(
            jr.sweep, model, x, y, seeds=range(4), validation=(x[:37], y[:37]), **options
        )
        yield (
            f"`sweep` and `summary`, 4 seeds, {size}",
            lambda ours=ours: ours().summary(),
            "torch",
            lambda loop=loop: [loop() for _ in range(4)],
        )
        adam, net = optax.adam(1e-3), plain.network(7, hidden)
        start = partial(jr.init_train_state, model, adam, x, key=KEY)
        yield (
            f"`init_train_state`, {len(hidden)} x {hidden[0]}",
            start,
            "torch",
            partial(plain.network, 7, hidden),
        )
        step = partial(jr.train_step, model, adam, start(), x[:batch], y[:batch])
        fused = torch.optim.Adam(net.parameters(), fused=True)
        yield (
            f"`train_step`, {len(hidden)} x {hidden[0]}",
            step,
            "torch",
            partial(plain.descend, net, fused, [tensors(x[:batch], y[:batch])]),
        )


def heads():
    for rows, width, outputs in (
        (1, 1, 1),
        (37, 40, 5),
        (50_021, 40, 5),
        (37, 1000, 1),
        (10_007, 1000, 1),
    ):
        x, y, size = normal(rows, width), normal(rows, outputs), f"{rows:,} x {width:,}"
        tx, ty = tensors(x, y)

        def ours(x, y, width=width, outputs=outputs):
            return blr.predict(blr.posterior(blr.update(blr.init(width, outputs), x, y)), x)

        def baseline(tx=tx, ty=ty, width=width, outputs=outputs):
            return plain.PlainHead(width, outputs=outputs).partial_fit(tx, ty).predict(tx)

        def compat(tx=tx, ty=ty, head=RecursiveBayesianHead(width, outputs)):  # noqa: B008
            return head.fit(tx, ty).predict(tx, return_std=True)

        yield f"`blr`: `init` to `predict`, NumPy, {size}", partial(ours, x, y), "torch", baseline
        yield f"`RecursiveBayesianHead`: `fit`, `predict`, {size}", compat, "torch", baseline
    x, y = normal(3000, 40), normal(3000, 1)
    state, bare = blr.update(blr.init(40), x, y), plain.PlainHead(40).partial_fit(*tensors(x, y))
    post, head = blr.posterior(state), RecursiveBayesianHead(40).fit(x, y)
    yield (
        "`blr.update`, 50 lengths",
        changing(partial(blr.update, state), x, y),
        "torch",
        changing(bare.partial_fit, *tensors(x, y)),
    )
    yield (
        "`blr.predict`, 50 lengths",
        changing(partial(blr.predict, post), x),
        "torch",
        changing(bare.predict, *tensors(x)),
    )

    def draw():
        return torch.distributions.MultivariateNormal(
            bare.shift[:, 0], precision_matrix=bare.precision, validate_args=False
        ).sample((1009,))

    one = tensors(x[:1], y[:1])
    yield "`blr.sample`, 1,009 draws", partial(blr.sample, KEY, post, 1009), "torch", draw
    yield "`sample_weights`, 1,009 draws", partial(head.sample_weights, 1009), "torch", draw
    yield (
        "`predictive_batch`, 1 row",
        partial(head.predictive_batch, one[0]),
        "torch",
        partial(bare.predict, one[0]),
    )
    yield (
        "`blr.condition`, `predict`, 1 row",
        lambda: blr.predict(blr.condition(post, x[:1], y[:1]), x[:1]),
        "torch",
        lambda: bare.partial_fit(*one).predict(one[0]),
    )
    yield (
        "`blr.merge`",
        partial(blr.merge, state, state),
        "torch",
        lambda: (bare.precision + bare.precision, bare.shift + bare.shift),
    )
    ridge = partial(BayesianRidge(compute_score=True).fit, x, y[:, 0])
    yield (
        "`blr.update`, `tune`, `log_evidence`",
        lambda: blr.log_evidence(blr.tune(blr.update(state, x, y))),
        "scikit-learn",
        ridge,
    )


def adaptive():
    for rows, width in ((1009, 1), (1009, 40), (37, 300)):
        x, y, size = normal(rows, width), normal(rows), f"{rows:,} x {width}"
        listed = [dict(enumerate(row)) for row in x.tolist()]

        def river(listed=listed, y=y):
            return list(river_loop(BayesianLinearRegression(smoothing=0.99), listed, y))

        yield (
            f"`blr.stream`, {size}",
            partial(blr.stream, blr.init(width), x, y, forgetting=0.99),
            "river",
            river,
        )
        yield (
            f"`streaming.stream`, {size}",
            partial(streaming.stream, streaming.init(width), x, y),
            "river",
            river,
        )
        yield (
            f"`AdaptiveBayesianHead.stream`, {size}",
            partial(AdaptiveBayesianHead(width).stream, x, y),
            "river",
            river,
        )


def estimator():
    x = rng.normal(size=(10_007, 11))
    y = x[:, 0] * x[:, 1] + (1 + abs(x[:, 2])) * rng.normal(size=len(x))
    frame = pd.DataFrame(x).add_prefix("x")
    model, peer = jr.HeteroscedasticRegressor(), NGBRegressor(verbose=False, random_state=0)
    yield (
        "`fit`, 1,009 x 11",
        partial(model.fit, frame[:1009], y[:1009]),
        "NGBoost",
        lambda: NGBRegressor(verbose=False).fit(x[:1009], y[:1009]),
    )
    peer.fit(x[:1009], y[:1009])
    for rows in (1, 10_007):
        for kind, data in (("NumPy", x), ("pandas", frame), ("polars", pl.from_pandas(frame))):
            job = f"`predict` with std, {kind}, {rows:,} rows"
            yield (
                job,
                partial(model.predict, data[:rows], True),
                "NGBoost",
                lambda rows=rows: peer.pred_dist(x[:rows]).std(),
            )
    lengths, peer_lengths = cycle(LENGTHS[:2]), cycle(LENGTHS[:2])
    yield (
        "`predict_interval`, changing lengths",
        lambda: model.predict_interval(x[: next(lengths)]),
        "NGBoost",
        lambda: peer.pred_dist(x[: next(peer_lengths)]).interval(0.9),
    )
    for method, theirs, argument in (
        ("log_prob", "logpdf", y),
        ("cdf", "cdf", y),
        ("quantile", "ppf", 0.3),
        ("sample", "sample", 10),
    ):
        yield (
            f"`predict_distribution`, `{method}`, 10,007 rows",
            lambda m=method, a=argument: getattr(model.predict_distribution(x), m)(a),
            "NGBoost",
            lambda m=theirs, a=argument: getattr(peer.pred_dist(x), m)(a),
        )
    yield (
        "`save`, `load`",
        lambda: (model.save("model"), model.load("model").notes_),
        "NGBoost, pickled",
        lambda: bool(pickle.loads(pickle.dumps(peer))),
    )


def main(groups):
    header("Job", "First call", "Later", "Baseline", "Its time", "Speed-up")
    for group in (losses, scores, training, heads, adaptive, estimator):
        for job, ours, name, baseline in group() if group.__name__ in groups or not groups else ():
            first, (later, theirs) = seconds(ours), race(ours, baseline, rounds=3)
            row(
                job,
                duration(first),
                duration(later),
                name,
                duration(theirs),
                f"{theirs / later:.{int(theirs < 10 * later) + (theirs < later)}f}x",
            )
    if "commands" in groups or not groups:
        # In its own process, since children inherit their parent's peak memory.
        subprocess.run([sys.executable, Path(__file__).with_name("commands.py")], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(sys.argv[1:])
