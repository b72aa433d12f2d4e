"""The estimator's behaviour. It leaves out scikit-learn, which takes a second to import."""

import inspect
import io
import threading
import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any, Literal, Self
from weakref import WeakKeyDictionary

import numpy as np

from jaxregress._runtime.files import PathLike
from jaxregress.core import adaptive, checks
from jaxregress.predictive.distribution import PredictiveDistribution, caution
from jaxregress.tables import frames
from jaxregress.tables.table import Table
from jaxregress.tabular import storage
from jaxregress.tabular.model import reasons, service, strays
from jaxregress.tabular.model.adaptation import Labelled
from jaxregress.tabular.model.fitted import Model
from jaxregress.tabular.model.service import Unfamiliar
from jaxregress.tabular.storage import Commands, Contents, pickled

# Adapting replaces a model by the next, so threads must take turns. Pickles and copies of an
# estimator must not hold a lock, so the locks are kept here.
_TURNS: "WeakKeyDictionary[Regressor, threading.RLock]" = WeakKeyDictionary()


class ByTarget(tuple[dict[str, Any], ...]):
    """A dict for each target. If there is only one, its keys work here too."""

    __slots__ = ()

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if len(self) > 1:
            raise KeyError(f"there are {len(self)} targets; pick one first, as in [0][{key!r}]")
        return self[0][key]


class Regressor:
    """A `HeteroscedasticRegressor` without scikit-learn's base classes; see there for its use."""

    _not_fitted: type[Exception] = ValueError

    model_: Model
    commands_: Commands
    notes_: dict[Any, Any]

    def __init__(
        self,
        *,
        hidden: Sequence[int] = (64, 64),
        steps: int | None = None,
        beta: float = 0.5,
        likelihood: Literal["gaussian", "student_t"] = "gaussian",
        target_transform: Literal["auto", "log"] | None = "auto",
        cv: Any = None,
        random_state: Any = 0,
        progress: bool | None = None,
        time: str | int | None = "auto",
        bounds: Literal["auto"] | tuple[float | None, float | None] | None = "auto",
        discrete: Literal["auto"] | bool = "auto",
    ) -> None:
        self.hidden = hidden
        self.steps = steps
        self.beta = beta
        self.likelihood = likelihood
        self.target_transform = target_transform
        self.cv = cv
        self.random_state = random_state
        self.progress = progress
        self.time = time
        self.bounds = bounds
        self.discrete = discrete

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, mesh: Any = None
    ) -> Self:
        """Train from scratch.

        Args:
            X: An array or a data frame, (rows, columns). A warning names any column left out.
            y: (rows,) or (rows, targets). Rows whose target is NaN are left out.
            sample_weight: How much each row counts, (rows,). At 0 it is left out.
            groups: A label for each row. Rows of one group are held out together.
            mesh: The JAX devices to spread the nets over; by default all local ones.

        Returns:
            The estimator itself.
        """
        from jaxregress.tabular.fitting.targets import fit_model  # it imports JAX

        self._check_parameters()
        self.model_ = fit_model(X, y, sample_weight, groups, mesh, **self._parameters())
        self.commands_ = Commands()
        self.notes_ = {}
        left_out = [f"{c.name!r} ({c.left_out})" for c in self.model_.schema.columns if c.left_out]
        if left_out and not isinstance(X, Table):  # the commands name them in their report
            warnings.warn(f"these columns are left out: {', '.join(left_out)}", stacklevel=2)
        return self

    def predict_distribution(self, X: Any, horizon: Any = None) -> PredictiveDistribution:
        """Predict each row's whole distribution.

        Args:
            X: Rows with the training columns. A frame's are matched by name.
            horizon: For an adapted model, how many rows after the last one learnt these are: 1 is
                the very next. One number, or one for each row. By default it follows from a
                `delay` that you gave, or else the time column, or else the size of recent updates.

        Returns:
            A `PredictiveDistribution`, with its mean, std, log_prob, cdf, quantile and more.
        """
        model = self._fitted()
        table = frames.read(X, model.schema)
        horizons = None if horizon is None else _horizons(horizon, table.rows)
        return service.predict(model, table, horizons)

    def predict(self, X: Any, return_std: bool = False, horizon: Any = None) -> Any:
        """Predict each row's mean.

        Args:
            X: Rows with the training columns. A frame's are matched by name.
            return_std: Also return the standard deviation.
            horizon: How many rows ahead these are, as in `predict_distribution`.

        Returns:
            The mean, or `(mean, std)`: (rows,) or (rows, targets), as the training `y` was.
        """
        distribution = self.predict_distribution(X, horizon)
        return (distribution.mean, distribution.std) if return_std else distribution.mean

    def predict_interval(
        self, X: Any, coverage: float = 0.9, horizon: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Predict each row's central interval. It warns if too few rows could confirm the coverage.

        Args:
            X: Rows with the training columns. A frame's are matched by name.
            coverage: The probability inside the interval: 0.9 means 90%.
            horizon: How many rows ahead these are, as in `predict_distribution`.

        Returns:
            `(lower, upper)`: each (rows,) or (rows, targets), as the training `y` was.
        """
        return self.predict_distribution(X, horizon).interval(coverage)

    def unfamiliar(self, X: Any) -> Unfamiliar:
        """Find the rows that are unlike the training rows. Their intervals are already wider.

        Args:
            X: Rows with the training columns. A frame's are matched by name.

        Returns:
            `(score, column)`, each (rows,). The score is how many standard deviations a row lies
            outside what training saw; a new level or a first gap counts as 1. From 1 on a row is
            unfamiliar, and `column` names the cause; for other rows it is None.
        """
        model = self._fitted()
        return service.unfamiliar(model, frames.read(X, model.schema))

    def explain(self, X: Any) -> reasons.Explanation:
        """Say what each column adds to each row's mean, and to its standard deviation.

        These are reasons for the model's predictions, and not causes in the world. Columns that
        move together share their credit.

        Args:
            X: Rows with the training columns. A frame's are matched by name.

        Returns:
            An `Explanation`, with `base`, `mean`, `spread`, `importances` and each column's
            `effect`.
        """
        model = self._fitted()
        return reasons.explain(model, frames.read(X, model.schema))

    def caution(self, coverage: float) -> str | None:
        """Check that there were enough held-out rows to calibrate such intervals.

        Args:
            coverage: The probability inside the intervals.

        Returns:
            A sentence that says why not, or None.
        """
        return caution(self._fitted().calibration_rows, coverage)

    def partial_fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, delay: int | None = None
    ) -> Self:
        """Adapt to these rows, in closed form. An unfitted estimator is fitted.

        They are learnt in the order of the time column, if there is one, and else as they come.

        Args:
            X: Rows with the training columns.
            y: Their targets, (rows,) or (rows, targets). A NaN is skipped.
            sample_weight: How much each row counts, (rows,), on the scale of the training weights.
            delay: How many further rows you predict before a target arrives. It is remembered,
                and from then on sets the default horizon to `delay + 1`.

        Returns:
            The estimator itself.
        """
        with self._turn():
            if not hasattr(self, "model_"):
                return self.fit(X, y, sample_weight)
            model = _with_delay(self.model_, delay)
            self.model_ = service.update(model, self._labelled(X, y, sample_weight))
        return self

    def stream(
        self, X: Any, y: Any, sample_weight: Any = None, *, delay: int = 0
    ) -> PredictiveDistribution:
        """Predict each row, and learn its target `delay` rows later.

        The last `delay` targets wait for the next call, so the stream may be cut anywhere.

        Args:
            X: Rows with the training columns, in order.
            y: Their targets, (rows,) or (rows, targets). A NaN is predicted and not learnt.
            sample_weight: How much each row counts, (rows,), on the scale of the training weights.
            delay: How many further rows are predicted before a target arrives. Any but 0 is
                remembered, as by `partial_fit`.

        Returns:
            What was predicted for each row, before its target was known.
        """
        with self._turn():
            checks.count("delay", delay, minimum=0)
            model = _with_delay(self._fitted(), delay or None)
            model, predicted = service.stream(model, self._labelled(X, y, sample_weight), delay)
            self.model_ = model
        return predicted

    def reset(self) -> Self:
        """Undo all adaptation, and forget any `delay`.

        Returns:
            The estimator itself.
        """
        with self._turn():
            self.model_ = service.reset(self._fitted())
            self.commands_ = Commands(self.commands_.time)  # its updates may now be repeated
        return self

    def save(self, path: PathLike) -> None:
        """Write the model, with its adaptation and `notes_`, to one safetensors file.

        Args:
            path: The file to write or replace. A splitter given as `cv` is not kept in it.
        """
        storage.save(path, self._contents()._replace(notes=self.notes_))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a file that `save` wrote, in this release or an earlier one. It holds no code.

        Args:
            path: The file.

        Returns:
            The fitted estimator.
        """
        contents = storage.load(path)
        estimator = cls(**contents.parameters)
        estimator.model_ = contents.model
        estimator.commands_ = contents.commands
        estimator.notes_ = contents.notes
        return estimator

    @property
    def held_out_(self) -> ByTarget:
        """For each target: folds, rows, rmse, nll, and the coverage and width of 90% intervals."""
        return ByTarget(target.held_out._asdict() for target in self._fitted().targets)

    @property
    def support_(self) -> tuple[str, ...]:
        """For each target, the values that it can take, as in "whole numbers from 0"."""
        scales = (
            strays.scale_after(t.ensemble, t.adaptation.strays) for t in self._fitted().targets
        )
        return tuple(scale.support.describe() for scale in scales)

    @property
    def target_names_(self) -> tuple[str, ...]:
        """The targets' names, in the order of the predictions' columns."""
        return tuple(target.meaning.name for target in self._fitted().targets)

    @property
    def rows_seen_(self) -> int:
        """The rows learnt since `fit` or `reset`, by the target that had the most."""
        return self._fitted().rows_seen

    def __getstate__(self) -> dict[str, Any]:
        """What was learnt travels as the file's bytes, so a pickle outlives the classes too."""
        state = vars(self).copy()
        if "model_" in state:
            del state["model_"], state["commands_"]
            state["file"] = storage.to_bytes(self._contents())
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        Regressor.__init__(self)  # for any parameter that is newer than the pickle
        state = pickled.upgrade(state)
        if "file" in state:
            contents = storage.read(io.BytesIO(state.pop("file")), "this pickle's model")
            state |= {"model_": contents.model, "commands_": contents.commands}
        vars(self).update(state)

    def _turn(self) -> "threading.RLock":
        return _TURNS.setdefault(self, threading.RLock())

    def _fitted(self) -> Model:
        if not hasattr(self, "model_"):
            raise self._not_fitted(
                "this HeteroscedasticRegressor is not fitted yet; call fit first"
            )
        return self.model_

    def _parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _PARAMETERS}

    def _contents(self) -> Contents:
        """All that a file holds, but for the user's notes."""
        model = self._fitted()
        parameters = self._parameters() | {
            "hidden": tuple(self.hidden),
            "bounds": _checked_bounds(self.bounds),
        }
        for name in ("cv", "random_state"):
            if not isinstance(parameters[name], str | Integral):
                parameters[name] = None
        return Contents(parameters, model, self.commands_, {})

    def _labelled(self, X: Any, y: Any, sample_weight: Any) -> list[Labelled]:
        """New rows, checked, with each of their targets in turn."""
        frames.check_aligned(X, y=y, sample_weight=sample_weight)
        table = frames.read(X, self.model_.schema)
        targets = frames.read_targets(y, table.rows, self.model_.target_schema)
        weights = frames.read_weights(sample_weight, table.rows)
        if sample_weight is not None:
            weights /= self.model_.mean_weight
        return [Labelled(table, column, weights) for column in targets.columns]

    def _check_parameters(self) -> None:
        if not isinstance(self.hidden, Iterable) or not len(self.hidden):
            raise ValueError(f"hidden must list the widths, as in (64, 64); got {self.hidden!r}")
        for width in self.hidden:
            checks.count("each width in hidden", width)
        if self.steps is not None:
            checks.count("steps", self.steps)
        checks.non_negative("beta", float(self.beta))
        checks.one_of("likelihood", self.likelihood, ("gaussian", "student_t"))
        checks.one_of("target_transform", self.target_transform, ("auto", "log", None))
        checks.one_of("discrete", self.discrete, ("auto", True, False))
        _checked_bounds(self.bounds)


def _checked_bounds(bounds: Any) -> Any:
    """ "auto", None, or a pair in which None stands for no bound."""
    if bounds is None or (isinstance(bounds, str) and bounds == "auto"):
        return bounds
    if np.shape(bounds) == (2,) and all(isinstance(end, Real | None) for end in bounds):
        low, high = (
            none if end is None else float(end)
            for end, none in zip(bounds, (-np.inf, np.inf), strict=True)
        )
        if low < high:
            return tuple(end if np.isfinite(end) else None for end in (low, high))
    raise ValueError(
        f'bounds must be "auto", None, or (low, high) with low below high; got {bounds!r}'
    )


def _with_delay(model: Model, delay: int | None) -> Model:
    if delay is None:
        return model
    checks.count("delay", delay, minimum=0, maximum=adaptive.MAX_DELAY)
    return service.with_delay(model, delay)


def _horizons(horizon: Any, rows: int) -> np.ndarray:
    horizons = np.asarray(horizon, float)
    checks.horizons(horizons, rows)
    return np.full(rows, horizons)


_PARAMETERS = tuple(inspect.signature(Regressor).parameters)


def load(path: PathLike) -> Regressor:
    """Read a model file, to predict with neither JAX nor scikit-learn imported.

    Args:
        path: A file from `HeteroscedasticRegressor.save` or `jaxregress fit`, of any release so
            far. It holds no code, and is never unpickled.

    Returns:
        A model with the estimator's own methods, from `predict` to `partial_fit` and `save`. For
        scikit-learn's as well, such as `score`, use `HeteroscedasticRegressor.load`.
    """
    return Regressor.load(path)
