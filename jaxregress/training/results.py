"""What a sweep returns: its runs, their statistics, and what can be made of them."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from jaxregress._runtime.files import PathLike
from jaxregress.training import ensembles, evaluation, folders, grids, stored
from jaxregress.training.adapters import Variables
from jaxregress.training.ensembles import Ensemble, Group
from jaxregress.training.estimates import Estimate, estimate
from jaxregress.training.grids import Axis
from jaxregress.training.layouts import HeldOut, Layout, Models, stack
from jaxregress.training.runs import Run, attach


@dataclass(frozen=True, repr=False)
class SweepResult:
    """Every run of a sweep.

    Arrays start with the axes ([folds,] the grid's axes, betas, learning_rates, seeds).

    Attributes:
        runs: All the runs, as one `Run` of stacked arrays.
        metrics: On the validation rows: "loss" and "rmse" and, under the loss's own distribution if
            it is one of ours, "nll", "crps" and "coverage" (of 90%).
        betas: The values along that axis; `(None,)` if the loss takes none.
        learning_rates: The values along that axis; `(None,)` for an optimiser that was built
            already.
        seeds: The values along that axis.
        validation_ratio: With folds, the validation rows for each training row.
    """

    runs: Run
    metrics: dict[str, np.ndarray]
    betas: tuple[Any, ...]
    learning_rates: tuple[Any, ...]
    seeds: tuple[int, ...]
    validation_ratio: float | None
    _axes: tuple[Axis, ...] = ()  # the grid's, the betas and the learning rates
    _held_out: HeldOut | None = None
    _models: Models | None = field(default=None, compare=False)

    @classmethod
    def _of(cls, layout: Layout, outcomes: list[Any], models: Models | None) -> Self:
        """Gather each `(run, metrics)`, in the layout's order; None for one that is missing."""
        *_, betas, rates = layout.axes
        ratio = layout.held_out and layout.held_out.validation_ratio
        runs, metrics = stack(outcomes, layout.shape)
        return cls(
            runs,
            metrics,
            betas.values,
            rates.values,
            layout.seeds,
            ratio,
            layout.axes,
            layout.held_out,
            models,
        )

    @property
    def grid(self) -> dict[str, tuple[Any, ...]]:
        """The values along each of the grid's axes, by its name."""
        return {each.name: each.values for each in self.axes[:-2]}

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The axes of the settings: the grid's, the betas and the learning rates."""
        return self._axes or (
            grids.axis("beta", self.betas),
            grids.axis("learning_rate", self.learning_rates),
        )

    @property
    def variables(self) -> Variables:
        """Every run's trained variables, stacked; if their shapes differ, an array of objects."""
        return self.runs.variables

    @property
    def history(self) -> dict[str, np.ndarray]:
        """Every run's history, with the epochs as the last axis."""
        return jax.tree.map(np.asarray, self.runs.history)

    @property
    def diverged(self) -> np.ndarray:
        """Which runs diverged. They stay out of the statistics."""
        return np.asarray(self.runs.diverged)

    def run(self, *index: int) -> Run:
        """Pick one run.

        Args:
            *index: Its position on each axis.

        Returns:
            The `Run` that `train` would have returned.
        """
        if len(index) != self.diverged.ndim:
            raise IndexError(f"give a position on each axis of {self.diverged.shape}, got {index}")
        run = jax.tree.map(lambda leaf: leaf[index], self.runs)
        setting = index[-1 - len(self.axes) : -1]
        return attach(
            run, self._models.attached(self.axes, setting) if self._models and run.epochs else None
        )

    def summary(self, metric: str | None = None, *, confidence: float = 0.95) -> Estimate:
        """The mean of a metric for each setting, without the diverged runs.

        Args:
            metric: One of the names in `metrics`; by default "nll", or "loss" if there is none.
            confidence: Of the intervals.

        Returns:
            An `Estimate`, with the settings' axes.
        """
        metric = self._metric(metric)
        return self._estimate(metric, self._values(metric), confidence)

    def paired(
        self, metric: str | None = None, *, confidence: float = 0.95, **baseline: Any
    ) -> Estimate:
        """Each setting minus a baseline, paired by seed and fold.

        Args:
            metric: One of the names in `metrics`; by default "nll", or "loss" if there is none.
            confidence: Of the intervals.
            **baseline: The value to compare with on any axes, such as `beta=0` or `weight_decay=0`.
                The other axes are held equal. By default the first beta or, if there is only one,
                the first value on the first axis that has several.

        Returns:
            An `Estimate` of the differences, with the settings' axes.
        """
        return self._estimate(*self.differences(metric, **baseline), confidence)

    def differences(
        self, metric: str | None = None, **baseline: Any
    ) -> tuple[str, np.ma.MaskedArray]:
        """Each run minus its pair in a baseline: what `paired` averages.

        Args:
            metric: As for `paired`.
            **baseline: As for `paired`.

        Returns:
            What the differences are, in words; and their array, masked where either run diverged.
        """
        metric = self._metric(metric)
        positions = self._positions(baseline) or self._usual_baseline()
        values = others = self._values(metric)
        for number, position in positions.items():
            others = others.take([position], axis=number - len(self.axes) - 1)
        named = ", ".join(
            f"{self.axes[n].name} {self.axes[n].labels[p]}" for n, p in positions.items()
        )
        return f"{metric}, minus that at {named}", values - others

    def best(self, metric: str | None = None) -> dict[str, Any]:
        """Find the setting with the best mean, among those whose runs diverged least often.

        Args:
            metric: The lowest wins, or for "coverage" the nearest to 90%. By default "nll", or
                "loss" if there is none.

        Returns:
            Its value on each axis, by name: keywords for `paired` or `ensemble`.
        """
        index = self._best(self._metric(metric), {})
        pairs = zip(self.axes, index, strict=True)
        return {
            axis.name: axis.labels[at] if axis.values[at] == grids.CODE else axis.values[at]
            for axis, at in pairs
            if axis.values != (None,)
        }

    def to_frame(self, backend: str = "pandas") -> Any:
        """Tabulate the runs.

        Args:
            backend: "pandas", "polars" or "pyarrow".

        Returns:
            A frame with a row for each run: its fold, setting and seed; its metrics; and its
            "epochs_run", "best_epoch" and whether it "diverged".
        """
        import narwhals as nw

        folds = [grids.axis("fold", range(len(self.diverged)))] * (
            self.validation_ratio is not None
        )
        axes = *folds, *self.axes, grids.axis("seed", self.seeds)
        epochs = np.ravel(self.runs.epochs)
        positions = np.indices(self.diverged.shape).reshape(len(axes), -1)[:, epochs > 0]
        columns: dict[str, Any] = {}
        for axis, along in zip(axes, positions, strict=True):
            if axis.labels != (None,):
                name = "loss function" if axis.name == "loss" else axis.name  # a metric is "loss"
                columns[name] = list(map(axis.column().__getitem__, along))
        figures: dict[str, Any] = self.metrics | {
            "epochs_run": epochs,
            "best_epoch": self.runs.best_epoch,
            "diverged": self.diverged,
        }
        columns |= {name: np.ravel(values)[epochs > 0] for name, values in figures.items()}
        return nw.from_dict(columns, backend=backend).to_native()  # type: ignore[arg-type]

    def ensemble(self, **setting: Any) -> Ensemble:
        """Join one setting's seeds, and calibrate their average on the validation rows.

        With folds it has every fold's runs, and is calibrated on all their validation rows.

        Args:
            **setting: The value on any axes, such as `beta=0.5`. On the others the best is taken.

        Returns:
            An `Ensemble`, whose `predict_distribution(x)` gives a `PredictiveDistribution`.
        """
        index = self._best(self._metric(None), self._positions(setting))
        if self._held_out is None:
            raise ValueError("this sweep is from 0.1, and has not kept its validation rows")
        groups = []
        for fold, rows in self._held_out.by_fold():
            runs = (self.run(*fold, *index, seed) for seed in range(len(self.seeds)))
            groups.append(Group([run for run in runs if run.epochs and not run.diverged], rows))
        return ensembles.assemble(groups, flat=self._held_out.flat)

    def save(self, path: PathLike) -> None:
        """Write the figures, the variables and the validation rows to one safetensors file.

        Args:
            path: The file to write or replace. It holds no code.
        """
        runs = [
            [
                self.run(*index)._asdict(),
                {name: values[index] for name, values in self.metrics.items()},
            ]
            for index in np.ndindex(self.diverged.shape)
        ]
        layout = Layout(self.axes, self.seeds, self._held_out)
        stored.save(
            path,
            "sweep",
            {
                "layout": layout.write(),
                "ratio": self.validation_ratio,
                "shape": self.diverged.shape,
                "runs": stored.write_tree(runs),
            },
        )

    @classmethod
    def load(cls, path: PathLike, model: Any = None, *, grid: Any = None) -> Self:
        """Read a file that `save` wrote, or a sweep's folder. Nothing is trained.

        Args:
            path: The file or the folder. Runs that a folder lacks have `epochs` 0, and are left out
                of the statistics.
            model: What `sweep` was given. It is needed only to predict.
            grid: To predict, also any axes of the model that held functions or objects, as `sweep`
                was given them. A file keeps only their names.

        Returns:
            The sweep. Without a model, its variables are in plain dicts, lists and tuples.
        """
        if Path(path).is_dir():
            layout, outcomes = folders.read(path)
            result = cls._of(layout, outcomes, None)
        else:
            record = stored.load(path, "sweep")
            layout = Layout.read(record["layout"])
            outcomes = [
                (Run(**run), metrics) if run["epochs"] else None
                for run, metrics in stored.read_tree(record["runs"])
            ]
            runs, metrics = stack(outcomes, tuple(record["shape"]))
            *_, betas, rates = layout.axes
            result = cls(
                runs,
                metrics,
                betas.values,
                rates.values,
                layout.seeds,
                record["ratio"],
                layout.axes,
                layout.held_out,
            )
        axes = tuple(axis.restored((grid or {}).get(axis.name)) for axis in result.axes)
        known = model is not None or "model" in (grid or {})
        return replace(result, _axes=axes, _models=Models(model) if known else None)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the model and any other code, as a file does."""
        axes = tuple(axis.without_code() for axis in self.axes)
        return vars(self) | {
            "_models": None,
            "_axes": axes,
            "betas": axes[-2].values,
            "learning_rates": axes[-1].values,
        }

    def __repr__(self) -> str:
        axes = "".join(
            f"{axis.name}={axis.labels}, " for axis in self.axes if axis.labels != (None,)
        )
        return f"SweepResult(shape={self.diverged.shape}, {axes}diverged={self.diverged.sum()})"

    def _metric(self, metric: str | None) -> str:
        if not self.metrics:
            raise ValueError("this sweep has no metrics: give it validation=(x, y) or splits")
        if metric is None:
            return "nll" if "nll" in self.metrics else "loss"
        if metric not in self.metrics:
            why = "; the loss is not one whose distribution is known" * ("nll" not in self.metrics)
            raise ValueError(f"metric must be one of {sorted(self.metrics)}, got {metric!r}{why}")
        return metric

    def _values(self, metric: str) -> np.ma.MaskedArray:
        return np.ma.array(
            self.metrics[metric], dtype=float, mask=self.diverged | (self.runs.epochs == 0)
        )

    def _estimate(self, title: str, values: np.ma.MaskedArray, confidence: float) -> Estimate:
        found = estimate(values, self.validation_ratio, confidence)
        labels = tuple((axis.name, axis.labels) for axis in self.axes)
        return found._replace(title=f"{title}, with {100 * confidence:g}% intervals", labels=labels)

    def _positions(self, setting: dict[str, Any]) -> dict[int, int]:
        """For each axis that is named, its number and the value's position."""
        names = [axis.name for axis in self.axes]
        if unknown := [name for name in setting if name not in names]:
            raise ValueError(
                f"the sweep has no axis {unknown[0]!r}; it has {list(dict.fromkeys(names))}"
            )
        numbers = {names.index(name): value for name, value in setting.items()}
        given = {
            n: value
            for n, value in numbers.items()
            if value is not None or None in self.axes[n].labels
        }
        return {number: self.axes[number].position(value) for number, value in given.items()}

    def _usual_baseline(self) -> dict[int, int]:
        betas = len(self.axes) - 2
        return {next((n for n in (betas, *range(betas)) if len(self.axes[n].values) > 1), betas): 0}

    def _best(self, metric: str, positions: dict[int, int]) -> tuple[int, ...]:
        mean = self.summary(metric).mean
        mean = abs(mean - evaluation.COVERAGE) if metric == "coverage" else mean
        failures = self.diverged.reshape(-1, *mean.shape, len(self.seeds)).sum(axis=(0, -1))
        allowed = [
            index
            for index in np.ndindex(mean.shape)
            if np.isfinite(mean[index]) and all(index[n] == at for n, at in positions.items())
        ]
        if not allowed:
            raise ValueError(f"no such setting has a finite {metric}: every run diverged")
        return min(allowed, key=lambda index: (failures[index], mean[index]))
