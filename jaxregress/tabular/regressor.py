"""The estimator's behaviour. It leaves out scikit-learn, which takes a second to import."""

import inspect
import warnings
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any, Literal, Self

import jax
import numpy as np
from jax.sharding import Mesh
from threadpoolctl import threadpool_limits

from jaxregress.core import adaptive, checks
from jaxregress.files import PathLike
from jaxregress.progress import progress_bar
from jaxregress.tabular import adaptation, folds, model_file
from jaxregress.tabular.distribution import PredictiveDistribution
from jaxregress.tabular.ensemble import Ensemble
from jaxregress.tabular.table import Schema, read, read_targets, read_weights

MIN_ROWS = 3
_FITTED = (
    "schema_",
    "target_names_",
    "flat_",
    "mean_weight_",
    "ensembles_",
    "adaptations_",
    "held_out_",
    "notes_",
)


class Regressor:
    """Documented as `HeteroscedasticRegressor`, which adds what scikit-learn asks for."""

    _not_fitted: type[Exception] = ValueError

    schema_: Schema
    target_names_: tuple[str, ...]
    flat_: bool
    mean_weight_: float
    ensembles_: tuple[Ensemble, ...]
    adaptations_: tuple[adaptation.Adaptation, ...]
    held_out_: tuple[dict[str, Any], ...]
    notes_: dict[str, Any]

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
    ) -> None:
        self.hidden = hidden
        self.steps = steps
        self.beta = beta
        self.likelihood = likelihood
        self.target_transform = target_transform
        self.cv = cv
        self.random_state = random_state
        self.progress = progress

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        mesh: Mesh | None = None,
    ) -> Self:
        """Train from scratch.

        Args:
            sample_weight: How much each row counts; at 0 it is left out.
            groups: Rows of one group are held out together.
            mesh: The devices to spread the nets over; by default all local ones.
        """
        from jaxregress.tabular import fitting  # slow to import, and prediction never needs it

        self._check_parameters()
        table = read(X)
        targets, flat = read_targets(y, table.rows)
        weights = read_weights(sample_weight, table.rows)
        if groups is not None and np.shape(groups := np.asarray(groups)) != (table.rows,):
            raise ValueError(f"groups must have shape ({table.rows},), got {groups.shape}")
        usable = [~np.isnan(column) & (weights > 0) for column in targets.columns]
        for name, kept in zip(targets.names, usable, strict=True):
            if kept.sum() < MIN_ROWS:
                raise ValueError(
                    f"{name} has {kept.sum()} sample(s) that are not NaN and whose weight is not "
                    f"zero; fitting needs at least {MIN_ROWS}"
                )
        plan = folds.planner(self.cv, X, y, groups)
        source = self.random_state
        source = (
            source if isinstance(source, np.random.RandomState) else np.random.RandomState(source)
        )
        seed = source.randint(2**31)

        fitted = []
        stages = fitting.MOST_STAGES * len(usable)
        with (
            jax.enable_x64(False),
            threadpool_limits(1, "blas"),  # its idle threads would spin on the nets' cores
            progress_bar("Training", stages, self.progress) as advance,
        ):
            options = fitting.Options(
                hidden=tuple(map(int, self.hidden)),
                steps=self.steps,
                beta=float(self.beta),
                student_t=self.likelihood == "student_t",
                transform=self.target_transform,
                mesh=mesh,
                advance=advance,
            )
            for column, kept in zip(targets.columns, usable, strict=True):
                rng, rows = np.random.default_rng(seed), slice(None) if kept.all() else kept
                data = table.take(rows), column[rows], weights[rows]
                fitted.append(fitting.fit_ensemble(*data, plan(kept, rng), options, rng))
        self.schema_ = Schema(table.names, table.kinds, table.named)
        self.target_names_, self.flat_, self.notes_ = targets.names, flat, {}
        self.mean_weight_ = float(weights[weights > 0].mean())
        self.ensembles_, self.held_out_ = zip(*fitted, strict=True)
        return self.reset()

    def predict_distribution(self, X: Any) -> PredictiveDistribution:
        """Each row's distribution: its mean, std, log_prob, cdf, quantile, sample and more."""
        table = read(X, self._fitted_schema())
        pairs = zip(self.ensembles_, self.adaptations_, strict=True)
        return PredictiveDistribution(
            tuple(adaptation.predict(*p, table) for p in pairs), self.flat_
        )

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean, or (mean, std)."""
        distribution = self.predict_distribution(X)
        return (distribution.mean, distribution.std) if return_std else distribution.mean

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The central interval (lower, upper). It warns if too few rows could confirm it."""
        if caution := self.caution(coverage):
            warnings.warn(caution, stacklevel=2)
        return self.predict_distribution(X).interval(coverage)

    def caution(self, coverage: float) -> str | None:
        """Why intervals of this coverage are not calibrated, if they are not."""
        checks.probability("coverage", coverage)
        rows = self.rows_seen_ + min(scores["rows"] for scores in self.held_out_)
        if (1 - coverage) * (rows + 1) > 0.999:
            return None
        return (
            f"{rows} held-out rows cannot confirm {100 * coverage:g}% coverage; these intervals "
            "rest on an assumed heavy tail"
        )

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, *, delay: int = 0) -> Self:
        """Adapt to these rows, in order and in closed form. An unfitted estimator is fitted.

        If you predict `delay` further rows before a target arrives, say so: the intervals are then
        calibrated for predictions that far ahead.
        """
        if not hasattr(self, "schema_"):
            return self.fit(X, y, sample_weight)
        self._learn(X, y, sample_weight, delay, backtest=False)
        return self

    def stream(
        self, X: Any, y: Any, sample_weight: Any = None, *, delay: int = 0
    ) -> PredictiveDistribution:
        """Predict each row, and learn its target `delay` rows later; return the predictions.

        The last `delay` targets wait for the next call, so the stream may be cut anywhere.
        """
        return PredictiveDistribution(self._learn(X, y, sample_weight, delay, True), self.flat_)

    def reset(self) -> Self:
        """Undo all adaptation."""
        self._fitted_schema()
        self.adaptations_ = tuple(map(adaptation.start, self.ensembles_))
        return self

    def save(self, path: PathLike) -> None:
        """Write the model, with its adaptation, to one safetensors file. A splitter is not kept."""
        self._fitted_schema()
        parameters = {name: getattr(self, name) for name in inspect.signature(Regressor).parameters}
        parameters["hidden"] = tuple(self.hidden)
        for name in ("cv", "random_state"):
            if not isinstance(parameters[name], str | Integral):
                parameters[name] = None
        model_file.save(path, {"parameters": parameters} | {n: getattr(self, n) for n in _FITTED})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a file that `save` wrote. It holds no code."""
        contents = model_file.load(path)
        model = cls(**contents["parameters"])
        for name in _FITTED:
            setattr(model, name, contents[name])
        return model

    @property
    def rows_seen_(self) -> int:
        """The rows learnt since `fit` or `reset`, by the target that had the most."""
        self._fitted_schema()
        return max(int(state.head.rows) for state in self.adaptations_)

    def _learn(self, X: Any, y: Any, sample_weight: Any, delay: int, backtest: bool) -> Any:
        checks.count("delay", delay, minimum=0, maximum=adaptive.MAX_DELAY)
        table = read(X, self._fitted_schema())
        targets, _ = read_targets(y, table.rows, self.target_names_)
        weights = read_weights(sample_weight, table.rows)
        if sample_weight is not None:
            weights /= self.mean_weight_
        results = [
            adaptation.learn(ensemble, state, table, column, weights, delay, backtest)
            for ensemble, state, column in zip(
                self.ensembles_, self.adaptations_, targets.columns, strict=True
            )
        ]
        self.adaptations_, marginals = zip(*results, strict=True)
        return marginals

    def _fitted_schema(self) -> Schema:
        if not hasattr(self, "schema_"):
            raise self._not_fitted(
                "this HeteroscedasticRegressor is not fitted yet; call fit first"
            )
        return self.schema_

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
