"""Radial basis features, centred on training rows."""

import torch
from torch import Tensor

from torch_compat.test_time._base import InputError

_MEDIAN_ROWS = 1000  # half a million distances settle their median
_LEAST_SQUARED_WIDTH = 1e-12  # for rows that are mostly the same


def choose(
    x: Tensor, centres: int, gamma: float | None, generator: torch.Generator | None
) -> tuple[Tensor, float]:
    """Pick random rows as centres; without `gamma`, take it from the median distance."""
    if len(x) < centres:
        raise InputError(f"rbf_centers={centres} needs at least that many rows, got {len(x)}")

    def random_rows(count: int) -> Tensor:
        device = "cpu" if generator is None else generator.device
        order = torch.randperm(len(x), generator=generator, device=device)
        return x[order[:count].to(x.device)].double()

    chosen = random_rows(centres)
    if gamma is None and len(x) > 1:
        median = float(torch.pdist(random_rows(_MEDIAN_ROWS)).median())
        gamma = 1 / max(2 * median**2, _LEAST_SQUARED_WIDTH)
    return chosen, 1.0 if gamma is None else gamma


def expand(x: Tensor, centres: Tensor, gamma: float) -> Tensor:
    """exp(-gamma |x - centre|^2)."""
    origin = centres[0]  # cdist expands the square, which would cancel far from 0
    return torch.exp(-gamma * torch.cdist(x - origin, centres - origin).square())
