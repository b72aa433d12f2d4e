"""torchregress's documented losses and Bayesian heads, on jaxregress's formulas.

Replace `torchregress` with `torch_compat` in your imports. This package does not import JAX.
"""

try:
    import torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "torch_compat needs PyTorch: run `pip install torch`, or install jaxregress with its "
        "extra, jaxregress[torch]",
        name="torch",
    ) from error

from torch_compat import losses, prediction, test_time

__all__ = ["losses", "prediction", "test_time"]
