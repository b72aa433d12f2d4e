"""The estimator on tables unlike the UCI sets: python benchmarks/tables.py DIR

DIR holds auto_mpg.csv, abalone.csv, penguins.csv and beijing_pm25.csv.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from harness import header, row
from peers import METHODS, evaluate
from sklearn.model_selection import KFold

from jaxregress import HeteroscedasticRegressor

TEST_ROWS = 2000


def few_rows(rng, n):
    X = pd.DataFrame(rng.normal(size=(n, 5)))
    return X, np.sin(2 * X[0]) + X[1] + 0.5 * X[2] * X[3] + 0.3 * rng.normal(size=n)


def correlated(rng, n):
    factors = rng.normal(size=(n, 5))
    X = pd.DataFrame(factors @ rng.normal(size=(5, 100)) + 0.5 * rng.normal(size=(n, 100)))
    return X, factors[:, 0] + np.tanh(2 * factors[:, 1]) + 0.5 * rng.normal(size=n)


def mixed(rng, n):
    X = pd.DataFrame(rng.normal(size=(n, 40))).add_prefix("normal")
    X = X.join(pd.DataFrame(rng.lognormal(size=(n, 20))).add_prefix("skewed"))
    X = X.join(pd.DataFrame(rng.choice(list("abcde"), (n, 20))).add_prefix("kind"))
    y = X.normal0 + (X.normal1 > 0.5) + np.log(X.skewed0) + (X.kind0 == "a") * X.normal2
    y += X.kind1.isin(["b", "c"]) + (0.3 + 0.3 * (X.normal3 > 0)) * rng.normal(size=n)
    return X.mask(rng.random(X.shape) < 0.03), y


def many_levels(rng, n):
    shares = 1 / np.arange(5, 305)
    level = rng.choice(300, n, p=shares / shares.sum())
    X = pd.DataFrame(rng.normal(size=(n, 3))).add_prefix("x").assign(shop=[f"s{i}" for i in level])
    return X, rng.normal(size=300)[level] + X.x0 + np.sin(2 * X.x1) + 0.4 * rng.normal(size=n)


def prices(rng, n):
    X = pd.DataFrame({"area": rng.lognormal(4.5, 0.5, n), "age": rng.uniform(0, 100, n)})
    X["district"] = rng.choice(list("abcdefgh"), n)
    level = 0.9 * np.log(X.area) - 0.004 * X.age + 0.15 * X.district.map("abcdefgh".index)
    return X, 3000 * np.exp(level + 0.25 * rng.normal(size=n))


MADE = {
    "100 rows": (few_rows, 100),
    "100 correlated columns, 200 rows": (correlated, 200),
    "80 mixed columns, 1,500 rows": (mixed, 1500),
    "A category with 300 levels, 3,000 rows": (many_levels, 3000),
    "A price-like target, 2,000 rows": (prices, 2000),
}
REAL = {"auto_mpg": "mpg", "abalone": "rings", "penguins": "body_mass_g"}


def made_splits(make, rows, seeds=range(100, 103)):
    for seed in seeds:
        X, y = make(np.random.default_rng(seed), rows + TEST_ROWS)
        yield X[:rows], np.asarray(y[:rows]), X[rows:], np.asarray(y[rows:])


def folds_of(table, target):
    X = table.dropna(subset=target)
    y = X.pop(target).to_numpy(float)
    for train, test in KFold(5, shuffle=True, random_state=0).split(X):
        yield X.iloc[train], y[train], X.iloc[test], y[test]


def beijing(folder):
    X = pd.read_csv(folder / "beijing_pm25.csv").drop(columns="No").dropna(subset="pm2.5")
    y, past = X.pop("pm2.5"), X.year < 2014
    model = HeteroscedasticRegressor().fit(X[past], y[past])
    lower, upper = model.predict_interval(X[~past])
    covered = np.mean((lower <= y[~past]) & (y[~past] <= upper))
    rmse = np.sqrt(np.mean((model.predict(X[~past]) - y[~past]) ** 2))
    print(f"\nBeijing, 2014 from 2010 to 2013: RMSE {rmse:.1f}; 90% intervals cover {covered:.1%}")
    print(f"(target 85%), and the least lower bound is {lower.min():.1f} (target 0).")


def outliers():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (3500, 1))
    y = 2 * x[:, 0] + (0.15 + 0.45 * abs(x[:, 0])) * rng.normal(size=3500)
    moved = y[:1500] + 20 * (rng.random(1500) < 0.05)
    fits = [("gaussian", y[:1500]), ("student_t", moved), ("gaussian", moved)]
    models = [HeteroscedasticRegressor(likelihood=name).fit(x[:1500], y) for name, y in fits]
    clean, *others = (np.sqrt(np.mean((m.predict(x[1500:]) - y[1500:]) ** 2)) for m in models)
    print("\nWith 5% of the targets moved by 20, RMSE on clean rows, over a clean fit's:")
    print("{:.3f} with student_t (target 1.05), {:.3f} without.".format(*np.divide(others, clean)))


def main(folder):
    jobs = {
        name: list(folds_of(pd.read_csv(folder / f"{name}.csv"), y)) for name, y in REAL.items()
    }
    jobs |= {name: list(made_splits(*recipe)) for name, recipe in MADE.items()}
    header("Table", *(f"NLL: {method}" for method in METHODS), "Our 90% coverage")
    for name, splits in jobs.items():
        results = [evaluate(fit, splits).mean() for fit in METHODS.values()]
        row(name, *(f"{result.nll:.3f}" for result in results), f"{results[0].coverage:.1%}")
    beijing(folder)
    outliers()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
