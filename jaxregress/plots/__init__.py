"""Figures of results. Each function draws on `ax`, by default a new one, and returns it."""

from jaxregress.plots.explanations import effect, importances
from jaxregress.plots.predictions import along_stream, bands, calibration, predicted_against_actual
from jaxregress.plots.sweeps import paired_differences

__all__ = [
    "along_stream",
    "bands",
    "calibration",
    "effect",
    "importances",
    "paired_differences",
    "predicted_against_actual",
]
