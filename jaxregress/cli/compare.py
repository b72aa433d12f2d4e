"""`jaxregress compare`: one net under several betas, over many paired seeds."""

from argparse import Namespace
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from jaxregress.cli import output
from jaxregress.core import checks
from jaxregress.models import HeteroscedasticMLP
from jaxregress.training.results import SweepResult
from jaxregress.training.sweeps import sweep

METRICS = {"nll": "NLL", "rmse": "RMSE", "crps": "CRPS", "coverage": "90% coverage"}
FOLDS = 5
MIN_ROWS = 10
CROSS_VALIDATED_ROWS = 2000  # up to here, one split would say more about itself than about beta
_EPOCHS = 3, 80  # the least and the most; between them, a run visits about this many rows:
_ROW_VISITS = 2_400_000
_FAN_ROWS = 2000
_FAN_TRAINING_ROWS = 1500


class _Problem(NamedTuple):
    """Standardised rows, and their folds."""

    x: np.ndarray
    y: np.ndarray
    splits: list[Any]
    scales: Any  # for each fold, the target's units in one of `y`
    counts: dict[str, Any]  # for the report


def run(options: Namespace) -> None:
    output.check_plot(options.plot, options.table)
    checks.count("--seeds", options.seeds, maximum=100_000)
    if (options.table is None) != (options.target is None):
        raise ValueError("give a table and --target together, or neither")
    x, y, splits, scales, counts = _fan() if options.table is None else _table(options)
    enough = int(np.clip(_ROW_VISITS // len(splits[0][0]), *_EPOCHS))
    epochs = enough if options.epochs is None else options.epochs
    grid = {"seeds": range(options.seeds), "betas": options.betas, "epochs": epochs}
    if len(splits) == 1:
        training, validation = splits[0]
        data = {"x": x[training], "y": y[training], "validation": (x[validation], y[validation])}
    else:
        data = {"x": x, "y": y, "splits": splits}
        scales = np.reshape(scales, (-1, 1, 1, 1))
    runs = sweep(HeteroscedasticMLP(), **data, **grid)
    scores = {name: runs.metrics[name].astype(float) for name in METRICS}
    scores |= {name: scales * scores[name] for name in ("rmse", "crps")}
    runs = replace(runs, metrics=scores | {"nll": scores["nll"] + np.log(scales)})
    report = counts | {"folds": len(splits), "seeds": options.seeds, "epochs": epochs}
    report |= _figures(runs)
    (output.print_json if options.json else _print)(report)
    if options.plot:
        from jaxregress import plots

        with output.figure(options.plot, 9, 3.6) as figure:
            for ax, metric in zip(figure.subplots(1, 2), ("nll", "rmse"), strict=True):
                plots.paired_differences(runs, metric, ax=ax)


def _fan() -> _Problem:
    """y = 2x, with noise that grows away from x = 0."""
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (_FAN_ROWS, 1))
    y = 2 * x + (0.15 + 0.45 * abs(x)) * rng.normal(size=x.shape)
    counts = {"rows": len(x), "left_out": {}, "left_out_at": {}}
    return _Problem(x, y, [np.split(np.arange(len(x)), [_FAN_TRAINING_ROWS])], [1.0], counts)


def _table(options: Namespace) -> _Problem:
    """A copy of the table for each fold, encoded and scaled by that fold's training rows alone."""
    from jaxregress.cli.datasets import for_training
    from jaxregress.tabular.fitting.inputs import fit_encoder
    from jaxregress.tabular.fitting.scales import linear_scale

    data = for_training(options, [options.target])
    y = data.targets.columns[0]
    if len(y) < MIN_ROWS:
        raise ValueError(
            f"{options.table} has {len(y)} rows with a target; compare needs {MIN_ROWS}"
        )
    labels = np.random.default_rng(0).permutation(len(y))
    inputs = []
    targets = []
    splits = []
    scales = []
    for fold in range(FOLDS if len(y) <= CROSS_VALIDATED_ROWS else 1):
        kept = labels % FOLDS != fold
        encoder, x = fit_encoder(data.features.take(kept), y[kept], labels[kept] % FOLDS)
        target = linear_scale(y[kept])
        inputs += [x, encoder.encode(data.features.take(~kept))]
        targets += [target.standardise(y[kept]), target.standardise(y[~kept])]
        splits.append(np.split(fold * len(y) + np.arange(len(y)), [kept.sum()]))
        scales.append(target.scale)
    width = max(x.shape[1] for x in inputs)
    x = np.concatenate([np.pad(x, ((0, 0), (0, width - x.shape[1]))) for x in inputs])
    return _Problem(x, np.concatenate(targets), splits, scales, output.row_counts(data))


def _figures(runs: SweepResult) -> dict[str, Any]:
    results: list[dict[str, Any]] = [
        {"beta": beta, "diverged": int(runs.diverged[..., i, :, :].sum())}
        for i, beta in enumerate(runs.betas)
    ]
    for name in METRICS:
        level = runs.summary(name)
        change = runs.paired(name)
        for i, result in enumerate(results):
            result[name] = {
                "mean": level.mean[i, 0],
                "standard_error": level.standard_error[i, 0],
                "difference": change.mean[i, 0],
                "difference_interval": [change.lower[i, 0], change.upper[i, 0]],
            }
    return {"results": results, "replicates": level.meaning}


def _print(report: dict[str, Any]) -> None:
    def level(figures: dict[str, Any]) -> str:
        error = figures["standard_error"]
        return f"{figures['mean']:.4g}" + (f" +/- {error:.2g}" if np.isfinite(error) else "")

    def change(figures: dict[str, Any]) -> str:
        lower, upper = figures["difference_interval"]
        interval = f" ({lower:+.2g}, {upper:+.2g})" if np.isfinite(lower) else ""
        return f"{figures['difference']:+.2g}{interval}"

    results = report["results"]
    output.print_rows_used(report)
    print("Folds: {folds}. Seeds: {seeds}. Epochs: {epochs}.".format(**report))
    for title, cell, shown in (
        ("Mean and standard error (beta 0 is the Gaussian NLL)", level, results),
        (f"Paired difference from beta {results[0]['beta']:g} (95% interval)", change, results[1:]),
    ):
        if shown:
            print(f"\n{title}")
            rows = [[f"{r['beta']:g}", *(cell(r[name]) for name in METRICS)] for r in shown]
            output.print_table(["beta", *METRICS.values()], rows)
    print(f"\n{report['replicates']}")
    if diverged := sum(result["diverged"] for result in results):
        print(f"{diverged} runs diverged and are left out.")
