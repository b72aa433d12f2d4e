"""Gaussian and beta-NLL losses with torchregress's interface."""

from torch_compat.losses.beta_nll import BetaNLLLoss, beta_nll_loss
from torch_compat.losses.gaussian import GaussianNLLLoss

__all__ = ["BetaNLLLoss", "GaussianNLLLoss", "beta_nll_loss"]
