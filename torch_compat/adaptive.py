"""The adaptive head of `jaxregress.core.adaptive`, as a torch module."""

from typing import Any, Self

import torch
from torch import Tensor

from jaxregress.core import adaptive, checks
from jaxregress.core.adaptive import State
from jaxregress.core.head import Prediction
from torch_compat import xp, xp_numpy
from torch_compat.base import Float64Head, check_shapes, refuse_non_finite
from torch_compat.prediction import PredictiveBatch

_NARROW = 100  # up to this width the time goes to calls, and NumPy's are cheaper
_TILE_ROWS = 256


class AdaptiveBayesianHead(Float64Head):
    """A linear head that chooses its forgetting and its noise from its own errors.

    It learns row by row, so how the rows are cut into calls makes no difference. `sample_weight` is
    a row's relative precision; in a prediction it defaults to the mean so far.

    Args:
        delay: If a target arrives only after this many further rows have been predicted, the head
            calibrates itself for predictions that far ahead.
    """

    def __init__(self, in_features: int, out_features: int = 1, *, delay: int = 0) -> None:
        super().__init__(in_features, out_features)
        checks.count("delay", delay, minimum=0, maximum=adaptive.MAX_DELAY)
        self.delay = delay
        self.reset_posterior()

    @property
    def rows_seen(self) -> int:
        return max(int(state.rows) for state in self._states)

    @property
    def recent_coverage(self) -> float:
        """The share of about the last 100 targets that fell in their 90% interval."""
        return sum(float(state.coverage) for state in self._states) / self.out_features

    @property
    def is_fitted(self) -> bool:
        return self.rows_seen > 0

    def reset_posterior(self) -> None:
        """Forget all rows."""
        empty = adaptive.init(self.in_features, self.delay)
        state = State(*(torch.tensor(array, device=self._home) for array in empty))
        self._states = [state] * self.out_features

    def fit(self, features: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget all earlier rows, and learn these in order."""
        rows = self._rows(features, y, sample_weight, missing_ok=False)
        self.reset_posterior()
        self._run(*rows, predicts=False)
        return self

    def partial_fit(self, features: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn these rows in order."""
        self._run(*self._rows(features, y, sample_weight, missing_ok=False), predicts=False)
        return self

    def stream(self, features: Any, y: Any, sample_weight: Any = None) -> PredictiveBatch:
        """Predict each row, and learn its target `delay` rows later or at the end of the call.

        A row whose target is NaN is predicted and not learnt.
        """
        rows = self._rows(features, y, sample_weight, missing_ok=True)
        return self._batch(self._run(*rows, predicts=True), include_noise=True)

    def predict(
        self,
        features: Any,
        *,
        return_std: bool = False,
        include_noise: bool = True,
        sample_weight: Any = None,
    ) -> dict[str, Tensor]:
        """A dict with "mean" and, if `return_std`, "variance" and "std": each (rows, outputs)."""
        mean, _, epistemic, noise = self._predict(features, sample_weight)
        variance = epistemic + noise * include_noise
        parts = {"variance": variance, "std": variance.sqrt()} if return_std else {}
        return {name: self._out(value) for name, value in ({"mean": mean} | parts).items()}

    def predictive_batch(
        self, features: Any, *, include_noise: bool = True, sample_weight: Any = None
    ) -> PredictiveBatch:
        """The prediction, with its variance's two parts in `extra`."""
        return self._batch(self._predict(features, sample_weight), include_noise)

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
        y, w = self._columns("y", targets, len(x)).double(), self._weights(weights, len(x))
        checked = y.nan_to_num(0, torch.inf, -torch.inf) if missing_ok else y
        if not (x.square().sum() + checked.square().sum()).isfinite():
            refuse_non_finite(w, features=x.square(), y=checked.square())
        return x, y, w

    def _library(self, state: State, *tensors: Any) -> tuple[Any, ...]:
        if self.in_features > _NARROW or self._home.type != "cpu":
            return xp, state, *tensors
        arrays = [None if tensor is None else tensor.numpy() for tensor in tensors]
        return xp_numpy, State(*(tensor.numpy() for tensor in state)), *arrays

    def _predict(self, features: Any, sample_weight: Any) -> Prediction:
        features = self._features(features).double()
        weights, outputs = self._weights(sample_weight, len(features)), []
        if not features.sum().isfinite():
            refuse_non_finite(features=features)
        for stored in self._states:
            lib, state, x, w = self._library(stored, features, weights)
            tiles = [slice(i, i + _TILE_ROWS) for i in range(0, max(len(x), 1), _TILE_ROWS)]
            outputs.append(_joined(lib, [_predict_rows(lib, state, x, w, rows) for rows in tiles]))
        return Prediction(*torch.stack(outputs, dim=-1))

    def _run(self, features: Tensor, targets: Tensor, weights: Any, predicts: bool) -> Any:
        lag, states, outputs = self.delay * predicts, [], []
        for stored, column in zip(self._states, targets.T, strict=True):
            usable = (
                ~column.isnan() if weights is None else ~column.isnan() & (weights > 0)
            ).tolist()
            lib, state, x, y, w = self._library(stored, features, column, weights)
            asked = [_predict_rows(lib, state, x, w, slice(0))] if predicts else []
            for t in range(len(x) + lag):
                if predicts and t < len(x):
                    asked.append(_predict_rows(lib, state, x, w, slice(t, t + 1)))
                if t >= lag and usable[t - lag]:
                    row = slice(t - lag, t - lag + 1)
                    precision = _precisions(lib, state, x, w, row)
                    state, _ = adaptive.learn(lib, state, x[row], y[row], precision)
            states.append(State(*map(torch.as_tensor, state)))
            outputs += [_joined(lib, asked)] if predicts else []
        self._states = states
        return Prediction(*torch.stack(outputs, dim=-1)) if predicts else None

    def _export(self) -> dict[str, Tensor]:
        fields = zip(State._fields, zip(*self._states, strict=True), strict=True)
        saved = {f"_{name}": torch.stack(parts).double() for name, parts in fields}
        return saved | {"_format": saved["_hits"].new_ones(())}

    def _import(self, saved: dict[str, Tensor]) -> None:
        if saved["_format"] != 1:
            raise ValueError(
                "this state_dict was saved by a newer torch_compat; upgrade jaxregress"
            )
        check_shapes(saved, {name: tensor.shape for name, tensor in self._export().items()})
        stacked = State(*(saved[f"_{name}"] for name in State._fields))
        stacked = stacked._replace(rows=stacked.rows.long())
        self._states = [State(*parts) for parts in zip(*stacked, strict=True)]


def _precisions(lib: Any, state: State, x: Any, w: Any, rows: slice) -> Any:
    if w is None:
        return state.precision * lib.ones_like(x[rows, 0])
    return lib.where(w[rows] > 0, w[rows], state.precision)


def _predict_rows(lib: Any, state: State, x: Any, w: Any, rows: slice) -> Any:
    return lib.stack(adaptive.predict(lib, state, x[rows], _precisions(lib, state, x, w, rows)))


def _joined(lib: Any, parts: list[Any]) -> Tensor:
    return torch.as_tensor(lib.concat(parts, axis=1))
