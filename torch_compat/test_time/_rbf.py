"""The choice of centres for radial basis features."""

import torch
from torch import Tensor

from jaxregress.core import radial
from torch_compat import _xp as xp
from torch_compat.test_time._base import InputError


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
        median = torch.pdist(random_rows(radial.MEDIAN_ROWS)).median()
        gamma = float(radial.gamma_for(xp, median**2))
    return chosen, 1.0 if gamma is None else gamma
