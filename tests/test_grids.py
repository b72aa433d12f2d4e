"""Sweeps over any setting: their results, ensembles, files and folders."""

import pickle
from functools import partial

import flax.linen as nn
import jax
import kinds
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import covered, fan
from scipy import integrate, stats
from sklearn.model_selection import KFold
from test_training import assert_trees_close

from jaxregress import HeteroscedasticMLP, SweepResult, plots, student_t_nll, sweep, train
from jaxregress.training import schedule

NET = kinds.LinenNet()
X, Y, _ = fan(96)
VALIDATION = fan(200, seed=1)[:2]
USUAL = {"epochs": 4, "validation": VALIDATION}
GRID = {"width": [4, 8], "weight_decay": [0, 10.0], "gain": [1.0, 0.5]}


def run_sweep(model=NET, **options):
    return sweep(model, X, Y, **USUAL | {"seeds": range(3)} | options)


@pytest.fixture
def trained(monkeypatch):
    """A list that gets, for each compilation, the number of runs that it trains."""
    counts, map_jobs = [], schedule.map_jobs

    def spy(job, shared, inputs, mesh):
        counts.append(len(inputs))
        return map_jobs(job, shared, inputs, mesh)

    monkeypatch.setattr(schedule, "map_jobs", spy)
    return counts


@pytest.fixture(scope="module")
def runs():
    return run_sweep(grid=GRID, optimizer=optax.adamw, learning_rates=(1e-2, 3e-2))


def test_a_run_of_a_grid_is_the_same_alone(runs):
    assert runs.metrics["nll"].shape == (2, 2, 2, 1, 2, 3)
    optimizer = optax.adamw(3e-2, weight_decay=10.0)
    alone = train(kinds.LinenNet(4, 0.5), X, Y, key=jax.random.key(2), optimizer=optimizer, **USUAL)
    assert_trees_close(runs.run(0, 1, 1, 0, 1, 2), alone)
    assert_allclose(runs.run(0, 1, 1, 0, 1, 2).predict(X), alone.predict(X), atol=1e-5)


def test_only_structures_compile(compilations):
    run_sweep(grid=GRID | {"width": [3, 5]}, optimizer=optax.adamw, learning_rates=(1e-2, 3e-2))
    assert compilations.count("jit(_job)") == 2


def test_the_frame_the_best_and_the_pairs_agree(runs):
    frame = runs.to_frame()
    assert len(frame) == len(runs.to_frame("polars")) == 48
    names = [*GRID, "beta", "learning_rate"]
    means = frame.groupby(names).nll.mean()
    assert runs.best() == dict(zip(names, means.idxmin(), strict=True))
    base, other = (
        frame.query(
            f"width == 8 and gain == 1 and learning_rate == 0.01 and weight_decay == {w}"
        ).nll
        for w in (0, 10)
    )
    paired = runs.paired("nll", weight_decay=0.0)
    interval = stats.ttest_rel(other, base).confidence_interval()
    assert_allclose([paired.lower[1, 1, 0, 0, 0], paired.upper[1, 1, 0, 0, 0]], interval, rtol=1e-4)
    assert runs.paired(**runs.best()).mean.min() == 0
    title, header, *lines, _ = str(paired).splitlines()
    assert title.startswith("nll, minus that at weight_decay 0")
    assert header.split()[:5] == [*GRID, "learning_rate", "mean"]
    assert len(lines) == 16
    assert len(plots.paired_differences(runs, weight_decay=0).get_xticks()) == 8


def test_a_file_gives_everything_back(runs, tmp_path):
    runs.save(tmp_path / "runs")
    for alone in (SweepResult.load(tmp_path / "runs"), pickle.loads(pickle.dumps(runs))):
        assert alone.to_frame().equals(runs.to_frame())
        assert_trees_close(
            alone.run(1, 0, 0, 0, 0, 1).variables, runs.run(1, 0, 0, 0, 0, 1).variables
        )
        with pytest.raises(ValueError, match="no model"):
            alone.ensemble()
    whole = SweepResult.load(tmp_path / "runs", model=NET)
    assert_array_equal(
        *(each.ensemble(width=4).predict_distribution(X).std for each in (whole, runs))
    )


@pytest.mark.parametrize("kind", ["nnx", "equinox"])
def test_an_instance_shares_its_start_and_a_function_of_the_key_does_not(kind, tmp_path):
    def make(key, width=8):
        return kinds.built(kind, key, width)

    options = {"batch_size": 96, "seeds": [0, 1], "epochs": 1}
    shared = run_sweep(make(jax.random.key(1)), **options).history["loss"].ravel()
    own = run_sweep(make, grid={"width": [8]}, folder=tmp_path, **options)
    first, second = own.history["loss"].ravel()
    assert_allclose(shared, [second, second], rtol=1e-5)
    assert abs(first / second - 1) > 1e-3
    for again in (
        run_sweep(make, grid={"width": [8]}, folder=tmp_path, **options),
        SweepResult.load(tmp_path, make),
    ):
        assert_allclose(
            again.run(0, 0, 0, 1).module()(X), own.run(0, 0, 0, 1).predict(X), atol=1e-6
        )


def test_schedules_batch_sizes_and_functions_as_values(tmp_path):
    model = HeteroscedasticMLP((4,))
    grid = {"batch_size": [32], "activation": {"smooth": nn.tanh}}
    beta, rate = optax.linear_schedule(1, 0, 9), optax.cosine_decay_schedule(0.1, 9)
    runs = run_sweep(model, grid=grid, betas=[beta], learning_rates=[rate], seeds=[0])
    options = {"beta": beta, "learning_rate": rate, "batch_size": 32, "key": jax.random.key(0)}
    alone = train(model.clone(activation=nn.tanh), X, Y, **options, **USUAL)
    assert_trees_close(runs.run(0, 0, 0, 0, 0), alone)
    assert runs.to_frame().activation.tolist() == ["smooth"]
    runs.save(tmp_path / "runs")
    loaded = SweepResult.load(tmp_path / "runs", model, grid=grid)
    assert_allclose(loaded.run(0, 0, 0, 0, 0).predict(X), alone.predict(X), atol=1e-5)
    with pytest.raises(ValueError, match="no model"):  # and not, silently, one with ReLU
        SweepResult.load(tmp_path / "runs", model).run(0, 0, 0, 0, 0).predict(X)


@pytest.mark.slow
def test_a_rate_that_cannot_be_traced_still_works():
    def warming(rate):
        return optax.adam(optax.warmup_cosine_decay_schedule(0.0, rate, 2, 8))

    runs = run_sweep(optimizer=warming, learning_rates=(1e-2, 1e-1), seeds=[0])
    alone = train(NET, X, Y, key=jax.random.key(0), optimizer=warming, learning_rate=1e-1, **USUAL)
    assert_trees_close(runs.run(0, 1, 0), alone)
    assert runs.metrics["nll"][0, 1] < runs.metrics["nll"][0, 0]


def test_scores_come_from_the_losss_own_distribution():
    x, y = (array[:8] for array in VALIDATION)
    runs = run_sweep(loss=student_t_nll, grid={"df": [3, 30]}, validation=(x, y), seeds=[0])
    for position, df in enumerate([3, 30]):
        mean, log_var = np.array(runs.run(position, 0, 0, 0).predict(x), float)
        t = stats.t(df, mean, np.exp(log_var / 2))
        levels = np.linspace(0, 1, 20001)[1:-1, None, None]
        errors = y - t.ppf(levels)
        crps = 2 * integrate.trapezoid(errors * (levels - (errors < 0)), levels, axis=0)
        expected = [-t.logpdf(y).mean(), crps.mean(), np.mean(abs(t.cdf(y) - 0.5) < 0.45)]
        found = [runs.metrics[name][position].item() for name in ("nll", "crps", "coverage")]
        assert_allclose(found, expected, rtol=2e-3)


def test_an_unknown_loss_gets_no_score_that_may_be_false():
    losses = {
        "t": partial(student_t_nll, df=3),
        "laplace": lambda m, s, y: abs(y - m) / jax.numpy.exp(s) + s,
    }
    runs = run_sweep(grid={"loss": losses}, seeds=[0, 1], epochs=2)
    assert np.isnan(runs.metrics["nll"]).any(axis=(1, 2, 3)).tolist() == [False, True]
    assert np.isfinite(runs.metrics["rmse"]).all()
    assert runs.to_frame()["loss function"].tolist() == ["t", "t", "laplace", "laplace"]


@pytest.mark.parametrize("folds", [False, True])
def test_an_ensemble_is_calibrated_where_its_nets_are_not(folds):
    x, y, _ = fan(4000, seed=2)
    y = y[:, 0]
    held = (
        {"splits": KFold(2).split(x[:600])} if folds else {"validation": (x[600:1200], y[600:1200])}
    )
    runs = sweep(
        NET, x[:600], y[:600], seeds=range(3), epochs=8, learning_rates=(1e-3, 3e-3), **held
    )
    predicted = runs.ensemble().predict_distribution(x[1200:])
    assert predicted.mean.shape == (2800,)
    assert 0.87 < covered(predicted, y[1200:]) < 0.93
    assert -predicted.log_prob(y[1200:]).mean() < runs.summary().mean.min()
    assert len(runs.ensemble(learning_rate=1e-3).runs) == 3 * (1 + folds)


def test_a_folder_is_extended_and_loads_without_training(tmp_path, trained):
    first = run_sweep(seeds=[0, 1], folder=tmp_path)
    more = run_sweep(seeds=[0, 1, 2], folder=tmp_path)
    run_sweep(seeds=[0], betas=[0.5, 1], folder=tmp_path)
    assert trained == [2, 1, 1]
    assert_array_equal(more.metrics["nll"][..., :2], first.metrics["nll"])
    loaded = SweepResult.load(tmp_path, NET)
    assert (loaded.betas, loaded.seeds, len(loaded.to_frame())) == ((0.5, 1), (0, 1, 2), 4)
    assert loaded.summary().replicates.tolist() == [[3], [1]]
    assert_array_equal(loaded.run(0, 0, 2).predict(X), more.run(0, 0, 2).predict(X))
    with pytest.raises(ValueError, match="computed something else"):
        run_sweep(kinds.LinenNet(gain=2.0), seeds=[7], folder=tmp_path)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"grid": {"widht": [1]}}, "Did you mean 'width'.*model: width, gain; optimizer: b1"),
        (
            {"grid": {"gain": [1.0]}, "optimizer": lambda rate, gain=1: optax.sgd(rate)},
            "'model.gain' or 'optimizer.gain'",
        ),
        ({"grid": {"b1": [0.5]}, "optimizer": optax.adam(1e-3)}, "optimizer: none"),
        ({"grid": {"width": 4}}, "sequence"),
        ({"grid": {"beta": [0]}, "betas": [0]}, "not both"),
        ({"grid": {"batch_size": [0]}}, "batch_size"),
    ],
)
def test_bad_grids_are_named(options, named):
    with pytest.raises(ValueError, match=named):
        run_sweep(**options)
