import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import fan
from scipy import stats
from sklearn.model_selection import KFold

from jaxregress import HeteroscedasticMLP, sweep, train

MODEL = HeteroscedasticMLP(hidden=(16, 16))
X, Y, _ = fan(193)
VALIDATION = fan(100, seed=1)[:2]


def run_sweep(**options):
    return sweep(MODEL, X, Y, **{"epochs": 10, "validation": VALIDATION} | options)


@pytest.fixture(scope="module")
def grid():
    return run_sweep(seeds=range(5), betas=(0, 0.5), learning_rates=(1e-3, 1e-2, 1e3))


def test_a_run_is_the_same_alone_and_in_a_sweep(grid):
    options = {"beta": 0.5, "learning_rate": 1e-2, "epochs": 10, "validation": VALIDATION}
    alone = train(MODEL, X, Y, key=jax.random.key(3), **options)
    jax.tree.map(lambda a, b: assert_allclose(a, b, atol=1e-4), grid.run(1, 1, 3), alone)
    assert grid.metrics["nll"].shape == (2, 3, 5)
    assert_allclose(grid.metrics["rmse"][1, 1, 3], alone.history["val_rmse"][-1], rtol=1e-4)


def test_divergence_is_flagged_and_touches_no_other_run(grid):
    assert grid.diverged[:, 2].all()
    assert not grid.diverged[:, :2].any()
    healthy = run_sweep(seeds=range(5), betas=(0, 0.5), learning_rates=(1e-3, 1e-2))
    assert_array_equal(grid.metrics["nll"][:, :2], healthy.metrics["nll"])
    assert np.isnan(grid.summary().mean[:, 2]).all()
    assert grid.summary().replicates.tolist() == [[5, 5, 0]] * 2


def test_statistics_match_scipy(grid):
    nll = grid.metrics["nll"].astype(float)
    assert_allclose(grid.summary().standard_error[:, :2], stats.sem(nll[:, :2], axis=-1))
    for paired, base in ((grid.paired(), nll[0, 1]), (grid.paired(learning_rate=1e-3), nll[1, 0])):
        interval = stats.ttest_rel(nll[1, 1], base).confidence_interval()
        assert_allclose([paired.lower[1, 1], paired.upper[1, 1]], interval)
        assert "seed noise" in paired.meaning


@pytest.mark.slow
def test_uneven_folds_share_one_compilation(compilations):
    folds = list(KFold(3).split(X))  # 128 training rows take 2 batches, and 129 take 3
    runs = run_sweep(seeds=(0, 1), betas=(0, 0.5), validation=None, splits=iter(folds), epochs=4)
    assert compilations.count("jit(_job)") == 1
    for fold, (fit, held) in enumerate(folds):
        options = {"key": jax.random.key(1), "epochs": 4, "validation": (X[held], Y[held])}
        alone = train(MODEL, X[fit], Y[fit], **options)
        assert_allclose(runs.metrics["nll"][fold, 1, 0, 1], alone.history["val_nll"][-1], rtol=1e-4)
    differences = np.diff(runs.metrics["nll"].astype(float), axis=1).mean(axis=-1).ravel()
    paired = runs.paired()
    assert paired.replicate == "fold"
    corrected = differences.std(ddof=1) * np.sqrt(1 / 3 + 1 / 2)
    assert_allclose(paired.standard_error[1, 0], corrected, rtol=1e-3)


def test_progress_goes_to_standard_error(capsys):
    run_sweep(seeds=range(2), progress=True)
    printed = capsys.readouterr()
    assert "100%" in printed.err
    assert not printed.out


def test_a_folder_refuses_other_data_and_settings(tmp_path):
    first = run_sweep(seeds=range(2), folder=tmp_path)
    assert_array_equal(
        run_sweep(seeds=range(2), folder=tmp_path).metrics["nll"], first.metrics["nll"]
    )
    for change in ({"epochs": 11}, {"validation": (X[:100], Y[:100])}):
        with pytest.raises(ValueError, match="other data or settings"):
            run_sweep(seeds=range(2), folder=tmp_path, **change)
    next(tmp_path.glob("run-*")).write_bytes(b"oops")
    with pytest.raises(ValueError, match=r"run-.*damaged"):
        run_sweep(seeds=range(2), folder=tmp_path)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seeds": 8}, "seeds"),
        ({"seeds": [1, 1]}, "repeats"),
        ({"seeds": [2**32]}, "seed"),
        ({"betas": []}, "betas"),
        ({"learning_rates": [-1]}, "learning_rate"),
        ({"splits": [([0], [1])]}, "not both"),
        ({"splits": [([0], [500])], "validation": None}, r"splits\[0\]"),
        ({"splits": [([0, 1], [1])], "validation": None}, "also trains on"),
    ],
)
def test_bad_arguments_are_named(change, named):
    with pytest.raises(ValueError, match=named):
        run_sweep(**change)
