from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure
from oracles import fan
from scipy import stats

from jaxregress import HeteroscedasticMLP, plots, sweep

X, Y, STD = fan(2000)
TRUE, NARROW = (SimpleNamespace(mean=2 * X, std=share * STD) for share in (1, 0.5))


@pytest.fixture
def ax():
    return Figure().subplots()


def test_bands_follow_x(ax):
    x, mean = plots.bands(TRUE, Y, x=X, ax=ax).lines[1].get_data()
    assert (np.diff(x) >= 0).all()
    np.testing.assert_allclose(mean, 2 * x)


def test_misses_are_marked(ax):
    missed = plots.predicted_against_actual(TRUE, Y, ax=ax).lines[1].get_xdata()
    assert len(missed) == np.sum(abs(Y - 2 * X) > stats.norm.ppf(0.95) * STD)


def test_the_calibration_curve(ax):
    stated, found = plots.calibration(NARROW, Y, ax=ax).lines[0].get_data()
    np.testing.assert_allclose(
        found, 2 * stats.norm.cdf(stats.norm.ppf(0.5 + stated / 2) / 2) - 1, atol=0.04
    )


def test_coverage_along_a_stream(ax):
    y = np.where(np.arange(2000)[:, None] < 1000, Y, Y + 50)
    y[::7] = np.nan
    rows, coverage = plots.along_stream(TRUE, y, ax=ax).lines[1].get_data()
    assert coverage[rows < 1000].mean() == pytest.approx(0.9, abs=0.03)
    assert coverage[-1] == 0


def test_paired_differences(ax):
    runs = sweep(HeteroscedasticMLP((4,)), X, Y, betas=(0, 1), epochs=1, validation=(X, Y))
    points = plots.paired_differences(runs, "rmse", ax=ax).lines[1].get_ydata()
    np.testing.assert_allclose(points, np.diff(runs.metrics["rmse"], axis=0).ravel())


def test_several_targets_are_refused(ax):
    with pytest.raises(ValueError, match="one target"):
        plots.bands(TRUE, np.hstack([Y, Y]), ax=ax)


def test_a_pair_of_mean_and_std_is_a_prediction(rng):
    ax = plots.calibration((np.zeros(4000), np.ones(4000)), rng.normal(size=4000))
    np.testing.assert_allclose(*ax.lines[-1].get_data(), atol=0.03)
