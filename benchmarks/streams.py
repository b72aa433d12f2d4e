"""Adaptation under drift: python benchmarks/streams.py DIR [--speed] [--rows] [--scheduled]

DIR holds bike_hour.csv, air_quality_uci.csv and beijing_pm25.csv. The flags choose parts: the
speed, the scores row by row beside river and refitting, and the scheduled job. By default all three
run.
"""

import sys
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import scheduled
import torch
from harness import header, race, row, speed_header, speed_row
from river.linear_model import BayesianLinearRegression
from scipy import stats
from torch_baselines import PlainHead

from jaxregress import HeteroscedasticRegressor, blr

REFIT_ROWS = WINDOW = 1000


def streams(folder):
    """Yield (name, inputs, targets, training rows, times)."""
    bike = pd.read_csv(folder / "bike_hour.csv")
    inputs = bike.loc[:, "season":"windspeed"].drop(columns=["yr", "mnth"])
    times = pd.to_datetime(bike.dteday) + pd.to_timedelta(bike.hr, "h")
    yield "Bike", inputs, bike.cnt.to_numpy(float), (bike.yr == 0).sum(), times
    air = pd.read_csv(folder / "air_quality_uci.csv")
    times = pd.to_datetime(air.Date + " " + air.Time, format="%d/%m/%Y %H.%M.%S")
    air = air.filter(regex=r"^(PT08|T$|RH|AH|CO\()").dropna()
    yield "Air quality", air.drop(columns="CO(GT)"), air["CO(GT)"].to_numpy(), 2000, times
    city = pd.read_csv(folder / "beijing_pm25.csv").drop(columns="No")
    times = pd.to_datetime(city[["year", "month", "day", "hour"]])
    yield (
        "Beijing",
        city.drop(columns="pm2.5"),
        city["pm2.5"].to_numpy(),
        (city.year == 2010).sum(),
        times,
    )


def trained(folder):
    """Yield (name, model, later inputs, their targets), without a date column and with one."""
    for name, X, y, start, times in streams(folder):
        for label, inputs in ((name, X), (f"{name}, dated", X.assign(date=times))):
            model = HeteroscedasticRegressor().fit(inputs[:start], y[:start])
            yield label, model, inputs[start:], y[start:]


def scheduled_job(folder):
    header(*scheduled.COLUMNS)
    for each in trained(folder):
        scheduled.report(*each)


def told(folder):
    for name, *each in trained(folder):
        print(name, *(f"{scheduled.told_nll(*each, batch):.3f}" for batch in scheduled.BATCHES))


def parts(distribution, y):
    return np.array([distribution.mean, distribution.log_prob(y), *distribution.interval(0.9)])


def scores(parts, y):
    """RMSE, NLL, coverage, and the coverage of the worst window."""
    (mean, log_prob, lower, upper), y = parts[:, ~np.isnan(y)], y[~np.isnan(y)]
    inside = pd.Series((lower <= y) & (y <= upper))
    rmse = np.sqrt(np.mean((mean - y) ** 2))
    return rmse, -log_prob.mean(), inside.mean(), inside.rolling(WINDOW).mean().min()


def refitting(X, y, start):
    def block(first):
        rows = slice(first, first + REFIT_ROWS)
        model = HeteroscedasticRegressor(cv="blocks").fit(X[:first], y[:first])
        return parts(model.predict_distribution(X[rows]), y[rows])

    return np.hstack([block(first) for first in range(start, len(y), REFIT_ROWS)])


def river_loop(model, rows, targets):
    for features, target in zip(rows, targets, strict=True):
        normal = model.predict_dist_one(features)
        if not np.isnan(target):
            model.learn_one(features, target)
        yield normal.mu, normal.sigma


def best_of_river(X, y, start):
    """The best RMSE and the best NLL over a grid of settings, on standardised data."""
    X = pd.get_dummies(X, dtype=float)
    rows = (
        ((X - X[:start].mean()) / X[:start].std().replace(0, 1)).assign(one=1.0).to_dict("records")
    )
    centre, scale, results = np.nanmean(y[:start]), np.nanstd(y[:start]), []
    for smoothing, beta in product((None, 0.999, 0.99, 0.95, 0.8), (0.5, 2, 10)):
        model = BayesianLinearRegression(beta=beta, smoothing=smoothing)
        try:
            with np.errstate(all="ignore"):
                mean, std = np.array(list(river_loop(model, rows, (y - centre) / scale)), float)[
                    start:
                ].T
                normal = stats.norm(centre + scale * mean, scale * std)
                predicted = np.array(
                    [normal.mean(), normal.logpdf(y[start:]), *normal.interval(0.9)]
                )
                results.append(scores(predicted, y[start:]))
        except (ValueError, TypeError, OverflowError):
            continue  # fast forgetting can make its variance negative or infinite
    return np.nanmin(results, axis=0)[:2]


def accuracy(folder):
    header("Stream", "Model", "RMSE", "NLL", "90% coverage", "Worst 1,000 rows")

    def report(name, method, figures):
        row(
            name,
            method,
            *(format(*pair) for pair in zip(figures, (".4g", ".3f", ".1%", ".1%"), strict=False)),
        )

    for name, X, y, start, _ in streams(folder):
        order = np.random.default_rng(0).permutation(len(y))
        for label, inputs, targets in (
            (name, X, y),
            (f"{name}, shuffled", X.iloc[order], y[order]),
        ):
            model = HeteroscedasticRegressor().fit(inputs[:start], targets[:start])
            later, actual = inputs[start:], targets[start:]
            runs = {
                "Frozen": model.predict_distribution(later),
                "Adapting": model.stream(later, actual),
            }
            if label == "Bike":
                runs["Adapting, `delay=24`"] = model.reset().stream(later, actual, delay=24)
            for method, distribution in runs.items():
                report(label, method, scores(parts(distribution, actual), actual))
        report(name, "river, the best of 15 settings", best_of_river(X, y, start))
        report(name, "Refitted every 1,000 rows", scores(refitting(X, y, start), y[start:]))


def speed(folder):
    rng = np.random.default_rng(0)

    def river_job(width, smoothing, rows=100):
        model = BayesianLinearRegression(smoothing=smoothing)
        data = [dict(enumerate(row)) for row in rng.normal(size=(rows, width)).tolist()]
        return lambda: list(river_loop(model, data, rng.normal(size=rows)))

    speed_header()
    for width, forgetting in product((16, 64, 256), (1.0, 0.99)):
        x, y = rng.standard_normal((8192, width), np.float32), rng.standard_normal(8192, np.float32)
        ours = partial(blr.stream, blr.init(width), x, y, forgetting=forgetting)
        ours, river = race(ours, river_job(width, None if forgetting == 1 else forgetting))
        speed_row(
            f"`blr.stream`, a row: width {width}, forgetting {forgetting:g}",
            ours / len(x),
            river / 100,
            10,
        )

    _, X, y, start, _ = next(streams(folder))
    model = HeteroscedasticRegressor().fit(X[:start], y[:start])
    ours, river = race(lambda: model.stream(X, y).mean, river_job(64, 0.99), rounds=3)
    speed_row(
        "The estimator's `stream`, a row, against river at width 64",
        ours / len(y),
        river / 100,
        0.5,
    )

    head, features, target = PlainHead(64), torch.randn(1, 64), torch.randn(1, 1)
    for kind, one in (("an array", X[:1].to_numpy()), ("a pandas frame", X[:1])):
        times = race(
            lambda one=one: (model.predict(one), model.partial_fit(one, y[:1]).rows_seen_),
            lambda: (head.predict(features), head.partial_fit(features, target).noise),
        )
        speed_row(
            f"`predict`, then `partial_fit`, a row of {kind}, against a torch head", *times, 0.1
        )


if __name__ == "__main__":
    folder, *flags = sys.argv[1:]
    parts_by_flag = {
        "--speed": speed,
        "--rows": accuracy,
        "--scheduled": scheduled_job,
        "--told": told,
    }
    for flag in flags or ["--speed", "--rows", "--scheduled"]:
        parts_by_flag[flag](Path(folder))
