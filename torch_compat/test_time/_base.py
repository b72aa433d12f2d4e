"""What the heads share: float64 state inside an `nn.Module`, and checks of their input."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from jaxregress.core import checks
from jaxregress.core.migration import Migrations, Record, check_format, migrate
from torch_compat.prediction import PredictiveBatch
from torch_compat.test_time._tether import Tether, untied

FORMAT = 2
NARROW = 100  # up to this width the time goes to calls, and NumPy's are cheaper than torch's


class InputError(ValueError, RuntimeError):
    """Bad input that torchregress reports as either type, depending on the method."""


class Float64Head(nn.Module):
    """A module whose state stays float64 whatever it is cast to; only its outputs follow the cast.

    Subclasses export and import their state as a record: a dict of tensors, with its format. That
    is their `state_dict`, and what a pickle holds.
    """

    in_features: int
    out_features: int
    _output: Tensor
    _state: Any
    _migrations: ClassVar[Migrations]

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        checks.count("in_features", in_features)
        checks.count("out_features", out_features)
        self.in_features = int(in_features)
        self.out_features = int(out_features)
        self.register_buffer("_output", torch.empty(0), persistent=False)
        self._follow_output()

    def _export(self) -> dict[str, Tensor]:
        raise NotImplementedError

    def _import(self, saved: dict[str, Tensor]) -> None:
        """Take over a state, or raise ValueError and change nothing."""
        raise NotImplementedError

    def _from_foreign(self, saved: dict[str, Tensor]) -> dict[str, Tensor]:
        """Rewrite another library's `state_dict` as a record; leave any other as it is."""
        return saved

    def _from_old_pickle(self, state: Record) -> Record:
        """Take the objects that release 0.1 pickled out of `state`, and return them as format 1."""
        raise NotImplementedError

    def _record(self) -> dict[str, Tensor]:
        return self._export() | {"_format": torch.tensor(FORMAT, dtype=torch.float64, device="cpu")}

    def _migrated(self, saved: dict[str, Tensor]) -> dict[str, Tensor]:
        """A record in today's format. One that lacks keys is left for the caller to report."""
        try:
            version = check_format("this head's state", saved["_format"].item(), FORMAT)
            return migrate(saved, version, FORMAT, self._migrations)
        except KeyError:
            return saved

    def __getstate__(self) -> Record:
        state = super().__getstate__()
        del state["_state"]
        return state | {"_saved": self._record(), "_buffers": {"_output": untied(self._output)}}

    def __setstate__(self, state: Record) -> None:
        state = dict(state)
        saved = state.pop("_saved", None) or self._from_old_pickle(state)
        super().__setstate__(state)
        self._follow_output()
        self._import(self._migrated(self._at_home(saved)))

    def _at_home(self, saved: dict[str, Tensor]) -> dict[str, Tensor]:
        """Copies in float64. They move first, since their device may lack that dtype."""
        return {name: v.detach().to(self._home, copy=True).double() for name, v in saved.items()}

    def predictive_batch(self, features: Any, *, include_noise: bool = True) -> PredictiveBatch:
        raise NotImplementedError

    def predict_distribution(self, X: Any, **kwargs: Any) -> PredictiveBatch:
        """`predictive_batch`, under the name that `SupportsPredictiveBatch` asks for.

        Args:
            X: Features, (rows, in_features).
            **kwargs: Passed on.

        Returns:
            A `PredictiveBatch`.
        """
        return self.predictive_batch(X, **kwargs)

    def _follow_output(self) -> None:
        output = untied(self._output)
        if output.is_meta:  # there are no weights to be loaded later, so nothing is deferred
            output = torch.empty(0, dtype=output.dtype, device="cpu")
        self._buffers["_output"] = Tether.to_head(output, self)
        self._dtype = output.dtype
        self._device = output.device
        self._on_cpu_in_float32 = output.is_cpu and self._dtype == torch.float32
        self._home = torch.device("cpu") if self._device.type == "mps" else self._device

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        saved = self._export()
        home = self._home
        self._buffers["_output"] = untied(self._output)
        super()._apply(fn, recurse)
        self._follow_output()
        if self._home != home:
            self._import({name: value.to(self._home) for name, value in saved.items()})
        return self

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, _: bool) -> None:
        destination.update({prefix + name: value.clone() for name, value in self._record().items()})

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        saved = {
            key.removeprefix(prefix): value
            for key, value in state_dict.items()
            if key.startswith(prefix)
        }
        try:
            _refuse_half(saved)
            saved = self._migrated(self._from_foreign(self._at_home(saved)))
            expected = self._record()
            unexpected_keys.extend(prefix + name for name in saved if name not in expected)
            missing = [prefix + name for name in expected if name not in saved]
            missing_keys.extend(missing)
            if not missing:
                self._import(saved)
        except ValueError as error:
            error_msgs.append(f"{prefix or type(self).__name__}: {error}")

    def _tensor(self, values: Any) -> Tensor:
        if not isinstance(values, Tensor):  # lists become float64
            values = torch.from_numpy(np.require(values, requirements=["C", "W"]))
        if values.requires_grad:
            values = values.detach()
        if values.device != self._home:
            values = values.to(self._home)
        return values if values.dtype in (torch.float32, torch.float64) else values.double()

    def _features(self, features: Any) -> Tensor:
        x = self._tensor(features)
        try:
            checks.feature_matrix(x, self.in_features)
        except ValueError as error:
            raise InputError(error) from None
        return x

    def _columns(self, name: str, values: Any, rows: int) -> Tensor:
        y = self._tensor(values)
        checks.target_matrix(name, y, rows, self.out_features)
        return y if y.ndim == 2 else y[:, None]

    def _weights(self, sample_weight: Any, rows: int) -> Tensor | None:
        if sample_weight is None:
            return None
        w = checks.row_weights("sample_weight", self._tensor(sample_weight).flatten(), rows)
        if len(bad := (~(w.isfinite() & (w >= 0))).nonzero()):
            row = int(bad[0])
            raise ValueError(f"sample_weight must be finite and at least 0; row {row} has {w[row]}")
        return w.double()

    def _out(self, values: Tensor | np.ndarray) -> Tensor:
        if isinstance(values, np.ndarray):
            if self._on_cpu_in_float32:
                return torch.from_numpy(values.astype(np.float32))
            values = torch.from_numpy(values)
        return values.to(self._dtype).to(self._device)  # that device may lack float64


def refuse_non_finite(weights: Tensor | None = None, **arrays: Tensor) -> None:
    """Name the first row with a NaN or an infinity. Rows of weight 0 do not count."""
    for name, array in arrays.items():
        bad = ~array.isfinite().all(dim=1)
        if len(rows := (bad if weights is None else bad & (weights != 0)).nonzero()):
            raise ValueError(f"{name} has a NaN or an infinity in row {int(rows[0])}")


def without_gaps(y: Tensor) -> Tensor:
    """Targets with 0 for each missing output. A row that lacks them all keeps its NaNs."""
    missing = y.isnan()
    return y.masked_fill(missing & ~missing.all(dim=1, keepdim=True), 0)


def _refuse_half(saved: dict[str, Tensor]) -> None:
    for name, value in saved.items():
        if value.is_floating_point() and value.element_size() < torch.float32.itemsize:
            raise ValueError(
                f"{name} was cast to {value.dtype}, which has lost what the head learnt. Cast the "
                "module and not its state_dict: a head's state then stays float64"
            )


def check_shapes(saved: dict[str, Tensor], shapes: dict[str, tuple[int, ...]]) -> None:
    """Refuse a record whose tensors do not have these shapes."""
    for name, shape in shapes.items():
        if saved[name].shape != shape:
            raise ValueError(
                f"size mismatch for {name}: the saved shape is {tuple(saved[name].shape)}, "
                f"this head's is {tuple(shape)}"
            )
