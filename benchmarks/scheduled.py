"""The scheduled job: predict a batch, learn it, and repeat. `streams.py` runs it on each stream."""

import numpy as np
import pandas as pd
from harness import row

BATCHES = 1, 24, 168, 500
RATES = 1, 0.7, 0.5, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001  # a baseline gets its best, in hindsight
LEVELS = (np.arange(20) + 0.5) / 20

# The NLL under release 0.1 when it is told `delay=batch`, or `delay=0` for single rows.
# `streams.py DIR --told`, run under that release, prints these.
TOLD = {
    "Bike": (4.595, 4.769, 4.877, 4.978),
    "Bike, dated": (4.573, 4.757, 4.868, 4.969),
    "Air quality": (-0.051, 0.421, 0.553, 0.569),
    "Air quality, dated": (-0.106, 0.305, 0.453, 0.596),
    "Beijing": (4.097, 5.116, 5.264, 5.341),
    "Beijing, dated": (4.088, 5.119, 5.277, 5.288),
}
COLUMNS = (
    "Stream",
    "Batch",
    "90% coverage",
    "First quarter",
    "Last quarter",
    "NLL",
    "Frozen",
    "0.1, told",
    "CRPS",
    "Best baseline",
    "RMSE",
    "Last value",
    "Smoothed error",
    "Smoothed ratio",
    "Missed",
)


def job(model, X, y, batch, **told):
    """Each row's mean, log-density and probability of a smaller target; then its quantiles."""
    model.reset()
    parts = []
    for first in range(0, len(y), batch):
        rows = slice(first, first + batch)
        predicted = model.predict_distribution(X[rows])
        figures = [predicted.mean, predicted.log_prob(y[rows]), predicted.cdf(y[rows])]
        parts.append(np.vstack([*figures, predicted.quantile(LEVELS[:, None])]))
        model.partial_fit(X[rows], y[rows], **told)
    return np.hstack(parts)


def told_nll(model, X, y, batch):
    return -np.nanmean(job(model, X, y, batch, delay=batch * (batch > 1))[1])


def rmse(mean, y):
    return np.sqrt(np.nanmean((mean - y) ** 2))


def crps(quantiles, y):
    errors = y - quantiles
    return 2 * np.nanmean(np.maximum(LEVELS[:, None] * errors, (LEVELS[:, None] - 1) * errors))


def baselines(frozen, y, batch):
    """The means of the last value, and of the frozen model with a smoothed error or ratio."""
    last_known = np.arange(len(y)) // batch * batch - 1

    def as_known(series, at_first):
        return np.where(
            last_known < 0, at_first, series.ffill().fillna(at_first)[last_known.clip(0)]
        )

    def smoothed(values, rate):
        return pd.Series(values).ewm(alpha=rate, ignore_na=True).mean()

    errors = [frozen + as_known(smoothed(y - frozen, rate), 0) for rate in RATES]
    ratios = [frozen * as_known(smoothed(y, r) / smoothed(frozen + 0 * y, r), 1) for r in RATES]
    best = (min(means, key=lambda mean: rmse(mean, y)) for means in (errors, ratios))
    return [as_known(pd.Series(y), frozen[0]), *best]


def baseline_crps(mean, y):
    """With the errors' own quantiles, in hindsight: added to the mean, or relative to it."""
    size = np.maximum(mean, 0.1 * np.nanmean(y))
    return min(
        crps(mean + unit * np.nanquantile((y - mean) / unit, LEVELS)[:, None], y)
        for unit in (1, size)
    )


def report(name, model, X, y):
    """Print a row of `COLUMNS` for each size of batch."""
    known = ~np.isnan(y)
    frozen = model.reset().predict_distribution(X)
    frozen_nll = -np.nanmean(frozen.log_prob(y))
    for batch, told in zip(BATCHES, TOLD[name], strict=True):
        mean, log_prob, below, *quantiles = job(model, X, y, batch)
        inside = abs(below - 0.5) <= 0.45
        quarter = 4 * (np.arange(len(y)) % batch) // batch
        covered = inside[known].mean()
        ends = [inside[known & (quarter == q)].mean() if batch > 1 else covered for q in (0, 3)]
        nll = -log_prob[known].mean()
        means = baselines(frozen.mean, y, batch)
        errors = [rmse(each, y) for each in (mean, *means)]
        scores = crps(np.array(quantiles), y), min(baseline_crps(each, y) for each in means)
        strict = "dated" in name and batch in (24, 168)
        targets = {
            "coverage": 0.87 <= covered <= 0.93,
            "NLL": nll < min(frozen_nll, told) + (0 if strict else 0.02),
            "quarters": not strict or 0.85 <= min(ends) <= max(ends) <= 0.95,
            "CRPS": scores[0] < scores[1],
            "RMSE": errors[0] < min(errors[1:]),
        }
        row(
            name,
            str(batch),
            *(f"{share:.1%}" for share in (covered, *ends)),
            *(f"{value:.3f}" for value in (nll, frozen_nll, told)),
            *(f"{value:.4g}" for value in (*scores, *errors)),
            ", ".join(target for target, met in targets.items() if not met),
        )
