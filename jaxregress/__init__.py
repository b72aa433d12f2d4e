"""Honest error bars for regression, on JAX.

Names load on first use (`__init__.pyi` lists them), so importing the package is instant.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
