"""The estimator and its peers behind one interface: `fit(X, y)` returns `predict(X)`.

A peer that stops early finds its number of trees on a fifth of the rows, and is then refitted on
all of them.
"""

import time

import lightgbm
import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from ngboost import NGBRegressor
from quantile_forest import RandomForestQuantileRegressor
from scipy import stats
from sklearn.model_selection import train_test_split

from jaxregress import HeteroscedasticRegressor

MOST_TREES, PATIENCE = 2000, 50
LEVELS = (np.arange(20)[:, None] + 0.5) / 20


class Gaussian:
    """As much of a `PredictiveDistribution` as the benchmarks ask for."""

    def __init__(self, mean, std):
        normal = stats.norm(mean, std)
        self.mean, self.log_prob = mean, normal.logpdf
        self.interval, self.quantile = normal.interval, normal.ppf


class Quantiles:
    """A prediction that has only its quantiles at `LEVELS`."""

    def __init__(self, values):
        self.quantile = lambda _: np.sort(values, axis=0)


def ours(X, y, **options):
    return HeteroscedasticRegressor(**options).fit(X, y).predict_distribution


def densities(X, y):
    """Ours, with an NLL that compares with a Gaussian's."""
    return ours(X, y, discrete=False)


def as_numbers(X):
    """A function that gives categories as indicators, and fills gaps with these rows' medians."""
    indicators = pd.get_dummies(pd.DataFrame(X), dtype=float)
    columns, medians = indicators.columns, indicators.median()

    def numeric(X):
        X = pd.get_dummies(pd.DataFrame(X), dtype=float).reindex(columns=columns, fill_value=0)
        return X.fillna(medians).to_numpy(float)

    return numeric


def parts(X, y):
    training, held_out, y_training, y_held_out = train_test_split(
        X, y, test_size=0.2, random_state=0
    )
    return (training, y_training), (held_out, y_held_out)


def ngboost(X, y):
    numeric = as_numbers(X)
    training, held_out = parts(numeric(X), y)
    options = {"verbose": False, "random_state": 0}
    trial = NGBRegressor(n_estimators=MOST_TREES, **options)
    trial.fit(*training, *held_out, early_stopping_rounds=PATIENCE)
    model = NGBRegressor(n_estimators=trial.best_val_loss_itr + 1, **options).fit(numeric(X), y)

    def predict(X):
        normal = model.pred_dist(numeric(X))
        return Gaussian(normal.loc, normal.scale)

    return predict


def catboost(X, y):
    text = list(pd.DataFrame(X).select_dtypes(exclude="number"))

    def filled(X):
        return pd.DataFrame(X).astype(dict.fromkeys(text, str)).fillna(dict.fromkeys(text, ""))

    training, held_out = parts(filled(X), y)
    options = {"loss_function": "RMSEWithUncertainty", "cat_features": text, "verbose": False}
    options |= {"allow_writing_files": False}
    trial = CatBoostRegressor(MOST_TREES, **options)
    trial.fit(*training, eval_set=held_out, early_stopping_rounds=PATIENCE)
    model = CatBoostRegressor(trial.tree_count_, trial.learning_rate_, **options).fit(filled(X), y)

    def predict(X):
        mean, variance = model.predict(filled(X)).T
        return Gaussian(mean, np.sqrt(variance))

    return predict


def lightgbm_quantiles(X, y):
    numeric = as_numbers(X)
    training, held_out = (lightgbm.Dataset(*part) for part in parts(numeric(X), y))
    everything = lightgbm.Dataset(numeric(X), y)

    def at(level):
        options = {"objective": "quantile", "alpha": level, "verbose": -1, "num_threads": 1}
        stopping = lightgbm.early_stopping(PATIENCE, verbose=False)
        trial = lightgbm.train(options, training, MOST_TREES, [held_out], callbacks=[stopping])
        return lightgbm.train(options, everything, trial.best_iteration)

    models = [at(level) for level in LEVELS.ravel()]
    return lambda X: Quantiles([model.predict(numeric(X)) for model in models])


def quantile_forest(X, y):
    numeric = as_numbers(X)
    options = {"min_samples_leaf": 5, "max_features": 0.4, "max_samples_leaf": None}
    model = RandomForestQuantileRegressor(200, random_state=0, **options).fit(numeric(X), y)
    return lambda X: Quantiles(model.predict(numeric(X), LEVELS.ravel().tolist()).T)


METHODS = {"Ours": densities, "NGBoost": ngboost, "CatBoost": catboost}


def crps(predicted, y):
    """Twice the mean pinball loss at `LEVELS`, for each row."""
    misses = y - predicted.quantile(LEVELS)
    return 2 * (misses * (LEVELS - (misses < 0))).mean(axis=0)


def evaluate(fit, splits, budget=np.inf):
    """Scores on each (X, y, test X, test y), until the fits have taken `budget` seconds."""
    results = []
    for X, y, X_test, y_test in splits:
        start = time.perf_counter()
        predict = fit(X, y)
        seconds = time.perf_counter() - start
        predicted = predict(X_test)
        lower, upper = predicted.interval(0.9)
        rmse = np.sqrt(np.mean((predicted.mean - y_test) ** 2))
        covered = np.mean((lower <= y_test) & (y_test <= upper))
        results.append([-predicted.log_prob(y_test).mean(), rmse, covered, seconds])
        if sum(result[-1] for result in results) > budget:
            break
    return pd.DataFrame(results, columns=["nll", "rmse", "coverage", "seconds"])
