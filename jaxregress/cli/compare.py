"""`jaxregress compare`: one net under several betas, over many paired seeds."""

from argparse import Namespace
from dataclasses import replace
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np

from jaxregress.cli import output
from jaxregress.core import checks
from jaxregress.models import HeteroscedasticMLP
from jaxregress.training.optimizers import DEFAULT_LEARNING_RATE
from jaxregress.training.results import SweepResult
from jaxregress.training.sweeps import sweep

METRICS = {"nll": "NLL", "rmse": "RMSE", "crps": "CRPS", "coverage": "90% coverage"}
FOLDS = 5
MIN_ROWS = 10
CROSS_VALIDATED_ROWS = 2000  # up to here, one split would say more about itself than about beta
_EPOCHS = 3, 80  # the least and the most; between them, a run visits about this many rows:
_ROW_VISITS = 2_400_000
_SINE_ROWS = 1024
_SINE_WAVES = 4
_SINE_EPOCHS = 1000
_SINE_RATE = 3e-3
_FAN_ROWS = 2000
_FAN_TRAINING_ROWS = 1500


class _Problem(NamedTuple):
    """Standardised rows, and their folds."""

    x: np.ndarray
    y: np.ndarray
    splits: list[Any]
    scales: Any  # for each fold, the target's units in one of `y`
    counts: dict[str, Any]  # for the report
    model: HeteroscedasticMLP = HeteroscedasticMLP()
    epochs: int | None = None  # by default, as the rows allow
    learning_rate: float = DEFAULT_LEARNING_RATE


def run(options: Namespace) -> None:
    output.check_plot(options.plot, options.table)
    checks.count("--seeds", options.seeds, maximum=100_000)
    if (options.table is None) != (options.target is None):
        raise ValueError("give a table and --target together, or neither")
    if options.table is not None and options.problem is not None:
        raise ValueError("--problem makes up its own rows, so give it no table")
    problem = _table(options) if options.table else _sine() if options.problem == "sine" else _fan()
    x, y, splits, scales, counts, model, usual_epochs, learning_rate = problem
    enough = usual_epochs or int(np.clip(_ROW_VISITS // len(splits[0][0]), *_EPOCHS))
    epochs = enough if options.epochs is None else options.epochs
    grid = {"seeds": range(options.seeds), "betas": options.betas, "epochs": epochs}
    if len(splits) == 1:
        training, validation = splits[0]
        data = {"x": x[training], "y": y[training], "validation": (x[validation], y[validation])}
    else:
        data = {"x": x, "y": y, "splits": splits}
        scales = np.reshape(scales, (-1, 1, 1, 1))
    runs = sweep(model, learning_rates=[learning_rate], **data, **grid)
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


def _sine() -> _Problem:
    """Waves with little noise, after Seitzer et al. The plain NLL calls some of them noise."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, _SINE_WAVES, (_SINE_ROWS, 1))
    y = 0.4 * np.sin(2 * np.pi * x) + 0.01 * rng.normal(size=x.shape)
    counts = {"rows": len(x), "left_out": {}, "left_out_at": {}}
    splits = [np.split(np.arange(len(x)), [len(x) // 2])]
    model = HeteroscedasticMLP((32, 32), activation=nn.tanh)
    return _Problem(x, y, splits, [1.0], counts, model, _SINE_EPOCHS, _SINE_RATE)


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
    return {"results": results, "replicates": level.meaning, "verdict": _verdict(runs)}


def _verdict(runs: SweepResult) -> str:
    """One sentence on the best of the other betas against the first, by NLL and by RMSE."""
    first, *others = runs.betas
    if not others:
        return "There is only one beta, so there is nothing to compare."
    change = runs.paired("nll")
    best = 1 + int(np.nan_to_num(change.mean[1:, 0], nan=np.inf).argmin())
    if not np.isfinite(change.lower[best, 0]):
        return "Too few runs finished for a verdict; it needs at least 2 seeds that do not diverge."
    found: dict[str, list[str]] = {"better": [], "worse": []}
    for name in ("nll", "rmse"):
        change = runs.paired(name)
        if change.upper[best, 0] < 0 or change.lower[best, 0] > 0:
            amount = f"{METRICS[name]} by {abs(change.mean[best, 0]):.2g}"
            found["better" if change.upper[best, 0] < 0 else "worse"].append(amount)
    findings = [
        f"{word} in {' and in '.join(amounts)}" for word, amounts in found.items() if amounts
    ]
    rival = f"beta {runs.betas[best]:g}" + (", the best of the others," if len(others) > 1 else "")
    outcome = ", but ".join(findings) or "no better or worse, as far as these runs can tell"
    return f"Against beta {first:g}, {rival} is {outcome}."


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
    print(f"\n{report['verdict']}")
