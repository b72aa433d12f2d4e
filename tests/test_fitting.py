"""Each step of fitting by itself: folds, encoding, scales, stopping, and the contests."""

from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from jaxregress import HeteroscedasticRegressor
from jaxregress.predictive.support import Support
from jaxregress.tables.frames import infer as read
from jaxregress.tabular.fitting import (
    assembly,
    committee,
    folds,
    order,
    scales,
    styles,
    trainable,
)
from jaxregress.tabular.fitting.committee import Committee
from jaxregress.tabular.fitting.inputs import fit_encoder
from jaxregress.tabular.fitting.levels import fit_effects, fit_levels
from jaxregress.tabular.fitting.styles import FINE, STIFF, SUPPLE


@given(st.integers(3, 6000), st.sampled_from(["random", "blocks", "groups"]))
def test_each_held_out_row_is_predicted_by_two_nets_that_never_saw_it(rows, method):
    rng, groups = np.random.default_rng(rows), np.arange(rows) // 2
    found = folds.random_folds(rows, rng, groups if method == "groups" else None)
    found = folds.block_folds(rows, rng) if method == "blocks" else found
    first, second = (np.concatenate([s.held_out for s in splits]) for splits in found.partitions)
    assert_array_equal(np.sort(first), np.unique(second))
    assert len(first) == rows or (
        rows >= 4000 and len(first) / rows == pytest.approx(0.4, abs=0.01)
    )
    for training, held_out in (*found.partitions[0], *found.partitions[1]):
        assert_array_equal(np.sort(np.r_[training, held_out]), np.arange(rows))
        assert method != "groups" or not np.isin(groups[held_out], groups[training]).any()
        assert method != "blocks" or (np.diff(held_out) > 1).sum() <= 2


def test_a_number_of_folds_keeps_groups_whole(rng):
    groups, x = rng.integers(9, size=90), np.zeros((90, 1))
    found = folds.planner(np.int64(3), x, x, groups)(np.ones(90, bool), rng)
    assert [len(set(groups[a]) & set(groups[b])) for a, b in found.partitions[0]] == [0, 0, 0]


def test_only_errors_that_run_together_count_as_order(rng):
    rows, x = np.arange(600), np.sort(rng.normal(size=600))
    slow = np.convolve(rng.normal(size=619), np.ones(20) / 20**0.5, "valid")
    noise = rng.normal(size=600)
    assert order.neighbours_alike(slow + 0.5 * noise, rows, 0 * x)
    assert not order.neighbours_alike(noise, rows, 0 * x)
    assert not order.neighbours_alike(x + 0.5 * noise, rows, x)  # sorted by an input
    assert not order.neighbours_alike(np.sort(noise), rows, 0 * x)


def test_copies_are_grouped_but_rows_with_few_values_are_not(rng):
    source = rng.integers(100, size=1000)
    x, y = rng.normal(size=(100, 2))[source], rng.normal(size=100)[source]
    groups = order.copies(read(x), y)
    assert_array_equal(groups[:, None] == groups, source[:, None] == source)
    assert order.copies(read(rng.integers(3, size=(1000, 2))), rng.integers(5, size=1000)) is None


def encode(frame, y=None, **options):
    y = np.arange(len(frame), dtype=float) if y is None else y
    return fit_encoder(read(frame), y, np.arange(len(frame)) % 5, **options)


def test_numbers_are_standardised_and_wild_ones_compressed(rng):
    usual = rng.normal(1e6, 50, 1000)
    _, x = encode(pd.DataFrame({"usual": usual, "wild": np.r_[1e12, usual[1:]], "same": 1}))
    assert x.shape == (1000, 2)
    assert_allclose([x.mean(axis=0), x.std(axis=0)], [[0, 0], [1, 1]], atol=1e-4)
    assert stats.pearsonr(x[:, 0], usual).statistic > 0.998
    assert x[1:, 1].std() > 0.3  # plain standardising would leave 1e-9


def test_gaps_and_levels_get_indicators():
    frame = pd.DataFrame({"a": [1, 2, np.nan, 3, 2], "b": ["x", "Y", " y", "y", "X"]})
    encoder, x = encode(frame)
    assert_array_equal(x[:, 1:], [[0, 0, 1], [0, 1, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1]])
    assert x[2, 0] == x[1, 0]  # the median
    assert encoder.units() == [[0], [2, 3]]


@pytest.mark.parametrize(
    ("step", "periods", "days"),
    [("h", 100, [1]), ("D", 100, [7]), ("7D", 100, [365.2425]), ("h", 9000, [1, 7, 365.2425])],
)
def test_dates_get_the_cycles_that_they_span_and_resolve(step, periods, days):
    encoder, _ = encode(pd.DataFrame({"t": pd.date_range("2020", periods=periods, freq=step)}))
    assert_allclose(np.array(encoder.dates[0].periods) / 86_400e6, days)


def test_a_rising_column_is_a_clock_only_in_an_ordered_table():
    frame, later = pd.DataFrame({"t": np.arange(100.0)}), read(pd.DataFrame({"t": [99.0, 500.0]}))
    held, free = (encode(frame, ordered=o)[0].encode(later) for o in (True, False))
    assert held[1] == held[0]
    assert free[1] > free[0] + 2


def test_effects_are_shrunk_and_never_hold_a_rows_own_target(rng):
    codes, truth = rng.integers(200, size=1000), rng.normal(size=200)
    residuals, fold = truth[codes] + rng.normal(size=1000), np.arange(1000) % 5
    effects, _ = fit_effects(200, codes, residuals, fold)
    counts = np.bincount(codes, minlength=200)
    textbook = np.bincount(codes, residuals, 200) / (counts + 1)  # both variances are 1
    assert_allclose(effects.means[:-1] * residuals.std(), textbook, atol=0.15)
    assert effects.means[-1] == 0
    noise = rng.normal(size=1000)
    assert (
        abs(stats.pearsonr(fit_effects(200, codes, noise, fold)[1].means, noise).statistic) < 0.12
    )
    assert fit_levels(0, codes.astype(str).astype(object)).has_effects


def test_a_logarithm_is_tried_only_where_it_could_matter(rng):
    z = rng.normal(size=2000)
    tried = [
        len(scales.candidates(y, Support(), "auto"))
        for y in (np.exp(z), z + 10, 100 + np.exp(z), np.exp(z) - 1)
    ]
    assert tried == [2, 1, 1, 1]
    assert abs(stats.skew(scales.log_scale(np.exp(z)).standardise(np.exp(z)))) < 0.15


def scored(style, *losses, target="plain"):
    return Committee(style, target, [], None, None, None, list(losses))


def test_stopping():
    assert not committee.stalled([1, 2, 2], overconfident=True)
    assert committee.stalled([1, 2, 2, 2], overconfident=True)
    assert not committee.stalled([1, 2, 2, 2], overconfident=False)
    rival = scored(SUPPLE, 3, 2, 0)
    assert committee.hopeless([3, 2.2], 0.3, rival)
    assert not committee.hopeless([3, 2.1], 0.3, rival)
    assert not committee.hopeless([3, 2.2], 0.1, rival)


def trainer(loss, rows=5000):
    """Its committees all reach this loss."""
    return SimpleNamespace(
        y=np.zeros(rows), train=lambda style, target, *_, **__: scored(style, loss, target=target)
    )


FOLDS = SimpleNamespace(partitions=(None, None))


def test_the_challenger_is_stiffer_if_the_first_net_overfits():
    early, late = scored(SUPPLE, 1, 0, 1, 1), scored(SUPPLE, *range(12, 0, -1))
    assert styles.challenge_style(trainer(0), FOLDS, early).style == STIFF
    assert styles.challenge_style(trainer(0), FOLDS, late).style == FINE
    assert styles.challenge_style(trainer(0, rows=500), FOLDS, late).style == STIFF


@pytest.mark.parametrize(
    ("second", "again", "style"), [(1.02, 0.0, STIFF), (1.1, 1.0, SUPPLE), (1.1, 1.2, STIFF)]
)
def test_a_clear_loser_is_retrained_in_the_winners_style(second, again, style):
    pair = styles.retrain_the_loser(
        trainer(again), FOLDS, [scored(SUPPLE, 1), scored(STIFF, second)]
    )
    assert [each.style for each in pair] == [SUPPLE, style]


def test_the_heads_features_are_uncorrelated_and_of_unit_size(rng):
    layers = rng.normal(size=(500, 60)) @ rng.normal(size=(60, 60)) + 3
    covariance = np.cov(assembly.principal_components(layers)(layers).T, bias=True)
    assert_allclose(covariance, np.diag(np.diag(covariance)), atol=1e-9)
    assert np.diag(covariance).mean() == pytest.approx(1)


def error_on(truth, columns, rows, noise, rng):
    x = rng.uniform(-2, 2, (rows + 1000, columns))
    model = HeteroscedasticRegressor().fit(
        x[:rows], truth(x[:rows]) + noise * rng.normal(size=rows)
    )
    return np.sqrt(np.mean((model.predict(x[rows:]) - truth(x[rows:])) ** 2)), model


@pytest.mark.slow
def test_waves_resolve_fine_detail(rng):
    assert error_on(lambda x: np.sin(9 * x[:, 0]) + x[:, 1], 3, 600, 0.1, rng)[0] < 0.1


@pytest.mark.slow
def test_gates_shut_useless_inputs(rng):
    error, model = error_on(lambda x: np.sin(2 * x[:, 0]) * x[:, 1], 30, 400, 0.1, rng)
    importance = model.model_.targets[0].ensemble.doubt.unknown
    assert error < 0.25
    assert importance[2:].sum() < 0.05 * importance[:2].sum()


def test_averaged_weights_lag_a_moving_net_and_keep_a_settled_one_exactly(rng):
    optimizer = trainable.optimizer(trainable.Hyperparameters(SUPPLE, 1e4))
    start = jax.numpy.asarray(rng.normal(size=50), "float32")

    def average(speed):
        def step(t, state):
            return optimizer.update(0 * start, state, start + speed * t)[1]

        return jax.lax.fori_loop(0, 10_000, step, optimizer.init(start))[-1].weights

    assert_array_equal(average(0.0), start)
    assert_allclose(average(1e-3) - start, 1e-3 * (10_000 - 500), atol=0.01)
