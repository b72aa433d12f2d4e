"""The adaptive head of `jaxregress.core.adaptive`, as a torch module."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from jaxregress.core import EagerNamespace, adaptive, checks, sizes, xp_numpy
from jaxregress.core.adaptive import Observations, Questions, State, stored
from jaxregress.core.head import Prediction
from jaxregress.core.migration import Migrations, Record
from torch_compat import _xp
from torch_compat._xp import as_tensor
from torch_compat.prediction import PredictiveBatch
from torch_compat.test_time._base import (
    NARROW,
    Float64Head,
    check_shapes,
    refuse_non_finite,
    without_gaps,
)

__all__ = ["AdaptiveBayesianHead"]


def _from_format_1(saved: Record) -> Record:
    arrays = {name.removeprefix("_"): tensor.cpu().numpy() for name, tensor in saved.items()}
    return {
        f"_{name}": torch.from_numpy(np.array(array))
        for name, array in stored.from_format_1(arrays).items()
    }


MIGRATIONS: Migrations = {1: _from_format_1}


class AdaptiveBayesianHead(Float64Head):
    """A linear head that chooses its forgetting and its noise from its own errors.

    It learns row by row, so what it learns does not depend on how the rows are cut into calls.

    Args:
        in_features: The number of features in a row.
        out_features: The number of targets in a row.
        delay: A target arrives only after this many further rows have been predicted, at most
            10,000. Predictions then look `delay + 1` rows ahead, whatever the updates' size.

    Example:
        >>> features, head = torch.randn(50, 3), AdaptiveBayesianHead(3)
        >>> head.stream(features, 2 * features[:, 0]).mean.shape, head.rows_seen
        (torch.Size([50, 1]), 50)
    """

    _state: list[State]  # for each output
    _migrations = MIGRATIONS

    def __init__(
        self, in_features: int, out_features: int = 1, *, delay: int | None = None
    ) -> None:
        super().__init__(in_features, out_features)
        checks.count("delay", delay or 0, minimum=0, maximum=adaptive.MAX_DELAY)
        self.delay = delay
        self.reset_posterior()

    @property
    def rows_seen(self) -> int:
        """The rows learnt, by the output that had the most."""
        return max(int(state.rows) for state in self._state)

    @property
    def recent_coverage(self) -> float:
        """The share of about the last 100 targets that fell in their 90% interval."""
        return sum(float(state.coverage) for state in self._state) / self.out_features

    @property
    def is_fitted(self) -> bool:
        """Whether any row has been learnt."""
        return self.rows_seen > 0

    def reset_posterior(self) -> None:
        """Forget all rows."""
        empty = stored.write(adaptive.init(self.in_features, self.delay))
        arrays = {name: self._native(torch.from_numpy(array)) for name, array in empty.items()}
        self._state = [stored.read(arrays)] * self.out_features

    def fit(self, features: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget all earlier rows, and learn these in order.

        Args:
            features: (rows, in_features).
            y: (rows, out_features), or (rows,) for one output. A row may lack some outputs, as NaN.
            sample_weight: Relative precisions, (rows,); by default their mean so far.

        Returns:
            The head itself.
        """
        rows = self._rows(features, y, sample_weight, missing_ok=False)
        self.reset_posterior()
        self._update(*rows)
        return self

    def partial_fit(self, features: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn these rows in order, after any that `stream` left waiting.

        Args:
            features: (rows, in_features).
            y: (rows, out_features), or (rows,) for one output. A row may lack some outputs, as NaN.
            sample_weight: Relative precisions, (rows,); by default their mean so far.

        Returns:
            The head itself.
        """
        self._update(*self._rows(features, y, sample_weight, missing_ok=False))
        return self

    def stream(self, features: Any, y: Any, sample_weight: Any = None) -> PredictiveBatch:
        """Predict each row, and learn its target `delay` rows later.

        The last `delay` targets wait for the next call, so a stream may be cut anywhere. A row
        whose target is NaN is predicted and not learnt.

        Args:
            features: (rows, in_features).
            y: (rows, out_features), or (rows,) for one output.
            sample_weight: Relative precisions, (rows,); by default their mean so far.

        Returns:
            A `PredictiveBatch` of what was predicted for each row, (rows, out_features).
        """
        x, targets, weights = self._rows(features, y, sample_weight, missing_ok=True)
        if not len(x):
            return self.predictive_batch(x)
        outputs = self._each_output(x, targets, weights)
        results = [adaptive.stream(self._xp, state, rows, len(x)) for state, rows in outputs]
        self._state = [state for state, _, _ in results]
        moments = [self._xp.stack([*prediction]) for _, prediction, _ in results]
        return self._batch(self._by_output(moments), include_noise=True)

    def predict(
        self,
        features: Any,
        *,
        return_std: bool = False,
        include_noise: bool = True,
        sample_weight: Any = None,
        horizon: Any = None,
    ) -> dict[str, Tensor]:
        """Predict rows. Near ones are sharp, and far ones rest on what lasts.

        Args:
            features: (rows, in_features).
            return_std: Also return "variance" and "std".
            include_noise: Count the noise in the variance, and not only the doubt about the
                weights.
            sample_weight: Relative precisions, (rows,); by default their mean so far.
            horizon: How many rows after the last one learnt these are: 1 is the very next. One
                number, or (rows,). By default it follows from the head's `delay`, or else it is
                the usual size of the recent updates.

        Returns:
            A dict with "mean" and, if asked, "variance" and "std": each (rows, out_features).
        """
        mean, _, epistemic, noise = self._predict(features, sample_weight, horizon)
        variance = epistemic + noise * include_noise
        parts = {"variance": variance, "std": variance.sqrt()} if return_std else {}
        return {name: self._out(value) for name, value in ({"mean": mean} | parts).items()}

    def predictive_batch(
        self,
        features: Any,
        *,
        include_noise: bool = True,
        sample_weight: Any = None,
        horizon: Any = None,
    ) -> PredictiveBatch:
        """Predict rows, with the parts of the variance.

        Args:
            features: (rows, in_features).
            include_noise: Count the noise in the variance, and not only the doubt about the
                weights.
            sample_weight: Relative precisions, (rows,); by default their mean so far.
            horizon: How many rows ahead these are, as in `predict`.

        Returns:
            A `PredictiveBatch` of tensors (rows, out_features). Its `extra` has
            "epistemic_variance" and "aleatoric_variance".
        """
        return self._batch(self._predict(features, sample_weight, horizon), include_noise)

    def extra_repr(self) -> str:
        return f"in_features={self.in_features}, out_features={self.out_features}"

    def _batch(self, prediction: Prediction, include_noise: bool) -> PredictiveBatch:
        mean, _, epistemic, noise = prediction
        noise = noise * include_noise
        mean, std, epistemic, noise = map(
            self._out, (mean, (epistemic + noise).sqrt(), epistemic, noise)
        )
        extra = {"epistemic_variance": epistemic, "aleatoric_variance": noise}
        return PredictiveBatch(point=mean, mean=mean, std=std, extra=extra)

    def _rows(
        self, features: Any, targets: Any, weights: Any, missing_ok: bool
    ) -> tuple[Any, Any, Any]:
        x = self._features(features).double()
        y = self._columns("y", targets, len(x)).double()
        w = self._weights(weights, len(x))
        checked = y.nan_to_num(0, torch.inf, -torch.inf) if missing_ok else without_gaps(y)
        if not (x.square().sum() + checked.square().sum()).isfinite():
            refuse_non_finite(w, features=x.square(), y=checked.square())
        return x, y, w

    @property
    def _xp(self) -> EagerNamespace:
        """The library whose arrays the state is kept in."""
        return xp_numpy if self.in_features <= NARROW and self._home.type == "cpu" else _xp

    def _native(self, tensor: Tensor) -> Any:
        return tensor.numpy() if self._xp is xp_numpy else tensor.to(self._home)

    def _precisions(self, state: State, x: Any, weights: Tensor | None) -> Any:
        if weights is None:
            return state.precision * self._xp.ones_like(x[:, 0])
        return self._native(weights)

    def _each_output(
        self, features: Tensor, targets: Tensor, weights: Tensor | None
    ) -> list[tuple[State, Observations]]:
        x = self._native(features)
        copies = self._xp.ones_like(x[:, 0])
        return [
            (
                state,
                Observations(
                    x, 0 * copies, self._native(y), self._precisions(state, x, weights), copies
                ),
            )
            for state, y in zip(self._state, targets.T, strict=True)
        ]

    def _update(self, features: Tensor, targets: Tensor, weights: Tensor | None) -> None:
        if len(features):
            outputs = self._each_output(features, targets, weights)
            pace = adaptive.paced(self._xp, self._state[0].pace, len(features))
            self._state = [
                adaptive.update(self._xp, state._replace(pace=pace), rows)[0]
                for state, rows in outputs
            ]

    def _predict(self, features: Any, sample_weight: Any, horizon: Any) -> Prediction:
        features = self._features(features).double()
        weights = self._weights(sample_weight, len(features))
        if not features.sum().isfinite():
            refuse_non_finite(features=features)
        xp = self._xp
        x = self._native(features)
        if horizon is None:
            horizons = adaptive.usual_horizon(xp, self._state[0].pace)
        else:
            horizons = self._native(self._tensor(horizon).double())
            checks.horizons(horizons, len(x))
        ones = xp.ones_like(x[:, 0])

        def predict_output(state: State) -> Any:
            asked = x, 0 * ones, self._precisions(state, x, weights), horizons * ones
            tiles = (
                Questions(*(array[rows] for array in asked))
                for rows in sizes.chunks(len(x), adaptive.TILE_ROWS)
            )
            parts = [xp.stack([*adaptive.predict(xp, state, tile)]) for tile in tiles]
            return xp.concat(parts, axis=1)

        return self._by_output([predict_output(state) for state in self._state])

    def _by_output(self, moments: list[Any]) -> Prediction:
        """From each output's moments, stacked as (moments, rows)."""
        return Prediction(*as_tensor(self._xp.stack(moments, axis=-1)))

    def _export(self) -> dict[str, Tensor]:
        return _stacked([stored.write(state) for state in self._state])

    def _import(self, saved: dict[str, Tensor]) -> None:
        outputs = self.out_features
        filters = saved["_prior"].shape[-1:]  # the bank is the record's own, as are its constants
        width = self.in_features + 2
        shapes: dict[str, tuple[int, ...]] = {
            "_covariance": (outputs, *filters, width, width),
            "_waiting_targets": (outputs, self.delay or 0),
        }
        check_shapes(saved, shapes)
        tensors = {name.removeprefix("_"): tensor for name, tensor in saved.items()}
        tensors["rows"] = tensors["rows"].long()
        tensors.pop("format", None)
        self._state = [
            stored.read({name: self._native(tensor[output]) for name, tensor in tensors.items()})
            for output in range(outputs)
        ]

    def _from_old_pickle(self, state: Record) -> Record:
        outputs = [output._asdict() for output in state.pop("_states")]
        return _stacked(outputs) | {"_format": torch.ones((), device="cpu")}


def _stacked(outputs: list[Record]) -> dict[str, Tensor]:
    """Each output's arrays, as a record with a leading axis of outputs."""
    return {
        f"_{name}": torch.stack([as_tensor(arrays[name]) for arrays in outputs]).double()
        for name in outputs[0]
    }
