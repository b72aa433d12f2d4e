"""The container in which models hand over their predictions."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from jaxregress.core import checks
from torch_compat._xp import as_tensor

__all__ = ["PredictiveBatch", "SupportsPredictiveBatch"]

_MIN_RANGE = 1e-6  # of a grid, for a source without any spread


@dataclass(frozen=True)
class PredictiveBatch:
    """A predictive distribution for a batch of rows, in whichever forms a model provides.

    Attributes:
        point: A point prediction for each row.
        mean: The predictive mean.
        std: The predictive standard deviation.
        quantiles: (rows, levels).
        quantile_levels: Their levels, rising within [0, 1].
        bar_logits: (rows, bins): a histogram's log-probabilities, up to a constant.
        bin_edges: (bins + 1,) or (rows, bins + 1).
        samples: (rows, draws) or (rows, draws, 1).
        support: A grid of target values, (points,) or (rows, points).
        density: The density on that grid, (rows, points).
        extra: Anything else that the model reports.
    """

    point: Any = None
    mean: Any = None
    std: Any = None
    quantiles: Any = None
    quantile_levels: list[float] | None = None
    bar_logits: Any = None
    bin_edges: Any = None
    samples: Any = None
    support: Any = None
    density: Any = None
    extra: dict[str, Any] | None = None

    def with_density(
        self, *, n_support: int = 200, range_margin: float = 0.05
    ) -> "PredictiveBatch":
        """Add a density on a grid: from bars, else from quantiles, else from samples.

        Args:
            n_support: The points in each row's grid.
            range_margin: The grid spans the source's range, and this share of it on both sides.

        Returns:
            A copy with `support` and `density`; `support` is 1-D if all rows share it. A batch that
            has a density already, or none of those sources, is returned as it is.
        """
        checks.count("n_support", n_support, minimum=2)
        checks.non_negative("range_margin", range_margin)
        if self.support is not None and self.density is not None:
            return self
        if self.bar_logits is not None and self.bin_edges is not None:
            source = _floats(self.bar_logits)
            edges, mass = _bars(source, _floats(self.bin_edges).to(source.device))
            support = _grid(edges, n_support, range_margin)
            density = _steps(edges, mass, support)
        elif self.quantiles is not None and self.quantile_levels is not None:
            source = _floats(self.quantiles)
            edges, mass = _quantiles(source, self.quantile_levels)
            support = _grid(edges, n_support, range_margin)
            with_tails = torch.cat([support[:, :1], edges, support[:, -1:]], dim=1)
            density = _steps(with_tails, mass, support)
        elif self.samples is not None:
            source = _floats(self.samples)
            draws = _draws(source)
            support = _grid(draws, n_support, range_margin)
            position = (draws - support[:, :1]) / (support[:, -1:] - support[:, :1])
            bins = (position * n_support).long().clamp(0, n_support - 1)
            density = torch.zeros_like(support).scatter_add(1, bins, torch.ones_like(draws))
        else:
            return self
        # A source so narrow that it falls between grid points is spread over the grid.
        density = torch.where(density.sum(dim=1, keepdim=True) > 0, density, 1.0)
        density = density / torch.trapezoid(density, support)[:, None]
        if len(support) and (support == support[0]).all():
            support = support[0]
        return replace(self, support=support.to(source.dtype), density=density.to(source.dtype))


@runtime_checkable
class SupportsPredictiveBatch(Protocol):
    """A model that returns its predictions as a `PredictiveBatch`."""

    def predict_distribution(self, X: Any, **kwargs: Any) -> PredictiveBatch:
        """Predict.

        Args:
            X: The rows' inputs.
            **kwargs: The model's own options.

        Returns:
            The rows' `PredictiveBatch`.
        """


def _floats(values: Any) -> Tensor:
    tensor = as_tensor(values)
    return tensor if tensor.is_floating_point() else tensor.float()


def _grid(values: Tensor, points: int, margin: float) -> Tensor:
    low = values.amin(dim=1, keepdim=True)
    high = values.amax(dim=1, keepdim=True)
    extent = (high - low).clamp(min=_MIN_RANGE)
    high = torch.where(high > low, high, high + (margin == 0) * _MIN_RANGE)
    steps = torch.linspace(0, 1, points, dtype=values.dtype, device=values.device)
    return torch.lerp(low - margin * extent, high + margin * extent, steps)


def _steps(edges: Tensor, mass: Tensor, support: Tensor) -> Tensor:
    """The density that spreads each mass evenly between its edges, and is 0 outside them."""
    widths = edges.diff(dim=1)
    heights = torch.where(widths > 0, mass / widths.clamp(min=1e-300), 0.0)
    below = torch.searchsorted(edges.contiguous(), support, right=True)
    last = torch.searchsorted(edges.contiguous(), edges[:, -1:].contiguous())
    bins = (torch.minimum(below, last) - 1).clamp(min=0)  # the top edge belongs to the last bin
    inside = (support >= edges[:, :1]) & (support <= edges[:, -1:])
    return torch.where(inside, heights.gather(1, bins), 0.0)


def _bars(logits: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
    wanted = (len(logits), logits.shape[-1] + 1) if logits.ndim == 2 else None
    if wanted is None or edges.shape not in (wanted, wanted[1:]):
        raise ValueError(
            "bar_logits must be (rows, bins), and bin_edges (bins + 1,) or (rows, bins + 1); "
            f"got {tuple(logits.shape)} and {tuple(edges.shape)}"
        )
    if not (edges.isfinite().all() and (edges.diff(dim=-1) >= 0).all()):
        raise ValueError("bin_edges must be finite and in rising order")
    return edges.double().expand(wanted), logits.double().softmax(dim=1)


def _quantiles(quantiles: Tensor, levels: list[float]) -> tuple[Tensor, Tensor]:
    if quantiles.ndim != 2 or not 2 <= len(levels) == quantiles.shape[1]:
        raise ValueError(
            "quantiles must be (rows, levels) with at least 2 levels; "
            f"got {tuple(quantiles.shape)} and {len(levels)} quantile_levels"
        )
    mass = torch.tensor([0.0, *levels, 1.0], dtype=torch.float64, device=quantiles.device).diff()
    if not ((mass >= 0).all() and (mass[1:-1] > 0).all()):
        raise ValueError(f"quantile_levels must rise strictly within [0, 1], got {levels}")
    if not quantiles.isfinite().all():
        raise ValueError("quantiles must be finite")
    return quantiles.double().sort(dim=1).values, mass


def _draws(samples: Tensor) -> Tensor:
    draws = samples.squeeze(2) if samples.ndim == 3 else samples
    if draws.ndim != 2 or draws.shape[1] < 2:
        raise ValueError(
            "samples must be (rows, draws) or (rows, draws, 1) with at least 2 draws; "
            f"got {tuple(samples.shape)}"
        )
    if not draws.isfinite().all():
        raise ValueError("samples must be finite")
    return draws.double()
