"""Move heads and networks between JAX and torch. Only this module imports JAX."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import Tensor, nn

from jaxregress import blr
from jaxregress.blr.summary import Summary
from jaxregress.models import HeteroscedasticMLP
from jaxregress.training.adapters import Variables
from torch_compat.test_time._state import Data, Gaps, HeadState, Prior
from torch_compat.test_time.bayes import BayesianLinearHead, RecursiveBayesianHead

__all__ = ["TorchMLP", "head_from_jax", "head_to_jax", "mlp_from_jax", "mlp_to_jax"]

_TINY = 1e-300  # keeps a head without rows, or a dead column, from dividing by 0
_ROUNDING = 1e-15  # of a column's sum of squares: what centring it in float64 may leave

_ACTIVATIONS: list[tuple[Callable[..., Any], nn.Module]] = [
    (jax.nn.relu, nn.ReLU()),
    (jax.nn.tanh, nn.Tanh()),
    (jax.nn.silu, nn.SiLU()),
    (jax.nn.gelu, nn.GELU(approximate="tanh")),
    (jax.nn.elu, nn.ELU()),
    (jax.nn.selu, nn.SELU()),
    (jax.nn.leaky_relu, nn.LeakyReLU()),
    (jax.nn.softplus, nn.Softplus()),
    (jax.nn.sigmoid, nn.Sigmoid()),
    (jax.nn.mish, nn.Mish()),
]


def head_to_jax(head: BayesianLinearHead) -> blr.State:
    """Move a torch head to JAX.

    Args:
        head: One without RBF centres.

    Returns:
        A `blr` state with the head's data, prior and noise.
    """
    if head.rbf_centers:
        raise ValueError(
            "a head with rbf_centers has no blr state, which is linear in its features"
        )
    own = head._state
    inputs = head.in_features
    given = own.given.precision
    state = blr.init(
        inputs,
        head.out_features,
        fit_intercept=head.fit_intercept,
        prior_mean=own.prior.mean.cpu().numpy(),
        prior_precision=given.cpu().numpy().squeeze() if isinstance(given, Tensor) else given,
        noise_variance=np.squeeze(own.noise),
        precision_weights=head.precision_weights,
        missing_outputs=True if own.data.gaps else None,
    )
    dtype = state.prior_mean.dtype
    summary = partial(_summary, inputs=inputs, dtype=dtype)
    state = state._replace(
        settled=summary(own.data.gram, own.data.complete),
        other_rows=jnp.asarray(own.data.rows - own.data.complete, dtype),
        prior_scale=jnp.asarray(own.prior.scale, dtype),
    )
    if own.data.gaps and state.gaps:
        each = map(summary, own.data.gaps.gram, own.data.gaps.rows.tolist())
        stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *each)
        state = state._replace(gaps=state.gaps._replace(settled=stacked))
    if own.tuned:
        precision = jnp.asarray(head.prior_precision, dtype)
        factors = jnp.asarray(own.tuned.precisions.cpu().numpy(), dtype) / precision
        state = state._replace(prior_precision=precision, prior_factors=factors)
    return state


def _summary(held: Tensor, rows: float, inputs: int, dtype: Any) -> Summary:
    """A Gram matrix of [x, 1, y] as `blr` holds it: a centred square root."""
    ones_first = np.r_[inputs, :inputs, inputs + 1 : len(held)]
    gram = held.cpu().numpy()[ones_first][:, ones_first]
    centre = (gram[0, 1:] / max(gram[0, 0], _TINY)).astype(dtype)
    shift = np.eye(len(gram))
    shift[0, 1:] = -centre
    centred = shift.T @ gram @ shift
    scale = np.sqrt(np.maximum(np.diag(centred), _ROUNDING * np.diag(gram) + _TINY))
    eigenvalues, vectors = np.linalg.eigh(centred / scale / scale[:, None])
    root = np.sqrt(np.maximum(eigenvalues, 0))[:, None] * vectors.T * scale
    arrays = centre, np.linalg.qr(root, mode="r"), rows
    return Summary(*(jnp.asarray(array, dtype) for array in arrays))


def _gram(parts: Sequence[Summary], inputs: int) -> Tensor:
    """The reverse of `_summary`, for the rows of several parts. Leading axes are kept."""
    centres, factors, _ = jax.tree.map(lambda *leaves: np.array(leaves, np.float64), *parts)
    rows = np.concatenate(
        factors + factors[..., :1] * np.insert(centres, 0, 0, -1)[..., None, :], -2
    )
    rows = rows[..., np.r_[1 : inputs + 1, 0, inputs + 1 : rows.shape[-1]]]
    return torch.from_numpy(rows.mT @ rows)


def _float64(array: Any) -> Tensor:
    return torch.from_numpy(np.array(array, np.float64))


def head_from_jax(state: blr.State, **options: Any) -> RecursiveBayesianHead:
    """Move a `blr` state to torch.

    Args:
        state: One head's state.
        **options: For the constructor, such as `forgetting_factor`.

    Returns:
        A fitted `RecursiveBayesianHead` with the state's data, prior and noise.
    """
    inputs = state.in_features
    options = {"precision_weights": bool(state.precision_weights)} | options
    with torch.device("cpu"):
        head = RecursiveBayesianHead(
            inputs, state.out_features, fit_intercept=state.fit_intercept, **options
        )
    gaps = None
    if state.gaps and state.has_gaps:
        gaps = Gaps(_gram(state.gaps, inputs), _float64(sum(part.rows for part in state.gaps)))
    complete = float(state.settled.rows + state.recent.rows)
    data = Data(_gram((state.settled, state.recent), inputs), float(state.count), complete, gaps)
    mean = _float64(state.prior_mean)
    precision = _float64(state.prior_precision)
    held = precision * torch.ones_like(mean[:1]) if precision.ndim else float(precision)
    given = Prior(mean, held, inputs, float(state.prior_scale))
    is_tuned = np.any(np.asarray(state.prior_factors) != 1)
    tuned = Prior(mean, _float64(state.effective_prior_precision), inputs) if is_tuned else None
    noise = tuple(np.ravel(state.noise_variance).tolist())
    head._state = HeadState(given, noise, head.jitter, data, fitted=True, tuned=tuned)
    return head


class TorchMLP(nn.Module):
    """`HeteroscedasticMLP` in torch.

    Args:
        in_features: The number of inputs in a row.
        hidden: The width of each hidden layer.
        out_features: The number of targets.
        activation: The module after each hidden layer; by default a ReLU.
    """

    def __init__(
        self,
        in_features: int,
        hidden: Sequence[int] = (64, 64),
        out_features: int = 1,
        activation: nn.Module | None = None,
    ) -> None:
        super().__init__()
        widths = [in_features, *hidden, 2 * out_features]
        self.layers = nn.ModuleList(map(nn.Linear, widths, widths[1:]))
        self.activation = nn.ReLU() if activation is None else activation

    def features(self, x: Tensor) -> Tensor:
        """The last hidden layer.

        Args:
            x: (rows, in_features).

        Returns:
            (rows, the last width in `hidden`).
        """
        for layer in list(self.layers)[:-1]:
            x = self.activation(layer(x))
        return x

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Predict.

        Args:
            x: (rows, in_features).

        Returns:
            `(mean, log_var)`, each (rows, out_features).
        """
        mean, log_var = self.layers[-1](self.features(x)).chunk(2, dim=-1)
        return mean, log_var


def mlp_from_jax(
    model: HeteroscedasticMLP, variables: Variables, *, activation: nn.Module | None = None
) -> TorchMLP:
    """Move a trained net to torch.

    Args:
        model: The net's description.
        variables: One run's variables.
        activation: The twin of the model's, if that is not one of `jax.nn`'s.

    Returns:
        A `TorchMLP` that predicts the same.
    """
    if activation is None:
        twins = [twin for function, twin in _ACTIVATIONS if function is model.activation]
        if not twins:
            raise ValueError(f"{model.activation} has no known twin in torch; pass activation=")
        activation = copy.deepcopy(twins[0])
    layers = [variables["params"][f"Dense_{i}"] for i in range(len(model.hidden) + 1)]
    if layers[0]["kernel"].ndim != 2:
        raise ValueError("these variables hold several runs; pick one with sweep's `run`")
    weights = {}
    for i, layer in enumerate(layers):
        weights[f"layers.{i}.weight"] = torch.tensor(np.asarray(layer["kernel"]).T).contiguous()
        weights[f"layers.{i}.bias"] = torch.tensor(np.asarray(layer["bias"]))
    with torch.device("meta"):  # so that no random numbers are drawn for weights that are replaced
        net = TorchMLP(len(layers[0]["kernel"]), model.hidden, model.out_features, activation)
    net.load_state_dict(weights, assign=True)
    return net


def mlp_to_jax(
    net: TorchMLP, *, activation: Callable[[jax.Array], jax.Array] | None = None
) -> tuple[HeteroscedasticMLP, Variables]:
    """Move a trained net to JAX.

    Args:
        net: The torch net.
        activation: The twin of the net's, if `jax.nn` has none.

    Returns:
        `(model, variables)` that predict the same.
    """
    if activation is None:
        own = repr(net.activation)  # it shows the settings, such as a leaky slope
        twins = [function for function, twin in _ACTIVATIONS if repr(twin) == own]
        if not twins:
            raise ValueError(f"{own} has no known twin in JAX; pass activation=")
        activation = twins[0]
    arrays = {name: jnp.array(value.cpu().numpy()) for name, value in net.state_dict().items()}
    params = {
        f"Dense_{i}": {"kernel": arrays[f"layers.{i}.weight"].T, "bias": arrays[f"layers.{i}.bias"]}
        for i in range(len(net.layers))
    }
    *hidden, last = (len(layer["bias"]) for layer in params.values())
    return HeteroscedasticMLP(hidden, last // 2, activation), {"params": params}
