"""The estimator and its peers behind one interface: fit(X, y), then score(X, y)."""

import time

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from ngboost import NGBRegressor
from scipy import stats
from sklearn.model_selection import train_test_split

from jaxregress import HeteroscedasticRegressor

MOST_TREES, PATIENCE = 2000, 50


def ours(X, y):
    model = HeteroscedasticRegressor().fit(X, y)

    def predict(X, y):
        distribution = model.predict_distribution(X)
        return distribution.mean, distribution.log_prob(y), *distribution.interval(0.9)

    return predict


def gaussian(mean, std, y):
    normal = stats.norm(mean, std)
    return mean, normal.logpdf(y), *normal.interval(0.9)


def ngboost(X, y):
    """Its default rate and trees; categories as indicators, and gaps filled with the median."""
    indicators = pd.get_dummies(pd.DataFrame(X), dtype=float)
    columns, medians = indicators.columns, indicators.median()

    def numeric(X):
        X = pd.get_dummies(pd.DataFrame(X), dtype=float).reindex(columns=columns, fill_value=0)
        return X.fillna(medians).to_numpy()

    X, held_out, y, y_held_out = train_test_split(numeric(X), y, test_size=0.2, random_state=0)
    model = NGBRegressor(n_estimators=MOST_TREES, verbose=False, random_state=0)
    model.fit(X, y, held_out, y_held_out, early_stopping_rounds=PATIENCE)

    def predict(X, y):
        normal = model.pred_dist(numeric(X), max_iter=model.best_val_loss_itr + 1)
        return gaussian(normal.loc, normal.scale, y)

    return predict


def catboost(X, y):
    text = list(pd.DataFrame(X).select_dtypes(exclude="number"))

    def filled(X):
        return pd.DataFrame(X).fillna(dict.fromkeys(text, ""))

    X, held_out, y, y_held_out = train_test_split(filled(X), y, test_size=0.2, random_state=0)
    model = CatBoostRegressor(
        MOST_TREES,
        loss_function="RMSEWithUncertainty",
        cat_features=text,
        verbose=False,
        allow_writing_files=False,
    )
    model.fit(X, y, eval_set=(held_out, y_held_out), early_stopping_rounds=PATIENCE)

    def predict(X, y):
        mean, variance = model.predict(filled(X)).T
        return gaussian(mean, np.sqrt(variance), y)

    return predict


METHODS = {"Ours": ours, "NGBoost": ngboost, "CatBoost": catboost}


def evaluate(fit, splits, budget=np.inf):
    """Scores on each (X, y, test X, test y), until the fits have taken `budget` seconds."""
    results = []
    for X, y, X_test, y_test in splits:
        start = time.perf_counter()
        predict = fit(X, y)
        seconds = time.perf_counter() - start
        mean, log_prob, lower, upper = predict(X_test, y_test)
        rmse = np.sqrt(np.mean((mean - y_test) ** 2))
        covered = np.mean((lower <= y_test) & (y_test <= upper))
        results.append([-log_prob.mean(), rmse, covered, seconds])
        if sum(result[-1] for result in results) > budget:
            break
    return pd.DataFrame(results, columns=["nll", "rmse", "coverage", "seconds"])
