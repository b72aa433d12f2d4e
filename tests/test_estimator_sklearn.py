"""The estimator among scikit-learn's tools."""

import pickle

import numpy as np
import pytest
from oracles import fan
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxregress import HeteroscedasticRegressor

X, Y, _ = fan(120)
Y = Y[:, 0]


def quick(**options):
    return HeteroscedasticRegressor(**{"steps": 200, "hidden": (16,)} | options)


@parametrize_with_checks(
    [quick()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": (
            "copies of a row fall in other batches and folds than one heavier row does"
        )
    },
)
@pytest.mark.slow
def test_check_estimator(estimator, check):
    check(estimator)


@pytest.mark.slow
def test_pipelines_and_searches():
    pipeline = make_pipeline(StandardScaler(), quick())
    assert cross_val_score(pipeline, X, Y, cv=3).min() > 0.8
    assert pipeline.fit(X, Y).predict(X, return_std=True)[1].shape == (120,)
    assert GridSearchCV(quick(), {"steps": [1, 200]}, cv=3).fit(X, Y).best_params_["steps"] == 200


def test_the_seed_decides_the_model():
    first, again, other = (quick(random_state=seed).fit(X, Y) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.predict(X), again.predict(X))
    np.testing.assert_array_equal(first.predict(X), pickle.loads(pickle.dumps(first)).predict(X))
    assert not np.allclose(first.predict(X), other.predict(X))


def test_progress_goes_to_standard_error(capsys):
    quick(progress=True).fit(X, Y)
    printed = capsys.readouterr()
    assert "Training" in printed.err
    assert "100%" in printed.err
    assert not printed.out
